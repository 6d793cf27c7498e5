//! State written as the lines of a config, and compared line by line.

mod lines;

use std::path::PathBuf;

pub use lines::{Lines, as_configured, render};

use crate::config::Key;

pub(crate) const BYTE_ORDER_MARK: char = '\u{feff}';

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

/// A file's contents, without the mark that some editors put first.
pub fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix(BYTE_ORDER_MARK.encode_utf8(&mut [0; 4]).as_bytes()).unwrap_or(text)
}
