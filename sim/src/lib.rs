//! A network of pqwg cores in virtual time, for tests, fuzzing and the loss model.
//!
//! It uses the core's public API alone, and reads datagrams with code of its own.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "all of this is a test")]

mod checker;
mod datagram;
mod host;
mod joining;
mod load;
pub mod loss;
mod mesh;
mod network;
mod simulator;
#[cfg(test)]
mod tests;
mod topology;
mod uplink;

use std::time::Duration;

use pqwg_proto::{Protocol, Suite};

pub use datagram::{Datagram, Kind, repair_mac1};
pub use host::{Host, HostId, PeerConfig};
pub use joining::simulate_joining;
pub use load::{Stream, simulate_load};
pub use mesh::{HUB, simulate_mesh};
pub use network::{Event, Network, Quality, packet};
pub use simulator::{Tally, script_from_seed, simulate, simulate_mishaps};
pub use topology::Nat;
pub use uplink::Uplink;

/// Classical WireGuard and every suite of this build.
pub fn protocols() -> impl Iterator<Item = Protocol> + Clone {
    [Protocol::Classic].into_iter().chain(Suite::available().map(Protocol::PostQuantum))
}

/// Seconds.
pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Milliseconds.
pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
