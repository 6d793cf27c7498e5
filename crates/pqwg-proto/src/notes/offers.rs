//! Asking for the peer's Offer, and holding it (rules N1, N2 and N4).

use std::time::Duration;

use super::Offer;
use crate::RekeyAfter;
use crate::session::SessionId;
use crate::time::Moment;

/// Rule N1: when an Offer that wants an answer goes out, in milliseconds.
const SCHEDULE: &[u64] = &[0, 500, 1500, 3500, 7500];

/// Rule N2: a session of this age that has had no Offer is taken never to get one.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Offers {
    held: Option<Offer>,
    /// Sessions made since an Offer last came.
    sessions_without: u8,
    lapses_at: Option<Moment>,
    question: Option<Box<Question>>,
    /// The last question ran out unanswered, so the peer probably sends no notes.
    is_mute: bool,
}

struct Question {
    session: SessionId,
    since: Moment,
    schedule: &'static [u64],
}

impl Offers {
    /// The peer's Offer. Without one it gets no other note.
    pub(crate) fn held(&self) -> Option<Offer> {
        self.held
    }

    /// Rule N4: the smaller of the two periods.
    pub(crate) fn agreed(&self, ours: RekeyAfter) -> RekeyAfter {
        self.held.map_or(ours, |theirs| ours.at_most(theirs.rekey_after))
    }

    pub(crate) fn session_made(&mut self, now: Moment) {
        self.sessions_without = self.sessions_without.saturating_add(1);
        if self.held.is_some() && self.sessions_without >= 2 {
            self.lapses_at.get_or_insert(now + PATIENCE);
        }
    }

    /// Starts to send Offers that want an answer.
    pub(crate) fn ask(&mut self, now: Moment, session: SessionId) {
        let schedule = if self.is_mute { &SCHEDULE[..1] } else { SCHEDULE };
        self.question = Some(Question { session, since: now, schedule }.into());
    }

    pub(crate) fn stop_asking(&mut self, session: SessionId) {
        self.question.take_if(|question| question.session == session);
    }

    pub(crate) fn hold(&mut self, offer: Offer) {
        *self = Self { held: Some(offer), question: self.question.take(), ..Self::default() };
    }

    /// Forgets the Offer, because no session is left.
    pub(crate) fn forget(&mut self) {
        *self = Self { is_mute: self.is_mute, ..Self::default() };
    }

    /// The session on which an Offer is due.
    pub(crate) fn poll(&mut self, now: Moment) -> Option<SessionId> {
        if self.lapses_at.take_if(|at| *at <= now).is_some() {
            self.held = None;
        }
        let is_due = |question: &Question| question.next().is_some_and(|at| at <= now);
        let question = self.question.as_mut().filter(|question| is_due(question))?;
        // After a stall, one Offer stands for all that were missed.
        while is_due(question) {
            question.schedule = &question.schedule[1..];
        }
        let session = question.session;
        if question.schedule.is_empty() {
            (self.question, self.is_mute) = (None, true);
        }
        Some(session)
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.question.as_deref().and_then(Question::next).into_iter().chain(self.lapses_at).min()
    }
}

impl Question {
    fn next(&self) -> Option<Moment> {
        self.schedule.first().map(|&millis| self.since + Duration::from_millis(millis))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(rekey_after: u16) -> Offer {
        Offer { features: Default::default(), rekey_after }
    }

    /// Runs every timer, and returns the milliseconds at which Offers went out.
    fn run(offers: &mut Offers) -> Vec<u128> {
        let step = || offers.deadline().map(|at| offers.poll(at).map(|_| at.as_millis()));
        std::iter::from_fn(step).flatten().collect()
    }

    #[test]
    fn a_peer_that_never_answers_gets_five_offers_and_then_one_a_session() {
        let mut offers = Offers::default();
        for expected in [&[0, 500, 1500, 3500, 7500][..], &[0], &[0]] {
            offers.ask(Moment::ZERO, 1);
            assert_eq!(run(&mut offers), expected);
            offers.forget();
        }
        offers.hold(offer(120));
        offers.ask(Moment::ZERO, 2);
        assert_eq!(run(&mut offers).len(), 5);
    }

    #[test]
    fn an_offer_outlasts_one_session_without_but_not_two() {
        let mut offers = Offers::default();
        offers.hold(offer(120));
        for is_held in [true, false] {
            offers.session_made(Moment::ZERO);
            run(&mut offers);
            assert_eq!(offers.held().is_some(), is_held);
        }
    }

    #[test]
    fn the_peers_period_is_clamped_and_only_ever_shortens_ours() {
        for (ours, theirs, agreed) in
            [(120, 0, 30), (120, 45, 45), (120, 600, 120), (600, 999, 600)]
        {
            let mut offers = Offers::default();
            offers.hold(offer(theirs));
            assert_eq!(offers.agreed(RekeyAfter::from_secs(ours).unwrap()).as_secs(), agreed);
        }
    }
}
