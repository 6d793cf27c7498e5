//! What wakes the watcher.

use std::net::IpAddr;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use socket2::{Domain, Socket, Type};

use super::{RESOLV_CONF, endpoints_in_use};
use crate::journal::Journal;

/// Neither an endpoint that moves nor a change of DNS makes a routing message.
const TICK: Duration = Duration::from_secs(2);
/// Of a routing message, as far as its flags.
const HEADER: usize = 12;

pub(crate) struct Events {
    name: String,
    routing: UnixDatagram,
    next_tick: Instant,
    seen: (Option<Vec<IpAddr>>, Option<SystemTime>),
}

impl Events {
    pub(crate) fn open(name: &str) -> io::Result<Self> {
        let socket = Socket::new(Domain::from(libc::AF_ROUTE), Type::from(libc::SOCK_RAW), None)?;
        Ok(Self {
            name: name.into(),
            routing: socket.into(),
            next_tick: Instant::now(),
            seen: (None, None),
        })
    }

    pub(crate) fn wait(&mut self, limit: Option<Duration>) -> io::Result<()> {
        let end = limit.map(|limit| Instant::now() + limit);
        self.routing.set_nonblocking(false)?;
        while end.is_none_or(|end| Instant::now() < end) && !self.has_silent_news() {
            let until = end.map_or(self.next_tick, |end| end.min(self.next_tick));
            // A time-out of zero would mean none.
            let left = until.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
            self.routing.set_read_timeout(Some(left))?;
            let mut header = [0; HEADER];
            match self.routing.recv(&mut header).map_err(|error| (error.raw_os_error(), error)) {
                Ok(_) if !is_news(header) => {}
                Err((Some(libc::EAGAIN | libc::EINTR), _)) => {}
                Ok(_) | Err((Some(libc::ENOBUFS), _)) => break,
                Err((_, error)) => return Err(error),
            }
        }
        Ok(())
    }

    pub(crate) fn drain(&mut self) {
        // A flood of events must not keep the repair waiting.
        const MOST: usize = 100_000;
        if self.routing.set_nonblocking(true).is_ok() {
            (0..MOST).take_while(|_| self.routing.recv(&mut [0]).is_ok()).for_each(drop);
        }
    }

    fn has_silent_news(&mut self) -> bool {
        if Instant::now() < self.next_tick {
            return false;
        }
        let is_planned = Journal::of(&self.name).file().exists();
        let now = (
            is_planned.then(|| endpoints_in_use(&self.name)).flatten(),
            fs::metadata(RESOLV_CONF).and_then(|file| file.modified()).ok(),
        );
        self.next_tick = Instant::now() + TICK;
        std::mem::replace(&mut self.seen, now) != self.seen
    }
}

/// Most messages tell of lookups, or of routes cloned for one neighbour or connection.
fn is_news(header: [u8; HEADER]) -> bool {
    const RTF_WASCLONED: u32 = 0x2_0000;
    let [_, _, _, kind, _, _, _, _, flags @ ..] = header;
    match kind {
        // RTM_ADD, RTM_DELETE and RTM_CHANGE
        1..=3 => u32::from_ne_bytes(flags) & RTF_WASCLONED == 0,
        // RTM_NEWADDR, RTM_DELADDR and RTM_IFINFO
        12..=14 => true,
        _ => false,
    }
}
