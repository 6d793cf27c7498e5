//! What goes into [`DataPlane::open`](super::DataPlane::open), and what comes out.

use std::net::SocketAddr;
use std::ops::Range;

use crate::notes::Kind;
use crate::paths::{Carrier, Path};
use crate::peer::PeerId;
use crate::{DropReason, Endpoint, WebSocketId};

/// How some datagrams came.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// Their source.
    pub from: Endpoint,
    /// The length of each but the last.
    pub segment_len: usize,
    /// The two ECN bits of their IP header.
    pub ecn: u8,
    carrier: Carrier,
}

/// A packet that is authentic, fresh, and from an address of its peer's.
#[derive(Clone, Debug)]
pub struct Received {
    pub(super) range: Range<usize>,
    pub(super) peer: PeerId,
    pub(super) counter: u64,
    pub(super) datagram_len: usize,
    pub(super) content: Content,
}

/// What an authentic datagram holds. Only packets and wholes are handed out.
#[derive(Clone, Debug)]
pub(super) enum Content {
    Packet,
    /// What its Part finished, or what came by relay.
    Whole {
        bytes: Vec<u8>,
        met_congestion: bool,
    },
    Keepalive,
    Note(Kind),
    Fault(DropReason),
}

impl Arrival {
    /// Datagrams without a congestion mark.
    pub fn new(from: Endpoint, segment_len: usize) -> Self {
        Self { from, segment_len, ecn: 0, carrier: Carrier::Udp }
    }

    /// One message of `len` bytes. Cookies and rate limits take `remote` for its source.
    pub fn over_websocket(id: WebSocketId, remote: SocketAddr, len: usize) -> Self {
        Self { carrier: Carrier::WebSocket(id), ..Self::new(remote.into(), len) }
    }

    pub(super) fn on(path: Path, len: usize) -> Self {
        Self { carrier: path.carrier, ..Self::new(path.endpoint(), len) }
    }

    pub(super) fn path(&self) -> Path {
        Path { carrier: self.carrier, remote: self.from.remote, local: self.from.local }
    }
}

impl Received {
    /// The packet, given the buffer that was opened.
    pub fn bytes<'a>(&'a self, buffer: &'a [u8]) -> &'a [u8] {
        match &self.content {
            Content::Whole { bytes, .. } => bytes,
            _ => &buffer[self.range()],
        }
    }

    /// Where the packet lies in the buffer. Empty if it came in Parts or by relay, and so lies elsewhere.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// A number that is the same for all packets of one peer, for choosing a queue.
    #[doc(hidden)]
    pub fn lane(&self) -> usize {
        self.peer as usize
    }
}
