//! An inner side that is no descriptor: the embedding program takes and gives batches of packets.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::Shared;
use super::outbox::Outbox;
use super::sender::BATCH_BYTES;
use crate::sys;

type Deliver = dyn Fn(&[&[u8]]) + Send + Sync;

/// The tunnel's end of [`Tunnel::over_packets`](crate::Tunnel::over_packets).
pub(crate) struct Application {
    pub(super) deliver: Box<Deliver>,
    sender: PacketSender,
}

/// Sends packets into a tunnel that was made by [`Tunnel::over_packets`](crate::Tunnel::over_packets).
///
/// It keeps nothing open. Before the tunnel starts, and after it stops, packets are dropped.
#[derive(Clone)]
pub struct PacketSender(Arc<OnceLock<(Weak<Shared>, Mutex<Outbox>)>>);

impl Application {
    pub(crate) fn new(deliver: Box<Deliver>) -> (Self, PacketSender) {
        let sender = PacketSender(Arc::default());
        (Self { deliver, sender: sender.clone() }, sender)
    }

    pub(super) fn attach(&self, shared: &Arc<Shared>) {
        self.sender.0.get_or_init(|| (Arc::downgrade(shared), Mutex::new(Outbox::new(shared))));
    }
}

impl PacketSender {
    /// Seals and sends IP packets on this thread, in as few system calls as the system allows.
    ///
    /// It never waits for the network: what that has no room for is queued. Returns the ICMP errors that the packets earned, such as for
    /// an address outside the allowed IPs. Treat those like packets that have arrived.
    #[must_use = "without the errors, a connection that cannot work hangs"]
    pub fn send(&self, packets: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
        let Some((shared, outbox)) = self.running() else { return Vec::new() };
        // A worker that is delivering holds this lock already.
        let sockets = shared.sockets.read_recursive();
        let Some(socket) = sockets.as_deref().map(|sockets| sockets.metered(0)) else {
            return Vec::new();
        };
        let (mut outbox, now) = (outbox.lock(), sys::now());
        let mut bytes = 0;
        for packet in packets {
            // The data plane counts what it refuses.
            let _ = shared.data.send(now, packet.as_ref(), &mut outbox.on(socket));
            bytes += packet.as_ref().len();
            if bytes >= BATCH_BYTES {
                shared.data.flush(sys::now(), &mut outbox.on(socket));
                bytes = 0;
            }
        }
        let errors = outbox.finish(&shared, socket);
        shared.alarm.bring_forward(shared.data.deadline());
        errors
    }

    /// Whether an address is within some peer's allowed IPs.
    pub fn has_route(&self, to: IpAddr) -> bool {
        self.running().is_some_and(|(shared, _)| shared.data.has_route(to))
    }

    fn running(&self) -> Option<(Arc<Shared>, &Mutex<Outbox>)> {
        let (shared, outbox) = self.0.get()?;
        Some((shared.upgrade()?, outbox))
    }
}

impl fmt::Debug for PacketSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PacketSender").finish_non_exhaustive()
    }
}

impl fmt::Debug for Application {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Application").finish_non_exhaustive()
    }
}
