//! The receiving half of a connection: reassembly, and the window. Positions count from the first byte.

use std::ops::Range;
use std::time::Duration;

use super::ranges::Ranges;
use crate::stack::memory::{Buffer, FLOOR, Pool};

const FIRST_WINDOW: u64 = 256 << 10;

/// The reader's pace is measured over a round trip, but over no less than this.
const MIN_PERIOD: Duration = Duration::from_millis(2);

pub(super) struct Receiver {
    buffer: Buffer,
    /// The reader has taken all before this.
    read: u64,
    /// All before this has arrived.
    next: u64,
    /// What has arrived beyond a gap.
    ahead: Ranges,
    /// A position in each of the ranges ahead that changed last, newest first.
    recent: [Option<u64>; 3],
    /// Where the FIN stands.
    end: Option<u64>,
    /// The window's far edge as last told, and the farthest ever told.
    told: u64,
    promised: u64,
    /// The window that keeps the reader busy.
    wanted: u64,
    /// How much more the reader is sure to take, even if it then stops.
    assured: usize,
    /// When the reader's pace was last measured, and `read` then.
    period: (Duration, u64),
}

impl Receiver {
    pub(super) fn new(now: Duration) -> Self {
        Self {
            buffer: Buffer::default(),
            read: 0,
            next: 0,
            ahead: Ranges::default(),
            recent: [None; 3],
            end: None,
            told: 0,
            promised: 0,
            wanted: FIRST_WINDOW,
            assured: 0,
            period: (now, 0),
        }
    }

    /// The position to acknowledge. A FIN takes one.
    pub(super) fn expected(&self) -> u64 {
        self.next + u64::from(self.has_ended())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end == Some(self.next)
    }

    pub(super) fn unread(&self) -> usize {
        (self.next - self.read) as usize
    }

    pub(super) fn promised(&self) -> u64 {
        self.promised.max(self.expected())
    }

    pub(super) fn has_gap(&self) -> bool {
        self.ahead.first().is_some()
    }

    /// Keeps what is new and has room. Returns whether that opened a gap.
    pub(super) fn accept(&mut self, pool: &mut Pool, start: u64, bytes: &[u8], fin: bool) -> bool {
        let end = start + bytes.len() as u64;
        let farthest = self.ahead.last().map_or(self.next, |range| range.end);
        if fin && (farthest..=self.promised).contains(&end) {
            self.end.get_or_insert(end);
        }
        let affordable = self.read + pool.most_kept(self.assured) as u64;
        let limit = self.end.unwrap_or(self.promised).min(affordable);
        let range = start.max(self.next)..end.min(limit);
        let opens_gap = range.start > self.next && self.ahead.touching(&range).is_none();
        if range.is_empty() || opens_gap && self.ahead.is_full() {
            return false;
        }
        let kept = &bytes[(range.start - start) as usize..(range.end - start) as usize];
        self.buffer.write(pool, range.start, kept);
        if range.start == self.next {
            self.next = range.end;
            while let Some(joined) = self.ahead.first().filter(|first| first.start <= self.next) {
                self.next = self.next.max(joined.end);
                self.ahead.remove(joined);
            }
        } else {
            self.ahead.insert(range.clone());
            let joined = self.ahead.touching(&range).unwrap_or(range.clone());
            let mut others = self.recent.into_iter().flatten().filter(|at| !joined.contains(at));
            self.recent = [Some(range.start), others.next(), others.next()];
        }
        opens_gap
    }

    /// The ranges for a selective acknowledgement (RFC 2018).
    pub(super) fn recent_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.recent.into_iter().flatten().filter_map(|at| self.ahead.touching(&(at..at)))
    }

    pub(super) fn peek(&self, out: &mut [u8]) -> usize {
        let len = out.len().min(self.unread());
        self.buffer.read(self.read, &mut out[..len]);
        len
    }

    pub(super) fn assure(&mut self, len: usize) {
        self.assured = len;
    }

    pub(super) fn consume(&mut self, pool: &mut Pool, now: Duration, rtt: Duration, len: usize) {
        self.read += len.min(self.unread()) as u64;
        self.buffer.release(pool, self.read);
        if self.unread() == 0 && !self.has_gap() {
            self.buffer.clear(pool);
        }
        let (period, elapsed) = (rtt.max(MIN_PERIOD), now.saturating_sub(self.period.0));
        if elapsed >= period {
            // Room for a sender that doubles its pace, or that spends round trips on mending gaps.
            let pace = (self.read - self.period.1) as f64 * period.div_duration_f64(elapsed);
            self.wanted = self.wanted.max((6.0 * pace) as u64);
            self.period = (now, self.read);
        }
    }

    /// The window's field for a segment that is about to go.
    pub(super) fn tell_window(&mut self, pool: &Pool, shift: u8) -> u16 {
        let window = self.window(pool, shift);
        self.told = self.next + window;
        self.promised = self.promised.max(self.told);
        (window >> shift) as u16
    }

    /// Whether the window has grown enough to be worth a segment of its own.
    pub(super) fn has_news(&self, pool: &Pool, shift: u8) -> bool {
        let window = self.window(pool, shift);
        let growth = (self.next + window).saturating_sub(self.told.max(self.next));
        self.end != Some(self.next) && growth >= (window / 4).max(FLOOR as u64 / 4)
    }

    pub(super) fn discard(&mut self, pool: &mut Pool) {
        self.buffer.clear(pool);
    }

    /// What the reader is sure to take will not wait here, so it widens the window at no cost.
    fn window(&self, pool: &Pool, shift: u8) -> u64 {
        let affordable = pool.share().min(pool.backlog() + self.assured);
        let room = self.wanted.min(affordable as u64).saturating_sub(self.next - self.read);
        (room >> shift).min(u16::MAX.into()) << shift
    }
}
