//! The control socket's protocol: WireGuard's cross-platform one, with more keys.
//!
//! A message is `key=value` lines and then a blank line. Nothing here does I/O.

pub(crate) mod field;
mod request;
mod status;
#[cfg(test)]
mod tests;

pub use request::{
    Command, Decoder, drain_request, encode_request, encode_set_reply, encode_set_warning,
};
pub use status::{StatusDecoder, encode_status};

use crate::config::Cause;

/// The most bytes in a line, without its line feed.
pub const MAX_LINE: usize = crate::config::MAX_LINE;

/// Marks our replies, and leads our requests so that another daemon refuses them before it can
/// mistake a fingerprint for a key.
const DIALECT: (&str, u32) = ("pqwg", 1);

/// Why a message was refused. It never holds text from the message.
#[derive(Debug, thiserror::Error)]
#[error("line {line} of the message: {cause}")]
pub struct Error {
    line: usize,
    cause: Cause,
}

impl Error {
    /// The positive error number for the reply.
    pub fn errno(&self) -> i32 {
        match self.cause {
            Cause::LineTooLong | Cause::TooManyPeers | Cause::TooManyPrefixes => libc::E2BIG,
            _ => libc::EINVAL,
        }
    }
}

/// The lines by which a client tells one kind of reply from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyLine<'a> {
    /// A status from a pqwg daemon starts with this.
    Dialect,
    /// The outcome: 0, or the positive error number.
    Errno(i32),
    /// A pqwg daemon's reason for an error.
    Error(&'a str),
    /// What a request that was applied leaves for the operator to do.
    Warning(&'a str),
    /// Any other.
    Other,
}

impl<'a> ReplyLine<'a> {
    /// Reads a line, with or without its line feed.
    pub fn parse(line: &'a [u8]) -> Self {
        match field::split(field::without_line_feed(line)) {
            Ok((key, _)) if key == DIALECT.0 => Self::Dialect,
            Ok(("errno", number)) => {
                number.parse().map(i32::saturating_abs).map_or(Self::Other, Self::Errno)
            }
            Ok(("error", message)) => Self::Error(message),
            Ok(("warning", message)) => Self::Warning(message),
            _ => Self::Other,
        }
    }
}
