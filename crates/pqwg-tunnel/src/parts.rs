//! A tunnel in pieces, for a program that opens it in one process and runs it in another.
//!
//! This is how `pqwg-daemon` uses the crate. Its types grow whenever a tunnel needs something new
//! from outside, so that the compiler points to each place that must supply it.

use std::io;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use pqwg_config::History;
use pqwg_proto::{IpNet, Letter};
use tokio::io::Interest;
use tokio::runtime::Runtime;

use crate::control::{Chronicle, Control, Message};
pub use crate::privileged::{Connected, InProcess, Pending, Privileged};
use crate::privileged::{ExtraEntropy, Post};
pub use crate::sys::Framing;
use crate::sys::{self, HostNews};
use crate::tunnel::PacketDevice;
use crate::{Builder, Error, Tunnel, data};

/// The most data threads.
pub const MAX_THREADS: usize = 64;

/// A tunnel whose device and sockets are open, but whose threads have not started.
#[non_exhaustive]
pub struct Parts {
    /// The packet device.
    pub queues: Vec<OwnedFd>,
    /// What precedes each packet on it.
    pub framing: Framing,
    /// The system's name for it, unless it is no interface.
    pub name: Option<String>,
    /// The UDP sockets.
    pub sockets: Vec<UdpSocket>,
    /// How to run.
    pub options: Options,
    /// Whoever takes this out must pass its events to [`Tunnel::notify`].
    pub watch: Option<Watch>,
    /// Whether the sockets may be replaced, as the application's may not.
    pub(crate) owns_sockets: bool,
    pub(crate) application: Option<data::Application>,
    pub(crate) entropy: Option<Arc<ExtraEntropy>>,
    pub(crate) post: Option<Arc<Post>>,
    pub(crate) chronicle: Chronicle,
    pub(crate) privileged: Arc<dyn Privileged>,
}

/// What is settled when a tunnel starts.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The first MTU.
    pub mtu: u16,
    /// Threads that carry packets.
    pub data_threads: usize,
    /// The most handshakes computed at once.
    pub handshake_threads: usize,
    /// Whether to use segmentation offloads.
    pub offload: bool,
    /// Whether classical peers are allowed, whatever requests say.
    pub allow_classic: bool,
}

/// A change on the host that a tunnel must know of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The packet device has this MTU.
    Mtu(u16),
    /// The way to these addresses, or to any, may have changed.
    RoutesChanged(Option<IpNet>),
    /// This virtual machine was restored or cloned, so its sessions are not its own.
    Restored,
}

/// The source of a tunnel's [`Event`]s.
pub struct Watch(HostNews);

impl Parts {
    /// Opens the packet device and the sockets, which may take privileges.
    pub fn open(builder: Builder) -> Result<Self, Error> {
        let Builder { device, socket, threads, mtu, offload, allow_classic, embedder } = builder;
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let data_threads = threads
            .map_or((cores / 2).clamp(1, 4), usize::from)
            .min(if sys::HAS_QUEUES { MAX_THREADS } else { 2 });
        let (senders, mut receivers) = data::roles(data_threads);
        let mut application = None;
        let tun = match device {
            PacketDevice::Application(own) => {
                (application, receivers) = (Some(own), 1);
                sys::Tun { queues: Vec::new(), framing: Framing::Bare, name: None }
            }
            PacketDevice::Adopt(fd) => sys::adopt_tun(fd),
            PacketDevice::Create(name) => sys::create_tun(&name, mtu, senders, offload)
                .map_err(|cause| Error::Device { name, cause })?,
        };
        let watch = tun.name.as_deref().and_then(|name| {
            let warn =
                |error: &_| log::warn!("changes of MTU and routes will not be followed: {error}");
            HostNews::new(name).inspect_err(warn).ok().map(Watch)
        });
        let entropy = embedder.entropy.as_deref().cloned();
        let post = embedder.post.as_deref().cloned();
        let mut privileged = InProcess::default();
        privileged.embedder = embedder;
        let (privileged, owns_sockets) = (Arc::new(privileged), socket.is_none());
        let sockets = match socket {
            Some(socket) => sys::tune_socket(&socket, offload).map(|()| vec![socket]),
            None => privileged.bind_udp(0, receivers, offload),
        };
        let sockets = sockets.map_err(Error::System)?;
        let options =
            Options { mtu, data_threads, handshake_threads: cores.min(4), offload, allow_classic };
        let parts = Self::new(tun.queues, tun.framing, sockets, options, privileged);
        Ok(Self { name: tun.name, watch, owns_sockets, application, entropy, post, ..parts })
    }

    /// Puts together what [`Self::open`] gave another process.
    pub fn new(
        queues: Vec<OwnedFd>,
        framing: Framing,
        sockets: Vec<UdpSocket>,
        options: Options,
        privileged: Arc<dyn Privileged>,
    ) -> Self {
        let (name, watch, application) = (None, None, None);
        Self {
            queues,
            framing,
            name,
            sockets,
            options,
            watch,
            owns_sockets: true,
            application,
            entropy: None,
            post: None,
            chronicle: Chronicle::default(),
            privileged,
        }
    }

    /// Starts from `history`, and calls `save` when more has happened that should outlast a restart.
    pub fn keep_history(&mut self, history: History, save: impl Fn(&History) + Send + 'static) {
        self.chronicle = Chronicle::new(history, Box::new(save));
    }

    /// As [`Builder::post`].
    pub fn post(&mut self, deliver: impl Fn(Letter) + Send + Sync + 'static) {
        self.post = Some(Arc::new(deliver));
    }

    /// Starts the threads. From here on the tunnel opens nothing but through its [`Privileged`].
    pub fn start(mut self) -> Result<Tunnel, Error> {
        if self.queues.is_empty() && self.application.is_none() {
            return Err(Error::System(io::ErrorKind::InvalidInput.into()));
        }
        let (name, watch) = (self.name.clone(), self.watch.take());
        let runtime = runtime().map_err(Error::System)?;
        let (control, handle) = Control::start(self).map_err(Error::System)?;
        if let Some(watch) = watch {
            let handle = handle.clone();
            runtime.spawn(watch.follow(move |event| {
                handle.send(Message::Notify(event));
                std::future::ready(())
            }));
        }
        let control = thread::Builder::new().name("pqwg-control".into()).spawn(move || {
            runtime.block_on(control.run());
            // A name lookup cannot be cancelled, and must not hold up the end.
            runtime.shutdown_background();
        });
        Ok(Tunnel { handle, name, control: Some(control.map_err(Error::System)?).into() })
    }
}

impl Watch {
    /// Passes on each event, for as long as the system gives any.
    pub async fn follow<F: Future<Output = ()>>(self, mut notify: impl FnMut(Event) -> F) {
        let follow = async {
            let mut news = self.0.register()?;
            let mut event = news.get_mut().take_event().unwrap_or(None);
            loop {
                if let Some(event) = event {
                    notify(event).await;
                }
                event = news.async_io_mut(Interest::READABLE, HostNews::take_event).await?;
            }
        };
        let Err::<std::convert::Infallible, io::Error>(error) = follow.await;
        log::warn!("changes of MTU and routes are no longer followed: {error}");
    }
}

/// A runtime for a [`Privileged`]'s futures. Each file or lookup that hangs keeps a thread of its own.
pub fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("pqwg-job")
        .max_blocking_threads(4 * pqwg_config::MAX_PEERS)
        .build()
}
