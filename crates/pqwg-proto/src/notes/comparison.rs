//! Rules K1 and K2: a server and its follower tell each other their editions, until each knows the other's.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::probes;
use crate::Edition;
use crate::session::SessionId;
use crate::time::Moment;

const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// How the profile that a follower holds compares with its server's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is the latest.
    Current,
    /// There is a later one.
    Behind,
    /// The server's edition is not known.
    Unknown,
}

/// The body of a Current or Holds note.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Statement {
    pub(crate) wants_answer: bool,
    pub(crate) own: Edition,
    /// The receiver's, as the sender last heard it.
    pub(crate) heard: Edition,
    /// The sender's round, and the receiver's as last heard.
    pub(crate) round: u16,
    pub(crate) heard_round: u16,
}

/// Both ends run the same machine: ours is the current edition at a server, and the held one at a follower.
#[derive(Default)]
pub(crate) struct Comparison {
    ours: Option<Edition>,
    theirs: Option<Edition>,
    /// The session and counter of the note that said so.
    latest: Option<(SessionId, u64)>,
    /// When a note that wants an answer is next due, and how many have gone unanswered.
    asking: Option<(Moment, u32)>,
    /// Rises each time that we begin to ask, so that a late note is not taken for the answer.
    round: u16,
    their_round: u16,
    owes_answer: bool,
}

impl Comparison {
    pub(crate) fn recalling(theirs: Edition) -> Self {
        Self { theirs: Some(theirs), ..Self::default() }
    }

    pub(crate) fn ours(&self) -> Option<Edition> {
        self.ours
    }

    pub(crate) fn theirs(&self) -> Option<Edition> {
        self.theirs
    }

    /// Without an edition of our own, nothing is said.
    pub(crate) fn set_ours(&mut self, edition: Option<Edition>) {
        if std::mem::replace(&mut self.ours, edition) != edition {
            self.ask();
        }
    }

    pub(crate) fn ask(&mut self) {
        (self.asking, self.round) = (Some((Moment::ZERO, 0)), self.round.wrapping_add(1));
    }

    pub(crate) fn stop_asking(&mut self) {
        self.asking = None;
    }

    pub(crate) fn unanswered(&self) -> u32 {
        self.asking.map_or(0, |(_, sent)| sent)
    }

    /// Returns whether their edition has changed.
    pub(crate) fn take(&mut self, session: SessionId, counter: u64, note: Statement) -> bool {
        if self.latest.is_some_and(|latest| latest.0 == session && counter < latest.1) {
            return false;
        }
        (self.latest, self.their_round) = (Some((session, counter)), note.round);
        self.owes_answer |= note.wants_answer;
        let has_changed = self.theirs.replace(note.own) != Some(note.own);
        // A change is asked about too, since a late note on another session may have caused it.
        if has_changed || (self.ours != Some(note.heard) && self.asking.is_none()) {
            self.ask();
        } else if self.ours == Some(note.heard) && self.round == note.heard_round {
            self.stop_asking();
        }
        has_changed
    }

    /// The note that is due.
    pub(crate) fn poll(&mut self, now: Moment, rtt: Duration) -> Option<Statement> {
        let own = self.ours?;
        self.deadline().filter(|&at| at <= now)?;
        self.owes_answer = false;
        if let Some((at, sent)) = self.asking.as_mut().filter(|(at, _)| *at <= now) {
            (*at, *sent) = (now + pause(rtt, *sent), sent.saturating_add(1));
        }
        let heard = self.theirs.unwrap_or(Edition::NONE);
        let (round, heard_round) = (self.round, self.their_round);
        Some(Statement { wants_answer: self.asking.is_some(), own, heard, round, heard_round })
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.ours?;
        if self.owes_answer { Some(Moment::ZERO) } else { self.asking.map(|(at, _)| at) }
    }
}

/// How long an answer is awaited, after so many notes that had none.
pub(super) fn pause(rtt: Duration, unanswered: u32) -> Duration {
    (probes::timeout(rtt) * (1 << unanswered.min(4))).min(LONGEST_PAUSE)
}

impl Edition {
    /// What a follower holds before its first profile.
    pub const NONE: Self = Self([0; 16]);
}

impl Standing {
    pub(crate) fn of(held: Option<Edition>, current: Option<Edition>) -> Self {
        match current {
            None => Self::Unknown,
            _ if held == current => Self::Current,
            _ => Self::Behind,
        }
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Current => "current",
            Self::Behind => "behind",
            Self::Unknown => "unknown",
        })
    }
}

impl FromStr for Standing {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Current, Self::Behind, Self::Unknown].into_iter();
        all.find(|it| it.to_string() == text).ok_or("not current, behind or unknown")
    }
}
