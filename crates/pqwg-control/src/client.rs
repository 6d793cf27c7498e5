//! A blocking client of the control socket.

use std::collections::HashSet;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use pqwg_config::config::{Cause, LineReader, SecretBuffer};
use pqwg_config::uapi::{ReplyLine, StatusDecoder, encode_request};
use pqwg_config::{Request, Status};
use pqwg_proto::{Protocol, PublicKey};

use crate::connection::{Connection, LIMIT};
use crate::folder::{self, BadInterfaceName};

/// From this many bytes of keys, asking which the daemon has is cheaper than sending them. It also
/// spares the daemon a second copy of each, which would double its memory during a reload.
const MANY_KEY_BYTES: usize = 64 << 10;
const SEND_BATCH: usize = 64 << 10;

/// A connection to one interface's daemon.
pub struct Client {
    path: PathBuf,
    stream: Connection,
    replies: LineReader<Connection>,
}

/// Why talking to a daemon failed. Each path is the control socket's.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// No interface can have that name.
    #[error(transparent)]
    Name(#[from] BadInterfaceName),
    /// There is no socket, or nothing listens on it.
    #[error("{} is not running (no daemon at {}); `pqwg up` starts it", name(.0), .0.display())]
    NotRunning(PathBuf),
    /// The socket belongs to someone else.
    #[error("not permitted to use {}; run this as root or as the daemon's owner", .0.display())]
    Permission(PathBuf),
    /// The daemon is another implementation's.
    #[error("{} is run by a WireGuard daemon that is not pqwg; use `wg` for it", name(.0))]
    Foreign(PathBuf),
    /// The daemon refused the request, and changed nothing.
    #[error("{message}")]
    Refused {
        /// The positive error number.
        errno: i32,
        /// The daemon's explanation.
        message: String,
    },
    /// The request cannot be written, or the reply cannot be read.
    #[error("cannot talk to the daemon of {}: {}", name(.0), .1)]
    Broken(PathBuf, String),
}

fn name(socket: &Path) -> &str {
    folder::interface_of(socket).unwrap_or("the interface")
}

impl Client {
    /// Connects to the daemon of an interface.
    pub fn connect(interface: &str) -> Result<Self, ClientError> {
        Self::connect_with_limit(interface, LIMIT)
    }

    /// The same, but gives up on a daemon that is silent for `limit`, or for 2 s if that is longer.
    pub fn connect_with_limit(interface: &str, limit: Duration) -> Result<Self, ClientError> {
        folder::validate_interface_name(interface)?;
        let path = folder::socket_path(interface);
        let folder = path.parent().unwrap_or(&path);
        folder::check_run_dir(folder).map_err(|error| match error.kind() {
            ErrorKind::Other => broken(&path, format_args!("{}: {error}", folder.display())),
            _ => failure(&path, error),
        })?;
        Self::open(&path, limit)
    }

    /// Connects to a control socket anywhere, if root, we or the owner of its folder serve it.
    pub fn connect_at(path: impl AsRef<Path>) -> Result<Self, ClientError> {
        Self::open(path.as_ref(), LIMIT)
    }

    fn open(path: &Path, limit: Duration) -> Result<Self, ClientError> {
        let connect = || -> io::Result<_> {
            let stream = Connection::open(path, name(path), limit)?;
            Ok(Self { path: path.into(), replies: LineReader::new(stream.try_clone()?), stream })
        };
        connect().map_err(|error| failure(path, error))
    }

    /// Fetches the status, with each peer's whole key if `public_keys` is set.
    pub fn status(&mut self, public_keys: bool) -> Result<Status, ClientError> {
        self.send(if public_keys { b"get=1\nwhole_keys=true\n\n" } else { b"get=1\n\n" })?;
        let first = next_line(&mut self.replies, &self.path)?;
        match ReplyLine::parse(first) {
            ReplyLine::Dialect => {}
            ReplyLine::Errno(errno) => return Err(self.refusal(errno)),
            _ => return Err(ClientError::Foreign(self.path.clone())),
        }
        let mut decoder = StatusDecoder::default();
        let mut decoded = decoder.feed(first);
        loop {
            if let Some(status) = decoded.map_err(|error| broken(&self.path, error))? {
                return Ok(status);
            }
            decoded = decoder.feed(next_line(&mut self.replies, &self.path)?);
        }
    }

    /// Applies a request, whole or not at all. A removed peer's exported key that could not be
    /// replaced is logged as an error, since the request stands.
    pub fn apply(&mut self, request: &Request) -> Result<(), ClientError> {
        let mut known = HashSet::new();
        let keys = request.peers.iter().filter_map(|peer| peer.public_key.as_ref());
        if keys.filter_map(post_quantum_len).sum::<usize>() >= MANY_KEY_BYTES {
            known.extend(
                self.status(false)?.peers.iter().map(|p| (p.fingerprint, p.protocol.name())),
            );
        }
        let is_known = |key: &PublicKey| {
            key.protocol().is_post_quantum()
                && known.contains(&(key.fingerprint(), key.protocol().name()))
        };
        let mut batch = SecretBuffer::default();
        for chunk in encode_request(request, is_known) {
            if batch.len() >= SEND_BATCH {
                self.send(&std::mem::take(&mut batch))?;
            }
            // Closing keeps the half-sent request from running into a later one.
            let chunk = chunk.inspect_err(|_| self.stream.close());
            batch.push(chunk.map_err(|cause| broken(&self.path, cause))?.as_bytes());
        }
        self.send(&batch)?;
        match ReplyLine::parse(next_line(&mut self.replies, &self.path)?) {
            ReplyLine::Errno(0) => {
                while let ReplyLine::Warning(warning) =
                    ReplyLine::parse(next_line(&mut self.replies, &self.path)?)
                {
                    log::error!("{warning}");
                }
                Ok(())
            }
            ReplyLine::Errno(errno) => Err(self.refusal(errno)),
            _ => Err(ClientError::Foreign(self.path.clone())),
        }
    }

    fn send(&mut self, bytes: &[u8]) -> Result<(), ClientError> {
        match self.stream.write_all(bytes) {
            // A daemon that hung up may have said why, so go on to read.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result.map_err(|error| failure(&self.path, error)),
        }
    }

    /// Reads the rest of a reply that began otherwise than hoped. Ours always explain themselves.
    fn refusal(&mut self, errno: i32) -> ClientError {
        match next_line(&mut self.replies, &self.path).map(ReplyLine::parse) {
            Ok(ReplyLine::Error(message)) => {
                let refused = ClientError::Refused { errno, message: message.into() };
                // The blank line, if it comes, only makes way for the next reply.
                let _ = self.replies.next_line();
                refused
            }
            _ => ClientError::Foreign(self.path.clone()),
        }
    }
}

fn post_quantum_len(key: &PublicKey) -> Option<usize> {
    match key.protocol() {
        Protocol::PostQuantum(suite) => Some(suite.public_key_len()),
        _ => None,
    }
}

fn next_line<'a>(
    replies: &'a mut LineReader<Connection>,
    path: &Path,
) -> Result<&'a [u8], ClientError> {
    match replies.next_line() {
        Ok(Some(line)) if line.ends_with(b"\n") => Ok(line),
        Ok(_) => Err(failure(path, ErrorKind::ConnectionReset.into())),
        Err(Cause::Read(error)) => Err(failure(path, error)),
        Err(cause) => Err(broken(path, cause)),
    }
}

fn failure(path: &Path, error: io::Error) -> ClientError {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => ClientError::NotRunning(path.into()),
        ErrorKind::PermissionDenied => ClientError::Permission(path.into()),
        ErrorKind::ConnectionReset => {
            broken(path, "it hung up; it may be stopping, or belong to another user")
        }
        _ => broken(path, error),
    }
}

fn broken(path: &Path, cause: impl ToString) -> ClientError {
    ClientError::Broken(path.into(), cause.to_string())
}
