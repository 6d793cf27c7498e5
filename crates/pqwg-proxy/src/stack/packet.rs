//! IP packets, read and written.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};

use smoltcp::phy::ChecksumCapabilities as Checksums;
use smoltcp::wire::{
    IpAddress, IpProtocol, IpRepr, Ipv4Packet, Ipv4Repr, Ipv6Packet, TcpControl, TcpPacket,
    TcpRepr, TcpSeqNumber, UDP_HEADER_LEN, UdpPacket, UdpRepr, checksum,
};

const HOP_LIMIT: u8 = 64;
const TCP_HEADER_LEN: u16 = 20;

/// Small enough to be in the cache still when it is sealed.
const BATCH_BYTES: usize = 120 << 10;

/// Two addresses of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Flow {
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
}

pub(super) enum Content<'a> {
    Tcp(TcpRepr<'a>),
    Udp(&'a [u8]),
    /// An ICMP error that says that a datagram of ours met a closed port or a firewall.
    UdpRejected,
    /// A ping, from its identifier on.
    Ping(&'a [u8]),
    /// An ICMP error about a segment of ours.
    Complaint(TcpSeqNumber, Complaint),
}

#[derive(Clone, Copy)]
pub(super) enum Complaint {
    Unreachable(ErrorKind),
    TooBig(u16),
}

/// Packets, one after another in one buffer.
#[derive(Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    /// The start and end of each.
    packets: Vec<(usize, usize)>,
}

impl Flow {
    fn new((local, local_port): (IpAddr, u16), (remote, remote_port): (IpAddr, u16)) -> Self {
        Self { local: (local, local_port).into(), remote: (remote, remote_port).into() }
    }

    fn ip_header_len(self) -> u16 {
        if self.local.is_ipv4() { 20 } else { 40 }
    }

    pub(super) fn segment_within(self, mtu: u16) -> u16 {
        mtu.saturating_sub(self.ip_header_len() + TCP_HEADER_LEN)
    }

    pub(super) fn datagram_within(self, mtu: u16) -> usize {
        usize::from(mtu).saturating_sub(usize::from(self.ip_header_len()) + UDP_HEADER_LEN)
    }

    pub(super) fn header(self, control: TcpControl, seq_number: TcpSeqNumber) -> TcpRepr<'static> {
        TcpRepr {
            src_port: self.local.port(),
            dst_port: self.remote.port(),
            control,
            seq_number,
            ack_number: None,
            window_len: 0,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[],
        }
    }

    fn addresses(self) -> (IpAddress, IpAddress) {
        (self.local.ip().into(), self.remote.ip().into())
    }
}

/// `None` for what is damaged, a fragment, or of no use to us.
pub(super) fn parse(packet: &[u8]) -> Option<(Flow, Content<'_>)> {
    let (remote, local, protocol, payload): (IpAddr, IpAddr, _, _) = match packet.first()? >> 4 {
        4 => {
            let packet = Ipv4Packet::new_unchecked(packet);
            let header = Ipv4Repr::parse(&packet, &Checksums::default()).ok()?;
            (header.src_addr.into(), header.dst_addr.into(), header.next_header, packet.payload())
        }
        6 => {
            let packet = Ipv6Packet::new_checked(packet).ok()?;
            (
                packet.src_addr().into(),
                packet.dst_addr().into(),
                packet.next_header(),
                packet.payload(),
            )
        }
        _ => return None,
    };
    let flow = |local_port, remote_port| Flow::new((local, local_port), (remote, remote_port));
    let (to, from) = flow(0, 0).addresses();
    match (protocol, local) {
        (IpProtocol::Tcp, _) => {
            let segment = TcpPacket::new_unchecked(payload);
            let segment = TcpRepr::parse(&segment, &from, &to, &Checksums::default()).ok()?;
            Some((flow(segment.dst_port, segment.src_port), Content::Tcp(segment)))
        }
        (IpProtocol::Udp, _) => {
            let datagram = UdpPacket::new_unchecked(payload);
            let header = UdpRepr::parse(&datagram, &from, &to, &Checksums::default()).ok()?;
            Some((flow(header.dst_port, header.src_port), Content::Udp(datagram.payload())))
        }
        (IpProtocol::Icmp, IpAddr::V4(_)) | (IpProtocol::Icmpv6, IpAddr::V6(_)) => {
            parse_icmp(flow(0, 0), payload)
        }
        _ => None,
    }
}

fn parse_icmp(flow: Flow, message: &[u8]) -> Option<(Flow, Content<'_>)> {
    let (&[kind, code, _, _, _, _, high, low], quoted) = message.split_first_chunk()?;
    if icmp_sum(flow, message) != 0xffff {
        return None;
    }
    let complaint = match (flow.local.is_ipv4(), kind, code) {
        (true, 8, 0) | (false, 128, 0) => return Some((flow, Content::Ping(&message[4..]))),
        (true, 3, 4) | (false, 2, _) => Complaint::TooBig(u16::from_be_bytes([high, low])),
        (true, 3, 2 | 3) | (false, 1, 4) => Complaint::Unreachable(ErrorKind::ConnectionRefused),
        (true, 3, 9 | 10 | 13) | (false, 1, 1 | 5 | 6) => {
            Complaint::Unreachable(ErrorKind::PermissionDenied)
        }
        (true, 3 | 11, _) | (false, 1 | 3, _) => Complaint::Unreachable(ErrorKind::HostUnreachable),
        _ => return None,
    };
    // The quoted packet is cut short, so only its first fields can be read.
    let header = quoted.get(..flow.ip_header_len().into())?;
    let (local, remote, protocol, len): (IpAddr, IpAddr, _, _) = if flow.local.is_ipv4() {
        let header = Ipv4Packet::new_unchecked(header);
        (
            header.src_addr().into(),
            header.dst_addr().into(),
            header.next_header(),
            header.header_len(),
        )
    } else {
        let header = Ipv6Packet::new_unchecked(header);
        (header.src_addr().into(), header.dst_addr().into(), header.next_header(), 40)
    };
    let segment = TcpPacket::new_unchecked(quoted.get(len.into()..)?.get(..8)?);
    let flow = Flow::new((local, segment.src_port()), (remote, segment.dst_port()));
    match (protocol, complaint) {
        (IpProtocol::Tcp, _) => Some((flow, Content::Complaint(segment.seq_number(), complaint))),
        (
            IpProtocol::Udp,
            Complaint::Unreachable(ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied),
        ) => Some((flow, Content::UdpRejected)),
        _ => None,
    }
}

fn icmp_sum(flow: Flow, message: &[u8]) -> u16 {
    let (local, remote) = flow.addresses();
    let addresses = match flow.local {
        SocketAddr::V4(_) => 0,
        SocketAddr::V6(_) => {
            checksum::pseudo_header(&local, &remote, IpProtocol::Icmpv6, message.len() as u32)
        }
    };
    checksum::combine(&[addresses, checksum::data(message)])
}

impl Batch {
    pub(crate) fn packets(&self) -> impl Iterator<Item = &[u8]> {
        self.packets.iter().map(|&(start, end)| &self.bytes[start..end])
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.end() >= BATCH_BYTES
    }

    pub(super) fn clear(&mut self) {
        self.packets.clear();
    }

    pub(super) fn tcp(&mut self, flow: Flow, header: &TcpRepr) {
        self.tcp_with(flow, header, 0, |_| ());
    }

    pub(super) fn tcp_with(
        &mut self,
        flow: Flow,
        header: &TcpRepr,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let (from, to) = flow.addresses();
        let Some(bytes) = self.push(flow, IpProtocol::Tcp, header.header_len() + len) else {
            return;
        };
        let mut segment = TcpPacket::new_unchecked(bytes);
        header.emit(&mut segment, &from, &to, &Checksums::ignored());
        fill(segment.payload_mut());
        segment.fill_checksum(&from, &to);
    }

    /// Answers a segment that belongs to no connection.
    pub(super) fn reset(&mut self, flow: Flow, segment: &TcpRepr) {
        if segment.control != TcpControl::Rst {
            let mut header = flow.header(TcpControl::Rst, segment.ack_number.unwrap_or_default());
            if segment.ack_number.is_none() {
                header.ack_number = Some(segment.seq_number + segment.segment_len());
            }
            self.tcp(flow, &header);
        }
    }

    pub(super) fn udp(&mut self, flow: Flow, payload: &[u8]) {
        let (from, to) = flow.addresses();
        let Some(bytes) = self.push(flow, IpProtocol::Udp, UDP_HEADER_LEN + payload.len()) else {
            return;
        };
        let header = UdpRepr { src_port: flow.local.port(), dst_port: flow.remote.port() };
        let (mut datagram, fill) =
            (UdpPacket::new_unchecked(bytes), |out: &mut [u8]| out.copy_from_slice(payload));
        header.emit(&mut datagram, &from, &to, payload.len(), fill, &Checksums::default());
    }

    pub(super) fn pong(&mut self, flow: Flow, ping: &[u8]) {
        let (protocol, kind) =
            if flow.local.is_ipv4() { (IpProtocol::Icmp, 0) } else { (IpProtocol::Icmpv6, 129) };
        let Some(message) = self.push(flow, protocol, 4 + ping.len()) else { return };
        message[..4].copy_from_slice(&[kind, 0, 0, 0]);
        message[4..].copy_from_slice(ping);
        let sum = !icmp_sum(flow, message);
        message[2..4].copy_from_slice(&sum.to_be_bytes());
    }

    /// Adds an IP header, and returns the room behind it. Far past full, packets are dropped as on any link.
    fn push(&mut self, flow: Flow, protocol: IpProtocol, len: usize) -> Option<&mut [u8]> {
        let (from, to) = flow.addresses();
        let header = IpRepr::new(from, to, protocol, len, HOP_LIMIT);
        let start = Some(self.end()).filter(|&start| start < 4 * BATCH_BYTES)?;
        let end = start + header.buffer_len();
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        self.packets.push((start, end));
        header.emit(&mut self.bytes[start..end], &Checksums::default());
        Some(&mut self.bytes[end - len..end])
    }

    fn end(&self) -> usize {
        self.packets.last().map_or(0, |&(_, end)| end)
    }
}
