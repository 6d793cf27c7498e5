//! Why a tunnel did not start, or refused a request.

use std::io;
use std::net::SocketAddr;

use pqwg_config::change::Refusal;

/// Why a tunnel did not start, or refused a request. A refused request has changed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("cannot make the interface {name}: {cause}{}", device_hint(cause))]
    Device { name: String, cause: io::Error },
    #[error("cannot listen on UDP port {port}: {cause}; choose another ListenPort")]
    Port { port: u16, cause: io::Error },
    #[error("the port cannot change, because the socket belongs to the application")]
    PortIsFixed,
    #[error("cannot set the fwmark: {0}")]
    Mark(io::Error),
    #[error("cannot serve metrics on {address}: {cause}; choose another MetricsListen")]
    Metrics { address: SocketAddr, cause: io::Error },
    #[error("cannot accept WebSockets on {address}: {cause}; choose another WebSocketListen")]
    WebSocketListen { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Unlike the others, this one comes of a request that was applied.
    #[error(
        "the last key that was exported for {peer} still works, as no random key could take its place: {cause}; revoke it where it is used"
    )]
    NotWithdrawn { peer: String, cause: String },
    #[error("the tunnel has stopped")]
    Stopped,
    #[error("cannot start the tunnel: {0}")]
    System(io::Error),
}

impl Error {
    /// The positive error number for a control socket's reply.
    pub fn errno(&self) -> i32 {
        match self {
            Self::Device { cause, .. }
            | Self::Port { cause, .. }
            | Self::Mark(cause)
            | Self::Metrics { cause, .. }
            | Self::WebSocketListen { cause, .. }
            | Self::System(cause) => cause.raw_os_error().unwrap_or(libc::EIO),
            Self::Refused(refusal) => refusal.errno(),
            Self::PortIsFixed => libc::EOPNOTSUPP,
            Self::NotWithdrawn { .. } => libc::EIO,
            Self::Stopped => libc::ENODEV,
        }
    }
}

fn device_hint(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "; run as root, or with CAP_NET_ADMIN and access to /dev/net/tun"
        }
        Some(libc::EBUSY | libc::EINVAL) => "; an interface of that name may exist already",
        Some(libc::ENOENT | libc::ENODEV) => {
            "; load the tun module, or pass /dev/net/tun into the container"
        }
        _ => "",
    }
}
