//! Rule N7: probing a peer that does not answer data, to find a dead session in seconds.

use std::time::Duration;

use super::probes;
use crate::time::Moment;

/// With four round trips, how long data may go unanswered.
const GRACE: Duration = Duration::from_secs(2);
const MAX_PROBES: u8 = 3;

/// Only data or a keepalive timer starts it, and any packet from the peer ends it. So probes never lead to more probes.
#[derive(Default)]
pub(crate) struct Silence {
    due_at: Option<Moment>,
    probes: u8,
    /// How much longer than usual the next Echo may take.
    patience: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SilenceStep {
    Probe,
    GiveUp,
}

impl Silence {
    pub(crate) fn data_sent(&mut self, now: Moment, rtt: Duration) {
        self.due_at.get_or_insert_with(|| now + GRACE + 4 * rtt);
    }

    /// Skips the wait, unless probes are already going out.
    pub(crate) fn probe_now(&mut self, now: Moment) {
        if self.probes == 0 {
            self.due_at = Some(now);
        }
    }

    /// [`Self::probe_now`] on a path that has been idle, where a radio may first have to wake.
    pub(crate) fn probe_after_rest(&mut self, now: Moment) {
        if self.probes == 0 {
            (self.due_at, self.patience) = (Some(now), GRACE);
        }
    }

    pub(crate) fn end(&mut self) {
        *self = Self::default();
    }

    pub(crate) fn poll(&mut self, now: Moment, rtt: Duration) -> Option<SilenceStep> {
        self.due_at.take_if(|at| *at <= now)?;
        if self.probes == MAX_PROBES {
            self.end();
            return Some(SilenceStep::GiveUp);
        }
        self.due_at = Some(now + probes::timeout(rtt) + std::mem::take(&mut self.patience));
        self.probes += 1;
        Some(SilenceStep::Probe)
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.due_at
    }
}

#[cfg(test)]
mod tests {
    use super::SilenceStep::{GiveUp, Probe};
    use super::*;

    #[test]
    fn three_probes_follow_the_first_unanswered_packet_and_then_it_gives_up() {
        let (mut silence, rtt) = (Silence::default(), Duration::from_millis(25));
        silence.data_sent(Moment::ZERO, rtt);
        silence.data_sent(Moment::from_secs(1), rtt);
        let step = || silence.deadline().map(|at| (at.as_millis(), silence.poll(at, rtt).unwrap()));
        let steps: Vec<_> = std::iter::from_fn(step).collect();
        assert_eq!(steps, [(2100, Probe), (2400, Probe), (2700, Probe), (3000, GiveUp)]);
    }
}
