//! How many bytes may be on their way over one WebSocket. No I/O.
//!
//! TCP never drops, and each socket and web server on the path would buffer megabytes. A ping passes
//! through all of those buffers, so its pong tells how much has arrived, and how long that took.
//! What would wait too long stays in the fair queue instead, and the flows inside the tunnel slow down.

use std::collections::VecDeque;
use std::time::Duration;

const SMALLEST: u64 = 32 << 10;
const FIRST: u64 = 128 << 10;
const LARGEST: u64 = 16 << 20;

/// A round trip may take twice as long as on the idle path, and this much more.
const SLACK: Duration = Duration::from_millis(60);
const PINGS_PER_WINDOW: u64 = 8;
/// How long bytes too few for a ping of their own may go without one.
const PING_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Window {
    size: u64,
    sent: u64,
    arrived: u64,
    /// The round trip of the idle path.
    base: Duration,
    latest: Ping,
    /// Oldest first. Sending stops while they go unanswered, and that bounds their number.
    unanswered: VecDeque<Ping>,
}

#[derive(Clone, Copy, Default)]
struct Ping {
    number: u64,
    at: Duration,
    sent: u64,
    in_flight: u64,
}

impl Window {
    pub(super) fn new() -> Self {
        let (latest, unanswered) = Default::default();
        Self { size: FIRST, sent: 0, arrived: 0, base: Duration::MAX, latest, unanswered }
    }

    /// Handshakes and notes ask for no room, so there is some beyond the window for them.
    pub(super) fn has_reserve(&self) -> bool {
        self.sent - self.arrived < self.size + self.size / 2
    }

    /// The bytes of data that may yet be sent.
    pub(super) fn room(&self) -> usize {
        (self.size + self.arrived).saturating_sub(self.sent) as usize
    }

    pub(super) fn note_sent(&mut self, len: usize) {
        self.sent += len as u64;
    }

    pub(super) fn wants_ping(&self, now: Duration) -> bool {
        let unpinged = self.sent - self.latest.sent;
        let is_due = self.latest.number == 0 || now >= self.latest.at + PING_INTERVAL;
        unpinged >= self.size / PINGS_PER_WINDOW
            || (unpinged > 0 && is_due && self.unanswered.is_empty())
    }

    /// What the next ping must carry.
    pub(super) fn next_ping(&self) -> u64 {
        self.latest.number + 1
    }

    pub(super) fn note_ping(&mut self, now: Duration) {
        let in_flight = self.sent - self.arrived;
        self.latest = Ping { number: self.next_ping(), at: now, sent: self.sent, in_flight };
        self.unanswered.push_back(self.latest);
    }

    /// When the oldest unanswered ping was sent.
    pub(super) fn waiting_since(&self) -> Option<Duration> {
        self.unanswered.front().map(|ping| ping.at)
    }

    /// A pong answers the pings before its own too, as RFC 6455 allows.
    pub(super) fn note_pong(&mut self, now: Duration, number: u64) {
        let Some(place) = self.unanswered.iter().position(|ping| ping.number == number) else {
            return;
        };
        let ping = self.unanswered[place];
        self.unanswered.drain(..=place);
        self.arrived = ping.sent;

        let round_trip = now.saturating_sub(ping.at).max(Duration::from_micros(1));
        let was_idle = ping.in_flight <= SMALLEST / PINGS_PER_WINDOW;
        self.base = if was_idle { round_trip } else { self.base.min(round_trip) };
        let limit = 2 * self.base + SLACK;
        // What the path carries within the limit, at the rate that this ping saw.
        let fitting = (ping.in_flight as f64 * limit.div_duration_f64(round_trip)) as u64;
        let size = if round_trip > limit {
            fitting.clamp(self.size / 2, self.size)
        } else {
            // A short burst says little of the rate.
            fitting.min(4 * ping.in_flight).max(self.size)
        };
        self.size = size.clamp(SMALLEST, LARGEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 1250;

    /// Offers 1 Gbit/s for 20 s to a path with endless buffers, whose rate in Mbit/s changes after 5 s.
    /// Returns the rate, and the longest wait in ms, of the last 5 s.
    fn flood(rates: [u64; 2], round_trip_ms: u64) -> (u64, u128) {
        let (mut window, mut pongs) = (Window::new(), VecDeque::new());
        let (mut free_at, mut bytes, mut longest) = (Duration::ZERO, 0, Duration::ZERO);
        for millis in 0..20_000 {
            let now = Duration::from_millis(millis);
            while let Some((_, number)) = pongs.pop_front_if(|(at, _)| *at <= now) {
                window.note_pong(now, number);
            }
            for _ in 0..100 {
                if window.room() > 0 {
                    window.note_sent(LEN);
                    let rate = rates[usize::from(millis >= 5000)];
                    free_at = free_at.max(now) + Duration::from_nanos(8000 * LEN as u64 / rate);
                    if millis >= 15_000 {
                        (bytes, longest) = (bytes + LEN as u64, longest.max(free_at - now));
                    }
                }
                if window.wants_ping(now) {
                    let at = free_at + Duration::from_millis(round_trip_ms);
                    pongs.push_back((at, window.next_ping()));
                    window.note_ping(now);
                }
            }
        }
        (bytes * 8 / 5_000_000, longest.as_millis())
    }

    #[test]
    fn a_flood_fills_the_path_and_waits_little_longer_than_a_round_trip() {
        for (rates, round_trip) in
            [([10, 10], 1), ([10, 10], 50), ([300, 300], 150), ([200, 20], 20), ([5, 500], 30)]
        {
            let (rate, wait) = flood(rates, round_trip);
            assert!(rate >= rates[1] * 9 / 10, "{rate} of {rates:?}");
            assert!(wait <= u128::from(2 * round_trip + 100), "{wait} ms at {rates:?}");
        }
    }

    #[test]
    fn without_pongs_it_closes_and_last_of_all_to_urgent_datagrams() {
        let mut window = Window::new();
        window.note_sent(128 << 10);
        window.note_ping(Duration::ZERO);
        assert_eq!((window.room(), window.has_reserve()), (0, true));
        window.note_sent(64 << 10);
        window.note_pong(Duration::ZERO, 2);
        assert!(!window.has_reserve(), "that pong answered no ping");
        window.note_pong(Duration::ZERO, 1);
        assert!(window.room() > 0);
    }
}
