//! Profiles: what a server signs for its followers, and how they check it.
//!
//! ```text
//! Follower ── question ──▶ the two tunnels ──▶ Publisher
//!          ◀── answer ───                  ◀──
//! ```
//!
//! [`Publisher`] and [`Follower`] do no I/O. [`Following`] runs a follower for a [`Home`].
#![forbid(unsafe_code)]

mod follower;
mod following;
mod publisher;
#[cfg(test)]
mod tests;
mod wire;

pub use follower::{Follower, Refusal};
pub use following::{Following, Home, HomeError};
pub use pqwg_config::profile::Held;
pub use publisher::Publisher;
