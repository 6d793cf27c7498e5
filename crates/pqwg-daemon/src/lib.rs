//! A post-quantum WireGuard interface, as a library.

pub mod config;
#[doc(hidden)]
pub mod host;
mod request;
mod status;
pub mod uapi;

pub use pqwg_proto as proto;
pub use request::{
    EndpointSpec, MAX_PEERS, MAX_PREFIXES, Mode, PeerChange, PrefixChange, PskSource, Request,
};
pub use status::{PeerStatus, Problem, Status};
