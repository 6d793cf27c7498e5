//! The data plane: everything that happens per packet, on any thread.
//!
//! ```text
//! send:  route ─▶ check ─▶ queue, unless nothing waits ─▶ reserve counters ─▶ seal
//! open:  authenticate ─▶ commit ─▶ admit ─▶ hold, if the peer's rate is limited
//! ```
//!
//! Lock order: `from_peers`, `to_peers`, `indices`, a peer's `connection`, `wholes`. `routes` may be
//! taken under a peer's filter. Otherwise those two, `relays` and `inbox` are held with no lock but a queue's.

mod admit;
mod commit;
pub(crate) mod ecn;
mod hold;
mod icmp;
mod link;
mod receive;
mod received;
mod relay;
mod route;
mod sealer;
mod send;

use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

pub use link::{Link, Outgoing, Packet};
pub use received::{Arrival, Received};
pub(crate) use sealer::Sealer;

use self::icmp::Icmp;
use self::relay::Relays;
use crate::clock::SessionEpoch;
use crate::drops::DropCounters;
use crate::inbox::{Inbox, Mail};
use crate::indices::{Indices, Slot};
use crate::joining::Hallway;
use crate::notes::parts::Wholes;
use crate::paths::Way;
use crate::peer::{Connection, SharedPeer, StagingBudget};
use crate::queues::{Direction, Queue};
use crate::routes::Routes;
use crate::wire::{Index, Mac1Key};
use crate::{DropReason, Fingerprint, Now, Protocol};

const DEFAULT_MTU: u16 = 1420;

/// Seals and opens packets for a [`Device`](crate::Device). Clones share one state and may work in parallel.
#[derive(Clone)]
pub struct DataPlane(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) routes: RwLock<Routes>,
    pub(crate) indices: RwLock<Indices>,
    pub(crate) mac1_keys: RwLock<Vec<(Protocol, Fingerprint, Mac1Key)>>,
    pub(crate) relays: RwLock<Relays>,
    pub(crate) hallway: Hallway,
    pub(crate) inbox: Mutex<Inbox>,
    pub(crate) to_peers: Queue,
    pub(crate) from_peers: Queue,
    pub(crate) staging: StagingBudget,
    pub(crate) drops: DropCounters,
    pub(crate) wholes: Mutex<Wholes>,
    pub(crate) wrong_key_from: Mutex<Option<SocketAddr>>,
    pub(crate) epoch: SessionEpoch,
    icmp: Icmp,
    mtu: AtomicU16,
    local_port: AtomicU16,
}

impl DataPlane {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Shared {
            routes: Default::default(),
            indices: Default::default(),
            mac1_keys: Default::default(),
            relays: Default::default(),
            hallway: Default::default(),
            inbox: Default::default(),
            to_peers: Queue::new(Direction::ToPeer),
            from_peers: Queue::new(Direction::FromPeer),
            staging: Default::default(),
            drops: Default::default(),
            wholes: Default::default(),
            wrong_key_from: Default::default(),
            epoch: Default::default(),
            icmp: Default::default(),
            mtu: DEFAULT_MTU.into(),
            local_port: 0.into(),
        }))
    }

    /// Sets the size that padding stays within. It starts at 1,420.
    pub fn set_mtu(&self, mtu: u16) {
        self.0.mtu.store(mtu, Relaxed);
    }

    /// Limits all that is sent to so many bits a second, counting each datagram's outer headers.
    pub fn set_rate_limit(&self, bits_per_second: Option<NonZeroU64>) {
        self.0.to_peers.pace.set(bits_per_second);
    }

    /// When, on the monotonic clock, [`Self::flush`] or [`Self::take_held`] may next have work.
    /// There is none while no packet is queued.
    pub fn deadline(&self) -> Option<Duration> {
        self.0.to_peers.deadline().into_iter().chain(self.0.from_peers.deadline()).min()
    }

    /// Names the UDP port that datagrams leave from, so that they are recognised if routed back in.
    pub fn set_local_port(&self, port: u16) {
        self.0.local_port.store(port, Relaxed);
    }

    /// Counts drops that happen outside this crate. Every error that it returns is counted already.
    #[doc(hidden)]
    pub fn count_drops(&self, reason: DropReason, count: usize) {
        self.0.drops.add(reason, count);
    }

    /// Where the latest handshake came from that was for none of our keys. Anyone can forge that.
    #[doc(hidden)]
    pub fn wrong_key_from(&self) -> Option<SocketAddr> {
        *self.0.wrong_key_from.lock()
    }

    /// Drops for this reason since the start.
    pub fn drops(&self, reason: DropReason) -> u64 {
        self.0.drops.get(reason)
    }
}

impl Shared {
    pub(crate) fn mtu(&self) -> usize {
        self.mtu.load(Relaxed).into()
    }

    pub(crate) fn local_port(&self) -> u16 {
        self.local_port.load(Relaxed)
    }

    /// What an index names. Rule P5: by relay, only the origin's own can be named.
    pub(crate) fn slot(&self, index: Index, from: Way) -> Result<Slot, DropReason> {
        let slot = self.indices.read().get(index).cloned();
        slot.filter(|slot| from.may_be_of(slot.peer())).ok_or(DropReason::UnknownIndex)
    }

    /// Works on a peer's connection, and then wakes the control plane if a timer has moved forward.
    pub(crate) fn with_connection<T>(
        &self,
        peer: &SharedPeer,
        work: impl FnOnce(&mut Connection) -> T,
    ) -> T {
        let mut connection = peer.connection.lock();
        let result = work(&mut connection);
        let wake = connection.needs_wakeup();
        drop(connection);
        if wake {
            self.post(Mail::Peer(peer.id));
        }
        result
    }

    /// Why no session with a peer may be used, although the control plane has yet to erase them.
    fn cut_off(&self, now: Now, peer: &SharedPeer) -> Option<DropReason> {
        let reason = if peer.limits.has_expired(now) {
            // Rule 13.
            DropReason::PeerExpired
        } else if self.epoch.is_over(now) {
            // Rule 14: counters and replay windows may have gone back, with the machine.
            DropReason::Expired
        } else {
            return None;
        };
        self.note_expired(peer);
        Some(reason)
    }

    /// After a step of the clock the control plane has yet to learn of it. This wakes it, once.
    fn note_expired(&self, peer: &SharedPeer) {
        self.with_connection(peer, Connection::want_handshake);
    }

    pub(crate) fn post(&self, mail: Mail) {
        let posted = self.inbox.lock().push(mail);
        match posted {
            Ok(Some(waker)) => waker.wake(),
            Ok(None) => {}
            Err(reason) => self.drops.add(reason, 1),
        }
    }
}
