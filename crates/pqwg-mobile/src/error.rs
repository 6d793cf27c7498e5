//! What a call can fail with.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pqwg_config::config::{self, Cause, Key};

use crate::joining::JoinFailure;

/// Why a call failed. Each `reason` is a sentence for the user, and holds no secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error, uniffi::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the same throughout")]
pub enum PqwgError {
    /// A key or a suite's name is wrong.
    #[error("{reason}")]
    InvalidKey { reason: String },
    /// The config is wrong, at this line if one is at fault.
    #[error("{reason}")]
    InvalidConfig { line: Option<u32>, reason: String },
    /// The config has a setting that an app does not take, such as a command.
    #[error("{setting}: {reason}")]
    Refused { setting: String, reason: String },
    /// A QR code or an invitation cannot be made or read.
    #[error("{reason}")]
    InvalidCode { reason: String },
    /// An invitation has not led to a config.
    #[error("{reason}")]
    NotJoined { failure: JoinFailure, reason: String },
    /// The system or the app's own callback refused something.
    #[error("{reason}")]
    Unavailable { reason: String },
    /// The call is not allowed here.
    #[error("{reason}")]
    Misuse { reason: String },
    /// The tunnel was stopped, or its descriptor has gone.
    #[error("the tunnel has stopped")]
    Stopped,
    /// A fault in pqwg. Stop the tunnel, and start another.
    #[error("an internal error in pqwg; please report it")]
    Internal,
}

/// Runs the body of an exported function. A panic's own text is dropped, as it could hold anything.
pub(crate) fn guard<T>(body: impl FnOnce() -> Result<T, PqwgError>) -> Result<T, PqwgError> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(PqwgError::Internal))
}

impl PqwgError {
    pub(crate) fn refused(setting: Key, reason: &str) -> Self {
        Self::Refused { setting: setting.to_string(), reason: reason.into() }
    }

    pub(crate) fn in_config(reason: impl ToString) -> Self {
        Self::InvalidConfig { line: None, reason: reason.to_string() }
    }

    pub(crate) fn unavailable(reason: impl ToString) -> Self {
        Self::Unavailable { reason: reason.to_string() }
    }
}

impl From<pqwg_proto::KeyError> for PqwgError {
    fn from(error: pqwg_proto::KeyError) -> Self {
        Self::InvalidKey { reason: error.to_string() }
    }
}

impl From<pqwg_fleet::qr::Error> for PqwgError {
    fn from(error: pqwg_fleet::qr::Error) -> Self {
        Self::InvalidCode { reason: error.to_string() }
    }
}

impl From<config::Error> for PqwgError {
    fn from(error: config::Error) -> Self {
        let line = error.line.and_then(|line| line.try_into().ok());
        match (error.key, error.cause) {
            (Some(key), Cause::KeyFilesRefused) => Self::refused(key, crate::config::NO_FILES),
            (Some(key), cause) => Self::InvalidConfig { line, reason: format!("{key}: {cause}") },
            (None, cause) => Self::InvalidConfig { line, reason: cause.to_string() },
        }
    }
}

impl From<pqwg_tunnel::Error> for PqwgError {
    fn from(error: pqwg_tunnel::Error) -> Self {
        use pqwg_tunnel::Error::{Port, Stopped, System};
        match error {
            Stopped => Self::Stopped,
            Port { .. } | System(_) => Self::unavailable(error),
            _ => Self::in_config(error),
        }
    }
}
