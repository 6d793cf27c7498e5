//! The client's end of a control socket: who may be at the other, and how long to wait for it.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, net};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::folder::is_trusted;

/// Long enough for the largest request to be applied.
pub(super) const LIMIT: Duration = Duration::from_secs(120);
/// After each silence of this length, we ask the system whether the daemon can answer at all.
const SILENCE: Duration = Duration::from_millis(500);
/// A longer wait is logged, and no limit is shorter.
const PATIENCE: Duration = Duration::from_secs(2);

/// A stream whose waits are logged, and end.
pub(super) struct Connection {
    stream: UnixStream,
    interface: String,
    daemon: Option<i32>,
    limit: Duration,
}

impl Connection {
    /// Private keys will go to whoever listens, so a stranger is refused.
    pub(super) fn open(path: &Path, interface: &str, limit: Duration) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_read_timeout(Some(SILENCE))?;
        // This bounds the wait for room among a stopped daemon's connections.
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.connect(&SockAddr::unix(path)?).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::other("it accepts no connection"),
            _ => error,
        })?;
        let stream = UnixStream::from(socket);
        // macOS refuses this once the other end has hung up, which the first read will tell.
        let _ = stream.set_write_timeout(Some(SILENCE));
        let (user, daemon) = listener(&stream)?;
        if !is_trusted(user, std::path::absolute(path)?.parent().unwrap_or(path)) {
            return Err(io::Error::other(format!(
                "{} is served by user {user}, who is neither root nor you; run this as that user",
                path.display()
            )));
        }
        Ok(Self { stream, interface: interface.to_owned(), daemon, limit: limit.max(PATIENCE) })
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
            let (interface, seconds) = (&self.interface, self.limit.as_secs());
            if let Some((role, pid)) = self.daemon.and_then(stopped_process) {
                return Err(io::Error::other(format!(
                    "its {role} is stopped; `kill -CONT {pid}` resumes it"
                )));
            }
            if start.elapsed() >= self.limit {
                return Err(io::Error::other(format!("no answer in {seconds} s")));
            }
            if start.elapsed() >= PATIENCE && !std::mem::replace(&mut is_named, true) {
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

/// The daemon or its worker, if /proc shows that one of them is stopped.
fn stopped_process(daemon: i32) -> Option<(&'static str, i32)> {
    let names = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).find_map(|pid: i32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok();
        let status = status.filter(|status| status.contains("\nState:\tT"))?;
        let is_worker = status.contains(&format!("\nPPid:\t{daemon}\n"))
            && fs::read(format!("/proc/{pid}/cmdline")).ok()?.starts_with(b"pqwg-worker\0");
        (pid == daemon).then_some(("process", pid)).or(is_worker.then_some(("worker", pid)))
    })
}
