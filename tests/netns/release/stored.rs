//! What the releases wrote, in tests/release/written, on real hosts. These tests need no history.

use std::fs;
use std::path::{Path, PathBuf};

use super::RELEASES;
use crate::guides::attach;
use crate::lab::{self, Host, Tunnel};
use crate::up_down::{road_warrior, snapshot};

/// The clients of each release's server.conf. phone.conf is for stock WireGuard.
const CLIENTS: [&[&str]; 2] =
    [&["laptop", "shop", "own"], &["laptop", "shop", "own", "signer", "guest", "fixed", "branch"]];

fn folder(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/release/written").join(version)
}

fn files(version: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder(version)).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap())
}

pub fn text(version: &str, name: &str) -> String {
    fs::read_to_string(folder(version).join(name)).unwrap()
}

/// Gives a host all the files of a release, and an address for the server's names in them.
pub fn furnish(host: &Host, version: &str, server: &str) {
    for name in files(version) {
        host.write(format!("/etc/pqwg/{name}"), text(version, &name));
    }
    host.write("/etc/hosts", format!("{server} vpn.example.com other.example.com\n"));
}

/// A server between the internet and its LAN, which forwards nothing yet.
struct Site {
    internet: Host,
    server: Host,
    lan: Host,
    client: Host,
}

impl Site {
    fn of(version: &str) -> Self {
        let internet = Host::new("internet");
        internet.forward();
        let server = attach("server", &internet, "203.0.113");
        server.sysctl("net/ipv4/ip_forward", "0");
        let lan = attach("lan", &server, "192.168.10");
        let client = attach("client", &internet, "192.168.1");
        client.install_resolvconf();
        [&server, &client].into_iter().for_each(|host| furnish(host, version, "203.0.113.2"));
        Self { internet, server, lan, client }
    }
}

#[test]
fn every_client_connects_to_its_server_unedited() {
    lab::run(&["nft"], || {
        for (version, clients) in RELEASES.into_iter().zip(CLIENTS) {
            let Site { server, client, .. } = &Site::of(version);
            server.sh("pqwg up server");
            for name in clients {
                println!("{name} of {version}");
                client.sh(format!("pqwg up {name}"));
                client.ping("10.7.0.1");
                client.sh(format!("pqwg down {name}"));
            }
        }
    });
}

#[test]
fn the_other_configs_come_up_unedited_and_leave_nothing_behind() {
    lab::run(&["nft"], || {
        let others: [&[&str]; 2] = [
            &["migrated", "saved", "shown"],
            &["migrated", "saved", "shown", "rotating", "unrotated", "alice", "bob"],
        ];
        for (version, names) in RELEASES.into_iter().zip(others) {
            let Site { client, .. } = &Site::of(version);
            let before = snapshot(client);
            for name in names {
                client.sh(format!("pqwg up {name}"));
                assert!(!client.status(name).peers.is_empty(), "{name} of {version}");
                client.sh(format!("pqwg down {name}"));
                assert_eq!(snapshot(client), before, "{name} of {version}");
            }
        }
    });
}

#[test]
fn a_server_from_init_nat_forwards_for_its_clients_alone() {
    lab::run(&["nft"], || {
        for version in RELEASES {
            println!("with {version}");
            let Site { internet, server, lan, client } = &Site::of(version);
            let web = attach("web", internet, "198.51.100");
            internet.sh("ip route add 192.168.10.0/24 via 203.0.113.2");
            let state = || snapshot(server) + &server.sh("cat /proc/sys/net/*/conf/*/forwarding");
            let before = state();

            server.sh("pqwg up server");
            client.sh("pqwg up laptop");
            assert_eq!(client.transfer(&web, "198.51.100.2", 1000).to_string(), "203.0.113.2");
            assert_eq!(client.transfer(lan, "192.168.10.2", 1000).to_string(), "192.168.10.1");
            internet.assert_blocked(lan, "192.168.10.2");

            server.sh("pqwg down server");
            assert_eq!(state(), before);
            // The control: the stranger's route does lead there.
            server.forward();
            internet.ping("192.168.10.2");
        }
    });
}

#[test]
fn a_full_tunnel_does_not_leak_after_a_crash() {
    lab::run(&["nft"], || {
        for version in RELEASES {
            println!("with {version}");
            let Site { internet, server, client, .. } = &Site::of(version);
            let web = attach("web", internet, "198.51.100");
            server.sh("pqwg up server");
            client.sh("pqwg up laptop");
            client.ping("10.7.0.1");
            client.kill_daemon("laptop");
            client.assert_blocked(&web, "198.51.100.2");
            client.sh("pqwg down laptop");
            client.ping("198.51.100.2");
        }
    });
}

#[test]
fn down_undoes_what_a_journal_of_a_release_records() {
    lab::run(&["nft"], || {
        for version in RELEASES {
            let (Tunnel { client, server: _server, .. }, before) = road_warrior();
            for name in files(version).filter(|name| name.ends_with("journal")) {
                client.write(format!("/run/wireguard/{name}"), text(version, &name));
            }
            client.sh("nft add table inet pqwg-wg0; echo nameserver 10.7.0.1 | resolvconf -a wg0
                echo 1 > /proc/sys/net/ipv4/conf/all/src_valid_mark
                for family in -4 -6; do
                    ip $family rule add priority 32764 table main suppress_prefixlength 0
                    ip $family rule add priority 32765 not fwmark 51820 table 51820
                done");
            assert_ne!(snapshot(&client), before);
            client.sh("pqwg down wg0");
            assert_eq!(snapshot(&client), before, "{version}");
        }
    });
}

#[test]
fn a_reload_keeps_what_a_baseline_of_the_release_says_that_a_hook_set() {
    lab::run(&[], || {
        let config = text("0.2.0", "saved.conf");
        for (has_baseline, expected) in [(true, 90), (false, 120)] {
            let host = Host::new("host");
            // Today's `up` must not see the hook, or it would make the same record itself.
            host.up("saved", config.replace("PostUp", "# PostUp"));
            host.sh("pqwg set saved peer depot rekey-after 90");
            host.configure("saved", &config);
            if has_baseline {
                host.write("/run/wireguard/saved.baseline", text("0.2.0", "saved.baseline"));
            }
            host.sh("pqwg reload saved");
            assert_eq!(host.peer("saved").rekey_after.as_secs(), expected);
        }
    });
}
