//! Showing that a packet does not arrive, without trusting a timeout.
//!
//! Silence proves nothing on a busy machine, where the packet may only be late. So we send one, wait
//! until the lab has no work left, and look at a tap on the receiver. Then the receiver sends itself
//! the same packet, which the tap must see. That is the control.
//!
//! This says nothing of what a timer does later, such as the next handshake. Where that matters,
//! first wait for the daemon to report its refusal.

use std::fs;
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::socket::{SockProtocol, SockType, SockaddrStorage, bind, connect};
use nix::unistd::{Pid, gettid};

use super::traffic::{Echo, icmp};
use super::{Host, eventually};

/// More wires than any packet of a test crosses, with the neighbour discovery before it.
const HOPS: usize = 16;

/// Sees what a host's firewall lets in for one of its addresses, in one protocol.
struct Tap {
    socket: UdpSocket,
    /// A raw IPv4 socket shows the IP header.
    header: usize,
}

impl Host {
    /// Asserts that a ping does not reach `receiver` at its address `target`.
    #[track_caller]
    pub fn assert_blocked(&self, receiver: &Host, target: &str) {
        assert!(!self.ping_arrives(receiver, target, 56), "{} reached {target}", self.name);
    }

    /// Asserts that a TCP connection does not reach `receiver` at `target`, an address and port.
    #[track_caller]
    pub fn assert_port_blocked(&self, receiver: &Host, target: &str) {
        assert!(!self.syn_arrives(receiver, target), "{} reached {target}", self.name);
    }

    /// Whether a ping with `size` bytes of data arrives, be it answered or not.
    #[track_caller]
    pub fn ping_arrives(&self, receiver: &Host, target: &str, size: usize) -> bool {
        let (request, address) = (Echo::new(self, target).request(size), target.parse().unwrap());
        let tap = Tap::new(receiver, address, icmp(address));
        let send = |host: &Host| Echo::new(host, target).send(&request);
        // The kernel fills in the checksum of ICMPv6.
        tap.sees(self, receiver, send, |seen| {
            seen[0] == request[0] && seen.get(4..) == request.get(4..)
        })
    }

    /// Whether the first packet of a TCP connection arrives, be the port open or not.
    #[track_caller]
    pub fn syn_arrives(&self, receiver: &Host, target: &str) -> bool {
        const SYN: u8 = 2;
        let target: SocketAddr = target.parse().unwrap();
        let tap = Tap::new(receiver, target.ip(), SockProtocol::Tcp);
        let send = |host: &Host| {
            let stream =
                TcpStream::from(host.socket(target.ip(), SockType::Stream, SockProtocol::Tcp));
            stream.set_nonblocking(true).unwrap();
            // It is under way, or our own kernel has refused it.
            let _ = connect(stream.as_raw_fd(), &SockaddrStorage::from(target));
            stream
        };
        let port = target.port().to_be_bytes();
        tap.sees(self, receiver, send, |seen| seen[2..4] == port && seen[13] == SYN)
    }

    /// Waits until the whole lab has done all that it can do before the next timer: every thread
    /// sleeps, and goes on sleeping while the kernel delivers what it holds.
    #[track_caller]
    pub fn settle(&self) {
        let socket = self.udp("127.0.0.1:0");
        socket.connect(socket.local_addr().unwrap()).unwrap();
        eventually("the lab is idle", || {
            sleepers().is_some_and(|before| {
                drain_backlogs(&socket);
                sleepers() == Some(before)
            })
        });
    }
}

impl Tap {
    #[track_caller]
    fn new(host: &Host, address: IpAddr, protocol: SockProtocol) -> Self {
        let socket = UdpSocket::from(host.socket(address, SockType::Raw, protocol));
        socket.set_nonblocking(true).unwrap();
        let bound = bind(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(address, 0)));
        assert!(bound.is_ok(), "{address} is no address of {}", host.name);
        Self { socket, header: if address.is_ipv4() { 20 } else { 0 } }
    }

    #[track_caller]
    fn sees<T>(
        &self,
        sender: &Host,
        receiver: &Host,
        send: impl Fn(&Host) -> T,
        is_it: impl Fn(&[u8]) -> bool,
    ) -> bool {
        let mut buffer = vec![0; 1 << 16];
        let mut has_come = || {
            while let Ok(len) = self.socket.recv(&mut buffer) {
                if is_it(&buffer[self.header..len]) {
                    return true;
                }
            }
            false
        };
        let _probe = send(sender);
        receiver.settle();
        if has_come() {
            return true;
        }
        let _control = send(receiver);
        eventually("the tap sees the receiver's own packet", has_come);
        false
    }
}

/// Every other thread of the lab and how often it has run, if all of them sleep. One that waits for
/// a CPU, waits for the disk or is stopped does not sleep.
fn sleepers() -> Option<Vec<(PathBuf, String)>> {
    let (mut sleepers, us) = (Vec::new(), gettid().to_string());
    let processes = fs::read_dir("/proc").unwrap().flatten();
    for process in processes.filter(|it| it.file_name().to_string_lossy().parse::<u32>().is_ok()) {
        for thread in fs::read_dir(process.path().join("task")).ok()? {
            let thread = thread.ok()?.path();
            if thread.ends_with(&us) {
                continue;
            }
            let status = fs::read_to_string(thread.join("status")).ok()?;
            if !status.contains("\nState:\tS") && !status.contains("\nState:\tZ") {
                return None;
            }
            let switches = status.lines().filter(|line| line.contains("ctxt_switches"));
            sleepers.push((thread, switches.collect()));
        }
    }
    Some(sleepers)
}

/// A packet on a wire waits in a queue of the CPU that sent it, and so does one on loopback. When
/// ours has come through, all before it have gone one hop further.
fn drain_backlogs(looped: &UdpSocket) {
    let us = Pid::from_raw(0);
    let allowed = sched_getaffinity(us).unwrap();
    for cpu in (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu).unwrap()) {
        let mut only = CpuSet::new();
        only.set(cpu).and_then(|()| sched_setaffinity(us, &only)).unwrap();
        for _ in 0..HOPS {
            looped.send(&[0]).and_then(|_| looped.recv(&mut [0])).unwrap();
        }
    }
    sched_setaffinity(us, &allowed).unwrap();
}
