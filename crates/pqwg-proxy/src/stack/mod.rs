//! A TCP/IP host without I/O: it is handed packets and the time, and hands back packets.
//!
//! It has window scaling, selective acknowledgements, loss detection by time (RACK) and path MTU
//! discovery by ICMP, but no timestamps and no ECN. Congestion control is modelled on BBR: it paces
//! at the rate that the path has delivered, and slows down for heavy loss, or for loss behind a
//! standing queue, but not for a stray one. It is tested in virtual time and against Linux.
//!
//! smoltcp reads and writes the headers, but its sockets are not used. Their buffers are fixed when
//! a connection opens, so a thousand connections in 100 MiB would each have a window too small for
//! a long path; here they borrow blocks from one pool. And its sender (0.14) does not use selective
//! acknowledgements, and waits at least a second after a timeout.

#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod exercise;
mod memory;
mod packet;
mod seats;
mod tcp;
#[cfg(test)]
mod tests;
mod udp;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::task::{Poll, Waker};
use std::time::Duration;

use ipnet::IpNet;
use smoltcp::wire::{TcpControl, TcpRepr};

use self::memory::Pool;
use self::packet::Content;
pub(crate) use self::packet::{Batch, Flow};
use self::seats::{Holder, Seats};
use self::tcp::{Connection, State};
pub(crate) use self::udp::Arrival;

pub(crate) const MAX_CONNECTIONS: usize = 4096;

/// With those that have given way, until the application lets go of them.
const MAX_SOCKETS: usize = 2 * MAX_CONNECTIONS;

/// How many ended connections can still have their last acknowledgement repeated.
const MAX_ENDED: usize = 1024;

const FIRST_FREE_PORT: u16 = 16384;
const PORT_TRIES: usize = 64;

pub(crate) struct Stack {
    pub(crate) addresses: Vec<IpNet>,
    mtu: u16,
    /// Keys the hash that gives ports, sequence numbers and the like.
    secret: [u64; 2],
    draws: u64,
    pool: Pool,
    sockets: BTreeMap<Flow, Box<Socket>>,
    seats: Seats,
    /// Sockets that may have something to send, or somebody to wake.
    busy: VecDeque<Flow>,
    timers: BTreeSet<(Duration, Flow)>,
    ended: VecDeque<(Flow, TcpRepr<'static>)>,
    exposed: BTreeSet<u16>,
    offers: VecDeque<Flow>,
    acceptor: Option<Waker>,
    /// Packets that go before any others.
    urgent: Batch,
    pub(crate) udp: udp::Ports,
}

struct Socket {
    connection: Connection,
    /// `None` once it has given way to another.
    seat: Option<u64>,
    /// What its seat says.
    is_abandoned: bool,
    /// Who waits for each event.
    wakers: [Option<Waker>; EVENTS.len()],
    is_busy: bool,
    /// Whether the application has let go of it.
    is_released: bool,
    /// Its entry in `timers`, which may be earlier than it needs.
    timer: Option<Duration>,
}

/// What the application can wait for on a connection.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    /// Gives the number of bytes to read, which is 0 at the end of the stream.
    Readable,
    /// Gives the number of bytes that may be written.
    Writable,
    /// All that was written has been acknowledged.
    Delivered,
    Failed,
    /// It was reset to make room for another. Nothing is left to read.
    Evicted,
}

const EVENTS: [Event; 5] =
    [Event::Readable, Event::Writable, Event::Delivered, Event::Failed, Event::Evicted];

impl Socket {
    fn check(&self, pool: &Pool, event: Event) -> Option<Result<usize, ErrorKind>> {
        match (event, self.connection.state()) {
            (Event::Readable, _) => self.connection.readable(),
            (Event::Writable, _) => self.connection.writable(pool),
            (Event::Evicted, _) => self.seat.is_none().then_some(Ok(0)),
            (_, State::Failed(cause)) => Some(Err(cause)),
            (Event::Delivered, _) => self.connection.is_delivered().then_some(Ok(0)),
            (Event::Failed, _) => None,
        }
    }
}

impl Stack {
    pub(crate) fn new(
        addresses: Vec<IpNet>,
        mtu: u16,
        exposed: BTreeSet<u16>,
        capacity: usize,
    ) -> Self {
        Self {
            addresses,
            mtu,
            secret: [0, 1].map(|half| RandomState::new().hash_one(half)),
            draws: 0,
            pool: Pool::default(),
            sockets: BTreeMap::new(),
            seats: Seats::new(capacity),
            busy: VecDeque::new(),
            timers: BTreeSet::new(),
            ended: VecDeque::new(),
            exposed,
            offers: VecDeque::new(),
            acceptor: None,
            urgent: Batch::default(),
            udp: udp::Ports::default(),
        }
    }

    pub(crate) fn receive(&mut self, now: Duration, packet: &[u8]) {
        let Some((flow, content)) = packet::parse(packet) else { return };
        if !self.addresses.iter().any(|own| own.addr() == flow.local.ip()) {
            return;
        }
        match content {
            Content::Tcp(segment) => {
                let receive = |connection: &mut Connection, pool: &mut _, out: &mut _| {
                    connection.receive(pool, now, &segment, out);
                };
                if !self.change(flow, receive) {
                    self.receive_stray(now, flow, &segment);
                }
            }
            Content::Udp(payload) => {
                self.udp.deliver(flow.local.port(), flow.remote, Some(payload))
            }
            Content::UdpRejected => self.udp.deliver(flow.local.port(), flow.remote, None),
            Content::Ping(ping) => self.urgent.pong(flow, ping),
            Content::Complaint(sequence, complaint) => {
                self.change(flow, |connection, pool, _| {
                    connection.complain(pool, sequence, complaint)
                });
            }
        }
    }

    /// Runs timers, wakes the application, and replaces `out` with packets to send. Call it until there are none.
    pub(crate) fn transmit(&mut self, now: Duration, out: &mut Batch) {
        out.clear();
        if !self.urgent.is_empty() {
            std::mem::swap(out, &mut self.urgent);
        }
        while let Some(&(_, flow)) = self.timers.first().filter(|&&(at, _)| at <= now) {
            self.timers.pop_first();
            self.sockets.entry(flow).and_modify(|socket| socket.timer = None);
            self.change(flow, |_, _, _| ());
        }
        while !out.is_full()
            && let Some(flow) = self.busy.pop_front()
        {
            self.serve(now, flow, out);
        }
    }

    /// When to call [`Self::transmit`], if nothing else happens.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.timers.first().map(|&(at, _)| at)
    }

    /// Our address for talking to `remote`: one in its subnet, or else the first of its family.
    pub(crate) fn source_for(&self, remote: IpAddr) -> Option<IpAddr> {
        let mut family =
            self.addresses.iter().filter(|own| own.addr().is_ipv4() == remote.is_ipv4());
        family.clone().find(|own| own.contains(&remote)).or(family.next()).map(IpNet::addr)
    }

    /// A number that the other end cannot guess.
    pub(crate) fn draw(&mut self) -> u16 {
        self.draws += 1;
        self.hash(self.draws) as u16
    }

    /// Starts a connection, which becomes writable once it is open. `None` if none gives way to it.
    pub(crate) fn connect(&mut self, now: Duration, remote: SocketAddr) -> Option<Flow> {
        let source = self.source_for(remote.ip())?;
        let flow = (0..PORT_TRIES).find_map(|_| {
            let flow = Flow { local: (source, self.draw_port()).into(), remote };
            (!self.sockets.contains_key(&flow) && !self.exposed.contains(&flow.local.port()))
                .then_some(flow)
        })?;
        self.add(Holder::Target(remote), flow, self.new_connection(now, flow)).then_some(flow)
    }

    /// The next call to an exposed port. [`Self::answer`] takes it, and [`Self::release`] refuses it.
    pub(crate) fn poll_offer(&mut self, waker: &Waker) -> Poll<Flow> {
        self.acceptor = Some(waker.clone());
        self.offers.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    pub(crate) fn answer(&mut self, now: Duration, flow: Flow) {
        self.change(flow, |connection, _, _| connection.answer(now));
    }

    pub(crate) fn poll(
        &mut self,
        flow: Flow,
        event: Event,
        waker: &Waker,
    ) -> Poll<Result<usize, ErrorKind>> {
        let Some(socket) = self.sockets.get_mut(&flow) else {
            return Poll::Ready(Err(ErrorKind::NotConnected));
        };
        let result = socket.check(&self.pool, event);
        socket.wakers[event as usize] = result.is_none().then(|| waker.clone());
        result.map_or(Poll::Pending, Poll::Ready)
    }

    pub(crate) fn has_failed(&self, flow: Flow) -> bool {
        self.sockets
            .get(&flow)
            .is_none_or(|socket| socket.check(&self.pool, Event::Failed).is_some())
    }

    /// Copies bytes that have arrived. They stay until they are [consumed](Self::consume).
    pub(crate) fn peek(&self, flow: Flow, out: &mut [u8]) -> usize {
        self.sockets.get(&flow).map_or(0, |socket| socket.connection.peek(out))
    }

    /// The reader is sure to take `assured` more bytes, since it has somewhere to put them.
    pub(crate) fn consume(&mut self, now: Duration, flow: Flow, len: usize, assured: usize) {
        self.change(flow, |connection, pool, _| connection.consume(pool, now, len, assured));
    }

    /// Takes all of `bytes`, which must be no more than [`Event::Writable`] has just allowed.
    pub(crate) fn write(&mut self, flow: Flow, bytes: &[u8]) {
        self.change(flow, |connection, pool, _| connection.write(pool, bytes));
    }

    /// Ends our half of the stream.
    pub(crate) fn close(&mut self, flow: Flow) {
        self.change(flow, |connection, _, _| connection.close());
    }

    /// Lets go of a connection. It is reset unless we closed our half, and read the other to its end.
    pub(crate) fn release(&mut self, flow: Flow) {
        self.sockets.entry(flow).and_modify(|socket| socket.is_released = true);
        self.change(flow, |_, _, _| ());
    }

    pub(crate) fn open_udp(&mut self) -> Option<u16> {
        (0..PORT_TRIES).find_map(|_| Some(self.draw_port()).filter(|&port| self.udp.open(port)))
    }

    /// Returns false if it is too long for one packet, or we have no address for it.
    pub(crate) fn send_udp(&mut self, port: u16, remote: SocketAddr, payload: &[u8]) -> bool {
        let flow =
            self.source_for(remote.ip()).map(|own| Flow { local: (own, port).into(), remote });
        let flow = flow.filter(|flow| payload.len() <= flow.datagram_within(self.mtu));
        flow.map(|flow| self.urgent.udp(flow, payload)).is_some()
    }

    fn receive_stray(&mut self, now: Duration, flow: Flow, segment: &TcpRepr) {
        match segment.control {
            TcpControl::Syn
                if segment.ack_number.is_none() && self.exposed.contains(&flow.local.port()) =>
            {
                let connection = self.new_connection(now, flow).offered(segment);
                // Otherwise the caller will try again, as with a full backlog.
                if self.add(Holder::ExposedPort(flow.local.port()), flow, connection) {
                    self.offers.push_back(flow);
                    self.acceptor.take().into_iter().for_each(Waker::wake);
                }
            }
            _ => match self
                .ended
                .iter()
                .rfind(|(ended, last)| *ended == flow && is_late(segment, last))
            {
                Some((_, last)) if segment.segment_len() > 0 => self.urgent.tcp(flow, last),
                Some(_) => {}
                None => self.urgent.reset(flow, segment),
            },
        }
    }

    fn new_connection(&self, now: Duration, flow: Flow) -> Connection {
        // RFC 6528: the clock keeps a connection's numbers ahead of the last one's between these ports.
        let first_number = (self.hash(flow) as u32).wrapping_add((now.as_nanos() >> 6) as u32);
        Connection::call(now, flow, first_number, self.mtu)
    }

    /// Returns whether there was room, or could be made.
    fn add(&mut self, holder: Holder, flow: Flow, connection: Connection) -> bool {
        if self.sockets.len() >= MAX_SOCKETS {
            return false;
        }
        if self.seats.is_full() {
            let Some(weakest) = self.seats.weakest(holder) else { return false };
            let seat = self.sockets.get_mut(&weakest).and_then(|socket| socket.seat.take());
            seat.inspect(|&seat| self.seats.leave(seat));
            self.change(weakest, Connection::abort);
        }
        let socket = Socket {
            connection,
            seat: Some(self.seats.take(holder, flow)),
            is_abandoned: false,
            wakers: Default::default(),
            is_busy: true,
            is_released: false,
            timer: None,
        };
        self.sockets.insert(flow, Box::new(socket));
        self.busy.push_back(flow);
        true
    }

    /// Returns whether there is such a connection.
    fn change(
        &mut self,
        flow: Flow,
        change: impl FnOnce(&mut Connection, &mut Pool, &mut Batch),
    ) -> bool {
        let Some(socket) = self.sockets.get_mut(&flow) else { return false };
        change(&mut socket.connection, &mut self.pool, &mut self.urgent);
        if !std::mem::replace(&mut socket.is_busy, true) {
            self.busy.push_back(flow);
        }
        true
    }

    fn serve(&mut self, now: Duration, flow: Flow, out: &mut Batch) {
        let Some(socket) = self.sockets.get_mut(&flow) else { return };
        if socket.is_released && !socket.connection.is_closing() {
            return self.remove(flow, out);
        }
        socket.is_busy = !socket.connection.transmit(&mut self.pool, now, out);
        if let Some(seat) = socket.seat
            && socket.is_abandoned != socket.connection.is_abandoned()
        {
            socket.is_abandoned = !socket.is_abandoned;
            self.seats.set_abandoned(seat, socket.is_abandoned);
        }
        for event in EVENTS {
            if socket.check(&self.pool, event).is_some() {
                socket.wakers[event as usize].take().into_iter().for_each(Waker::wake);
            }
        }
        if socket.is_busy {
            self.busy.push_back(flow);
        } else if socket.is_released
            && (socket.connection.is_done() || !socket.connection.is_closing())
        {
            self.remove(flow, out);
        } else if let Some(at) = socket.connection.deadline()
            && socket.timer.is_none_or(|set| at < set)
        {
            if let Some(set) = socket.timer.replace(at) {
                self.timers.remove(&(set, flow));
            }
            self.timers.insert((at, flow));
        }
    }

    fn remove(&mut self, flow: Flow, out: &mut Batch) {
        let Some(socket) = self.sockets.remove(&flow) else { return };
        socket.seat.inspect(|&seat| self.seats.leave(seat));
        if let Some(set) = socket.timer {
            self.timers.remove(&(set, flow));
        }
        if let Some(last) = socket.connection.end(&mut self.pool, out) {
            if self.ended.len() == MAX_ENDED {
                self.ended.pop_front();
            }
            self.ended.push_back((flow, last));
        }
    }

    fn draw_port(&mut self) -> u16 {
        FIRST_FREE_PORT + self.draw() % FIRST_FREE_PORT.wrapping_neg()
    }

    fn hash(&self, value: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.secret, value).hash(&mut hasher);
        hasher.finish()
    }
}

/// Whether a segment is a repeat from the connection whose last acknowledgement was `last`.
fn is_late(segment: &TcpRepr, last: &TcpRepr) -> bool {
    let end = segment.seq_number + segment.segment_len();
    let behind = last.ack_number.unwrap_or_default().0.wrapping_sub(end.0);
    !matches!(segment.control, TcpControl::Syn | TcpControl::Rst) && (0..1 << 24).contains(&behind)
}
