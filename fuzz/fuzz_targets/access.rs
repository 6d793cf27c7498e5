//! Whatever a restricted peer sends, only what its rules name is delivered. And rules survive printing.
#![no_main]

use libfuzzer_sys::fuzz_target;
use pqwg_proto::{MayReach, Protocol, Reach};
use pqwg_sim::{Event, Network, ms};

/// What a host would take a packet for, read without the filter's code.
#[derive(Clone, Copy, PartialEq)]
struct Header<'a> {
    addresses: &'a [u8],
    protocol: u8,
    id: &'a [u8],
}

/// The header, the offset of the fragment, and the payload.
fn read(packet: &[u8]) -> (Header<'_>, u16, &[u8]) {
    let field = |at: usize| u16::from_be_bytes([packet[at], packet[at + 1]]);
    let header = |addresses, protocol, id| Header { addresses, protocol, id };
    if packet[0] >> 4 == 4 {
        assert_eq!(packet[0], 0x45);
        (header(&packet[12..20], packet[9], &packet[4..6]), field(6) & 0x1fff, &packet[20..])
    } else if packet[6] == 44 {
        (header(&packet[8..40], packet[40], &packet[44..48]), field(42) >> 3, &packet[48..])
    } else {
        (header(&packet[8..40], packet[6], &[]), 0, &packet[40..])
    }
}

fuzz_target!(|input: (&str, Vec<(bool, Vec<u8>)>)| {
    let (text, packets) = input;
    if let Ok(entry) = text.parse::<Reach>() {
        assert_eq!(entry.to_string().parse(), Ok(entry));
    }

    let net = &mut Network::pair(Protocol::Classic);
    let rules = ["0.0.0.0/1:256-511/tcp", "[::/1]:256-511/tcp"].map(|rule| rule.parse().unwrap());
    net.configure(0, 1, |settings| settings.may_reach = MayReach::new(&rules).ok());
    let peer = net.info(0, 1).key.fingerprint();
    for everything in ["0.0.0.0/0", "::/0"] {
        net.hosts[0].device.set_allowed_ip(everything.parse().unwrap(), Some(peer));
    }
    net.send(1, 0);
    net.run(ms(100));
    for (is_v6, mut packet) in packets.into_iter().filter(|(_, packet)| packet.len() >= 8) {
        // The version and the length are made right, or little would get as far as the filter.
        let len = packet.len() as u16;
        let (version, at, len) = if is_v6 { (6, 4, len.wrapping_sub(40)) } else { (4, 2, len) };
        packet[0] = version << 4 | packet[0] & 0xf;
        packet[at..at + 2].copy_from_slice(&len.to_be_bytes());
        assert!(net.send_plaintext(1, 0, &packet));
    }
    net.run(ms(100));

    let mut firsts = Vec::new();
    for (.., event) in &net.log {
        let Event::Delivered(packet) = event else { continue };
        let (header, offset, payload) = read(packet);
        if offset > 0 {
            assert!(firsts.contains(&header));
            continue;
        }
        // A question about a connection of ours: a bare acknowledgement to a client's port.
        if header.protocol == 6
            && matches!(payload, [_, _, 128..=255, _, .., 0x50, 0x10, _, _, _, _, 0, 0])
        {
            assert_eq!(payload.len(), 20);
            continue;
        }
        assert!(header.addresses[header.addresses.len() / 2] < 128);
        match header.protocol {
            6 => assert!(payload.len() >= 20 && payload[2] == 1),
            1 | 58 => {
                let (quoted, _, ports) = read(&payload[8..]);
                assert!(
                    matches!(payload[0], 1..=4 | 11 | 12) && quoted.protocol == 6 && ports[0] == 1
                );
            }
            other => panic!("protocol {other} was delivered"),
        }
        firsts.push(header);
    }
});
