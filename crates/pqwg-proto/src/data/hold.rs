//! Packets that have arrived, and wait for their peer's rate limit.

use std::sync::Arc;

use super::{DataPlane, Received, Shared};
use crate::peer::SharedPeer;
use crate::queues::{Cargo, Exit, FlowId, Room};
use crate::{DropReason, Now};

/// The far side of the queue from peers.
struct ToDevice<'a> {
    shared: &'a Shared,
    now: Now,
    packets: &'a mut Vec<Received>,
}

impl DataPlane {
    /// Appends the packets that a [rate limit](crate::PeerSettings::rate_limit) held back and now lets go.
    /// They lie in no buffer of the caller's. Call this at [`Self::deadline`], and always on one thread.
    pub fn take_held(&self, now: Now, packets: &mut Vec<Received>) {
        let shared = &*self.0;
        let mut exit = ToDevice { shared, now, packets };
        shared.from_peers.release(now.monotonic, &mut exit, &shared.drops);
    }
}

impl Shared {
    pub(super) fn hold(&self, now: Now, peer: &Arc<SharedPeer>, packet: &[u8]) {
        let (flow, cargo) = (FlowId::of_packet(packet), Cargo::Packet(packet.to_vec()));
        self.from_peers.push(now.monotonic, peer, flow, [cargo], &self.drops);
    }
}

impl Exit for ToDevice<'_> {
    fn room(&mut self, _: &SharedPeer) -> Room {
        Room::Bytes(usize::MAX)
    }

    fn pass(&mut self, peer: &Arc<SharedPeer>, cargo: Cargo) {
        match cargo {
            _ if peer.limits.has_expired(self.now) => {
                self.shared.drops.add(DropReason::PeerExpired, 1);
            }
            Cargo::Packet(packet) => self.packets.push(Received::owned(peer.id, packet)),
            Cargo::Relayed(note, destination) => {
                self.shared.queue_relayed(self.now, [peer, &destination], note);
            }
        }
    }

    fn flush(&mut self) {}
}
