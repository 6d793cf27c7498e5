//! Rules 3 and 10: which of a peer's timestamps can no longer get an answer.
//!
//! WireGuard keeps only the highest, so one hello from a clock that was a year ahead locks its sender
//! out for a year. Here those that are ahead of our clock are kept apart, until it has passed them.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::time::Timestamp;

/// Two clocks that differ by no more than so many seconds agree.
const TOLERANCE: u64 = 60;
const MAX_AHEAD: usize = 32;

/// Every timestamp that was spent is at most `floor` or within `ahead`, whatever our own clock does.
#[derive(Clone, Default)]
pub(crate) struct SpentTimestamps {
    floor: Timestamp,
    /// In order. Single timestamps, but when there is no room the two closest entries are joined.
    ahead: Vec<RangeInclusive<Timestamp>>,
}

impl SpentTimestamps {
    pub(crate) fn admits(&self, timestamp: Timestamp, unix: Duration) -> bool {
        let is_spent =
            timestamp <= self.floor || self.ahead.iter().any(|spent| spent.contains(&timestamp));
        // Hellos that the wrong clock dated and that were never confirmed lie nearer to the highest.
        let (highest, now) = (self.highest(), unix.as_secs());
        let reach = TOLERANCE.max(highest.second().saturating_sub(now) / 2);
        !is_spent && (timestamp > highest || timestamp.second().abs_diff(now) <= reach)
    }

    pub(crate) fn spend(&mut self, timestamp: Timestamp, unix: Duration) {
        let is_ahead = timestamp.second() > unix.as_secs().saturating_add(TOLERANCE);
        let earliest = Timestamp::at_second(unix.as_secs().saturating_sub(TOLERANCE));
        self.floor = if is_ahead { self.floor.max(earliest) } else { timestamp };
        self.ahead.retain(|spent| *spent.end() > self.floor);
        if timestamp > self.floor {
            let place = self.ahead.partition_point(|spent| *spent.end() < timestamp);
            if !self.ahead.get(place).is_some_and(|spent| spent.contains(&timestamp)) {
                self.ahead.insert(place, timestamp..=timestamp);
            }
        }
        let gap = |&at: &usize| self.ahead[at].start().second() - self.ahead[at - 1].end().second();
        if self.ahead.len() > MAX_AHEAD
            && let Some(at) = (1..self.ahead.len()).min_by_key(gap)
        {
            let end = *self.ahead.remove(at).end();
            self.ahead[at - 1] = *self.ahead[at - 1].start()..=end;
        }
    }

    /// Whether a refused timestamp is more than a repeat of the latest hello.
    pub(crate) fn went_back(&self, timestamp: Timestamp) -> bool {
        timestamp != self.floor && timestamp < self.highest()
    }

    fn highest(&self) -> Timestamp {
        self.ahead.iter().map(|spent| *spent.end()).fold(self.floor, Timestamp::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_days_a_year_ahead_a_clock_that_is_still_minutes_off_is_admitted_for_good() {
        let (mut spent, mut now) = (SpentTimestamps::default(), 1_800_000_000);
        for error in [31_536_000, 600] {
            for _ in 0..2000 {
                now += 120;
                let (theirs, ours) = (Timestamp::at_second(now + error), Duration::from_secs(now));
                assert!(spent.admits(theirs, ours));
                spent.spend(theirs, ours);
            }
        }
        let unconfirmed = Timestamp::at_second(1_800_000_000 + 31_536_000);
        assert!(!spent.admits(unconfirmed, Duration::from_secs(now)));
    }

    /// Both clocks jump at random, and the sender forgets its last timestamp each time.
    #[test]
    fn no_timestamp_is_admitted_twice_and_a_rising_one_always_is() {
        for seed in 0..50 {
            let (mut rng, mut spent) = (fastrand::Rng::with_seed(seed), SpentTimestamps::default());
            let (mut clocks, mut used) = ([1_800_000_000u64; 2], Vec::new());
            for _ in 0..300 {
                let passed = rng.u64(1..150);
                for clock in &mut clocks {
                    let jump = rng.choice([100, 3600, 40_000_000]).unwrap();
                    *clock = match rng.u8(..60) {
                        0 => *clock + jump,
                        1 => *clock - jump,
                        _ => *clock + passed,
                    };
                }
                let (theirs, ours) =
                    (Timestamp::at_second(clocks[0]), Duration::from_secs(clocks[1]));
                assert!(spent.admits(theirs, ours) || used.iter().any(|&old| old >= theirs));
                if spent.admits(theirs, ours) {
                    spent.spend(theirs, ours);
                    used.push(theirs);
                }
                for &old in &used {
                    assert!(!spent.admits(old, Duration::from_secs(old.second())), "seed {seed}");
                }
                assert!(spent.ahead.len() <= MAX_AHEAD);
            }
        }
    }
}
