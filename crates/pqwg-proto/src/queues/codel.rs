//! CoDel (RFC 8289): when to tell a flow that its queue stands.

use std::time::Duration;

use crate::time::Moment;

const TARGET: Duration = Duration::from_millis(5);
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Codel {
    above_target_since: Option<Moment>,
    is_signalling: bool,
    next_signal_at: Moment,
    signals: u32,
    signals_at_start: u32,
}

impl Codel {
    /// Whether to mark or drop the packet that leaves now.
    pub(super) fn signals(&mut self, now: Moment, waited: Duration, is_last: bool) -> bool {
        if waited < TARGET || is_last {
            (self.above_target_since, self.is_signalling) = (None, false);
            return false;
        }
        let since = *self.above_target_since.get_or_insert(now);
        if self.is_signalling && now >= self.next_signal_at {
            self.signals = self.signals.saturating_add(1);
        } else if !self.is_signalling && now >= since + INTERVAL {
            // What controlled the queue a moment ago is a good pace to start from.
            let needed = self.signals - self.signals_at_start;
            let is_recent = now < self.next_signal_at + 16 * INTERVAL;
            self.signals = if is_recent { needed.max(1) } else { 1 };
            (self.signals_at_start, self.next_signal_at) = (self.signals, now);
            self.is_signalling = true;
        } else {
            return false;
        }
        self.next_signal_at += INTERVAL.div_f64(f64::from(self.signals).sqrt());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which a packet is signalled, if one leaves in each and has waited so long.
    fn signals(waited: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut codel, ms) = (Codel::default(), Duration::from_millis);
        (0..400).filter(|&at| codel.signals(ms(at), ms(waited(at)), false)).collect()
    }

    #[test]
    fn a_standing_queue_is_signalled_ever_faster_and_a_burst_is_not() {
        // 100, and then 100 / sqrt(n) later: 200, 270.7, 328.4 and 378.4.
        assert_eq!(signals(|_| 5), [100, 200, 271, 329, 379]);
        assert_eq!(signals(|_| 4), [0; 0]);
        assert_eq!(signals(|at| 90 - at % 90), [0; 0]);
    }
}
