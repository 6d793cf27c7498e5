//! Pieces of three-piece hellos, whole or damaged, in any order, from several sources, against a model.
#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use pqwg_proto::{DropReason, Protocol};
use pqwg_sim::{Datagram, Event, Network, ms, repair_mac1, secs};

const PIECES: usize = 3;

/// Two hellos from host 2, each piece as it was sent and damaged. Host 1 can read them but does not know host 2.
static HELLOS: LazyLock<Vec<[Datagram; 2]>> = LazyLock::new(|| {
    let mut net = Network::new(1, 3);
    net.add_peer(2, 1, protocol());
    net.send(2, 1);
    net.run(secs(6));
    let recipient = net.hosts[1].public_key(protocol()).fingerprint();
    let mut pieces = BTreeMap::new();
    for (_, _, event) in net.log {
        let Event::Sent(piece) = event else { continue };
        let mut damaged = piece.clone();
        damaged.bytes[100] ^= 1;
        repair_mac1(&mut damaged.bytes, recipient);
        pieces.insert((piece.sender(), piece.piece()), [piece, damaged]);
    }
    assert_eq!(pieces.len(), 2 * PIECES);
    pieces.into_values().collect()
});

fn protocol() -> Protocol {
    "mlkem1024-x25519".parse().unwrap()
}

/// When an entry's first piece came, and for each piece that is there, whether it is damaged.
type Entry = (Duration, [Option<bool>; PIECES]);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut net = Network::new(1, 2);
    net.add_peer(1, 0, protocol());
    let mut model: BTreeMap<_, Entry> = BTreeMap::new();
    let (mut intact, mut spoilt) = (0, 0);
    for &[what, how] in input.as_chunks().0 {
        let (number, is_damaged) = (usize::from(what >> 1) % HELLOS.len(), what & 1 == 1);
        let mut piece = HELLOS[number][usize::from(is_damaged)].clone();
        piece.from = ([198, 51, 100, how & 1], u16::from(how & 2)).into();
        net.run([0, 0, 0, 1, 1000, 2500, 4999, 5000].map(ms)[usize::from(how >> 5)]);
        net.inject(&piece);
        net.run(Duration::ZERO);

        model.retain(|_, (first, _)| net.time < *first + secs(5));
        let key = (piece.from, piece.sender());
        let (_, pieces) = model.entry(key).or_insert((net.time, [None; PIECES]));
        pieces[number % PIECES] = Some(is_damaged);
        if !pieces.contains(&None) {
            *(if pieces.contains(&Some(true)) { &mut spoilt } else { &mut intact }) += 1;
            model.remove(&key);
        }
        assert_eq!(net.hosts[1].device.occupancy().partial_messages, model.len());
        assert_eq!(net.drops(1, DropReason::UnknownPeer), intact);
        assert_eq!(net.drops(1, DropReason::BadHandshake), spoilt);
    }
    assert!(net.log.iter().all(|(_, _, event)| matches!(event, Event::Arrived(_))), "a reply");
});
