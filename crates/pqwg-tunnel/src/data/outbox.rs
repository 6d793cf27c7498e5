//! Gathers datagrams for one endpoint into one segmented send.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pqwg_proto::{DataPlane, DropReason, Endpoint, TRANSPORT_OVERHEAD, WebSocketId};

use super::Shared;
use crate::sys;
use crate::websocket::Mailboxes;

const MAX_SEGMENTS: usize = 64;
const MAX_SEND: usize = 65_507;

/// The largest packet, padded and sealed. It cannot be sent, but must not overrun.
const CAPACITY: usize = (u16::MAX as usize).next_multiple_of(16) + TRANSPORT_OVERHEAD;

/// How long, and for how many endpoints, a refusal to segment is remembered.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(60);
const MAX_REFUSALS: usize = 1024;

pub(super) struct Outbox {
    data: DataPlane,
    mailboxes: Arc<Mailboxes>,
    buffer: Vec<u8>,
    batch: Option<Batch>,
    may_segment: bool,
    /// The smallest segment that each path refused, and when. Segments never fragment, so a path
    /// with a small MTU refuses large ones; a device without checksum offload refuses all.
    refusals: HashMap<SocketAddr, (usize, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    Udp { to: Endpoint, ecn: u8 },
    WebSocket(WebSocketId),
}

/// Datagrams of `segment_len` bytes, and perhaps one shorter at the end.
struct Batch {
    to: Destination,
    segment_len: usize,
    len: usize,
    count: usize,
}

impl Destination {
    pub(super) fn new(websocket: Option<WebSocketId>, to: Endpoint, ecn: u8) -> Self {
        websocket.map_or(Self::Udp { to, ecn }, Self::WebSocket)
    }
}

impl Outbox {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            data: shared.data.clone(),
            mailboxes: shared.mailboxes.clone(),
            buffer: vec![0; CAPACITY],
            batch: None,
            may_segment: shared.has_udp_offload(),
            refusals: HashMap::new(),
        }
    }

    /// Has `fill` make a datagram of `len` bytes, which is kept if that returns true.
    pub(super) fn push(
        &mut self,
        socket: &UdpSocket,
        to: Destination,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> bool,
    ) {
        let fits = |batch: &Batch| {
            batch.to == to
                && len <= batch.segment_len
                && batch.len == batch.count * batch.segment_len
                && batch.count < MAX_SEGMENTS
                && batch.len + len <= MAX_SEND
        };
        if !self.batch.as_ref().is_some_and(fits) {
            self.flush(socket);
        }
        let start = self.batch.as_ref().map_or(0, |batch| batch.len);
        if !self.buffer.get_mut(start..start + len).is_some_and(fill) {
            return self.data.count_drops(DropReason::BadPacket, 1);
        }
        let batch = self.batch.get_or_insert(Batch { to, segment_len: len, len: 0, count: 0 });
        batch.len += len;
        batch.count += 1;
    }

    pub(super) fn flush(&mut self, socket: &UdpSocket) {
        let Some(Batch { to, segment_len, len, count }) = self.batch.take() else { return };
        let bytes = &self.buffer[..len];
        let (to, ecn) = match to {
            Destination::Udp { to, ecn } => (to, ecn),
            Destination::WebSocket(id) => {
                return self.mailboxes.send(&self.data, id, bytes, segment_len);
            }
        };
        let was_refused = |&(refused_len, at): &(usize, Instant)| {
            segment_len >= refused_len && at.elapsed() < REFUSAL_LIFETIME
        };
        if count > 1 && self.may_segment && !self.refusals.get(&to.remote).is_some_and(was_refused)
        {
            match send(socket, to, ecn, bytes, Some(segment_len as u16))
                .map_err(|error| error.raw_os_error())
            {
                Ok(()) => return,
                Err(Some(
                    libc::EINVAL
                    | libc::EMSGSIZE
                    | libc::EIO
                    | libc::ENOPROTOOPT
                    | libc::EOPNOTSUPP,
                )) => {
                    if self.refusals.len() >= MAX_REFUSALS {
                        self.refusals.clear();
                    }
                    self.refusals.insert(to.remote, (segment_len, Instant::now()));
                }
                Err(_) => return self.data.count_drops(DropReason::SendFailed, count),
            }
        }
        let sent = bytes.chunks(segment_len).map(|datagram| send(socket, to, ecn, datagram, None));
        self.data.count_drops(DropReason::SendFailed, sent.filter(Result::is_err).count());
    }
}

/// Sends a datagram, or counts it as dropped. Never waits, so that one slow path stalls no other.
pub(crate) fn send_one(
    data: &DataPlane,
    socket: &UdpSocket,
    to: Endpoint,
    datagram: &[u8],
) -> io::Result<()> {
    send(socket, to, 0, datagram, None).inspect_err(|_| data.count_drops(DropReason::SendFailed, 1))
}

fn send(
    socket: &UdpSocket,
    to: Endpoint,
    ecn: u8,
    bytes: &[u8],
    segment_len: Option<u16>,
) -> io::Result<()> {
    sys::send(socket, to, ecn, bytes, segment_len).or_else(|error| match error.raw_os_error() {
        // The address that the peer contacted, or the route from it, may be gone.
        Some(libc::EINVAL | libc::ENETUNREACH | libc::EHOSTUNREACH | libc::EADDRNOTAVAIL)
            if to.local.is_some() =>
        {
            sys::send(socket, to.remote.into(), ecn, bytes, segment_len)
        }
        _ => Err(error),
    })
}
