//! A log that cannot be flooded, and that stops nothing when nobody reads it.
//!
//! This crate serves the others of pqwg, and may change in any release.
#![forbid(unsafe_code)]

mod limiter;
mod queue;

pub use limiter::Limiter;
pub use queue::{dropped, flush, hold, make_room, say, send, start};
