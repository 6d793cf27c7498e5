//! The insides of the `pqwg-broker` program, open to its tests, benchmark and fuzz target.
//!
//! They are not an API, and change without notice. PROTOCOL.md specifies what is spoken.
#![doc(hidden)]
#![allow(missing_docs, reason = "not an API")]

#[cfg(feature = "program")]
pub mod device;
#[cfg(feature = "program")]
mod ledger;
pub mod protocol;
#[cfg(feature = "program")]
pub mod server;
#[cfg(feature = "program")]
pub mod store;
#[cfg(feature = "program")]
pub mod sys;
