//! The queues in front of the network and the packet device. docs/architecture.md says why.
//!
//! Peers take turns, and within a peer's turn its flows do, both by bytes. One that had nothing
//! waiting goes first. Each flow has CoDel (RFC 8290). While nothing waits, packets pass by.

mod backlog;
mod codel;
mod flow;
mod lane;
mod pace;
mod scheduler;
mod shedding;
mod turns;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

pub use backlog::Backlog;
pub(crate) use flow::{Cargo, FlowId};
pub(crate) use pace::Pace;
pub(crate) use scheduler::{Exit, Room};
pub use shedding::Shedding;

use self::scheduler::Scheduler;
use crate::drops::DropCounters;
use crate::peer::SharedPeer;
use crate::time::Moment;

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    ToPeer,
    FromPeer,
}

/// One direction's scheduler, and what other threads may know of it without its lock.
pub(crate) struct Queue {
    direction: Direction,
    scheduler: Mutex<Scheduler>,
    /// The rate of all peers together.
    pub(crate) pace: Pace,
    /// Whether some peer waits for what all peers share, so that no other may pass by.
    is_contended: AtomicBool,
    /// When to release next, in nanoseconds. The largest number if nothing waits.
    due_at: AtomicU64,
}

/// A peer's part in one [`Queue`].
#[derive(Default)]
pub(crate) struct Share {
    pub(crate) pace: Pace,
    /// Cleared only once its last packet is on the network, so that none overtakes it.
    is_waiting: AtomicBool,
}

impl Queue {
    pub(crate) fn new(direction: Direction) -> Self {
        Self {
            direction,
            scheduler: Mutex::new(Scheduler::new(direction)),
            pace: Pace::default(),
            is_contended: false.into(),
            due_at: u64::MAX.into(),
        }
    }

    /// Whether this peer's packets may pass by.
    pub(crate) fn is_clear_for(&self, peer: &SharedPeer) -> bool {
        let share = self.direction.share(peer);
        let is_paced = self.pace.is_limited() || share.pace.is_limited();
        !(is_paced || share.is_waiting.load(SeqCst) || self.is_contended.load(SeqCst))
    }

    pub(crate) fn push(
        &self,
        now: Moment,
        peer: &Arc<SharedPeer>,
        flow: FlowId,
        cargo: impl IntoIterator<Item = Cargo>,
        drops: &DropCounters,
    ) {
        let mut scheduler = self.scheduler.lock();
        self.direction.share(peer).is_waiting.store(true, SeqCst);
        if scheduler.push(now, peer, flow, cargo, drops) {
            self.due_at.fetch_min(nanos(now), SeqCst);
        }
    }

    /// Passes on what may go now. The lock is held until it has gone, which keeps it in order.
    pub(crate) fn release(&self, now: Moment, exit: &mut impl Exit, drops: &DropCounters) {
        if self.deadline().is_none() {
            return;
        }
        let mut scheduler = self.scheduler.lock();
        let contended_until = scheduler.release(now, &self.pace, exit, drops);
        exit.flush();
        for peer in scheduler.finished.drain(..) {
            self.direction.share(&peer).is_waiting.store(false, SeqCst);
        }
        self.is_contended.store(contended_until.is_some(), SeqCst);
        let due_at = contended_until.into_iter().chain(scheduler.next_return(now)).min();
        self.due_at.store(due_at.map_or(u64::MAX, nanos), SeqCst);
    }

    /// Drops all that waits for a peer.
    pub(crate) fn forget(&self, peer: &SharedPeer) {
        self.scheduler.lock().forget(peer.id);
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        Some(self.due_at.load(SeqCst)).filter(|&at| at != u64::MAX).map(Duration::from_nanos)
    }

    /// With the overhead of each packet and flow.
    pub(crate) fn bytes(&self) -> usize {
        self.scheduler.lock().bytes()
    }
}

impl Direction {
    fn share(self, peer: &SharedPeer) -> &Share {
        &peer.limits.shares[self as usize]
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX - 1)
}
