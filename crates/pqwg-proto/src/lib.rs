//! The pqwg protocol without I/O.
#![forbid(unsafe_code)]
#![allow(dead_code)]

mod crypto;
mod drops;
mod keys;
mod suite;
mod time;
mod wire;

pub use drops::DropReason;
pub use ipnet::IpNet;
pub use keys::{ClassicPrivateKey, Fingerprint, KeyError, PresharedKey, PrivateKey, PublicKey};
pub use suite::{Protocol, Suite};
pub use time::{Now, RekeyAfter};
pub use wire::{TRANSPORT_HEADER_LEN, TRANSPORT_OVERHEAD};
