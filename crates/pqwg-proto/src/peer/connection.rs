//! A peer's sessions, endpoint and WireGuard timers, behind the one lock that a worker takes per batch.
//!
//! Traffic only moves deadlines. The control plane acts on them, and is woken
//! ([`Connection::needs_wakeup`]) only when one falls before the timer that it has set.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::SpentTimestamps;
use super::notes::{Notes, Via};
use super::profiles::{Follower, Server};
use super::sessions::{Installed, Sessions};
use super::staging::{Staged, StagingBudget};
use crate::notes::{Features, PathLimit, parts};
use crate::paths::{Paths, Way};
use crate::session::{self, Session, SessionKeys};
use crate::time::{KEEPALIVE_TIMEOUT, Moment, REJECT_AFTER_MESSAGES, REKEY_TIMEOUT};
use crate::wire::{Index, TRANSPORT_OVERHEAD};
use crate::{Cipher, Dismissal, Fingerprint, Now, RekeyAfter, Trouble};

pub(crate) struct Connection {
    pub(crate) sessions: Sessions,
    pub(crate) paths: Paths,
    /// Where the last of our own datagrams that was routed to this peer was bound.
    pub(crate) carried: Option<(IpAddr, u16)>,
    pub(crate) staged: Staged,
    pub(crate) demand: Demand,
    /// Rule P7: only its persistent keepalive wants this peer, and it has long not answered.
    pub(crate) is_resting: bool,
    pub(crate) notes: Notes,
    /// If we follow this peer, and if it has followed us.
    pub(crate) server: Option<Box<Server>>,
    pub(crate) follower: Option<Box<Follower>>,

    /// Our own `RekeyAfter`. Sessions go by [`Self::period`].
    pub(super) own_period: RekeyAfter,
    pub(crate) persistent_keepalive: Option<Duration>,
    /// Our fingerprint in the latest handshake. It differs between peers during a rotation.
    pub(crate) known_as: Option<Fingerprint>,
    /// The peer's, which differs from its present one while it uses its previous key.
    pub(crate) proved_key: Option<Fingerprint>,
    pub(crate) wins_ties: bool,
    pub(crate) jitter: Duration,

    /// Of the peer's confirmed hellos.
    pub(crate) timestamps: SpentTimestamps,
    pub(crate) latest_handshake: Option<Duration>,
    /// As in [`crate::PeerHistory`].
    pub(crate) seen: Option<(u64, Fingerprint)>,
    pub(crate) handshakes: u64,
    pub(crate) last_heard: Moment,
    pub(crate) trouble: Option<Trouble>,
    /// Rule 16: what the peer has said since the latest handshake, and when it first did.
    dismissal: Option<(Dismissal, Moment)>,

    /// News that the control plane has yet to pass on.
    pub(crate) newly_established: bool,
    pub(crate) newly_closed: bool,
    pub(crate) newly_troubled: bool,
    pub(crate) newly_reachable: bool,

    passive_keepalive_at: Option<Moment>,
    persistent_keepalive_at: Option<Moment>,
    no_reply_at: Option<Moment>,
    /// When the control plane will next run this peer's timers.
    pub(crate) timer_at: Option<Moment>,
}

/// Whether a handshake is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    None,
    Wanted,
    Running,
}

/// Counters that their holder alone may use.
pub(crate) struct Permit {
    pub(crate) keys: Arc<SessionKeys>,
    pub(crate) counters: Range<u64>,
    pub(crate) to: Way,
    pub(crate) issued_at: Moment,
    pub(crate) cipher: Cipher,
    pub(crate) path_limit: Option<PathLimit>,
    pub(crate) peer_sends_offers: bool,
    /// The number for the next packet that goes in Parts.
    pub(crate) next_whole: u32,
}

impl Connection {
    pub(crate) fn new(budget: StagingBudget) -> Self {
        Self {
            sessions: Sessions::default(),
            paths: Paths::default(),
            carried: None,
            staged: Staged::new(budget),
            demand: Demand::None,
            is_resting: false,
            notes: Notes::default(),
            server: None,
            follower: None,
            own_period: RekeyAfter::default(),
            persistent_keepalive: None,
            known_as: None,
            proved_key: None,
            wins_ties: false,
            jitter: Duration::ZERO,
            timestamps: SpentTimestamps::default(),
            latest_handshake: None,
            seen: None,
            handshakes: 0,
            last_heard: Moment::ZERO,
            trouble: None,
            dismissal: None,
            newly_established: false,
            newly_closed: false,
            newly_troubled: false,
            newly_reachable: false,
            passive_keepalive_at: None,
            persistent_keepalive_at: None,
            no_reply_at: None,
            timer_at: None,
        }
    }

    /// Rule N4: the rekey period that both ends can keep.
    pub(crate) fn period(&self) -> RekeyAfter {
        self.notes.agreed_period(self.own_period)
    }

    /// The session that sends data, unless it has expired or was said goodbye to.
    pub(crate) fn live_session(&self, now: Moment) -> Option<&Session> {
        let session = self.sessions.current.as_deref();
        session.filter(|session| !session.is_closed && session.age(now) < self.period().expiry())
    }

    pub(crate) fn cipher(&self, session: &Session) -> Cipher {
        if self.notes.accepts(Features::AES_256_GCM) && session.may_send_aes() {
            Cipher::Aes256Gcm
        } else {
            Cipher::ChaCha20Poly1305
        }
    }

    /// Whether a new packet must queue: behind those that wait, or the session's first Offer (rule N1).
    pub(crate) fn must_stage(&self) -> bool {
        let is_unused = |session: &Session| session.next_counter == 0 && session.keys.initiated;
        !self.staged.is_empty() || self.sessions.current.as_deref().is_some_and(is_unused)
    }

    /// Reserves counters for `count` packets of up to `longest` bytes, and for their Parts.
    pub(crate) fn reserve_data(
        &mut self,
        now: Moment,
        count: usize,
        longest: usize,
        mtu: usize,
    ) -> Option<Permit> {
        let permit = self.reserve_within(now, count, longest, self.notes.path_limit())?;
        let [size, full_size] =
            [session::padded_len(longest, mtu), mtu].map(|len| len + TRANSPORT_OVERHEAD);
        self.notes.size_used(size, full_size);
        // Nothing above the assumed size passes, so perhaps not even that does.
        if permit
            .path_limit
            .is_some_and(|limit| limit.is_settled && limit.size == PathLimit::ASSUMED.size)
        {
            self.paths.doubt(now);
        }
        Some(permit)
    }

    /// [`Self::reserve_data`] with datagrams of no more than `limit`.
    pub(super) fn reserve_within(
        &mut self,
        now: Moment,
        count: usize,
        longest: usize,
        limit: Option<PathLimit>,
    ) -> Option<Permit> {
        let parts = limit.map_or(1, |limit| parts::count(longest, limit.room()));
        let mut permit = self.reserve(now, count.saturating_mul(parts))?;
        permit.path_limit = limit;
        permit.next_whole = self.notes.take_whole_numbers(if parts > 1 { count } else { 0 });
        self.no_reply_at.get_or_insert(now + KEEPALIVE_TIMEOUT + REKEY_TIMEOUT + self.jitter);
        self.notes.data_sent(now);
        self.data_flows(now);
        Some(permit)
    }

    /// Reserves `count` counters, or asks for a handshake if no session may send.
    pub(crate) fn reserve(&mut self, now: Moment, count: usize) -> Option<Permit> {
        let permit = self.data_via().and_then(|via| self.take_counters(now, via, count as u64));
        let stale = self.sessions.current.as_ref().is_some_and(|session| {
            let (age, period) = (session.age(now), self.period());
            session.is_worn()
                || (session.leads_rekey && age >= period.on_send())
                || (session.keys.initiated && age >= period.on_receive())
        });
        if stale || permit.is_none() {
            self.want_handshake();
        }
        if permit.is_some() {
            self.authenticated_packet_sent(now);
        }
        permit
    }

    /// How data travels now.
    pub(super) fn data_via(&self) -> Option<Via> {
        Some(Via { session: self.sessions.current.as_ref()?.keys.id, path: self.path()? })
    }

    pub(super) fn take_counters(&mut self, now: Moment, via: Via, count: u64) -> Option<Permit> {
        let period = self.period();
        let session = self.sessions.get_mut(via.session).filter(|it| it.may_send(now, period))?;
        let end =
            session.next_counter.checked_add(count).filter(|&end| end <= REJECT_AFTER_MESSAGES)?;
        let start = std::mem::replace(&mut session.next_counter, end);
        let session = self.sessions.iter().find(|session| session.keys.id == via.session)?;
        Some(Permit {
            keys: session.keys.clone(),
            counters: start..end,
            to: via.path,
            issued_at: now,
            cipher: self.cipher(session),
            path_limit: self.notes.path_limit(),
            peer_sends_offers: self.notes.holds_offer(),
            next_whole: 0,
        })
    }

    /// Erases the sessions that `doomed` picks, and returns their indices.
    pub(crate) fn erase_sessions(
        &mut self,
        doomed: impl Fn(&Session) -> bool,
    ) -> [Option<Index>; 2] {
        let erased = self.sessions.erase(doomed);
        if self.sessions.iter().next().is_none() {
            self.notes.no_session_left();
            self.paths.no_session_left();
            self.server.iter_mut().for_each(|server| server.no_session_left());
        }
        erased
    }

    /// Call before [`Self::establish`], with the two ids of that handshake.
    pub(crate) fn set_ids(&mut self, own: Fingerprint, peers: Fingerprint) {
        (self.known_as, self.proved_key, self.wins_ties) = (Some(own), Some(peers), own < peers);
    }

    /// Makes a session live on the word of a datagram, and roams to `from` if there is one.
    pub(crate) fn establish(
        &mut self,
        now: Now,
        session: Box<Session>,
        from: Option<Way>,
    ) -> Installed {
        self.notes.session_made(now.monotonic, session.keys.id, session.keys.initiated);
        self.compare_anew();
        let installed = self.sessions.install(session, self.wins_ties);
        if let Some(from) = from.filter(|_| installed.is_current) {
            self.hear(now.monotonic, from);
        }
        self.is_resting = false;
        self.latest_handshake = Some(now.unix);
        self.seen = self.known_as.map(|own| (now.unix.as_secs(), own));
        self.handshakes += 1;
        (self.trouble, self.dismissal) = (None, None);
        self.newly_established = true;
        self.authenticated_packet_received(now.monotonic);
        installed
    }

    pub(crate) fn want_handshake(&mut self) {
        if std::mem::take(&mut self.is_resting) || self.demand == Demand::None {
            self.demand = Demand::Wanted;
        }
    }

    /// Rule P7: from now on the keepalive timer sends one hello, first at `until`.
    pub(crate) fn rest(&mut self, until: Moment) {
        (self.is_resting, self.persistent_keepalive_at) = (true, Some(until));
    }

    pub(crate) fn stop_resting(&mut self) {
        if self.is_resting && self.persistent_keepalive.is_some() {
            self.want_handshake();
        }
    }

    /// The config has moved the endpoint.
    pub(crate) fn endpoint_was_set(&mut self, now: Moment) {
        self.staged.watch_for_next();
        self.trouble.take_if(|trouble| *trouble == Trouble::RoutingLoop);
        self.stop_resting();
        self.restart_persistent_keepalive(now);
    }

    pub(crate) fn report(&mut self, trouble: Trouble) {
        self.newly_troubled |= self.trouble.replace(trouble) != Some(trouble);
    }

    /// Rule 16: the peer has erased its sessions with us, and will make no other.
    pub(crate) fn take_dismissal(&mut self, now: Moment, why: Dismissal) {
        if self.dismissal.is_none_or(|(known, _)| known != why) {
            (self.dismissal, self.newly_troubled) = (Some((why, now)), true);
        }
        for session in self.sessions.iter().map(|it| it.keys.id).collect::<Vec<_>>() {
            self.close(session);
        }
    }

    pub(crate) fn dismissed_at(&self) -> Option<Moment> {
        self.dismissal.map(|(_, at)| at)
    }

    /// The peer's own word comes before what anyone could have caused.
    pub(crate) fn known_trouble(&self) -> Option<Trouble> {
        self.dismissal.map(|(why, _)| Trouble::Dismissed(why)).or(self.trouble)
    }

    /// Data has gone unanswered for too long.
    pub(super) fn give_up_on_session(&mut self) {
        self.paths.forget_local_address();
        self.want_handshake();
    }

    pub(super) fn send_keepalive_now(&mut self, now: Moment) {
        self.passive_keepalive_at = Some(now);
    }

    pub(super) fn cancel_reply_timers(&mut self) {
        (self.passive_keepalive_at, self.no_reply_at) = (None, None);
    }

    pub(crate) fn data_received(&mut self, now: Moment) {
        self.passive_keepalive_at.get_or_insert(now + KEEPALIVE_TIMEOUT);
        self.data_flows(now);
    }

    fn data_flows(&mut self, now: Moment) {
        if self.notes.holds_offer() {
            self.paths.data_flows(now);
        }
    }

    pub(super) fn authenticated_packet_sent(&mut self, now: Moment) {
        self.passive_keepalive_at = None;
        self.postpone_persistent_keepalive(now);
    }

    pub(crate) fn authenticated_packet_received(&mut self, now: Moment) {
        self.no_reply_at = None;
        self.echo_received(now);
    }

    /// An Echo leaves the 15 s timer running. It comes on our session, while the peer may be
    /// sending its data and keepalives on one that we no longer have.
    pub(crate) fn echo_received(&mut self, now: Moment) {
        self.last_heard = now;
        self.notes.packet_received();
        self.postpone_persistent_keepalive(now);
        let about_to_expire = |session: &Session| {
            (session.keys.initiated || session.leads_rekey)
                && session.age(now) >= self.period().on_receive()
        };
        if self.sessions.current.as_deref().is_some_and(about_to_expire) {
            self.want_handshake();
        }
    }

    fn postpone_persistent_keepalive(&mut self, now: Moment) {
        self.persistent_keepalive_at = self.persistent_keepalive.map(|interval| now + interval);
    }

    /// Sends a persistent keepalive at once, if they are on, so that such a peer connects unasked.
    pub(crate) fn restart_persistent_keepalive(&mut self, now: Moment) {
        self.persistent_keepalive_at = self.persistent_keepalive.map(|_| now);
    }

    /// Fires the timers that are due. Returns whether a keepalive is.
    pub(crate) fn fire_timers(&mut self, now: Moment) -> bool {
        if self.no_reply_at.take_if(|at| *at <= now).is_some() {
            self.give_up_on_session();
        }
        let persistent = self.persistent_keepalive_at.is_some_and(|at| at <= now);
        if persistent && self.is_resting && self.demand == Demand::None {
            self.demand = Demand::Wanted;
        }
        if persistent {
            self.postpone_persistent_keepalive(now);
        }
        let is_plain = persistent && !self.is_resting && !self.probe_as_keepalive(now);
        self.passive_keepalive_at.take_if(|at| *at <= now).is_some() || is_plain
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        let has_news = self.newly_established || self.newly_troubled || self.newly_reachable;
        if self.demand == Demand::Wanted || has_news || self.newly_closed {
            return Some(Moment::ZERO);
        }
        let expiry = self.sessions.iter().map(|session| session.born + self.period().expiry());
        [self.passive_keepalive_at, self.persistent_keepalive_at, self.no_reply_at]
            .into_iter()
            .flatten()
            .chain(expiry)
            .chain(self.notes.deadline())
            .chain(self.adoption_deadline())
            .chain(self.profile_deadline())
            .chain(self.paths.deadline())
            .min()
    }

    /// Whether a deadline now falls before `timer_at`. True once, until the timers have run.
    pub(crate) fn needs_wakeup(&mut self) -> bool {
        let too_late = self
            .deadline()
            .is_some_and(|deadline| self.timer_at.is_none_or(|timer| deadline < timer));
        if too_late {
            self.timer_at = Some(Moment::ZERO);
        }
        too_late
    }
}
