//! The network as the data plane sees it. It gathers datagrams for one path into one segmented send.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pqwg_proto::{Backlog, DataPlane, DropReason, Link, Path, TRANSPORT_OVERHEAD, Transmit};

use super::Shared;
use super::sockets::Socket;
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
    /// ICMP errors for the inner side.
    errors: Vec<Vec<u8>>,
}

/// An outbox at work on a socket.
pub(super) struct Uplink<'a> {
    outbox: &'a mut Outbox,
    socket: Socket<'a>,
}

/// Datagrams of `segment_len` bytes, and perhaps one shorter at the end.
struct Batch {
    path: Path,
    ecn: u8,
    segment_len: usize,
    len: usize,
    count: usize,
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
            errors: Vec::new(),
        }
    }

    pub(super) fn on<'a>(&'a mut self, socket: Socket<'a>) -> Uplink<'a> {
        Uplink { outbox: self, socket }
    }

    /// Ends a batch: sends what was gathered and what is due in the queue. Returns the ICMP errors that they earned.
    pub(super) fn finish(&mut self, shared: &Shared, socket: Socket) -> Vec<Vec<u8>> {
        let mut uplink = self.on(socket);
        match shared.data.deadline() {
            Some(_) => shared.data.flush(sys::now(), &mut uplink),
            None => uplink.flush(),
        }
        std::mem::take(&mut self.errors)
    }

    fn send_udp(
        &mut self,
        socket: Socket,
        batch: &Batch,
        remote: SocketAddr,
        local: Option<IpAddr>,
    ) {
        let &Batch { ecn, segment_len, len, count, .. } = batch;
        let bytes = &self.buffer[..len];
        let send = |bytes: &[u8], segment_len| {
            let sent = send(socket.udp, remote, local, ecn, bytes, segment_len);
            sent.inspect(|()| socket.note_sent(Backlog::cost(bytes.len())))
        };
        let was_refused = |&(refused_len, at): &(usize, Instant)| {
            segment_len >= refused_len && at.elapsed() < REFUSAL_LIFETIME
        };
        if count > 1 && self.may_segment && !self.refusals.get(&remote).is_some_and(was_refused) {
            match send(bytes, Some(segment_len as u16)).map_err(|error| error.raw_os_error()) {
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
                    self.refusals.insert(remote, (segment_len, Instant::now()));
                }
                Err(_) => return self.data.count_drops(DropReason::SendFailed, count),
            }
        }
        let sent = bytes.chunks(segment_len).map(|datagram| send(datagram, None));
        self.data.count_drops(DropReason::SendFailed, sent.filter(Result::is_err).count());
    }
}

impl Link for Uplink<'_> {
    fn room(&mut self, path: Path, wanted: usize) -> usize {
        let gathered = self.outbox.batch.as_ref().map_or(0, |batch| batch.len);
        let estimate = match path {
            Path::Udp { .. } => self.socket.least_room(),
            Path::WebSocket(id) => self.outbox.mailboxes.room(id),
        };
        if estimate >= gathered + wanted {
            return estimate - gathered;
        }
        match path {
            // What is gathered stays, if the system has made room for both.
            Path::Udp { .. } => match self.socket.measure_room(sys::now().monotonic) {
                room if room >= gathered + wanted || gathered == 0 => room - gathered,
                _ => {
                    self.flush();
                    self.socket.measure_room(sys::now().monotonic)
                }
            },
            Path::WebSocket(id) => {
                self.flush();
                self.outbox.mailboxes.room(id)
            }
        }
    }

    fn push(&mut self, path: Path, ecn: u8, len: usize, seal: impl FnOnce(&mut [u8]) -> bool) {
        let fits = |batch: &Batch| {
            (batch.path, batch.ecn) == (path, ecn)
                && len <= batch.segment_len
                && batch.len == batch.count * batch.segment_len
                && batch.count < MAX_SEGMENTS
                && batch.len + len <= MAX_SEND
        };
        if !self.outbox.batch.as_ref().is_some_and(fits) {
            self.flush();
        }
        let Outbox { data, buffer, batch, .. } = self.outbox;
        let start = batch.as_ref().map_or(0, |batch| batch.len);
        if !buffer.get_mut(start..start + len).is_some_and(seal) {
            return data.count_drops(DropReason::BadPacket, 1);
        }
        let batch = batch.get_or_insert(Batch { path, ecn, segment_len: len, len: 0, count: 0 });
        batch.len += len;
        batch.count += 1;
    }

    fn flush(&mut self) {
        let outbox = &mut *self.outbox;
        let Some(batch) = outbox.batch.take() else { return };
        match batch.path {
            Path::Udp { remote, local } => outbox.send_udp(self.socket, &batch, remote, local),
            Path::WebSocket(id) => {
                let bytes = &outbox.buffer[..batch.len];
                outbox.mailboxes.send(&outbox.data, id, bytes, batch.segment_len);
            }
        }
    }

    fn reject(&mut self, error: Vec<u8>) {
        self.outbox.errors.push(error);
    }
}

/// Sends a datagram of the control plane's, which waits in no queue of ours.
pub(super) fn send_urgent(
    shared: &Shared,
    socket: &UdpSocket,
    transmit: Transmit,
) -> io::Result<()> {
    match transmit.path {
        Path::Udp { remote, local } => send(socket, remote, local, 0, &transmit.datagram, None)
            .inspect_err(|_| shared.data.count_drops(DropReason::SendFailed, 1)),
        Path::WebSocket(id) => {
            shared.mailboxes.send_urgent(&shared.data, id, transmit.datagram);
            Ok(())
        }
    }
}

/// It never waits, so that one slow path stalls no other.
fn send(
    socket: &UdpSocket,
    remote: SocketAddr,
    local: Option<IpAddr>,
    ecn: u8,
    bytes: &[u8],
    segment_len: Option<u16>,
) -> io::Result<()> {
    sys::send(socket, remote, local, ecn, bytes, segment_len).or_else(|error| {
        match error.raw_os_error() {
            // The address that the peer contacted, or the route from it, may be gone.
            Some(libc::EINVAL | libc::ENETUNREACH | libc::EHOSTUNREACH | libc::EADDRNOTAVAIL)
                if local.is_some() =>
            {
                sys::send(socket, remote, None, ecn, bytes, segment_len)
            }
            _ => Err(error),
        }
    })
}
