//! Configuration, and what a change to it revokes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use parking_lot::Mutex;

use super::expiry::Lapse;
use super::jobs::Ticket;
use super::kept::KeptResponses;
use super::responder::HeldAnswer;
use super::retries::Retries;
use super::{Device, PeerHistory};
use crate::cookie::Cookie;
use crate::data::Shared;
use crate::handshake::Pairing;
use crate::paths::Way;
use crate::peer::{Connection, Limits, PeerId, PeerKey, SharedPeer};
use crate::session::SessionId;
use crate::time::{Moment, Timestamp};
use crate::{
    Cipher, Denial, Detour, DropReason, Edition, Fingerprint, MayReach, Now, PathKind,
    PresharedKey, PublicKey, RekeyAfter, Standing, Trouble, WebSocketId,
};

/// A peer's settings, but for its endpoint and allowed IPs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerSettings {
    /// The preshared key.
    pub psk: Psk,
    /// Seconds of silence after which a keepalive is sent; 0 is never.
    pub persistent_keepalive: u16,
    /// Whether a hello must be newer than the last confirmed one. Without the check, every replay gets an answer.
    pub check_timestamp: bool,
    /// The rekey period. A post-quantum peer may ask for a shorter one.
    pub rekey_after: RekeyAfter,
    /// Whether we relay between this peer and others so marked.
    pub relay: bool,
    /// What the peer may open through us. `None` is anything.
    pub may_reach: Option<MayReach>,
    /// The Unix time, in whole seconds, from which it is cut off.
    pub expires: Option<Duration>,
    /// Whether each session gives an [exported key](super::Output::Exported), if the peer wants that
    /// too. A session is then kept alive, as by a keepalive.
    pub exports: bool,
    /// The most bits a second of packets, in each direction.
    pub rate_limit: Option<NonZeroU64>,
    /// Whether it is the server whose profile we take. Only one peer can be.
    pub is_followed: bool,
    /// If so, the edition that we hold.
    pub edition: Option<Edition>,
    /// If so, the Unix time from which the peers that it vouches for are cut off.
    pub vouches_until: Option<Duration>,
    /// Whether we trust it on that server's word. A new session with it then waits for the server.
    pub is_vouched: bool,
    /// A former key of the peer, which is good beside its present one. It counts only if both are of
    /// one post-quantum suite. See [`Device::succeed_peer`].
    pub previous_key: Option<PublicKey>,
}

/// A peer's preshared key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Psk {
    /// There is none.
    #[default]
    None,
    /// This one.
    Key(PresharedKey),
    /// There will be one. Until then no handshake is made or answered.
    Awaited,
}

/// A snapshot of one peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerInfo {
    /// Its key.
    pub key: PublicKey,
    /// Its settings.
    pub settings: PeerSettings,
    /// Where its datagrams go, if they go by UDP.
    pub endpoint: Option<SocketAddr>,
    /// The kind of path that they take.
    pub path: Option<PathKind>,
    /// Whether it has answered on that path, and has not fallen silent since.
    pub is_path_answered: bool,
    /// The WebSocket that they take, if they do.
    pub websocket: Option<WebSocketId>,
    /// Why they do not go by UDP, or why its relay cannot stand in while it does not answer.
    pub detour: Option<Detour>,
    /// The age of its current session, unless there is none or that has ended.
    pub session_age: Option<Duration>,
    /// Whether we began the handshake of that session.
    pub we_called: bool,
    /// What seals the packets that we send in that session.
    pub cipher: Option<Cipher>,
    /// Whether its Offer is held, so that it answers probes. Classical peers and the first release send none.
    pub sends_offers: bool,
    /// Whether both ends offer to export keys.
    pub both_export: bool,
    /// The largest packet that reaches it in one datagram. Known only once large packets were sent.
    pub path_mtu: Option<u16>,
    /// The round trip to it, as probes and Offers measured it.
    pub rtt: Option<Duration>,
    /// Probes of ours that it has answered.
    pub echoes: u64,
    /// Unix time of its latest handshake.
    pub latest_handshake: Option<Duration>,
    /// How long ago its latest authentic datagram came.
    pub silence: Duration,
    /// Whether its session was ended by a Goodbye, until that is erased.
    pub has_said_goodbye: bool,
    /// Handshakes completed.
    pub handshakes: u64,
    /// Bytes of authenticated datagrams received.
    pub received_bytes: u64,
    /// Bytes of datagrams sent.
    pub sent_bytes: u64,
    /// Whether a response of ours awaits its confirmation. The peer may already be using that
    /// session, which a change of psk would erase here.
    pub awaits_confirmation: bool,
    /// Hellos of ours that got no response since its latest handshake.
    pub unanswered: u32,
    /// The most specific trouble since its latest handshake.
    pub trouble: Option<Trouble>,
    /// Whether its latest handshake was with our previous private key.
    pub uses_previous_key: bool,
    /// Whether it was with our present one. Both count a handshake that was [recalled](Device::recall).
    pub uses_current_key: bool,
    /// If it follows us, how its profile stands.
    pub follower: Option<Standing>,
    /// If we follow it, how ours does.
    pub profile: Option<Standing>,
    /// Whether it is cut off only because our server's word for it has run out.
    pub is_unvouched: bool,
    /// Whether it was with [`Self::key`], and not with [`PeerSettings::previous_key`].
    pub is_key_proved: bool,
    /// What to [recall](Device::recall) after a restart.
    pub history: PeerHistory,
    /// Packets of its own that [`PeerSettings::may_reach`] has kept out.
    pub denials: u64,
    /// The latest of those.
    pub last_denial: Option<Denial>,
    /// The source of its latest packet from outside its allowed IPs.
    pub wrong_source: Option<std::net::IpAddr>,
}

/// What only the control plane knows of a peer.
pub(super) struct PeerState {
    pub(super) peer: Arc<SharedPeer>,
    pub(super) settings: PeerSettings,
    /// That of our latest hello. `None` while a key is missing.
    pub(super) pairing: Option<Arc<Pairing>>,
    /// During a rotation, the others in the order of their turns.
    pub(super) other_pairings: Vec<Arc<Pairing>>,
    /// Whether `lapse` has been acted on.
    pub(super) has_expired: bool,
    pub(super) lapse: Option<Lapse>,
    /// Whether that is the end of our server's word for it, and not its own expiry.
    pub(super) is_unvouched: bool,
    /// When the gate last began to hold its handshakes up, and what it holds.
    pub(super) waiting_since: Option<Moment>,
    pub(super) held_answer: Option<Box<HeldAnswer>>,
    /// When to look at the wall clock again.
    pub(super) expires_at: Option<Moment>,
    pub(super) retries: Option<Box<Retries>>,
    /// Whether the caller was last told that it has a session.
    pub(super) is_connected: bool,
    pub(super) initiation_queued: bool,
    pub(super) unanswered: u32,
    pub(super) last_sent_timestamp: Timestamp,
    pub(super) cookie: Option<Box<Cookie>>,
    pub(super) timer_at: Option<Moment>,
    /// Whether some peer's `Via` has ever named it.
    pub(super) was_hub: bool,
    /// When a new address may next end its rest.
    pub(super) may_wake_at: Moment,
}

impl Default for PeerSettings {
    fn default() -> Self {
        Self {
            psk: Psk::None,
            persistent_keepalive: 0,
            check_timestamp: true,
            rekey_after: RekeyAfter::default(),
            relay: false,
            may_reach: None,
            expires: None,
            exports: false,
            rate_limit: None,
            is_followed: false,
            edition: None,
            vouches_until: None,
            is_vouched: false,
            previous_key: None,
        }
    }
}

impl PeerSettings {
    fn keepalive(&self) -> Option<Duration> {
        match self.persistent_keepalive {
            // Rule X5: longer than the time between Adopts, so it is sent only when they stop.
            0 => self.exports.then_some(Duration::from_secs(15)),
            seconds => Some(Duration::from_secs(seconds.into())),
        }
    }
}

impl Device {
    /// Adds a peer or changes its settings. A new psk erases its handshakes and starts a rekey.
    pub fn set_peer(&mut self, now: Now, key: &PublicKey, settings: &PeerSettings) {
        let known = self
            .state(key.fingerprint())
            .filter(|state| state.peer.key.protocol() == key.protocol())
            .map(|state| state.peer.id);
        let id = known.unwrap_or_else(|| self.add_peer(now, key));
        self.apply_settings(now, id, settings, false);
    }

    pub(super) fn apply_settings(
        &mut self,
        now: Now,
        id: PeerId,
        settings: &PeerSettings,
        is_successor: bool,
    ) {
        let Some(state) = self.peers.get_mut(&id) else { return };
        let old = std::mem::replace(&mut state.settings, settings.clone());

        let mut connection = state.peer.connection.lock();
        if old.keepalive() != settings.keepalive() {
            connection.persistent_keepalive = settings.keepalive();
            connection.restart_persistent_keepalive(now.monotonic);
        }
        if old.check_timestamp != settings.check_timestamp {
            connection.trouble.take_if(|trouble| *trouble == Trouble::ClockWentBack);
        }
        drop(connection);
        let limits = &state.peer.limits;
        limits.set_rules(settings.may_reach.as_ref());
        limits.shares.iter().for_each(|share| share.pace.set(settings.rate_limit));
        self.update_following(now, id);
        self.update_offer(now, id);
        if old.psk.effective() != settings.psk.effective() {
            self.pair(id);
        }
        if is_successor || old.previous_key != settings.previous_key {
            self.follow_peer_keys(id, &old, is_successor);
        }
        self.run_timers(now, id);
    }

    /// Erases a peer's sessions and handshakes. It may connect again, if its keys allow that.
    #[doc(hidden)]
    pub fn end_sessions(&mut self, now: Now, peer: Fingerprint) {
        let Some(&id) = self.peer_ids.get(&peer) else { return };
        self.pair(id);
        self.peers.get(&id).inspect(|state| state.erase_sessions(self.shared()));
        self.run_timers(now, id);
    }

    /// Removes a peer and adds it again with default settings. Who opened which flow through it
    /// stays known, since those flows go on.
    #[doc(hidden)]
    pub fn restart_peer(&mut self, now: Now, peer: Fingerprint) {
        let Some(former) = self.state(peer).map(|state| state.peer.clone()) else { return };
        let id = self.add_peer(now, &former.key.get());
        self.peers.get(&id).inspect(|state| state.peer.limits.take_filter_of(&former.limits));
    }

    /// Removes a peer with its sessions and allowed IPs.
    pub fn remove_peer(&mut self, peer: Fingerprint) {
        if let Some(&id) = self.peer_ids.get(&peer) {
            self.forget_profiles(id);
        }
        let Some(mut state) = self.peer_ids.remove(&peer).and_then(|id| self.peers.remove(&id))
        else {
            return;
        };
        self.keep_history(&state);
        self.unlist_previous_key(state.peer.id, &state.settings);
        state.erase_handshakes(&self.data.0, &mut self.kept_responses);
        state.erase_sessions(&self.data.0);
        self.forget_relaying(&state.peer, state.was_hub);
        self.shared().from_peers.forget(&state.peer);
        self.shared().to_peers.forget(&state.peer);
        for (_, prefix) in self.allowed_ips.extract_if(prefixes_of(state.peer.id), |_| true) {
            self.data.0.routes.write().assign(prefix, None);
        }
        state.timer_at.inspect(|&at| _ = self.timers.remove(&(at, state.peer.id)));
    }

    /// Sets where to reach a peer, until it roams.
    pub fn set_endpoint(&mut self, now: Now, peer: Fingerprint, address: Option<SocketAddr>) {
        let Some(state) = self.peer_ids.get(&peer).and_then(|id| self.peers.get_mut(id)) else {
            return;
        };
        let mut connection = state.peer.connection.lock();
        if connection.path().and_then(Way::udp_address) == address {
            return;
        }
        connection.change_paths(|paths| paths.assign(now.monotonic, address.map(Way::udp)));
        connection.endpoint_was_set(now.monotonic);
        drop(connection);
        state.cookie = None;
        state.redirect_retries(now.monotonic, &self.data.0);
        let id = state.peer.id;
        self.run_timers(now, id);
    }

    /// Gives a prefix to a peer, taking it from any other, or to nobody. Host bits are ignored.
    pub fn set_allowed_ip(&mut self, prefix: IpNet, owner: Option<Fingerprint>) {
        let prefix = prefix.trunc();
        let owner = owner.and_then(|owner| self.state(owner)).map(|state| state.peer.clone());
        let former = self.shared().routes.write().assign(prefix, owner.clone());
        if let Some(peer) = former {
            self.allowed_ips.remove(&(peer.id, prefix));
        }
        self.allowed_ips.extend(owner.map(|peer| (peer.id, prefix)));
    }

    /// The peer that has exactly this prefix.
    #[doc(hidden)]
    pub fn allowed_ip_owner(&self, prefix: IpNet) -> Option<Fingerprint> {
        self.shared().routes.read().owner(prefix.trunc()).map(|peer| peer.key.fingerprint())
    }

    /// A peer's prefixes, in order.
    pub fn allowed_ips(&self, peer: Fingerprint) -> impl Iterator<Item = IpNet> {
        let owned = self.peer_ids.get(&peer).map(|&id| self.allowed_ips.range(prefixes_of(id)));
        owned.into_iter().flatten().map(|&(_, prefix)| prefix)
    }

    /// The prefixes of all peers.
    #[doc(hidden)]
    pub fn allowed_ip_count(&self) -> usize {
        self.shared().routes.read().len()
    }

    /// Every peer, oldest first.
    pub fn peers(&self) -> impl ExactSizeIterator<Item = Fingerprint> {
        self.peers.values().map(|state| state.peer.key.fingerprint())
    }

    /// A snapshot of one peer.
    pub fn peer(&self, now: Now, peer: Fingerprint) -> Option<PeerInfo> {
        let state = self.state(peer)?;
        let awaits_confirmation = self.shared().indices.read().has_pending(state.peer.id);
        let at_hub = self.obstacle_at_hub(now.monotonic, state.peer.id);
        let (denials, last_denial) = state.peer.limits.denials();
        let connection = state.peer.connection.lock();
        let mut own_keys = self.own.of(state.peer.key.protocol());
        let key_in_use =
            connection.seen.and_then(|(_, seen)| own_keys.position(|it| it.fingerprint() == seen));
        let path = connection.path();
        let needs_hub = state.unanswered > 0 || path.is_some_and(|it| it.kind() == PathKind::Relay);
        let session = connection.live_session(now.monotonic);
        Some(PeerInfo {
            key: state.peer.key.get(),
            settings: state.settings.clone(),
            endpoint: path.and_then(Way::udp_address),
            path: path.map(Way::kind),
            is_path_answered: connection.paths.is_answered(),
            websocket: path.and_then(Way::websocket),
            detour: at_hub.filter(|_| needs_hub).or(connection.paths.detour()),
            session_age: session.map(|session| session.age(now.monotonic)),
            we_called: session.is_some_and(|session| session.keys.initiated),
            cipher: session.map(|session| connection.cipher(session)),
            sends_offers: connection.notes.holds_offer(),
            path_mtu: connection.notes.path_mtu().map(|len| len.min(self.shared().mtu()) as u16),
            both_export: connection.both_export(),
            rtt: connection.notes.rtt(),
            echoes: connection.notes.echoes,
            latest_handshake: connection.latest_handshake,
            silence: now.monotonic.saturating_sub(connection.last_heard),
            has_said_goodbye: connection.sessions.current.as_ref().is_some_and(|it| it.is_closed),
            handshakes: connection.handshakes,
            received_bytes: state.peer.received.get(),
            sent_bytes: state.peer.sent.get(),
            uses_previous_key: key_in_use == Some(1),
            uses_current_key: key_in_use == Some(0),
            follower: (connection.held_edition())
                .map(|held| Standing::of(Some(held), self.desk.edition_of(peer))),
            profile: connection.server.as_ref().map(|server| server.standing()),
            is_unvouched: state.is_unvouched,
            is_key_proved: state.has_proved_key(&connection),
            history: state.history(&connection),
            denials,
            last_denial,
            wrong_source: *state.peer.wrong_source.lock(),
            awaits_confirmation,
            unanswered: state.unanswered,
            trouble: connection
                .known_trouble()
                .or((state.unanswered > 0).then_some(Trouble::NoAnswer(state.unanswered))),
        })
    }

    pub(super) fn state(&self, peer: Fingerprint) -> Option<&PeerState> {
        self.peers.get(self.peer_ids.get(&peer)?).map(|state| &**state)
    }

    fn add_peer(&mut self, now: Now, key: &PublicKey) -> PeerId {
        self.remove_peer(key.fingerprint());
        let id = self.next_serial();
        let connection = Mutex::new(Connection::new(self.shared().staging.clone()));
        let mut state = PeerState {
            peer: Arc::new(SharedPeer {
                wrong_source: Default::default(),
                id,
                key: PeerKey::new(key),
                connection,
                limits: Limits::new(now.monotonic),
                sent: Default::default(),
                received: Default::default(),
            }),
            settings: PeerSettings::default(),
            pairing: None,
            other_pairings: Vec::new(),
            has_expired: false,
            lapse: None,
            is_unvouched: false,
            waiting_since: None,
            held_answer: None,
            expires_at: None,
            retries: None,
            is_connected: false,
            initiation_queued: false,
            unanswered: 0,
            last_sent_timestamp: Timestamp::default(),
            cookie: None,
            timer_at: None,
            was_hub: false,
            may_wake_at: Moment::ZERO,
        };
        self.restore_history(&mut state);
        self.peers.insert(id, Box::new(state));
        self.peer_ids.insert(key.fingerprint(), id);
        self.strangers.retain(|&(stranger, _)| stranger != key.fingerprint());
        self.derive_identity(key.protocol());
        self.pair(id);
        id
    }
}

fn prefixes_of(peer: PeerId) -> Range<(PeerId, IpNet)> {
    (peer, IpNet::default())..(peer + 1, IpNet::default())
}

impl Psk {
    /// `None` while awaited; else the key, where all zeros is no key.
    pub(super) fn effective(&self) -> Option<Option<&PresharedKey>> {
        match self {
            Self::None => Some(None),
            Self::Key(key) => Some(Some(key).filter(|key| !key.is_zero())),
            Self::Awaited => None,
        }
    }
}

impl PeerState {
    /// Rule 8: a change of keys erases the pending entries, the kept responses and the initiation.
    /// Jobs that are running are discarded by [`Ticket::holder`].
    pub(super) fn erase_handshakes(&mut self, shared: &Shared, kept_responses: &mut KeptResponses) {
        shared.indices.write().void_pending(self.peer.id, SessionId::MAX);
        kept_responses.forget(self.peer.id);
        self.held_answer = None;
        self.restart_retries(shared);
    }

    /// Rule 8: removing the peer, or the key of ours that it last used, erases the sessions too.
    /// Call after [`Self::erase_handshakes`], or a worker might confirm another session meanwhile.
    pub(super) fn erase_sessions(&self, shared: &Shared) {
        let erased = self.peer.connection.lock().erase_sessions(|_| true);
        shared.wholes.lock().expire(Moment::MAX, self.peer.id, &shared.drops);
        erased.into_iter().flatten().for_each(|index| shared.indices.write().free(index));
    }
}

impl Ticket {
    /// The peer, if it is still there under the keys that the job used.
    pub(super) fn holder<'a>(
        &self,
        peers: &'a mut BTreeMap<PeerId, Box<PeerState>>,
    ) -> Result<&'a mut PeerState, DropReason> {
        let same_keys = |state: &&mut Box<PeerState>| {
            state.pairings().any(|pairing| Arc::ptr_eq(pairing, &self.pairing))
        };
        peers
            .get_mut(&self.peer)
            .filter(same_keys)
            .map(|state| &mut **state)
            .ok_or(DropReason::Superseded)
    }
}
