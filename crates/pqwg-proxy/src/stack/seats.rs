//! Who holds the connections, and which one gives way when all are taken. No target can then keep
//! another out, however many connections pile up at it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use pqwg_shares::Shares;

use super::Flow;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Target(SocketAddr),
    ExposedPort(u16),
}

/// Seats are numbered in the order in which they were taken.
pub(super) struct Seats {
    capacity: usize,
    last_number: u64,
    taken: BTreeMap<u64, (Holder, Flow)>,
    all: Shares<Holder>,
    abandoned: Shares<Holder>,
}

impl Seats {
    pub(super) fn new(capacity: usize) -> Self {
        let (all, abandoned) = Default::default();
        Self { capacity, last_number: 0, taken: BTreeMap::new(), all, abandoned }
    }

    pub(super) fn is_full(&self) -> bool {
        self.taken.len() >= self.capacity
    }

    /// The connection that gives way to one of `newcomer`'s. An abandoned one goes first. One in use
    /// goes only if its holder is left with no fewer than the newcomer.
    pub(super) fn weakest(&self, newcomer: Holder) -> Option<Flow> {
        let own = self.all.len_of(newcomer);
        let held = |seat: &u64| self.all.len_of(self.taken[seat].0);
        let seat = (self.abandoned.oldest_of_largest().filter(|seat| held(seat) >= own))
            .or_else(|| self.abandoned.oldest_of(newcomer))
            .or_else(|| self.all.oldest_of_largest().filter(|seat| held(seat) > own + 1))?;
        Some(self.taken[&seat].1)
    }

    pub(super) fn take(&mut self, holder: Holder, flow: Flow) -> u64 {
        self.last_number += 1;
        self.taken.insert(self.last_number, (holder, flow));
        self.all.insert(holder, self.last_number);
        self.last_number
    }

    pub(super) fn set_abandoned(&mut self, seat: u64, is_abandoned: bool) {
        let holder = self.taken[&seat].0;
        match is_abandoned {
            true => self.abandoned.insert(holder, seat),
            false => self.abandoned.remove(holder, seat),
        }
    }

    pub(super) fn leave(&mut self, seat: u64) {
        if let Some((holder, _)) = self.taken.remove(&seat) {
            self.all.remove(holder, seat);
            self.abandoned.remove(holder, seat);
        }
    }
}
