//! From packets to datagrams.

use std::net::IpAddr;
use std::sync::Arc;

use super::icmp::Complaint;
use super::{DataPlane, Sealer, Shared};
use crate::inbox::Mail;
use crate::ip::IpPacket;
use crate::paths::SMALL_PROBE_LEN;
use crate::peer::{Connection, SharedPeer};
use crate::{DropReason, Now, TRANSPORT_OVERHEAD, Transmit, Trouble};

/// The most peers in a routing loop that is recognised.
const MAX_LOOP: usize = 8;

/// The peer that a packet is for. Good for any packets with the same destination.
pub struct Route<'a> {
    shared: &'a Shared,
    peer: Arc<SharedPeer>,
}

impl DataPlane {
    /// Seals one IP packet. `None` means that it waits for a session, is too large for the path or goes by relay,
    /// and will come out of [`Device::poll`](crate::Device::poll).
    /// To send batches without allocating, use [`Self::route`].
    pub fn send(&self, now: Now, packet: &[u8]) -> Result<Option<Transmit>, DropReason> {
        let route = self.route(packet)?;
        route.check(now, packet)?;
        let sealer = route.reserve_for(now, 1, packet.len());
        let Some(mut sealer) = sealer.filter(|sealer| sealer.fits(packet.len())) else {
            route.stage(packet);
            return Ok(None);
        };
        sealer.seal_one(packet).map(Some).ok_or(DropReason::BadPacket)
    }

    /// Finds the peer for an IP packet, of which only the headers are read.
    pub fn route(&self, packet: &[u8]) -> Result<Route<'_>, DropReason> {
        self.0.route(packet).inspect_err(|&reason| self.0.drops.add(reason, 1))
    }

    /// Whether an address is within some peer's allowed IPs.
    #[doc(hidden)]
    pub fn has_route(&self, to: IpAddr) -> bool {
        self.0.routes.read().lookup(to).is_some()
    }

    /// The ICMP error to deliver for a packet that had [no route](DropReason::NoRoute).
    /// `None` if it may get none, or too many have gone out.
    pub fn unreachable(&self, now: Now, packet: &[u8]) -> Option<Vec<u8>> {
        self.0.icmp.error(now.monotonic, Complaint::Unreachable, packet)
    }
}

impl Shared {
    fn route(&self, packet: &[u8]) -> Result<Route<'_>, DropReason> {
        let packet = IpPacket::parse(packet)?;
        let own_datagram = packet.udp_from(self.local_port());
        // Rule P6: a peer must not reach what lies behind our other peers.
        if own_datagram.is_some_and(|(_, len)| len == SMALL_PROBE_LEN + TRANSPORT_OVERHEAD) {
            return Err(DropReason::ProbeInTunnel);
        }
        let Some(peer) = self.routes.read().lookup(packet.destination).cloned() else {
            // Kernels chatter on any interface that comes up, and that must not look like a mistake in the config.
            let is_chatter = packet.destination.is_multicast();
            return Err(if is_chatter { DropReason::Multicast } else { DropReason::NoRoute });
        };
        if let Some((destination, _)) = own_datagram
            && self.is_looping(&peer, destination)
        {
            self.with_connection(&peer, |connection| connection.report(Trouble::RoutingLoop));
            return Err(DropReason::RoutingLoop);
        }
        Ok(Route { shared: self, peer })
    }

    /// Whether a datagram of our own, sealed for `carrier`, would come round to `destination` again.
    ///
    /// One peer may rightly be reached through another, and an endpoint among the allowed IPs may
    /// still be routed around the tunnel. So a hop counts only if a datagram was seen to take it.
    fn is_looping(&self, carrier: &SharedPeer, destination: (IpAddr, u16)) -> bool {
        let endpoint = |connection: &Connection| {
            connection.path()?.udp_address().map(|to| (to.ip().to_canonical(), to.port()))
        };
        let first = {
            let mut connection = carrier.connection.lock();
            connection.carried = Some(destination);
            endpoint(&connection)
        };
        let next = |&hop: &(IpAddr, u16)| {
            let carrier =
                self.routes.read().lookup(hop.0).cloned().filter(|_| hop != destination)?;
            let mut connection = carrier.connection.lock();
            // A sighting is used up, so that a mended route is not held against the peer.
            connection
                .carried
                .take_if(|carried| *carried == hop)
                .and_then(|_| endpoint(&connection))
        };
        std::iter::successors(first, next).take(MAX_LOOP).any(|hop| hop == destination)
    }
}

impl Route<'_> {
    /// Holds a packet against the peer's limits, and notes the flow that it opens. Call this for
    /// each packet, or once for all segments of one. Without it, a peer that has or later gets
    /// [`may_reach`](crate::PeerSettings::may_reach) cannot reply to our side.
    pub fn check(&self, now: Now, packet: &[u8]) -> Result<(), DropReason> {
        let (shared, limits) = (self.shared, &self.peer.limits);
        // Rule 13: no packet goes to an expired peer.
        let reason = if limits.has_expired(now) {
            shared.note_expired(&self.peer);
            DropReason::PeerExpired
        } else if !limits.with_filter(|filter| filter.sends(now.monotonic, packet)) {
            DropReason::Denied
        } else {
            return Ok(());
        };
        shared.drops.add(reason, 1);
        Err(reason)
    }

    /// Reserves counters for `count` packets of up to `longest` bytes, and for their
    /// [Parts](Sealer::seal_parts). `None` means that they must be [staged](Self::stage).
    pub fn reserve_for(&self, now: Now, count: usize, longest: usize) -> Option<Sealer<'_>> {
        // Rule 14: the counters may have been used before, by the machine that this is a copy of.
        if self.shared.epoch.is_over(now) {
            self.shared.note_expired(&self.peer);
            return None;
        }
        let permit = self.shared.with_connection(&self.peer, |connection| {
            if connection.must_stage() || self.peer.limits.has_expired(now) {
                return None;
            }
            connection.reserve_data(now.monotonic, count, longest, self.shared.mtu())
        })?;
        Some(Sealer::new(self.shared, &self.peer, permit))
    }

    /// Keeps a packet until there is a session. When the queue is full the oldest packet goes.
    pub fn stage(&self, packet: &[u8]) {
        let (wake, pushed_out) = {
            let mut connection = self.peer.connection.lock();
            (connection.staged.is_watched(), connection.staged.push(packet))
        };
        self.shared.drops.add(DropReason::QueueFull, pushed_out);
        // The control plane either sends the queue or starts the handshake that will.
        if wake {
            self.shared.post(Mail::Peer(self.peer.id));
        }
    }
}
