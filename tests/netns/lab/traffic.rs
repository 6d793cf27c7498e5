//! Pings, TCP and UDP between hosts.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

use super::{Host, PATIENCE, eventually};

/// A ping that runs until it is finished, and that must not lose a packet.
pub struct Pinger {
    stop: Arc<AtomicBool>,
    answered: Arc<AtomicUsize>,
    thread: JoinHandle<bool>,
}

pub(super) struct Echo {
    socket: UdpSocket,
    target: IpAddr,
}

impl Host {
    /// Asserts that one ping is answered. It may wait for a handshake, but is not sent again.
    #[track_caller]
    pub fn ping(&self, target: &str) {
        assert!(self.try_ping(target, 56, PATIENCE), "{}: no answer from {target}", self.name);
    }

    /// Pings until there is an answer.
    #[track_caller]
    pub fn reach(&self, target: &str) {
        let what = format!("{} reaches {target}", self.name);
        eventually(what, || self.try_ping(target, 56, Duration::from_millis(500)));
    }

    /// Sends a ping to give the daemons work, and does not care what becomes of it.
    pub fn nudge(&self, target: &str) {
        let echo = Echo::new(self, target);
        echo.send(&echo.request(56));
    }

    /// Whether a ping with `size` bytes of data is answered in time. A "no" may be the machine's load:
    /// [`Host::assert_blocked`] shows that a ping cannot pass.
    pub fn try_ping(&self, target: &str, size: usize, timeout: Duration) -> bool {
        Echo::new(self, target).exchange(size, timeout)
    }

    /// Starts pinging every few milliseconds, and returns after the first answer.
    pub fn keep_pinging(&self, target: &str) -> Pinger {
        let echo = Echo::new(self, target);
        let (stop, answered) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (stopped, count) = (Arc::clone(&stop), Arc::clone(&answered));
        let thread = thread::spawn(move || {
            while echo.exchange(56, PATIENCE) {
                count.fetch_add(1, SeqCst);
                if stopped.load(SeqCst) {
                    return true;
                }
                thread::sleep(Duration::from_millis(2));
            }
            false
        });
        let pinger = Pinger { stop, answered, thread };
        pinger.wait_for_more();
        pinger
    }

    /// A UDP socket on this host, whose reads time out.
    pub fn udp(&self, address: &str) -> UdpSocket {
        let socket = self.enter(|| UdpSocket::bind(address)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// A socket on this host, of the family of `address`.
    pub(super) fn socket(
        &self,
        address: IpAddr,
        kind: SockType,
        protocol: SockProtocol,
    ) -> OwnedFd {
        let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        self.enter(|| socket(family, kind, SockFlag::SOCK_CLOEXEC, protocol)).unwrap()
    }

    /// Sends `bytes` over TCP to `receiver` at its `address`, asserts that each arrives, and returns
    /// the source address that the receiver saw.
    #[track_caller]
    pub fn transfer(&self, receiver: &Host, address: &str, bytes: usize) -> IpAddr {
        let address = SocketAddr::new(address.parse().unwrap(), 0);
        let listener = receiver.enter(|| TcpListener::bind(address)).unwrap();
        let address = listener.local_addr().unwrap();
        let mut sending = self.enter(|| TcpStream::connect_timeout(&address, PATIENCE)).unwrap();
        let (mut receiving, source) = listener.accept().unwrap();
        sending.set_write_timeout(Some(PATIENCE)).unwrap();
        receiving.set_read_timeout(Some(PATIENCE)).unwrap();

        // A prime length, so that data which slips by whole packets shows.
        let mut pattern = vec![0; 262_139];
        fastrand::Rng::with_seed(1).fill(&mut pattern);
        let pieces = || {
            (0..bytes).step_by(pattern.len()).map(|at| &pattern[..pattern.len().min(bytes - at)])
        };
        thread::scope(|scope| {
            scope.spawn(move || pieces().try_for_each(|piece| sending.write_all(piece)).unwrap());
            let mut buffer = vec![0; pattern.len()];
            for piece in pieces() {
                receiving.read_exact(&mut buffer[..piece.len()]).unwrap();
                assert!(buffer.starts_with(piece), "the data arrived changed");
            }
            assert_eq!(receiving.read(&mut buffer).unwrap(), 0);
        });
        source.ip()
    }
}

impl Pinger {
    /// Waits for a few more answers.
    #[track_caller]
    pub fn wait_for_more(&self) {
        let goal = self.answered.load(SeqCst) + 3;
        eventually("pings are answered", || self.answered.load(SeqCst) >= goal);
    }

    /// Asserts that every ping was answered.
    #[track_caller]
    pub fn finish(self) {
        self.wait_for_more();
        self.stop.store(true, SeqCst);
        assert!(self.thread.join().unwrap(), "a ping was lost");
    }
}

pub(super) fn icmp(address: IpAddr) -> SockProtocol {
    if address.is_ipv4() { SockProtocol::Icmp } else { SockProtocol::IcmpV6 }
}

impl Echo {
    pub(super) fn new(host: &Host, target: &str) -> Self {
        let target: IpAddr = target.parse().unwrap();
        Self { socket: host.socket(target, SockType::Raw, icmp(target)).into(), target }
    }

    pub(super) fn request(&self, size: usize) -> Vec<u8> {
        let mut message = vec![0; 8 + size];
        message[0] = if self.target.is_ipv4() { 8 } else { 128 };
        fastrand::fill(&mut message[4..]);
        // A raw IPv4 socket leaves the checksum to us.
        let sum = message.chunks(2).fold(0, |sum: u16, pair| {
            let (sum, carry) =
                sum.overflowing_add(u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
            sum + u16::from(carry)
        });
        message[2..4].copy_from_slice(&(!sum).to_be_bytes());
        message
    }

    /// Whether our own kernel takes it.
    pub(super) fn send(&self, request: &[u8]) -> bool {
        self.socket.send_to(request, (self.target, 0)).is_ok()
    }

    fn exchange(&self, size: usize, timeout: Duration) -> bool {
        let message = self.request(size);
        if !self.send(&message) {
            return false;
        }

        // A raw IPv4 socket shows the IP header.
        let (reply, header) = if self.target.is_ipv4() { (0, 20) } else { (129, 0) };
        let (deadline, mut buffer) = (Instant::now() + timeout, vec![0; 1 << 16]);
        while self
            .socket
            .set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))
            .is_ok()
        {
            match self.socket.recv(&mut buffer) {
                Ok(len)
                    if buffer[header] == reply
                        && buffer.get(header + 4..len) == Some(&message[4..]) =>
                {
                    return true;
                }
                Err(error) if error.kind() != io::ErrorKind::Interrupted => break,
                _ => {}
            }
        }
        false
    }
}
