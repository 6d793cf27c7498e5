//! A forwarded connection behaves as a direct one.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::socket::{setsockopt, sockopt};

use super::{NEEDS, NOBODY, connect, listen, noise, patient, prepare, read_all, start};
use crate::lab::{self, Host, Process, Tunnel, eventually, thread_status};

/// A forward and an exposure, each to a listener of ours.
struct Ways {
    tunnel: Tunnel,
    proxy: Process,
    listeners: [TcpListener; 2],
}

impl Ways {
    fn new() -> Self {
        let tunnel = prepare();
        let listeners =
            [listen(&tunnel.server, "10.7.0.1:2000"), listen(&tunnel.client, "127.0.0.1:8080")];
        let proxy =
            start(&tunnel.client, "--forward 2000=10.7.0.1:2000 --expose 80=8080 --expose 81=8081");
        Self { tunnel, proxy, listeners }
    }

    /// The ends at the client and at the server.
    fn forwarded(&self) -> [TcpStream; 2] {
        pair(&self.tunnel.client, "127.0.0.1:2000", &self.listeners[0])
    }

    /// Connections of both kinds, each with either end first.
    fn each(&self) -> impl Iterator<Item = [TcpStream; 2]> {
        let exposed = |address| pair(&self.tunnel.server, address, &self.listeners[1]);
        let reversed = |[a, b]: [TcpStream; 2]| [b, a];
        let forwarded = [self.forwarded(), reversed(self.forwarded())];
        forwarded.into_iter().chain([exposed("10.7.0.2:80"), reversed(exposed("[fd07::2]:80"))])
    }

    fn peak_mebibytes(&self) -> usize {
        let field = thread_status(self.proxy.pid(), "VmHWM").remove(0);
        field.split_whitespace().find_map(|word| word.parse::<usize>().ok()).unwrap() / 1024
    }
}

fn pair(from: &Host, address: &str, listener: &TcpListener) -> [TcpStream; 2] {
    [connect(from, address), patient(listener.accept().unwrap().0)]
}

/// Sends to the end of the stream, while the other end reads it.
fn pass(mut from: &TcpStream, to: &TcpStream, len: usize) {
    let bytes = noise(len);
    thread::scope(|scope| {
        scope.spawn(|| {
            from.write_all(&bytes).and_then(|()| from.shutdown(Shutdown::Write)).unwrap()
        });
        assert!(read_all(to) == bytes);
    });
}

/// Writes what is taken without waiting, up to `most`.
fn fill(mut stream: &TcpStream, most: usize) -> usize {
    stream.set_nonblocking(true).unwrap();
    let mut written = 0;
    while written < most
        && let Ok(len) = stream.write(&[7; 1 << 16])
    {
        written += len;
    }
    stream.set_nonblocking(false).unwrap();
    written
}

fn reset(stream: TcpStream) {
    setsockopt(&stream, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
}

#[test]
fn one_direction_goes_on_after_the_other_has_closed() {
    lab::run(&NEEDS, || {
        let ways = Ways::new();
        for [first, second] in ways.each() {
            pass(&first, &second, 1_000_000);
            pass(&second, &first, 3_000_000);
        }
    });
}

#[test]
fn a_lossy_link_loses_nothing() {
    lab::run(&["root", "setpriv", "nft"], || {
        let ways = Ways::new();
        let pairs: Vec<_> = ways.each().collect();
        for host in [&ways.tunnel.server, &ways.tunnel.client] {
            host.sh("nft 'add table inet loss; add chain inet loss in { type filter hook input priority 0; }
                     add rule inet loss in meta l4proto udp numgen random mod 100 < 5 counter drop'");
        }
        for [first, second] in pairs {
            thread::scope(|scope| {
                scope.spawn(|| pass(&first, &second, 2_000_000));
                pass(&second, &first, 2_000_001);
            });
        }
        assert!(!ways.tunnel.client.sh("nft list ruleset").contains("packets 0 "));
    });
}

#[test]
fn a_reset_arrives_as_one_and_a_closed_port_refuses() {
    lab::run(&NEEDS, || {
        let ways = Ways::new();
        for [mut first, mut second] in ways.each() {
            first.write_all(b"last words").unwrap();
            second.read_exact(&mut [0; 10]).unwrap();
            reset(first);
            assert_eq!(second.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        }
        // Writing to an end that is gone fails too, though it closed in good order.
        for [first, mut second] in ways.each() {
            drop(first);
            assert_eq!(read_all(&second), b"");
            eventually("a write fails", || second.write_all(b"anyone?").is_err());
        }
        for address in ["10.7.0.2:81", "10.7.0.2:8080"] {
            let error = ways.tunnel.server.enter(|| TcpStream::connect(address)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        }
    });
}

#[test]
fn an_answer_just_before_a_reset_reaches_a_client_that_is_still_writing() {
    lab::run(&NEEDS, || {
        let ways = Ways::new();
        ways.forwarded();
        for _ in 0..10 {
            let [mut far, mut near] = pair(&ways.tunnel.server, "10.7.0.2:80", &ways.listeners[1]);
            far.write_all(b"POST").unwrap();
            near.read_exact(&mut [0]).unwrap();
            // So that the proxy meets the answer, the reset and more to write all at once.
            ways.proxy.signal(Signal::SIGSTOP);
            far.write_all(b"more").unwrap();
            near.write_all(&[4; 30_000]).unwrap();
            drop(near);
            ways.proxy.signal(Signal::SIGCONT);
            let mut answer = Vec::new();
            let end = far.read_to_end(&mut answer).unwrap_err().kind();
            assert_eq!((answer.len(), end), (30_000, ErrorKind::ConnectionReset));
        }
    });
}

#[test]
fn a_reader_that_stalls_stops_its_writer_and_loses_nothing() {
    lab::run(&NEEDS, || {
        let ways = Ways::new();
        for [writer, reader] in ways.each().take(2) {
            let mut written = 0;
            while let len @ 1.. = fill(&writer, 1 << 20) {
                written += len;
                assert!(written < 100 << 20, "the writer is never stopped");
                thread::sleep(Duration::from_millis(100));
            }
            let [near, far] = ways.forwarded();
            pass(&far, &near, 1_000_000);
            writer.shutdown(Shutdown::Write).unwrap();
            assert!(read_all(&reader) == vec![7; written]);
        }
    });
}

#[test]
fn a_target_that_never_accepts_keeps_no_other_out() {
    lab::run(&NEEDS, || {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let Tunnel { server, client, .. } = &prepare();
        server.sysctl("net/core/somaxconn", "8192");
        let good = listen(server, "10.7.0.1:2000");
        // Descriptors run out first in the second case, whose clients do not give up.
        for (port, descriptors, clients, give_up) in
            [(2001, most, 4200, true), (2002, 256, 300, false)]
        {
            let stuck = listen(server, &format!("10.7.0.1:{port}"));
            nix::sys::socket::listen(&stuck, nix::sys::socket::Backlog::MAXALLOWABLE).unwrap();
            let mut proxy = client.spawn(format!(
                "ulimit -n {descriptors}; exec {NOBODY} pqwg proxy /tmp/wg0.conf \
                 --forward 2000=10.7.0.1:2000 --forward {port}=10.7.0.1:{port} 2>/tmp/log"
            ));
            eventually("the proxy is ready", || client.exists("/tmp/pqwg-65534/wg0.sock"));
            let [near, far] = pair(client, "127.0.0.1:2000", &good);
            let call = |_| TcpStream::connect(("127.0.0.1", port)).ok().filter(|_| !give_up);
            let _waiting: Vec<_> = client.enter(|| (0..clients).filter_map(call).collect());
            eventually("it has taken them all, and is full", || {
                let backlog = |host: &Host| -> usize {
                    let line = host.sh(format!("ss -Hlnt sport {port}"));
                    line.split_whitespace().nth(1).unwrap().parse().unwrap()
                };
                backlog(client) == 0 && backlog(server) >= if give_up { 4095 } else { 223 }
            });
            let newcomers: Vec<_> =
                (0..40).map(|_| pair(client, "127.0.0.1:2000", &good)).collect();
            newcomers.iter().for_each(|[near, far]| pass(far, near, 1000));
            pass(&far, &near, 1000);
            proxy.signal(Signal::SIGTERM);
            proxy.wait();
        }
    });
}

#[test]
fn a_thousand_connections_take_under_100_mebibytes_even_when_stalled() {
    lab::run(&NEEDS, || {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let ways = Ways::new();
        // Small, so that what is not read piles up in the proxy and not in the kernel.
        for host in [&ways.tunnel.server, &ways.tunnel.client] {
            host.sysctl("net/ipv4/tcp_rmem", "4096 16384 16384");
            host.sysctl("net/ipv4/tcp_wmem", "4096 16384 16384");
        }
        for listener in &ways.listeners {
            setsockopt(listener, sockopt::RcvBuf, &8192).unwrap();
        }
        let pairs: Vec<_> = (0..1000).map(|_| ways.forwarded()).collect();
        let idle = ways.peak_mebibytes();
        let mut written = 0;
        for _ in 0..12 {
            written += pairs.iter().flatten().map(|stream| fill(stream, 1 << 16)).sum::<usize>();
            thread::sleep(Duration::from_millis(200));
        }
        let stalled = ways.peak_mebibytes();
        println!("{idle} MiB idle, {stalled} MiB with {} MiB unread", written >> 20);
        assert!(stalled < 100 && written > 40 << 20);
        let [near, far] = ways.forwarded();
        pass(&far, &near, 300_000);
    });
}
