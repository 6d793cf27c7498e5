//! The pqwg protocol without I/O: no socket, clock, thread or source of randomness of its own.
//!
//! A [`Device`] holds an interface's keys, peers, handshakes and timers. Its [`DataPlane`] seals
//! and opens packets, on as many threads as the caller likes. Public-key work comes out as [`Job`]s.
//!
//! ```text
//! packet ───▶ DataPlane::send ────▶ a Link          Device::poll ─────▶ datagrams, events
//! datagram ─▶ DataPlane::open ────▶ packets         Device::poll_job ─▶ Job::run ─▶ Device::complete
//! ```
//!
//! The `in_memory` example makes a handshake and sends a packet.
#![forbid(unsafe_code)]

mod access;
mod clock;
mod cookie;
mod crypto;
mod data;
mod device;
mod drops;
mod entropy;
mod handshake;
mod inbox;
mod indices;
mod ip;
pub mod joining;
mod keys;
mod notes;
mod paths;
mod peer;
mod pending;
mod post;
mod queues;
mod rate_limit;
mod reassembly;
mod replay;
mod routes;
mod session;
mod suite;
mod time;
mod wire;

pub use access::{Denial, Group, GroupName, MayReach, Reach, ReachError};
#[doc(hidden)]
pub use access::{Destination, Policy};
#[doc(hidden)]
pub use crypto::hash;
#[cfg(pqwg_stand_ins)]
pub use crypto::stand_ins;
pub use data::{Arrival, DataPlane, Link, Outgoing, Packet, Received};
pub use device::{
    Device, Job, Occupancy, Outcome, Output, PeerHistory, PeerInfo, PeerSettings, Psk,
};
pub use drops::DropReason;
pub use ipnet::IpNet;
pub use joining::{Invitation, InvitationError};
pub use keys::{
    ClassicPrivateKey, Fingerprint, KeyError, NetworkKey, NetworkSigner, Pin, PresharedKey,
    PrivateKey, PublicKey,
};
pub use notes::Standing;
pub use paths::{Detour, Path, PathKind, Transmit, WebSocketId};
pub use peer::{Dismissal, Trouble};
pub use post::{Edition, Letter, MAX_ANSWER, MAX_OPEN_QUESTIONS, MAX_QUESTION, Reply};
#[doc(hidden)]
pub use queues::{Backlog, Shedding};
pub use session::Cipher;
pub use suite::{LongTerm, Protocol, Suite};
pub use time::{Now, RekeyAfter};
pub use wire::TRANSPORT_OVERHEAD;
