//! Opens a WebSocket: TCP, then any proxy's answer, then any TLS, then the upgrade.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use pqwg_config::{ProxyChoice, WebSocketUrl};
use pqwg_proto::Fingerprint;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::task::yield_now;
use tokio::time::timeout;
use tungstenite::client::client_with_config;
use tungstenite::{ClientRequestBuilder, Error, HandshakeError, WebSocket};

use super::stream::Stream;
use super::tls::Trust;
use super::{framer, http_proxy};
use crate::parts::{Connected, Privileged};

/// For a proxy's answer, and again for TLS and HTTP.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const MAX_FAILURE_LEN: usize = 300;

pub(super) struct Dial<'a> {
    pub(super) privileged: &'a dyn Privileged,
    pub(super) trust: &'a Trust,
    pub(super) peer: Fingerprint,
    pub(super) url: &'a WebSocketUrl,
    pub(super) proxy: ProxyChoice,
    pub(super) mark: u32,
}

impl Dial<'_> {
    /// A failure is safe to print. It leaves out the URL's path, which may be meant as a secret.
    pub(super) async fn open(self) -> Result<(WebSocket<Stream>, SocketAddr), String> {
        self.connect().await.map_err(|error| {
            // A certificate's names are anyone's text.
            let cause = error.to_string().replace(|c: char| c != ' ' && !c.is_ascii_graphic(), "?");
            format!("{} port {}: {cause:.MAX_FAILURE_LEN$}", self.url.host(), self.url.port())
        })
    }

    async fn connect(&self) -> io::Result<(WebSocket<Stream>, SocketAddr)> {
        let Connected { stream, proxy } =
            self.privileged.connect_websocket(self.peer, self.url, &self.proxy, self.mark).await?;
        let remote = crate::sys::canonical(stream.peer_addr()?);
        let mut tcp = TcpStream::from_std(stream)?;
        if let Some(proxy) = proxy {
            let answer = timeout(ANSWER_LIMIT, read_proxy_answer(&mut tcp)).await;
            (answer.unwrap_or_else(|_| Err("did not answer; it may not reach this host".into())))
                .map_err(|refusal| io::Error::other(format!("the proxy {proxy} {refusal}")))?;
        }
        let silent = |_| io::Error::other("it took the connection, and then did not answer");
        Ok((timeout(ANSWER_LIMIT, self.upgrade(tcp)).await.map_err(silent)??, remote))
    }

    async fn upgrade(&self, tcp: TcpStream) -> io::Result<WebSocket<Stream>> {
        let tls = match self.url.is_secure() {
            true => Some(self.trust.begin(self.privileged, self.peer, self.url.host()).await?),
            false => None,
        };
        // CDNs refuse a request that names no program.
        let uri = self.url.to_string().parse().map_err(io::Error::other)?;
        let request = ClientRequestBuilder::new(uri).with_header("User-Agent", "pqwg");
        let mut progress =
            client_with_config(request, Stream::new(tcp, tls), Some(framer::config()));
        loop {
            match progress {
                Ok((socket, _)) => return Ok(socket),
                Err(HandshakeError::Interrupted(mut handshake)) => {
                    yield_now().await;
                    handshake.get_mut().get_mut().next_turn().await?;
                    progress = handshake.handshake();
                }
                Err(HandshakeError::Failure(Error::Io(error))) => return Err(error),
                Err(HandshakeError::Failure(Error::Http(response))) => {
                    return Err(io::Error::other(format!(
                        "it answered {}; check the URL, and that the web server passes WebSockets on",
                        response.status()
                    )));
                }
                Err(HandshakeError::Failure(error)) => return Err(io::Error::other(error)),
            }
        }
    }
}

/// The server says nothing until we have, so no byte of its can be read with the answer.
async fn read_proxy_answer(tcp: &mut TcpStream) -> Result<(), String> {
    let (mut answer, mut len) = (vec![0; http_proxy::MAX_ANSWER], 0);
    loop {
        match tcp.read(&mut answer[len..]).await {
            Ok(0) | Err(_) => return Err("closed the connection without an answer".into()),
            Ok(more) => len += more,
        }
        if let Some(verdict) = http_proxy::judge(&answer[..len]) {
            return verdict;
        }
    }
}
