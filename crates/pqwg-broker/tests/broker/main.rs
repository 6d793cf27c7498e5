//! The real program, on loopback. Each test has an address of its own in 127/8, which takes Linux.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod keys;
mod mishaps;
mod relay;
mod release;
mod revocations;
mod site;
mod storage;
mod strangers;
