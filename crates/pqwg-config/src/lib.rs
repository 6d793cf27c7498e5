//! What can be set and seen on a pqwg interface.
//!
//! A [`Request`] changes an interface and a [`Status`] describes one. [`config`] reads requests
//! from config files, and [`uapi`] carries both over the control socket. [`text`] writes configs.
#![forbid(unsafe_code)]

#[macro_use]
mod settings;

pub mod change;
pub mod config;
mod expires;
mod fallback;
pub mod files;
mod history;
mod public_endpoint;
mod request;
mod setup;
mod status;
pub mod text;
pub mod uapi;
pub mod words;

pub use expires::Expires;
pub use fallback::{FallbackSpec, MAX_FALLBACKS, WebSocketUrl};
pub use history::History;
pub use public_endpoint::PublicEndpoint;
pub use request::{
    CipherChoice, EndpointSpec, MAX_PEERS, MAX_PREFIXES, Mode, PeerChange, PrefixChange, PskSource,
    Request,
};
pub use settings::{Member, SetWord};
pub use setup::{InterfaceSetup, PeerSetup};
pub use status::{PeerStatus, Problem, Status};
