//! Handshakes that we answered and that await their confirmation.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pqwg_shares::Shares;

use crate::Fingerprint;
use crate::crypto::Tag;
use crate::handshake::Completion;
use crate::peer::{PeerId, SharedPeer};
use crate::session::SessionId;
use crate::time::{Moment, Timestamp};
use crate::wire::Index;

/// Rule 3: how many entries there may be, and for how long.
pub(crate) const CAPACITY: usize = 65_536;
const LIFETIME: Duration = Duration::from_secs(180);

/// Rule 9: its only secrets are in `completion`, which is wiped when the entry goes.
pub(crate) struct Pending {
    /// Rises with each entry filed.
    pub(crate) id: SessionId,
    pub(crate) peer: Arc<SharedPeer>,
    /// The fingerprint of the key of ours that answered.
    pub(crate) own: Fingerprint,
    /// That of the peer's key that called.
    pub(crate) theirs: Fingerprint,
    pub(crate) local_index: Index,
    pub(crate) remote_index: Index,
    pub(crate) born: Moment,
    pub(crate) timestamp: Timestamp,
    pub(crate) completion: Completion,
    /// Of our response, to which a classical initiator under load sends a cookie reply.
    pub(crate) mac1: Tag,
}

/// The entries by age and by peer, so that expiry, voiding and eviction never scan.
#[derive(Default)]
pub(crate) struct PendingOrder {
    by_age: BTreeMap<SessionId, Arc<Pending>>,
    by_peer: Shares<PeerId>,
}

impl Pending {
    pub(crate) fn expires(&self) -> Moment {
        self.born + LIFETIME
    }
}

impl PendingOrder {
    pub(crate) fn insert(&mut self, entry: Arc<Pending>) {
        self.by_peer.insert(entry.peer.id, entry.id);
        self.by_age.insert(entry.id, entry);
    }

    pub(crate) fn remove(&mut self, entry: &Pending) {
        self.by_peer.remove(entry.peer.id, entry.id);
        self.by_age.remove(&entry.id);
    }

    pub(crate) fn len(&self) -> usize {
        self.by_age.len()
    }

    pub(crate) fn oldest(&self) -> Option<&Arc<Pending>> {
        self.by_age.values().next()
    }

    pub(crate) fn oldest_of(&self, peer: PeerId) -> Option<&Arc<Pending>> {
        self.by_age.get(&self.by_peer.oldest_of(peer)?)
    }

    pub(crate) fn all_of(&self, peer: PeerId) -> impl Iterator<Item = &Arc<Pending>> {
        self.by_peer.all_of(peer).filter_map(|id| self.by_age.get(&id))
    }

    /// The entry to evict: forgeries in one peer's name push out only each other.
    pub(crate) fn oldest_of_largest_share(&self) -> Option<&Arc<Pending>> {
        self.by_age.get(&self.by_peer.oldest_of_largest()?)
    }
}
