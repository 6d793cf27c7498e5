//! A thread for each endpoint, so that a lookup or a connection that hangs holds up no other.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use pqwg_config::{EndpointSpec, FallbackSpec};
use pqwg_tunnel::WebSocketCall;

use crate::Hooks;

const MAX_WAITING: usize = 64;
const MAX_ADDRESSES: usize = 8;
const MAX_ANSWER: usize = 1232;
/// How often a line that has nothing to send looks for answers.
const TICK: Duration = Duration::from_millis(2);
/// For so long after an answer, only the address that gave it is used.
const LOYALTY: Duration = Duration::from_secs(2);

pub(crate) enum News {
    Datagram(Vec<u8>),
    Trouble(String),
}

enum Line {
    Udp(Sockets),
    WebSocket(Box<WebSocketCall>),
}

/// One socket for each address of a name. They take turns until one has an answer.
struct Sockets {
    each: Vec<UdpSocket>,
    turn: usize,
    answered: Option<Instant>,
}

/// The line is opened when it has a datagram to send, and again after a failure. It ends with the sender.
pub(crate) fn open(
    place: usize,
    endpoint: &FallbackSpec,
    hooks: &Hooks,
    news: SyncSender<(usize, News)>,
) -> io::Result<SyncSender<Vec<u8>>> {
    let (endpoint, hooks) = (endpoint.clone(), hooks.clone());
    let (sender, outgoing) = mpsc::sync_channel(MAX_WAITING);
    thread::Builder::new().name("pqwg-join".into()).spawn(move || {
        let tell = |it| {
            let _ = news.try_send((place, it));
        };
        // A URL's path may be meant as a secret, so a WebSocket's errors name only its host.
        let complain = |error: io::Error| match &endpoint {
            FallbackSpec::Udp(udp) => tell(News::Trouble(format!("{udp}: {error}"))),
            _ => tell(News::Trouble(format!("WebSocket: {error}"))),
        };
        while let Ok(first) = outgoing.recv() {
            let carry = |line: Line| line.carry(first, &outgoing, &tell, &complain);
            if let Err(error) = Line::dial(&endpoint, &hooks).and_then(carry) {
                complain(error);
                thread::sleep(Duration::from_millis(500));
                outgoing.try_iter().for_each(drop);
            }
        }
    })?;
    Ok(sender)
}

impl Line {
    fn dial(endpoint: &FallbackSpec, hooks: &Hooks) -> io::Result<Self> {
        match endpoint {
            FallbackSpec::Udp(endpoint) => Sockets::open(endpoint, hooks).map(Self::Udp),
            FallbackSpec::WebSocket(url) => WebSocketCall::dial(hooks.builder(), url, &hooks.proxy)
                .map(|call| Self::WebSocket(call.into())),
            _ => Err(ErrorKind::Unsupported.into()),
        }
    }

    fn carry(
        mut self,
        first: Vec<u8>,
        outgoing: &Receiver<Vec<u8>>,
        tell: &impl Fn(News),
        complain: &impl Fn(io::Error),
    ) -> io::Result<()> {
        let mut next = Some(first);
        loop {
            let mut batch = next.into_iter().chain(outgoing.try_iter());
            match &mut self {
                // An ICMP error is anyone's word, and the next datagram may pass.
                Self::Udp(sockets) => {
                    batch.filter_map(|datagram| sockets.send(&datagram).err()).for_each(complain);
                    sockets.receive(tell, complain);
                }
                Self::WebSocket(call) => {
                    batch.try_for_each(|datagram| call.send(&datagram))?;
                    for _ in 0..MAX_WAITING {
                        let Some(datagram) = call.receive(TICK / 2)? else { break };
                        tell(News::Datagram(datagram));
                    }
                }
            }
            next = match outgoing.recv_timeout(TICK) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                datagram => datagram.ok(),
            };
        }
    }
}

impl Sockets {
    fn open(endpoint: &EndpointSpec, hooks: &Hooks) -> io::Result<Self> {
        let addresses: Vec<SocketAddr> = match (endpoint, &hooks.look_up) {
            (EndpointSpec::Address(address), _) => vec![*address],
            (EndpointSpec::Host { name, port }, Some(look_up)) => {
                look_up(name)?.into_iter().map(|address| (address, *port).into()).collect()
            }
            (EndpointSpec::Host { name, port }, None) => {
                (&**name, *port).to_socket_addrs()?.collect()
            }
        };
        let connect = |address: &SocketAddr| {
            let any: IpAddr = if address.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            let socket = UdpSocket::bind((any, 0))?;
            hooks.protect.iter().try_for_each(|protect| protect(socket.as_fd()))?;
            socket.set_nonblocking(true)?;
            socket.connect(address).map(|()| socket)
        };
        let (mut each, mut failure) = (Vec::new(), io::Error::other("the name has no address"));
        for address in addresses.iter().take(MAX_ADDRESSES) {
            connect(address).map_or_else(|error| failure = error, |socket| each.push(socket));
        }
        let turn = each.len().checked_sub(1).ok_or(failure)?;
        Ok(Self { each, turn, answered: None })
    }

    fn send(&mut self, datagram: &[u8]) -> io::Result<usize> {
        if self.answered.is_none_or(|at| at.elapsed() > LOYALTY) {
            self.turn = (self.turn + 1) % self.each.len();
        }
        self.each[self.turn].send(datagram)
    }

    fn receive(&mut self, tell: &impl Fn(News), complain: &impl Fn(io::Error)) {
        let mut buffer = [0; MAX_ANSWER];
        for (turn, socket) in self.each.iter().enumerate() {
            for _ in 0..MAX_WAITING {
                match socket.recv(&mut buffer) {
                    Ok(len) => {
                        (self.turn, self.answered) = (turn, Some(Instant::now()));
                        tell(News::Datagram(buffer[..len].into()));
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => complain(error),
                }
            }
        }
    }
}
