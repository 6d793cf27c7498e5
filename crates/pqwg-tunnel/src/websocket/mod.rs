//! Rule P4: datagrams as WebSocket messages, for networks that let only web traffic out.
//!
//! ```text
//! data threads, control task ─▶ mailbox ─▶ window ─▶ frames ─▶ TLS ─▶ TCP
//!              packet device ◀─ inlet ◀────────────── frames ◀─ TLS ◀─ TCP
//! ```
//!
//! One thread runs every connection, each as a task. It starts with the first setting that needs it.

mod admission;
mod call;
mod carry;
#[cfg(feature = "wss")]
mod certificate;
mod dial;
mod dialler;
mod framer;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod http_proxy;
mod listener;
mod mailbox;
mod stream;
#[cfg_attr(not(feature = "wss"), path = "no_tls.rs")]
mod tls;
mod upgrade;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use pqwg_config::{ProxyChoice, WebSocketUrl};
use pqwg_proto::{DataPlane, Fingerprint, WebSocketId};
use tokio::runtime;
use tokio::sync::{Notify, oneshot};

pub use call::WebSocketCall;
pub(crate) use mailbox::Mailboxes;

use self::admission::Admission;
use self::dialler::Dialler;
use self::listener::Listener;
use crate::control::WebSocketNews as News;
use crate::data::Inlet;
use crate::parts::{self, Privileged};

const TIME_FOR_GOODBYES: Duration = Duration::from_millis(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// The control task's hold on the listener and the diallers.
pub(crate) struct WebSockets {
    /// Dropped first, while the connections can still take their last datagrams.
    thread: Option<Thread>,
    listener: Option<Listener>,
    diallers: BTreeMap<Fingerprint, Vec<Dialler>>,
    shared: Arc<Shared>,
}

struct Shared {
    data: DataPlane,
    mailboxes: Arc<Mailboxes>,
    inlet: Mutex<Inlet>,
    admission: Mutex<Admission>,
    privileged: Arc<dyn Privileged>,
    mark: AtomicU32,
    proxy: Mutex<ProxyChoice>,
    trust: tls::Trust,
    opened: Notify,
    tell: Box<dyn Fn(News) + Send + Sync>,
}

/// It ends, and closes every connection, when this is dropped.
struct Thread {
    runtime: runtime::Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl WebSockets {
    pub(crate) fn new(
        inlet: Inlet,
        privileged: Arc<dyn Privileged>,
        tell: impl Fn(News) + Send + Sync + 'static,
    ) -> Self {
        let (admission, mark, proxy, trust, opened) = Default::default();
        let shared = Arc::new(Shared {
            data: inlet.data_plane().clone(),
            mailboxes: inlet.mailboxes().clone(),
            inlet: Mutex::new(inlet),
            admission,
            privileged,
            mark,
            proxy,
            trust,
            opened,
            tell: Box::new(tell),
        });
        Self { listener: None, diallers: BTreeMap::new(), shared, thread: None }
    }

    pub(crate) fn address(&self) -> Option<SocketAddr> {
        self.listener.as_ref().map(|listener| listener.address)
    }

    /// When this returns the port is free.
    pub(crate) fn stop_listening(&mut self) {
        self.listener = None;
    }

    pub(crate) fn listen(&mut self, address: SocketAddr, mark: u32) -> io::Result<()> {
        let listener = self.shared.privileged.listen_websocket(address, mark)?;
        let runtime = self.runtime()?;
        let _within = runtime.enter();
        self.listener = Some(Listener::start(self.shared.clone(), listener)?);
        Ok(())
    }

    /// Closes the connections that a change of the listener or the mark has outdated.
    pub(crate) fn follow_settings(&self, has_listener_moved: bool, mark: u32) {
        let is_new_mark = self.shared.mark.swap(mark, Relaxed) != mark;
        if is_new_mark || has_listener_moved {
            self.shared.mailboxes.hang_up_all(|mailbox| is_new_mark || mailbox.is_accepted);
        }
    }

    /// A connection that was made another way is closed.
    pub(crate) fn set_proxy(&self, proxy: &ProxyChoice) {
        if std::mem::replace(&mut *self.shared.proxy.lock(), proxy.clone()) != *proxy {
            self.hang_up();
        }
    }

    /// Closes the connections that we made or are making. Each is made again when there is something to send.
    pub(crate) fn hang_up(&self) {
        self.shared.mailboxes.cancel_dials();
        self.shared.mailboxes.hang_up_all(|mailbox| !mailbox.is_accepted);
    }

    /// Gives a peer these URLs and no others. One that it has already keeps its connection.
    pub(crate) fn set_urls(&mut self, peer: Fingerprint, urls: &[&WebSocketUrl]) -> io::Result<()> {
        let mut diallers = self.diallers.remove(&peer).unwrap_or_default();
        if urls.is_empty() {
            return Ok(());
        }
        diallers.retain(|dialler| urls.contains(&&dialler.url));
        let runtime = self.runtime()?;
        let _within = runtime.enter();
        for &url in urls {
            if !diallers.iter().any(|dialler| dialler.url == *url) {
                diallers.push(Dialler::start(self.shared.clone(), peer, url));
            }
        }
        self.diallers.insert(peer, diallers);
        Ok(())
    }

    /// Gives a peer's URLs, with their connections, to its new key.
    pub(crate) fn hand_over(&mut self, former: Fingerprint, peer: Fingerprint) {
        let Some(diallers) = self.diallers.remove(&former) else { return };
        diallers.iter().for_each(|dialler| *dialler.peer.lock() = peer);
        self.diallers.insert(peer, diallers);
    }

    pub(crate) fn id(&self, peer: Fingerprint, url: &WebSocketUrl) -> Option<WebSocketId> {
        Some(self.diallers.get(&peer)?.iter().find(|dialler| dialler.url == *url)?.id)
    }

    /// Why the first of a peer's URLs that has failed did so.
    pub(crate) fn failure(&self, peer: Fingerprint) -> Option<String> {
        self.diallers.get(&peer)?.iter().find_map(|dialler| dialler.failure.clone())
    }

    /// Returns whether that is news.
    pub(crate) fn note_dial(
        &mut self,
        peer: Fingerprint,
        id: WebSocketId,
        failure: &Option<String>,
    ) -> bool {
        let mut diallers = self.diallers.get_mut(&peer).into_iter().flatten();
        let dialler = diallers.find(|dialler| dialler.id == id && dialler.failure != *failure);
        dialler.map(|dialler| dialler.failure.clone_from(failure)).is_some()
    }

    pub(crate) fn sweep(&self, in_use: &BTreeSet<WebSocketId>) {
        self.shared.mailboxes.sweep(in_use);
    }

    fn runtime(&mut self) -> io::Result<runtime::Handle> {
        let thread = match self.thread.take() {
            Some(thread) => thread,
            None => Thread::start(self.shared.clone())?,
        };
        Ok(self.thread.insert(thread).runtime.clone())
    }
}

impl Thread {
    fn start(shared: Arc<Shared>) -> io::Result<Self> {
        let ((stop, stopped), (started, outcome)) =
            (oneshot::channel(), std::sync::mpsc::channel());
        let run = move || match parts::runtime() {
            Ok(runtime) => {
                runtime.spawn(ask_for_sweeps(shared));
                let _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(async {
                    let _ = stopped.await;
                    tokio::time::sleep(TIME_FOR_GOODBYES).await;
                });
                // A name lookup cannot be cancelled, and must not hold up the end.
                runtime.shutdown_background();
            }
            Err(error) => drop(started.send(Err(error))),
        };
        let thread = thread::Builder::new().name("pqwg-websocket".into()).spawn(run)?;
        let runtime = outcome.recv().map_err(io::Error::other)??;
        Ok(Self { runtime, running: Some((stop, thread)) })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// It sets no timer while there is no connection.
async fn ask_for_sweeps(shared: Arc<Shared>) {
    loop {
        shared.opened.notified().await;
        while shared.mailboxes.is_any_open() {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            (shared.tell)(News::SweepIsDue);
        }
    }
}
