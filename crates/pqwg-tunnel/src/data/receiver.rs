//! From the network to the packet device.

use std::net::UdpSocket;

use pqwg_proto::{Arrival, DropReason, Path, Received, Shedding};

use super::Shared;
use super::delivery::Delivery;
use crate::sys::{self, MAX_SLOTS, SLOT_LEN};

/// Bytes to take in per batch: few enough to stay in the cache until they are written, and enough
/// for several joined packets, whose acknowledgements then leave in one send.
const BATCH_BYTES: usize = 384 << 10;
const MIN_SLOTS: usize = BATCH_BYTES.div_ceil(SLOT_LEN);

/// Full batches in a row between two looks at how full the socket is.
const LOOK_INTERVAL: usize = 8;

pub(super) struct Receiver<'a> {
    shared: &'a Shared,
    buffer: Vec<u8>,
    slots: usize,
    arrivals: Vec<(Arrival, usize)>,
    opened: Vec<Received>,
    delivery: Delivery,
    full_batches: usize,
    is_overloaded: bool,
    shedding: Shedding,
}

impl<'a> Receiver<'a> {
    pub(super) fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            buffer: vec![0; MAX_SLOTS * SLOT_LEN],
            slots: MIN_SLOTS,
            arrivals: Vec::new(),
            opened: Vec::new(),
            delivery: Delivery::new(shared),
            full_batches: 0,
            is_overloaded: false,
            shedding: Shedding::default(),
        }
    }

    pub(super) fn receive_batch(&mut self, socket: &UdpSocket) {
        self.arrivals.clear();
        if sys::receive(socket, &mut self.buffer[..self.slots * SLOT_LEN], &mut self.arrivals)
            .is_err()
        {
            return;
        }
        self.follow_load(socket);
        let (now, data) = (sys::now(), &self.shared.data);
        for (&(arrival, len), start) in self.arrivals.iter().zip((0..).step_by(SLOT_LEN)) {
            let datagrams = &mut self.buffer[start..][..len];
            if self.is_overloaded
                && let Path::Udp { remote, .. } = arrival.from
            {
                let count = len.div_ceil(arrival.segment_len.max(1));
                if self.shedding.sheds(remote, datagrams, count) {
                    data.count_drops(DropReason::Shed, count);
                    continue;
                }
            }
            data.open(now, arrival, datagrams, &mut self.opened);
            self.delivery.add(&mut self.opened, start);
        }
        let largest = self.arrivals.iter().map(|&(_, len)| len).max().unwrap_or(0);
        self.slots = next_slots(self.arrivals.len(), largest);
        self.delivery.finish(self.shared, &self.buffer);
    }

    /// Delivers the packets that a peer's rate limit held back and now lets go.
    pub(super) fn deliver_held(&mut self) {
        if self.shared.data.deadline().is_some() {
            self.shared.data.take_held(sys::now(), &mut self.opened);
            self.delivery.add(&mut self.opened, 0);
            self.delivery.finish(self.shared, &[]);
        }
    }

    /// We are overloaded while the socket is more than half full.
    fn follow_load(&mut self, socket: &UdpSocket) {
        if self.arrivals.len() < self.slots {
            (self.full_batches, self.is_overloaded) = (0, false);
            return;
        }
        self.full_batches += 1;
        if self.is_overloaded || self.full_batches >= LOOK_INTERVAL {
            let memory = sys::socket_memory(socket);
            (self.full_batches, self.is_overloaded) = (0, memory.unread > memory.most_unread / 2);
        }
    }
}

/// Only a queue of small datagrams earns more slots. A slot that a large one has filled stays in memory.
fn next_slots(count: usize, largest: usize) -> usize {
    (BATCH_BYTES / largest.max(1)).min(2 * count).clamp(MIN_SLOTS, MAX_SLOTS)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_lone_small_datagram_does_not_open_every_slot_to_the_large_ones_behind_it() {
        let batches = [(1, 64), (5, 64), (24, 64), (32, 1452), (32, 65_000)];
        assert_eq!(batches.map(|(count, largest)| next_slots(count, largest)), [6, 10, 32, 32, 6]);
    }
}
