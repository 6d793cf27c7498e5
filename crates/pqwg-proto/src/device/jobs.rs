//! Public-key work, as pure jobs that any thread may run and that may come back in any order.

use std::sync::Arc;
use std::time::Duration;

use super::Device;
use super::queue::Task;
use super::responder::{self, Origin, Rejection};
use crate::crypto::{Refused, Secret};
use crate::handshake::{Answer, Claim, Completion, Initiator, Pairing, Unfinished};
use crate::keys::Identity;
use crate::paths::Way;
use crate::peer::{PeerId, SpentTimestamps};
use crate::time::Timestamp;
use crate::wire::{Header, Index};
use crate::{DropReason, Now};

/// Covers the frames of the key schedule and X25519. The KEMs scrub their own, which are deeper.
const SCRUBBED_STACK: usize = 32 << 10;

/// One part of a handshake, which takes some tens to hundreds of microseconds.
#[must_use = "run it, and give the outcome to `Device::complete`"]
pub struct Job(pub(super) Box<Work>);

/// What a [`Job`] computed.
#[must_use = "give it to `Device::complete`"]
pub struct Outcome(Box<Done>);

/// Whose handshake a job belongs to, and under which keys and index of ours.
#[derive(Clone)]
pub(super) struct Ticket {
    pub(super) peer: PeerId,
    pub(super) pairing: Arc<Pairing>,
    pub(super) index: Index,
}

pub(super) enum Work {
    Initiate {
        ticket: Ticket,
        timestamp: Timestamp,
        r: Secret,
    },
    Identify {
        origin: Origin,
        identity: Arc<Identity>,
        body: Vec<u8>,
    },
    Answer {
        ticket: Ticket,
        origin: Origin,
        claim: Box<Claim>,
        /// With the time on our clock, unless any timestamp will do.
        spent: Option<(SpentTimestamps, Duration)>,
        has_expired: bool,
        r: Secret,
    },
    Finish {
        ticket: Ticket,
        initiator: Arc<Initiator>,
        header: Header,
        from: Way,
        body: Vec<u8>,
    },
}

enum Done {
    Initiated(Ticket, Result<(Arc<Initiator>, Vec<u8>), Refused>),
    Identified(Origin, Arc<Identity>, Result<Box<Claim>, Refused>),
    Answered(Ticket, Origin, Result<(Timestamp, Answer), Rejection>),
    Finished(Ticket, Header, Way, Result<Completion, Unfinished>),
}

impl Job {
    /// Does the work.
    pub fn run(self) -> Outcome {
        let outcome = self.compute();
        // Rule 9: `r`, coins and shared secrets wiped themselves when dropped. But hashing and
        // moving leave copies behind, which an idle thread would keep for good.
        zeroize::zeroize_stack::<SCRUBBED_STACK>();
        outcome
    }

    #[inline(never)]
    fn compute(self) -> Outcome {
        // Secrets are used where they lie: moving them out of the box would leave an unwiped copy in it.
        let mut work = self.0;
        Outcome(Box::new(match &mut *work {
            Work::Initiate { ticket, timestamp, r } => {
                let started = Initiator::start(&ticket.pairing, ticket.index, *timestamp, r);
                Done::Initiated(
                    ticket.clone(),
                    started.map(|(initiator, body)| (Arc::new(initiator), body)),
                )
            }
            Work::Identify { origin, identity, body } => {
                let claim = Claim::read(identity, origin.header.sender, std::mem::take(body));
                Done::Identified(*origin, identity.clone(), claim.map(Box::new))
            }
            Work::Answer { ticket, origin, claim, spent, has_expired, r } => Done::Answered(
                ticket.clone(),
                *origin,
                responder::answer(ticket, claim, spent.as_ref(), *has_expired, r),
            ),
            Work::Finish { ticket, initiator, header, from, body } => Done::Finished(
                ticket.clone(),
                *header,
                *from,
                initiator.finish(&ticket.pairing, header.sender, body),
            ),
        }))
    }
}

impl Device {
    /// The next job, if any waits. The time that jobs wait for this call is the measure of load.
    pub fn poll_job(&mut self, now: Now) -> Option<Job> {
        loop {
            let work = match self.tasks.pop()? {
                Task::Initiate(peer) => Ok(self.initiate_job(now, peer)),
                Task::Identify(origin, body) => self.identify_job(now.monotonic, origin, body),
                Task::Answer(origin, identity, claim) => {
                    self.answer_job(now, origin, &identity, claim).map(Some)
                }
                Task::Finish { peer, header, from, body } => {
                    self.finish_job(peer, header, from, body).map(Some)
                }
            };
            match work {
                Ok(Some(work)) => return Some(Job(Box::new(work))),
                other => self.count(other.map(drop)),
            }
        }
    }

    /// Takes a job's outcome, and discards it if the keys or the handshake have changed since.
    pub fn complete(&mut self, now: Now, outcome: Outcome) {
        self.follow_clock(now);
        let result = match *outcome.0 {
            Done::Initiated(ticket, started) => self.send_hello(now, &ticket, started),
            Done::Identified(origin, identity, claim) => claim
                .map(|claim| self.tasks.push_under_way(Task::Answer(origin, identity, claim)))
                .map_err(|_| DropReason::BadHandshake),
            Done::Answered(ticket, origin, answer) => {
                self.send_answer(now, &ticket, origin, answer)
            }
            Done::Finished(ticket, header, from, completion) => {
                self.establish(now, &ticket, header, from, completion)
            }
        };
        self.count(result);
    }

    /// Runs every waiting job on this thread, for callers without a pool.
    pub fn run_jobs(&mut self, now: Now) {
        while let Some(job) = self.poll_job(now) {
            self.complete(now, job.run());
        }
    }
}
