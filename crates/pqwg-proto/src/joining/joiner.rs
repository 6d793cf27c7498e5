//! The invited machine's side.

use std::collections::BTreeSet;
use std::time::Duration;

use super::messages::{self, ANSWER, Answer, Attempt, PIECE_LEN, Pieces, Request, piece_of};
use super::{Challenge, Claim, Door, Invitation, Refusal, Welcome};
use crate::entropy::Entropy;
use crate::time::Moment;
use crate::{KeyError, Now, PrivateKey, PublicKey};

/// Requests that are sent together.
const BATCH: usize = 32;
/// The range of how long a batch may go unanswered.
const MIN_PATIENCE: Duration = Duration::from_millis(200);
const MAX_PATIENCE: Duration = Duration::from_secs(1);
/// The range of the pause after a Wait.
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(500);
const CALL_EVERY: Duration = Duration::from_millis(250);
/// After this the endpoint that answered is no longer relied on.
const SILENCE: Duration = Duration::from_secs(3);
/// A round can mix the pieces of two welcomes, so one that fails is not yet a forgery.
const MAX_BAD_WELCOMES: u8 = 3;

/// Has a server admit a key, and learns the server's.
///
/// After [`Self::receive`], and at [`Self::deadline`], call [`Self::poll`]. It never gives up by
/// itself: the caller decides how long it may take.
pub struct Joiner {
    invitation: Invitation,
    door: Door,
    own: PublicKey,
    entropy: Entropy,
    attempt: Attempt,
    counter: u32,

    route: Route,
    round: Round,
    /// The pieces of the latest batch that have had no answer.
    unanswered: BTreeSet<u16>,
    due: Moment,
    patience: Duration,
    pause: Duration,
    bad_welcomes: u8,
}

enum Route {
    Searching { since: Moment },
    Found { endpoint: usize, heard: Moment },
}

#[derive(Default)]
struct Round {
    /// Answers to requests before this one are stale.
    first_counter: u32,
    challenge: Challenge,
    claim: Vec<u8>,
    /// Its pieces that the server has yet to store.
    to_give: BTreeSet<u16>,
    welcome: Option<Pieces>,
}

/// How far a [`Joiner`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// No endpoint answers yet, or any more.
    Calling,
    /// It sends its key to this endpoint, by its place in the invitation.
    Giving(usize),
    /// The server has the key, and has yet to decide.
    Waiting,
    /// The key is admitted, and the server's is coming.
    Fetching,
}

/// Why a [`Joiner`] has ended without a welcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Failure {
    #[error(transparent)]
    Refused(Refusal),
    #[error(
        "whoever answers has the invitation, but is not the server that made it; have it withdrawn"
    )]
    Impostor,
}

impl Joiner {
    /// `key` must be stored already: once it is admitted, the invitation works for no other.
    /// `entropy` should return fresh bytes from the system's generator.
    pub fn new(
        now: Now,
        invitation: &Invitation,
        key: &PrivateKey,
        entropy: impl FnMut() -> [u8; 32] + Send + 'static,
    ) -> Result<Self, KeyError> {
        let mut entropy = Entropy::new(Box::new(entropy));
        entropy.add_secret(key.as_bytes());
        Ok(Self {
            invitation: invitation.clone(),
            door: Door::new(&invitation.secret, invitation.suite(), invitation.expires()),
            own: key.public_key(invitation.suite())?,
            attempt: entropy.keyed(now),
            entropy,
            counter: 0,
            route: Route::Searching { since: now.monotonic },
            round: Round::default(),
            unanswered: BTreeSet::new(),
            due: now.monotonic,
            patience: MIN_PATIENCE,
            pause: MIN_PAUSE,
            bad_welcomes: 0,
        })
    }

    /// The datagrams to send now, each with its endpoint's place in the invitation.
    pub fn poll(&mut self, now: Now) -> Vec<(usize, Vec<u8>)> {
        let time = now.monotonic;
        if time < self.due {
            return Vec::new();
        }
        if matches!(self.route, Route::Found { heard, .. } if time >= heard + SILENCE) {
            self.route = Route::Searching { since: time };
        }
        let wanted: Vec<_> = match (&self.round.welcome, &self.round.to_give) {
            (Some(welcome), _) => welcome.missing().take(BATCH).collect(),
            (None, to_give) if to_give.is_empty() => vec![0],
            (None, to_give) => to_give.iter().copied().take(BATCH).collect(),
        };
        let requests: Vec<_> = match self.route {
            // Rule J3.
            Route::Searching { since } => {
                self.due = time + CALL_EVERY;
                let (all, seconds) =
                    (0..self.invitation.endpoints().len(), (time - since).as_secs());
                let endpoints = all.filter(|&endpoint| endpoint as u64 <= seconds);
                endpoints.zip(wanted.into_iter().take(1).cycle()).collect()
            }
            Route::Found { endpoint, .. } => {
                let factor = if self.unanswered.is_empty() { 0.5 } else { 1.5 };
                self.patience = self.patience.mul_f32(factor).clamp(MIN_PATIENCE, MAX_PATIENCE);
                self.due = time + self.patience;
                wanted.into_iter().map(|piece| (endpoint, piece)).collect()
            }
        };
        self.unanswered = requests.iter().map(|&(_, piece)| piece).collect();
        let sealed = |(endpoint, piece)| Some((endpoint, self.request(now, piece)?));
        requests.into_iter().filter_map(sealed).collect()
    }

    /// When, on the monotonic clock, [`Self::poll`] next has something to send.
    pub fn deadline(&self) -> Duration {
        self.due
    }

    /// Takes a datagram from an endpoint. Gives the outcome, if that was the last one needed.
    pub fn receive(
        &mut self,
        now: Now,
        endpoint: usize,
        datagram: &[u8],
    ) -> Option<Result<Welcome, Failure>> {
        datagram.first().filter(|&&kind| kind == ANSWER)?;
        let (time, plain) = (now.monotonic, messages::open(&self.door.answer_key, datagram)?);
        let (attempt, counter, answer) = Answer::read(&plain)?;
        if attempt != self.attempt || counter < self.round.first_counter {
            return None;
        }
        self.route = match self.route {
            Route::Found { endpoint, .. } => Route::Found { endpoint, heard: time },
            Route::Searching { .. } => Route::Found { endpoint, heard: time },
        };
        let piece = match answer {
            Answer::Refused(refusal) => return Some(Err(Failure::Refused(refusal))),
            Answer::Start(challenge) => {
                self.start_round(time, challenge);
                return None;
            }
            Answer::Wait => {
                if !std::mem::take(&mut self.unanswered).is_empty() {
                    (self.due, self.pause) = (time + self.pause, (self.pause * 2).min(MAX_PAUSE));
                }
                return None;
            }
            Answer::Stored(piece) => self.round.to_give.take(&piece)?,
            Answer::Piece { number, whole_len, data } => {
                let len = usize::try_from(whole_len).ok()?;
                let len = len.min(Welcome::max_len(self.invitation.suite()));
                let welcome = self.round.welcome.get_or_insert_with(|| Pieces::new(len));
                welcome.put(number, data);
                if welcome.is_whole() {
                    return self.finish(time);
                }
                number
            }
        };
        if self.unanswered.remove(&piece) {
            self.due = if self.unanswered.is_empty() { time } else { time + self.patience };
        }
        None
    }

    /// How far it has come.
    pub fn stage(&self) -> Stage {
        match self.route {
            Route::Searching { .. } => Stage::Calling,
            Route::Found { .. } if self.round.welcome.is_some() => Stage::Fetching,
            Route::Found { .. } if self.round.to_give.is_empty() => Stage::Waiting,
            Route::Found { endpoint, .. } => Stage::Giving(endpoint),
        }
    }

    fn start_round(&mut self, now: Moment, challenge: Challenge) {
        let claim = Claim::body(&self.invitation.secret, challenge, &self.attempt, &self.own);
        let to_give = (0..).take(claim.len().div_ceil(PIECE_LEN)).collect();
        self.round =
            Round { first_counter: self.counter, challenge, claim, to_give, welcome: None };
        self.unanswered.clear();
        self.due = now;
    }

    fn finish(&mut self, now: Moment) -> Option<Result<Welcome, Failure>> {
        let bytes = self.round.welcome.take()?.bytes;
        let welcome = Welcome::check(&bytes, &self.invitation, &self.attempt, &self.own);
        self.bad_welcomes = self.bad_welcomes.saturating_add(welcome.is_none().into());
        if welcome.is_none() && self.bad_welcomes < MAX_BAD_WELCOMES {
            self.start_round(now, self.round.challenge);
            return None;
        }
        Some(welcome.ok_or(Failure::Impostor))
    }

    fn request(&mut self, now: Now, piece: u16) -> Option<Vec<u8>> {
        let Round { challenge, claim, to_give, welcome, .. } = &self.round;
        let gives = piece_of(claim, piece).filter(|_| welcome.is_none() && !to_give.is_empty());
        let request = Request {
            name: self.door.name,
            attempt: self.attempt,
            counter: self.counter,
            challenge: *challenge,
            piece,
            gives: gives.map(Vec::from),
        };
        self.counter = self.counter.checked_add(1)?;
        request.seal(&self.door.request_key, self.entropy.keyed(now))
    }
}
