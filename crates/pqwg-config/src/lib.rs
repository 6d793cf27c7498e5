//! What can be set and seen on a pqwg interface.
//!
//! A [`Request`] changes an interface and a [`Status`] describes one. [`config`] reads requests
//! from config files, and a control socket carries both.
//!
//! What these pages do not show serves the other crates of pqwg, and may change in any release.
#![forbid(unsafe_code)]

#[macro_use]
mod settings;

#[doc(hidden)]
pub mod change;
pub mod config;
mod expires;
mod fallback;
#[doc(hidden)]
pub mod files;
mod history;
mod http_proxy;
mod invited;
pub mod names;
pub mod profile;
mod public_endpoint;
mod rate;
mod request;
mod setup;
mod status;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod uapi;
#[doc(hidden)]
pub mod words;

pub use change::Refusal;
pub use expires::Expires;
pub use fallback::{FallbackSpec, MAX_FALLBACKS, WebSocketUrl};
pub use history::History;
pub use http_proxy::{HttpProxy, ProxyChoice, ProxyEnvironment};
pub use invited::Invited;
pub use public_endpoint::PublicEndpoint;
pub use rate::Rate;
pub use request::{
    CipherChoice, EndpointSpec, MAX_PEERS, MAX_PREFIXES, Mode, PeerChange, PrefixChange, PskSource,
    Request,
};
#[doc(hidden)]
pub use settings::SetWord;
#[doc(hidden)]
pub use setup::{InterfaceSetup, PeerOptions, PeerSetup};
pub use status::{PeerStatus, Problem, Status};
