//! Which peer a packet is for.

use std::net::IpAddr;
use std::sync::Arc;

use super::{DataPlane, Shared};
use crate::ip::IpPacket;
use crate::paths::SMALL_PROBE_LEN;
use crate::peer::{Connection, SharedPeer};
use crate::{DropReason, TRANSPORT_OVERHEAD, Trouble};

/// The most peers in a routing loop that is recognised.
const MAX_LOOP: usize = 8;

impl DataPlane {
    /// Whether an address is within some peer's allowed IPs.
    #[doc(hidden)]
    pub fn has_route(&self, to: IpAddr) -> bool {
        self.0.routes.read().lookup(to).is_some()
    }
}

impl Shared {
    pub(super) fn route(&self, packet: &[u8]) -> Result<Arc<SharedPeer>, DropReason> {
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
        Ok(peer)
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
