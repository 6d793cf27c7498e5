//! macOS, which has no capabilities, seccomp or Landlock.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{self, Gid, Uid};

use crate::program::confinement::Safeguard;

pub(crate) fn forbid_dumps() -> io::Result<()> {
    Ok(setrlimit(Resource::RLIMIT_CORE, 0, 0)?)
}

pub(crate) fn drop_privileges() -> io::Result<()> {
    Ok(())
}

pub(crate) fn may_become(_user: u32, _group: u32) -> bool {
    unistd::geteuid().is_root()
}

/// Takes these ids, and returns the safeguards that the system lacks.
pub(crate) fn confine(ids: Option<(u32, u32)>) -> io::Result<Vec<Safeguard>> {
    if let Some((user, group)) = ids {
        // SAFETY: the pointer is to one group.
        Errno::result(unsafe { libc::setgroups(1, &raw const group) })?;
        unistd::setgid(Gid::from_raw(group))?;
        unistd::setuid(Uid::from_raw(user))?;
    }
    Ok(vec![Safeguard::Seccomp, Safeguard::Landlock])
}

pub(crate) fn program_of(_process: i32) -> Option<String> {
    None
}

pub(crate) fn release_memory() {}

/// macOS does not say when a virtual machine is restored.
pub(crate) struct Restores;

impl Restores {
    pub(crate) fn open() -> Option<Self> {
        None
    }

    pub(crate) async fn next(&self) -> bool {
        false
    }
}

/// Becomes readable when a file may have been removed. A socket cannot be opened, so its folder is watched.
pub(crate) struct RemovalWatch {
    queue: Kqueue,
    _folder: File,
}

impl RemovalWatch {
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        let folder = File::open(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
        let flags = EvFlags::EV_ADD | EvFlags::EV_CLEAR;
        let change = KEvent::new(
            folder.as_raw_fd() as usize,
            EventFilter::EVFILT_VNODE,
            flags,
            FilterFlag::NOTE_WRITE,
            0,
            0,
        );
        let queue = Kqueue::new()?;
        queue.kevent(&[change], &mut [], None)?;
        Ok(Self { queue, _folder: folder })
    }

    /// Fails with `WouldBlock` if nothing has happened.
    pub(crate) fn take_event(&self) -> io::Result<()> {
        let mut events = [KEvent::new(
            0,
            EventFilter::EVFILT_VNODE,
            EvFlags::empty(),
            FilterFlag::empty(),
            0,
            0,
        )];
        match self.queue.kevent(&[], &mut events, Some(libc::timespec { tv_sec: 0, tv_nsec: 0 }))? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        }
    }
}

impl AsRawFd for RemovalWatch {
    fn as_raw_fd(&self) -> RawFd {
        self.queue.as_fd().as_raw_fd()
    }
}
