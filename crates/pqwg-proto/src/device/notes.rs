//! Sends notes, and takes the calls that lead to one.

use super::{Device, Output};
use crate::data::Sealer;
use crate::notes::{Features, Kind, Note};
use crate::peer::{PeerId, Permit, SharedPeer};
use crate::{Dismissal, Fingerprint, Now, Transmit, crypto};

impl Device {
    /// Sets whether AES-256-GCM is offered to post-quantum peers. At first it is.
    /// It never is on a CPU that lacks it, or in a build without the `asm` feature.
    pub fn allow_aes(&mut self, now: Now, allow: bool) {
        let features = self.features.map(|it| it.with(Features::AES_256_GCM, allow && has_aes()));
        if std::mem::replace(&mut self.features, features) != features {
            for id in self.peers.keys().copied().collect::<Vec<_>>() {
                self.update_offer(now, id);
                self.run_timers(now, id);
            }
        }
    }

    /// Asks a peer for a sign of life now. If it is there, either
    /// [`echoes`](super::PeerInfo::echoes) or [`handshakes`](super::PeerInfo::handshakes) will rise.
    /// Any packet from the peer ends the probing, so on a lossy path ask again.
    pub fn probe(&mut self, now: Now, peer: Fingerprint) {
        let Some(state) = self.peer_ids.get(&peer).and_then(|id| self.peers.get_mut(id)) else {
            return;
        };
        let peer = state.peer.clone();
        // Rule 16: whoever asks need not wait for the next of the few hellos.
        if peer.connection.lock().dismissed_at().is_some() {
            state.redirect_retries(now.monotonic, &self.data.0);
        }
        peer.connection.lock().probe_now(now.monotonic);
        self.run_timers(now, peer.id);
    }

    /// The datagrams to send at a clean stop, so that each peer's next packet starts a handshake.
    pub fn goodbye(&mut self, now: Now) -> Vec<Transmit> {
        self.follow_clock(now);
        // Hubs come last, since they carry the others' goodbyes.
        let mut peers: Vec<_> = self.peers.values().collect();
        peers.sort_by_key(|state| state.was_hub);
        let goodbyes = |peer: &SharedPeer| {
            let notes = peer.connection.lock().say_goodbye(now.monotonic, None);
            self.seal_notes(peer, notes)
        };
        peers.into_iter().flat_map(|state| goodbyes(&state.peer)).collect()
    }

    /// [Removes](Self::remove_peer) a peer, and tells it so if it has a live session.
    pub fn revoke_peer(&mut self, now: Now, peer: Fingerprint) {
        self.follow_clock(now);
        if let Some(&id) = self.peer_ids.get(&peer) {
            self.dismiss(now, id, Dismissal::Removed);
        }
        self.remove_peer(peer);
    }

    /// Rule 16: the last word on each live session. Call it just before they are erased.
    pub(super) fn dismiss(&mut self, now: Now, id: PeerId, why: Dismissal) {
        let Some(peer) = self.peers.get(&id).map(|state| state.peer.clone()) else { return };
        let notes = peer.connection.lock().say_goodbye(now.monotonic, Some(why));
        self.outputs.extend(self.seal_notes(&peer, notes).into_iter().map(Output::Transmit));
    }

    /// Makes a new device act as the first release did, for tests against such peers.
    #[doc(hidden)]
    pub fn without_notes(mut self) -> Self {
        self.features = None;
        self
    }

    pub(super) fn default_features() -> Features {
        Features::default().with(Features::AES_256_GCM, has_aes())
    }

    /// Makes the peer's Offer follow the settings.
    pub(super) fn update_offer(&self, now: Now, id: PeerId) {
        let Some(state) = self.peers.get(&id) else { return };
        let features = self.features.filter(|_| state.peer.key.protocol().is_post_quantum());
        let features = features.map(|it| it.with(Features::RELAY, state.settings.relay));
        let features = features.map(|it| it.with(Features::ADOPT, state.settings.exports));
        let features = features.map(|it| it.with(Features::FOLLOWS, self.followed == Some(id)));
        let is_member = features.is_some() && state.settings.relay;
        self.shared().relays.write().set_member(&state.peer, is_member);
        state.peer.connection.lock().set_offer(now.monotonic, features, state.settings.rekey_after);
    }

    /// Sends the notes that are due. Returns whether an Offer was among them.
    pub(super) fn send_notes(&mut self, now: Now, peer: &SharedPeer) -> bool {
        let mut connection = peer.connection.lock();
        let mut due =
            connection.due_notes(now.monotonic, || u64::from_le_bytes(self.entropy.keyed(now)));
        due.extend(connection.due_adopt(now));
        let exported = connection.take_exported_key();
        if connection.notes.wholes_expire_at.take_if(|at| *at <= now.monotonic).is_some() {
            self.shared().wholes.lock().expire(now.monotonic, peer.id, &self.shared().drops);
        }
        drop(connection);
        self.outputs.extend(exported.map(|key| Output::Exported(peer.key.fingerprint(), key)));
        let offered = due.iter().any(|(note, _)| note.kind() == Kind::OFFER);
        self.outputs.extend(self.seal_notes(peer, due).into_iter().map(Output::Transmit));
        self.carry_profiles(now, peer);
        offered
    }

    fn seal_notes(&self, peer: &SharedPeer, notes: Vec<(Note, Permit)>) -> Vec<Transmit> {
        let seal = |(note, permit)| Sealer::new(self.shared(), peer, permit).send_note(note);
        notes.into_iter().flat_map(seal).collect()
    }
}

fn has_aes() -> bool {
    crypto::aes::is_in_hardware()
}
