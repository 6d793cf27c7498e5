//! Which peers only change their key, and which are really gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pqwg_proto::Fingerprint;

use super::state::Claim;
use super::{Plan, State};
use crate::{Mode, PeerChange, PeerSetup};

impl State {
    /// For each new peer that takes over a present one, that one.
    ///
    /// It does if the two share a key, present or previous, and the request does not list the old one to stay.
    pub(super) fn predecessors(
        &self,
        mode: Mode,
        changes: &[PeerChange],
    ) -> BTreeMap<Fingerprint, Arc<PeerSetup>> {
        let listed = || changes.iter().filter(|change| !change.remove);
        let mut spoken_for: BTreeSet<_> = listed().map(|change| change.fingerprint).collect();
        let with_previous = |key| self.claims.get(&Claim::PreviousKey(key)).copied();
        let predecessor = |change: &PeerChange| {
            let (id, protocol) = (change.fingerprint, change.public_key.as_ref()?.protocol());
            let previous =
                change.previous_key.as_ref().and_then(|it| Some(it.as_ref()?.fingerprint()));
            let mut related = [previous, with_previous(id), previous.and_then(with_previous)]
                .into_iter()
                .filter_map(|id| self.peer(id?))
                .filter(|old| old.protocol == protocol && protocol.is_post_quantum());
            Some((id, related.find(|old| spoken_for.insert(old.fingerprint))?.clone()))
        };
        let is_new = |change: &&PeerChange| {
            !change.update_only && !self.peers.contains_key(&change.fingerprint)
        };
        listed()
            .filter(|_| mode != Mode::ReplacePeers)
            .filter(is_new)
            .filter_map(predecessor)
            .collect()
    }
}

impl Plan {
    /// The peers that go and that no other key takes over from.
    pub fn dropped(&self) -> impl Iterator<Item = &Arc<PeerSetup>> {
        let succeeded = self.peers.values().filter_map(|peer| peer.predecessor.as_ref());
        let succeeded: BTreeSet<_> = succeeded.map(|peer| peer.fingerprint).collect();
        self.removed().filter(move |peer| !succeeded.contains(&peer.fingerprint))
    }

    /// Those of them that may be told that they are removed. One whose name or prefix passes to
    /// another key may be the same machine, which is still welcome.
    pub fn revoked(&self) -> BTreeSet<Fingerprint> {
        let staying = self.peers.values().filter_map(|peer| peer.new.as_ref());
        let names: BTreeSet<_> = staying.filter_map(|peer| peer.name.as_ref()).collect();
        let givers: BTreeSet<_> =
            self.prefixes.iter().filter_map(|it| it.to.and(it.from)).collect();
        (self.dropped())
            .filter(|peer| peer.name.as_ref().is_none_or(|name| !names.contains(name)))
            .map(|peer| peer.fingerprint)
            .filter(|id| !givers.contains(id))
            .collect()
    }
}
