//! Datagrams as WebSocket messages, over any stream that does not block.

use std::io::{self, Read, Write};
use std::time::Duration;

use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Bytes, Error, Message, WebSocket};

use super::window::Window;

/// Rule P4: the longest message.
pub(super) const MAX_MESSAGE: usize = 65_535;

/// A ping after this much silence keeps web servers and NATs from closing the connection.
const IDLE_PING: Duration = Duration::from_secs(25);
/// A connection is dead if a ping is followed by this much silence.
const PATIENCE: Duration = Duration::from_secs(6);

/// The most data taken at once. With its frames and some handshakes it fits the write buffer.
const LONGEST_TURN: usize = 384 << 10;

pub(super) struct Framer<S> {
    socket: WebSocket<S>,
    window: Window,
    last_heard: Duration,
    /// Whether bytes wait for the stream to take them.
    is_backed_up: bool,
}

pub(super) fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(16 << 10)
        .write_buffer_size(64 << 10)
        .max_write_buffer_size(512 << 10)
        .max_message_size(Some(MAX_MESSAGE))
        .max_frame_size(Some(MAX_MESSAGE))
}

/// Times count from the framer's making.
impl<S: Read + Write> Framer<S> {
    pub(super) fn new(socket: WebSocket<S>) -> Self {
        Self { socket, window: Window::new(), last_heard: Duration::ZERO, is_backed_up: false }
    }

    pub(super) fn stream(&mut self) -> &mut S {
        self.socket.get_mut()
    }

    /// The next datagram, if a whole one has come.
    pub(super) fn receive(&mut self, now: Duration) -> io::Result<Option<Bytes>> {
        while let Some(message) = unless_blocked(self.socket.read())? {
            self.last_heard = now;
            match message {
                Message::Binary(datagram) => return Ok(Some(datagram)),
                Message::Pong(payload) => {
                    let number = <[u8; 8]>::try_from(&*payload).map_or(0, u64::from_le_bytes);
                    self.window.note_pong(now, number);
                }
                Message::Ping(_) => {}
                Message::Close(_) => {
                    let _ = self.socket.flush();
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                Message::Text(_) | Message::Frame(_) => {
                    return Err(io::Error::other("a message that is not binary"));
                }
            }
        }
        Ok(None)
    }

    /// The bytes of data that it would take now.
    pub(super) fn room(&self) -> usize {
        if self.is_backed_up { 0 } else { self.window.room().min(LONGEST_TURN) }
    }

    /// Returns whether there was room for it.
    pub(super) fn send(&mut self, now: Duration, datagram: Bytes) -> io::Result<bool> {
        let len = datagram.len();
        if !self.window.has_reserve() || !self.write(Message::Binary(datagram))? {
            return Ok(false);
        }
        self.window.note_sent(len);
        if self.window.wants_ping(now) {
            self.ping(now)?;
        }
        Ok(true)
    }

    /// Writes what it can, and returns the time by which to call again. Fails on a dead connection.
    pub(super) fn flush(&mut self, now: Duration) -> io::Result<Duration> {
        let is_idle = self.window.waiting_since().is_none() && now >= self.last_heard + IDLE_PING;
        // First, to make room for the ping.
        if self.is_backed_up {
            unless_blocked(self.socket.flush())?;
        }
        if is_idle || self.window.wants_ping(now) {
            self.ping(now)?;
        }
        self.is_backed_up = unless_blocked(self.socket.flush())?.is_none();
        let deadline = match self.window.waiting_since() {
            Some(since) => since.max(self.last_heard) + PATIENCE,
            None => self.last_heard + IDLE_PING,
        };
        if now < deadline { Ok(deadline) } else { Err(io::ErrorKind::TimedOut.into()) }
    }

    fn ping(&mut self, now: Duration) -> io::Result<()> {
        let number = self.window.next_ping().to_le_bytes();
        if self.write(Message::Ping(Bytes::copy_from_slice(&number)))? {
            self.window.note_ping(now);
        }
        Ok(())
    }

    fn write(&mut self, message: Message) -> io::Result<bool> {
        match self.socket.write(message) {
            Err(Error::WriteBufferFull(_)) => Ok(false),
            // A message that the stream does not take yet is kept.
            result => unless_blocked(result).map(|_| true),
        }
    }
}

fn unless_blocked<T>(result: Result<T, Error>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        Err(Error::Io(error)) => Err(error),
        Err(error) => Err(io::Error::other(error)),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use tungstenite::protocol::Role;

    use super::*;

    #[test]
    fn an_idle_connection_is_pinged_and_ends_only_if_that_goes_unanswered() {
        let framer = |stream: UnixStream, role| {
            stream.set_nonblocking(true).unwrap();
            Framer::new(WebSocket::from_raw_socket(stream, role, Some(config())))
        };
        let (near, far) = UnixStream::pair().unwrap();
        let (mut client, mut server) = (framer(near, Role::Client), framer(far, Role::Server));
        let at = Duration::from_secs;
        assert_eq!([0, 25].map(|now| client.flush(at(now)).unwrap()), [at(25), at(31)]);
        assert_eq!([&mut server, &mut client].map(|it| it.receive(at(26)).unwrap()), [None, None]);
        assert_eq!([31, 51].map(|now| client.flush(at(now)).unwrap()), [at(51), at(57)]);
        assert_eq!(client.flush(at(57)).unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
