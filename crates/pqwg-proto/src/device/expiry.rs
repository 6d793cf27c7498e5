//! Rule 13: cuts a peer off when its time is up. A later time lets it back in, and an earlier clock does not.

use std::time::Duration;

use super::{Device, Output};
use crate::peer::PeerId;
use crate::time::Moment;
use crate::{Dismissal, Now};

/// A timer for a far date is set in steps, so that no runtime is asked to sleep for centuries.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 24 * 3600);

/// An expiry that was seen to pass.
///
/// It is kept for each peer, and not as one latest time for all: a clock that was once a year ahead
/// would then cut off every peer that is given a month, for a year.
#[derive(Clone, Copy)]
pub(super) struct Lapse {
    /// In Unix time.
    pub(super) expires: u64,
    /// `None` if that was before a restart.
    pub(super) noticed: Option<Moment>,
}

impl Device {
    /// The data plane refuses an expired peer's packets by itself. This erases its keys, and says so.
    pub(super) fn follow_expiry(&mut self, now: Now, id: PeerId) {
        let Some(state) = self.peers.get_mut(&id) else { return };
        // Rule K8: a member's time is also up when our server's word for it is.
        let vouched_until = self.vouches_until.filter(|_| state.settings.is_vouched);
        let expires = state.settings.expires.into_iter().chain(vouched_until).min();
        let ends_at = vouched_until.and(self.vouching_ends_at);
        let is_overdue = ends_at.is_some_and(|at| at <= now.monotonic);
        let lapse = expires.map(|at| at.as_secs()).and_then(|expires| {
            let standing = state.lapse.filter(|lapse| expires <= lapse.expires);
            let noticed = standing.map_or(Some(now.monotonic), |lapse| lapse.noticed);
            (standing.is_some() || is_overdue || now.unix.as_secs() >= expires)
                .then_some(Lapse { expires, noticed })
        });
        state.peer.limits.set_expiry(lapse.map(|_| Duration::ZERO).or(expires));
        let left = expires.filter(|_| lapse.is_none()).map(|at| at - now.unix);
        state.expires_at = left
            .map(|left| now.monotonic + left.min(LONGEST_WAIT))
            .map(|at| at.min(ends_at.unwrap_or(at)));

        state.lapse = lapse;
        let is_own = |at: Duration| Some(at) == expires || at <= now.unix;
        state.is_unvouched = lapse.is_some() && !state.settings.expires.is_some_and(is_own);
        if std::mem::replace(&mut state.has_expired, lapse.is_some()) == lapse.is_some() {
            return;
        }
        let peer = state.peer.key.fingerprint();
        if lapse.is_some() && !state.is_unvouched {
            self.dismiss(now, id, Dismissal::Expired);
        }
        self.pair(id);
        if let Some(state) = self.peers.get(&id).filter(|state| state.has_expired) {
            state.erase_sessions(self.shared());
            let output = if state.is_unvouched { Output::Unvouched } else { Output::Expired };
            self.outputs.push_back(output(peer));
        } else {
            self.outputs.push_back(Output::Readmitted(peer));
        }
    }

    /// Rule K8: another time is a new word from the server, even if our clock has gone back since the last.
    pub(super) fn set_vouches_until(&mut self, now: Now, until: Option<Duration>) {
        let former = std::mem::replace(&mut self.vouches_until, until);
        if former == until {
            return;
        }
        let left = until.and_then(|until| until.checked_sub(now.unix));
        self.vouching_ends_at = left.and_then(|left| now.monotonic.checked_add(left));
        let mut members = Vec::new();
        for (&id, state) in self.peers.iter_mut().filter(|(_, it)| it.settings.is_vouched) {
            state.lapse.take_if(|_| state.is_unvouched && former.is_some());
            members.push(id);
        }
        members.into_iter().for_each(|id| self.run_timers(now, id));
    }

    /// The clock has been wrong since `jump`, and is right again.
    pub(super) fn forget_expiries_since(&mut self, jump: Moment) {
        for state in self.peers.values_mut() {
            state.lapse.take_if(|lapse| lapse.noticed >= Some(jump));
        }
    }
}
