//! ICMP errors for the senders of packets that the tunnel cannot or may not carry.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use parking_lot::Mutex;

use crate::ip::{self, ICMP, ICMP_V6, IpPacket};
use crate::time::Moment;

const ICMP_HEADER_LEN: usize = 8;

/// What every host takes, and so the length of the longest error.
const MIN_MTU_V4: usize = 576;
const MIN_MTU_V6: usize = 1280;

/// Of each kind of error, 100 go out in a second, in bursts of 50.
const COST: Duration = Duration::from_millis(10);
const BURST: Duration = COST.saturating_mul(50);

#[derive(Clone, Copy)]
pub(super) enum Complaint {
    Unreachable,
    Prohibited,
    TooBig { mtu: usize },
}

/// For each kind of error, the moment by which those sent will have been paid for.
#[derive(Default)]
pub(super) struct Icmp {
    unreachable: Mutex<Moment>,
    too_big: Mutex<Moment>,
}

impl Complaint {
    /// The error about `packet`, unless none may be sent or `is_in_rate` says no.
    ///
    /// It comes from the packet's destination: the one address known to be routed into the tunnel.
    pub(super) fn error(self, packet: &[u8], is_in_rate: impl FnOnce() -> bool) -> Option<Vec<u8>> {
        let ip = IpPacket::parse(packet).ok()?;
        let (header, protocol, room) = match (ip.destination, ip.source) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                (header_v4(self, from, to, packet)?, ICMP, MIN_MTU_V4 - 20)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                (header_v6(self, from, to, packet)?, ICMP_V6, MIN_MTU_V6 - 40)
            }
            _ => return None,
        };
        is_in_rate().then(|| {
            let quote = &packet[..packet.len().min(room - ICMP_HEADER_LEN)];
            let rest = [&header[4..], quote].concat();
            ip::build(ip.destination, ip.source, protocol, &header[..2], &rest)
        })?
    }
}

impl Icmp {
    /// The error about a packet from our side, unless none may be sent or too many have been.
    pub(super) fn error(&self, now: Moment, about: Complaint, packet: &[u8]) -> Option<Vec<u8>> {
        about.error(packet, || self.allow(now, about))
    }

    fn allow(&self, now: Moment, about: Complaint) -> bool {
        let mut paid_up = match about {
            Complaint::Unreachable | Complaint::Prohibited => self.unreachable.lock(),
            Complaint::TooBig { .. } => self.too_big.lock(),
        };
        let next = now.max(*paid_up) + COST;
        let allowed = next <= now + BURST;
        if allowed {
            *paid_up = next;
        }
        allowed
    }
}

type Header = [u8; ICMP_HEADER_LEN];

/// RFC 1122 forbids errors about errors, later fragments, and addresses that are not one host's.
fn header_v4(about: Complaint, from: Ipv4Addr, to: Ipv4Addr, packet: &[u8]) -> Option<Header> {
    let is_host = |ip: Ipv4Addr| !(ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast());
    let fragment = u16::from_be_bytes([packet[6], packet[7]]);
    let icmp_type = packet.get(usize::from(packet[0] & 0xf) * 4).filter(|_| packet[9] == ICMP);
    let is_error = matches!(icmp_type, Some(3..=5 | 11 | 12));
    if !is_host(from) || !is_host(to) || fragment & 0x1fff != 0 || is_error {
        return None;
    }
    match about {
        Complaint::Unreachable => Some([3, 1, 0, 0, 0, 0, 0, 0]),
        Complaint::Prohibited => Some([3, 13, 0, 0, 0, 0, 0, 0]),
        Complaint::TooBig { mtu } => {
            let [high, low] = u16::try_from(mtu).ok()?.to_be_bytes();
            let may_fragment = fragment & 0x4000 == 0;
            (!may_fragment && packet.len() > mtu).then_some([3, 4, 0, 0, 0, 0, high, low])
        }
    }
}

/// RFC 4443 forbids errors about errors and redirects, and addresses that are not one host's.
fn header_v6(about: Complaint, from: Ipv6Addr, to: Ipv6Addr, packet: &[u8]) -> Option<Header> {
    let is_host = |ip: Ipv6Addr| !(ip.is_unspecified() || ip.is_multicast());
    if !is_host(from) || !is_host(to) || matches!(icmp_v6_type(packet), Some(..128 | 137)) {
        return None;
    }
    match about {
        Complaint::Unreachable => Some([1, 3, 0, 0, 0, 0, 0, 0]),
        Complaint::Prohibited => Some([1, 1, 0, 0, 0, 0, 0, 0]),
        Complaint::TooBig { mtu } => {
            let mtu = mtu.max(MIN_MTU_V6);
            let [high, low] = u16::try_from(mtu).ok()?.to_be_bytes();
            (packet.len() > mtu).then_some([2, 0, 0, 0, 0, 0, high, low])
        }
    }
}

/// Looks behind hop-by-hop, routing, destination and first-fragment headers.
fn icmp_v6_type(packet: &[u8]) -> Option<u8> {
    let (mut next, mut rest) = (packet[6], packet.get(40..)?);
    loop {
        (next, rest) = match (next, rest) {
            (ICMP_V6, _) => return rest.first().copied(),
            (0 | 43 | 60, &[next, len, ..]) => (next, rest.get((usize::from(len) + 1) * 8..)?),
            (44, &[next, _, 0, 0..8, ..]) => (next, rest.get(8..)?),
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ip::checksum;

    const TOO_BIG: Complaint = Complaint::TooBig { mtu: 1220 };

    fn v4(len: u16, edits: &[(usize, u8)]) -> Vec<u8> {
        let mut packet = hex::decode("4500000000004000401100000a0000010a000002").unwrap();
        packet[2..4].copy_from_slice(&len.to_be_bytes());
        packet.resize(len.into(), 0);
        edits.iter().for_each(|&(at, byte)| packet[at] = byte);
        packet
    }

    fn v6(len: u16, edits: &[(usize, u8)]) -> Vec<u8> {
        let mut packet = vec![0; len.into()];
        packet[4..6].copy_from_slice(&(len - 40).to_be_bytes());
        let fields = [(0, 0x60), (6, 17), (8, 0xfd), (23, 1), (24, 0xfd), (39, 2)];
        fields.iter().chain(edits).for_each(|&(at, byte)| packet[at] = byte);
        packet
    }

    fn error(about: Complaint, packet: &[u8]) -> Option<Vec<u8>> {
        Icmp::default().error(Moment::ZERO, about, packet)
    }

    #[test]
    fn the_checksum_is_that_of_rfc_1071() {
        assert_eq!(checksum(&[&[0, 1, 0xf2, 3], &[0xf4, 0xf5, 0xf6, 0xf7]]), [0x22, 0x0d]);
        assert_eq!(checksum(&[&[1]]), [0xfe, 0xff]);
    }

    #[test]
    fn too_big_goes_only_to_senders_that_can_shrink_and_names_the_size() {
        let reply = error(TOO_BIG, &v4(1221, &[])).unwrap();
        assert_eq!((reply.len(), &reply[12..22]), (576, &[10, 0, 0, 2, 10, 0, 0, 1, 3, 4][..]));
        assert_eq!(reply[26..28], 1220_u16.to_be_bytes());
        let reply = error(TOO_BIG, &v6(1281, &[])).unwrap();
        assert_eq!((reply.len(), reply[23], reply[40], &reply[46..48]), (1280, 2, 2, &[5, 0][..]));
        for packet in [v4(1220, &[]), v4(1420, &[(6, 0)]), v6(1280, &[])] {
            assert_eq!(error(TOO_BIG, &packet), None);
        }
    }

    #[test]
    fn errors_later_fragments_and_groups_earn_no_error() {
        let answered = [v4(28, &[(9, 1), (20, 8)]), v6(48, &[(6, 58), (40, 128)])];
        assert!(answered.iter().all(|packet| error(Complaint::Unreachable, packet).is_some()));
        for packet in [
            v4(28, &[(9, 1), (20, 3)]),
            v4(28, &[(7, 1)]),
            v4(28, &[(12, 0), (15, 0)]),
            v4(28, &[(16, 224)]),
            v6(48, &[(6, 58), (40, 1)]),
            v6(56, &[(6, 0), (40, 58), (48, 2)]),
            v6(48, &[(24, 0xff)]),
        ] {
            assert_eq!(error(Complaint::Unreachable, &packet), None, "{packet:?}");
        }
    }

    #[test]
    fn each_kind_of_error_has_a_rate_of_its_own() {
        let (icmp, packet) = (Icmp::default(), v4(1420, &[]));
        let sent = |millis, about| {
            (0..1000)
                .filter_map(|_| icmp.error(Moment::from_millis(millis), about, &packet))
                .count()
        };
        assert_eq!([0, 100].map(|millis| sent(millis, Complaint::Unreachable)), [50, 10]);
        assert_eq!(sent(100, TOO_BIG), 50);
    }
}
