//! What goes into [`DataPlane::open`](super::DataPlane::open), and what comes out.

use std::net::SocketAddr;
use std::ops::Range;

use crate::paths::Way;
use crate::peer::PeerId;
use crate::{Path, WebSocketId};

/// How some datagrams came.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// The path that they took.
    pub from: Path,
    /// The length of each but the last.
    pub segment_len: usize,
    /// The two ECN bits of their IP header.
    pub ecn: u8,
    websocket_client: Option<SocketAddr>,
}

/// A packet that is authentic, fresh, from an address of its peer's, and allowed.
#[derive(Clone, Debug)]
pub struct Received {
    peer: PeerId,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    InBuffer(Range<usize>),
    /// It came in Parts or by relay, or was held back.
    Owned(Vec<u8>),
}

impl Arrival {
    /// Datagrams without a congestion mark.
    pub fn new(from: Path, segment_len: usize) -> Self {
        Self { from, segment_len, ecn: 0, websocket_client: None }
    }

    /// One message of `len` bytes. Cookies and rate limits take `remote` for its source.
    pub fn over_websocket(id: WebSocketId, remote: SocketAddr, len: usize) -> Self {
        Self { websocket_client: Some(remote), ..Self::new(Path::WebSocket(id), len) }
    }

    pub(super) fn way(&self) -> Way {
        let way = Way::from(self.from);
        Way { remote: self.websocket_client.unwrap_or(way.remote), ..way }
    }
}

impl Received {
    pub(super) fn in_buffer(peer: PeerId, range: Range<usize>) -> Self {
        Self { peer, place: Place::InBuffer(range) }
    }

    pub(super) fn owned(peer: PeerId, packet: Vec<u8>) -> Self {
        Self { peer, place: Place::Owned(packet) }
    }

    pub(super) fn take_out_of(&mut self, buffer: &[u8]) {
        if let Place::InBuffer(range) = &self.place {
            self.place = Place::Owned(buffer[range.clone()].to_vec());
        }
    }

    /// The packet, given the buffer that was opened.
    pub fn bytes<'a>(&'a self, buffer: &'a [u8]) -> &'a [u8] {
        match &self.place {
            Place::InBuffer(range) => &buffer[range.clone()],
            Place::Owned(packet) => packet,
        }
    }

    /// A number that is the same for all packets of one peer, for choosing a queue.
    #[doc(hidden)]
    pub fn lane(&self) -> usize {
        self.peer as usize
    }
}
