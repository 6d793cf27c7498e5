//! Carries profiles between our keeper and its peers' keepers, without reading them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::{Device, Output};
use crate::data::Sealer;
use crate::notes::Fetch;
use crate::peer::{Batch, PeerId, SharedPeer};
use crate::time::Moment;
use crate::{Edition, Fingerprint, Letter, MAX_OPEN_QUESTIONS, MAX_QUESTION, Now, Reply};

/// The most bytes of answers that followers have yet to pull.
const MAX_HELD: usize = 64 << 20;
/// When that is passed, all answers from this size count as equally large, and from this age as slow.
const LARGE: usize = 512 << 10;
const SLOW: Duration = Duration::from_secs(30);

/// What a server keeps for all of its followers together.
#[derive(Default)]
pub(super) struct Desk {
    /// `None` until the keeper has given any.
    editions: Option<BTreeMap<Fingerprint, Edition>>,
    has_asked_for_editions: bool,
    /// Followers whose questions wait for the keeper, and those that it has. Each is in one at most, once.
    line: VecDeque<PeerId>,
    at_keeper: VecDeque<(Fingerprint, PeerId)>,
    /// The size of each answer, and when it came.
    held: BTreeMap<PeerId, (usize, Moment)>,
    pub(super) held_bytes: usize,
}

impl Desk {
    pub(super) fn edition_of(&self, peer: Fingerprint) -> Option<Edition> {
        self.editions.as_ref()?.get(&peer).copied()
    }

    fn release(&mut self, id: PeerId) {
        self.held_bytes -= self.held.remove(&id).map_or(0, |(len, _)| len);
    }

    /// Rule K5: of the largest answers a slow one, or else the newest, so that those under way can finish.
    fn excess(&self, now: Moment) -> Option<PeerId> {
        let held = (self.held_bytes > MAX_HELD).then_some(&self.held)?;
        let rank = |&(len, at): &(usize, Moment)| (len.min(LARGE).ilog2(), at + SLOW <= now, at);
        held.iter().max_by_key(|(_, answer)| rank(answer)).map(|(&id, _)| id)
    }
}

impl Device {
    /// Takes what the keeper says. Its letters come as [`Output::Letter`].
    pub fn post(&mut self, now: Now, reply: Reply) {
        match reply {
            Reply::Editions(editions) => self.set_editions(now, editions),
            Reply::Answer(follower, answer) => self.take_answer(now, follower, answer),
            Reply::Ask(question) => self.ask_server(now, question),
            Reply::Doors(doors) => self.set_doors(doors),
            Reply::Verdict(verdict) => self.take_verdict(now, verdict),
        }
    }

    fn set_editions(&mut self, now: Now, editions: Vec<(Fingerprint, Edition)>) {
        self.desk.editions = Some(editions.into_iter().collect());
        let followers = self.peers.iter().filter(|(_, state)| {
            let edition = self.desk.edition_of(state.peer.key.fingerprint());
            let connection = state.peer.connection.lock();
            connection.follower.as_ref().is_some_and(|it| it.comparison.ours() != edition)
        });
        let followers: Vec<_> = followers.map(|(&id, _)| id).collect();
        followers.into_iter().for_each(|id| self.run_timers(now, id));
    }

    fn take_answer(&mut self, now: Now, follower: Fingerprint, answer: Vec<u8>) {
        let place = self.desk.at_keeper.iter().position(|&(asker, _)| asker == follower);
        let Some((_, id)) = place.and_then(|it| self.desk.at_keeper.remove(it)) else { return };
        self.desk.release(id);
        let held = self.peers.get(&id).and_then(|state| {
            let mut connection = state.peer.connection.lock();
            let service = &mut connection.follower.as_mut()?.service;
            service.answer_came(now.monotonic, answer);
            Some(service.held_bytes())
        });
        if let Some(len @ 1..) = held {
            self.desk.held.insert(id, (len, now.monotonic));
            self.desk.held_bytes += len;
        }
        while let Some(loser) = self.desk.excess(now.monotonic) {
            self.desk.release(loser);
            if let Some(state) = self.peers.get(&loser) {
                state.peer.connection.lock().follower.iter_mut().for_each(|it| {
                    it.service.drop_answer();
                });
            }
        }
        self.run_timers(now, id);
        self.hand_over_questions();
    }

    fn ask_server(&mut self, now: Now, question: Vec<u8>) {
        let Some(server) = self.server().filter(|_| question.len() <= MAX_QUESTION) else {
            return self.outputs.push_back(Output::Letter(Letter::NoAnswer));
        };
        let number = self.last_question.unwrap_or_else(|| self.entropy.number(now)).wrapping_add(1);
        self.last_question = Some(number);
        if let Some(server) = &mut server.connection.lock().server {
            server.fetch = Some(Fetch::new(now.monotonic, number, question));
        }
        self.run_timers(now, server.id);
    }

    /// The peer that we follow.
    pub(super) fn server(&self) -> Option<Arc<SharedPeer>> {
        self.peers.get(&self.followed?).map(|state| state.peer.clone())
    }

    /// Makes whom we follow agree with a peer's settings. Of several, the latest counts.
    pub(super) fn update_following(&mut self, now: Now, id: PeerId) {
        let Some(state) = self.peers.get(&id) else { return };
        if !state.settings.is_followed {
            return self.stop_following(id);
        }
        let (edition, until) = (state.settings.edition, state.settings.vouches_until);
        let mut connection = state.peer.connection.lock();
        connection.server.get_or_insert_default().hold(edition.unwrap_or(Edition::NONE));
        drop(connection);
        if let Some(former) = self.followed.filter(|&former| former != id) {
            self.stop_following(former);
            self.update_offer(now, former);
            self.run_timers(now, former);
        }
        self.followed = Some(id);
        self.set_vouches_until(now, until);
    }

    /// Call before a peer is removed.
    pub(super) fn forget_profiles(&mut self, id: PeerId) {
        self.stop_following(id);
        self.desk.release(id);
    }

    fn stop_following(&mut self, id: PeerId) {
        let Some(peer) = self.server().filter(|peer| peer.id == id) else { return };
        self.followed = None;
        if peer.connection.lock().server.take().is_some_and(|it| it.fetch.is_some()) {
            self.outputs.push_back(Output::Letter(Letter::NoAnswer));
        }
    }

    /// Sends what is due for a peer that we follow, and that follows us.
    pub(super) fn carry_profiles(&mut self, now: Now, peer: &SharedPeer) {
        if self.followed == Some(peer.id) {
            let mut letters = Vec::new();
            let due = peer.connection.lock().due_for_server(now.monotonic, &mut letters);
            self.send_batch(peer, due);
            self.outputs.extend(letters.into_iter().map(Output::Letter));
            self.watch_server(now.monotonic);
        }
        self.serve(now, peer);
    }

    fn serve(&mut self, now: Now, peer: &SharedPeer) {
        let mut connection = peer.connection.lock();
        let follows = connection.held_edition().is_some();
        let Some(follower) = &mut connection.follower else { return };
        follower.comparison.set_ours(self.desk.edition_of(peer.key.fingerprint()));
        if std::mem::take(&mut follower.has_changed) {
            self.outputs.push_back(Output::Holds(peer.key.fingerprint()));
        }
        if follower.service.joins_line(now.monotonic) {
            self.desk.line.push_back(peer.id);
        }
        let due = connection.due_for_follower(now.monotonic);
        if connection.follower.as_ref().is_some_and(|it| it.service.held_bytes() == 0) {
            self.desk.release(peer.id);
        }
        drop(connection);
        self.send_batch(peer, due);
        if follows
            && self.desk.editions.is_none()
            && !std::mem::replace(&mut self.desk.has_asked_for_editions, true)
        {
            self.outputs.push_back(Output::Letter(Letter::Followed));
        }
        self.hand_over_questions();
    }

    fn hand_over_questions(&mut self) {
        while self.desk.at_keeper.len() < MAX_OPEN_QUESTIONS
            && let Some(id) = self.desk.line.pop_front()
        {
            let Some(peer) = self.peers.get(&id).map(|state| &state.peer) else { continue };
            let mut connection = peer.connection.lock();
            let question = connection.follower.as_mut().and_then(|it| it.service.take_question());
            if let Some(question) = question {
                let asker = peer.key.fingerprint();
                self.desk.at_keeper.push_back((asker, id));
                self.outputs.push_back(Output::Letter(Letter::Question(asker, question)));
            }
        }
    }

    fn send_batch(&mut self, peer: &SharedPeer, batch: Option<Batch>) {
        let Some((notes, permit)) = batch else { return };
        let mut sealer = Sealer::new(&self.data.0, peer, permit);
        let datagrams = notes.iter().flat_map(|note| sealer.seal_parts(note));
        self.outputs.extend(datagrams.map(Output::Transmit));
    }
}
