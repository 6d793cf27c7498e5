//! The daemon as a process: stopping, idling, crashing, its memory, its privileges and its log.

mod clocks;
mod memory;
mod neighbours;
mod stalls;
mod worker;

use std::io::Write;
use std::net::UdpSocket;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use pqwg_config::{Problem, Request};
use pqwg_proto::{DropReason, PresharedKey, PrivateKey};

use crate::lab::{self, Host, Keys, PATIENCE, Tunnel, assert_has, eventually, thread_status};

const DAEMON: &str = "/run/bin/pqwg daemon -f --config /etc/pqwg/wg0.conf wg0";

/// Stops the client's daemon amid traffic and requests, and returns how long it took.
fn time_to_stop(signal: Signal) -> Duration {
    let tunnel = Tunnel::default();
    let [_server, mut daemon] = tunnel.start("", "");
    let client = &tunnel.client;
    let mut deaf = client.enter(|| UnixStream::connect("/run/wireguard/wg0.sock")).unwrap();
    deaf.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    let requests = b"get=1\n\n".repeat(1000);
    eventually("its replies have piled up", || deaf.write_all(&requests).is_err());
    client.ping("10.7.0.1");

    let (socket, mut control) = (client.udp("10.7.0.2:0"), client.control("wg0"));
    let (start, sent_before) = (Instant::now(), client.peer("wg0").sent_bytes);
    thread::scope(|scope| {
        scope.spawn(|| {
            while start.elapsed() < PATIENCE && socket.send_to(&[0; 1000], "10.7.0.1:9").is_ok() {}
        });
        scope.spawn(|| {
            while start.elapsed() < PATIENCE && control.apply(&Request::default()).is_ok() {}
        });
        eventually("traffic flows", || client.peer("wg0").sent_bytes > sent_before + 1_000_000);
        let start = Instant::now();
        daemon.signal(signal);
        assert!(daemon.wait().success());
        let time = start.elapsed();
        client.fails("ip link show wg0");
        assert_eq!(client.sh("ls /run/wireguard"), "");
        time
    })
}

#[test]
fn a_signal_ends_it_cleanly_within_a_second_despite_traffic_and_a_client_that_never_reads() {
    lab::run(&[], || {
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            // A busy machine may spoil an attempt, but a daemon that waits for something spoils all.
            let mut times =
                (0..5).map(|_| time_to_stop(signal)).inspect(|time| println!("{signal}: {time:?}"));
            assert!(times.any(|time| time < Duration::from_secs(1)));
        }
    });
}

#[test]
fn its_device_and_its_port_are_free_once_the_control_socket_stops_answering() {
    lab::run(&[], || {
        let Tunnel { server, .. } = &Tunnel::default();
        for _ in 0..5 {
            let mut daemon = server.start(1, "");
            server.enter(|| {
                let start = Instant::now();
                daemon.signal(Signal::SIGTERM);
                while UnixStream::connect("/run/wireguard/wg0.sock").is_ok() {
                    assert!(start.elapsed() < PATIENCE);
                    thread::sleep(Duration::from_micros(200));
                }
                UdpSocket::bind("0.0.0.0:51820").unwrap();
                assert_eq!(pqwg_host::device("wg0"), None);
            });
            assert!(daemon.wait().success());
        }
    });
}

#[test]
fn an_idle_tunnel_goes_silent_and_its_processes_stop_waking() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::connected();
        let pids = [server, client].map(|host| host.daemon_pid("wg0"));
        let pids = pids.map(|pid| [pid, lab::worker_of(pid)]);
        let wakings = || pids.map(|it| it.map(|pid| thread_status(pid, "voluntary_ctxt_switches")));
        // Timers of the handshake may fire late on a busy machine, but one that repeats spoils every window.
        let mut wire = server.capture("client");
        let (start, mut quiet_since, mut before) = (Instant::now(), Instant::now(), wakings());
        while quiet_since.elapsed() < Duration::from_secs(11) {
            assert!(start.elapsed() < Duration::from_secs(90), "it keeps waking or sending");
            thread::sleep(Duration::from_millis(200));
            let has_sent = wire.take().iter().any(|packet| packet.udp().is_some());
            if has_sent || wakings() != before {
                (quiet_since, before) = (Instant::now(), wakings());
            }
        }

        client.ping("10.7.0.1");
        assert!(wakings().iter().zip(&before).all(|(now, before)| now != before));
        assert!(wire.take().iter().any(|packet| packet.udp().is_some()));
    });
}

#[test]
fn memory_stays_bounded_under_overload_and_toward_a_dead_peer() {
    lab::run(&[], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        let nobody = Keys::default().public;
        client.append(&format!(
            "[Peer]\nPublicKey = {nobody}\nAllowedIPs = 10.7.0.9\nEndpoint = 192.0.2.1:9"
        ));
        let daemons = tunnel.start("--mtu 60000", "--mtu 60000");
        let peaks = || daemons.each_ref().map(|daemon| lab::peak_mebibytes(daemon.pid()));
        let (before, socket) = (peaks(), client.udp("10.7.0.2:0"));
        let flood = |to| (0..500).for_each(|_| drop(socket.send_to(&[0; 50_000], to)));
        eventually("200 MB have been given up", || {
            flood("10.7.0.9:9");
            client.drops(DropReason::QueueFull) > 4000
        });
        eventually("100 MB have arrived", || {
            flood("10.7.0.1:9");
            server.peer("wg0").received_bytes > 100_000_000
        });
        let after = peaks();
        println!("peak MiB of server and client: {before:.1?}, then {after:.1?}");
        assert!(after[0] < before[0] + 16.0 && after[1] < before[1] + 16.0);
        client.reach("10.7.0.1");
    });
}

#[test]
fn it_needs_no_environment_no_terminal_and_one_capability() {
    lab::run(&["setpriv"], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.sh("pqwg up wg0");
        let daemon = client.spawn(format!(
            "exec setpriv --bounding-set=-all,+net_admin --inh-caps=-all env -i {DAEMON} <&- >&- 2>&-"
        ));
        eventually("the daemon listens", || client.is_running("wg0"));
        assert_eq!(thread_status(daemon.pid(), "CapPrm")[0], "0000000000001000");
        client.raise(2);
        client.ping("10.7.0.1");

        // From now on only marked datagrams find their way.
        client.sh("ip rule add fwmark 0/7 to 192.0.2.1 dport 51820 prohibit");
        client.assert_blocked(server, "10.7.0.1");
        client.sh("pqwg set wg0 fwmark 7; pqwg set wg0 listen-port 4000");
        client.reach("10.7.0.1");
        assert_eq!(server.peer("wg0").endpoint.unwrap().port(), 4000);
    });
}

#[test]
fn no_thread_or_command_keeps_more_privileges_than_it_needs_and_its_memory_is_closed() {
    const NET_ADMIN_AND_BIND_SERVICE: &str = "0000000000001400";
    lab::run(&["setpriv"], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        client.append(&format!(
            "[Peer]\nPublicKey = {}\nPresharedKeyCommand = cat /proc/self/status > /run/home/status; pqwg genpsk",
            Keys::default().public
        ));
        server.sh("pqwg up wg0");
        let daemon = client.start(2, "--threads 4");
        client.ping("10.7.0.1");
        eventually("the command has run", || client.status("wg0").peers[1].psk.is_some());
        for (field, expected) in [
            ("CapEff", NET_ADMIN_AND_BIND_SERVICE),
            ("CapPrm", NET_ADMIN_AND_BIND_SERVICE),
            ("CapInh", "0000000000000000"),
            ("NoNewPrivs", "1"),
        ] {
            for pid in [daemon.pid(), server.daemon_pid("wg0")] {
                let values = thread_status(pid, field);
                assert!(
                    !values.is_empty() && values.iter().all(|value| value == expected),
                    "{field}: {values:?}"
                );
            }
            assert_has(client.read("status"), format!("{field}:\t{expected}\n"));
        }
        client.sh("pqwg set wg0 listen-port 53");

        let peek = |pid: &str| {
            format!(
                "setpriv --bounding-set=-sys_ptrace,-sys_admin,-perfmon sh -c 'cat /proc/{pid}/environ; exit'"
            )
        };
        client.sh(peek("$$"));
        assert_has(client.fails(peek(&daemon.pid().to_string())), "Permission denied");
    });
}

#[test]
fn an_endpoint_routed_into_its_own_tunnel_makes_a_warning_and_little_traffic() {
    lab::run(&[], || {
        for (address, ipv6) in [("192.0.2.1", false), ("2001:db8::1", true)] {
            let tunnel = Tunnel::default();
            let client = &tunnel.client;
            if ipv6 {
                tunnel.use_ipv6();
            }
            client.append(&format!("AllowedIPs = {address}"));
            let _daemons = tunnel.start("", "2> log");
            client.sh(format!("ip route add {address} dev wg0; ip address flush dev server"));
            let before = client.counts("wg0")[1].packets;
            // The large one's fragments do not show whose they are.
            for size in [56, 20_000] {
                assert!(!client.ping_arrives(&tunnel.server, "10.7.0.1", size));
            }
            eventually("the daemon says why", || {
                client.peer("wg0").problem == Some(Problem::RoutingLoop)
            });
            let packets = client.counts("wg0")[1].packets - before;
            assert!(packets < 200, "{packets} packets");
            assert_eq!(
                client.read("log").matches("warning: peer server: the endpoint is routed").count(),
                1
            );
        }
    });
}

#[test]
#[ignore = "takes over a gigabyte"]
fn a_thousand_mceliece_peers_load_without_locked_memory() {
    lab::run(&[], || {
        let Tunnel { server, .. } = &Tunnel::default();
        // Any bytes are a McEliece public key.
        let mut text = Keys::new("mceliece-dagger".parse().unwrap()).public;
        let section = |number| {
            text.replace_range(100..104, &format!("{number:04}"));
            server.write(format!("/run/keys/{number}"), &text);
            format!("[Peer]\nPublicKeyFile = /run/keys/{number}\n")
        };
        server.append(&(0..1000).map(section).collect::<String>());
        server.sh("ulimit -l 64; pqwg daemon --config /etc/pqwg/wg0.conf wg0");
        assert_eq!(server.status("wg0").peers.len(), 1001);
        // The supervisor has read the keys too, and must have given that memory back.
        let daemon = server.daemon_pid("wg0");
        let worker_peak = lab::thread_status(lab::worker_of(daemon), "VmHWM").remove(0);
        let worker_peak = worker_peak.trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0;
        let both = lab::mebibytes(daemon, "VmRSS");
        println!("the worker's peak: {worker_peak:.0} MiB; both processes now: {both:.0} MiB");
        assert!(worker_peak < 600.0 && both < 600.0);
    });
}

#[test]
fn the_tunnel_heals_unaided_after_either_end_is_killed_and_restarted() {
    lab::run(&[], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        let _killed = tunnel.start("", "");
        client.kill_daemon("wg0");
        let _client = client.start(2, "");
        client.ping("10.7.0.1");

        // The new server knows no endpoint, so the client must notice the silence.
        server.kill_daemon("wg0");
        let _server = server.start(1, "");
        client.reach("10.7.0.1");
        server.ping("10.7.0.2");
    });
}

fn assert_no_trace(log: &str, text: &str, bytes: &[u8; 32]) {
    let base64 = text.rsplit(':').next().unwrap();
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let list = format!("{bytes:?}");
    for form in [&base64[..12], &hex[..12], &list[1..20]] {
        assert!(!log.contains(form), "{form} is in:\n{log}");
    }
}

#[test]
fn the_debug_log_holds_no_secret() {
    lab::run(&[], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, client_keys, .. } = &tunnel;
        let [psk, other] = [(); 2].map(|()| client.sh("pqwg genpsk"));
        server.append(&format!("PresharedKey = {psk}"));
        client.append(&format!("PresharedKeyCommand = echo {psk}; echo {psk} >&2"));
        let [_server, mut daemon] = tunnel.start("", "--log trace > log 2>&1");
        let has_logged = |part| eventually(part, || client.read("log").contains(part));

        client.write("/run/psk", format!("{other} and more"));
        client.edit("wg0", &format!("Command = echo {psk}; echo {psk} >&2"), "File = /run/psk");
        client.sh("pqwg syncconf wg0 /etc/pqwg/wg0.conf; pqwg showconf wg0");
        has_logged("no new preshared key");
        client.write("/run/psk", &other);
        has_logged("no answer");
        let mut control = client.enter(|| UnixStream::connect("/run/wireguard/wg0.sock")).unwrap();
        write!(control, "set=1\npreshared_key={psk}\n{}\n\n", client_keys.private).unwrap();
        client.status("wg0");
        daemon.signal(Signal::SIGTERM);
        daemon.wait();

        let log = client.read("log");
        let private = &client_keys.private;
        assert_no_trace(&log, private, private.parse::<PrivateKey>().unwrap().as_bytes());
        for psk in [psk, other] {
            assert_no_trace(&log, &psk, psk.parse::<PresharedKey>().unwrap().as_bytes());
        }
    });
}

#[test]
fn what_the_network_can_put_in_the_log_is_limited() {
    lab::run(&[], || {
        let Tunnel { server, client, server_keys, .. } = &Tunnel::default();
        let peers: Vec<_> = (0..100).map(|_| Keys::default()).collect();
        let psk = server.sh("pqwg genpsk");
        let section =
            |peer: &Keys| format!("[Peer]\nPublicKey = {}\nPresharedKey = {psk}\n", peer.public);
        server.append(&peers.iter().map(section).collect::<String>());
        let _daemon = server.start(1, "--log debug 2> log");
        let added = || server.read("log").matches(": added").count();
        eventually("the start is logged whole", || added() == 1 + peers.len());
        let start = Instant::now();
        for peer in &peers {
            provoke(
                server,
                client,
                [
                    lab::hello(&Keys::default(), server_keys),
                    vec![vec![4; 99]],
                    lab::hello(peer, server_keys),
                ]
                .concat(),
            );
        }
        // Lines reach the file by way of a queue.
        eventually("the limit is logged", || server.read("log").contains("too many events"));
        let log = server.read("log");
        let (_, since_start) = log.rsplit_once(": added\n").unwrap();
        assert_has(since_start, "psk differs");
        assert_has(since_start, "too many events");
        let windows = 1 + start.elapsed().as_secs() as usize / 10;
        let lines = since_start.lines().filter(|line| !line.contains("listening on"));
        assert!(lines.count() <= 21 * windows, "{log}");
    });
}

/// Sends datagrams that end in a hello with the wrong psk, and waits until that is refused.
fn provoke(server: &Host, client: &Host, datagrams: Vec<Vec<u8>>) {
    let (socket, before) = (client.udp("192.0.2.2:0"), server.drops(DropReason::PskMismatch));
    // On a busy machine the server may ask for cookies for a moment.
    eventually("the hello is refused", || {
        datagrams.iter().for_each(|datagram| drop(socket.send_to(datagram, "192.0.2.1:51820")));
        server.drops(DropReason::PskMismatch) > before
    });
}
