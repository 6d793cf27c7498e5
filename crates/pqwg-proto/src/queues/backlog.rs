//! How much of our sending the system may hold: a few milliseconds, at the rate at which it leaves.
//!
//! The socket's buffer stays large, so that it never refuses a handshake. Data waits in our queue
//! instead, where it can be sorted.

use std::time::Duration;

use crate::time::Moment;

const SMALLEST: usize = 6 << 10;
const LARGEST: usize = 2 << 20;

/// The limit is a quarter of what leaves in a period.
const PERIOD: Duration = Duration::from_millis(10);
const SHARE_OF_PERIOD: usize = 4;

/// How long a full backlog may stand still before it counts as stuck, unless the link is known to be slower.
const PATIENCE: Duration = Duration::from_millis(25);
const MOST_PATIENCE: Duration = Duration::from_millis(500);

/// The limit for one socket. All amounts are in bytes of the system's memory.
#[derive(Debug)]
pub struct Backlog {
    limit: usize,
    /// At the last look.
    held: usize,
    looked_at: Moment,
    period_start: Moment,
    left_in_period: usize,
    /// What does not count, since it waits for a neighbour that does not answer, and not for the link.
    stuck: usize,
    /// Since when it has been full, with nothing leaving.
    still_since: Option<Moment>,
    patience: Duration,
}

impl Default for Backlog {
    fn default() -> Self {
        Self {
            limit: SMALLEST,
            held: 0,
            looked_at: Moment::ZERO,
            period_start: Moment::ZERO,
            left_in_period: 0,
            stuck: 0,
            still_since: None,
            patience: PATIENCE,
        }
    }
}

impl Backlog {
    /// About what the system charges a socket for one send of `len` bytes.
    pub fn cost(len: usize) -> usize {
        len + 768
    }

    /// How much more may be sent, given the cost of what was `sent` since the last call, and what
    /// the system has `held` now.
    pub fn room(&mut self, now: Duration, sent: usize, held: usize) -> usize {
        self.follow_rate(now, (self.held + sent).saturating_sub(held));
        if let Some(since) = self.still_since {
            self.follow_wait(now, since, held);
        }
        self.stuck = self.stuck.min(held);
        self.limit = self.limit.clamp(SMALLEST, LARGEST);
        let room = (self.stuck + self.limit).saturating_sub(held);
        let still_since = self.still_since.filter(|_| held >= self.held).unwrap_or(now);
        self.still_since = (room == 0).then_some(still_since);
        (self.held, self.looked_at) = (held, now);
        room
    }

    /// The limit rises at once, and falls by an eighth in each period.
    fn follow_rate(&mut self, now: Moment, left: usize) {
        let periods = now.saturating_sub(self.period_start).div_duration_f32(PERIOD);
        self.left_in_period += left;
        let fitting = (self.left_in_period as f32 / periods.max(1.0)) as usize / SHARE_OF_PERIOD;
        if periods >= 1.0 {
            self.limit = (self.limit as f32 * 0.875_f32.powf(periods)) as usize;
            (self.period_start, self.left_in_period) = (now, 0);
        }
        self.limit = self.limit.max(fitting);
    }

    /// Learns from what became of a backlog that was full at the last look.
    fn follow_wait(&mut self, now: Moment, since: Moment, held: usize) {
        let stood = self.looked_at.saturating_sub(since);
        if held >= self.held {
            if now >= since + self.patience {
                // More may get stuck, and each round of this holds up every peer.
                (self.stuck, self.limit) = (held, 2 * self.limit);
                self.patience = (2 * self.patience).min(MOST_PATIENCE);
            }
        } else if stood > PATIENCE / 2 {
            // It was no neighbour, but a link on which one datagram takes this long.
            (self.stuck, self.patience) = (0, (3 * stood).clamp(PATIENCE, MOST_PATIENCE));
        } else if now < self.looked_at + PATIENCE {
            self.patience = PATIENCE;
            if held <= self.stuck {
                // The link ran dry while packets waited: it takes them in bursts, or we woke late.
                self.limit += self.limit / 2;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 1500;

    /// Sends all that it may for 20 s, and looks each millisecond. Every `gap` ms the link takes what
    /// its rate allows, but never the `stuck` bytes. Returns the share of the rate that was used,
    /// and the longest backlog in ms, of the last 10 s.
    fn fill(kbits: usize, gap: usize, stuck: usize) -> (f64, usize) {
        let (mut backlog, mut queued, mut tokens) = (Backlog::default(), 0, 0);
        let (mut carried, mut longest) = (0, 0);
        for millis in 0..20_000 {
            tokens += kbits / 8;
            let left = if millis % gap == 0 { queued.min(tokens / LEN * LEN) } else { 0 };
            (queued, tokens) = (queued - left, tokens - left);
            tokens = if millis % gap == 0 { tokens.min(LEN) } else { tokens };
            let (now, mut sent) = (Duration::from_millis(millis as u64), 0);
            while let room @ 1.. = backlog.room(now, sent, queued + stuck) {
                sent = room.next_multiple_of(LEN);
                queued += sent;
            }
            if millis >= 10_000 {
                (carried, longest) = (carried + left, longest.max(queued * 8 / kbits));
            }
        }
        (carried as f64 * 8.0 / 10_000.0 / kbits as f64, longest)
    }

    #[test]
    fn a_link_of_any_rate_is_filled_and_holds_a_few_milliseconds_or_datagrams() {
        for (kbits, most) in [(104, 600), (1000, 65), (5000, 13), (50_000, 4), (2_000_000, 4)] {
            let (used, longest) = fill(kbits, 1, 0);
            assert!(used > 0.98 && longest <= most, "{kbits}: {used}, {longest} ms");
        }
    }

    #[test]
    fn a_link_that_takes_bursts_is_filled_too() {
        let (used, longest) = fill(200_000, 8, 0);
        assert!(used > 0.9 && longest <= 16, "{used}, {longest} ms");
    }

    #[test]
    fn datagrams_for_a_neighbour_that_is_gone_do_not_close_the_link() {
        let (used, longest) = fill(50_000, 1, 200_000);
        assert!(used > 0.98 && longest <= 4, "{used}, {longest} ms");
    }
}
