//! When hellos go out: the first, its repeats, and fresh ones, until one is answered or we give up.

use std::sync::Arc;
use std::time::Duration;

use super::peers::PeerState;
use super::responder::transmits;
use super::{Device, Output};
use crate::crypto::Tag;
use crate::data::Shared;
use crate::handshake::Initiator;
use crate::paths::{PathKind, Spread};
use crate::peer::{Connection, Demand, PeerId};
use crate::time::{Moment, REKEY_ATTEMPT_TIME, REKEY_TIMEOUT};
use crate::wire::{self, Index, Layout, Message};
use crate::{DropReason, Protocol, Trouble};

/// When a post-quantum hello goes out again, in milliseconds after the first time.
const REPEATS: &[u64] = &[300, 600, 1000, 1500, 2000, 3000, 4000];

/// How many fresh hellos are repeated, counting from the first.
const REPEATED_ATTEMPTS: u32 = 2;

/// Rule P7: a resting peer's hellos are this far apart for each of their datagrams, and two at least.
const REST_PER_PIECE: Duration = Duration::from_secs(15);

/// Rule 16: the longest time between the hellos of one who was dismissed.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The attempts at a handshake, from when a session is needed until there is one or we give up.
pub(super) struct Retries {
    give_up_at: Moment,
    next_attempt_at: Moment,
    attempts: u32,
    /// When the first hello went out, since the start or since the endpoint was set.
    first_sent: Moment,
    /// Rule P7: there is only one hello, and it takes the path with this number.
    only_path: Option<u32>,
    /// The peer's own initiation succeeded. Ours may still, but is not renewed.
    pub(super) settled: bool,
    pub(super) attempt: Attempt,
}

/// How far the latest hello has come.
pub(super) enum Attempt {
    None,
    Queued,
    Computing(Index),
    Open(Box<Initiation>),
}

/// A hello that was sent and awaits its response.
pub(super) struct Initiation {
    index: Index,
    pub(super) initiator: Arc<Initiator>,
    datagrams: Vec<Vec<u8>>,
    spread: Spread,
    first_sent: Moment,
    repeats: &'static [u64],
    /// Since it last went out by timer.
    pub(super) was_repeated_for_cookie: bool,
    pub(super) responses_taken: usize,
    pub(super) responses_failed: usize,
}

impl Retries {
    fn new(now: Moment, only_path: Option<u32>) -> Self {
        Self {
            give_up_at: now + if only_path.is_some() { REKEY_TIMEOUT } else { REKEY_ATTEMPT_TIME },
            first_sent: now,
            only_path,
            next_attempt_at: now,
            attempts: 0,
            settled: false,
            attempt: Attempt::None,
        }
    }

    pub(super) fn deadline(&self) -> Moment {
        let repeat = match &self.attempt {
            Attempt::Open(it) => it.next_repeat().into_iter().chain(it.spread.deadline()).min(),
            _ => None,
        };
        repeat.map_or(self.next_attempt_at, |repeat| repeat.min(self.next_attempt_at))
    }

    /// Notes that a fresh hello goes out now, and plans its repeats and its successor.
    pub(super) fn open_attempt(
        &mut self,
        now: Moment,
        jitter: Duration,
        protocol: Protocol,
        index: Index,
        initiator: Arc<Initiator>,
        datagrams: Vec<Vec<u8>>,
    ) {
        self.attempts += 1;
        self.next_attempt_at = now + REKEY_TIMEOUT + jitter;
        if self.attempts == 1 {
            self.first_sent = now;
        }
        let is_repeated = protocol.is_post_quantum()
            && self.attempts <= REPEATED_ATTEMPTS
            && self.only_path.is_none();
        let spread = match self.only_path {
            Some(turn) => Spread::new(None, turn),
            None if protocol.is_post_quantum() => Spread::new(Some(self.first_sent), 0),
            // A classical peer answers only the first copy, so each path gets to be first.
            None => Spread::new(Some(now), self.attempts - 1),
        };
        self.attempt = Attempt::Open(Box::new(Initiation {
            index,
            initiator,
            datagrams,
            spread,
            first_sent: now,
            repeats: if is_repeated { REPEATS } else { &[] },
            was_repeated_for_cookie: false,
            responses_taken: 0,
            responses_failed: 0,
        }));
    }

    /// Rule 16: the latest hello is not repeated, and the next waits the longer, the older the news is.
    pub(super) fn slow_down(&mut self, now: Moment, dismissed_at: Moment) {
        let pause = (now.saturating_sub(dismissed_at) / 4).min(LONGEST_PAUSE);
        self.next_attempt_at = self.next_attempt_at.max(now + pause);
        if let Attempt::Open(initiation) = &mut self.attempt {
            initiation.repeats = &[];
        }
    }

    /// Frees the attempt's index. Rule 9: dropping it wipes `esk`, `x_i` and `ck`.
    pub(super) fn close_attempt(&mut self, shared: &Shared) {
        match std::mem::replace(&mut self.attempt, Attempt::None) {
            Attempt::Computing(index) => shared.indices.write().free(index),
            Attempt::Open(initiation) => shared.indices.write().free(initiation.index),
            Attempt::None | Attempt::Queued => {}
        }
    }
}

impl Initiation {
    pub(super) fn mac1s(&self) -> impl Iterator<Item = Tag> {
        self.datagrams.iter().map(|datagram| wire::mac1_of(datagram))
    }

    fn next_repeat(&self) -> Option<Moment> {
        self.repeats.first().map(|&millis| self.first_sent + Duration::from_millis(millis))
    }
}

impl PeerState {
    pub(super) fn open_initiation(&mut self, index: Index) -> Option<&mut Initiation> {
        match &mut self.retries.as_mut()?.attempt {
            Attempt::Open(initiation) if initiation.index == index => Some(initiation),
            _ => None,
        }
    }

    /// Stops sending hellos, and returns whether any was under way.
    pub(super) fn end_retries(&mut self, shared: &Shared) -> bool {
        let Some(mut retries) = self.retries.take() else { return false };
        retries.close_attempt(shared);
        let mut connection = self.peer.connection.lock();
        if connection.demand == Demand::Running {
            connection.demand = Demand::None;
        }
        true
    }

    /// Starts over with a fresh hello if one was under way, because what it was made for has changed.
    pub(super) fn restart_retries(&mut self, shared: &Shared) {
        if self.end_retries(shared) {
            self.peer.connection.lock().want_handshake();
        }
    }

    /// Sends a fresh hello at once if one was under way. The time to give up stays as it was:
    /// a dead peer's name may have a new address at each lookup.
    pub(super) fn redirect_retries(&mut self, now: Moment, shared: &Shared) {
        if let Some(retries) = &mut self.retries {
            retries.close_attempt(shared);
            (retries.attempts, retries.next_attempt_at) = (0, now);
        }
    }

    /// Rule P2: sends the open hello on the paths that it is due on.
    pub(super) fn transmit_hello(
        &mut self,
        shared: &Shared,
        now: Moment,
        is_repeat: bool,
    ) -> Vec<Output> {
        let Some(Retries { attempt: Attempt::Open(initiation), only_path, .. }) =
            self.retries.as_deref_mut()
        else {
            return Vec::new();
        };
        let all = self.peer.connection.lock().paths.all();
        let mut paths = initiation.spread.advance(now, all, is_repeat);
        // Rule P7: one resting peer's hello is no reason to wake another.
        if only_path.is_some()
            && shared.hub_of(self.peer.id).is_some_and(|hub| hub.connection.lock().is_resting)
        {
            paths.retain(|path| path.kind() != PathKind::Relay);
        }
        let mut datagrams = initiation.datagrams.clone();
        if let Some(cookie) = &self.cookie {
            datagrams.iter_mut().for_each(|datagram| cookie.stamp(now, datagram));
        }
        self.peer.sent.add(paths.len() * datagrams.iter().map(Vec::len).sum::<usize>());
        paths.into_iter().flat_map(|to| transmits(shared, now, to, datagrams.clone())).collect()
    }
}

/// Rule P7: after giving up on a peer that only its keepalive wants, plans the next single hello.
/// A classical hello is small enough to go on as in WireGuard.
fn rest_if_unwanted(connection: &mut Connection, protocol: Protocol, now: Moment) {
    if let Some(keepalive) = connection.persistent_keepalive
        && protocol.is_post_quantum()
        && connection.demand == Demand::None
        && connection.staged.is_empty()
        && connection.path().is_some()
        && connection.live_session(now).is_none()
    {
        let pieces = Layout { protocol, message: Message::Hello }.pieces().max(2);
        let interval = keepalive.max(REST_PER_PIECE * pieces as u32);
        // The last hello went out at least that long ago.
        connection.rest(now + interval - REKEY_TIMEOUT);
    }
}

impl Device {
    /// Rule 7: starts, repeats, renews or gives up the peer's hellos, as the time demands.
    pub(super) fn advance_retries(&mut self, now: Moment, id: PeerId) {
        let Some(state) = self.peers.get_mut(&id) else { return };
        let mut connection = state.peer.connection.lock();
        let mut replaced = None;
        if connection.demand == Demand::Wanted {
            connection.demand = Demand::Running;
            // Each path gets a hello of every pairing.
            let turn = state.unanswered / (1 + state.other_pairings.len() as u32);
            let only_path = connection.is_resting.then_some(turn);
            replaced = state.retries.replace(Box::new(Retries::new(now, only_path)));
            if connection.staged.is_empty() {
                connection.staged.watch_for_next();
            }
        }
        let has_first_packet = connection.staged.take_sighting();
        let can_initiate =
            connection.path().is_some() && state.pairing.is_some() && !state.has_expired;
        drop(connection);
        replaced.iter_mut().for_each(|old| old.close_attempt(&self.data.0));
        let Some(retries) = &mut state.retries else { return };

        if retries.settled && matches!(retries.attempt, Attempt::None) {
            retries.next_attempt_at = now;
        }
        // A hello that a change or a keepalive set off may have failed only because the peer had not
        // been told yet. So the first packet after it does not wait for the timer. A classical peer
        // answers each hello only once, so one that has had a response makes way for a fresh one.
        if has_first_packet
            && matches!(&retries.attempt, Attempt::Open(it) if it.responses_failed > 0)
        {
            retries.close_attempt(&self.data.0);
            retries.next_attempt_at = now;
        }
        if now < retries.next_attempt_at {
            let Attempt::Open(initiation) = &mut retries.attempt else { return };
            let is_due = |at: Option<Moment>| at.is_some_and(|at| at <= now);
            if has_first_packet || is_due(initiation.next_repeat()) {
                // After a stall, one repeat stands for all that were missed.
                while is_due(initiation.next_repeat()) {
                    initiation.repeats = &initiation.repeats[1..];
                }
                initiation.was_repeated_for_cookie = false;
                self.outputs.extend(state.transmit_hello(&self.data.0, now, true));
            } else if is_due(initiation.spread.deadline()) {
                self.outputs.extend(state.transmit_hello(&self.data.0, now, false));
            }
            return;
        }

        if matches!(retries.attempt, Attempt::Open(_)) && !retries.settled {
            state.unanswered = state.unanswered.saturating_add(1);
            state.peer.connection.lock().paths.forget_local_address();
            self.outputs.push_back(Output::Trouble(
                state.peer.key.fingerprint(),
                Trouble::NoAnswer(state.unanswered),
            ));
        }
        if retries.settled || now >= retries.give_up_at {
            let has_failed = !retries.settled;
            if has_failed {
                // Newer packets stay, and get hellos of their own.
                let dropped = state.peer.connection.lock().staged.drop_tried();
                self.data.count_drops(DropReason::NoSession, dropped);
            }
            state.end_retries(&self.data.0);
            if has_failed && can_initiate {
                rest_if_unwanted(&mut state.peer.connection.lock(), state.peer.key.protocol(), now);
            }
            return;
        }
        state.peer.connection.lock().staged.mark_tried();
        if !can_initiate {
            // Getting an endpoint or a key ends this wait.
            retries.close_attempt(&self.data.0);
            retries.next_attempt_at = retries.give_up_at;
        } else {
            retries.next_attempt_at = now + REKEY_TIMEOUT;
            if !matches!(retries.attempt, Attempt::Queued) {
                retries.close_attempt(&self.data.0);
                retries.attempt = Attempt::Queued;
            }
            if !std::mem::replace(&mut state.initiation_queued, true) {
                self.tasks.push_initiation(id);
            }
        }
    }
}
