//! Waiting for a daemon to start, and making one stop.

use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;
use std::time::Duration;
use std::{fs, io};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pqwg_control::{Client, ClientError};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::error::Doing;
use crate::{Error, daemon_pid, device, wait};

const START_LIMIT: Duration = Duration::from_secs(30);
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// Waits for the control socket of a daemon that was just spawned.
pub fn connect_to_new_daemon(child: &mut Child, socket: &Path) -> Result<Client, Error> {
    let connected = wait::until("the daemon to start", START_LIMIT, || {
        if child.try_wait().doing("wait for the daemon")?.is_some_and(|status| !status.success()) {
            return Err(Error::NoStart);
        }
        match Client::connect_at(socket) {
            Err(ClientError::NotRunning(_)) => Ok(None),
            result => Ok(Some(result?)),
        }
    });
    connected.inspect_err(|_| drop(child.kill()))
}

/// Whether something listens on the interface's control socket. It need not answer.
pub fn is_running(name: &str) -> bool {
    is_listening(&pqwg_control::socket_path(name))
}

fn is_listening(socket: &Path) -> bool {
    connect(socket).map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |_| true)
}

/// A plain `connect` would hang once a stopped daemon's queue of connections is full.
fn connect(path: &Path) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(socket.into())
}

pub(super) fn pid(name: &str) -> Option<Pid> {
    let pid = connect(&pqwg_control::socket_path(name)).and_then(|stream| daemon_pid(&stream));
    // 0 stands for a process that we cannot name, and as a target would mean our own group.
    pid.ok().filter(|&pid| pid > 0).map(Pid::from_raw)
}

/// Ends the daemon, if there is one, and deletes the files that a killed one leaves.
pub(super) fn stop(name: &str) -> Result<(), Error> {
    let socket = pqwg_control::socket_path(name);
    if is_running(name) {
        let pid = pid(name);
        let signal_and_wait = |signal| {
            match pid {
                Some(pid) => drop(kill(pid, signal).and_then(|()| kill(pid, Signal::SIGCONT))),
                None => drop(fs::remove_file(&socket)),
            }
            let has_stopped = || Ok((!is_running(name) && device(name).is_none()).then_some(()));
            // A device that is still there once the daemon has gone is somebody else's.
            wait::until(format_args!("the daemon of {name} to stop"), STOP_LIMIT, has_stopped)
                .or_else(|error| if is_running(name) { Err(error) } else { Ok(()) })
        };
        signal_and_wait(Signal::SIGTERM).or_else(|_| signal_and_wait(Signal::SIGKILL))?;
    }
    // On macOS the socket is a link to one beside it, named after the utun, which may have a new owner.
    let linked = fs::read_link(&socket).ok();
    let linked = linked.and_then(|target| Some(socket.with_file_name(target.file_name()?)));
    let is_dead_socket = |path: &Path| {
        path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
            && !is_listening(path)
    };
    let linked = linked.filter(|path| is_dead_socket(path));
    for file in linked.into_iter().chain([socket.with_extension("name"), socket]) {
        let _ = fs::remove_file(file);
    }
    Ok(())
}
