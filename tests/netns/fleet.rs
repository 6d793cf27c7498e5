//! Limits, key rotation and health, as a small company's admin uses them.

mod groups;
mod guides;
mod scenario;

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use pqwg_config::Problem;
use serde_json::Value;

use crate::lab::{self, Host, PATIENCE, Tunnel, assert_has, eventually};

impl Host {
    /// Asserts that a TCP connection to `target`, on which `listener` listens, can be made.
    #[track_caller]
    fn assert_opens(&self, listener: &Host, target: &str) {
        let _listener = listener.enter(|| TcpListener::bind(target)).unwrap();
        let made = self.enter(|| TcpStream::connect_timeout(&target.parse().unwrap(), PATIENCE));
        assert!(made.is_ok(), "{} to {target}: {made:?}", self.name);
    }

    fn exit_status(&self, script: &str) -> (i32, String) {
        let outcome = self.try_sh(script);
        (outcome.status.code().unwrap(), outcome.stdout + &outcome.stderr)
    }

    fn metrics(&self) -> String {
        self.sh("curl -sf http://127.0.0.1:9586/metrics")
    }
}

/// The value of the one sample of a metric.
fn sample(metrics: &str, name: &str) -> u64 {
    let line = metrics.lines().find(|line| line.starts_with(&format!("{name}{{")));
    line.unwrap_or_else(|| panic!("no {name} in {metrics}"))
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_restricted_peer_opens_only_its_ports_and_still_answers_our_side() {
    lab::run(&[], || {
        let tunnel @ Tunnel { server, client, .. } = &Tunnel::default();
        server
            .append("MayReach = 10.7.0.1:443/tcp, [fd07::1]:443/tcp\nMayReach = 10.7.0.1:5000/udp");
        tunnel.up();
        for address in ["10.7.0.1", "[fd07::1]"] {
            client.assert_opens(server, &format!("{address}:443"));
            client.assert_port_blocked(server, &format!("{address}:22"));
        }
        client.assert_blocked(server, "10.7.0.1");
        eventually("the refusal is shown", || server.sh("pqwg show wg0").contains("10.7.0.1/icmp"));
        server.ping("10.7.0.2");
        assert!(server.try_ping("fd07::2", 5000, PATIENCE));
        server.transfer(client, "10.7.0.2", 8 << 20);

        let (near, far) = (server.udp("10.7.0.1:5000"), client.udp("10.7.0.2:0"));
        far.send_to(&[7; 9000], "10.7.0.1:5000").unwrap();
        assert_eq!(near.recv(&mut [0; 10_000]).unwrap(), 9000);

        server.edit("wg0", "MayReach = 10.7.0.1:5000/udp", "");
        server.sh("pqwg reload wg0");
        let denied = server.peer("wg0").denied_packets;
        far.send_to(b"late", "10.7.0.1:5000").unwrap();
        eventually("it is denied", || server.peer("wg0").denied_packets > denied);
        near.set_nonblocking(true).unwrap();
        assert!(near.recv(&mut [0; 8]).is_err());
    });
}

#[test]
fn limits_survive_every_way_of_changing_an_interface() {
    lab::run(&["wg"], || {
        let tunnel @ Tunnel { server, client, client_keys, .. } = &Tunnel::default();
        server.add_to_interface("SaveConfig = true");
        tunnel.up();
        server.sh("pqwg set wg0 peer client may-reach 10.7.0.1:443/tcp expires 2099-01-31");
        server.sh("pqwg rotate wg0");
        let peer = client_keys.fingerprint;
        server.write("wg.conf", format!("[Interface]\nListenPort = 51820\n[Peer]\nPublicKey = {peer}\nAllowedIPs = 10.7.0.2/32\n"));
        for change in [
            "pqwg down wg0; pqwg up wg0",
            "pqwg reload wg0",
            "pqwg showconf wg0 > shown.conf; pqwg setconf wg0 shown.conf",
            &format!("wg set wg0 peer {peer} allowed-ips 10.7.0.2/32 persistent-keepalive 25"),
            "wg syncconf wg0 wg.conf",
            "wg setconf wg0 wg.conf",
        ] {
            println!("{change}");
            server.sh(change);
            let shown = server.sh("pqwg showconf wg0");
            for line in
                ["MayReach = 10.7.0.1/32:443/tcp", "Expires = 2099-01-31", "PreviousPrivateKey = "]
            {
                assert_has(&shown, line);
            }
        }
        client.assert_opens(server, "10.7.0.1:443");
        client.assert_blocked(server, "10.7.0.1");

        // Our own file says what it means.
        server.sh(
            "grep -v -e MayReach -e Expires shown.conf > open.conf; pqwg setconf wg0 open.conf",
        );
        assert_eq!(server.peer("wg0").expires, None);
        client.reach("10.7.0.1");
    });
}

#[test]
fn a_live_session_ends_at_the_expiry() {
    lab::run(&["curl"], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.add_to_interface("MetricsListen = 127.0.0.1:9586");
        let _daemon = server.spawn("exec pqwg up -f wg0 2> log");
        eventually("it is up", || server.try_sh("grep -q 'is up' log").status.success());
        client.sh("pqwg up --wait wg0");
        server.sh("pqwg set wg0 peer client expires $(date -u -d '2 days' +%F)");
        assert_has(server.sh("pqwg show wg0"), "expires in 2 days");
        client.ping("10.7.0.1");

        let end = server.sh("echo $(($(date +%s) + 2))");
        server.sh(format!("pqwg set wg0 peer client expires $(date -u -d @{end} +%FT%TZ)"));
        eventually("the log says so", || server.read("log").contains("peer client: expired"));
        assert!(server.sh("date +%s") >= end);
        assert_eq!(
            (server.peer("wg0").session, server.peer("wg0").problem),
            (None, Some(Problem::Expired))
        );
        client.assert_blocked(server, "10.7.0.1");
        server.assert_blocked(client, "10.7.0.2");
        assert_has(server.read("log"), "from 192.0.2.2:");
        assert_eq!(sample(&server.metrics(), "pqwg_peer_expires_seconds").to_string(), end);
    });
}

#[test]
fn health_tells_a_dead_peer_from_an_idle_one_and_so_do_the_metrics() {
    lab::run(&["curl"], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        client.add_to_interface("MetricsListen = 127.0.0.1:9586");
        assert_eq!(client.exit_status("pqwg health wg0").0, 1);
        assert_has(
            client.fails("pqwg up --wait=0.3 wg0"),
            "server: FAILED: no answer from 192.0.2.1:51820",
        );
        client.sh("pqwg down wg0; pqwg up wg0");
        server.sh("pqwg up --wait wg0");
        assert_eq!(sample(&client.metrics(), "pqwg_peer_failing"), 0);

        let ask = || {
            serde_json::from_str::<Value>(&client.sh("pqwg health wg0 --timeout 30 --json"))
                .unwrap()
        };
        assert_eq!(ask()["peers"][0]["by"], "handshake");
        eventually("it echoes", || ask()["peers"][0]["by"] == "echo");
        for misuse in ["wg0 nobody", "wg0 --timeout 0", "no/name", ""] {
            assert_eq!(client.exit_status(&format!("pqwg health {misuse}")).0, 2, "{misuse}");
        }

        server.kill_daemon("wg0");
        let (status, output) = client.exit_status("pqwg health wg0 server --timeout 1");
        assert_eq!(status, 1);
        assert_has(output, "server: FAILED: no answer");
        eventually("the metric says so", || sample(&client.metrics(), "pqwg_peer_failing") == 1);
        let metrics = client.metrics();
        assert_eq!(sample(&metrics, "pqwg_peer_up"), 1);
        assert_has(metrics, "problem=\"no_answer\"} 1");
    });
}

#[test]
fn health_asks_a_classical_peer_by_a_handshake() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.sh("pqwg init vpn --endpoint 192.0.2.1 --allow-classic");
        let config = server.sh("pqwg peer add vpn phone --classic");
        client.configure("vpn", config.replace("[Interface]", "[Interface]\nAllowClassic = true"));
        server.sh("pqwg up vpn");
        client.sh("pqwg up vpn");
        client.ping("10.7.0.1");
        assert_has(
            server.sh("pqwg health vpn --timeout 30"),
            "phone: ok, by a handshake (classical",
        );
        client.sh("pqwg down vpn");
        assert_eq!(server.exit_status("pqwg health vpn --timeout 1").0, 1);
    });
}

#[test]
fn the_metrics_of_an_exchange_tell_of_a_failing_export_and_key_source() {
    lab::run(&["curl"], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.add_to_interface("MetricsListen = 127.0.0.1:9586");
        server.append("ExportKeyFile = /run/folder/key\nPresharedKeyFile = /run/psk");
        let psk = client.sh("pqwg genpsk");
        client.append(&format!("ExportKeyFile = /run/key\nPresharedKey = {psk}"));
        server.write("/run/psk", &psk);
        let _daemons = [server, client].map(|host| host.spawn("exec pqwg exchange wg0"));
        eventually("it serves", || {
            server.try_sh("curl -sf 127.0.0.1:9586/metrics").status.success()
        });
        let values = || {
            let metrics = server.metrics();
            ["export_failing", "latest_export_seconds", "psk_source_failing"]
                .map(|name| sample(&metrics, &format!("pqwg_peer_{name}")))
        };
        eventually("the export fails", || values() == [1, 0, 0]);
        server.sh("mkdir /run/folder; rm /run/psk");
        eventually("it works, and the source fails", || matches!(values(), [0, at, 1] if at > 0));
        assert_eq!(Some(values()[1]), server.peer("wg0").latest_export);
    });
}

#[test]
fn a_revocation_takes_hold_after_a_rotation_that_reached_only_the_file() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::connected();
        server.sh("PQWG_RUN_DIR=$PWD/elsewhere pqwg rotate /etc/pqwg/wg0.conf");
        assert!(server.status("wg0").previous_private_key.is_none());
        client.ping("10.7.0.1");
        server.sh("pqwg peer remove wg0 client");
        assert!(server.status("wg0").peers.is_empty());
        client.assert_blocked(server, "10.7.0.1");
    });
}

#[test]
fn a_rotation_of_a_key_file_works_after_a_crash_at_any_point() {
    lab::run(&[], || {
        let tunnel @ Tunnel { server, client, server_keys, .. } = &Tunnel::default();
        server.write("/etc/pqwg/old.key", &server_keys.private);
        server.edit(
            "wg0",
            &format!("PrivateKey = {}", server_keys.private),
            "PrivateKeyFile = old.key # 2026",
        );
        tunnel.up();
        let original = server.read("/etc/pqwg/wg0.conf");
        for micros in (0..20_000).step_by(1000) {
            let mut rotating = server.spawn("exec pqwg rotate wg0 > /dev/null 2>&1");
            std::thread::sleep(Duration::from_micros(micros));
            let _ = kill(rotating.pid(), Signal::SIGKILL);
            rotating.wait();
            server.sh("pqwg reload wg0");
            client.ping("10.7.0.1");
            server.configure("wg0", &original);
            server.sh("pqwg reload wg0");
        }

        let public = server.sh("pqwg rotate wg0");
        assert_has(server.fails("pqwg rotate wg0"), "under way");
        assert_has(server.fails("pqwg rotate wg0 --finish"), "would cut off client");
        assert_has(server.read("/etc/pqwg/wg0.conf"), "# 2026");
        server.sh("pqwg rotate wg0 --finish --force");
        assert!(!server.exists("/etc/pqwg/old.key"));
        client.assert_blocked(server, "10.7.0.1");

        server.sh("pqwg down wg0; pqwg up wg0");
        client.edit("wg0", &server_keys.public, &public);
        client.sh("pqwg reload wg0");
        server.reach("10.7.0.2");
    });
}
