//! Linux.

mod link;
mod tun;
mod udp;

use nix::time::ClockId;

pub(crate) use link::HostNews;
pub(crate) use tun::{adopt_tun, create_tun};
pub(crate) use udp::{
    MAX_SLOTS, can_segment, receive, send, set_mark, share_port, socket_memory, tune_socket,
};

/// Runs during suspend.
pub(super) const SLEEPLESS_CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;

/// Whether one device can have several queues, and one port several sockets that share its load.
pub(crate) const HAS_QUEUES: bool = true;
