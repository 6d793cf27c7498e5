//! Which path is the current one: what the config says, and rule P1.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use super::backoff::Backoff;
use super::{Detour, Health, PathKind, Paths, Step, Way};
use crate::time::Moment;

/// With a round trip, how long the current path must be quiet before a worse one takes over.
const QUIET: Duration = Duration::from_secs(1);

/// A path that has worked this long before it fails is not held against the next try.
const PROVEN: Duration = Duration::from_secs(60);

impl Paths {
    pub(crate) fn current(&self) -> Option<Way> {
        self.current
    }

    /// Whether the peer has answered on the current path, and has not fallen silent since.
    pub(crate) fn is_answered(&self) -> bool {
        self.heard_at.is_some() && self.health == Health::Fine
    }

    /// The current path, and then the others in the order in which to try them.
    pub(crate) fn all(&self) -> Vec<Way> {
        let mut all: Vec<Way> = Vec::new();
        for &path in self
            .current
            .iter()
            .chain(self.found.as_deref())
            .chain(&self.known)
            .chain(self.spare.as_deref())
        {
            if !all.iter().any(|other| other.is(path)) {
                all.push(path);
            }
        }
        all
    }

    /// Why the current path is not by UDP.
    pub(crate) fn detour(&self) -> Option<Detour> {
        let current = self.current?;
        let has_tried = self.direct.as_ref().is_some_and(|direct| direct.has_announced);
        Some(match current.kind() {
            PathKind::Udp => return None,
            _ if self.known.iter().any(|path| path.kind() == PathKind::Udp) => Detour::NoAnswer,
            PathKind::WebSocket if self.is_known(current) => Detour::NoAddress,
            PathKind::WebSocket => Detour::PeersChoice,
            PathKind::Relay if has_tried => Detour::NoDirectPath,
            PathKind::Relay => Detour::Untried,
        })
    }

    pub(crate) fn is_known(&self, path: Way) -> bool {
        self.known.iter().any(|known| known.is(path))
    }

    pub(crate) fn known(&self) -> &[Way] {
        &self.known
    }

    /// Takes the paths that the config names. Returns whether any is new.
    pub(crate) fn set_known(&mut self, now: Moment, known: Vec<Way>) -> bool {
        let old = std::mem::replace(&mut self.known, known);
        let has_new = self.known.iter().any(|&path| !old.iter().any(|it| it.is(path)));
        let has_relay = self.known.iter().any(|path| path.kind() == PathKind::Relay);
        self.direct = has_relay.then(|| self.direct.take().unwrap_or_default());
        for path in old {
            if !self.is_known(path) {
                self.forget(now, path);
            }
        }
        if has_new {
            self.backoff = Backoff::default();
        }
        let is_untried = has_new && self.heard_at.is_none();
        if self.current.is_none_or(|current| is_untried && self.is_known(current)) {
            self.assign(now, None);
        }
        self.review();
        has_new
    }

    /// Starts afresh on `path`, or else on the first that is known.
    pub(crate) fn assign(&mut self, now: Moment, path: Option<Way>) {
        self.current = path.or(self.known.first().copied());
        (self.since, self.heard_at, self.health) = (now, None, Health::Fine);
        (self.search, self.found) = (None, None);
        self.review();
    }

    /// A path leads nowhere any more.
    pub(crate) fn forget(&mut self, now: Moment, path: Way) {
        self.spare.take_if(|spare| spare.is(path));
        if self.is_current(path) {
            let spare = self.spare.take().filter(|_| self.known.is_empty());
            self.assign(now, spare.map(|it| *it));
        }
    }

    /// Lets the system choose our source address again, in case the old one is why nothing comes back.
    pub(crate) fn forget_local_address(&mut self) {
        if let Some(current) = &mut self.current {
            current.local = None;
        }
    }

    /// Returns whether the change concerns this peer. If so, what failed before counts no more.
    pub(crate) fn network_changed(&mut self, is_rerouted: impl Fn(IpAddr) -> bool) -> bool {
        // Where the other kinds of path lead is not known here, so the default route stands for them.
        let is_concerned = |path: &Way| match path.udp_address() {
            Some(address) => is_rerouted(address.ip()),
            None => {
                is_rerouted(Ipv4Addr::UNSPECIFIED.into())
                    || is_rerouted(Ipv6Addr::UNSPECIFIED.into())
            }
        };
        if let Some(current) = self.current.filter(is_concerned) {
            // A peer that called us may sit behind a NAT, and hear only the address that it called.
            let source = current.local.filter(|_| self.is_known(current));
            self.former_source =
                source.map(|it| Box::new((it, None))).or(self.former_source.take());
            self.forget_local_address();
        } else if !self.known.iter().any(is_concerned) {
            return false;
        }
        self.backoff = Backoff::default();
        true
    }

    /// Sends no more notes, because the peer takes none.
    pub(crate) fn stop(&mut self) {
        (self.search, self.found, self.health) = (None, None, Health::Fine);
        self.direct.iter_mut().for_each(|direct| direct.stop());
    }

    /// The next session starts with a clean slate.
    pub(crate) fn no_session_left(&mut self) {
        self.stop();
        (self.heard_at, self.backoff) = (None, Backoff::default());
    }

    /// Takes a packet if it came just as the last one did, which is all that most packets cost.
    pub(crate) fn heard_again(&mut self, now: Moment, path: Way) -> bool {
        let is_same = self.current == Some(path) && self.is_answered();
        if is_same {
            self.heard_at = Some(now);
        }
        is_same
    }

    /// Rule P1: takes a fresh authenticated packet that is no Probe or Echo, or a handshake.
    pub(crate) fn heard(&mut self, now: Moment, path: Way, rtt: Duration) {
        let is_worse = self.current.is_some_and(|current| path.kind() > current.kind());
        let is_shunned = |&(address, until)| path.udp_address() == Some(address) && now < until;
        if let Some(current) = self
            .current
            .filter(|it| !it.is(path) && self.shunned.as_deref().is_some_and(is_shunned))
        {
            // The peer has not followed yet. It will, once it has missed us there for long enough.
            if now >= self.next_reminder_at {
                self.next_reminder_at = now + QUIET / 2;
                self.ask(Step::Keepalive(current));
            }
        } else if is_worse && self.heard_at.is_some_and(|at| now < at + QUIET + rtt) {
            self.spare = Some(path.into());
        } else {
            self.take(now, path);
        }
    }

    /// Rule P1: an Echo moves nothing by the way that it came, but shows that way to be alive.
    /// It ends no search, since its probe may have taken another path (rule N6).
    pub(crate) fn echo_came(&mut self, now: Moment, path: Way) {
        match self.current.filter(|current| current.is(path)) {
            Some(_) if self.health == Health::Silent => self.heard_at = self.heard_at.map(|_| now),
            Some(current) => self.take(now, current),
            None => {}
        }
    }

    pub(super) fn is_current(&self, path: Way) -> bool {
        self.current.is_some_and(|current| current.is(path))
    }

    /// Makes `path` the current one, having just heard the peer on it.
    pub(super) fn take(&mut self, now: Moment, mut path: Way) {
        // Packets that were on their way when the routes changed must not bring the old source back.
        if let Some((source, until)) = self.former_source.as_deref_mut()
            && path.local == Some(*source)
        {
            if now < *until.get_or_insert(now + QUIET) {
                path.local = None;
            } else {
                self.former_source = None;
            }
        }
        let (old, heard_at) = (self.current.replace(path), self.heard_at.replace(now));
        let is_same = old.is_some_and(|old| old.is(path));
        let changes_kind = old.map_or(PathKind::Udp, Way::kind) != path.kind();
        let is_first_use = heard_at.is_none() && path.kind() != PathKind::Udp;
        if changes_kind || is_first_use || (!is_same && self.is_known(path)) {
            self.ask(Step::Moved);
        }
        if is_same && self.health != Health::Silent {
            return;
        }
        (self.health, self.search, self.found) = (Health::Fine, None, None);
        if let Some(old) = old.filter(|_| changes_kind) {
            if path.kind() < old.kind() {
                self.spare = Some(old.into());
            } else {
                self.fell_back(now, heard_at, path.kind());
            }
        }
        if changes_kind || heard_at.is_none() {
            self.since = now;
        }
        self.review();
    }

    /// Rule P3: the interval starts again only if the path that failed had worked for a minute.
    fn fell_back(&mut self, now: Moment, last_heard_at: Option<Moment>, to: PathKind) {
        if last_heard_at.is_some_and(|at| at < self.since + PROVEN) {
            return self.backoff.relapse(now);
        }
        self.backoff = Backoff::default();
        // By relay there are new addresses to learn. The known ones have only just failed.
        if to != PathKind::Relay {
            self.backoff.wait(now);
        }
    }

    fn review(&mut self) {
        let kind = self.current.map_or(PathKind::Udp, Way::kind);
        self.may_improve = kind == PathKind::Relay || self.known.iter().any(|it| it.kind() < kind);
        self.spare.take_if(|spare| spare.kind() <= kind);
    }

    /// Each kind of step waits at most once.
    pub(super) fn ask(&mut self, step: Step) {
        self.due.retain(|other| std::mem::discriminant(other) != std::mem::discriminant(&step));
        self.due.push(step);
    }
}
