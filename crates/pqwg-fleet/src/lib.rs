//! What a server decides for its clients: their addresses, keys, configs and rosters.
//!
//! ```text
//! Server ── add, set, reissue, remove ──▶ Edit ── write ──▶ Written: the changes for the daemon
//!                                          └── client_config
//! ```
//!
//! Nothing here prints, or talks to a daemon or the host. Warnings go to the `log` crate.
#![forbid(unsafe_code)]

/// Returns [`Error::Refused`] with this message.
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::Error::Refused(format!($($message)+)))
    };
}

mod addresses;
mod advice;
mod client;
mod comments;
mod edit;
mod groups;
pub mod invitations;
pub mod keys;
pub mod migrate;
pub mod profile;
pub mod qr;
pub mod roster;
mod rotation;
mod server;
mod terms;

pub use addresses::{is_edge, own_addresses};
pub use advice::warn_of_limits;
pub use client::{ClientConfig, warn_of_name_servers};
pub use edit::{Edit, Written};
pub use groups::is_in;
use pqwg_config::config;
pub use server::{Server, matcher};
pub use terms::Terms;

/// Why a change was not made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    /// What was asked cannot be had. The text says why, and what to do.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Edit(#[from] pqwg_edit::Error),
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Value(#[from] config::Cause),
    #[error(transparent)]
    Text(#[from] pqwg_config::text::Error),
    #[error(transparent)]
    Write(#[from] pqwg_config::files::WriteError),
    #[error(transparent)]
    Key(#[from] pqwg_proto::KeyError),
    #[error("the system's random generator failed: {0}")]
    Random(getrandom::Error),
}

type Result<T, E = Error> = std::result::Result<T, E>;
