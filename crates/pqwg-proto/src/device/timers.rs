//! Acts on whatever is due for one peer, and sets its next timer.

use super::{Device, Output};
use crate::Now;
use crate::data::Sealer;
use crate::peer::{PeerId, SharedPeer};
use crate::time::Moment;

impl Device {
    /// Harmless to call at any time.
    pub(super) fn run_timers(&mut self, now: Now, id: PeerId) {
        self.follow_clock(now);
        self.follow_expiry(now, id);
        self.consult_if_unvouched(now, id);
        let Some(state) = self.peers.get_mut(&id) else { return };
        let (peer, clocks, now) = (state.peer.clone(), now, now.monotonic);
        let fingerprint = peer.key.fingerprint();

        let mut connection = peer.connection.lock();
        let expiry = connection.period().expiry();
        let expired = connection.erase_sessions(|session| session.age(now) >= expiry);
        let keepalive_due = connection.fire_timers(now);
        if std::mem::take(&mut connection.newly_established) {
            state.unanswered = 0;
            let we_called = connection.sessions.current.as_ref().map(|it| it.keys.initiated);
            // Rule 15: the peer would go on calling with its previous key until we call the new one.
            if we_called == Some(false) && !state.has_proved_key(&connection) {
                connection.want_handshake();
            } else if let Some(retries) = &mut state.retries {
                retries.settled = true;
            }
            self.outputs.push_back(Output::Established(fingerprint));
            state.is_connected = true;
        }
        connection.newly_closed = false;
        if state.is_connected && connection.live_session(now).is_none() {
            state.is_connected = false;
            self.outputs.push_back(Output::Disconnected(fingerprint));
        }
        if std::mem::take(&mut connection.newly_troubled) {
            self.outputs.extend(
                connection.known_trouble().map(|trouble| Output::Trouble(fingerprint, trouble)),
            );
        }
        let newly_reachable = std::mem::take(&mut connection.newly_reachable);
        drop(connection);

        if newly_reachable {
            state.redirect_retries(now, &self.data.0);
        }
        for index in expired.into_iter().flatten() {
            self.data.0.indices.write().free(index);
        }
        self.kept_responses.expire(now, id);
        self.flush(clocks, &peer, keepalive_due);
        self.take_path_steps(clocks, &peer);
        self.advance_retries(now, id);
        self.schedule_timer(id);
    }

    /// Sends the notes that are due, and then the staged packets or else a keepalive if one is due.
    /// Without a session, asks for one.
    pub(super) fn flush(&mut self, now: Now, peer: &SharedPeer, keepalive_due: bool) {
        // An Offer serves as a keepalive.
        let keepalive_due = !self.send_notes(now, peer) && keepalive_due;
        let (now, shared) = (now.monotonic, &*self.data.0);
        let mut connection = peer.connection.lock();
        let permit = match (connection.staged.len(), connection.staged.longest()) {
            (0, _) if keepalive_due => connection.reserve(now, 1),
            (0, _) => None,
            (count, longest) => connection.reserve_data(now, count, longest, shared.mtu()),
        };
        let Some(permit) = permit else { return };
        let mut packets = connection.staged.take();
        drop(connection);
        if packets.is_empty() {
            packets.push_back(Vec::new());
        }
        let mut sealer = Sealer::new(shared, peer, permit);
        let datagrams = packets.iter().flat_map(|packet| sealer.seal_parts(packet));
        self.outputs.extend(datagrams.map(Output::Transmit));
    }

    fn schedule_timer(&mut self, id: PeerId) {
        let Some(state) = self.peers.get_mut(&id) else { return };
        let retries = state.retries.as_ref().map(|retries| retries.deadline());
        let kept_response = self.kept_responses.deadline(id);

        let mut connection = state.peer.connection.lock();
        // Packets may have been staged for a handshake that was just given up.
        let stranded =
            (state.retries.is_none() && !connection.staged.is_empty()).then_some(Moment::ZERO);
        connection.timer_at =
            [connection.deadline(), retries, kept_response, stranded, state.expires_at]
                .into_iter()
                .flatten()
                .min();
        if let Some(at) = std::mem::replace(&mut state.timer_at, connection.timer_at) {
            self.timers.remove(&(at, id));
        }
        self.timers.extend(connection.timer_at.map(|at| (at, id)));
    }
}
