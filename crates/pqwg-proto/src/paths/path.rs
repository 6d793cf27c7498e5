//! Where datagrams come from and go to, as the caller knows it.

use std::net::{IpAddr, SocketAddr};

/// A way to a peer on which the caller sends and receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// UDP datagrams.
    Udp {
        /// The peer's address and port.
        remote: SocketAddr,
        /// The address of ours that it contacted, and so expects answers from. `None` leaves the choice to the system.
        local: Option<IpAddr>,
    },
    /// A WebSocket, on which each datagram is one binary message.
    WebSocket(WebSocketId),
}

/// The caller's name for a WebSocket: one connection that it accepted, or one URL of one peer,
/// which it dials whenever there is a datagram for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WebSocketId(pub u64);

/// A datagram for the caller to send.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transmit {
    /// Where it goes.
    pub path: Path,
    /// The UDP payload, or the message.
    pub datagram: Vec<u8>,
}

impl Path {
    /// UDP to `remote`, from whichever address the system chooses.
    pub fn udp(remote: SocketAddr) -> Self {
        Self::Udp { remote, local: None }
    }
}

impl From<SocketAddr> for Path {
    fn from(remote: SocketAddr) -> Self {
        Self::udp(remote)
    }
}
