//! What cannot be seen or reached from outside: erasure (rule 9), a forced race, full tables.
//! The other rules are tested through the public API, in the `pqwg-sim` crate.

use std::sync::{Arc, Weak};

use super::*;
use crate::handshake::{Completion, Initiator, TransportKeys};
use crate::indices::Slot;
use crate::pending::{self, Pending};
use crate::wire::{Datagram, Header, Layout};
use crate::{Arrival, Outgoing, PresharedKey, PrivateKey, Suite, reassembly};

const SOURCE: &str = "192.0.2.1:1";

fn at(seconds: u64) -> Now {
    Now { monotonic: Duration::from_secs(seconds), unix: Duration::from_secs(seconds) }
}

/// A device with the key `own`, which starts to connect to the one with the key `other` if `own` is 1.
fn device(own: u8, other: u8) -> Device {
    let mut rng = fastrand::Rng::with_seed(own.into());
    let mut device = Device::new(move || std::array::from_fn(|_| rng.u8(..)));
    device.set_private_key(at(0), Some(&PrivateKey::from_bytes([own; 32])));
    let key = PrivateKey::from_bytes([other; 32]).public_key(Suite::default()).unwrap();
    let settings = PeerSettings { persistent_keepalive: u16::from(own == 1), ..Default::default() };
    device.set_peer(at(0), &key, &settings);
    device.set_endpoint(at(0), key.fingerprint(), SOURCE.parse().ok());
    device
}

fn drain(device: &mut Device, now: Now) -> Vec<Output> {
    let mut outputs = Vec::new();
    for _ in 0..2 {
        device.run_jobs(now);
        outputs.extend(std::iter::from_fn(|| device.poll(now)));
    }
    outputs
}

fn pass(from: &mut Device, to: &mut Device) {
    for output in drain(from, at(0)) {
        let Output::Transmit(Transmit { path: source, mut datagram, .. }) = output else {
            continue;
        };
        to.data.open(at(0), Arrival::new(source, usize::MAX), &mut datagram, &mut Vec::new());
    }
}

fn slots(device: &Device) -> Vec<(Index, Slot)> {
    device.shared().indices.read().all()
}

fn initiation(device: &mut Device) -> Weak<Initiator> {
    let [(index, Slot::Initiation(id))] = slots(device)[..] else { panic!("no initiation") };
    Arc::downgrade(&device.peers.get_mut(&id).unwrap().open_initiation(index).unwrap().initiator)
}

fn change_psk(device: &mut Device) {
    let key = device.peers.values().next().unwrap().peer.key.get();
    let psk = Psk::Key(PresharedKey::from_bytes([7; 32]));
    device.set_peer(at(0), &key, &PeerSettings { psk, ..Default::default() });
}

/// Each of these must erase an initiation, a pending entry and a session alike.
const ENDINGS: [fn(&mut Device); 4] = [
    |device| drop(drain(device, at(180))),
    |device| device.set_private_key(at(0), None),
    |device| {
        let peer = device.peers().next().unwrap();
        device.remove_peer(peer);
    },
    |device| *device = Device::new(|| [0; 32]),
];

#[test]
fn an_initiation_is_erased_however_it_ends() {
    let next_attempt: fn(&mut Device) = |device| drop(drain(device, at(6)));
    for end in ENDINGS.into_iter().chain([next_attempt, change_psk]) {
        let mut initiator = device(1, 2);
        drain(&mut initiator, at(0));
        let secrets = initiation(&mut initiator);
        end(&mut initiator);
        assert_eq!(secrets.strong_count(), 0);
    }

    let (mut initiator, mut responder) = (device(1, 2), device(2, 1));
    pass(&mut initiator, &mut responder);
    let secrets = initiation(&mut initiator);
    pass(&mut responder, &mut initiator);
    drain(&mut initiator, at(0));
    assert_eq!(secrets.strong_count(), 0);
}

#[test]
fn pending_entries_and_sessions_are_erased_even_if_a_data_plane_lives_on() {
    for end in ENDINGS {
        let (mut initiator, mut responder) = (device(1, 2), device(2, 1));
        let _planes = [initiator.data.clone(), responder.data.clone()];
        pass(&mut initiator, &mut responder);
        pass(&mut responder, &mut initiator);
        drain(&mut initiator, at(0));
        let secrets = match (&slots(&initiator)[..], &slots(&responder)[..]) {
            ([(_, Slot::Session(_, keys))], [(_, Slot::Pending(entry))]) => {
                (Arc::downgrade(keys), Arc::downgrade(entry))
            }
            _ => panic!("the handshake is not at its last step"),
        };
        end(&mut initiator);
        end(&mut responder);
        assert_eq!((secrets.0.strong_count(), secrets.1.strong_count()), (0, 0));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_job_leaves_no_key_on_its_stack() {
    use std::os::unix::fs::FileExt;

    /// Runs the job below the frames that reading the stack will overwrite.
    #[inline(never)]
    fn run_deep(job: Job) -> Outcome {
        let gap = [0_u8; 4096];
        std::hint::black_box(&gap);
        let outcome = job.run();
        std::hint::black_box(&gap);
        outcome
    }

    let (mut initiator, mut responder) = (device(1, 2), device(2, 1));
    pass(&mut initiator, &mut responder);
    assert_eq!(responder.poll(at(0)), None);
    let (memory, mut stack) = (std::fs::File::open("/proc/self/mem").unwrap(), vec![0; 128 << 10]);
    let bottom = (&raw const memory).addr() - stack.len();
    while let Some(job) = responder.poll_job(at(0)) {
        let outcome = run_deep(job);
        memory.read_exact_at(&mut stack, bottom as u64).unwrap();
        responder.complete(at(0), outcome);
    }
    let [(_, Slot::Pending(entry))] = &slots(&responder)[..] else { panic!("no entry") };
    for key in [&entry.completion.keys.send, &entry.completion.keys.receive] {
        assert!(!stack.windows(16).any(|window| window == &key[..16] || window == &key[16..]));
    }
}

#[test]
fn init_conf_and_data_that_both_find_the_entry_pending_install_one_session() {
    let (mut initiator, mut responder) = (device(1, 2), device(2, 1));
    for device in [&mut initiator, &mut responder] {
        let peer = device.peers().next();
        device.set_allowed_ip("0.0.0.0/0".parse().unwrap(), peer);
    }
    initiator
        .data
        .send(at(0), &[&[0x45, 0, 0, 20][..], &[0; 16]].concat(), &mut Outgoing::default())
        .unwrap();
    pass(&mut initiator, &mut responder);
    pass(&mut responder, &mut initiator);
    let [Output::Transmit(conf), _offer, Output::Transmit(data), ..] =
        &drain(&mut initiator, at(0))[..]
    else {
        panic!("no InitConf and data")
    };
    let Some((_, Slot::Pending(entry))) = slots(&responder).pop() else { panic!("no entry") };

    let plane = &responder.data;
    let receive = |Transmit { path: to, mut datagram, .. }| {
        let mut packets = Vec::new();
        plane.open(at(0), Arrival::new(to, usize::MAX), &mut datagram, &mut packets);
        packets.len()
    };
    // This guard lets every thread find the entry, and none confirm it.
    let (gate, holders) = (plane.0.indices.upgradable_read(), Arc::strong_count(&entry));
    let delivered: usize = std::thread::scope(|scope| {
        let threads = [conf, data, data].map(|it| scope.spawn(|| receive(it.clone())));
        while Arc::strong_count(&entry) < holders + threads.len() {
            assert!(!threads.iter().any(|thread| thread.is_finished()));
            std::thread::yield_now();
        }
        drop(gate);
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    let handshakes = entry.peer.connection.lock().handshakes;
    assert_eq!((delivered, handshakes, slots(&responder).len()), (1, 1, 1));
}

#[cfg(feature = "asm")]
#[test]
fn an_aes_key_is_renewed_after_2_to_the_37_bytes_and_unused_after_2_to_the_38() {
    let (mut initiator, mut responder) = (device(1, 2), device(2, 1));
    // This does not depend on the CPU, since AWS-LC also has AES in software.
    for device in [&mut initiator, &mut responder] {
        device.features = Some(Features::AES_256_GCM);
        device.update_offer(at(0), 1);
        let peer = device.peers().next();
        device.set_allowed_ip("0.0.0.0/0".parse().unwrap(), peer);
    }
    for _ in 0..2 {
        pass(&mut initiator, &mut responder);
        pass(&mut responder, &mut initiator);
    }
    let [(_, Slot::Session(_, keys))] = &slots(&responder)[..] else { panic!("no session") };
    // Returns the type of a 64-byte datagram that arrived, and whether a hello followed it.
    let mut send = || {
        let packet = [&[0x45, 0, 0, 20][..], &[0; 16]].concat();
        let mut outgoing = Outgoing::default();
        responder.data.send(at(0), &packet, &mut outgoing).unwrap();
        let Transmit { path: to, mut datagram } = outgoing.transmits.remove(0);
        let mut packets = Vec::new();
        initiator.data.open(at(0), Arrival::new(to, 64), &mut datagram, &mut packets);
        assert_eq!(packets.len(), 1);
        (datagram[0], !drain(&mut responder, at(0)).is_empty())
    };
    keys.spend_aes_bytes((1 << 37) - 64);
    assert_eq!([send(), send()], [(0x14, false), (0x14, true)]);
    keys.spend_aes_bytes((1 << 37) - 64 - 127);
    assert_eq!([send().0, send().0, send().0], [0x14, 4, 4]);
}

#[cfg(feature = "asm")]
#[test]
fn an_aes_packet_confirms_no_handshake() {
    let (mut initiator, mut responder) = (device(1, 2), device(2, 1));
    pass(&mut initiator, &mut responder);
    pass(&mut responder, &mut initiator);
    drain(&mut initiator, at(0));
    let [(_, Slot::Session(peer, keys))] = &slots(&initiator)[..] else { panic!("no session") };
    keys.accept_aes();
    let from = peer.connection.lock().path().unwrap().path().unwrap();
    for (cipher, pending) in [(crate::Cipher::Aes256Gcm, 1), (crate::Cipher::ChaCha20Poly1305, 0)] {
        let mut keepalive = [0; 32];
        keys.seal(cipher, 1, &mut keepalive, 0).unwrap();
        responder.data.open(at(0), Arrival::new(from, 32), &mut keepalive, &mut Vec::new());
        assert_eq!(responder.occupancy().pending, pending);
    }
}

/// Files entries for the `nth` peer under these indices, as if that many hellos had been answered.
fn file_entries(device: &mut Device, nth: usize, indices: std::ops::Range<Index>) {
    let peer = device.peers.values().nth(nth).unwrap().peer.clone();
    for local_index in indices {
        let keys =
            TransportKeys { send: Default::default(), receive: Default::default(), xk: None };
        let entry = Pending {
            own: Fingerprint::from_bytes([0; 32]),
            theirs: peer.key.fingerprint(),
            id: device.next_serial(),
            peer: peer.clone(),
            local_index,
            remote_index: 0,
            born: Moment::ZERO,
            timestamp: Default::default(),
            completion: Completion { conf: None, keys: Box::new(keys) },
            mac1: Default::default(),
        };
        device.shared().indices.write().set(local_index, Slot::Pending(Arc::new(entry)));
    }
}

#[test]
fn a_half_full_pending_table_is_load() {
    for (entries, cookie_replies) in [(32_767, 0), (32_768, 2)] {
        let mut responder = device(2, 1);
        file_entries(&mut responder, 0, 0..entries);
        pass(&mut device(1, 2), &mut responder);
        drain(&mut responder, at(0));
        assert_eq!(responder.data.drops(DropReason::CookieNeeded), cookie_replies);
    }
}

#[test]
fn a_full_pending_table_evicts_the_oldest_entry_of_the_peer_that_holds_most() {
    let mut device = device(2, 1);
    device.set_peer(at(0), &crate::PublicKey::classic([9; 32]), &Default::default());
    file_entries(&mut device, 1, 0..10);
    file_entries(&mut device, 0, 10..65_540);
    file_entries(&mut device, 1, 65_540..65_541);
    assert_eq!(device.occupancy().pending, pending::CAPACITY);
    assert!(slots(&device).iter().map(|&(index, _)| index).eq((0..10).chain(15..65_541)));
}

#[test]
fn an_index_in_use_is_drawn_again() {
    let taken = device(2, 1).unused_index(at(0));
    let mut device = device(2, 1);
    file_entries(&mut device, 0, taken..taken + 1);
    assert_ne!(device.unused_index(at(0)), taken);
}

#[test]
fn a_full_reassembly_table_evicts_its_oldest_entry() {
    let (layout, mut table) = (Layout::init_hello(Suite::default()), Reassembly::default());
    let mut add = |sender, piece: usize| {
        let header = Header { layout, sender, receiver: 0 };
        let datagrams = header.frame(&vec![0; layout.body_len()], Fingerprint::from_bytes([0; 32]));
        let Ok(Datagram::Handshake(piece)) = Datagram::parse(&datagrams[piece]) else { panic!() };
        (
            table
                .add(Moment::ZERO, crate::paths::Way::udp(SOURCE.parse().unwrap()), &piece)
                .is_some(),
            table.len(),
        )
    };
    (0..2048).for_each(|sender| _ = add(sender, 0));
    assert_eq!(add(2048, 0), (false, reassembly::CAPACITY));
    assert_eq!(add(1, 1), (true, 2047));
    assert_eq!(add(0, 1), (false, 2048));
}
