//! The names of a server and its members, in each one's /etc/hosts.

use nix::sys::signal::{Signal, kill};

use crate::guides::follow;
use crate::lab::{self, Host, Tunnel, assert_has, eventually};
use crate::paths::nat::Mesh;

const HOSTS: &str = "/etc/hosts";
const GUIDE: &str = include_str!("../../docs/names.md");

/// The first address that libc finds in a family, or nothing.
pub fn look_up(host: &Host, family: u8, name: &str) -> String {
    let script = format!("RES_OPTIONS='timeout:1 attempts:1' getent ahostsv{family} {name}");
    host.try_sh(script).stdout.split(' ').next().unwrap().to_owned()
}

fn join(hub: &Host, member: &Host, name: &str) -> String {
    let line = hub.sh(format!("pqwg invite vpn '{name}' --mesh"));
    member.sh(format!("echo '{line}' | pqwg join 2>&1"))
}

/// `nas` is 10.7.0.2 and fd07::2, and `Büro 2` is 10.7.0.3 and fd07::3. Each is behind a NAT.
fn network() -> Mesh {
    let mesh = Mesh::wired("");
    let Mesh { hub, alice, bob, .. } = &mesh;
    hub.sh("pqwg init vpn --endpoint 203.0.113.2 --address 10.7.0.1/24,fd07::1/64; pqwg up vpn");
    join(hub, alice, "nas");
    join(hub, bob, "Büro 2");
    eventually("the first knows the second", || !look_up(alice, 4, "buro-2").is_empty());
    mesh
}

fn add_line(host: &Host, line: &str) {
    host.edit("vpn", "[Interface]\n", &format!("[Interface]\n{line}\n"));
}

/// A client whose own config gives names, and the text of its file before that.
fn with_domain() -> (Tunnel, String) {
    let tunnel = Tunnel::default();
    tunnel.server.sh("pqwg up wg0");
    tunnel.client.add_to_interface("Domain = vpn.internal");
    tunnel.client.edit("wg0", "10.7.0.0/24,", "10.7.0.1,");
    let before = tunnel.client.read(HOSTS);
    (tunnel, before)
}

#[test]
fn names_are_the_same_everywhere_follow_the_server_and_go_with_down() {
    lab::run(&["nft", "getent", "ping"], || {
        let Mesh { hub, alice, bob, .. } = &network();
        for host in [hub, alice, bob] {
            for (label, number) in [("vpn", 1), ("nas", 2), ("buro-2", 3)] {
                for name in [label, &format!("{label}.vpn.internal")] {
                    let found = [4, 6].map(|family| look_up(host, family, name));
                    assert_eq!(found, [format!("10.7.0.{number}"), format!("fd07::{number}")]);
                }
            }
        }
        follow(GUIDE, "Use", &[hub, alice, bob]);

        hub.edit("vpn", "Name = nas", "Name = localhost");
        hub.sh("pqwg reload vpn");
        eventually("the old name is gone", || look_up(bob, 4, "nas").is_empty());
        assert_eq!(look_up(bob, 4, "ip-10-7-0-2-localhost"), "10.7.0.2");
        assert!(!bob.sh("getent ahostsv4 localhost").contains("10.7.0.2"));

        hub.sh("pqwg peer remove vpn localhost");
        assert!(!hub.read(HOSTS).contains("10.7.0.2"));
        eventually("the member is gone", || !bob.read(HOSTS).contains("10.7.0.2"));
        for host in [hub, bob] {
            host.sh("pqwg down vpn");
            assert_eq!(host.read(HOSTS), "127.0.0.1 localhost\n");
        }
    });
}

#[test]
fn a_domain_outside_internal_takes_the_followers_consent_which_join_records() {
    lab::run(&["nft", "getent"], || {
        let Mesh { hub, alice, bob, .. } = &Mesh::wired("");
        hub.sh("pqwg init vpn --endpoint 203.0.113.2; pqwg up vpn");
        join(hub, alice, "www");
        add_line(hub, "Domain = example.com");
        hub.sh("pqwg reload vpn");
        eventually("the old names are gone", || !alice.read(HOSTS).contains("www"));
        eventually("it is told why", || {
            alice.sh("pqwg check vpn 2>&1").contains("FollowAllow = example.com")
        });
        add_line(alice, "FollowAllow = example.com");
        alice.sh("pqwg reload vpn");
        assert_eq!(look_up(alice, 4, "www.example.com"), "10.7.0.2");

        assert_has(join(hub, bob, "bob"), "FollowAllow = example.com");
        assert_eq!(look_up(bob, 4, "www.example.com"), "10.7.0.2");
        add_line(bob, "Domain = off");
        bob.sh("pqwg reload vpn");
        assert_eq!(bob.read(HOSTS), "127.0.0.1 localhost\n");
    });
}

#[test]
#[ignore = "needs ssh and dropbear"]
fn two_members_behind_nats_ssh_to_each_other_by_name() {
    lab::run(&["root", "nft", "getent", "ssh", "dropbear"], || {
        let Mesh { alice, bob, .. } = &network();
        for (client, server, names) in [
            (alice, bob, [("-4 buro-2", "10.7.0.3"), ("-6 buro-2.vpn.internal", "fd07::3")]),
            (bob, alice, [("-4 nas.vpn.internal", "10.7.0.2"), ("-6 nas", "fd07::2")]),
        ] {
            let key = client.sh("ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub");
            server.write("/etc/passwd", "root::0:0::/run/home:/bin/sh\n");
            server.write("/run/home/.ssh/authorized_keys", key + "\n");
            server.sh("dropbearkey -t ed25519 -f host-key");
            let _sshd = server.spawn("exec dropbear -F -E -s -r host-key -P /run/pid -p 22");
            eventually("it listens", || server.sh("ss -Hlnt sport 22").lines().count() == 2);
            for (name, address) in names {
                let connection = client.sh(format!(
                    "timeout 60 ssh -F none -i key -o BatchMode=yes -o StrictHostKeyChecking=no \
                     -o UserKnownHostsFile=/dev/null -l root {name} 'echo $SSH_CONNECTION'"
                ));
                assert_has(connection, format!(" {address} 22"));
            }
        }
    });
}

#[test]
fn names_come_back_after_another_programs_write_and_yield_to_its_lines() {
    lab::run(&["getent"], || {
        for is_mounted in [false, true] {
            let (Tunnel { client, .. }, before) = &with_domain();
            if is_mounted {
                client.sh("cp /etc/hosts hosts; mount --bind hosts /etc/hosts");
            }
            client.sh("pqwg up wg0");
            assert_eq!(look_up(client, 4, "server"), "10.7.0.1");

            let edited = format!("{before}192.0.2.9 server\n");
            client.write(HOSTS, &edited);
            eventually("it is back", || look_up(client, 4, "server.vpn.internal") == "10.7.0.1");
            assert!(!client.sh("getent ahostsv4 server").contains("10.7.0.1"));
            client.sh("pqwg down wg0");
            assert_eq!(client.read(HOSTS), edited);
        }
    });
}

#[test]
fn names_are_gone_after_any_end_of_the_daemon() {
    lab::run(&["getent"], || {
        let (Tunnel { client, .. }, before) = &with_domain();
        let is_up = || client.read(HOSTS).contains("server.vpn.internal");
        let mut foreground = client.spawn("exec pqwg up -f wg0");
        eventually("it has names", is_up);
        client.sh("pqwg reload wg0");
        client.kill_daemon("wg0");
        foreground.wait();
        assert_eq!(client.read(HOSTS), *before);

        client.sh("pqwg up wg0");
        assert!(is_up());
        kill(client.daemon_pid("wg0"), Signal::SIGTERM).unwrap();
        eventually("a shutdown takes them", || client.read(HOSTS) == *before);

        // A power cut takes the journal too.
        client.sh("pqwg down wg0; pqwg up wg0; pqwg recover");
        client.kill_daemon("wg0");
        assert!(is_up());
        client.sh("rm -r /run/wireguard; pqwg recover");
        assert_eq!(client.read(HOSTS), *before);
    });
}

#[test]
fn a_file_that_is_read_only_or_another_networks_costs_only_the_names() {
    lab::run(&[], || {
        let (Tunnel { client, .. }, before) = &with_domain();
        let _init = client.spawn("exec sleep 300");
        client.sh("ip netns add box; ip -n box link set lo up");
        let in_box = "PQWG_RUN_DIR=/run/box ip netns exec box pqwg";
        assert_has(client.sh(format!("{in_box} up wg0 2>&1")), "/etc/netns/NAME/hosts");
        assert_eq!(client.read(HOSTS), *before);
        client.sh(format!("{in_box} down wg0"));

        client.sh("mount --bind -o ro /etc/hosts /etc/hosts");
        assert_has(client.sh("pqwg up wg0 2>&1"), "/etc/hosts is read-only");
        client.ping("10.7.0.1");
        client.sh("pqwg down wg0");
    });
}
