//! Rule 14: a restored or cloned machine would use its sessions' counters a second time, so they end.

use super::{Device, Output};
use crate::Now;
use crate::clock::Epoch;
use crate::time::Moment;

/// A jump that lands this close to where the last one began has undone it.
const SAME_EPOCH_MILLIS: u64 = 60_000;

/// The latest jump of the wall clock.
#[derive(Clone, Copy)]
pub(super) struct Jump {
    from: Epoch,
    noticed: Moment,
}

impl Device {
    /// Erases every session and handshake without a word to the peers, and calls those that were connected.
    ///
    /// Call it on learning that the machine was restored from a snapshot. A jump of the wall clock does the same.
    pub fn renew_sessions(&mut self, now: Now) {
        let ids: Vec<_> = self.peers.keys().copied().collect();
        for &id in &ids {
            self.pair(id);
            self.peers.get(&id).inspect(|state| state.erase_sessions(self.shared()));
        }
        self.shared().epoch.begin(now);
        ids.into_iter().for_each(|id| self.run_timers(now, id));
    }

    /// Must come before anything that could seal a packet or finish a handshake.
    pub(super) fn follow_clock(&mut self, now: Now) {
        let epoch = &self.shared().epoch;
        let Some(from) = epoch.get() else { return epoch.begin(now) };
        if !epoch.is_over(now) {
            return;
        }
        let last = self.jump.replace(Jump { from, noticed: now.monotonic });
        if let Some(undone) =
            last.filter(|last| last.from.millis_from(Epoch::of(now)) <= SAME_EPOCH_MILLIS)
        {
            self.forget_expiries_since(undone.noticed);
        }
        self.outputs.push_back(Output::ClockJumped);
        self.renew_sessions(now);
    }
}
