//! Bounds the lines that someone else can cause.

use std::time::{Duration, Instant};

/// Allows so many lines in each window, and says once a window when it leaves the rest out.
pub struct Limiter {
    limit: u32,
    window: Duration,
    notice: &'static str,
    window_ends: Option<Instant>,
    lines: u32,
}

impl Limiter {
    /// For lines that the network can cause: 20 in 10 s.
    pub fn new(notice: &'static str) -> Self {
        Self::with_rate(20, Duration::from_secs(10), notice)
    }

    /// For any other rate.
    pub fn with_rate(limit: u32, window: Duration, notice: &'static str) -> Self {
        Self { limit, window, notice, window_ends: None, lines: 0 }
    }

    /// From now on, allows at least so many lines in each window.
    pub fn raise_to(&mut self, limit: u32) {
        self.limit = self.limit.max(limit);
    }

    /// Whether one more line may be logged.
    pub fn allow(&mut self) -> bool {
        self.allow_at(Instant::now())
    }

    fn allow_at(&mut self, now: Instant) -> bool {
        if self.window_ends.is_none_or(|end| now >= end) {
            (self.window_ends, self.lines) = (Some(now + self.window), 0);
        }
        self.lines = self.lines.saturating_add(1);
        if self.lines == self.limit + 1 {
            log::warn!("{}", self.notice);
        }
        self.lines <= self.limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_whole_and_a_flood_makes_twenty_lines_in_ten_seconds() {
        let (mut limiter, start) = (Limiter::new(""), Instant::now());
        assert!((0..20).all(|_| limiter.allow_at(start)));
        let flood = (0..30_000).map(|millis| start + Duration::from_millis(millis));
        assert_eq!(flood.filter(|&now| limiter.allow_at(now)).count(), 40);
    }
}
