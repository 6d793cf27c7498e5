//! Rule 15: a peer gets a new key and stays the same peer, with its sessions, paths and counters.

use super::peers::PeerState;
use super::{Device, PeerSettings};
use crate::peer::{Connection, PeerId};
use crate::{Fingerprint, Now, PublicKey};

impl Device {
    /// Gives the peer `former` a new key and settings, and calls it under that key.
    ///
    /// Its sessions go on if the key that made them is `key` or [`PeerSettings::previous_key`].
    /// Unless both keys are of one post-quantum suite, it is removed and a new peer is added.
    pub fn succeed_peer(
        &mut self,
        now: Now,
        former: Fingerprint,
        key: &PublicKey,
        settings: &PeerSettings,
    ) {
        let peer = self.state(former).map(|state| state.peer.clone());
        let peer = peer.filter(|peer| peer.key.protocol() == key.protocol());
        let Some(peer) = peer.filter(|_| key.protocol().is_post_quantum()) else {
            self.remove_peer(former);
            return self.set_peer(now, key, settings);
        };
        self.peer_ids.remove(&former);
        self.remove_peer(key.fingerprint());
        self.peer_ids.insert(key.fingerprint(), peer.id);
        self.strangers.retain(|&(stranger, _)| stranger != key.fingerprint());
        self.shared().relays.write().rename(&peer, key);
        self.apply_settings(now, peer.id, settings, true);
    }

    /// The peer that has this key, or else the one whose previous key it is.
    pub(super) fn holder_of(&self, key: Fingerprint) -> Option<&PeerState> {
        self.state(key).or_else(|| self.peers.get(self.previous_ids.get(&key)?).map(|it| &**it))
    }

    pub(super) fn unlist_previous_key(&mut self, id: PeerId, settings: &PeerSettings) {
        if let Some(key) = settings.previous_key.as_ref().map(PublicKey::fingerprint)
            && self.previous_ids.get(&key) == Some(&id)
        {
            self.previous_ids.remove(&key);
        }
    }

    /// Acts on a new key or previous key. `old` are the settings until now.
    pub(super) fn follow_peer_keys(&mut self, id: PeerId, old: &PeerSettings, is_successor: bool) {
        self.unlist_previous_key(id, old);
        let Some(state) = self.peers.get(&id) else { return };
        self.previous_ids.extend(state.keys().skip(1).map(|key| (key.fingerprint(), id)));
        let had_session = state.peer.connection.lock().sessions.current.is_some();
        self.follow_keys(id);

        let Some(state) = self.peers.get_mut(&id) else { return };
        let is_proved = state.has_proved_key(&state.peer.connection.lock());
        if !is_proved && (is_successor || had_session) {
            state.unanswered = 0;
            state.end_retries(&self.data.0);
            state.peer.connection.lock().want_handshake();
        }
    }
}

impl PeerState {
    /// Its key, and then its previous one.
    pub(super) fn keys(&self) -> impl Iterator<Item = PublicKey> + use<> {
        let key = self.peer.key.get();
        let previous = self.settings.previous_key.clone().filter(|previous| {
            previous.protocol() == key.protocol()
                && key.protocol().is_post_quantum()
                && *previous != key
        });
        [key].into_iter().chain(previous)
    }

    /// Whether its latest handshake used its present key.
    pub(super) fn has_proved_key(&self, connection: &Connection) -> bool {
        connection.proved_key == Some(self.peer.key.fingerprint())
    }
}
