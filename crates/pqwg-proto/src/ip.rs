//! The few fields of an IP header that cryptokey routing needs, and the packets that we make ourselves.

use std::net::IpAddr;

use crate::DropReason;

pub(crate) const ICMP: u8 = 1;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;
pub(crate) const FRAGMENT: u8 = 44;
pub(crate) const ICMP_V6: u8 = 58;

const HOP_LIMIT: u8 = 64;

pub(crate) struct IpPacket<'a> {
    pub(crate) source: IpAddr,
    pub(crate) destination: IpAddr,
    /// The length that the header claims.
    pub(crate) len: usize,
    /// The UDP header onwards, if one directly follows the IP header or a first fragment's.
    udp: Option<&'a [u8]>,
}

impl<'a> IpPacket<'a> {
    pub(crate) fn parse(packet: &'a [u8]) -> Result<Self, DropReason> {
        match packet.first().map(|byte| byte >> 4) {
            Some(4) => Self::v4(packet),
            Some(6) => Self::v6(packet),
            _ => None,
        }
        .ok_or(DropReason::BadPacket)
    }

    /// The address and port that this goes to and the length of its payload, if it is a UDP
    /// datagram from `source_port`.
    pub(crate) fn udp_from(&self, source_port: u16) -> Option<((IpAddr, u16), usize)> {
        let &[p0, p1, l0, l1] =
            self.udp?.strip_prefix(&source_port.to_be_bytes())?.first_chunk()?;
        let len = u16::from_be_bytes([l0, l1]).saturating_sub(8);
        Some(((self.destination, u16::from_be_bytes([p0, p1])), len.into()))
    }

    fn v4(packet: &'a [u8]) -> Option<Self> {
        let header = packet.first_chunk::<20>()?;
        let header_len = usize::from(header[0] & 0xf) * 4;
        let len = usize::from(u16::from_be_bytes([header[2], header[3]]));
        let fragment_offset = u16::from_be_bytes([header[6], header[7]]) & 0x1fff;
        (header.len()..=len).contains(&header_len).then_some(Self {
            source: IpAddr::from(*header[12..].first_chunk::<4>()?),
            destination: IpAddr::from(*header.last_chunk::<4>()?),
            len,
            udp: packet.get(header_len..).filter(|_| header[9] == UDP && fragment_offset == 0),
        })
    }

    fn v6(packet: &'a [u8]) -> Option<Self> {
        let (header, payload) = packet.split_first_chunk::<40>()?;
        Some(Self {
            source: IpAddr::from(*header[8..].first_chunk::<16>()?),
            destination: IpAddr::from(*header.last_chunk::<16>()?),
            len: header.len() + usize::from(u16::from_be_bytes([header[4], header[5]])),
            udp: match (header[6], payload) {
                (UDP, udp) | (FRAGMENT, [UDP, _, 0, 0..8, _, _, _, _, udp @ ..]) => Some(udp),
                _ => None,
            },
        })
    }
}

/// A packet whose payload is `before`, its checksum and `after`. `before` must be of even length.
pub(crate) fn build(
    from: IpAddr,
    to: IpAddr,
    protocol: u8,
    before: &[u8],
    after: &[u8],
) -> Option<Vec<u8>> {
    let len = u16::try_from(before.len() + 2 + after.len()).ok()?;
    let [high, low] = len.to_be_bytes();
    let (header, addresses) = match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let addresses = [from.octets(), to.octets()].concat();
            let [high, low] = len.checked_add(20)?.to_be_bytes();
            let start = [0x45, 0, high, low, 0, 0, 0x40, 0, HOP_LIMIT, protocol];
            ([&start[..], &checksum(&[&start, &addresses])].concat(), addresses)
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let header = vec![0x60, 0, 0, 0, high, low, protocol, HOP_LIMIT];
            (header, [from.octets(), to.octets()].concat())
        }
        _ => return None,
    };
    let sum = match protocol {
        ICMP => checksum(&[before, after]),
        _ => checksum(&[&addresses, &[high, low, 0, protocol], before, after]),
    };
    Some([&header, &addresses, before, &sum, after].concat())
}

/// The Internet checksum of up to 64 KiB, in pieces of which only the last may be odd.
pub(crate) fn checksum(pieces: &[&[u8]]) -> [u8; 2] {
    let words = pieces.iter().flat_map(|piece| piece.chunks(2));
    let sum: u32 = words.map(|it| u32::from(it[0]) << 8 | it.get(1).map_or(0, |&b| b.into())).sum();
    let sum = (sum >> 16) + (sum & 0xffff);
    (!((sum >> 16) + sum) as u16).to_be_bytes()
}
