//! Takes turns by bytes, as in start-time fair queueing. It serves for peers and for flows.

use std::collections::{BTreeMap, BTreeSet};

/// The memory that a member holds.
pub(super) trait Size {
    fn size(&self) -> usize;
}

/// A member's turn is the count of bytes that it will have had by then. A newcomer starts from the
/// present turn, and so goes ahead of the others' backlogs. One that runs empty must stay until
/// its next turn, or it would be a newcomer with each packet.
pub(super) struct Turns<V> {
    members: BTreeMap<u64, Member<V>>,
    /// Turn and key of those that have not stepped out.
    line: BTreeSet<(u64, u64)>,
    by_size: BTreeSet<(usize, u64)>,
    present_turn: u64,
    size: usize,
}

struct Member<V> {
    value: V,
    turn: u64,
}

impl<V: Size> Turns<V> {
    pub(super) fn new() -> Self {
        let (members, line, by_size) = Default::default();
        Self { members, line, by_size, present_turn: 0, size: 0 }
    }

    /// Adds a member unless it is there, and returns whether it did.
    pub(super) fn join(&mut self, key: u64, make: impl FnOnce() -> V) -> bool {
        if self.has(key) {
            return false;
        }
        let value = make();
        self.size += value.size();
        self.by_size.insert((value.size(), key));
        self.line.insert((self.present_turn, key));
        self.members.insert(key, Member { value, turn: self.present_turn });
        true
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<V> {
        let Member { value, turn } = self.members.remove(&key)?;
        self.size -= value.size();
        self.by_size.remove(&(value.size(), key));
        self.line.remove(&(turn, key));
        Some(value)
    }

    pub(super) fn edit<T>(&mut self, key: u64, edit: impl FnOnce(&mut V) -> T) -> Option<T> {
        let value = &mut self.members.get_mut(&key)?.value;
        let old = value.size();
        let result = edit(value);
        self.by_size.remove(&(old, key));
        self.by_size.insert((value.size(), key));
        self.size = self.size - old + value.size();
        Some(result)
    }

    /// Whose turn it is.
    pub(super) fn first(&self) -> Option<(u64, &V)> {
        self.with_key(self.line.first()?.1)
    }

    pub(super) fn largest(&self) -> Option<(u64, &V)> {
        self.with_key(self.by_size.last()?.1)
    }

    /// Ends the turn of the first in line, which has had `bytes`.
    pub(super) fn end_turn(&mut self, bytes: usize) {
        let Some((turn, key)) = self.line.pop_first() else { return };
        self.present_turn = turn;
        self.line_up(key, turn + bytes as u64);
    }

    /// Takes the first in line out of it, until it [steps in](Self::step_in).
    pub(super) fn step_out(&mut self) {
        self.line.pop_first();
    }

    /// The turns that it missed are lost.
    pub(super) fn step_in(&mut self, key: u64) {
        let Some(member) = self.members.get(&key) else { return };
        self.line.remove(&(member.turn, key));
        self.line_up(key, member.turn.max(self.present_turn));
    }

    pub(super) fn has(&self, key: u64) -> bool {
        self.members.contains_key(&key)
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    fn line_up(&mut self, key: u64, turn: u64) {
        if let Some(member) = self.members.get_mut(&key) {
            member.turn = turn;
            self.line.insert((turn, key));
        }
    }

    fn with_key(&self, key: u64) -> Option<(u64, &V)> {
        Some((key, &self.members.get(&key)?.value))
    }
}
