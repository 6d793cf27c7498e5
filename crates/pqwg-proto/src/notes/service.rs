//! Rules K3 to K5 at a server: one follower's latest question, and the answer that it pulls.

use std::time::Duration;

use super::fetch::{FIRST_PIECES, LONGEST, MAX_PULL, PATIENCE};
use super::{Note, Piece, PieceNumbers};
use crate::MAX_ANSWER;
use crate::time::Moment;

/// What a question and each piece that is sent take from a follower's allowance of time, and the
/// most of that which it can save up.
const QUESTION_COST: Duration = Duration::from_millis(200);
const PIECE_COST: Duration = Duration::from_micros(500);
const SAVINGS: Duration = Duration::from_millis(1500);

/// A question that is so far behind the latest was overtaken. A restarted follower begins anywhere.
const OVERTAKEN: std::ops::RangeInclusive<u32> = 1..=1024;

#[derive(Default)]
pub(crate) struct Service {
    /// That of the latest question.
    number: Option<u32>,
    stage: Stage,
    /// From when a question joins the line for the keeper until its answer comes.
    has_turn: bool,
    spent_until: Moment,
    wanted: Vec<u16>,
    /// The question whose sender is to be told that there is no piece for it.
    owes_word: Option<u32>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Waiting(Vec<u8>),
    AtKeeper,
    Held {
        answer: Vec<u8>,
        /// How many more pieces may be sent.
        credit: usize,
        until: Moment,
        ends_at: Moment,
    },
}

impl Service {
    pub(crate) fn question_came(&mut self, number: u32, bytes: &[u8]) {
        match self.number.map(|latest| latest.wrapping_sub(number)) {
            Some(0) => self.want(number, 0..FIRST_PIECES as u16),
            Some(behind) if OVERTAKEN.contains(&behind) => {}
            _ => {
                (self.number, self.stage) = (Some(number), Stage::Waiting(bytes.into()));
                self.wanted.clear();
            }
        }
    }

    pub(crate) fn pull_came(&mut self, question: u32, pieces: PieceNumbers) {
        if pieces.iter().next().is_some() {
            self.want(question, pieces.iter().take(MAX_PULL));
        } else if self.number == Some(question) {
            self.drop_answer();
        }
    }

    fn want(&mut self, question: u32, pieces: impl Iterator<Item = u16>) {
        if self.number == Some(question) && matches!(self.stage, Stage::Held { .. }) {
            self.wanted = pieces.collect();
            self.wanted.dedup_by(|later, earlier| later <= earlier);
        } else {
            self.owes_word = Some(question);
        }
    }

    /// Whether a question is to join the line now. If so, call [`Self::take_question`] in its turn.
    pub(crate) fn joins_line(&mut self, now: Moment) -> bool {
        let joins = self.may_join_at().is_some_and(|at| at <= now);
        if joins {
            (self.has_turn, self.spent_until) = (true, self.spent_until.max(now) + QUESTION_COST);
        }
        joins
    }

    pub(crate) fn take_question(&mut self) -> Option<Vec<u8>> {
        if let Stage::Waiting(question) = std::mem::take(&mut self.stage) {
            self.stage = Stage::AtKeeper;
            return Some(question);
        }
        self.has_turn = false;
        None
    }

    /// The keeper's answer is of no use if a newer question has come meanwhile.
    pub(crate) fn answer_came(&mut self, now: Moment, answer: Vec<u8>) {
        let pieces = answer.len().min(MAX_ANSWER).div_ceil(Piece::LEN);
        self.has_turn = false;
        let (Stage::AtKeeper, Some(number)) = (&self.stage, self.number) else { return };
        self.stage = match answer.len() {
            1..=MAX_ANSWER => Stage::Held {
                answer,
                credit: 4 * pieces + MAX_PULL,
                until: now + PATIENCE,
                ends_at: now + LONGEST,
            },
            _ => Stage::Idle,
        };
        self.want(number, 0..FIRST_PIECES as u16);
    }

    /// Forgets the latest question too. Its sender learns that when it next asks or pulls.
    pub(crate) fn drop_answer(&mut self) {
        (self.stage, self.wanted) = Default::default();
    }

    pub(crate) fn held_bytes(&self) -> usize {
        if let Stage::Held { answer, .. } = &self.stage { answer.len() } else { 0 }
    }

    /// The Pieces that are due.
    pub(crate) fn poll(&mut self, now: Moment) -> Vec<Vec<u8>> {
        let mut due = Vec::new();
        if let Some(question) = self.owes_word.take() {
            let is_open = self.number == Some(question) && !matches!(self.stage, Stage::Idle);
            let total = if is_open { Piece::NOT_YET } else { Piece::REFUSED };
            due.push(Note::Piece(Piece { question, total, number: 0, bytes: &[] }).to_bytes());
        }
        if let (Stage::Held { answer, credit, until, ends_at }, Some(question)) =
            (&mut self.stage, self.number)
        {
            for number in self.wanted.drain(..).take(*credit) {
                let Some(place) = Piece::place(answer.len(), number) else { continue };
                let (total, bytes) = (answer.len() as u32, &answer[place]);
                due.push(Note::Piece(Piece { question, total, number, bytes }).to_bytes());
                (*credit, *until) = (*credit - 1, (now + PATIENCE).min(*ends_at));
                self.spent_until += PIECE_COST;
            }
            if *credit == 0 || *until <= now {
                self.drop_answer();
            }
        }
        due
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        match self.stage {
            _ if self.owes_word.is_some() || !self.wanted.is_empty() => Some(Moment::ZERO),
            Stage::Held { until, .. } => Some(until),
            _ => self.may_join_at(),
        }
    }

    fn may_join_at(&self) -> Option<Moment> {
        let waits = matches!(self.stage, Stage::Waiting(_)) && !self.has_turn;
        waits.then(|| self.spent_until.saturating_sub(SAVINGS))
    }
}
