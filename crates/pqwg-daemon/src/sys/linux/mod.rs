//! Linux.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod filter;
mod restores;
mod sandbox;

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::Path;

use caps::{CapSet, Capability};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::prctl;

pub(crate) use restores::Restores;
pub(crate) use sandbox::{confine, may_become};

/// Keeps secrets out of core dumps, and out of reach of the user's other processes.
pub(crate) fn forbid_dumps() -> io::Result<()> {
    Ok(prctl::set_dumpable(false)?)
}

/// Gives up all that a change of port, mark or routing rule does not need. It holds for this
/// thread and those that it starts later.
pub(crate) fn drop_privileges() -> io::Result<()> {
    let needed = [Capability::CAP_NET_ADMIN, Capability::CAP_NET_BIND_SERVICE];
    let restrict = || {
        let mut kept = caps::read(None, CapSet::Permitted)?;
        kept.retain(|capability| needed.contains(capability));
        caps::clear(None, CapSet::Inheritable)?;
        caps::set(None, CapSet::Effective, &kept)?;
        caps::set(None, CapSet::Permitted, &kept)
    };
    restrict().map_err(io::Error::other)?;
    // Also keeps a command that root's daemon runs from getting the capabilities back.
    Ok(prctl::set_no_new_privs()?)
}

/// The name of the program that a process runs.
pub(crate) fn program_of(process: i32) -> Option<String> {
    Some(std::fs::read_to_string(format!("/proc/{process}/comm")).ok()?.trim_end().into())
}

/// Hands freed memory back to the system. Only glibc needs asking.
pub(crate) fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Becomes readable when a file may have been removed.
pub(crate) struct RemovalWatch(Inotify);

impl RemovalWatch {
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        // A bound socket keeps its inode alive, so removal shows only as a change of link count.
        inotify.add_watch(path, AddWatchFlags::IN_ATTRIB | AddWatchFlags::IN_MOVE_SELF)?;
        Ok(Self(inotify))
    }

    /// Fails with `WouldBlock` if nothing has happened.
    pub(crate) fn take_event(&self) -> io::Result<()> {
        Ok(self.0.read_events().map(drop)?)
    }
}

impl AsRawFd for RemovalWatch {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}
