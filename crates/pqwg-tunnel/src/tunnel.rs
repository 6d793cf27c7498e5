//! A running tunnel, for the daemon and for applications that embed one.

use std::io;
use std::net::{IpAddr, UdpSocket};
use std::num::NonZeroUsize;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use pqwg_config::{Request, Status};
use pqwg_proto::{Letter, Reply};

use crate::Error;
use crate::control::{Handle, Message};
use crate::data::{Application, PacketSender};
use crate::parts::{Event, Parts};
use crate::privileged::Embedder;

/// How to start a [`Tunnel`].
#[derive(Debug)]
#[must_use]
pub struct Builder {
    pub(crate) device: PacketDevice,
    pub(crate) socket: Option<UdpSocket>,
    pub(crate) threads: Option<NonZeroUsize>,
    pub(crate) mtu: u16,
    pub(crate) offload: bool,
    pub(crate) allow_classic: bool,
    pub(crate) embedder: Embedder,
}

#[derive(Debug)]
pub(crate) enum PacketDevice {
    Create(String),
    Adopt(OwnedFd),
    Application(Application),
}

/// An interface that runs on threads of its own until it is dropped, or its packet device goes.
///
/// It touches no address, route or file, and starts with no keys and no peers. Only a preshared key's
/// command may make it install a signal handler, for SIGCHLD.
#[derive(Debug)]
pub struct Tunnel {
    pub(crate) handle: Handle,
    pub(crate) name: Option<String>,
    pub(crate) control: Mutex<Option<JoinHandle<()>>>,
}

impl Builder {
    /// Uses a bound socket of the caller's, such as one that a mobile system has exempted from the VPN.
    pub fn socket(self, socket: UdpSocket) -> Self {
        Self { socket: Some(socket), ..self }
    }

    /// Has `protect` exempt from the VPN each UDP socket that the tunnel opens, and each TCP socket
    /// before it connects. It may be called on any thread, and must not call the tunnel.
    pub fn protect(
        mut self,
        protect: impl Fn(BorrowedFd<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.embedder.protect = Some(AssertUnwindSafe(Arc::new(protect)));
        self
    }

    /// Has `look_up` find the addresses of names, in place of the system. It may block.
    pub fn look_up(
        mut self,
        look_up: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static,
    ) -> Self {
        self.embedder.look_up = Some(AssertUnwindSafe(Arc::new(look_up)));
        self
    }

    /// Adds what `extra` gives, by XOR, to each draw from the system's generator. It never sees
    /// the system's bytes, so it cannot weaken them.
    pub fn entropy(mut self, extra: impl Fn() -> [u8; 32] + Send + Sync + 'static) -> Self {
        self.embedder.entropy = Some(AssertUnwindSafe(Arc::new(extra)));
        self
    }

    /// Has `deliver` pass each letter to the keeper, which replies by [`Tunnel::post`]. Only a tunnel that
    /// follows a server, or is followed, has any. `deliver` must not block, nor wait for the tunnel.
    pub fn post(mut self, deliver: impl Fn(Letter) + Send + Sync + 'static) -> Self {
        self.embedder.post = Some(AssertUnwindSafe(Arc::new(deliver)));
        self
    }

    /// Checks `wss` servers against these certificates, in DER, in place of the system's roots.
    pub fn tls_roots(mut self, roots: Vec<Vec<u8>>) -> Self {
        self.embedder.tls_roots = Some(roots);
        self
    }

    /// Sets the number of threads that carry packets. The default is half of the cores, from one to four.
    /// A caller's device or socket is served by one thread in each direction at most.
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets the MTU, 1,420 by default. For a caller's device this only bounds the padding.
    pub fn mtu(self, mtu: u16) -> Self {
        Self { mtu, ..self }
    }

    /// Turns segmentation offloads off, or on again.
    pub fn offload(self, offload: bool) -> Self {
        Self { offload, ..self }
    }

    /// Allows classical peers, whatever requests say.
    pub fn allow_classic(self, allow_classic: bool) -> Self {
        Self { allow_classic, ..self }
    }

    /// Starts the tunnel.
    pub fn start(self) -> Result<Tunnel, Error> {
        Parts::open(self)?.start()
    }

    fn new(device: PacketDevice) -> Self {
        Self {
            device,
            socket: None,
            threads: None,
            mtu: 1420,
            offload: true,
            allow_classic: false,
            embedder: Embedder::default(),
        }
    }
}

impl Tunnel {
    /// A tunnel on a new TUN interface, which is left down. On macOS any name but `utunN` takes the next free one.
    pub fn create(name: &str) -> Builder {
        Builder::new(PacketDevice::Create(name.into()))
    }

    /// A tunnel on the caller's packet device: a TUN device without packet information, a utun
    /// device, or anything else that reads and writes one IP packet at a time, such as a socket pair.
    pub fn over_fd(device: OwnedFd) -> Builder {
        Builder::new(PacketDevice::Adopt(device))
    }

    /// A tunnel without a packet device: IP packets pass in batches, with no system call for each.
    ///
    /// `deliver` gets each batch that arrives, on a thread of the tunnel's: one for UDP, and another for
    /// WebSockets. Each waits for it to return. It may use the [`PacketSender`], but must not wait for the [`Tunnel`].
    pub fn over_packets(
        deliver: impl Fn(&[&[u8]]) + Send + Sync + 'static,
    ) -> (Builder, PacketSender) {
        let (application, sender) = Application::new(Box::new(deliver));
        (Builder::new(PacketDevice::Application(application)), sender)
    }

    /// The system's name for the interface, if the packet device is one.
    pub fn interface_name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Changes keys, peers and settings, wholly or not at all. Blocks until that is done.
    pub fn apply(&self, request: Request) -> Result<(), Error> {
        self.call(|reply| Message::Apply(Box::new(request), reply))?
    }

    /// Takes a snapshot. Blocks until that is done.
    pub fn status(&self) -> Result<Status, Error> {
        self.call(Message::Status)
    }

    /// Gives it a reply of the keeper's, and does not wait. See [`Builder::post`].
    pub fn post(&self, reply: Reply) {
        self.handle.send(Message::Post(reply));
    }

    /// Tells it of a change on the host. A tunnel on a TUN device learns of these by itself.
    pub fn notify(&self, event: Event) {
        self.handle.send(Message::Notify(event));
    }

    /// Tells it that the host is on another network, or may be. It looks names up again, replaces
    /// its WebSockets, and shows each connected peer our new address.
    pub fn network_changed(&self) {
        self.handle.send(Message::NetworkChanged);
    }

    /// Asks it to stop, and does not wait.
    pub fn stop(&self) {
        self.handle.send(Message::Stop);
    }

    /// Blocks until it has stopped, because it was asked to or its packet device went.
    pub fn wait(&self) {
        if let Ok(mut control) = self.control.lock() {
            drop(control.take().map(JoinHandle::join));
        }
    }

    /// Waits without tokio, whose blocking calls would panic inside an application's runtime.
    fn call<T: Send + 'static>(
        &self,
        message: impl FnOnce(Box<dyn FnOnce(T) + Send>) -> Message,
    ) -> Result<T, Error> {
        let (reply, answer) = mpsc::channel();
        self.handle.send(message(Box::new(move |value| drop(reply.send(value)))));
        answer.recv().map_err(|_| Error::Stopped)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.stop();
        self.wait();
    }
}
