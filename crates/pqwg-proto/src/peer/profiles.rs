//! Connects the machines that carry profiles to a peer's sessions.

use super::{Connection, Permit};
use crate::notes::{Comparison, Features, Fetch, Note, Service};
use crate::session::SessionId;
use crate::time::Moment;
use crate::{DropReason, Edition, Letter, Standing};

/// After so many, a Holds no longer counts as data, or a server that has stopped publishing would be
/// called for ever.
const MAX_UNANSWERED: u32 = 3;

/// Kept for the peer that we follow.
#[derive(Default)]
pub(crate) struct Server {
    pub(crate) comparison: Comparison,
    pub(crate) fetch: Option<Fetch>,
    /// The session and time of its latest Current. Without one it may not know these notes.
    heard: Option<(SessionId, Moment)>,
    /// Whether the control plane has yet to learn of that, and whether the keeper has.
    is_unread: bool,
    is_news: bool,
    /// Whether our edition has changed, and the server has yet to say what it makes of that.
    awaits_verdict: bool,
    /// Rule K7: until when it must be able to reach us, and the last session that was renewed for that.
    pub(crate) needed_until: Moment,
    renewed: Option<SessionId>,
}

/// Kept for a peer that has ever followed us, so that it cannot shed its limits.
#[derive(Default)]
pub(crate) struct Follower {
    follows: bool,
    pub(crate) comparison: Comparison,
    pub(crate) service: Service,
    /// Whether [`Connection::held_edition`] may have changed since the control plane looked.
    pub(crate) has_changed: bool,
}

/// Plaintexts, and the permit to send them.
pub(crate) type Batch = (Vec<Vec<u8>>, Permit);

impl Server {
    pub(crate) fn hold(&mut self, edition: Edition) {
        self.awaits_verdict |= self.comparison.ours() != Some(edition);
        self.comparison.set_ours(Some(edition));
    }

    pub(crate) fn heard_at(&self) -> Option<Moment> {
        self.heard.map(|(_, at)| at)
    }

    pub(crate) fn standing(&self) -> Standing {
        Standing::of(self.comparison.ours(), self.comparison.theirs())
    }

    pub(super) fn no_session_left(&mut self) {
        self.heard = None;
    }
}

impl Follower {
    pub(crate) fn recalling(held: Edition) -> Box<Self> {
        Box::new(Self { follows: true, comparison: Comparison::recalling(held), ..Self::default() })
    }
}

impl Connection {
    /// `None` unless the peer follows us.
    pub(crate) fn held_edition(&self) -> Option<Edition> {
        let follower = self.follower.as_ref().filter(|it| it.follows)?;
        Some(follower.comparison.theirs().unwrap_or(Edition::NONE))
    }

    /// Rule K1: on each session the server speaks first, though its Offers be lost.
    pub(super) fn compare_anew(&mut self) {
        self.server.iter_mut().for_each(|server| server.comparison.stop_asking());
        self.follower.iter_mut().for_each(|follower| follower.comparison.ask());
    }

    /// Takes the features of the peer's Offer.
    pub(super) fn note_following(&mut self, offered: Features) {
        let follows = offered.has(Features::FOLLOWS);
        if follows || self.follower.is_some() {
            let follower = self.follower.get_or_insert_default();
            follower.has_changed |= std::mem::replace(&mut follower.follows, follows) != follows;
            if follower.comparison.unanswered() == 0 {
                follower.comparison.ask();
            }
        }
    }

    /// A note that its sender's role does not call for is refused.
    pub(super) fn take_profile_note(
        &mut self,
        now: Moment,
        (session, counter): (SessionId, u64),
        note: Note,
    ) -> Result<(), DropReason> {
        match (note, &mut self.server, self.follower.as_mut().filter(|it| it.follows)) {
            (Note::Current(note), Some(server), _) => {
                let is_new = server.heard.replace((session, now)).is_none_or(|it| it.0 != session);
                if server.comparison.take(session, counter, note) || is_new {
                    (server.is_news, server.awaits_verdict) = (true, false);
                }
                // A change that was undone at once may have reached us without ever being named.
                if server.comparison.ours() == Some(note.heard)
                    && std::mem::take(&mut server.awaits_verdict)
                {
                    server.is_news |= note.own != note.heard && note.heard != Edition::NONE;
                }
                server.is_unread = true;
                server.fetch.iter_mut().filter(|_| is_new).for_each(Fetch::hurry);
            }
            (Note::Piece(piece), Some(server), _) => {
                let rtt = self.notes.probes.rtt();
                server.fetch.as_mut().map_or(Ok(()), |fetch| fetch.take(now, rtt, piece))?;
            }
            (Note::Holds(note), _, Some(follower)) => {
                follower.has_changed |= follower.comparison.take(session, counter, note);
            }
            (Note::Question { .. } | Note::Pull { .. }, _, Some(follower))
                if follower.comparison.ours().is_none() => {}
            (Note::Question { number, bytes }, _, Some(follower)) => {
                follower.service.question_came(number, bytes);
            }
            (Note::Pull { question, pieces }, _, Some(follower)) => {
                follower.service.pull_came(question, pieces);
            }
            _ => return Err(DropReason::BadNote),
        }
        Ok(())
    }

    /// What is due for a follower. None of it starts a handshake.
    pub(crate) fn due_for_follower(&mut self, now: Moment) -> Option<Batch> {
        let (rtt, follower) = (self.notes.probes.rtt(), self.follower.as_mut()?);
        let current = follower.comparison.poll(now, rtt).map(|it| Note::Current(it).to_bytes());
        let due: Vec<_> = current.into_iter().chain(follower.service.poll(now)).collect();
        if due.is_empty() {
            return None;
        }
        let may_send = follower.follows && self.notes.holds_offer();
        let permit = if may_send { self.permit_quietly(now, due.len()) } else { None };
        if permit.is_none() {
            self.follower.as_mut()?.comparison.stop_asking();
        }
        Some((due, permit?))
    }

    /// What is due for our server. Appends what the keeper must be told.
    pub(crate) fn due_for_server(
        &mut self,
        now: Moment,
        letters: &mut Vec<Letter>,
    ) -> Option<Batch> {
        if self.renewal().is_some_and(|at| at <= now) {
            self.server.as_mut()?.renewed = self.sessions.current.as_ref().map(|it| it.keys.id);
            self.want_handshake();
        }
        let (rtt, server) = (self.notes.probes.rtt(), self.server.as_mut()?);
        server.is_unread = false;
        let news = server.comparison.theirs().filter(|_| std::mem::take(&mut server.is_news));
        letters.extend(news.map(Letter::News));

        let holds = server.comparison.poll(now, rtt);
        let is_pressing = holds.is_some_and(|it| it.wants_answer)
            && server.comparison.unanswered() <= MAX_UNANSWERED;
        if server.heard.is_none() {
            server.comparison.stop_asking();
        }
        let mut due = Vec::from_iter(holds.map(|it| Note::Holds(it).to_bytes()));
        if let Some((thanks, answer)) =
            server.fetch.take_if(|it| it.is_over(now)).map(Fetch::finish)
        {
            due.push(thanks);
            letters.push(answer.map_or(Letter::NoAnswer, Letter::Answer));
        }
        let request = server.fetch.as_mut().and_then(|fetch| fetch.poll(now, rtt));
        let is_fetching = request.is_some();
        due.extend(request);

        // Rule N2: a Current shows that the server takes these notes, even if its Offer was lost.
        let permit = if due.is_empty() || server.heard.is_none() {
            if is_fetching && self.live_session(now).is_none() {
                self.want_handshake();
            }
            None
        } else if is_fetching || is_pressing {
            // Rule K6: as with data, silence then leads to a handshake.
            self.reserve_within(now, due.len(), 0, None)
        } else {
            self.permit_quietly(now, due.len())
        };
        Some((due, permit?))
    }

    /// Has the server name its edition again.
    pub(crate) fn call_server(&mut self, now: Moment) {
        if self.live_session(now).is_none() {
            self.want_handshake();
        } else if let Some(server) = &mut self.server {
            server.comparison.ask();
        }
    }

    pub(super) fn profile_deadline(&self) -> Option<Moment> {
        let of_server = self.server.as_ref().and_then(|server| {
            let fetch = server.fetch.as_ref().map(Fetch::deadline);
            let unread = server.is_unread.then_some(Moment::ZERO);
            [unread, server.comparison.deadline(), fetch, self.renewal()]
                .into_iter()
                .flatten()
                .min()
        });
        let of_follower = self.follower.as_ref().and_then(|it| {
            let change = it.has_changed.then_some(Moment::ZERO);
            [change, it.comparison.deadline(), it.service.deadline()].into_iter().flatten().min()
        });
        of_server.into_iter().chain(of_follower).min()
    }

    /// When to replace a session with the server that would end while it is still needed.
    fn renewal(&self) -> Option<Moment> {
        let (server, session) = (self.server.as_ref()?, self.sessions.current.as_ref()?);
        let ends_early = session.born + self.period().last_send() < server.needed_until;
        (ends_early && server.renewed != Some(session.keys.id))
            .then(|| session.born + self.period().on_receive())
    }

    fn permit_quietly(&mut self, now: Moment, count: usize) -> Option<Permit> {
        let permit = self.take_counters(now, self.data_via()?, count as u64)?;
        self.authenticated_packet_sent(now);
        Some(permit)
    }
}
