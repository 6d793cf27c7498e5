//! The stack joined to a tunnel and a clock, with sockets for tasks to wait on.
//!
//! Whichever thread changes the stack also sends what results: the tunnel's when packets arrive,
//! and the proxy's when a client writes. No packet waits in a queue between the two.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use parking_lot::{Mutex, MutexGuard};
use pqwg_tunnel::{Builder, PacketSender, Tunnel};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

use crate::stack::{Arrival, Batch, Event, Flow, Stack};

pub(crate) struct Network {
    state: Mutex<State>,
    sender: PacketSender,
    started: Instant,
    alarm_moved: Notify,
}

struct State {
    stack: Stack,
    /// Away while a thread is sending. That thread sends for all, which keeps packets in order.
    batch: Option<Batch>,
    /// When the timer task will next wake.
    alarm: Option<Duration>,
}

/// A TCP connection in the tunnel. Dropping it resets it, unless both halves have ended.
pub(crate) struct Stream {
    network: Arc<Network>,
    flow: Flow,
}

/// A UDP port in the tunnel.
pub(crate) struct Port {
    network: Arc<Network>,
    number: u16,
}

impl Network {
    /// It carries packets once the builder's tunnel has started.
    pub(crate) fn new(stack: Stack) -> (Builder, Arc<Self>) {
        let slot = Arc::new(OnceLock::<Weak<Self>>::new());
        let receiver = slot.clone();
        let (builder, sender) = Tunnel::over_packets(move |packets| {
            if let Some(network) = receiver.get().and_then(Weak::upgrade) {
                network.change(|stack, now| {
                    packets.iter().for_each(|packet| stack.receive(now, packet))
                });
            }
        });
        let state = Mutex::new(State { stack, batch: Some(Batch::default()), alarm: None });
        let network =
            Arc::new(Self { state, sender, started: Instant::now(), alarm_moved: Notify::new() });
        slot.get_or_init(|| Arc::downgrade(&network));
        (builder, network)
    }

    /// Never ends.
    pub(crate) async fn run_timers(&self) {
        loop {
            let alarm = {
                let mut state = self.state.lock();
                self.flush(&mut state);
                // If another thread is sending, that one runs the timers, and then sets the alarm.
                state.alarm = state.stack.deadline().filter(|_| state.batch.is_some());
                state.alarm
            };
            let moved = self.alarm_moved.notified();
            match alarm {
                Some(at) => drop(tokio::time::timeout_at((self.started + at).into(), moved).await),
                None => moved.await,
            }
        }
    }

    pub(crate) fn has_route(&self, to: IpAddr) -> bool {
        self.sender.has_route(to)
    }

    pub(crate) fn source_for(&self, remote: IpAddr) -> Option<IpAddr> {
        self.state.lock().stack.source_for(remote)
    }

    pub(crate) fn set_addresses(&self, addresses: &[IpNet]) {
        self.state.lock().stack.addresses = addresses.into();
    }

    pub(crate) fn draw(&self) -> u16 {
        self.state.lock().stack.draw()
    }

    pub(crate) async fn connect(self: Arc<Self>, remote: SocketAddr) -> Result<Stream, ErrorKind> {
        let flow =
            self.change(|stack, now| stack.connect(now, remote)).ok_or(ErrorKind::QuotaExceeded)?;
        let stream = Stream { network: self, flow };
        stream.opened().await?;
        Ok(stream)
    }

    /// The next call to an exposed port, which waits for [`Stream::answer`].
    pub(crate) async fn offer(self: &Arc<Self>) -> Stream {
        let flow = poll_fn(|context| self.state.lock().stack.poll_offer(context.waker())).await;
        Stream { network: self.clone(), flow }
    }

    pub(crate) fn open_port(self: &Arc<Self>) -> Option<Port> {
        let number = self.state.lock().stack.open_udp()?;
        Some(Port { network: self.clone(), number })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Stack, Duration) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state.stack, self.started.elapsed());
        self.flush(&mut state);
        if let Some(at) =
            state.stack.deadline().filter(|&at| state.alarm.is_none_or(|alarm| at < alarm))
        {
            state.alarm = Some(at);
            self.alarm_moved.notify_one();
        }
        result
    }

    fn flush(&self, state: &mut MutexGuard<State>) {
        let Some(mut batch) = state.batch.take() else { return };
        loop {
            state.stack.transmit(self.started.elapsed(), &mut batch);
            if batch.is_empty() {
                return state.batch = Some(batch);
            }
            for error in MutexGuard::unlocked(state, || self.sender.send(batch.packets())) {
                state.stack.receive(self.started.elapsed(), &error);
            }
        }
    }
}

impl Stream {
    pub(crate) fn flow(&self) -> Flow {
        self.flow
    }

    pub(crate) async fn answer(&self) -> Result<(), ErrorKind> {
        self.network.change(|stack, now| stack.answer(now, self.flow));
        self.opened().await
    }

    pub(crate) async fn wait(&self, event: Event) -> Result<usize, ErrorKind> {
        poll_fn(|context| self.poll(event, context)).await
    }

    pub(crate) fn peek(&self, out: &mut [u8]) -> usize {
        self.network.state.lock().stack.peek(self.flow, out)
    }

    pub(crate) fn consume(&self, len: usize, assured: usize) {
        self.network.change(|stack, now| stack.consume(now, self.flow, len, assured));
    }

    /// Takes all of `bytes`, which must be no more than [`Event::Writable`] has just allowed.
    pub(crate) fn push(&self, bytes: &[u8]) {
        self.network.change(|stack, _| stack.write(self.flow, bytes));
    }

    pub(crate) fn close(&self) {
        self.network.change(|stack, _| stack.close(self.flow));
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.network.state.lock().stack.has_failed(self.flow)
    }

    /// A server may speak and reset before we look. Its client is still owed those words.
    async fn opened(&self) -> Result<(), ErrorKind> {
        match self.wait(Event::Writable).await {
            Ok(_) | Err(ErrorKind::ConnectionReset) => Ok(()),
            Err(cause) => Err(cause),
        }
    }

    fn poll(&self, event: Event, context: &Context) -> Poll<Result<usize, ErrorKind>> {
        self.network.state.lock().stack.poll(self.flow, event, context.waker())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.network.change(|stack, _| stack.release(self.flow));
    }
}

impl AsyncRead for &Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let waiting = ready!(self.poll(Event::Readable, context))?;
        let len = self.peek(out.initialize_unfilled_to(waiting.min(out.remaining())));
        out.advance(len);
        self.consume(len, 0);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for &Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let len = ready!(self.poll(Event::Writable, context))?.min(bytes.len());
        self.push(&bytes[..len]);
        Poll::Ready(Ok(len))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.close();
        Poll::Ready(Ok(()))
    }
}

impl Port {
    /// Returns false if it does not fit in one packet.
    pub(crate) fn send(&self, to: SocketAddr, payload: &[u8]) -> bool {
        self.network.change(|stack, _| stack.send_udp(self.number, to, payload))
    }

    pub(crate) async fn receive(&self) -> Arrival {
        let state = &self.network.state;
        poll_fn(|context| state.lock().stack.udp.poll_receive(self.number, context.waker())).await
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.network.state.lock().stack.udp.close(self.number);
    }
}
