//! One WebSocket outside any tunnel.

use std::io;
use std::time::Duration;

use pqwg_config::{ProxyChoice, WebSocketUrl};
use pqwg_proto::Fingerprint;
use tokio::runtime::Runtime;
use tokio::time::{Instant, timeout_at};

use super::dial::Dial;
use super::framer::Framer;
use super::stream::Stream;
use super::tls::Trust;
use crate::Builder;
use crate::parts::{self, InProcess};

/// Datagrams to and from a server's WebSocket, for a program that has no tunnel yet. Each call blocks.
pub struct WebSocketCall {
    framer: Framer<Stream>,
    start: Instant,
    runtime: Runtime,
}

impl WebSocketCall {
    /// Connects as the tunnel of `builder` would. The error is safe to print.
    pub fn dial(builder: Builder, url: &WebSocketUrl, proxy: &ProxyChoice) -> io::Result<Self> {
        let mut privileged = InProcess::default();
        privileged.embedder = builder.embedder;
        let (privileged, trust) = (&privileged, &Trust::default());
        let (runtime, peer) = (parts::runtime()?, Fingerprint::from_bytes([0; 32]));
        let dial = Dial { privileged, trust, peer, url, proxy: proxy.clone(), mark: 0 };
        let (socket, _) = runtime.block_on(dial.open()).map_err(io::Error::other)?;
        Ok(Self { framer: Framer::new(socket), start: Instant::now(), runtime })
    }

    /// Sends a datagram, or drops it if too many are under way.
    pub fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        let now = self.start.elapsed();
        self.framer.send(now, datagram.to_vec().into())?;
        self.framer.flush(now).map(drop)
    }

    /// The next datagram, unless none comes within `limit`.
    pub fn receive(&mut self, limit: Duration) -> io::Result<Option<Vec<u8>>> {
        let (framer, start, end) = (&mut self.framer, self.start, Instant::now() + limit);
        self.runtime.block_on(async {
            loop {
                if let Some(datagram) = framer.receive(start.elapsed())? {
                    return Ok(Some(datagram.to_vec()));
                } else if Instant::now() >= end {
                    return Ok(None);
                }
                let deadline = end.min(start + framer.flush(start.elapsed())?);
                timeout_at(deadline, framer.stream().next_turn()).await.unwrap_or(Ok(()))?;
            }
        })
    }
}
