//! Acts on whatever is due for one peer, and decides when to look at it again.

use super::{Device, Output};
use crate::Now;
use crate::data::Sealer;
use crate::peer::{Peer, PeerId};
use crate::time::Moment;

impl Device {
    /// Harmless to call at any time.
    pub(super) fn look_at(&mut self, now: Now, id: PeerId) {
        let Some(state) = self.peers.get_mut(&id) else { return };
        let (peer, now) = (state.peer.clone(), now.monotonic);
        let fingerprint = peer.key.fingerprint();

        let mut link = peer.link.lock();
        let expiry = link.rekey_after.expiry();
        let expired = link.sessions.erase(|session| session.age(now) >= expiry);
        let keepalive_due = link.fire_timers(now);
        if std::mem::take(&mut link.newly_established) {
            state.unanswered = 0;
            if let Some(series) = &mut state.series {
                series.settled = true;
            }
            self.outputs.push_back(Output::Established(fingerprint));
        }
        if std::mem::take(&mut link.newly_troubled) {
            self.outputs.extend(link.trouble.map(|trouble| Output::Trouble(fingerprint, trouble)));
        }
        let newly_reachable = std::mem::take(&mut link.newly_reachable);
        drop(link);

        if newly_reachable {
            state.redirect_series(now, &self.data.0);
        }
        for index in expired.into_iter().flatten() {
            self.data.0.indices.write().free(index);
        }
        if state.kept_response.as_ref().is_some_and(|kept| kept.until <= now) {
            state.forget_response(&mut self.answered);
        }
        self.flush(now, &peer, keepalive_due);
        self.advance_series(now, id);
        self.schedule_look(id);
    }

    /// Sends the staged packets, or else a keepalive if one is due. Without a session, asks for one.
    pub(super) fn flush(&mut self, now: Moment, peer: &Peer, keepalive_due: bool) {
        let mut link = peer.link.lock();
        let staged = link.staged.len();
        if staged == 0 && !keepalive_due {
            return;
        }
        let Some(permit) = link.reserve(now, staged.max(1)) else { return };
        let mut packets = link.staged.take();
        if staged == 0 {
            packets.push_back(Vec::new());
        } else {
            link.data_sent(now);
        }
        drop(link);
        let mut sealer = Sealer::new(peer, permit, self.shared().mtu());
        self.outputs.extend(
            packets.iter().filter_map(|packet| sealer.seal_copy(packet)).map(Output::Transmit),
        );
    }

    fn schedule_look(&mut self, id: PeerId) {
        let Some(state) = self.peers.get_mut(&id) else { return };
        let series = state.series.as_ref().map(|series| series.deadline());
        let kept_response = state.kept_response.as_ref().map(|kept| kept.until);

        let mut link = state.peer.link.lock();
        // Packets may have been staged for a series that has just ended.
        let stranded = (state.series.is_none() && !link.staged.is_empty()).then_some(Moment::ZERO);
        link.next_look =
            [link.deadline(), series, kept_response, stranded].into_iter().flatten().min();
        if let Some(at) = std::mem::replace(&mut state.next_look, link.next_look) {
            self.looks.remove(&(at, id));
        }
        self.looks.extend(link.next_look.map(|at| (at, id)));
    }
}
