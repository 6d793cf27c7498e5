//! From packets to datagrams: route, check, queue if need be, reserve counters, seal.

use std::net::IpAddr;
use std::sync::Arc;

use super::icmp::Complaint;
use super::link::{Link, Packet, copy_segment};
use super::{DataPlane, Sealer, Shared};
use crate::inbox::Mail;
use crate::paths::Way;
use crate::peer::SharedPeer;
use crate::queues::{Cargo, Exit, FlowId, Room};
use crate::{DropReason, Now, Path, Transmit};

/// The far side of the queue for peers.
struct ToNetwork<'a, L> {
    shared: &'a Shared,
    now: Now,
    link: &'a mut L,
}

impl DataPlane {
    /// Sends an IP packet to its peer. End each batch of these with [`Self::flush`].
    ///
    /// It is sealed into `link` at once if nothing waits and its path has room. Otherwise it is
    /// queued. If it has to wait for a session, it will come out of [`Device::poll`](crate::Device::poll).
    pub fn send(
        &self,
        now: Now,
        packet: &(impl Packet + ?Sized),
        link: &mut impl Link,
    ) -> Result<(), DropReason> {
        let (shared, bytes) = (&*self.0, packet.bytes());
        let checked = |peer: Arc<_>| shared.check(now, &peer, bytes).map(|()| peer);
        let peer = shared.route(bytes).and_then(checked).inspect_err(|&reason| {
            shared.drops.add(reason, 1);
            if reason == DropReason::NoRoute
                && let Some(error) = shared.icmp.error(now.monotonic, Complaint::Unreachable, bytes)
            {
                link.reject(error);
            }
        })?;
        // The last datagram may exceed the room.
        let wanted = (packet.segments() - 1) * packet.segment_len(0) + 1;
        let has_room = |path| link.room(path, wanted) >= wanted;
        if shared.to_peers.is_clear_for(&peer) && shared.first_hop(&peer).is_none_or(has_room) {
            shared.seal(now, &peer, packet, link);
        } else {
            // Another thread may release these, and must not get ahead of what passed by.
            link.flush();
            let cargo = (0..packet.segments()).map(|it| Cargo::Packet(copy_segment(packet, it)));
            let flow = FlowId::of_packet(bytes);
            shared.to_peers.push(now.monotonic, &peer, flow, cargo, &shared.drops);
        }
        Ok(())
    }

    /// Seals into `link` what is queued and may go now, and flushes it. Call this after each batch
    /// that was sent or opened, and at [`Self::deadline`].
    pub fn flush(&self, now: Now, link: &mut impl Link) {
        link.flush();
        let shared = &*self.0;
        shared.to_peers.release(now.monotonic, &mut ToNetwork { shared, now, link }, &shared.drops);
    }

    /// For tests: takes `counters` counters, and seals any bytes under the first, as a faulty peer might.
    #[doc(hidden)]
    pub fn seal_unchecked(
        &self,
        now: Now,
        to: IpAddr,
        counters: usize,
        plaintext: &[u8],
    ) -> Option<Vec<Transmit>> {
        let peer = self.0.routes.read().lookup(to).cloned()?;
        Some(self.0.reserve(now, &peer, counters, 0)?.seal_parts(plaintext))
    }
}

impl Shared {
    /// Holds a packet against the peer's limits, and notes the flow that it opens.
    fn check(&self, now: Now, peer: &SharedPeer, packet: &[u8]) -> Result<(), DropReason> {
        // Rule 13: no packet goes to an expired peer.
        if peer.limits.has_expired(now) {
            self.note_expired(peer);
            return Err(DropReason::PeerExpired);
        }
        let is_allowed = peer.limits.with_filter(|filter| filter.sends(now.monotonic, packet));
        if is_allowed { Ok(()) } else { Err(DropReason::Denied) }
    }

    /// The path on which a peer's datagrams leave: its own, or its hub's. Without a session none leave.
    fn first_hop(&self, peer: &SharedPeer) -> Option<Path> {
        let way = peer.connection.lock().data_way()?;
        way.path().or_else(|| self.hub_of(peer.id)?.connection.lock().path().and_then(Way::path))
    }

    fn seal(
        &self,
        now: Now,
        peer: &SharedPeer,
        packet: &(impl Packet + ?Sized),
        link: &mut impl Link,
    ) {
        match self.reserve(now, peer, packet.segments(), packet.segment_len(0)) {
            Some(sealer) => sealer.send(now, packet, link),
            None => {
                (0..packet.segments()).for_each(|it| self.stage(peer, &copy_segment(packet, it)))
            }
        }
    }

    /// Reserves counters for `count` packets of up to `longest` bytes, and for their Parts.
    fn reserve<'a>(
        &'a self,
        now: Now,
        peer: &'a SharedPeer,
        count: usize,
        longest: usize,
    ) -> Option<Sealer<'a>> {
        if self.cut_off(now, peer).is_some() {
            return None;
        }
        let permit = self.with_connection(peer, |connection| {
            if connection.must_stage() {
                return None;
            }
            connection.reserve_data(now.monotonic, count, longest, self.mtu())
        })?;
        Some(Sealer::new(self, peer, permit))
    }

    /// Keeps a packet until there is a session. When too many wait, the oldest goes.
    fn stage(&self, peer: &SharedPeer, packet: &[u8]) {
        let (wake, pushed_out) = {
            let mut connection = peer.connection.lock();
            (connection.staged.is_watched(), connection.staged.push(packet))
        };
        self.drops.add(DropReason::QueueFull, pushed_out);
        // The control plane either sends them or starts the handshake that will.
        if wake {
            self.post(Mail::Peer(peer.id));
        }
    }
}

impl<L: Link> Exit for ToNetwork<'_, L> {
    fn room(&mut self, peer: &SharedPeer) -> Room {
        let Some(path) = self.shared.first_hop(peer) else { return Room::Bytes(usize::MAX) };
        match (self.link.room(path, 1), path) {
            (0, Path::Udp { .. }) => Room::NoneForAll,
            (0, Path::WebSocket(_)) => Room::NoneForPeer,
            (bytes, _) => Room::Bytes(bytes),
        }
    }

    fn pass(&mut self, peer: &Arc<SharedPeer>, cargo: Cargo) {
        let Self { shared, now, link } = self;
        match cargo {
            Cargo::Packet(_) if peer.limits.has_expired(*now) => {
                shared.drops.add(DropReason::PeerExpired, 1);
            }
            Cargo::Packet(packet) => shared.seal(*now, peer, &packet, *link),
            Cargo::Relayed(note, origin) => {
                shared.send_relayed(*now, [&origin, peer], &note, *link)
            }
        }
    }

    fn flush(&mut self) {
        self.link.flush();
    }
}
