//! A path as the protocol knows it, which may also lead through a hub.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::peer::PeerId;
use crate::{Path, WebSocketId};

/// The kinds of path, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum PathKind {
    /// Straight to the peer's UDP port.
    Udp,
    /// Through a WebSocket connection.
    WebSocket,
    /// Through another peer.
    Relay,
}

/// Why a peer's datagrams do not go by UDP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Detour {
    /// The config names UDP addresses, but none answers.
    #[error("UDP gets no answer, or loses datagrams of 1,232 bytes")]
    NoAnswer,
    /// The peer connected to our WebSocket listener.
    #[error("the peer connected this way")]
    PeersChoice,
    /// The config names only WebSockets.
    #[error("no UDP address is known")]
    NoAddress,
    /// A direct path is looked for only while there is traffic.
    #[error("no direct path has been tried yet")]
    Untried,
    /// The addresses that the peer sent did not answer.
    #[error("no direct path answers: a NAT or a firewall is in the way")]
    NoDirectPath,
    /// There is no session with the hub.
    #[error("the hub is not connected")]
    HubIsDown,
    /// The hub's Offer does not accept Relay notes.
    #[error("the hub does not relay for this host: set Relay = true for it there")]
    HubRefuses,
}

/// Where a datagram came from, or goes: a [`Path`], or a relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Way {
    pub(crate) carrier: Carrier,
    /// What cookies and rate limits take for the source. Only by UDP is anything sent to it.
    pub(crate) remote: SocketAddr,
    /// As in [`Path::Udp`].
    pub(crate) local: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Carrier {
    Udp,
    WebSocket(WebSocketId),
    /// To or from this peer, through the hub that our config names for it.
    Relay(PeerId),
}

/// A Probe that tries a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PathProbe {
    pub(crate) path: Way,
    /// Only an address that the peer named, and that has not answered yet, gets a small one.
    /// A path is taken when it has carried the 1,232 bytes that a handshake needs.
    pub(crate) is_small: bool,
}

impl PathKind {
    /// A stable name for scripts and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Udp => "udp",
            Self::WebSocket => "websocket",
            Self::Relay => "relay",
        }
    }
}

impl Way {
    pub(crate) fn udp(remote: SocketAddr) -> Self {
        Self { carrier: Carrier::Udp, remote, local: None }
    }

    /// Each relayed peer is a source of its own: a /64 in the multicast range, where no real one is.
    pub(crate) fn relay(peer: PeerId) -> Self {
        let source = Ipv6Addr::from_bits(u128::from(0xff << 56 | peer) << 64);
        Self { carrier: Carrier::Relay(peer), remote: (source, 0).into(), local: None }
    }

    pub(crate) fn kind(self) -> PathKind {
        match self.carrier {
            Carrier::Udp => PathKind::Udp,
            Carrier::WebSocket(_) => PathKind::WebSocket,
            Carrier::Relay(_) => PathKind::Relay,
        }
    }

    pub(crate) fn udp_address(self) -> Option<SocketAddr> {
        (self.carrier == Carrier::Udp).then_some(self.remote)
    }

    pub(crate) fn websocket(self) -> Option<WebSocketId> {
        if let Carrier::WebSocket(id) = self.carrier { Some(id) } else { None }
    }

    /// Whether the two lead the same way, whatever our own address is on each.
    pub(crate) fn is(self, other: Self) -> bool {
        self.carrier == other.carrier && self.udp_address() == other.udp_address()
    }

    /// Rule P5: what came by relay can only be its origin's.
    pub(crate) fn may_be_of(self, peer: PeerId) -> bool {
        !matches!(self.carrier, Carrier::Relay(origin) if origin != peer)
    }

    /// `None` for a relay, whose datagrams need wrapping first.
    pub(crate) fn path(self) -> Option<Path> {
        match self.carrier {
            Carrier::Udp => Some(Path::Udp { remote: self.remote, local: self.local }),
            Carrier::WebSocket(id) => Some(Path::WebSocket(id)),
            Carrier::Relay(_) => None,
        }
    }
}

impl From<Path> for Way {
    fn from(path: Path) -> Self {
        match path {
            Path::Udp { remote, local } => Self { local, ..Self::udp(remote) },
            Path::WebSocket(id) => Self {
                carrier: Carrier::WebSocket(id),
                ..Self::udp((Ipv6Addr::UNSPECIFIED, 0).into())
            },
        }
    }
}
