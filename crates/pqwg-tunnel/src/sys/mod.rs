//! System calls, and the only `unsafe` in this crate. Every system exports the same names.
#![allow(unsafe_code)]

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "android", path = "android.rs")]
#[cfg_attr(any(target_os = "macos", target_os = "ios"), path = "macos.rs")]
mod platform;

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, UNIX_EPOCH};

use pqwg_proto::Now;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(crate) use platform::*;

/// The largest UDP payload, or batch of them, that one receive can yield.
pub(crate) const MAX_RECEIVE: usize = 65_535;

/// The distance between receive slots. Not a power of two, or small datagrams would share one cache set.
pub(crate) const SLOT_LEN: usize = MAX_RECEIVE + 1 + 5 * 64;

/// Of an IP header's traffic class.
const ECN_BITS: u8 = 0b11;

/// What precedes each IP packet on a packet device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Nothing.
    Bare,
    /// Linux with offloads.
    Virtio,
    /// The address family, as macOS has it.
    Family,
}

/// The bytes that the system holds for a socket.
pub(crate) struct SocketMemory {
    pub(crate) unread: usize,
    /// Beyond this, what arrives is dropped.
    pub(crate) most_unread: usize,
    pub(crate) unsent: usize,
}

/// A packet device, freshly made or adopted.
pub(crate) struct Tun {
    pub(crate) queues: Vec<OwnedFd>,
    pub(crate) framing: Framing,
    /// The system's name for it, unless it is no interface.
    pub(crate) name: Option<String>,
}

impl HostNews {
    pub(crate) fn register(self) -> io::Result<AsyncFd<Self>> {
        // SAFETY: it owns one descriptor, which no method replaces.
        Ok(unsafe { AsyncFd::register_with_interest(self, Interest::READABLE) }?)
    }
}

pub(crate) fn now() -> Now {
    // Keys must expire, so a clock that fails is one that has run out.
    let monotonic =
        SLEEPLESS_CLOCK.now().map_or(Duration::from_secs(u32::MAX.into()), Duration::from);
    Now { monotonic, unix: UNIX_EPOCH.elapsed().unwrap_or_default() }
}

/// An address as the rest of the daemon knows it: IPv4 unmapped, and no flow label.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    if let SocketAddr::V6(address) = &mut address {
        address.set_flowinfo(0);
    }
    address
}
