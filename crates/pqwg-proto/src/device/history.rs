//! What the caller may keep across a restart, and hand back.

use super::Device;
use super::expiry::Lapse;
use super::peers::PeerState;
use crate::peer::{Connection, Follower};
use crate::time::Timestamp;
use crate::{Edition, Fingerprint};

/// Of peers that are not configured now. Only the caller adds any.
const MAX_ABSENT: usize = 65_536;

/// What is worth knowing of a peer after a restart. None of it is secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerHistory {
    /// The Unix time of its latest handshake, and our own fingerprint in that.
    pub seen: Option<(u64, Fingerprint)>,
    /// An expiry up to this Unix time has passed, whatever the clock says.
    pub expired: Option<u64>,
    /// If it follows us, the edition that it last said that it holds.
    pub holds: Option<Edition>,
}

impl Device {
    /// Hands back a peer's [history](super::PeerInfo::history), for when that peer is added.
    pub fn recall(&mut self, peer: Fingerprint, history: PeerHistory) {
        if history != PeerHistory::default() {
            self.absent.insert(peer, history);
        }
        if self.absent.len() > MAX_ABSENT {
            self.absent.pop_first();
        }
    }

    /// The history of each peer that has any: first of those that are configured, then of the others.
    pub fn histories(&self) -> impl Iterator<Item = (Fingerprint, PeerHistory)> {
        let present = self.peers.values().map(|state| {
            (state.peer.key.fingerprint(), state.history(&state.peer.connection.lock()))
        });
        let absent = self.absent.iter().map(|(&peer, &history)| (peer, history));
        present.filter(|(_, history)| *history != PeerHistory::default()).chain(absent)
    }

    /// The latest Unix time that a hello of ours has borne, for [`Self::date_hellos_after`].
    pub fn latest_hello(&self) -> u64 {
        let sent = self.peers.values().map(|state| state.last_sent_timestamp);
        sent.fold(self.hellos_after, Timestamp::max).second()
    }

    /// Dates each hello after this Unix time, so that peers take it though our clock has gone back.
    pub fn date_hellos_after(&mut self, time: u64) {
        self.hellos_after = self.hellos_after.max(Timestamp::at_second(time));
    }

    /// A peer that is replaced or comes back must not have shed its past.
    pub(super) fn keep_history(&mut self, state: &PeerState) {
        self.hellos_after = self.hellos_after.max(state.last_sent_timestamp);
        let history = state.history(&state.peer.connection.lock());
        self.recall(state.peer.key.fingerprint(), history);
    }

    pub(super) fn restore_history(&mut self, state: &mut PeerState) {
        let Some(history) = self.absent.remove(&state.peer.key.fingerprint()) else { return };
        state.lapse = history.expired.map(|expires| Lapse { expires, noticed: None });
        let mut connection = state.peer.connection.lock();
        (connection.seen, connection.known_as) = (history.seen, history.seen.map(|(_, own)| own));
        connection.follower = history.holds.map(Follower::recalling);
    }
}

impl PeerState {
    pub(super) fn history(&self, connection: &Connection) -> PeerHistory {
        PeerHistory {
            seen: connection.seen,
            expired: self.lapse.map(|it| it.expires),
            holds: connection.held_edition(),
        }
    }
}
