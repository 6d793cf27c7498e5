//! The UDP port: one dual-stack socket for each receiving worker.

use std::io;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use pqwg_proto::Backlog;

use crate::sys;

pub(crate) struct Sockets {
    sockets: Vec<UdpSocket>,
    meters: Vec<Meter>,
    port: u16,
}

/// A socket, and how much more data the system may be given for it.
#[derive(Clone, Copy)]
pub(super) struct Socket<'a> {
    pub(super) udp: &'a UdpSocket,
    meter: &'a Meter,
}

#[derive(Default)]
struct Meter {
    backlog: Mutex<Backlog>,
    /// The room at the last look, and the cost of what was sent since.
    room: AtomicUsize,
    sent: AtomicUsize,
}

impl Sockets {
    /// Takes sockets that are bound to one port and tuned.
    pub(crate) fn new(sockets: Vec<UdpSocket>) -> io::Result<Self> {
        let first = sockets.first().ok_or(io::ErrorKind::InvalidInput)?;
        let meters = sockets.iter().map(|_| Meter::default()).collect();
        Ok(Self { port: first.local_addr()?.port(), meters, sockets })
    }

    pub(crate) fn all(&self) -> &[UdpSocket] {
        &self.sockets
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn len(&self) -> usize {
        self.sockets.len()
    }

    pub(crate) fn get(&self, number: usize) -> &UdpSocket {
        &self.sockets[number % self.len()]
    }

    pub(super) fn metered(&self, number: usize) -> Socket<'_> {
        Socket { udp: self.get(number), meter: &self.meters[number % self.len()] }
    }
}

impl Socket<'_> {
    /// The room that is left if nothing has gone since the last look.
    pub(super) fn least_room(self) -> usize {
        self.meter.room.load(Relaxed).saturating_sub(self.meter.sent.load(Relaxed))
    }

    /// The room now, which takes a system call.
    pub(super) fn measure_room(self, now: Duration) -> usize {
        let mut backlog = self.meter.backlog.lock();
        let sent = self.meter.sent.swap(0, Relaxed);
        let room = backlog.room(now, sent, sys::socket_memory(self.udp).unsent);
        self.meter.room.store(room, Relaxed);
        room
    }

    pub(super) fn note_sent(self, cost: usize) {
        self.meter.sent.fetch_add(cost, Relaxed);
    }
}
