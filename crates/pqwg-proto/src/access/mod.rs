//! Limits what a peer may open through us.
//!
//! A packet from the peer passes if a rule allows it, or if it belongs to a flow that our side opened.
//! The rules are asked for every packet, so a flow ends as soon as its rule goes. Who opened a flow is
//! noted for a peer without rules too, because by the time of its first rule that can no longer be seen.

mod denial;
mod flows;
mod fragments;
mod group;
mod internet;
mod limit;
mod packet;
mod rule;
mod table;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

pub use denial::Denial;
pub use group::{Group, GroupName, Policy};
pub use limit::{Destination, MayReach};
pub use rule::{Reach, ReachError};

use self::denial::Cause;
use self::flows::Flows;
use self::fragments::Fragments;
use self::packet::{Direction, Flow, Packet, Segment};
use crate::ip::IpPacket;
use crate::time::Moment;

/// Per peer. A question goes where no rule allows, so the peer must not make a flood of them.
const QUESTIONS_PER_SECOND: u16 = 100;
/// Per peer, so that one which keeps trying leaves the others theirs.
const REFUSALS_PER_SECOND: u16 = 50;

/// One peer's rules and flows.
pub(crate) struct Filter {
    rules: Rules,
    flows: Flows,
    fragments: Fragments,
    /// For each direction, the latest flow that passed and in which second. It spares a stream the tables.
    passed: [Option<(Flow, u64)>; 2],
    questions: Tally,
    refusals: Tally,
    pub(crate) denials: u64,
    pub(crate) last_denial: Option<Denial>,
}

/// What becomes of a packet from the peer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Pass,
    Deny,
    /// Deny it, and deliver this empty segment instead. If our side has that connection it answers,
    /// and so lets in what the peer sends again.
    Ask(Vec<u8>),
}

/// How often something was done in the latest second.
#[derive(Default)]
struct Tally {
    second: u64,
    count: u16,
}

impl Tally {
    /// What `make` gives, unless it has given `most` in this second.
    fn ration<T>(&mut self, now: Moment, most: u16, make: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.second != now.as_secs() {
            *self = Self { second: now.as_secs(), count: 0 };
        }
        (self.count < most).then(make).flatten().inspect(|_| self.count += 1)
    }
}

/// `None` allows everything.
struct Rules(Option<MayReach>);

impl Rules {
    fn allow(&self, flow: &Flow) -> bool {
        self.0.as_ref().is_none_or(|rules| rules.allows(flow))
    }
}

impl Filter {
    /// A filter without rules, for a peer whose packets have all come here since `since`.
    pub(crate) fn new(since: Moment) -> Self {
        Self {
            rules: Rules(None),
            flows: Flows::new(since),
            fragments: Fragments::default(),
            passed: [None; 2],
            questions: Tally::default(),
            refusals: Tally::default(),
            denials: 0,
            last_denial: None,
        }
    }

    pub(crate) fn set_rules(&mut self, rules: Option<&MayReach>) {
        if self.rules.0.as_ref() != rules {
            self.rules = Rules(rules.cloned());
            self.flows.rules_changed();
            (self.passed, self.fragments) = Default::default();
            if rules.is_none() {
                (self.denials, self.last_denial) = (0, None);
            }
        }
    }

    /// Judges a packet from the peer. `is_peers` tells the peer's own addresses.
    pub(crate) fn receives(
        &mut self,
        now: Moment,
        packet: &[u8],
        is_peers: impl FnOnce(IpAddr) -> bool,
    ) -> Verdict {
        let Err(cause) = self.judge(now, packet, is_peers) else { return Verdict::Pass };
        if self.rules.0.is_none() {
            if matches!(cause, Cause::Options | Cause::ExtensionHeader) {
                self.flows.missed_a_call(now);
            }
            return Verdict::Pass;
        }
        self.denials += 1;
        self.last_denial =
            IpPacket::parse(packet).ok().map(|ip| Denial { destination: ip.destination, cause });
        match cause {
            Cause::NoRule(flow) if self.flows.may_be_our_connection(now, flow, &self.rules) => {
                self.question(now, packet).map_or(Verdict::Deny, Verdict::Ask)
            }
            _ => Verdict::Deny,
        }
    }

    /// The error that `make` gives about the packet just denied, if the peer is to be told.
    pub(crate) fn refusal<T>(
        &mut self,
        now: Moment,
        make: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        // A packet that could be read in two ways may itself be an error.
        self.last_denial.filter(|denial| matches!(denial.cause, Cause::NoRule(_)))?;
        self.refusals.ration(now, REFUSALS_PER_SECOND, make)
    }

    /// Notes a packet for the peer. Returns false if it answers what the peer may not send.
    pub(crate) fn sends(&mut self, now: Moment, packet: &[u8]) -> bool {
        let packet = Packet::read(packet).ok().filter(|packet| !packet.is_continuation());
        let segment = packet.and_then(|packet| packet.segment(Direction::ToPeer).ok());
        segment.is_none_or(|segment| self.passes(now, &segment, Direction::ToPeer))
    }

    fn judge(
        &mut self,
        now: Moment,
        packet: &[u8],
        is_peers: impl FnOnce(IpAddr) -> bool,
    ) -> Result<(), Cause> {
        let packet = Packet::read(packet)?;
        if !packet.is_continuation() {
            let segment = packet.segment(Direction::FromPeer)?;
            let is_about_allowed_flow = segment.quoted.is_some_and(|flow| {
                (self.flows.is_ours(now, flow) || self.rules.allow(&flow)) && is_peers(flow.far)
            });
            if !is_about_allowed_flow && !self.passes(now, &segment, Direction::FromPeer) {
                return Err(Cause::NoRule(segment.flow));
            }
        }
        let fragment = packet.fragment.filter(|_| self.rules.0.is_some());
        fragment.map_or(Ok(()), |fragment| self.fragments.admit(now, &packet, fragment))
    }

    fn passes(&mut self, now: Moment, segment: &Segment, direction: Direction) -> bool {
        let this = Some((segment.flow, now.as_secs()));
        if !segment.is_plain() {
            self.passed = [None; 2];
        } else if self.passed[direction as usize] == this {
            return true;
        }
        let passes = match direction {
            Direction::FromPeer => self.flows.receives(now, segment, &self.rules),
            Direction::ToPeer => self.flows.sends(now, segment, &self.rules),
        };
        if passes && segment.is_plain() {
            self.passed[direction as usize] = this;
        }
        passes
    }

    fn question(&mut self, now: Moment, packet: &[u8]) -> Option<Vec<u8>> {
        self.questions
            .ration(now, QUESTIONS_PER_SECOND, || Packet::read(packet).ok()?.tcp_keepalive())
    }
}
