//! Reads what the filter judges from a packet, and refuses what could be read in two ways.

use std::net::{IpAddr, Ipv4Addr};

use super::denial::Cause;
use crate::ip::{self, FRAGMENT, ICMP, ICMP_V6, TCP, UDP};

/// IANA's list of IPv6 extension headers, but for ESP, which hides no header that a host acts on unasked.
const EXTENSION_HEADERS: [u8; 10] = [0, 43, FRAGMENT, 51, 60, 135, 139, 140, 253, 254];

const TCP_HEADER_LEN: usize = 20;
/// The length of a UDP or ICMP header, and all of any header that an ICMP error must quote.
const SHORT_HEADER_LEN: usize = 8;

pub(super) const FIN: u8 = 0x01;
pub(super) const SYN: u8 = 0x02;
pub(super) const RST: u8 = 0x04;
pub(super) const ACK: u8 = 0x10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    FromPeer,
    ToPeer,
}

/// A conversation, named alike in both directions. `near` is on our side, and `far` on the peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flow {
    pub(super) near: IpAddr,
    pub(super) far: IpAddr,
    pub(super) service: Service,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Service {
    Tcp { near: u16, far: u16 },
    Udp { near: u16, far: u16 },
    Echo { id: u16, asked_by_us: bool },
    Icmp,
    Other(u8),
}

/// A packet whose IP header has been read.
pub(super) struct Packet<'a> {
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    pub(super) protocol: u8,
    pub(super) fragment: Option<Fragment>,
    pub(super) payload: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) struct Fragment {
    pub(super) id: u32,
    pub(super) offset: usize,
    pub(super) is_last: bool,
}

/// What the header after the IP header says.
pub(super) struct Segment {
    pub(super) flow: Flow,
    pub(super) tcp_flags: u8,
    /// The flow that an ICMP error reports on.
    pub(super) quoted: Option<Flow>,
    /// Whether that error is "port unreachable".
    pub(super) says_port_is_closed: bool,
}

impl<'a> Packet<'a> {
    /// `bytes` must end where the packet does, or before.
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self, Cause> {
        match bytes.first().map(|byte| byte >> 4) {
            Some(4) => Self::read_v4(bytes),
            Some(6) => Self::read_v6(bytes),
            _ => Err(Cause::ShortHeader),
        }
    }

    fn read_v4(bytes: &'a [u8]) -> Result<Self, Cause> {
        let (header, payload) = bytes.split_first_chunk::<20>().ok_or(Cause::ShortHeader)?;
        // A source route among the options would send the packet on from an allowed address.
        if header[0] & 0xf != 5 {
            return Err(Cause::Options);
        }
        let address = |at: usize| IpAddr::from(std::array::from_fn::<_, 4, _>(|i| header[at + i]));
        let place = u16::from_be_bytes([header[6], header[7]]);
        let fragment = Fragment {
            id: u16::from_be_bytes([header[4], header[5]]).into(),
            offset: usize::from(place & 0x1fff) * 8,
            is_last: place & 0x2000 == 0,
        };
        Ok(Self {
            source: address(12),
            destination: address(16),
            protocol: header[9],
            fragment: fragment.unless_whole(),
            payload,
        })
    }

    fn read_v6(bytes: &'a [u8]) -> Result<Self, Cause> {
        let (header, mut payload) = bytes.split_first_chunk::<40>().ok_or(Cause::ShortHeader)?;
        let address = |at: usize| IpAddr::from(std::array::from_fn::<_, 16, _>(|i| header[at + i]));
        let (mut protocol, mut fragment) = (header[6], None);
        if protocol == FRAGMENT {
            let (&[next, _, high, low, id @ ..], rest) =
                payload.split_first_chunk::<8>().ok_or(Cause::ShortHeader)?;
            let offset = usize::from(u16::from_be_bytes([high, low]) & !7);
            fragment = Fragment { id: u32::from_be_bytes(id), offset, is_last: low & 1 == 0 }
                .unless_whole();
            (protocol, payload) = (next, rest);
        }
        if EXTENSION_HEADERS.contains(&protocol) {
            return Err(Cause::ExtensionHeader);
        }
        Ok(Self { source: address(8), destination: address(24), protocol, fragment, payload })
    }

    /// Whether this is a fragment that has no header of its protocol.
    pub(super) fn is_continuation(&self) -> bool {
        self.fragment.is_some_and(|fragment| fragment.offset > 0)
    }

    pub(super) fn segment(&self, direction: Direction) -> Result<Segment, Cause> {
        let flow = self.flow(direction)?;
        let mut segment = Segment { flow, tcp_flags: 0, quoted: None, says_port_is_closed: false };
        if self.protocol == TCP {
            let header = self.payload.first_chunk::<TCP_HEADER_LEN>().ok_or(Cause::ShortHeader)?;
            segment.tcp_flags = header[13];
        } else if flow.service == Service::Icmp {
            segment.quoted = self.quoted_flow(direction.opposite());
            let port_unreachable = if self.source.is_ipv4() { [3, 3] } else { [1, 4] };
            segment.says_port_is_closed = self.payload.starts_with(&port_unreachable);
        }
        Ok(segment)
    }

    /// The keepalive (RFC 9293, 3.8.4) that the sender of this TCP segment might have sent in its place.
    /// It has no data and no option, and can neither open nor end a connection.
    pub(super) fn tcp_keepalive(&self) -> Option<Vec<u8>> {
        let (header, _) = self.payload.split_first_chunk::<TCP_HEADER_LEN>()?;
        let [p0, p1, p2, p3, s0, s1, s2, s3, a0, a1, a2, a3, _, flags, w0, w1, ..] = *header;
        let [s0, s1, s2, s3] = u32::from_be_bytes([s0, s1, s2, s3]).wrapping_sub(1).to_be_bytes();
        let header = [p0, p1, p2, p3, s0, s1, s2, s3, a0, a1, a2, a3, 0x50, ACK, w0, w1];
        (flags & (SYN | RST | ACK) == ACK)
            .then(|| ip::build(self.source, self.destination, TCP, &header, &[0, 0]))?
    }

    fn flow(&self, direction: Direction) -> Result<Flow, Cause> {
        let header = || self.payload.first_chunk::<SHORT_HEADER_LEN>().ok_or(Cause::ShortHeader);
        let field =
            |at: usize| header().map(|bytes| u16::from_be_bytes([bytes[at], bytes[at + 1]]));
        let ports = || Ok(direction.near_and_far(field(0)?, field(2)?));
        let icmp = |request: u8, reply: u8| {
            let kind = header()?[0];
            let asked_by_us = (kind == request) == (direction == Direction::ToPeer);
            let is_echo = kind == request || kind == reply;
            Ok(if is_echo { Service::Echo { id: field(4)?, asked_by_us } } else { Service::Icmp })
        };
        let service = match (self.protocol, self.source) {
            (TCP, _) => ports().map(|(near, far)| Service::Tcp { near, far }),
            (UDP, _) => ports().map(|(near, far)| Service::Udp { near, far }),
            (ICMP, IpAddr::V4(_)) => icmp(8, 0),
            (ICMP_V6, IpAddr::V6(_)) => icmp(128, 129),
            (other, _) => Ok(Service::Other(other)),
        }?;
        let (near, far) = direction.near_and_far(self.source, self.destination);
        Ok(Flow { near, far, service })
    }

    /// The flow of the packet that this ICMP error quotes, if the error goes back to that packet's sender.
    fn quoted_flow(&self, direction: Direction) -> Option<Flow> {
        // Unreachable, too big, time exceeded and parameter problem. A redirect is no error.
        let errors: &[u8] = if self.source.is_ipv4() { &[3, 11, 12] } else { &[1, 2, 3, 4] };
        let (header, quote) = self.payload.split_first_chunk::<SHORT_HEADER_LEN>()?;
        let quote = Packet::read(quote).ok()?;
        (errors.contains(&header[0])
            && quote.source == self.destination
            && !quote.is_continuation())
        .then(|| quote.flow(direction).ok())?
    }
}

impl Flow {
    /// The same for every flow to one port on our side.
    pub(super) fn near_end(self) -> Self {
        let service = match self.service {
            Service::Tcp { near, .. } => Service::Tcp { near, far: 0 },
            Service::Udp { near, .. } => Service::Udp { near, far: 0 },
            other => other,
        };
        Self { far: Ipv4Addr::UNSPECIFIED.into(), service, ..self }
    }
}

impl Segment {
    /// Whether it neither opens nor ends a flow.
    pub(super) fn is_plain(&self) -> bool {
        self.tcp_flags & (SYN | FIN | RST) == 0 && self.quoted.is_none()
    }
}

impl Fragment {
    fn unless_whole(self) -> Option<Self> {
        (self.offset > 0 || !self.is_last).then_some(self)
    }
}

impl Direction {
    fn opposite(self) -> Self {
        if self == Self::ToPeer { Self::FromPeer } else { Self::ToPeer }
    }

    fn near_and_far<T>(self, source: T, destination: T) -> (T, T) {
        match self {
            Self::FromPeer => (destination, source),
            Self::ToPeer => (source, destination),
        }
    }
}
