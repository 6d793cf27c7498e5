//! State written as the lines of a config, and compared line by line.

mod lines;

use std::path::PathBuf;

pub use lines::{Lines, as_configured, render};

use crate::config::Key;

/// Why some state has no lines.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("{0} cannot name {1:?} in a config; use a path without `#` or control characters")]
    UnwritablePath(Key, PathBuf),
    #[error("the daemon did not give a peer's whole key")]
    NoWholeKey,
}
