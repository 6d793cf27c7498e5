//! A `Fallback` URL: connects whenever there is something to send.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use pqwg_config::WebSocketUrl;
use pqwg_proto::{DropReason, Fingerprint, WebSocketId};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use super::carry::carry;
use super::dial::Dial;
use super::mailbox::Mailbox;
use super::{News, Shared};

/// The least time from the start of one attempt to the start of the next.
const PAUSE: Duration = Duration::from_secs(1);
/// So many attempts in a row follow the loss of a connection, to outlast a web server's restart.
const ATTEMPTS_AFTER_LOSS: u32 = 15;

/// It hangs up when dropped.
pub(super) struct Dialler {
    pub(super) url: WebSocketUrl,
    pub(super) id: WebSocketId,
    /// In whose name it dials next.
    pub(super) peer: Arc<Mutex<Fingerprint>>,
    /// Why the last attempt failed, until one succeeds.
    pub(super) failure: Option<String>,
    shared: Arc<Shared>,
    task: AbortHandle,
}

impl Dialler {
    /// Must be called within the runtime that is to run it.
    pub(super) fn start(shared: Arc<Shared>, peer: Fingerprint, url: &WebSocketUrl) -> Self {
        let mailbox = shared.mailboxes.add(false);
        let (id, peer) = (mailbox.id, Arc::new(Mutex::new(peer)));
        let task =
            tokio::spawn(run(shared.clone(), mailbox, peer.clone(), url.clone())).abort_handle();
        Self { url: url.clone(), id, peer, failure: None, shared, task }
    }
}

impl Drop for Dialler {
    fn drop(&mut self) {
        self.task.abort();
        self.shared.mailboxes.remove(self.id);
    }
}

async fn run(
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    peer: Arc<Mutex<Fingerprint>>,
    url: WebSocketUrl,
) {
    let (id, mut attempts_left) = (mailbox.id, 0);
    loop {
        mailbox.wait_until_filled().await;
        let (peer, next_attempt) = (*peer.lock(), Instant::now() + PAUSE);
        // Boxed, so that a URL which is never needed costs little.
        match Box::pin(dial_and_carry(&shared, &mailbox, peer, &url)).await {
            Ok(()) => attempts_left = ATTEMPTS_AFTER_LOSS,
            Err(failure) => {
                (shared.tell)(News::Dialled { peer, id, failure: Some(failure) });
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
) -> Result<(), String> {
    let (proxy, mark) = (shared.proxy.lock().clone(), shared.mark.load(Relaxed));
    let dial =
        Dial { privileged: &*shared.privileged, trust: &shared.trust, peer, url, proxy, mark };
    let (socket, remote) = tokio::select! {
        dialled = dial.open() => dialled?,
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
