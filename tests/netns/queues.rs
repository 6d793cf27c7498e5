//! The fair queue and rate limits, on links that `tbf` makes slow, and transfers while paths flap.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use pqwg_config::Mode;
use pqwg_config::config::Config;
use pqwg_proto::DropReason;

use crate::lab::{self, Host, Keys, PATIENCE, Tunnel, assert_has, eventually};

const THREADS: [&str; 3] = ["--threads 1", "--threads 2", "--threads 4"];

/// Gives a device this rate, and room for 4 MiB.
fn slow_down(host: &Host, device: &str, rate: &str) {
    host.sh(format!("tc qdisc add dev {device} root tbf rate {rate} burst 16kb limit 4mb"));
}

fn backlog(host: &Host, device: &str) -> u64 {
    let json = host.sh(format!("tc -s -j qdisc show dev {device}"));
    serde_json::from_str::<serde_json::Value>(&json).unwrap()[0]["backlog"].as_u64().unwrap()
}

/// Ends the background work of a test, also when that fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Runs `mishaps` beside one TCP stream from client to server, of which each byte is checked.
/// They get a function that waits for more of it to arrive.
fn beside_a_stream(Tunnel { server, client, .. }: &Tunnel, mishaps: impl FnOnce(&dyn Fn())) {
    let listener = server.enter(|| TcpListener::bind("10.7.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let mut sending = client.enter(|| TcpStream::connect_timeout(&address, PATIENCE)).unwrap();
    let mut receiving = listener.accept().unwrap().0;
    sending.set_write_timeout(Some(PATIENCE)).unwrap();
    receiving.set_read_timeout(Some(PATIENCE)).unwrap();
    let block = |number: usize| {
        let mut block = vec![0; 65_521];
        fastrand::Rng::with_seed(number as u64).fill(&mut block);
        block
    };
    let (is_over, arrived) = (&AtomicBool::new(false), &AtomicUsize::new(0));
    thread::scope(|scope| {
        let sender = scope.spawn(move || {
            let numbers = (0..).take_while(|_| !is_over.load(SeqCst));
            numbers.map(|number| sending.write_all(&block(number)).unwrap()).count()
        });
        let receiver = scope.spawn(move || {
            let mut buffer = block(0);
            while receiving.read_exact(&mut buffer).is_ok() {
                assert!(buffer == block(arrived.fetch_add(1, SeqCst)), "the data arrived changed");
            }
        });
        let stop = Stop(is_over);
        mishaps(&|| {
            let (goal, start) = (arrived.load(SeqCst) + 16, Instant::now());
            eventually("the stream goes on", || arrived.load(SeqCst) >= goal);
            println!("1 MiB more after {:.1?}", start.elapsed());
        });
        drop(stop);
        receiver.join().unwrap();
        assert_eq!(arrived.load(SeqCst), sender.join().unwrap());
    });
}

#[test]
fn a_flood_waits_in_our_queue_in_order_and_costs_neither_its_peer_nor_another_a_ping() {
    lab::run(&["tc"], || {
        for threads in THREADS {
            let (tunnel, other, keys) = (Tunnel::default(), Host::new("other"), Keys::default());
            let Tunnel { server, client, server_keys, .. } = &tunnel;
            // Both peers lie behind the server's one slow link.
            lab::wire(client, "198.51.100.1/24", &other, "198.51.100.2/24");
            client.forward();
            server.sh("ip route add default via 192.0.2.2");
            other.sh("ip route add default via 198.51.100.1");
            server.append(&format!("[Peer]\nPublicKey = {}\nAllowedIPs = 10.7.0.3", keys.public));
            other.configure(
                "wg0",
                format!(
                    "[Interface]\nPrivateKey = {}\n[Peer]\nPublicKey = {}\nAllowedIPs = 10.7.0.1\nEndpoint = 192.0.2.1:51820\n",
                    keys.private, server_keys.public
                ),
            );
            let _daemons = (tunnel.start(threads, threads), other.start(3, ""));
            other.ping("10.7.0.1");
            slow_down(server, "client", "5mbit");

            let (from, to) = (server.udp("10.7.0.1:0"), client.udp("10.7.0.2:9000"));
            let (is_over, arrived) = (AtomicBool::new(false), AtomicUsize::new(0));
            to.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| {
                    // Up to 50 Mbit/s.
                    for number in (0..1_000_000_u32).take_while(|_| !is_over.load(SeqCst)) {
                        from.send_to(&number.to_be_bytes().repeat(300), "10.7.0.2:9000").unwrap();
                        (number % 10 == 0).then(|| thread::sleep(Duration::from_millis(2)));
                    }
                });
                scope.spawn(|| {
                    let (mut number, mut last) = ([0; 4], None);
                    while !is_over.load(SeqCst) {
                        if to.recv(&mut number).is_ok() {
                            assert!(last.replace(number) < Some(number), "out of order");
                            arrived.fetch_add(1, SeqCst);
                        }
                    }
                });
                let _stop = Stop(&is_over);
                let pingers = [server.keep_pinging("10.7.0.2"), server.keep_pinging("10.7.0.3")];
                eventually("the flood has filled the queue", || {
                    server.drops(DropReason::QueueOverflow) > 0 && arrived.load(SeqCst) > 500
                });
                let least = (0..10).map(|_| backlog(server, "client")).min().unwrap();
                assert!(least < 64 << 10, "the kernel holds {least} bytes");
                pingers.into_iter().for_each(lab::Pinger::finish);
            });
            assert_eq!(server.drops(DropReason::SendFailed), 0);
        }
    });
}

/// A stopped worker stands for one that is too slow, so the overload is the same on any machine.
#[test]
fn a_flood_that_fills_the_socket_is_shed_and_a_peers_packets_among_it_all_arrive() {
    lab::run(&["root", "ss"], || {
        let Tunnel { server, client, .. } = &Tunnel::connected();
        let worker = lab::worker_of(server.daemon_pid("wg0"));
        let (from, to) = (client.udp("10.7.0.2:0"), server.udp("10.7.0.1:9000"));
        let fullness = || {
            let report = server.sh("ss -Huanm sport 51820");
            let sizes = |label| -> Vec<f64> {
                let fields = report.split(['(', ',']);
                fields.filter_map(|it| it.strip_prefix(label)?.parse().ok()).collect()
            };
            sizes("r").into_iter().zip(sizes("rb")).map(|(r, rb)| r / rb).fold(0.0, f64::max)
        };
        let forged: Vec<_> = [4, 0, 0, 0].into_iter().cycle().take(1400).collect();
        let spares_the_peer = || {
            let (flooder, mut sent) = (client.udp("192.0.2.2:0"), 0_u8);
            let flood = |count| {
                (0..count).for_each(|_| _ = flooder.send_to(&forged, "192.0.2.1:51820").unwrap());
            };
            let shed = server.drops(DropReason::Shed);
            kill(worker, Signal::SIGSTOP).unwrap();
            eventually("the worker stands still", || {
                lab::thread_status(worker, "State").iter().all(|it| it.starts_with('T'))
            });
            while fullness() < 0.85 {
                let before = client.peer("wg0").sent_bytes;
                flood(100);
                from.send_to(&[sent; 200], "10.7.0.1:9000").unwrap();
                eventually("it has left", || client.peer("wg0").sent_bytes >= before + 200);
                sent += 1;
            }
            kill(worker, Signal::SIGCONT).unwrap();
            eventually("the socket is empty", || fullness() == 0.0);
            // The rest is opened, as nothing is shed from a socket that is not half full.
            let shed = server.drops(DropReason::Shed) - shed;
            assert!((10..80).contains(&(shed / u64::from(sent))), "{shed} of {sent} hundred");
            from.send_to(&[sent], "10.7.0.1:9000").unwrap();
            let next = || {
                let mut number = [0];
                to.recv(&mut number).map(|_| number[0]).unwrap()
            };
            std::iter::repeat_with(next).take_while(|&it| it != sent).count() == usize::from(sent)
        };
        // One port in 1,024 is counted together with the peer's.
        assert!(spares_the_peer() || spares_the_peer());
    });
}

/// A busy machine can only make a transfer slower, so this holds on any.
#[test]
fn a_rate_limit_holds_for_a_peer_each_way_and_for_the_uplink_and_can_be_lifted() {
    lab::run(&[], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        let is_limited = |from: &Host, to, address| {
            let start = Instant::now();
            from.transfer(to, address, 1_000_000);
            start.elapsed() >= Duration::from_millis(980)
        };
        tunnel.up();
        client.ping("10.7.0.1");
        assert_has(server.fails("pqwg peer set wg0 client --rate-limit 8"), "with its unit");
        server.sh("pqwg peer set wg0 client --rate-limit 1MB/s");
        assert_has(server.sh("pqwg show wg0"), "rate limit: 8mbit");
        assert!(is_limited(server, client, "10.7.0.2") && is_limited(client, server, "10.7.0.1"));

        // A request that replaces the peer and does not speak of its limit leaves that.
        let mut request = Config::parse(server.read("/etc/pqwg/wg0.conf"), "/etc/pqwg/wg0.conf")
            .unwrap()
            .to_request(Mode::ReplacePeers);
        request.peers[0].rate_limit = None;
        server.control("wg0").apply(&request).unwrap();
        assert_has(server.sh("pqwg show wg0"), "rate limit: 8mbit");

        server.add_to_interface("RateLimit = 8 Mbit/s");
        server.sh("pqwg reload wg0; pqwg peer set wg0 client --rate-limit off");
        for config in [server.sh("pqwg showconf wg0"), server.read("/etc/pqwg/wg0.conf")] {
            let (interface, peer) = config.split_once("[Peer]").unwrap();
            assert!(interface.contains("\nRateLimit = 8") && !peer.contains("RateLimit"));
        }
        assert!(is_limited(server, client, "10.7.0.2"));

        // At 16 kbit/s this transfer would take eight minutes.
        server.sh("pqwg set wg0 rate-limit 16kbit; pqwg set wg0 rate-limit off");
        server.transfer(client, "10.7.0.2", 1_000_000);
    });
}

fn flap_between_udp_and_a_websocket(threads: &str) {
    lab::run(&["nft", "tc"], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        server.add_to_interface("WebSocketListen = 192.0.2.1:80");
        client.append("Fallback = [2001:db8::1]:51820, ws://192.0.2.1/");
        let _daemons = tunnel.start(threads, threads);
        slow_down(client, "server", "50mbit");
        let cut = |condition: &str| {
            server.sh(format!(
                "nft 'flush ruleset; table inet cut {{ chain in {{ type filter hook prerouting priority -400; \
                 iifname client {condition} drop; }}; }}'"
            ))
        };
        beside_a_stream(&tunnel, |flow| {
            for (condition, path) in [
                ("ip protocol udp", None),
                ("meta l4proto udp", Some("websocket")),
                ("meta l4proto tcp", Some("udp")),
            ] {
                flow();
                cut(condition);
                let is_taken = |path| client.peer("wg0").path.as_deref() == Some(path);
                eventually("the path has changed", || path.is_none_or(is_taken));
                flow();
            }
        });
    });
}

#[test]
fn a_stream_stays_intact_while_paths_flap_with_one_thread() {
    flap_between_udp_and_a_websocket(THREADS[0]);
}

#[test]
fn a_stream_stays_intact_while_paths_flap_with_two_threads() {
    flap_between_udp_and_a_websocket(THREADS[1]);
}

#[test]
fn a_stream_stays_intact_while_paths_flap_with_four_threads() {
    flap_between_udp_and_a_websocket(THREADS[2]);
}

#[test]
fn a_stream_over_a_websocket_stays_intact_while_the_mtu_changes_at_each_end() {
    lab::run(&["tc"], || {
        for threads in THREADS {
            let tunnel = Tunnel::default();
            let Tunnel { server, client, .. } = &tunnel;
            server.add_to_interface("WebSocketListen = 192.0.2.1:80");
            client.edit("wg0", "Endpoint = 192.0.2.1:51820", "Fallback = ws://192.0.2.1/");
            let _daemons = tunnel.start(threads, threads);
            slow_down(client, "server", "50mbit");
            beside_a_stream(&tunnel, |flow| {
                let ends = [(server, "client"), (client, "server")];
                for (end, mtu) in [(0, 1300), (1, 1280), (0, 1500), (1, 1500)] {
                    let (host, device) = ends[end];
                    flow();
                    host.sh(format!("ip link set dev {device} mtu {mtu}"));
                }
                flow();
            });
        }
    });
}
