//! The client's end of a control socket: who may be at the other, and how long to wait for it.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, net};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::folder::is_trusted;

/// Long enough for the largest request to be applied.
const LIMIT: Duration = Duration::from_secs(120);
/// After each silence of this length, we ask the system whether the daemon can answer at all.
const SILENCE: Duration = Duration::from_secs(2);

/// A stream whose waits are logged, and end.
pub(super) struct Connection {
    stream: UnixStream,
    interface: String,
    daemon: Option<i32>,
}

impl Connection {
    /// Private keys will go to whoever listens, so a stranger is refused.
    pub(super) fn open(path: &Path, interface: &str) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_read_timeout(Some(SILENCE))?;
        // This also bounds the wait for room among a stopped daemon's connections.
        socket.set_write_timeout(Some(SILENCE))?;
        socket.connect(&SockAddr::unix(path)?).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::other("it accepts no connection"),
            _ => error,
        })?;
        let stream = UnixStream::from(socket);
        let (user, daemon) = listener(&stream)?;
        if !is_trusted(user, std::path::absolute(path)?.parent().unwrap_or(path)) {
            return Err(io::Error::other(format!(
                "{} is served by user {user}, who is neither root nor you; run this as that user",
                path.display()
            )));
        }
        Ok(Self { stream, interface: interface.to_owned(), daemon })
    }

    pub(super) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { stream: self.stream.try_clone()?, interface: self.interface.clone(), ..*self })
    }

    pub(super) fn close(&self) {
        let _ = self.stream.shutdown(net::Shutdown::Both);
    }

    fn patiently<T>(&self, mut call: impl FnMut(&UnixStream) -> io::Result<T>) -> io::Result<T> {
        let (start, mut is_named) = (Instant::now(), false);
        loop {
            match call(&self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            let (interface, seconds) = (&self.interface, LIMIT.as_secs());
            if let Some(pid) = self.daemon.filter(|&pid| is_stopped(pid)) {
                return Err(io::Error::other(format!(
                    "its process is stopped; `kill -CONT {pid}` resumes it"
                )));
            }
            if start.elapsed() >= LIMIT {
                return Err(io::Error::other(format!("no answer in {seconds} s")));
            }
            if !std::mem::replace(&mut is_named, true) {
                log::warn!("waiting up to {seconds} s for the daemon of {interface} to answer");
            }
        }
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|mut stream| stream.read(buffer))
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The user who listens, and the process where the system can name it.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn listener(stream: &UnixStream) -> io::Result<(u32, Option<i32>)> {
    let found = nix::sys::socket::getsockopt(stream, nix::sys::socket::sockopt::PeerCredentials)?;
    Ok((found.uid(), Some(found.pid())))
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn listener(stream: &UnixStream) -> io::Result<(u32, Option<i32>)> {
    Ok((nix::unistd::getpeereid(stream)?.0.as_raw(), None))
}

fn is_stopped(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|text| text.contains("State:\tT"))
}
