//! Probing paths: for a better one (rule P3), and for any that works when the current one fails.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Context, Health, PathKind, PathProbe, Paths, Step, Way, direct};
use crate::notes::probes;
use crate::time::Moment;

/// Probes of each path in one search.
const TRIES: u8 = 3;

/// Probes this far apart are repeats: those of one round come together, and rounds are 2 s apart.
const REPEAT: std::ops::Range<Duration> = Duration::from_millis(200)..Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// How long the peer's packets cannot draw us back to a path that loses ours.
const SHUN_TIME: Duration = Duration::from_secs(5);

pub(super) struct Search {
    goal: Goal,
    tries_left: u8,
    due_at: Moment,
}

/// Which paths a search probes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Better,
    Current,
    Any,
}

impl Paths {
    pub(crate) fn probe_came(&mut self, now: Moment, path: Way) {
        if let Some((direct, source)) = self.direct.as_mut().zip(path.udp_address()) {
            direct.consider(now, source);
        }
        if !self.is_current(path) {
            return;
        }
        let gap = self.probed_at.replace(now).map(|before| now.saturating_sub(before));
        if gap.is_some_and(|gap| REPEAT.contains(&gap)) {
            self.doubt(now);
        }
    }

    /// Checks that the current path carries our datagrams, if there is another to take.
    pub(crate) fn doubt(&mut self, now: Moment) {
        if now >= self.next_check_at
            && self.search.as_ref().is_none_or(|search| search.goal == Goal::Better)
        {
            self.next_check_at = now + CHECK_INTERVAL;
            if self.all().len() > 1 {
                self.start_search(now, Goal::Current);
            }
        }
    }

    /// Rule P6: only a peer that has a relay here can have addresses probed.
    pub(crate) fn addresses_came(
        &mut self,
        now: Moment,
        wants_answer: bool,
        addresses: impl Iterator<Item = SocketAddr>,
    ) {
        if let Some(direct) = &mut self.direct {
            direct.take_addresses(now, wants_answer, addresses);
        }
    }

    /// Rule P3: data was sent or received.
    pub(crate) fn data_flows(&mut self, now: Moment) {
        if self.may_improve && self.search.is_none() && self.backoff.start_round(now) {
            self.start_search(now, Goal::Better);
            self.ask(Step::Searching);
            let is_relayed = self.current.is_some_and(|path| path.kind() == PathKind::Relay);
            if let Some(direct) = self.direct.as_mut().filter(|_| is_relayed) {
                direct.announce(now, true);
            }
        }
    }

    /// Rule N7: three probes got no answer.
    pub(crate) fn fell_silent(&mut self, now: Moment) {
        if self.all().len() > 1 {
            self.health = Health::Silent;
            self.start_search(now, Goal::Any);
        }
    }

    /// Rule P3: a probe was answered. `leads` must hold at exactly one end of the tunnel.
    pub(crate) fn echoed(&mut self, now: Moment, probe: PathProbe, leads: bool) {
        let PathProbe { path, is_small } = probe;
        let is_better = self.current.is_none_or(|current| path.kind() < current.kind());
        if is_small {
            if is_better && self.found.is_none() {
                self.found = Some(path.into());
                // If both ends chose at once they might choose differently, and swap back and forth.
                let wait = if leads { Duration::ZERO } else { 2 * direct::PROBE_INTERVAL };
                if self.search.as_ref().is_none_or(|search| search.goal == Goal::Better) {
                    self.start_search(now + wait, Goal::Better);
                }
            }
        } else if self.is_current(path) && self.health == Health::Fine {
            self.search.take_if(|search| search.goal == Goal::Current);
        } else if is_better || self.health != Health::Fine {
            let left =
                self.current.filter(|_| self.health == Health::Unheard && !self.is_current(path));
            self.shunned =
                left.and_then(Way::udp_address).map(|left| (left, now + SHUN_TIME).into());
            self.take(now, path);
            (self.health, self.search) = (Health::Fine, None);
            self.ask(Step::Keepalive(path));
        }
    }

    pub(crate) fn poll(&mut self, now: Moment, context: Context) -> Vec<Step> {
        let mut steps = std::mem::take(&mut self.due);
        if let Some(direct) = &mut self.direct {
            direct.poll(now, context, &mut steps);
        }
        let mut search = match self.search.take_if(|search| search.due_at <= now) {
            None => return steps,
            Some(search) if search.tries_left > 0 => search,
            Some(Search { goal: Goal::Current, .. }) => {
                self.health = Health::Unheard;
                Search { goal: Goal::Any, tries_left: TRIES, due_at: now }
            }
            Some(_) => {
                self.found = None;
                return steps;
            }
        };
        let is_wanted = |path: &Way| match search.goal {
            Goal::Better => self.current.is_none_or(|current| path.kind() < current.kind()),
            Goal::Current => self.is_current(*path),
            Goal::Any => true,
        };
        let probe = |path| Step::Probe(PathProbe { path, is_small: false });
        steps.extend(self.all().into_iter().filter(is_wanted).map(probe));
        search.tries_left -= 1;
        search.due_at = now + probes::timeout(context.rtt);
        self.search = Some(search);
        steps
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        if !self.due.is_empty() {
            return Some(Moment::ZERO);
        }
        let direct = self.direct.as_ref().and_then(|direct| direct.deadline());
        self.search.as_ref().map(|search| search.due_at).into_iter().chain(direct).min()
    }

    fn start_search(&mut self, due_at: Moment, goal: Goal) {
        self.search = Some(Search { goal, tries_left: TRIES, due_at });
    }
}
