//! Commands that are run twice, or after a crash.

use nix::sys::signal::{Signal, kill};

use super::{road_warrior, snapshot};
use crate::lab::{self, Host, Tunnel, assert_has, eventually};

#[test]
fn ensure_says_whether_it_had_to_do_anything() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server: _server, .. }, before) = road_warrior();
        let ensure = |command| client.sh(format!("pqwg {command} --ensure wg0"));
        assert_eq!(["down", "up", "up"].map(ensure), ["unchanged", "changed", "unchanged"]);
        client.sh("pqwg init ./wg0.conf");
        assert_has(client.fails("pqwg up --ensure ./wg0.conf"), "another private key");

        client.kill_daemon("wg0");
        assert_eq!(ensure("up"), "changed");
        client.ping("10.7.0.1");
        assert_eq!(["down", "down"].map(ensure), ["changed", "unchanged"]);
        assert_eq!(snapshot(&client), before);
    });
}

#[test]
fn an_up_that_was_killed_halfway_does_not_pass_for_up() {
    lab::run(&[], || {
        let Tunnel { client, server, .. } = Tunnel::default();
        server.sh("pqwg up wg0");
        client.add_to_interface("PreUp = test -e reached || { : > reached; exec sleep 60; }");
        let mut up = client.spawn("exec pqwg up wg0");
        eventually("the hook runs", || client.exists("reached"));
        up.signal(Signal::SIGKILL);
        up.wait();
        assert!(client.is_running("wg0"));
        assert_eq!(client.sh("pqwg up --ensure wg0"), "changed");
        client.ping("10.7.0.1");
    });
}

#[test]
fn show_says_that_a_dead_tunnels_kill_switch_blocks_traffic() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server: _server, .. }, _) = road_warrior();
        client.sh("pqwg up wg0; pqwg show");
        client.kill_daemon("wg0");
        for command in ["show", "show wg0", "show --json"] {
            let message = client.fails(format!("pqwg {command}"));
            assert_has(&message, "kill switch blocks");
            assert_has(message, "`pqwg down wg0`");
        }
        assert_eq!(client.sh("pqwg down wg0 2> /dev/null; pqwg show 2>&1"), "");
    });
}

#[test]
fn recover_gives_dns_back_only_where_the_daemon_has_died_and_nothing_is_protected() {
    lab::run(&["nft"], || {
        for (switch, left) in [("true", "nameserver 10.7.0.1"), ("false", "nameserver 127.0.0.1")] {
            let (Tunnel { client, server: _server, .. }, _) = road_warrior();
            client.edit("wg0", "KillSwitch = true", &format!("KillSwitch = {switch}"));
            let recovered = || client.sh("pqwg recover; grep ^nameserver /etc/resolv.conf");
            client.sh("pqwg up wg0");
            assert_eq!(recovered(), "nameserver 10.7.0.1");
            kill(client.daemon_pid("wg0"), Signal::SIGTERM).unwrap();
            eventually("the daemon is gone", || !client.is_running("wg0"));
            assert_eq!(recovered(), left);
            assert_eq!(snapshot(&client).contains("kill-switch"), switch == "true");
        }
    });
}

#[test]
fn a_tunnel_whose_socket_has_two_names_is_listed_once() {
    lab::run(&[], || {
        let host = Host::new("mac");
        let _daemon = host.daemon("utun4", "");
        assert_eq!(host.sh("pqwg show interfaces"), "utun4");
        host.sh("ln -s /var/run/wireguard/utun4.sock /run/wireguard/office.sock");
        assert_eq!(host.sh("pqwg show interfaces"), "office");
    });
}
