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
        let lapse = expires.map(|at| at.as_secs()).and_then(|expires| {
            let standing = state.lapse.filter(|lapse| expires <= lapse.expires);
            let noticed = standing.map_or(Some(now.monotonic), |lapse| lapse.noticed);
            (standing.is_some() || now.unix.as_secs() >= expires)
                .then_some(Lapse { expires, noticed })
        });
        state.peer.limits.set_expiry(lapse.map(|_| Duration::ZERO).or(expires));
        let left = expires.filter(|_| lapse.is_none()).map(|at| at - now.unix);
        state.expires_at = left.map(|left| now.monotonic + left.min(LONGEST_WAIT));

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

    /// The clock has been wrong since `jump`, and is right again.
    pub(super) fn forget_expiries_since(&mut self, jump: Moment) {
        for state in self.peers.values_mut() {
            state.lapse.take_if(|lapse| lapse.noticed >= Some(jump));
        }
    }
}
