//! What a running interface tells its operator, and nobody else.

mod connections;
mod peers;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal;
use pqwg_config::Problem;
use pqwg_proto::{Protocol, Suite};

use crate::lab::{self, Tunnel, assert_has, eventually};

#[test]
fn the_latest_handshake_and_the_suite_are_those_of_a_real_session() {
    lab::run(&[], || {
        let suite: Suite = "mlkem1024-x25519".parse().unwrap();
        let tunnel = Tunnel::new(suite);
        let client = &tunnel.client;
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let latest =
            || client.sh("pqwg show wg0 latest-handshakes | cut -f 2").parse::<u64>().unwrap();

        client.sh("pqwg up wg0");
        client.nudge("10.7.0.1");
        client.settle();
        assert_eq!((latest(), client.peer("wg0").session), (0, None));

        let start = now();
        tunnel.server.sh("pqwg up wg0");
        client.reach("10.7.0.1");
        let latest = latest();
        assert!((start..=now()).contains(&latest), "{latest}");
        assert_eq!(client.peer("wg0").session, Some(Protocol::PostQuantum(suite)));

        // A new private key ends the session, and leaves the configured suite as it was.
        client.sh("pqwg genkey > key; pqwg set wg0 private-key key");
        assert_eq!(client.peer("wg0").session, None);
    });
}

#[test]
fn a_peer_whose_clock_went_back_is_named_and_can_be_let_in() {
    lab::run(&["faketime"], || {
        let Tunnel { server, client, .. } = Tunnel::default();
        server.sh("pqwg up wg0");
        client.sh("PQWG_STATE_DIR=off pqwg up wg0");
        client.reach("10.7.0.1");
        client.sh("pqwg down wg0");

        let _slow = client.spawn("exec faketime --exclude-monotonic -f -1h pqwg up -f wg0");
        eventually("it is up", || client.try_sh("ip route get 10.7.0.1").status.success());
        eventually("the server says why", || {
            client.assert_blocked(&server, "10.7.0.1");
            server.peer("wg0").problem == Some(Problem::ClockWentBack)
        });
        assert_has(server.sh("pqwg show wg0"), "clock went back");
        server.append("CheckTimestamp = false");
        server.sh("pqwg reload wg0");
        client.reach("10.7.0.1");
    });
}

#[test]
fn stock_wg_shows_the_interface_and_sets_a_peer_by_fingerprint() {
    lab::run(&["wg"], || {
        let Tunnel { server, client, client_keys, .. } = Tunnel::connected();
        let fingerprint = client_keys.fingerprint;
        let shown = server.sh("wg show");
        for part in [
            &format!("peer: {fingerprint}"),
            "listening port: 51820",
            "10.7.0.2/32",
            "latest handshake",
        ] {
            assert_has(&shown, part);
        }
        server.sh(format!(
            "wg set wg0 peer {fingerprint} persistent-keepalive 9 allowed-ips 10.7.0.2/32"
        ));
        let peer = server.peer("wg0");
        assert_eq!((peer.persistent_keepalive, peer.allowed_ips.len(), peer.handshakes), (9, 1, 1));
        client.ping("10.7.0.1");
    });
}

#[test]
fn other_users_cannot_use_the_control_socket() {
    lab::run(&["root", "setpriv"], || {
        let Tunnel { server, client: _client, .. } = Tunnel::default();
        let mut daemon =
            server.spawn("umask 0; exec pqwg daemon -f --config /etc/pqwg/wg0.conf wg0");
        eventually("the daemon listens", || server.is_running("wg0"));
        let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups pqwg";
        server.sh(format!("{nobody} --version"));
        assert_has(server.fails(format!("{nobody} showconf wg0")), "not permitted");
        server.fails(format!("{nobody} down wg0"));

        // The daemon checks for itself, whatever the file's mode has become.
        server.sh("chmod 777 /run/wireguard /run/wireguard/wg0.sock");
        server.fails(format!("{nobody} showconf wg0"));
        server.fails(format!("{nobody} set wg0 listen-port 1234"));
        assert_eq!(server.status("wg0").listen_port, 51820);
        daemon.signal(Signal::SIGTERM);
        assert!(daemon.wait().success());
    });
}

#[test]
fn metrics_are_served_only_when_asked_for() {
    lab::run(&[], || {
        let Tunnel { server, client, server_keys, .. } = Tunnel::connected();
        let connect = || server.enter(|| TcpStream::connect("127.0.0.1:9586"));
        assert!(connect().is_err());
        server.add_to_interface("MetricsListen = 127.0.0.1:9586");
        server.sh("pqwg reload wg0");
        client.ping("10.7.0.1");

        let (mut stream, mut reply) = (connect().unwrap(), String::new());
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            .unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
        let handshakes = reply
            .lines()
            .find(|line| line.contains("handshakes_total{") && line.contains("\"client\""));
        assert!(handshakes.is_some_and(|line| line.ends_with(" 1")), "{reply}");
        assert!(!reply.contains(server_keys.private.trim_start_matches("pqwg-secret:")));
    });
}

#[test]
fn a_client_with_a_wrong_source_or_a_wrong_key_is_named() {
    lab::run(&[], || {
        let Tunnel { server, client, server_keys, .. } = Tunnel::connected();
        let shows = |text| server.sh("pqwg show wg0").contains(text);
        assert!(!shows("wrong source:") && !shows("wrong key"));
        client.sh("ip address add 10.7.0.99/32 dev wg0");
        client.udp("10.7.0.99:0").send_to(b"hello", "10.7.0.1:9").unwrap();
        eventually("it names the source", || shows("wrong source: it sent from 10.7.0.99,"));
        server.sh("pqwg set wg0 peer client allowed-ips +10.7.0.99");
        assert!(!shows("wrong source:"));

        client.edit("wg0", &server_keys.public, &lab::Keys::default().public);
        client.sh("pqwg reload wg0");
        client.assert_blocked(&server, "10.7.0.1");
        eventually("it names the sender", || shows("wrong key or suite: latest from 192.0.2.2:"));
    });
}

#[test]
fn a_host_that_cannot_send_to_the_endpoint_says_so_and_blames_nobody_else() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        let _daemons = [server.start(1, ""), client.start(2, "")];
        let cause = || client.try_sh("pqwg health wg0 --timeout 2").stdout;
        let says = |part| eventually(part, || cause().contains(part));
        client.sh("ip -4 address flush dev server");
        says("cannot send: this host has no IPv4 route to 192.0.2.1:51820");
        assert_has(client.sh("pqwg show wg0 --json"), "\"unreachable\"");
        client.sh("ip address add 192.0.2.2/24 dev server; ip route add prohibit 192.0.2.1");
        says("a firewall or rule on this host refuses");
        client.sh("ip route del prohibit 192.0.2.1");
        says("server: ok");
        assert_eq!(client.peer("wg0").problem, None);
    });
}

#[test]
fn a_peer_that_has_not_called_is_a_problem_only_where_it_could_not() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        client.edit("wg0", "Endpoint = 192.0.2.1:51820\n", "");
        let _daemons = [server.start(1, ""), client.start(2, "")];
        assert_has(server.try_sh("pqwg health wg0 --timeout 0.1").stdout, "waiting for the peer");
        server.nudge("10.7.0.2");
        assert!(!server.sh("pqwg show wg0").contains("problem"));
        assert_eq!(client.peer("wg0").problem, Some(Problem::NoEndpoint));
    });
}
