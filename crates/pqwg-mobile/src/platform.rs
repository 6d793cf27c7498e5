//! What the app does for the tunnel.

use std::cell::Cell;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

/// The app's side of a tunnel. It is called on any thread, and must not call the tunnel.
#[uniffi::export(foreign)]
pub trait Platform: Send + Sync {
    /// Exempts a socket from the VPN, and says whether it did. A socket that is not exempt is not used.
    fn protect(&self, socket: i32) -> Result<bool, PlatformError>;

    /// Looks up a name outside the VPN, and gives its addresses, the best first. It may block.
    fn resolve(&self, host: String) -> Result<Vec<String>, PlatformError>;
}

/// Takes the packets that arrive. It is called on the tunnel's threads, and may call only `send`.
#[uniffi::export(foreign)]
pub trait PacketSink: Send + Sync {
    /// Takes IP packets. If it fails, they are lost and the tunnel goes on.
    fn deliver(&self, packets: Vec<Vec<u8>>) -> Result<(), PlatformError>;
}

/// Takes the profiles of the server that a tunnel follows. It must not call the tunnel.
#[uniffi::export(foreign)]
pub trait ProfileSink: Send + Sync {
    /// Takes a profile that has been checked, to store. The tunnel has it already, but its network
    /// settings are the app's to apply.
    fn keep(&self, profile: Vec<u8>) -> Result<(), PlatformError>;
}

/// Why a callback failed. Any other exception that it throws becomes this one.
#[derive(Debug, thiserror::Error, uniffi::Error)]
pub enum PlatformError {
    /// It failed.
    #[error("{reason}")]
    Failed {
        /// Why, for the user.
        reason: String,
    },
}

impl From<uniffi::UnexpectedUniFFICallbackError> for PlatformError {
    fn from(error: uniffi::UnexpectedUniFFICallbackError) -> Self {
        // The JVM adds its stack trace.
        Self::Failed { reason: error.reason.lines().next().unwrap_or_default().into() }
    }
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "on Android the lint misses this `const`")]
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether the tunnel is waiting for this thread, which therefore must not wait for the tunnel.
pub(crate) fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

pub(crate) fn protect(platform: &dyn Platform, socket: BorrowedFd<'_>) -> io::Result<()> {
    let is_exempt = call_app(|| platform.protect(socket.as_raw_fd()))?;
    is_exempt.then_some(()).ok_or_else(|| io::Error::other("the app could not protect a socket"))
}

pub(crate) fn resolve(platform: &dyn Platform, host: &str) -> io::Result<Vec<IpAddr>> {
    let found = call_app(|| platform.resolve(host.into()))?;
    let addresses: Vec<_> = found.iter().filter_map(|address| address.parse().ok()).collect();
    if addresses.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    Ok(addresses)
}

pub(crate) fn deliver(sink: &dyn PacketSink, packets: &[&[u8]]) {
    let _ = call_app(|| sink.deliver(packets.iter().map(|packet| packet.to_vec()).collect()));
}

pub(crate) fn call_app<T>(call: impl FnOnce() -> Result<T, PlatformError>) -> io::Result<T> {
    let was_in_callback = IS_IN_CALLBACK.replace(true);
    let result = crate::error::guard(|| Ok(call()));
    IS_IN_CALLBACK.set(was_in_callback);
    result.map_err(io::Error::other)?.map_err(io::Error::other)
}
