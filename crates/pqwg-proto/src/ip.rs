//! The few fields of an IP header that cryptokey routing needs.

use std::net::IpAddr;

use crate::DropReason;

const UDP: u8 = 17;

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

    /// The address and port that this goes to, if it is a UDP datagram from `source_port`.
    pub(crate) fn udp_destination_from(&self, source_port: u16) -> Option<(IpAddr, u16)> {
        let port = self.udp?.strip_prefix(&source_port.to_be_bytes())?.first_chunk()?;
        Some((self.destination, u16::from_be_bytes(*port)))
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
        const FRAGMENT: u8 = 44;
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
