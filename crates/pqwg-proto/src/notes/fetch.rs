//! Rules K3 and K4 at a follower: one question, and the pulling of its answer.

use std::collections::BTreeSet;
use std::time::Duration;

use super::comparison::pause;
use super::{Note, Piece, PieceNumbers};
use crate::time::Moment;
use crate::{DropReason, MAX_ANSWER};

/// The pieces that a Question pulls by itself, and the most that a Pull does.
pub(super) const FIRST_PIECES: usize = 10;
pub(super) const MAX_PULL: usize = 64;

/// How long the server may be silent, and how long it may take in all.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);
pub(super) const LONGEST: Duration = Duration::from_secs(600);
/// How long pieces are awaited that the last of their round has overtaken.
const REORDERING: Duration = Duration::from_millis(20);

pub(crate) struct Fetch {
    number: u32,
    question: Vec<u8>,
    /// Empty until a piece has come.
    answer: Vec<u8>,
    missing: BTreeSet<u16>,
    /// Pulled in this round, and not yet here.
    awaited: Vec<u16>,
    /// Pieces that came in this round.
    arrived: usize,
    /// Rounds in a row in which none did.
    empty_rounds: u32,
    next_round_at: Moment,
    give_up_at: Moment,
    ends_at: Moment,
}

impl Fetch {
    pub(crate) fn new(now: Moment, number: u32, question: Vec<u8>) -> Self {
        Self {
            number,
            question,
            answer: Vec::new(),
            missing: BTreeSet::new(),
            awaited: Vec::new(),
            arrived: 0,
            empty_rounds: 0,
            next_round_at: now,
            give_up_at: now + PATIENCE,
            ends_at: now + LONGEST,
        }
    }

    /// There is a new session, and what was sent before it may be lost.
    pub(crate) fn hurry(&mut self) {
        if self.arrived == 0 {
            (self.next_round_at, self.empty_rounds) = (Moment::ZERO, 0);
        }
    }

    pub(crate) fn take(&mut self, now: Moment, rtt: Duration, it: Piece) -> Result<(), DropReason> {
        if it.question != self.number || self.is_over(now) {
            return Ok(());
        }
        match it.total {
            Piece::REFUSED => self.give_up_at = now,
            Piece::NOT_YET => self.give_up_at = now + PATIENCE,
            total => return self.store(now, rtt, total as usize, it),
        }
        Ok(())
    }

    fn store(
        &mut self,
        now: Moment,
        rtt: Duration,
        total: usize,
        piece: Piece,
    ) -> Result<(), DropReason> {
        let fits = total <= MAX_ANSWER && (self.answer.is_empty() || self.answer.len() == total);
        let place = Piece::place(total, piece.number).filter(|it| it.len() == piece.bytes.len());
        let place = place.filter(|_| fits).ok_or(DropReason::BadNote)?;
        if self.answer.is_empty() {
            self.answer = vec![0; total];
            self.missing = (0..total.div_ceil(Piece::LEN) as u16).collect();
            self.awaited = self.missing.iter().copied().take(FIRST_PIECES).collect();
        }
        if !self.missing.remove(&piece.number) {
            return Ok(());
        }
        self.answer[place].copy_from_slice(piece.bytes);
        let was_last = self.awaited.last() == Some(&piece.number);
        self.awaited.retain(|&number| number != piece.number);
        (self.arrived, self.empty_rounds, self.give_up_at) = (self.arrived + 1, 0, now + PATIENCE);
        self.next_round_at = match () {
            () if self.awaited.is_empty() => now,
            () if was_last => now + REORDERING + rtt / 4,
            () => now + pause(rtt, 0),
        };
        Ok(())
    }

    /// The Question or Pull that is due.
    pub(crate) fn poll(&mut self, now: Moment, rtt: Duration) -> Option<Vec<u8>> {
        if now < self.next_round_at {
            return None;
        }
        self.next_round_at = now + pause(rtt, self.empty_rounds);
        self.empty_rounds += 1;
        if self.answer.is_empty() {
            return Some(Note::Question { number: self.number, bytes: &self.question }.to_bytes());
        }
        // Half more than came: so the window follows a full path down, and outlasts random loss.
        let window = (std::mem::take(&mut self.arrived) * 3 / 2 + 4).min(MAX_PULL);
        self.awaited = self.missing.iter().copied().take(window).collect();
        let pieces = PieceNumbers::pack(&self.awaited);
        Some(Note::Pull { question: self.number, pieces: PieceNumbers(&pieces) }.to_bytes())
    }

    pub(crate) fn is_over(&self, now: Moment) -> bool {
        self.is_whole() || self.give_up_at.min(self.ends_at) <= now
    }

    /// The Pull that lets the server forget the answer, and that answer if it is whole.
    pub(crate) fn finish(self) -> (Vec<u8>, Option<Vec<u8>>) {
        let thanks = Note::Pull { question: self.number, pieces: PieceNumbers(&[]) };
        (thanks.to_bytes(), self.is_whole().then_some(self.answer))
    }

    pub(crate) fn deadline(&self) -> Moment {
        self.next_round_at.min(self.give_up_at).min(self.ends_at)
    }

    fn is_whole(&self) -> bool {
        !self.answer.is_empty() && self.missing.is_empty()
    }
}
