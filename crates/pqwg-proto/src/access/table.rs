//! A bounded map whose entries lapse, without a timer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// When it is full, the entry that would lapse first makes room. Times are kept in whole
/// seconds, so a busy entry moves in the order only once a second.
pub(super) struct Table<K, V, const CAPACITY: usize> {
    entries: BTreeMap<K, (u64, V)>,
    by_end: BTreeSet<(u64, K)>,
}

impl<K, V, const CAPACITY: usize> Default for Table<K, V, CAPACITY> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), by_end: BTreeSet::new() }
    }
}

impl<K: Copy + Ord, V, const CAPACITY: usize> Table<K, V, CAPACITY> {
    pub(super) fn get(&mut self, now: Duration, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key).filter(|(end, _)| now.as_secs() < *end).map(|(_, value)| value)
    }

    /// Adds or replaces an entry, to last for `life` from now. If that pushes out one that has not
    /// lapsed, returns it and when it would have.
    pub(super) fn keep(
        &mut self,
        now: Duration,
        life: Duration,
        key: K,
        value: V,
    ) -> Option<(K, Duration)> {
        let end = (now + life).as_secs();
        match self.entries.insert(key, (end, value)) {
            Some((old_end, _)) if old_end == end => return None,
            Some((old_end, _)) => drop(self.by_end.remove(&(old_end, key))),
            None => {}
        }
        let mut pushed_out = None;
        while let Some(&(first_end, first)) = self.by_end.first()
            && (first_end <= now.as_secs() || self.entries.len() > CAPACITY)
        {
            self.remove(&first);
            pushed_out = Some((first, Duration::from_secs(first_end)));
        }
        self.by_end.insert((end, key));
        pushed_out.filter(|&(_, end)| now < end)
    }

    pub(super) fn remove(&mut self, key: &K) {
        if let Some((end, _)) = self.entries.remove(key) {
            self.by_end.remove(&(end, *key));
        }
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        assert_eq!(self.entries.len(), self.by_end.len());
        self.entries.len()
    }
}
