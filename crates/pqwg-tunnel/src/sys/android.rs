//! Android: Linux's sockets, but an app may neither make an interface nor follow the routes.

#[path = "linux/udp.rs"]
mod udp;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::time::ClockId;

pub(crate) use udp::{
    MAX_SLOTS, can_segment, receive, send, set_mark, share_port, socket_memory, tune_socket,
};

use super::{Framing, Tun};
use crate::parts::Event;

/// Runs during suspend.
pub(super) const SLEEPLESS_CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;

pub(crate) const HAS_QUEUES: bool = false;

pub(crate) fn create_tun(_: &str, _mtu: u16, _queues: usize, _offload: bool) -> io::Result<Tun> {
    Err(io::Error::other("on Android only a VpnService makes interfaces"))
}

/// A VpnService's descriptor carries bare packets.
pub(crate) fn adopt_tun(fd: OwnedFd) -> Tun {
    Tun { queues: vec![fd], framing: Framing::Bare, name: None }
}

/// There is none: the app tells the tunnel of changes.
pub(crate) enum HostNews {}

impl HostNews {
    pub(crate) fn new(_name: &str) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn take_event(&mut self) -> io::Result<Option<Event>> {
        match *self {}
    }
}

impl AsRawFd for HostNews {
    fn as_raw_fd(&self) -> RawFd {
        match *self {}
    }
}
