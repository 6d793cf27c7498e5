//! Agreeing on the session whose key both ends export (rules X1 to X4).
//!
//! After crossed handshakes the two ends may each send on another session, so one of them leads.

use std::time::Duration;

use crate::Now;
use crate::session::SessionId;
use crate::time::{Moment, Timestamp};

const UNTIL_ANSWERED: Duration = Duration::from_secs(1);
/// The repeats bring back a follower that has lost track.
const ONCE_ANSWERED: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Adoption {
    proposal: Option<Box<Proposal>>,
    last_timestamp: Timestamp,
    /// The highest timestamp taken on each session that is still held.
    taken: Vec<(SessionId, Timestamp)>,
    agreed: Option<SessionId>,
    is_unpublished: bool,
}

/// The leader's current session.
struct Proposal {
    session: SessionId,
    sent_at: Option<Moment>,
    is_answered: bool,
}

impl Adoption {
    /// Rule X2: the timestamp of an Adopt that is due on the leader's `current` session.
    pub(crate) fn poll(&mut self, now: Now, current: Option<SessionId>) -> Option<Timestamp> {
        if self.proposal.as_ref().map(|proposal| proposal.session) != current {
            self.last_timestamp = self.last_timestamp.next(now.unix);
            self.proposal = current
                .map(|session| Proposal { session, sent_at: None, is_answered: false }.into());
        }
        let proposal = self.proposal.as_mut().filter(|it| it.due_at() <= now.monotonic)?;
        proposal.sent_at = Some(now.monotonic);
        Some(self.last_timestamp)
    }

    /// Rule X3: the follower takes an Adopt. Returns whether to answer.
    pub(crate) fn adopt_came(
        &mut self,
        session: SessionId,
        timestamp: Timestamp,
        is_held: impl Fn(SessionId) -> bool,
    ) -> bool {
        self.taken.retain(|&(session, _)| is_held(session));
        if self.taken.iter().any(|&(_, taken)| timestamp < taken) {
            return false;
        }
        self.taken.retain(|&(other, _)| other != session);
        self.taken.push((session, timestamp));
        self.agree(session);
        true
    }

    /// Rule X4: the leader takes the answer.
    pub(crate) fn adopted_came(&mut self, session: SessionId, current: Option<SessionId>) {
        let is_current = |it: &&mut Proposal| it.session == session && current == Some(session);
        if let Some(proposal) = self.proposal.as_deref_mut().filter(is_current) {
            proposal.is_answered = true;
            self.agree(session);
        }
    }

    /// The session whose key is to be published now.
    pub(crate) fn take_agreed(&mut self) -> Option<SessionId> {
        self.agreed.filter(|_| std::mem::take(&mut self.is_unpublished))
    }

    /// Makes the next key count as new, whatever was published before.
    pub(crate) fn forget_agreement(&mut self) {
        (self.proposal, self.agreed, self.is_unpublished) = (None, None, false);
    }

    /// `current` is as for [`Self::poll`].
    pub(crate) fn deadline(&self, current: Option<SessionId>) -> Option<Moment> {
        match &self.proposal {
            _ if self.is_unpublished => Some(Moment::ZERO),
            Some(proposal) if current == Some(proposal.session) => Some(proposal.due_at()),
            _ => current.map(|_| Moment::ZERO),
        }
    }

    /// Rule X1: each session has a key of its own, so an equal key means the same session.
    fn agree(&mut self, session: SessionId) {
        self.is_unpublished |= self.agreed.replace(session) != Some(session);
    }
}

impl Proposal {
    fn due_at(&self) -> Moment {
        let interval = if self.is_answered { ONCE_ANSWERED } else { UNTIL_ANSWERED };
        self.sent_at.map_or(Moment::ZERO, |at| at + interval)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(monotonic: Moment) -> Now {
        Now { monotonic, unix: Duration::from_secs(1000) }
    }

    #[test]
    fn the_leader_asks_every_second_and_after_an_answer_every_ten() {
        let mut leader = Adoption::default();
        let mut sent = Vec::new();
        for round in 0..5 {
            let now = leader.deadline(Some(1)).unwrap();
            sent.push((now.as_secs(), leader.poll(at(now), Some(1)).unwrap()));
            if round >= 2 {
                leader.adopted_came(1, Some(1));
            }
            assert_eq!(leader.take_agreed(), (round == 2).then_some(1));
        }
        assert_eq!(sent, [0, 1, 2, 12, 22].map(|second| (second, sent[0].1)));
        assert!(leader.poll(at(Moment::from_secs(22)), Some(2)).unwrap() > sent[0].1);
    }

    #[test]
    fn an_answer_counts_only_on_the_leaders_current_session() {
        let mut leader = Adoption::default();
        leader.poll(at(Moment::ZERO), Some(1));
        for (session, current) in [(1, Some(2)), (2, Some(2)), (1, None)] {
            leader.adopted_came(session, current);
            assert_eq!(leader.take_agreed(), None);
        }
    }

    #[test]
    fn a_lower_timestamp_is_ignored_while_the_session_of_the_higher_one_is_held() {
        let (mut follower, stamp) = (Adoption::default(), |byte| Timestamp([byte; 12]));
        for (session, timestamp, held, is_answered, published) in [
            (2, 5, [1, 2], true, Some(2)),
            (1, 4, [1, 2], false, None),
            (2, 5, [1, 2], true, None),
            (3, 1, [2, 3], false, None),
            (3, 1, [3, 4], true, Some(3)),
        ] {
            let answers = follower.adopt_came(session, stamp(timestamp), |it| held.contains(&it));
            assert_eq!((answers, follower.take_agreed()), (is_answered, published));
        }
    }
}
