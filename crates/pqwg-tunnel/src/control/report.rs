//! Tells the operator what is going on: the status, and the log.

use std::fmt;
use std::net::IpAddr;
use std::ops::Bound::{Excluded, Unbounded};

use log::Level;
use pqwg_config::{PeerStatus, Problem, Status};
use pqwg_proto::{Dismissal, DropReason, Fingerprint, Now, Path, PeerInfo, Psk, Trouble};

use super::Control;
use super::peer::Peer;
use crate::sys;

const PEERS_PER_TURN: usize = 1024;

impl Control {
    pub(super) fn note_established(&mut self, id: Fingerprint) {
        let Some(info) = self.device.peer(sys::now(), id) else { return };
        let is_new = self.note_connected(id, &info);
        let Some(peer) = self.peers.get_mut(&id) else { return };
        self.port_move.note_handshake(&info);
        if let Some(feed) = &peer.psk_feed {
            feed.note_handshake(false, peer.configured.rekey_after);
        }
        let has_moved =
            std::mem::replace(&mut peer.paths.logged_source, info.endpoint) != info.endpoint;
        let from = info.endpoint.map(|source| format!(", from {source}")).unwrap_or_default();
        let message = format_args!("handshake complete ({}){from}", info.key.protocol());
        // Each peer's connections have a limit of their own.
        match (is_new, has_moved) {
            (true, _) => log::info!("peer {}: {message}", peer.label()),
            (_, true) => self.log_peer(Level::Info, id, message),
            (_, false) => self.log_peer(Level::Debug, id, message),
        }
    }

    pub(super) fn note_expired(&self, id: Fingerprint) {
        self.peers
            .get(&id)
            .inspect(|peer| log::info!("peer {}: expired, and cut off", peer.label()));
    }

    pub(super) fn note_trouble(&mut self, id: Fingerprint, trouble: Trouble) {
        if let Trouble::NoAnswer(hellos) = trouble {
            self.consider_new_port(id, hellos);
        }
        let Some(peer) = self.peers.get(&id) else { return };
        if let Trouble::NoAnswer(_) = trouble {
            peer.paths.resolve_again();
        }
        if let (Some(feed), Trouble::NoAnswer(_) | Trouble::PskDiffers) = (&peer.psk_feed, trouble)
        {
            feed.note_handshake(true, peer.configured.rekey_after);
        }
        let level = if matches!(trouble, Trouble::NoAnswer(attempts) if attempts != 3) {
            Level::Debug
        } else {
            Level::Warn
        };
        let info =
            self.device.peer(sys::now(), id).filter(|_| matches!(trouble, Trouble::NoAnswer(_)));
        // The log has the real cause already.
        if info.as_ref().is_some_and(|it| matches!(it.trouble, Some(Trouble::Dismissed(_)))) {
            return;
        }
        if let Some(problem) = info.and_then(|it| self.refusal(peer, &it)).or(problem_of(trouble)) {
            self.log_peer(level, id, format_args!("{problem}"));
        }
    }

    pub(super) fn log_peer(&mut self, level: Level, id: Fingerprint, message: fmt::Arguments) {
        if let Some(peer) = self.peers.get(&id).filter(|_| log::log_enabled!(level))
            && self.log_limiter.allow()
        {
            log::log!(level, "peer {}: {message}", peer.label());
        }
    }

    pub(super) fn status(&self) -> Status {
        let (device, now) = (&self.device, sys::now());
        let mut status = self.state.interface_status();
        status.identities =
            device.public_keys().map(|key| (key.protocol(), key.fingerprint())).collect();
        status.listen_port = self.sockets.port();
        status.metrics_listen = self.metrics.address();
        status.wrong_key_from = device.data_plane().wrong_key_from();
        status.websocket_listen = self.websockets.address();
        status.drops = self.drops();
        status.strangers = device.strangers().collect();
        status.peers = device.peers().filter_map(|id| self.peer_status(now, id)).collect();
        status
    }

    /// What the metrics need, and no secret, for the next few peers in the order of their fingerprints.
    pub(super) fn counters(&self, after: Option<Fingerprint>) -> Status {
        let (mut status, now) = (Status::default(), sys::now());
        let next = self.peers.range((after.map_or(Unbounded, Excluded), Unbounded));
        for (&id, peer) in next.take(PEERS_PER_TURN) {
            let Some(info) = self.device.peer(now, id) else { continue };
            let mut counters = PeerStatus::new(id, info.key.protocol());
            counters.name.clone_from(&peer.configured.name);
            counters.expires = peer.configured.expires;
            self.add_state(&mut counters, peer, &info);
            status.peers.push(counters);
        }
        status.drops = self.drops();
        status
    }

    fn drops(&self) -> Vec<(DropReason, u64)> {
        let counted = |&reason: &DropReason| (reason, self.device.data_plane().drops(reason));
        DropReason::ALL.iter().map(counted).filter(|&(_, count)| count > 0).collect()
    }

    fn peer_status(&self, now: Now, id: Fingerprint) -> Option<PeerStatus> {
        let (peer, info) = (self.peers.get(&id)?, self.device.peer(now, id)?);
        let mut status = peer.configured.to_status();
        self.add_state(&mut status, peer, &info);
        status.answering_way = self.answering_way(peer, &info);
        status.websocket_warning = self.websockets.failure(id);
        status.allowed_ips = self.device.allowed_ips(id).collect();
        let is_outside =
            |source: &IpAddr| !status.allowed_ips.iter().any(|net| net.contains(source));
        status.wrong_source = info.wrong_source.filter(is_outside);
        if let Psk::Key(key) = info.settings.psk {
            status.psk = Some(key);
        }
        Some(status)
    }

    /// Fills in what has happened to a peer, for the status and for the metrics.
    fn add_state(&self, status: &mut PeerStatus, peer: &Peer, info: &PeerInfo) {
        status.problem = self.problem(peer, info);
        // A session can only have come of the handshake that the peer's key calls for.
        status.session = info.session_age.map(|_| info.key.protocol());
        status.psk_warning = peer.psk_feed.as_ref().and_then(|feed| feed.warning.clone());
        status.endpoint = info.endpoint;
        status.path = info.path.map(|path| path.name().into());
        status.path_reason = info.detour.map(|detour| detour.to_string());
        (status.cipher, status.path_mtu) = (info.cipher, info.path_mtu);
        status.rtt_ms = info.rtt.and_then(|rtt| rtt.as_micros().div_ceil(1000).try_into().ok());
        peer.exporter.iter().for_each(|exporter| exporter.report(info, status));
        status.latest_handshake = info.latest_handshake;
        status.handshakes = info.handshakes;
        status.received_bytes = info.received_bytes;
        status.sent_bytes = info.sent_bytes;
        (status.echoes, status.uses_previous_key) = (info.echoes, info.uses_previous_key);
        status.uses_current_key = info.uses_current_key;
        status.is_key_proved = info.is_key_proved;
        status.last_seen = info.history.seen.map(|(time, _)| time);
        (status.follower, status.profile) = (info.follower, info.profile);
        status.denied_packets = info.denials;
        status.last_denied = info.last_denial.map(|denial| denial.to_string());
    }

    /// The most specific cause comes first.
    fn problem(&self, peer: &Peer, info: &PeerInfo) -> Option<Problem> {
        let unresolved =
            peer.paths.lookup_failure(peer.configured.endpoint.as_ref()).map(Problem::Unresolved);
        let is_past = info.settings.expires.is_some_and(|end| end <= sys::now().unix);
        if info.is_unvouched && !is_past {
            Some(Problem::Unvouched)
        } else if is_past || info.history.expired.is_some() {
            Some(Problem::Expired)
        } else if !self.device.public_keys().any(|key| key.protocol() == info.key.protocol()) {
            Some(Problem::NoPrivateKey)
        } else if info.settings.psk == Psk::Awaited {
            Some(Problem::PskAwaited)
        } else if let Some(trouble @ Trouble::NoAnswer(_)) = info.trouble {
            unresolved.or_else(|| self.refusal(peer, info)).or(problem_of(trouble))
        } else if let Some(trouble) = info.trouble {
            problem_of(trouble)
        } else if info.path.is_none() && !peer.paths.has_names() {
            // A server's clients call when they like.
            (self.state.interface.listen_port == 0).then_some(Problem::NoEndpoint)
        } else {
            unresolved.filter(|_| info.session_age.is_none()).or_else(|| self.refusal(peer, info))
        }
    }

    /// A peer that is tried by WebSocket or relay has no endpoint, and its trouble lies there.
    fn refusal(&self, peer: &Peer, info: &PeerInfo) -> Option<Problem> {
        let is_unanswered = matches!(info.trouble, Some(Trouble::NoAnswer(_)));
        let mut addresses = vec![info.endpoint?];
        addresses.extend(self.path_specs(peer).into_iter().filter_map(|path| match path {
            Path::Udp { remote, .. } => Some(remote),
            Path::WebSocket(_) => None,
        }));
        self.refusals.explain(&addresses, is_unanswered).map(Problem::Unreachable)
    }
}

fn problem_of(trouble: Trouble) -> Option<Problem> {
    match trouble {
        Trouble::PskDiffers => Some(Problem::PskDiffers),
        Trouble::ClockWentBack => Some(Problem::ClockWentBack),
        Trouble::RoutingLoop => Some(Problem::RoutingLoop),
        Trouble::Dismissed(Dismissal::Expired) => Some(Problem::OurKeyExpired),
        Trouble::Dismissed(Dismissal::Removed) => Some(Problem::OurKeyRemoved),
        Trouble::NoAnswer(attempts) => Some(Problem::NoAnswer(attempts)),
        _ => None,
    }
}
