//! System calls, and the only `unsafe` in this crate. Linux and macOS export the same names.
#![allow(unsafe_code)]

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;

use std::ffi::CString;
use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use pqwg_tunnel::parts::MAX_THREADS;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(crate) use platform::*;

impl RemovalWatch {
    pub(crate) fn register(self) -> io::Result<AsyncFd<Self>> {
        // SAFETY: it owns one descriptor, which no method replaces.
        Ok(unsafe { AsyncFd::register_with_interest(self, Interest::READABLE) }?)
    }
}

/// A copy of the descriptor with this number. The original may have an owner, so it is left open.
pub(crate) fn duplicate(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call touches no memory, and fails if `number` is not open.
    let copy = Errno::result(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: it has just been opened, and nothing else knows of it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Keeps what our parent left open from the worker and from commands.
pub(crate) fn withhold_descriptors() {
    let listed = ["/proc/self/fd", "/dev/fd"].into_iter().find_map(|dir| fs::read_dir(dir).ok());
    let numbers: Vec<RawFd> = match listed {
        Some(entries) => {
            entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
        }
        None => (0..1024).collect(),
    };
    for number in numbers.into_iter().filter(|&number| number > 2) {
        // SAFETY: the call touches no memory, and closes nothing in this process.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// Each key file or command that hangs holds a descriptor or two, and must leave enough for the rest.
pub(crate) fn allow_many_descriptors() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // macOS refuses the first.
        let mut limits = [1 << 18, 10_240].into_iter().map(|limit| soft.max(hard.min(limit)));
        limits.any(|limit| setrlimit(Resource::RLIMIT_NOFILE, limit, hard).is_ok());
    }
}

/// Writes to a Unix socket. The descriptors go with the first byte.
pub(crate) fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[OwnedFd]) -> io::Result<usize> {
    let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = (!numbers.is_empty()).then_some(ControlMessage::ScmRights(&numbers));
    let (socket, slices) = (socket.as_fd().as_raw_fd(), [IoSlice::new(bytes)]);
    match sendmsg::<()>(socket, &slices, rights.as_slice(), MsgFlags::empty(), None) {
        // That is how macOS says that the reader has left no room for the descriptors yet.
        Err(Errno::EMSGSIZE) if rights.is_some() => Err(io::ErrorKind::WouldBlock.into()),
        sent => Ok(sent?),
    }
}

/// Fills `bytes` from a Unix socket, and adds the descriptors that came with them.
pub(crate) fn receive(
    socket: impl AsFd,
    mut bytes: &mut [u8],
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<()> {
    let mut control = nix::cmsg_space!([RawFd; 2 * MAX_THREADS]);
    while !bytes.is_empty() {
        let (socket, mut slices) = (socket.as_fd().as_raw_fd(), [IoSliceMut::new(bytes)]);
        let message =
            match recvmsg::<()>(socket, &mut slices, Some(&mut control), MsgFlags::empty()) {
                Err(Errno::EINTR) => continue,
                Ok(message) if message.bytes == 0 => {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                message => message?,
            };
        // If there was no room for another descriptor, the message arrives without.
        for rights in message.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::ScmRights(numbers) = rights {
                // SAFETY: the kernel has just opened each, and nothing else knows of it.
                descriptors.extend(numbers.iter().map(|&it| unsafe { OwnedFd::from_raw_fd(it) }));
            }
        }
        let len = message.bytes;
        bytes = &mut bytes[len..];
    }
    Ok(())
}

pub(crate) fn syslog(level: log::Level, message: String) {
    let priority = match level {
        log::Level::Error => libc::LOG_ERR,
        log::Level::Warn => libc::LOG_WARNING,
        log::Level::Info => libc::LOG_INFO,
        log::Level::Debug | log::Level::Trace => libc::LOG_DEBUG,
    };
    if let Ok(message) = CString::new(message) {
        // SAFETY: the format takes one C string, and gets one.
        unsafe { libc::syslog(libc::LOG_DAEMON | priority, c"%s".as_ptr(), message.as_ptr()) };
    }
}
