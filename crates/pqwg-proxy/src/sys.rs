//! What the kernel will let the proxy hold.
#![allow(unsafe_code, reason = "no crate asks how full a socket is")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use nix::sys::resource::{Resource, getrlimit};
use socket2::SockRef;

/// How many local connections may stay open, so that there is always a descriptor for the next to arrive.
pub(crate) fn lasting_descriptors() -> usize {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    usize::try_from(limit - limit / 8).unwrap_or(usize::MAX)
}

/// How many more bytes a TCP socket will take, even if its other end reads no more.
pub(crate) fn send_room(socket: &impl AsFd) -> io::Result<usize> {
    // The buffer's size also pays for the kernel's bookkeeping.
    let size = SockRef::from(socket).send_buffer_size()? / 4 * 3;
    Ok(size.saturating_sub(queued(socket.as_fd().as_raw_fd())? as usize))
}

#[cfg(not(target_vendor = "apple"))]
fn queued(socket: RawFd) -> nix::Result<libc::c_int> {
    let mut len: libc::c_int = 0;
    // SAFETY: the call writes one int.
    nix::Error::result(unsafe { libc::ioctl(socket, libc::TIOCOUTQ, &raw mut len) })?;
    Ok(len)
}

#[cfg(target_vendor = "apple")]
fn queued(socket: RawFd) -> nix::Result<libc::c_int> {
    let (mut len, mut size): (libc::c_int, _) = (0, size_of::<libc::c_int>() as libc::socklen_t);
    let value = (&raw mut len).cast();
    // SAFETY: the call writes at most `size` bytes, which is one int.
    let result = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_NWRITE, value, &raw mut size)
    };
    nix::Error::result(result).map(|_| len)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_socket_takes_all_that_it_has_room_for_though_nobody_reads() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        stream.set_nonblocking(true).unwrap();
        let mut written = 0;
        while let room @ 1.. = send_room(&stream).unwrap() {
            // In the pieces in which a tunnel delivers them.
            vec![0; room].chunks(1380).for_each(|piece| stream.write_all(piece).unwrap());
            written += room;
        }
        assert!(written >= 64 << 10, "{written}");
    }
}
