//! Parts of any offset and length, in any order and at any pace, against a model.
#![no_main]

use std::time::Duration;

use pqwg_proto::{Protocol, Suite};
use pqwg_sim::{Event, Network, ms, secs};

/// A whole's number, when it was opened, and which of its bytes have come.
struct Open(u8, Duration, Vec<bool>);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut net = Network::pair(Protocol::PostQuantum(Suite::default()));
    let header = net.send(0, 1);
    net.run(secs(1));
    net.path.latency = Duration::ZERO;
    let mut model: Vec<Open> = Vec::new();
    for &[number, offset, len, how] in input.as_chunks().0.iter().take(100) {
        let (number, whole_len) = (number % 20, [40, 64, 65, 200][usize::from(how & 3)]);
        let mut bytes = [&header[..20], &(0..=255).cycle().take(492).collect::<Vec<_>>()].concat();
        bytes[3] = whole_len;
        let range = usize::from(offset)..usize::from(offset) + usize::from(len);
        let [low, high] = (8 + u16::from(len)).to_le_bytes();
        let head = [1, 5, low, high, number, 0, 0, 0, offset, 0, whole_len, 0];

        net.run([0, 0, 0, 0, 1, 500, 999, 1000].map(ms)[usize::from(how >> 5)]);
        net.log.clear();
        assert!(net.send_plaintext(0, 1, &[&head, &bytes[range.clone()]].concat()));
        net.run(Duration::ZERO);

        model.retain(|open| net.time < open.1 + secs(1));
        let place = model.iter().position(|open| open.0 == number).unwrap_or_else(|| {
            model.push(Open(number, net.time, vec![false; whole_len.into()]));
            model.len() - 1
        });
        let has_come = &mut model[place].2;
        let is_sound = has_come.len() == usize::from(whole_len)
            && has_come.get(range.clone()).is_some_and(|it| !it.is_empty() && !it.contains(&true));
        if is_sound {
            has_come[range].fill(true);
        }
        let is_finished = is_sound && !has_come.contains(&false);
        if is_finished || !is_sound {
            model.remove(place);
        } else if model.len() > 16 {
            model.remove(0);
        }

        let delivered = net.log.iter().filter_map(|(.., event)| match event {
            Event::Delivered(packet) => Some(&packet[..]),
            _ => None,
        });
        assert!(delivered.eq(is_finished.then_some(&bytes[..whole_len.into()])));
        let held: usize = model.iter().map(|open| open.2.len()).sum();
        assert_eq!(net.hosts[1].device.occupancy().unjoined_bytes, held);
    }
});
