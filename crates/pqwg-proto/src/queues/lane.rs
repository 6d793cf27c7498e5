//! The waiting flows of one peer.

use std::sync::Arc;

use super::flow::{Cargo, Flow, FlowId};
use super::scheduler::on_the_wire;
use super::turns::{Size, Turns};
use crate::DropReason;
use crate::drops::DropCounters;
use crate::peer::SharedPeer;
use crate::time::Moment;

/// So many flows have a queue of their own, and further ones are hashed into 256 more.
/// Endless new flows therefore cannot always go first.
const OWN_QUEUES: usize = 768;
const SHARED_QUEUE_BITS: u32 = 8;

/// The memory that a lane is charged beside its flows.
const OVERHEAD: usize = 1536;

pub(super) struct Lane {
    pub(super) peer: Arc<SharedPeer>,
    flows: Turns<Box<Flow>>,
    packets: usize,
    /// Flows that share a queue in one backlog will not in the next.
    salt: u64,
}

impl Lane {
    pub(super) fn new(now: Moment, peer: Arc<SharedPeer>) -> Self {
        Self { peer, flows: Turns::new(), packets: 0, salt: super::nanos(now) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.packets == 0
    }

    pub(super) fn push(&mut self, now: Moment, id: FlowId, cargo: impl IntoIterator<Item = Cargo>) {
        let own = id.0 | 1 << 63;
        let shared =
            (id.0 ^ self.salt).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SHARED_QUEUE_BITS);
        // While its shared queue is there, that may hold earlier packets of the flow.
        let may_start_own = self.flows.len() < OWN_QUEUES && !self.flows.has(shared);
        let key = if self.flows.has(own) || may_start_own { own } else { shared };
        self.flows.join(key, Box::default);
        self.edit(key, |flow| cargo.into_iter().for_each(|cargo| flow.push(now, cargo)));
    }

    /// Passes on packets of the flow whose turn it is, until they have cost `budget`.
    /// Returns their bytes and their number.
    pub(super) fn serve(
        &mut self,
        now: Moment,
        budget: usize,
        drops: &DropCounters,
        mut pass: impl FnMut(&Arc<SharedPeer>, Cargo),
    ) -> (usize, usize) {
        while let Some((key, _)) = self.flows.first().filter(|(_, flow)| flow.len() == 0) {
            self.flows.remove(key);
        }
        let (mut bytes, mut count, peer) = (0, 0, self.peer.clone());
        let Some((key, _)) = self.flows.first() else { return (0, 0) };
        self.edit(key, |flow| {
            while on_the_wire(bytes, count) < budget
                && let Some(cargo) = flow.pop(now, drops)
            {
                (bytes, count) = (bytes + cargo.len(), count + 1);
                pass(&peer, cargo);
            }
        });
        self.flows.end_turn(on_the_wire(bytes, count));
        (bytes, count)
    }

    /// Frees some memory, at the cost of the longest flow. Its oldest packet goes, since that
    /// tells its sender soonest.
    pub(super) fn shorten(&mut self, drops: &DropCounters) {
        let Some((key, _)) = self.flows.largest() else { return };
        match self.edit(key, Flow::take_oldest).flatten() {
            Some((_, cargo)) => cargo.lose(DropReason::QueueOverflow, drops),
            None => drop(self.flows.remove(key)),
        }
    }

    fn edit<T>(&mut self, key: u64, edit: impl FnOnce(&mut Flow) -> T) -> Option<T> {
        self.flows.edit(key, |flow| {
            self.packets -= flow.len();
            let result = edit(flow);
            self.packets += flow.len();
            result
        })
    }
}

impl Size for Lane {
    fn size(&self) -> usize {
        OVERHEAD + self.flows.size()
    }
}
