//! A `Fallback` URL: connects whenever there is something to send.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pqwg_config::WebSocketUrl;
use pqwg_proto::{DropReason, Fingerprint, WebSocketId};
use tokio::net::TcpStream;
use tokio::task::{AbortHandle, yield_now};
use tokio::time::{Instant, sleep_until, timeout};
use tungstenite::client::client_with_config;
use tungstenite::{ClientRequestBuilder, Error, HandshakeError, WebSocket};

use super::carry::carry;
use super::mailbox::Mailbox;
use super::stream::Stream;
use super::{News, Shared, framer};

/// For TLS and HTTP, once there is a TCP connection.
const UPGRADE_LIMIT: Duration = Duration::from_secs(10);
/// The least time from the start of one attempt to the start of the next.
const PAUSE: Duration = Duration::from_secs(1);
/// So many attempts in a row follow the loss of a connection, to outlast a web server's restart.
const ATTEMPTS_AFTER_LOSS: u32 = 15;
const MAX_FAILURE_LEN: usize = 200;

/// It hangs up when dropped.
pub(super) struct Dialler {
    pub(super) url: WebSocketUrl,
    pub(super) id: WebSocketId,
    /// Why the last attempt failed, until one succeeds.
    pub(super) failure: Option<String>,
    shared: Arc<Shared>,
    task: AbortHandle,
}

impl Dialler {
    /// Must be called within the runtime that is to run it.
    pub(super) fn start(shared: Arc<Shared>, peer: Fingerprint, url: &WebSocketUrl) -> Self {
        let mailbox = shared.mailboxes.add(false);
        let id = mailbox.id;
        let task = tokio::spawn(run(shared.clone(), mailbox, peer, url.clone())).abort_handle();
        Self { url: url.clone(), id, failure: None, shared, task }
    }
}

impl Drop for Dialler {
    fn drop(&mut self) {
        self.task.abort();
        self.shared.mailboxes.remove(self.id);
    }
}

async fn run(shared: Arc<Shared>, mailbox: Arc<Mailbox>, peer: Fingerprint, url: WebSocketUrl) {
    let (id, mut attempts_left) = (mailbox.id, 0);
    loop {
        mailbox.wait_until_filled().await;
        let next_attempt = Instant::now() + PAUSE;
        // Boxed, so that a URL which is never needed costs little.
        match Box::pin(dial_and_carry(&shared, &mailbox, peer, &url)).await {
            Ok(()) => attempts_left = ATTEMPTS_AFTER_LOSS,
            Err(error) => {
                let failure = Some(describe(&url, &error));
                (shared.tell)(News::Dialled { peer, id, failure });
                attempts_left = u32::saturating_sub(attempts_left, 1);
                if attempts_left == 0 {
                    shared.data.count_drops(DropReason::SendFailed, mailbox.take().len());
                }
            }
        }
        sleep_until(next_attempt).await;
    }
}

/// Fails only if no connection came about.
async fn dial_and_carry(
    shared: &Shared,
    mailbox: &Mailbox,
    peer: Fingerprint,
    url: &WebSocketUrl,
) -> io::Result<()> {
    let (socket, remote) = tokio::select! {
        dialled = dial(shared, peer, url) => dialled?,
        () = mailbox.hung_up.notified() => return Ok(()),
    };
    (shared.tell)(News::Dialled { peer, id: mailbox.id, failure: None });
    mailbox.set_open(true);
    tokio::select! {
        () = mailbox.hung_up.notified() => {}
        Err(error) = carry(shared, mailbox, socket, remote, drop) => {
            log::debug!("the WebSocket to {remote} has closed: {error}");
        }
    }
    mailbox.set_open(false);
    (shared.tell)(News::Closed(mailbox.id));
    Ok(())
}

async fn dial(
    shared: &Shared,
    peer: Fingerprint,
    url: &WebSocketUrl,
) -> io::Result<(WebSocket<Stream>, SocketAddr)> {
    let privileged = &*shared.privileged;
    let tcp = privileged.connect_websocket(peer, url, shared.mark.load(Relaxed)).await?;
    let remote = crate::sys::canonical(tcp.peer_addr()?);
    let upgrade = async {
        let tls = match url.is_secure() {
            true => Some(shared.trust.begin(privileged, peer, url.host()).await?),
            false => None,
        };
        let stream = Stream::new(TcpStream::from_std(tcp)?, tls);
        // CDNs refuse a request that names no program.
        let request = ClientRequestBuilder::new(url.to_string().parse().map_err(io::Error::other)?)
            .with_header("User-Agent", "pqwg");
        let mut progress = client_with_config(request, stream, Some(framer::config()));
        loop {
            match progress {
                Ok((socket, _)) => return Ok((socket, remote)),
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
    };
    let silent = |_| io::Error::other("it took the connection, and then did not answer");
    timeout(UPGRADE_LIMIT, upgrade).await.map_err(silent)?
}

/// Leaves out the URL's path, which may be meant as a secret. A certificate's names are anyone's text.
fn describe(url: &WebSocketUrl, error: &io::Error) -> String {
    let cause = error.to_string().replace(|c: char| c != ' ' && !c.is_ascii_graphic(), "?");
    format!("{} port {}: {cause:.MAX_FAILURE_LEN$}", url.host(), url.port())
}
