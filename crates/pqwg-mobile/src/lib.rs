//! Kotlin and Swift bindings: all that an Android `VpnService` or an iOS packet tunnel needs.
//!
//! Every call returns a typed error, and none lets a panic through. docs/mobile.md is the guide.
//! The crate has no Rust API.

mod config;
mod entropy;
mod error;
mod following;
mod joining;
mod keys;
mod logging;
mod overview;
mod platform;
mod qr;
mod status;
mod sys;
#[cfg(test)]
mod tests;
mod tunnel;

use config::TunnelConfig;
use error::PqwgError;
use platform::{PacketSink, Platform, ProfileSink};
use status::TunnelStatus;

uniffi::setup_scaffolding!();
