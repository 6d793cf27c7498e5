//! The sending half of a connection: what to send next, and what has been lost.
//!
//! A segment is lost when a later one has arrived and its own time is up (RACK, RFC 8985).
//! Positions count from the first byte, and the FIN takes one.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::congestion::{Congestion, Stamp};
use super::ranges::Ranges;
use crate::stack::memory::{Buffer, FLOOR, Pool};

/// The least that we take the other end's or the path's limit on a segment to be.
pub(super) const MIN_SEGMENT: u64 = 256;

/// Segments in flight beyond one for each `MIN_SEGMENT` bytes held. It bounds what tracking them costs.
const MAX_SMALL_SEGMENTS: u64 = 64;

/// How much may wait for its first sending, unless the congestion window is large.
const UNSENT: u64 = 256 << 10;

const MIN_PROBE_DELAY: Duration = Duration::from_millis(10);
const DELAYED_ACK: Duration = Duration::from_millis(50);
const MIN_TIMEOUT_MARGIN: Duration = Duration::from_millis(200);
const MAX_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Sent {
    start: u64,
    at: Duration,
    /// Counts transmissions.
    serial: u64,
    is_repeat: bool,
    stamp: Stamp,
}

pub(super) struct Sender {
    buffer: Buffer,
    /// All before these is acknowledged, has been sent, and has been written.
    acked: u64,
    next: u64,
    written: u64,
    is_closed: bool,
    /// The far edge of the other end's window.
    edge: u64,
    segment: u64,

    /// Segments that are neither delivered nor lost, by their end, and the bytes in them.
    flight: BTreeMap<u64, Sent>,
    in_flight: u64,
    /// The end and serial of each, oldest first, among those of some that have left `flight`.
    by_age: VecDeque<(u64, u64)>,
    lost: Ranges,
    serial: u64,
    /// The serial of the newest segment that has arrived, and its round trip.
    newest_delivered: (u64, Duration),
    duplicate_acks: u8,

    congestion: Congestion,
    rtt: Duration,
    /// `None` while `rtt` is only the handshake's, which may have waited for the tunnel's own.
    rtt_variation: Option<Duration>,
    reordering_ends: Option<Duration>,
    paced_until: Option<Duration>,
    timeout_at: Option<Duration>,
    timeouts: u32,
    /// Lets one segment pass congestion control.
    is_urgent: bool,
}

impl Sender {
    pub(super) fn new(now: Duration, segment: u64, window: u64, rtt: Duration) -> Self {
        let segment = segment.max(MIN_SEGMENT);
        Self {
            buffer: Buffer::default(),
            acked: 0,
            next: 0,
            written: 0,
            is_closed: false,
            edge: window,
            segment,
            flight: BTreeMap::new(),
            in_flight: 0,
            by_age: VecDeque::new(),
            lost: Ranges::default(),
            serial: 0,
            newest_delivered: (0, rtt),
            duplicate_acks: 0,
            congestion: Congestion::new(now, segment, rtt),
            rtt,
            rtt_variation: None,
            reordering_ends: None,
            paced_until: None,
            timeout_at: None,
            timeouts: 0,
            is_urgent: false,
        }
    }

    pub(super) fn unacked(&self) -> Range<u64> {
        self.acked..self.next
    }

    /// Where a segment without data stands: within the other end's window, even if that shrank.
    pub(super) fn position(&self) -> u64 {
        if self.edge >= self.written { self.next } else { self.next.min(self.edge) }
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn rtt(&self) -> Duration {
        self.rtt
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub(super) fn is_done(&self) -> bool {
        self.acked > self.written
    }

    /// How much may be written now. It is nothing, or enough to be worth a system call.
    pub(super) fn room(&self, pool: &Pool) -> usize {
        let ahead_of = |position| self.written.saturating_sub(position);
        let unsent = UNSENT.max(self.congestion.window() / 2).min(pool.backlog() as u64);
        let unsent = unsent.saturating_sub(ahead_of(self.next));
        let room = unsent.min((pool.share() as u64).saturating_sub(ahead_of(self.acked))) as usize;
        if room < FLOOR / 4 { 0 } else { room }
    }

    pub(super) fn write(&mut self, pool: &mut Pool, bytes: &[u8]) {
        if !self.is_closed {
            self.buffer.write(pool, self.written, bytes);
            self.written += bytes.len() as u64;
        }
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }

    pub(super) fn read(&self, position: u64, out: &mut [u8]) {
        self.buffer.read(position, out);
    }

    pub(super) fn discard(&mut self, pool: &mut Pool) {
        self.buffer.clear(pool);
    }

    /// The part of the stream to send now, which is then taken to be in flight.
    pub(super) fn next_segment(&mut self, now: Duration) -> Option<Range<u64>> {
        self.paced_until = None;
        let end = self.written + u64::from(self.is_closed);
        if self.acked < end && self.timeout_at.is_none() {
            self.timeout_at = Some(now + self.timeout());
        }
        let limit = if self.edge >= self.written { end } else { self.edge };
        let wanted = self.lost.first().unwrap_or(self.next..end);
        let range = wanted.start..wanted.end.min(wanted.start + self.segment).min(limit);
        let len = range.end.saturating_sub(range.start);
        let is_sliver = len < self.segment && range.end < wanted.end && self.in_flight > 0;
        if len == 0 || is_sliver {
            self.congestion.on_idle(self.in_flight);
            return None;
        }
        if !std::mem::take(&mut self.is_urgent) {
            let most = MAX_SMALL_SEGMENTS + (end - self.acked) / MIN_SEGMENT;
            if self.in_flight >= self.congestion.window() || self.flight.len() as u64 >= most {
                return None;
            }
            if self.congestion.release_at() > now {
                self.paced_until = Some(self.congestion.release_at());
                return None;
            }
        }
        let is_repeat = range.start < self.next;
        if self.acked == self.next {
            self.timeouts = 0;
            self.timeout_at = Some(now + self.timeout());
        }
        let stamp = self.congestion.on_send(now, len, self.in_flight);
        self.serial += 1;
        let sent = Sent { start: range.start, at: now, serial: self.serial, is_repeat, stamp };
        self.flight.insert(range.end, sent);
        self.by_age.push_back((range.end, self.serial));
        self.lost.remove(range.clone());
        (self.in_flight, self.next) = (self.in_flight + len, self.next.max(range.end));
        Some(range)
    }

    /// Takes an acknowledgement within [`Self::unacked`], and ranges that are no further than its end.
    pub(super) fn on_ack(
        &mut self,
        pool: &mut Pool,
        now: Duration,
        (acked, window): (u64, u64),
        selected: impl Iterator<Item = Range<u64>>,
    ) {
        let reopens = self.edge <= self.acked && window > 0;
        let (mut delivered, mut newest) = (0, None::<Sent>);
        for range in std::iter::once(0..acked).chain(selected).filter(|range| !range.is_empty()) {
            let within = range.start + 1..=range.end;
            for (end, sent) in self.flight.extract_if(within, |_, sent| sent.start >= range.start) {
                delivered += end - sent.start;
                newest = newest.filter(|newest| newest.serial > sent.serial).or(Some(sent));
            }
            if range.start == 0 || !self.lost.is_full() {
                self.lost.remove(range);
            }
        }
        if let Some(sent) = self.flight.values_mut().next().filter(|sent| sent.start < acked) {
            delivered += acked - std::mem::replace(&mut sent.start, acked);
        }
        self.in_flight -= delivered;
        if acked > self.acked || delivered > 0 || reopens {
            (self.timeout_at, self.timeouts, self.duplicate_acks) = (None, 0, 0);
        }
        (self.acked, self.edge) = (acked, acked + window);
        self.buffer.release(pool, acked.min(self.written));
        if let Some(sent) = newest {
            self.on_delivery(now, delivered, sent);
        }
        self.find_losses(now);
        if acked >= self.written {
            self.buffer.clear(pool);
            self.by_age.shrink_to(32);
        }
    }

    /// Counts an acknowledgement that says nothing new, for an end that cannot say what is missing.
    pub(super) fn on_bare_ack(&mut self, acked: u64, window: u64) {
        if (acked, acked + window) == (self.acked, self.edge)
            && let Some(&end) = self.flight.keys().next()
        {
            self.duplicate_acks = self.duplicate_acks.saturating_add(1);
            if self.duplicate_acks == 3 {
                self.lose(end);
                self.is_urgent = true;
            }
        }
    }

    /// The path takes no segment longer than this.
    pub(super) fn limit_segments(&mut self, segment: u64) {
        if segment.max(MIN_SEGMENT) < self.segment {
            self.segment = segment.max(MIN_SEGMENT);
            self.lose_all();
        }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        [self.reordering_ends, self.paced_until, self.timeout_at].into_iter().flatten().min()
    }

    /// Returns whether the other end must be asked if its window is still closed.
    pub(super) fn run_timers(&mut self, now: Duration) -> bool {
        if self.reordering_ends.is_some_and(|at| at <= now) {
            self.find_losses(now);
        }
        if self.timeout_at.is_none_or(|at| at > now) {
            return false;
        }
        if self.timeouts == 0 {
            // The last segment goes again, and the answer shows what else is missing.
            if let Some(&end) = self.flight.keys().next_back() {
                self.lose(end);
                self.is_urgent = true;
            }
        } else if self.acked < self.next {
            self.lose_all();
            // The other end has thrown away what it said it had.
            if self.lost.first().is_none_or(|first| first.start > self.acked) {
                self.lost.insert(self.acked..self.next);
            }
            self.congestion.on_timeout();
        }
        self.timeouts += 1;
        self.timeout_at = Some(now + self.timeout());
        self.edge <= self.acked && self.acked < self.written
    }

    fn on_delivery(&mut self, now: Duration, len: u64, newest: Sent) {
        let rtt = now.saturating_sub(newest.at);
        if !newest.is_repeat {
            let variation = self.rtt_variation.map(|old| (3 * old + self.rtt.abs_diff(rtt)) / 4);
            self.rtt = if variation.is_some() { (7 * self.rtt + rtt) / 8 } else { rtt };
            self.rtt_variation = variation.or(Some(rtt / 2));
            self.congestion.on_rtt(now, rtt);
        }
        // An answer that comes too soon after a repeat is to the first sending.
        if rtt >= self.congestion.min_rtt() && newest.serial > self.newest_delivered.0 {
            self.newest_delivered = (newest.serial, rtt);
        }
        self.congestion.on_delivery(now, len, (newest.at, newest.stamp), self.in_flight);
    }

    fn find_losses(&mut self, now: Duration) {
        self.reordering_ends = None;
        let (newest, rtt) = self.newest_delivered;
        while let Some(&(end, serial)) = self.by_age.front() {
            if let Some(&sent) = self.flight.get(&end).filter(|sent| sent.serial == serial) {
                let due = sent.at + rtt + self.congestion.min_rtt() / 4;
                if serial > newest || due > now {
                    self.reordering_ends = (serial < newest).then_some(due);
                    return;
                }
                self.congestion.on_loss(end - sent.start);
                self.lose(end);
            }
            self.by_age.pop_front();
        }
    }

    fn lose(&mut self, end: u64) {
        if let Some(sent) = self.flight.remove(&end) {
            self.in_flight -= end - sent.start;
            self.lost.insert(sent.start..end);
        }
    }

    fn lose_all(&mut self) {
        while let Some(&end) = self.flight.keys().next() {
            self.lose(end);
        }
        self.by_age.clear();
    }

    /// First the wait before a probe (RFC 8985), and then the growing ones of RFC 6298.
    fn timeout(&self) -> Duration {
        let Some(doublings) = self.timeouts.checked_sub(1) else {
            let is_lone = self.in_flight <= self.segment;
            return 2 * self.rtt + if is_lone { DELAYED_ACK } else { MIN_PROBE_DELAY };
        };
        let margin = 4 * self.rtt_variation.unwrap_or(self.rtt / 2);
        ((self.rtt + margin.max(MIN_TIMEOUT_MARGIN)) * (1 << doublings.min(10))).min(MAX_TIMEOUT)
    }
}
