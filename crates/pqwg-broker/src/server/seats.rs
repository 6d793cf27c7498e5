//! A bounded number of connections, shared fairly: a newcomer unseats the oldest of the group with most.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pqwg_shares::Shares;
use tokio::sync::oneshot;

pub(super) struct Seats<Group> {
    limit: usize,
    table: Arc<Mutex<Table<Group>>>,
}

struct Table<Group> {
    next_number: u64,
    taken: BTreeMap<u64, (Group, oneshot::Sender<()>)>,
    shares: Shares<Group>,
}

/// Is given up when dropped.
pub(super) struct Seat<Group: Copy + Ord> {
    table: Arc<Mutex<Table<Group>>>,
    number: u64,
    lost: oneshot::Receiver<()>,
}

impl<Group: Copy + Ord> Seats<Group> {
    pub(super) fn new(limit: usize) -> Self {
        let table = Table { next_number: 0, taken: BTreeMap::new(), shares: Shares::default() };
        Self { limit, table: Arc::new(Mutex::new(table)) }
    }

    pub(super) fn take(&self, group: Group) -> Seat<Group> {
        let (mut table, (sender, lost)) = (self.table.lock(), oneshot::channel());
        table.next_number += 1;
        let number = table.next_number;
        table.taken.insert(number, (group, sender));
        table.shares.insert(group, number);
        if let Some(oldest) =
            table.shares.oldest_of_largest().filter(|_| table.taken.len() > self.limit)
        {
            table.free(oldest);
        }
        Seat { table: self.table.clone(), number, lost }
    }
}

impl<Group: Copy + Ord> Table<Group> {
    fn free(&mut self, number: u64) {
        if let Some((group, _)) = self.taken.remove(&number) {
            self.shares.remove(group, number);
        }
    }
}

impl<Group: Copy + Ord> Seat<Group> {
    /// Runs `work` until it ends or the seat is lost.
    pub(super) async fn keep<T>(mut self, work: impl Future<Output = Option<T>>) -> Option<T> {
        tokio::select! {
            result = work => result,
            _ = &mut self.lost => None,
        }
    }
}

impl<Group: Copy + Ord> Drop for Seat<Group> {
    fn drop(&mut self) {
        self.table.lock().free(self.number);
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn a_flood_unseats_only_itself() {
        let seats = Seats::new(4);
        let mut all = Vec::from_iter("abxxxxxc".chars().map(|group| seats.take(group)));
        let is_seated = |seat: &mut Seat<char>| seat.lost.try_recv() == Err(TryRecvError::Empty);
        let seated: Vec<_> = all.iter_mut().map(is_seated).collect();
        assert_eq!(seated, [true, true, false, false, false, false, true, true]);
        drop(all);
        assert!(seats.table.lock().taken.is_empty());
    }
}
