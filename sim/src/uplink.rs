//! A host's link of limited rate, with an endless queue in its system, as the data plane sees it.

use std::collections::VecDeque;
use std::time::Duration;

use pqwg_proto::{Backlog, Link, Outgoing, Path};

/// Of UDP, IPv4 and Ethernet.
const HEADERS_LEN: usize = 8 + 20 + 14;

/// A link that sends one datagram after another.
pub struct Uplink {
    bits_per_second: u64,
    /// When each datagram will have left, and what it costs the system until then.
    queue: VecDeque<(Duration, usize)>,
    backlog: Backlog,
    sent: usize,
}

/// Gathers what a host sends in one step.
pub(crate) struct Wire<'a> {
    pub(crate) now: Duration,
    pub(crate) uplink: Option<&'a mut Uplink>,
    pub(crate) outgoing: Outgoing,
}

impl Uplink {
    /// An idle link.
    pub fn new(bits_per_second: u64) -> Self {
        Self { bits_per_second, queue: VecDeque::new(), backlog: Backlog::default(), sent: 0 }
    }

    /// How long a datagram that is sent now would wait.
    pub fn delay(&self, now: Duration) -> Duration {
        self.queue.back().map_or(Duration::ZERO, |(gone_at, _)| gone_at.saturating_sub(now))
    }

    /// Queues a datagram, and returns how long it will take to leave.
    pub(crate) fn take(&mut self, now: Duration, len: usize) -> Duration {
        let nanos = (len + HEADERS_LEN) as u64 * 8_000_000_000 / self.bits_per_second;
        let delay = self.delay(now) + Duration::from_nanos(nanos);
        self.queue.push_back((now + delay, Backlog::cost(len)));
        delay
    }
}

impl Link for Wire<'_> {
    fn room(&mut self, _: Path, _: usize) -> usize {
        let Some(uplink) = &mut self.uplink else { return usize::MAX };
        while uplink.queue.pop_front_if(|(gone_at, _)| *gone_at <= self.now).is_some() {}
        let gathered = self.outgoing.transmits.iter().map(|it| Backlog::cost(it.datagram.len()));
        let held = uplink.queue.iter().map(|(_, cost)| *cost).chain(gathered).sum();
        uplink.backlog.room(self.now, std::mem::take(&mut uplink.sent), held)
    }

    fn push(&mut self, path: Path, ecn: u8, len: usize, seal: impl FnOnce(&mut [u8]) -> bool) {
        self.uplink.iter_mut().for_each(|uplink| uplink.sent += Backlog::cost(len));
        self.outgoing.push(path, ecn, len, seal);
    }

    fn reject(&mut self, error: Vec<u8>) {
        self.outgoing.reject(error);
    }
}
