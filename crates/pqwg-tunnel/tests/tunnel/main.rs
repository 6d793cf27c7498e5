//! Tunnels over socket pairs and loopback UDP, which need no privileges.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers of tests")]

mod end;
mod following;
mod metrics;
mod model;
mod packets;
mod post;
mod psk;
mod requests;
mod traffic;
#[cfg(feature = "websocket")]
mod websocket;
