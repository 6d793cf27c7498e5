//! What crosses a device, in both directions.

use std::io::Read;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{
    AddressFamily, SockFlag, SockProtocol, SockType, bind, setsockopt, socket, sockopt,
};

use super::Host;

/// A packet socket. The kernel keeps a few thousand packets for it until they are taken.
pub struct Capture(std::fs::File);

/// An IP packet.
#[derive(Debug)]
pub struct Packet {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// The protocol after the fixed header.
    pub protocol: u8,
    pub is_fragment: bool,
    /// All that follows the IP header.
    pub payload: Vec<u8>,
}

impl Host {
    pub fn capture(&self, device: &str) -> Capture {
        self.enter(|| {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket =
                socket(AddressFamily::Packet, SockType::Datagram, flags, SockProtocol::EthAll)
                    .unwrap();
            // Only real root may pass the system's limit.
            setsockopt(&socket, sockopt::RcvBufForce, &(16 << 20))
                .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &(16 << 20)))
                .unwrap();
            let entries = getifaddrs().unwrap().filter(|entry| entry.interface_name == device);
            let link = entries.filter_map(|entry| entry.address?.as_link_addr().copied()).next();
            bind(socket.as_raw_fd(), &link.expect("a device with a link address")).unwrap();
            let mut capture = Capture(socket.into());
            // Until it was bound, it heard every device.
            capture.take();
            capture
        })
    }
}

impl Capture {
    /// The IP packets since the last call.
    pub fn take(&mut self) -> Vec<Packet> {
        let (mut packets, mut buffer) = (Vec::new(), vec![0; 1 << 17]);
        while let Ok(len) = self.0.read(&mut buffer) {
            packets.extend(Packet::parse(&buffer[..len]));
        }
        packets
    }
}

impl Packet {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let v4 = |at: usize| IpAddr::from(*bytes[at..].first_chunk::<4>().unwrap());
        let v6 = |at: usize| IpAddr::from(*bytes[at..].first_chunk::<16>().unwrap());
        let (source, destination, protocol, is_fragment, header) = match bytes.first()? >> 4 {
            4 => (
                v4(12),
                v4(16),
                bytes[9],
                (bytes[6] & 0x3f, bytes[7]) != (0, 0),
                (bytes[0] & 15) * 4,
            ),
            6 => (v6(8), v6(24), bytes[6], bytes[6] == 44, 40),
            _ => return None,
        };
        Some(Self {
            source,
            destination,
            protocol,
            is_fragment,
            payload: bytes[header.into()..].to_vec(),
        })
    }

    /// The source port, destination port and data, if this is a whole UDP datagram.
    pub fn udp(&self) -> Option<(u16, u16, &[u8])> {
        let (header, data) = self.payload.split_at_checked(8)?;
        let port = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
        (self.protocol == 17 && !self.is_fragment).then(|| (port(0), port(2), data))
    }
}
