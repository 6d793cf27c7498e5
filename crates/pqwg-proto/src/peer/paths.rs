//! Connects [`Paths`] to a peer's traffic, sessions and notes.

use super::{Connection, Permit, Via};
use crate::DropReason;
use crate::notes::{Features, PathLimit, Purpose};
use crate::paths::{Context, Detour, PathKind, PathProbe, Paths, Step, Way};
use crate::time::Moment;

impl Connection {
    /// Where data goes.
    pub(crate) fn path(&self) -> Option<Way> {
        self.paths.current()
    }

    /// Where data goes, if there is a session to send it on.
    pub(crate) fn data_way(&self) -> Option<Way> {
        self.data_via().map(|via| via.path)
    }

    /// Makes a change that may move the endpoint, and tells those who must know if it does.
    pub(crate) fn change_paths<T>(&mut self, change: impl FnOnce(&mut Paths) -> T) -> T {
        let old = self.path();
        let result = change(&mut self.paths);
        if let Some(new) = self.path().filter(|&new| old.is_none_or(|old| !old.is(new))) {
            self.notes.path_changed(new.kind());
        }
        result
    }

    /// Rule P1: roaming.
    pub(crate) fn roam(&mut self, now: Moment, from: Way) {
        if !self.paths.heard_again(now, from) {
            self.newly_reachable |= self.path().is_none();
            self.hear(now, from);
        }
    }

    pub(super) fn hear(&mut self, now: Moment, from: Way) {
        let rtt = self.notes.probes.rtt();
        self.change_paths(|paths| paths.heard(now, from, rtt));
    }

    pub(crate) fn due_path_steps(
        &mut self,
        now: Moment,
        hub_echoed_at: Option<Moment>,
    ) -> Vec<Step> {
        if !self.notes.holds_offer() || self.live_session(now).is_none() {
            self.paths.stop();
        }
        self.paths.poll(now, Context { rtt: self.notes.probes.rtt(), hub_echoed_at })
    }

    pub(crate) fn permit_probe(
        &mut self,
        now: Moment,
        id: u64,
        probe: PathProbe,
    ) -> Option<Permit> {
        let permit = self.permit_on(now, probe.path)?;
        self.notes.probes.sent(now, id, Purpose::Path(probe));
        Some(permit)
    }

    /// A counter of the current session, for a datagram on any path.
    pub(crate) fn permit_on(&mut self, now: Moment, path: Way) -> Option<Permit> {
        let session = self.sessions.current.as_ref()?.keys.id;
        self.take_counters(now, Via { session, path }, 1)
    }

    /// Reserves counters for a Relay or Relayed note of `len` bytes, if the peer offers what it `needs`.
    pub(crate) fn reserve_relay(
        &mut self,
        now: Moment,
        len: usize,
        needs: Option<Features>,
    ) -> Result<Permit, DropReason> {
        if let Some(obstacle) = self.obstacle_to_relaying(now, needs) {
            if self.live_session(now).is_none() {
                self.want_handshake();
            }
            let is_refusal = obstacle == Detour::HubRefuses;
            return Err(if is_refusal { DropReason::RelayRefused } else { DropReason::RelayDown });
        }
        // A wrapped full packet fits no common path, and finding that out by probes would lose some.
        let limit = self.path().and_then(Way::udp_address).map(|_| PathLimit::ASSUMED);
        self.reserve_within(now, 1, len, limit).ok_or(DropReason::RelayDown)
    }

    /// Why this peer cannot be sent notes that carry another's datagrams.
    pub(crate) fn obstacle_to_relaying(
        &self,
        now: Moment,
        needs: Option<Features>,
    ) -> Option<Detour> {
        // Rule P5: such notes never travel by relay themselves.
        let is_reachable = self.path().is_some_and(|path| path.kind() != PathKind::Relay);
        if !is_reachable || self.live_session(now).is_none() {
            return Some(Detour::HubIsDown);
        }
        match (self.notes.peers_features(), needs) {
            (None, _) => Some(Detour::HubIsDown),
            (Some(offered), Some(needs)) if !offered.has(needs) => Some(Detour::HubRefuses),
            _ => None,
        }
    }
}
