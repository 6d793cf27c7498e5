//! A relay between client and server that notes the size and time of what passes.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};

/// The handshake's messages, by the first byte of their datagrams.
const MESSAGES: [(u8, &str); 3] =
    [(0x11, "→ InitHello"), (0x12, "← RespHello"), (0x13, "→ InitConf")];

pub(super) struct Tap {
    socket: UdpSocket,
    relay: JoinHandle<io::Result<Vec<Datagram>>>,
}

struct Datagram {
    kind: u8,
    len: usize,
    seen: Instant,
}

pub(super) struct Handshake {
    /// When its last datagram passed.
    pub(super) end: Instant,
    /// Each message, with the sizes of its datagrams.
    pub(super) messages: [(&'static str, String); 3],
}

impl Tap {
    pub(super) fn start(socket: UdpSocket, server: SocketAddr) -> Result<Self> {
        let own = socket.try_clone()?;
        Ok(Self { socket, relay: thread::spawn(move || relay(&own, server)) })
    }

    pub(super) fn finish(self) -> Result<Handshake> {
        self.socket.send_to(&[], self.socket.local_addr()?)?;
        let seen = self.relay.join().map_err(|_| anyhow!("the relay failed"))??;
        let of_kind = |kind| seen.iter().filter(move |datagram| datagram.kind == kind);
        let [.., (last, _)] = MESSAGES;
        Ok(Handshake {
            end: of_kind(last).next().context("no handshake was seen")?.seen,
            messages: MESSAGES.map(|(kind, name)| {
                let sizes: Vec<_> =
                    of_kind(kind).map(|datagram| datagram.len.to_string()).collect();
                (name, sizes.join(" + "))
            }),
        })
    }
}

/// Runs until it gets an empty datagram.
fn relay(socket: &UdpSocket, server: SocketAddr) -> io::Result<Vec<Datagram>> {
    let (mut seen, mut client) = (Vec::new(), None);
    let mut buffer = vec![0; usize::from(u16::MAX)];
    loop {
        let (len, from) = socket.recv_from(&mut buffer)?;
        let datagram @ &[kind, ..] = &buffer[..len] else { return Ok(seen) };
        seen.push(Datagram { kind, len, seen: Instant::now() });
        let client = *client.get_or_insert(from);
        socket.send_to(datagram, if from == server { client } else { server })?;
    }
}
