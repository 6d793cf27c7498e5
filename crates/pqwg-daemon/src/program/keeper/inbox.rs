//! What waits for the keeper. A broken worker can fill it only so far.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use pqwg_proto::{Fingerprint, Letter};

const MAX_LETTERS: usize = 4096;

#[derive(Default)]
pub(super) struct Inbox {
    waiting: Mutex<Waiting>,
    arrival: Condvar,
}

#[derive(Default)]
struct Waiting {
    running: Option<Vec<Fingerprint>>,
    letters: VecDeque<Letter>,
}

pub(super) enum Mail {
    Running(Vec<Fingerprint>),
    Letter(Letter),
}

impl Inbox {
    pub(super) fn put(&self, letter: Letter) -> Result<(), Letter> {
        let letters = &mut self.waiting.lock().letters;
        // Only these can be large, and only the latest can count.
        if matches!(letter, Letter::Answer(_)) {
            letters.retain(|older| !matches!(older, Letter::Answer(_)));
        }
        if letters.len() >= MAX_LETTERS {
            return Err(letter);
        }
        letters.push_back(letter);
        self.arrival.notify_one();
        Ok(())
    }

    pub(super) fn put_running(&self, running: Vec<Fingerprint>) {
        self.waiting.lock().running = Some(running);
        self.arrival.notify_one();
    }

    /// Waits for mail, at most for `limit`. A change comes before the letters, so that they see it.
    pub(super) fn next(&self, limit: Option<Duration>) -> Option<Mail> {
        let mut waiting = self.waiting.lock();
        let is_empty =
            |waiting: &mut Waiting| waiting.running.is_none() && waiting.letters.is_empty();
        match limit {
            Some(limit) => _ = self.arrival.wait_while_for(&mut waiting, is_empty, limit),
            None => self.arrival.wait_while(&mut waiting, is_empty),
        }
        let running = waiting.running.take().map(Mail::Running);
        running.or_else(|| waiting.letters.pop_front().map(Mail::Letter))
    }
}
