//! What the data plane and the control plane both know of a peer.

mod connection;
mod export;
mod key;
mod limits;
mod notes;
mod paths;
mod profiles;
mod sessions;
mod staging;
mod timestamps;

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

pub(crate) use connection::{Connection, Demand, Permit};
pub(crate) use key::PeerKey;
pub(crate) use limits::Limits;
pub(crate) use notes::Via;
pub(crate) use profiles::{Batch, Follower, Server};
pub(crate) use staging::StagingBudget;
pub(crate) use timestamps::SpentTimestamps;

/// Rises with each peer added, and is never used again.
pub(crate) type PeerId = u64;

pub(crate) struct SharedPeer {
    pub(crate) id: PeerId,
    pub(crate) key: PeerKey,
    pub(crate) connection: Mutex<Connection>,
    pub(crate) limits: Limits,
    /// The source of its latest packet from outside its allowed IPs.
    pub(crate) wrong_source: Mutex<Option<IpAddr>>,
    pub(crate) sent: ByteCount,
    pub(crate) received: ByteCount,
}

/// Something that keeps a peer from connecting. It is for people to read and changes no behaviour,
/// since a forged or replayed hello can cause it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trouble {
    /// The peer's handshake carries another preshared key.
    PskDiffers,
    /// The peer's hello is older than the last one confirmed.
    ClockWentBack,
    /// Datagrams for the peer came back as packets for the peer.
    RoutingLoop,
    /// This many hellos in a row got no response.
    NoAnswer(u32),
    /// The peer has said that it lets us in no more. Nobody else can cause this one.
    Dismissed(Dismissal),
}

/// Why one end lets the other in no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dismissal {
    /// The other's key has expired there.
    Expired,
    /// The other was removed there.
    Removed,
}

#[derive(Default)]
pub(crate) struct ByteCount(AtomicU64);

impl ByteCount {
    pub(crate) fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
