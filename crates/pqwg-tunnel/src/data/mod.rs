//! The data plane: threads that carry whole batches from read to write.
//!
//! ```text
//! sending:    TUN read ─▶ DataPlane::send, which cuts and seals in the outbox ─▶ one GSO send
//! receiving:  GRO batch ─▶ DataPlane::open, in place ─▶ coalesce ─▶ one gathered TUN write
//! ```
//!
//! One worker does both. With more, half send, each from a TUN queue of its own, and half
//! receive, each from a socket of its own. The kernel keeps a flow on one queue and a peer on
//! one socket, so nothing is reordered. Each batch ends by sending what is due in the fair queue.
//! The first receiver also wakes for that.

mod alarm;
mod application;
mod delivery;
#[cfg_attr(not(feature = "websocket"), allow(dead_code))]
mod inlet;
mod outbox;
mod receiver;
mod sender;
mod sockets;

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::{RwLock, RwLockWriteGuard};
use pqwg_proto::{DataPlane, Transmit};

pub(crate) use application::Application;
pub use application::PacketSender;
pub(crate) use inlet::Inlet;
pub(crate) use sockets::Sockets;

use self::alarm::Alarm;
use self::delivery::deliver_errors;
use self::outbox::Outbox;
use self::receiver::Receiver;
use self::sender::Sender;
use crate::sys::{self, Tun};
use crate::websocket::Mailboxes;

/// How many of `threads` workers send, and how many receive.
pub(crate) fn roles(threads: usize) -> (usize, usize) {
    ((threads / 2).max(1), threads.div_ceil(2))
}

pub(crate) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

pub(crate) struct Brake(Arc<Shared>);

struct Shared {
    data: DataPlane,
    tun: Tun,
    /// It stands in for a device, and `tun` then has no queues.
    application: Option<Application>,
    offload: bool,
    may_segment: bool,
    mailboxes: Arc<Mailboxes>,
    /// Workers hold this for reading until `interrupt` is readable. `None` stops them.
    sockets: RwLock<Option<Arc<Sockets>>>,
    interrupt: PipeReader,
    interrupter: PipeWriter,
    alarm: Alarm,
}

impl Workers {
    /// `on_device_lost` is called when the packet device is deleted or closed.
    pub(crate) fn start(
        data: DataPlane,
        tun: Tun,
        application: Option<Application>,
        sockets: Arc<Sockets>,
        single_thread: bool,
        offload: bool,
        on_device_lost: impl Fn() + Clone + Send + 'static,
    ) -> io::Result<Self> {
        for queue in &tun.queues {
            let flags = OFlag::from_bits_retain(fcntl(queue, FcntlArg::F_GETFL)?);
            fcntl(queue, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        }
        let duties: Vec<_> = if single_thread && application.is_none() {
            vec![(Some(0), Some(0))]
        } else {
            let senders = (0..tun.queues.len()).map(|queue| (Some(queue), None));
            senders.chain((0..sockets.len()).map(|socket| (None, Some(socket)))).collect()
        };
        let (interrupt, interrupter) = io::pipe()?;
        let shared = Arc::new(Shared {
            data,
            tun,
            application,
            offload,
            may_segment: offload && sys::can_segment(sockets.get(0)),
            mailboxes: Arc::default(),
            sockets: RwLock::new(Some(sockets)),
            interrupt,
            interrupter,
            alarm: Alarm::new()?,
        });
        shared.application.iter().for_each(|application| application.attach(&shared));
        let mut workers = Self { shared, threads: Vec::new() };
        for (queue, socket) in duties {
            let (shared, on_device_lost) = (workers.shared.clone(), on_device_lost.clone());
            workers.threads.push(thread::Builder::new().name("pqwg-data".into()).spawn(
                move || {
                    // In an app no panic ends the process, and the tunnel must not seem to run on.
                    let result = catch_unwind(AssertUnwindSafe(|| work(&shared, queue, socket)));
                    if let Err(error) = result.unwrap_or(Err(io::ErrorKind::Other.into())) {
                        log::debug!("the packet device is gone: {error}");
                        on_device_lost();
                    }
                },
            )?);
        }
        Ok(workers)
    }

    /// A way to hold the packets back, which borrows nothing.
    pub(crate) fn brake(&self) -> Brake {
        Brake(self.shared.clone())
    }

    pub(crate) fn inlet(&self) -> Inlet {
        Inlet::new(self.shared.clone())
    }

    /// Sends a datagram that must not wait behind data.
    pub(crate) fn send_urgent(&self, sockets: &Sockets, transmit: Transmit) -> io::Result<()> {
        outbox::send_urgent(&self.shared, sockets.get(0), transmit)
    }

    /// When this returns, no worker uses the old sockets.
    pub(crate) fn replace_sockets(&mut self, sockets: Option<Arc<Sockets>>) -> io::Result<()> {
        self.shared.interrupt().map(|mut slot| *slot = sockets)
    }
}

impl Brake {
    /// No packet moves until the result is dropped. They wait in the kernel's queues.
    pub(crate) fn hold(&self) -> io::Result<impl Drop> {
        self.0.interrupt()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if self.replace_sockets(None).is_ok() {
            self.threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}

fn work(shared: &Shared, queue: Option<usize>, socket: Option<usize>) -> io::Result<()> {
    let mut sender = queue.map(|queue| Sender::new(shared, queue));
    let mut receiver = socket.map(|_| Receiver::new(shared));
    let (mut outbox, keeps_time) = (Outbox::new(shared), socket == Some(0));
    loop {
        let sockets = shared.sockets.read();
        let Some(sockets) = sockets.as_deref() else { return Ok(()) };
        let own_socket = sockets.metered(socket.or(queue).unwrap_or(0));
        let watched = [
            Some(shared.interrupt.as_fd()),
            socket.map(|_| own_socket.udp.as_fd()),
            keeps_time.then(|| shared.alarm.bell()),
            queue.map(|queue| shared.tun.queues[queue].as_fd()),
        ];
        let mut watched: Vec<_> =
            watched.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        loop {
            let timeout =
                if keeps_time { shared.alarm.set(&shared.data) } else { PollTimeout::NONE };
            match poll(&mut watched, timeout) {
                Err(Errno::EINTR) => continue,
                result => result?,
            };
            let is_ready = |number: usize| watched[number].any() != Some(false);
            if is_ready(0) {
                thread::yield_now();
                break;
            }
            if keeps_time && is_ready(2) {
                shared.alarm.silence();
            }
            if let Some(receiver) = receiver.as_mut().filter(|_| is_ready(1)) {
                receiver.receive_batch(own_socket.udp);
            }
            if let Some(receiver) = receiver.as_mut().filter(|_| keeps_time) {
                receiver.deliver_held();
            }
            // Even if the device was idle: the kernel answers what we deliver before the write returns.
            if let Some(sender) = &mut sender {
                sender.send_batch(&mut outbox.on(own_socket))?;
            }
            deliver_errors(shared, queue.unwrap_or(0), &outbox.finish(shared, own_socket));
            if !keeps_time {
                shared.alarm.bring_forward(shared.data.deadline());
            }
            let events = watched.last().and_then(PollFd::revents).unwrap_or(PollFlags::empty());
            let is_gone = PollFlags::POLLHUP | PollFlags::POLLERR | PollFlags::POLLNVAL;
            if sender.is_some() && events.intersects(is_gone) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
        }
    }
}

impl Shared {
    /// Makes every worker let go of the sockets, and wait.
    fn interrupt(&self) -> io::Result<RwLockWriteGuard<'_, Option<Arc<Sockets>>>> {
        (&self.interrupter).write_all(&[0])?;
        let slot = self.sockets.write();
        (&self.interrupt).read_exact(&mut [0]).map(|()| slot)
    }

    fn has_udp_offload(&self) -> bool {
        self.may_segment
    }
}
