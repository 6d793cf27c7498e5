//! Rule K7: before a member connects with another, it asks its server whether its profile still holds.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::Device;
use super::retries::Attempt;
use crate::peer::{Demand, PeerId, Server};
use crate::time::{Moment, REKEY_TIMEOUT};
use crate::{Edition, Now};

/// For how long the server's word needs no repeating, and how often it is called at most.
const FRESH: Duration = Duration::from_secs(10);
/// When a call has had no answer for so long, the server may have lost our session.
const REDIAL: Duration = Duration::from_secs(1);
/// How long members wait for a silent server, and for a new profile.
const FOR_SERVER: Duration = Duration::from_secs(3);
const FOR_PROFILE: Duration = Duration::from_secs(30);
/// Each further path to the server is first tried a second later (rule P2). So many are waited for.
const FURTHER_PATHS: usize = 5;
/// Editions that are remembered while we catch up.
const MAX_NAMED: usize = 64;
/// A server counts as away only while we keep trying it, and so not after our own sleep.
/// This is longer than the time between a resting peer's hellos.
const AWAY: Duration = Duration::from_secs(100);

#[derive(Default)]
pub(super) struct Gate {
    heard_at: Option<Moment>,
    called_at: Option<Moment>,
    call: Call,
    /// Since when the server's edition has not been ours, and its latest.
    behind: Option<(Moment, Edition)>,
    /// The latest editions that the server has named, each with the time, and when it last named ours.
    named: VecDeque<(Edition, Moment)>,
    ours_named_at: Option<Moment>,
    /// Whether that has moved since the members below were looked at.
    has_advanced: bool,
    /// Members whose handshakes are held up.
    waiting: BTreeSet<PeerId>,
}

#[derive(Clone, Copy, Default)]
enum Call {
    #[default]
    None,
    Open {
        since: Moment,
        until: Moment,
        has_redialled: bool,
    },
    /// The server is away, and was last tried then.
    Unanswered(Moment),
}

impl Gate {
    pub(super) fn deadline(&self) -> Option<Moment> {
        match self.call {
            Call::Open { since, has_redialled: false, .. } => Some(since + REDIAL),
            Call::Open { until, .. } => Some(until),
            _ if self.waiting.is_empty() => None,
            _ if self.has_advanced => Some(Moment::ZERO),
            _ => Some(self.behind.map_or(Moment::ZERO, |(since, _)| since + FOR_PROFILE)),
        }
    }

    /// While changes follow each other closely, the editions may never agree. So it is enough to hold
    /// one that was current after the member began to wait.
    fn is_open(&self, now: Moment, waiting_since: Option<Moment>) -> bool {
        let has_caught_up = self.ours_named_at > waiting_since && waiting_since.is_some();
        let is_patient = self.behind.is_some_and(|(since, _)| now < since + FOR_PROFILE);
        has_caught_up || !(is_patient || matches!(self.call, Call::Open { .. }))
    }

    /// Returns whether to call the server.
    fn approach(&mut self, now: Moment, paths: usize) -> bool {
        let is_fresh = |at: Option<Moment>| at.is_some_and(|at| now < at + FRESH);
        self.still_trying(now);
        let calls = match self.call {
            Call::None if !is_fresh(self.heard_at) => {
                let further = paths.saturating_sub(1).min(FURTHER_PATHS) as u64;
                let until = now + FOR_SERVER + Duration::from_secs(further);
                self.call = Call::Open { since: now, until, has_redialled: false };
                true
            }
            Call::Unanswered(_) => !is_fresh(self.called_at),
            _ => false,
        };
        self.called_at = calls.then_some(now).or(self.called_at);
        calls
    }

    fn still_trying(&mut self, now: Moment) {
        if let Call::Unanswered(tried) = self.call {
            self.call = if now < tried + AWAY { Call::Unanswered(now) } else { Call::None };
        }
    }

    fn follow(&mut self, now: Moment, server: &Server) {
        let (ours, theirs) = (server.comparison.ours(), server.comparison.theirs());
        if std::mem::replace(&mut self.heard_at, server.heard_at()) < self.heard_at {
            self.call = Call::None;
            self.named.truncate(MAX_NAMED - 1);
            theirs.zip(self.heard_at).inspect(|&named| self.named.push_front(named));
        }
        let named_at = self.named.iter().find(|it| Some(it.0) == ours).map(|it| it.1);
        self.has_advanced |= std::mem::replace(&mut self.ours_named_at, named_at) < named_at;
        let newer = theirs.filter(|_| theirs != ours);
        // A stream of changes must not keep the gate shut, nor one bad profile open for the next.
        let goes_on =
            |&(since, last): &(Moment, Edition)| Some(last) == newer || now < since + FOR_PROFILE;
        let since = self.behind.filter(goes_on).map_or(now, |(since, _)| since);
        self.behind = newer.map(|edition| (since, edition));
    }
}

impl Device {
    /// Whether a handshake with this peer may go on. If not, it is taken up again when the gate opens.
    pub(super) fn passes_gate(&mut self, now: Now, id: PeerId) -> bool {
        let member = self.peers.get(&id).filter(|state| state.settings.is_vouched);
        let Some((member, server)) = member.zip(self.server().filter(|it| it.id != id)) else {
            return true;
        };
        let connection = member.peer.connection.lock();
        // It is in already, and would lose packets if its rekey were held up.
        let is_rekey = connection.live_session(now.monotonic).is_some();
        let until = now.monotonic + connection.period().on_send() + REKEY_TIMEOUT;
        drop(connection);
        let since = member.waiting_since.filter(|&since| now.monotonic < since + FOR_PROFILE);

        let mut connection = server.connection.lock();
        connection.server.iter_mut().for_each(|it| it.needed_until = it.needed_until.max(until));
        drop(connection);
        self.consult_server(now, id);
        let passes = is_rekey || self.gate.is_open(now.monotonic, since);
        if let Some(member) = self.peers.get_mut(&id).filter(|_| !passes) {
            member.waiting_since = since.or(Some(now.monotonic));
            self.gate.waiting.insert(id);
        }
        passes
    }

    /// Rule K8: a member that is cut off never comes to the gate, but only the server can let it in again.
    pub(super) fn consult_if_unvouched(&mut self, now: Now, id: PeerId) {
        let state = self.peers.get(&id).filter(|state| state.is_unvouched);
        if state.is_some_and(|state| state.peer.connection.lock().demand == Demand::Wanted) {
            self.consult_server(now, id);
        }
    }

    /// Calls the server about a member, unless that was done just now.
    pub(super) fn consult_server(&mut self, now: Now, member: PeerId) {
        let Some(server) = self.server().filter(|server| server.id != member) else { return };
        let mut connection = server.connection.lock();
        if self.gate.approach(now.monotonic, connection.paths.all().len()) {
            connection.call_server(now.monotonic);
        }
        drop(connection);
        self.run_timers(now, server.id);
    }

    /// Tells the gate what the server has said.
    pub(super) fn watch_server(&mut self, now: Moment) {
        let Some(state) = self.followed.and_then(|id| self.peers.get(&id)) else { return };
        if state.retries.is_some() {
            self.gate.still_trying(now);
        }
        if let Some(server) = &state.peer.connection.lock().server {
            self.gate.follow(now, server);
        }
    }

    /// Only [`Self::poll`] calls this, so that a new edition lets nobody in before the rest of its
    /// change has been made.
    pub(super) fn run_gate(&mut self, now: Now) {
        match self.gate.call {
            Call::Open { since, until, has_redialled: false } => {
                self.gate.call = Call::Open { since, until, has_redialled: true };
                let Some(server) = self.server() else { return };
                let mut connection = server.connection.lock();
                if connection.live_session(now.monotonic).is_none_or(|it| it.born < since) {
                    connection.want_handshake();
                }
                drop(connection);
                self.run_timers(now, server.id);
            }
            Call::Open { since, .. } => self.gate.call = Call::Unanswered(since),
            _ => {
                self.gate.has_advanced = false;
                for id in std::mem::take(&mut self.gate.waiting) {
                    self.resume_handshakes(now, id);
                }
            }
        }
    }

    fn resume_handshakes(&mut self, now: Now, id: PeerId) {
        let Some(state) = self.peers.get_mut(&id) else { return };
        if state.retries.as_ref().is_some_and(|it| matches!(it.attempt, Attempt::Queued))
            && !std::mem::replace(&mut state.initiation_queued, true)
        {
            self.tasks.push_initiation(id);
        }
        // An older hello has been given up.
        let held = state.held_answer.take().filter(|it| now.monotonic < it.since + REKEY_TIMEOUT);
        if let Some(held) = held {
            let sent = self.send_answer(now, &held.ticket, held.origin, Ok(held.answer));
            self.count(sent);
        }
    }
}
