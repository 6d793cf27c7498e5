//! Which keys stand behind a peer's handshakes. During a rotation there are two of ours, or two of its.

use std::sync::Arc;

use super::Device;
use super::peers::PeerState;
use crate::handshake::Pairing;
use crate::peer::PeerId;
use crate::{Fingerprint, Trouble};

impl Device {
    /// Rule 8: puts the keys now in force behind future handshakes, and erases those under way.
    pub(super) fn pair(&mut self, id: PeerId) {
        let pairings = self.pairings(id);
        let Some(state) = self.peers.get_mut(&id) else { return };
        state.set_pairings(pairings);
        state.erase_handshakes(&self.data.0, &mut self.kept_responses);

        let mut connection = state.peer.connection.lock();
        connection.staged.watch_for_next();
        connection.trouble.take_if(|trouble| *trouble == Trouble::PskDiffers);
        if connection.sessions.current.is_some() {
            connection.want_handshake();
        }
    }

    /// Rules 12 and 15: erases the handshakes of a key that has gone, ours or the peer's. Sessions do
    /// not record their keys, so both go if the latest handshake used that key, and otherwise both stay.
    pub(super) fn follow_keys(&mut self, id: PeerId) {
        let mut pairings = self.pairings(id);
        let Some(state) = self.peers.get_mut(&id) else { return };
        let mut keeps_any = false;
        for old in state.pairings() {
            let is_same = |new: &&mut Arc<Pairing>| {
                Arc::ptr_eq(new.local(), old.local()) && new.theirs() == old.theirs()
            };
            if let Some(new) = pairings.iter_mut().find(is_same) {
                (*new, keeps_any) = (old.clone(), true);
            }
        }
        if keeps_any {
            self.data.0.indices.write().retain_pending(id, |entry| {
                pairings.iter().any(|it| (it.own(), it.theirs()) == (entry.own, entry.theirs))
            });
            let is_in_use = |new| state.pairing.as_ref().is_some_and(|old| Arc::ptr_eq(new, old));
            match pairings.iter().position(is_in_use) {
                Some(place) => pairings.rotate_left(place),
                None => state.restart_retries(&self.data.0),
            }
            state.set_pairings(pairings);
        } else {
            self.pair(id);
        }

        // Only now, when no worker can confirm another session under the key that has gone.
        let Some(state) = self.peers.get(&id) else { return };
        let protocol = state.peer.key.protocol();
        let mut connection = state.peer.connection.lock();
        let ours = connection.known_as.take_if(|own| self.own.get(protocol, *own).is_none());
        let is_gone = |used: &mut Fingerprint| state.keys().all(|key| key.fingerprint() != *used);
        let theirs = connection.proved_key.take_if(is_gone);
        drop(connection);
        if ours.or(theirs).is_some() {
            state.erase_sessions(self.shared());
        }
    }

    /// A new pairing of each key of ours with each of the peer's, the newer keys first.
    fn pairings(&self, id: PeerId) -> Vec<Arc<Pairing>> {
        let state = self.peers.get(&id);
        let Some((state, psk)) = state.and_then(|it| Some((it, it.settings.psk.effective()?)))
        else {
            return Vec::new();
        };
        let identities = self.own.of(state.peer.key.protocol());
        let pairs = identities.flat_map(|own| state.keys().map(move |key| (own.clone(), key)));
        pairs.filter_map(|(own, key)| Pairing::new(own, key, psk).map(Arc::new)).collect()
    }
}

impl PeerState {
    pub(super) fn pairings(&self) -> impl Iterator<Item = &Arc<Pairing>> {
        self.pairing.iter().chain(&self.other_pairings)
    }

    fn set_pairings(&mut self, pairings: Vec<Arc<Pairing>>) {
        self.pairing = pairings.first().cloned();
        self.other_pairings = pairings.get(1..).unwrap_or_default().to_vec();
    }

    /// Rules 12 and 15: a fresh hello goes to the peer's present key, from the key that it last knew
    /// us by. After each unanswered hello the next pairing has its turn.
    pub(super) fn choose_pairing(&mut self) {
        let Some(last) = self.pairing.as_ref().filter(|_| !self.other_pairings.is_empty()) else {
            return;
        };
        let own = self.peer.connection.lock().known_as.unwrap_or(last.own());
        let is_next = |pairing: &Arc<Pairing>| {
            self.unanswered > 0
                || (pairing.own(), pairing.theirs()) == (own, self.peer.key.fingerprint())
        };
        if let Some(place) = self.other_pairings.iter().position(is_next) {
            let next = self.other_pairings.remove(place);
            self.other_pairings.extend(self.pairing.replace(next));
        }
    }
}
