//! Where a server's worker collects claims, and hands out its keeper's verdicts.
//!
//! It has no timer: a joiner keeps asking, and each request moves things on.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use super::messages::{Answer, Attempt, Pieces, Request, piece_of};
use super::{Challenge, Claim, Hallway, InvitationName, Refusal, Verdict, Welcome};
use crate::Suite;
use crate::time::Moment;

/// The most bytes of claims and welcomes, in all and under one invitation.
const MAX_BYTES: usize = 32 << 20;
const MAX_BYTES_EACH: usize = 2 << 20;
/// A visit that has been silent for so long gives up its room.
const IDLE: Duration = Duration::from_secs(5);
/// After this the keeper is taken to have lost a claim.
const KEEPER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Lobby {
    challenge: Challenge,
    visits: BTreeMap<(InvitationName, Attempt), Visit>,
    /// The room of all visits.
    bytes: usize,
    /// Whose claim the keeper got last, and until when its verdict is waited for.
    turn: Option<((InvitationName, Attempt), Moment)>,
}

struct Visit {
    state: State,
    heard: Moment,
    /// The size of its welcome, which is larger than its claim.
    room: usize,
}

enum State {
    Giving(Pieces),
    Waiting { claim: Vec<u8>, since: Moment },
    Decided(Result<Vec<u8>, Refusal>),
}

impl Lobby {
    /// Follows a change of the doors.
    pub(crate) fn reopen(&mut self, challenge: Challenge, hallway: &Hallway) {
        let is_same = std::mem::replace(&mut self.challenge, challenge) == challenge;
        self.retain(|name, _| is_same && hallway.door(name).is_some());
    }

    /// The datagram that answers a request which has passed the hallway.
    pub(crate) fn answer(
        &mut self,
        now: Moment,
        hallway: &Hallway,
        request: &Request,
        nonce: [u8; 24],
    ) -> Option<Vec<u8>> {
        let door = hallway.door(request.name)?;
        self.take(now, door.suite, request)?.seal(request, &door.answer_key, nonce)
    }

    /// The keeper gets one claim at a time. Invitations take turns, and under each the oldest is first.
    pub(crate) fn next_claim(&mut self, now: Moment) -> Option<Claim> {
        if self.turn.is_some_and(|(_, until)| now < until) {
            return None;
        }
        let last = self.turn.map(|((name, _), _)| (name, [u8::MAX; 16]));
        let after = last.map_or(Bound::Unbounded, Bound::Excluded);
        let visits = self.visits.range((after, Bound::Unbounded)).chain(&self.visits);
        let mut waiting = visits.filter_map(|(&key, visit)| match &visit.state {
            State::Waiting { claim, since } if now < visit.heard + IDLE => {
                Some((key, claim, since))
            }
            _ => None,
        });
        let first = waiting.next()?;
        let rivals = waiting.take_while(|((name, _), ..)| *name == first.0.0);
        let ((name, attempt), body, _) = rivals.chain([first]).min_by_key(|(.., since)| **since)?;
        let claim = Claim { name, attempt, body: body.clone() };
        self.turn = Some(((name, attempt), now + KEEPER_PATIENCE));
        Some(claim)
    }

    pub(crate) fn decide(&mut self, Verdict { name, attempt, welcome }: Verdict) {
        if let Some((_, until)) = self.turn.as_mut().filter(|(key, _)| *key == (name, attempt)) {
            *until = Moment::ZERO;
        }
        if let Some(visit) = self.visits.get_mut(&(name, attempt))
            && matches!(visit.state, State::Waiting { .. })
        {
            visit.state = State::Decided(welcome);
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    fn retain(&mut self, stays: impl Fn(InvitationName, &Visit) -> bool) {
        self.visits.retain(|&(name, _), visit| stays(name, visit));
        self.bytes = self.visits.values().map(|visit| visit.room).sum();
    }

    fn take(&mut self, now: Moment, suite: Suite, request: &Request) -> Option<Answer<'_>> {
        let (key, start) = ((request.name, request.attempt), Answer::Start(self.challenge));
        if request.challenge != self.challenge {
            return Some(start);
        }
        if request.gives.is_some() && !self.visits.contains_key(&key) {
            let room = Welcome::max_len(suite);
            if !self.makes_room(now, request.name, room) {
                return Some(Answer::Wait);
            }
            let state = State::Giving(Pieces::new(Claim::body_len(suite)));
            self.visits.insert(key, Visit { state, heard: now, room });
            self.bytes += room;
        }
        let Some(visit) = self.visits.get_mut(&key) else { return Some(start) };
        visit.heard = now;
        if let Some(data) = &request.gives {
            if let State::Giving(pieces) = &mut visit.state {
                pieces.put(request.piece, data)?;
                if pieces.is_whole() {
                    let claim = std::mem::take(&mut pieces.bytes);
                    visit.state = State::Waiting { claim, since: now };
                }
            }
            return Some(Answer::Stored(request.piece));
        }
        Some(match &visit.state {
            State::Giving(_) => start,
            State::Waiting { .. } => Answer::Wait,
            State::Decided(Err(refusal)) => Answer::Refused(*refusal),
            State::Decided(Ok(welcome)) => Answer::Piece {
                number: request.piece,
                whole_len: welcome.len().try_into().ok()?,
                data: piece_of(welcome, request.piece)?,
            },
        })
    }

    fn makes_room(&mut self, now: Moment, name: InvitationName, room: usize) -> bool {
        self.retain(|_, visit| now < visit.heard + IDLE);
        let own = self.visits.range((name, [0; 16])..=(name, [u8::MAX; 16])).count();
        (own + 1) * room <= MAX_BYTES_EACH && self.bytes + room <= MAX_BYTES
    }
}
