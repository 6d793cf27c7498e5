//! A post-quantum WireGuard interface, as a library.
//!
//! A [`Tunnel`] carries packets between a packet device and a UDP socket, which are its own or
//! the application's. It is configured with a [`Request`], built by hand or from a
//! [`config::Config`], and observed through [`Status`]. The `over_fd` example runs two.
//!
//! To drive the protocol from an event loop of your own, use [`proto`] instead.

pub mod config;
mod control;
mod data;
mod error;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod offload;
#[doc(hidden)]
pub mod program;
mod request;
mod status;
mod sys;
mod tunnel;
pub mod uapi;

pub use error::Error;
pub use pqwg_proto as proto;
pub use request::{
    EndpointSpec, MAX_PEERS, MAX_PREFIXES, Mode, PeerChange, PrefixChange, PskSource, Request,
};
pub use status::{PeerStatus, Problem, Status};
pub use tunnel::{Builder, Tunnel};
