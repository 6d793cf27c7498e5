//! Each release's own binary, which a host has as `released`, against today's `pqwg`.

mod idle;
mod stored;

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::mem::discriminant;
use std::net::TcpStream;
use std::process::Command;

use pqwg_proto::Suite;
use serde_json::Value;

use crate::lab::{self, Host, Keys, Tunnel, assert_has, eventually};
use crate::up_down::{road_warrior, snapshot};

const RELEASES: [&str; 2] = ["0.1.0", "0.2.0"];

/// Values that differ from one run to the next.
const VOLATILE: [&str; 8] = [
    "psk_warning",
    "worker_user",
    "rtt_ms",
    "latest_handshake",
    "handshakes",
    "received_bytes",
    "sent_bytes",
    "message",
];

struct Release {
    version: &'static str,
    folder: String,
}

impl Release {
    fn install(&self, host: &Host) {
        host.sh(format!("ln -s '{}/pqwg' /run/bin/released", self.folder));
        assert_eq!(host.sh("released --version"), format!("pqwg {}", self.version));
    }
}

/// Runs `test` once for each of these releases, which are built if need be.
fn with_releases(versions: &[&'static str], needs: &[&str], test: impl Fn(&Release)) {
    let installer = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/install-release");
    let mut releases = Vec::new();
    for &version in versions {
        let output = Command::new(installer).arg(version).output().unwrap();
        if output.status.code() == Some(3) {
            let name = std::thread::current().name().unwrap().to_owned();
            let notice = format!("SKIPPED {name}: it needs the git history\n");
            return io::stderr().write_all(notice.as_bytes()).unwrap();
        }
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let folder = String::from_utf8(output.stdout).unwrap().trim().to_owned();
        releases.push(Release { version, folder });
    }
    lab::run(needs, || {
        for release in &releases {
            println!("with {}", release.version);
            test(release);
        }
    });
}

#[test]
fn every_suite_connects_with_the_first_release_in_both_roles() {
    every_suite_connects_in_both_roles("0.1.0");
}

#[test]
fn every_suite_connects_with_the_second_release_in_both_roles() {
    every_suite_connects_in_both_roles("0.2.0");
}

fn every_suite_connects_in_both_roles(version: &'static str) {
    with_releases(&[version], &[], |release| {
        let listed = stored::text(release.version, "fingerprints");
        let names = listed.lines().map(|line| line.split_once(' ').unwrap().0);
        let is_built = |name: &&str| {
            (cfg!(feature = "mceliece") || !name.starts_with("mceliece"))
                && (cfg!(feature = "signatures") || !name.starts_with("mldsa"))
        };
        let suites = names.filter(is_built).map(|name| name.parse::<Suite>().unwrap());
        assert!(suites.clone().count() >= 4);
        for suite in suites {
            let Tunnel { server, client, .. } = Tunnel::new(suite);
            [&server, &client].into_iter().for_each(|host| release.install(host));
            for (responder, initiator) in [("released", "pqwg"), ("pqwg", "released")] {
                server.sh(format!("{responder} up wg0"));
                client.sh(format!("{initiator} up wg0"));
                client.ping("10.7.0.1");
                client.transfer(&server, "fd07::1", 1 << 20);
                server.transfer(&client, "10.7.0.2", 1 << 20);
                server.sh(format!("{responder} down wg0"));
                client.sh(format!("{initiator} down wg0"));
            }
        }
    });
}

#[test]
fn a_release_whose_key_has_expired_makes_no_session_of_the_refusal() {
    with_releases(&RELEASES, &[], |release| {
        let Tunnel { server, client, .. } = Tunnel::default();
        release.install(&client);
        server.append("Expires = 2020-01-01");
        server.sh("pqwg up wg0");
        client.sh("released up wg0");
        let status = |member: &str| {
            let status: Value = client.sh("released show wg0 --json").parse().unwrap();
            status.pointer(member).cloned()
        };
        eventually("it has taken a refusal for a forgery", || {
            client.nudge("10.7.0.1");
            status("/drops/bad_handshake").is_some()
        });
        assert_eq!(status("/peers/0/handshakes"), Some(0.into()));
        server.sh("pqwg set wg0 peer client expires never");
        client.reach("10.7.0.1");
    });
}

#[test]
#[cfg(feature = "websocket")]
fn a_websocket_connects_with_the_release_in_both_roles() {
    with_releases(&["0.2.0"], &[], |release| {
        let Tunnel { server, client, .. } = Tunnel::default();
        [&server, &client].into_iter().for_each(|host| release.install(host));
        server.add_to_interface("WebSocketListen = 192.0.2.1:8080");
        client.edit("wg0", "192.0.2.1:51820", "192.0.2.1:9\nFallback = ws://192.0.2.1:8080/");
        for (responder, initiator) in [("released", "pqwg"), ("pqwg", "released")] {
            server.sh(format!("{responder} up wg0"));
            client.sh(format!("{initiator} up wg0"));
            client.reach("10.7.0.1");
            server.transfer(&client, "10.7.0.2", 1 << 20);
            server.sh(format!("{responder} down wg0"));
            client.sh(format!("{initiator} down wg0"));
        }
    });
}

#[test]
#[cfg(feature = "wss")]
fn the_release_relays_as_a_hub_and_is_relayed_as_a_member() {
    with_releases(&["0.2.0"], &["nft"], |release| {
        for old in ["hub", "alice"] {
            // Nothing is forwarded, so the members have no way but the relay.
            let hub = Host::new("hub");
            hub.sh("nft 'table inet apart { chain c { type filter hook forward priority 0; policy drop; }; }'");
            let [alice, bob] = [("alice", "192.168.1"), ("bob", "192.168.2")]
                .map(|(name, network)| crate::guides::attach(name, &hub, network));
            for host in [&hub, &alice, &bob] {
                release.install(host);
                stored::furnish(host, release.version, "192.168.1.1");
                let pqwg = if host.name == old { "released" } else { "pqwg" };
                host.sh(format!("{pqwg} up {}", host.name));
            }
            alice.reach("10.7.0.3");
            alice.transfer(&bob, "10.7.0.3", 1 << 20);
            bob.transfer(&alice, "10.7.0.2", 1 << 20);
            assert_has(bob.sh("pqwg show bob"), "path: relay");
        }
    });
}

#[test]
fn health_gets_an_answer_from_a_peer_on_a_release() {
    with_releases(&RELEASES, &[], |release| {
        let Tunnel { server, client, .. } = Tunnel::default();
        release.install(&server);
        server.sh("released up wg0");
        client.sh("pqwg up wg0");
        client.ping("10.7.0.1");
        // The first release answers no probe.
        let has_probes = release.version != "0.1.0";
        eventually("Offers have crossed", || client.peer("wg0").rtt_ms.is_some() == has_probes);
        let health = client.sh("pqwg health wg0 --timeout 30");
        assert_has(&health, "server: ok");
        assert_eq!(health.contains("by a handshake"), !has_probes, "{health}");
        server.sh("released down wg0");
        assert_has(client.sh("! pqwg health wg0 --timeout 1"), "server: FAILED");
    });
}

#[test]
fn a_client_config_from_either_version_connects_on_the_other() {
    with_releases(&RELEASES, &[], |release| {
        let Tunnel { server, client, .. } = Tunnel::default();
        [&server, &client].into_iter().for_each(|host| release.install(host));
        for (ours, theirs) in [("released", "pqwg"), ("pqwg", "released")] {
            server.sh(format!("rm /etc/pqwg/wg0.conf; {ours} init wg0 --endpoint 192.0.2.1"));
            client.configure("wg0", server.sh(format!("{ours} peer add wg0 laptop")));
            server.sh(format!("{ours} up wg0"));
            client.sh(format!("{theirs} up wg0"));
            client.ping("10.7.0.1");
            server.sh(format!("{ours} down wg0"));
            client.sh(format!("{theirs} down wg0"));
        }
    });
}

#[test]
fn no_field_and_no_metric_is_lost() {
    with_releases(&RELEASES, &[], |release| {
        let Tunnel { server, client, .. } = Tunnel::default();
        release.install(&server);
        client.add_to_interface("ListenPort = 4000");
        server.add_to_interface("MetricsListen = 127.0.0.1:9586\nFwMark = 7\nAllowClassic = true");
        server.append(&format!(
            "[Peer]\nName = waiting\nPublicKey = {}\nPresharedKeyFile = /run/absent\nRekeyAfter = 60\n\
             CheckTimestamp = false\n[Peer]\nPublicKey = {}\nPresharedKey = {1}\nEndpoint = 192.0.2.2:9\n",
            Keys::default().public,
            Keys::classic().public
        ));
        let observe = |pqwg: &str| {
            server.sh(format!("{pqwg} up wg0"));
            client.sh("pqwg up wg0");
            client.ping("10.7.0.1");
            let show = || server.sh(format!("{pqwg} show wg0 --json"));
            let show = || serde_json::from_str::<Value>(&show()).unwrap();
            if release.version != "0.1.0" {
                eventually("Offers have crossed", || show()["peers"][0]["rtt_ms"].is_number());
            }
            server.settle();
            let json = show();
            let dump = steady_columns(&server.sh(format!("{pqwg} show wg0 dump")));
            let metrics = metric_series(&server);
            server.sh(format!("{pqwg} down wg0"));
            client.sh("pqwg down wg0");
            (json, dump, metrics)
        };
        let (json, dump, old_metrics) = observe("released");
        let (new_json, new_dump, new_metrics) = observe("pqwg");

        assert_eq!((json["peers"].as_array().unwrap().len(), dump.len()), (3, 4));
        assert_kept("", &json, &new_json, true);
        assert_eq!(new_dump, dump);
        assert!(old_metrics.contains("# TYPE pqwg_peer_up gauge"), "{old_metrics:?}");
        let lost: Vec<_> = old_metrics.difference(&new_metrics).collect();
        assert!(lost.is_empty(), "lost metrics: {lost:#?}");
    });
}

/// `new` has all that `old` has, with the same type and, if `is_steady`, the same value.
fn assert_kept(path: &str, old: &Value, new: &Value, is_steady: bool) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (name, old) in old {
                let path = format!("{path}.{name}");
                let new = new.get(name).unwrap_or_else(|| panic!("{path} is lost"));
                let is_steady = is_steady && !VOLATILE.contains(&&**name);
                // A reason with no drops is left out, and stray multicast comes in its own time.
                if name != "drops" || !new.is_object() {
                    assert_kept(&path, old, new, is_steady);
                }
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            assert_eq!(old.len(), new.len(), "{path}");
            old.iter().zip(new).for_each(|(old, new)| assert_kept(path, old, new, is_steady));
        }
        _ if is_steady => assert_eq!(old, new, "{path}"),
        _ => assert!(
            old.is_null() || new.is_null() || discriminant(old) == discriminant(new),
            "{path}: {old} became {new}"
        ),
    }
}

/// The dump's cells, with a peer's handshake time and byte counts reduced to whether they are 0.
fn steady_columns(dump: &str) -> Vec<Vec<String>> {
    let cell = |(column, cell): (usize, &str)| match column {
        4..=6 => (cell.parse::<u64>().unwrap() > 0).to_string(),
        _ => cell.to_owned(),
    };
    dump.lines().map(|line| line.split('\t').enumerate().map(cell).collect()).collect()
}

/// Each metric's type, and each series with its labels.
fn metric_series(host: &Host) -> BTreeSet<String> {
    let mut stream = host.enter(|| TcpStream::connect("127.0.0.1:9586")).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let types = reply.lines().filter(|line| line.starts_with("# TYPE "));
    let samples = reply.lines().filter(|line| line.starts_with("pqwg_"));
    types.chain(samples.map(|line| line.rsplit_once(' ').unwrap().0)).map(Into::into).collect()
}

#[test]
fn no_command_and_no_flag_is_lost() {
    with_releases(&RELEASES, &[], |release| {
        let host = Host::new("host");
        release.install(&host);
        let (mut commands, mut checked) = (vec![String::new(), "daemon".to_owned()], 0);
        while let Some(command) = commands.pop() {
            let [old, new] = ["released", "pqwg"].map(|it| host.sh(format!("{it} {command} -h")));
            let listed = old.lines().skip_while(|line| *line != "Commands:").skip(1);
            let names = listed.map_while(|line| line.split_whitespace().next());
            commands.extend(names.filter(|it| *it != "help").map(|it| format!("{command} {it}")));
            let lost: Vec<_> = flags(&old).difference(&flags(&new)).copied().collect();
            assert!(lost.is_empty(), "`pqwg {command}` lost {lost:?}");
            checked += flags(&old).len();
        }
        assert!(checked > 70, "only {checked} flags were found");
    });
}

fn flags(help: &str) -> BTreeSet<&str> {
    let options = help.lines().filter(|line| line.trim_start().starts_with('-'));
    let words = options.flat_map(|line| line.split_whitespace().take_while(|w| w.starts_with('-')));
    words.map(|word| word.trim_end_matches([',', '.'])).collect()
}

#[test]
fn down_and_up_clean_up_after_a_release_that_crashed() {
    with_releases(&RELEASES, &["nft"], |release| {
        let (Tunnel { client, server: _server, .. }, before) = road_warrior();
        release.install(&client);
        for comes_up_again in [false, true] {
            client.sh("released up wg0");
            client.ping("10.7.0.1");
            client.kill_daemon("wg0");
            assert_has(snapshot(&client), "table inet pqwg-wg0");
            if comes_up_again {
                client.sh("pqwg up wg0");
                client.ping("10.7.0.1");
            }
            client.sh("pqwg down wg0");
            assert_eq!(snapshot(&client), before, "with an `up` between: {comes_up_again}");
        }
    });
}

/// Today's reader drops the hooks of `init --nat`, and so the one that deletes the release's tables.
#[test]
fn down_removes_the_masquerading_that_a_release_set_up() {
    with_releases(&RELEASES, &["nft"], |release| {
        let host = Host::new("host");
        release.install(&host);
        stored::furnish(&host, release.version, "192.0.2.1");
        assert_has(host.sh("released up server; nft list ruleset"), "masquerade");
        host.sh("pqwg down server");
        assert_eq!(host.sh("nft list ruleset"), "");
    });
}
