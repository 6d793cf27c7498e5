//! Rule P2: an unanswered hello goes out on one more path each second.

use std::time::Duration;

use super::Way;
use crate::time::Moment;

/// Which of a peer's paths one hello takes.
pub(crate) struct Spread {
    /// `None` keeps it to one path.
    since: Option<Moment>,
    /// Which path comes first.
    turn: usize,
    reached: usize,
    next_at: Option<Moment>,
}

impl Spread {
    pub(crate) fn new(since: Option<Moment>, turn: u32) -> Self {
        Self { since, turn: turn as usize, reached: 0, next_at: None }
    }

    /// The paths that get the hello now: those that are new to it, or for a repeat all so far.
    pub(crate) fn advance(&mut self, now: Moment, mut all: Vec<Way>, is_repeat: bool) -> Vec<Way> {
        let reach = 1 + self.since.map_or(0, |since| now.saturating_sub(since).as_secs());
        let next_at = self.since.map(|since| since + Duration::from_secs(reach));
        self.next_at = next_at.filter(|_| reach < all.len() as u64);
        let turn = self.turn.checked_rem(all.len()).unwrap_or(0);
        all.rotate_left(turn);
        all.truncate(reach as usize);
        let had_it = std::mem::replace(&mut self.reached, all.len());
        all.split_off(if is_repeat { 0 } else { had_it.min(all.len()) })
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.next_at
    }
}
