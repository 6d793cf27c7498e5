//! `up` and `down` leave the host as they found it.

mod hindered;
mod hooks;
mod repeated;

use std::os::unix::net::UnixDatagram;

use nix::sys::signal::{Signal, kill};

use crate::lab::{self, Host, PATIENCE, Tunnel, assert_has, eventually};

const SOURCE_MARKS: &str = "net/ipv4/conf/all/src_valid_mark";

/// All that `up` may change. Link-local routes are left out, since they come in their own time.
pub fn snapshot(host: &Host) -> String {
    host.sh("ip -brief link; ip -4 rule; ip -6 rule; ip route show table all | grep -v fe80
         if command -v nft; then nft --stateless list ruleset; fi
         cat /etc/resolv.conf; ls -A /run/wireguard | grep -v '^all interfaces.lock' || true
         cd /proc/sys/net; grep -s . ipv4/*fwmark* ipv?/conf/*/*forwarding ipv4/conf/*/rp_filter \
             ipv4/conf/*/src_valid_mark ipv6/conf/*/accept_ra")
}

/// A client with everything that `up` can do, not yet up, and how its host looks.
pub fn road_warrior() -> (Tunnel, String) {
    let tunnel = Tunnel::default();
    tunnel.route_everything();
    tunnel.client.install_resolvconf();
    tunnel.client.sysctl(SOURCE_MARKS, "0");
    tunnel.client.add_to_interface("DNS = 10.7.0.1, corp.example\nKillSwitch = true");
    tunnel.server.sh("pqwg up wg0");
    let before = snapshot(&tunnel.client);
    (tunnel, before)
}

#[test]
fn down_restores_the_host_even_after_the_daemon_was_killed() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server: _server, .. }, before) = road_warrior();
        for killed in [false, true] {
            client.sh("pqwg up wg0");
            client.ping("10.7.0.1");
            for part in [
                "lookup 51820",
                "table inet pqwg-wg0",
                "nameserver 10.7.0.1\nsearch corp.example\n",
            ] {
                assert_has(snapshot(&client), part);
            }
            assert_has(client.fails("pqwg up wg0"), "up already");
            if killed {
                client.kill_daemon("wg0");
            }
            client.sh("pqwg down wg0");
            assert_eq!(snapshot(&client), before);
        }
        assert_has(client.fails("pqwg down wg0"), "not up");
    });
}

#[test]
fn down_needs_neither_the_config_nor_hooks_that_work() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server: _server, .. }, before) = road_warrior();
        client.add_to_interface("PreDown = false\nPostDown = touch ran");
        assert_has(client.sh("pqwg up wg0; pqwg down wg0 2>&1"), "PreDown number 1");
        assert!(client.exists("ran"));
        assert_has(
            client.sh("pqwg up wg0; rm /etc/pqwg/wg0.conf; pqwg down wg0 2>&1"),
            "skipping hooks",
        );
        assert_eq!(snapshot(&client), before);
    });
}

#[test]
fn down_ends_a_daemon_that_hangs() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server: _server, .. }, before) = road_warrior();
        client.sh("pqwg up wg0");
        kill(client.daemon_pid("wg0"), Signal::SIGSTOP).unwrap();
        client.sh("pqwg down wg0");
        assert_eq!(snapshot(&client), before);
    });
}

#[test]
fn commands_at_once_take_turns() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server: _server, .. }, before) = road_warrior();
        let at_once = |command: &str| {
            client.sh(format!(
                "for i in 1 2 3 4; do (pqwg {command} wg0 && echo done) & done | wc -l"
            ))
        };
        assert_eq!(at_once("up"), "1");
        assert_eq!(at_once("reload"), "4");
        client.ping("10.7.0.1");
        assert_eq!(at_once("down"), "1");
        assert_eq!(snapshot(&client), before);
    });
}

#[test]
fn a_failed_up_undoes_itself() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server: _server, .. }, before) = road_warrior();
        let good = client.read("/etc/pqwg/wg0.conf");
        let _taken = client.udp("0.0.0.0:4000");
        let failures = [
            ("PreUp = false", "PreUp number 1"),
            ("ListenPort = 4000", "4000"),
            ("Address = ff02::1", "ff02::1"),
            ("PostUp = true\nPostUp = false", "PostUp number 2"),
        ];
        for (line, cause) in failures {
            client.configure("wg0", &good);
            client.add_to_interface(line);
            assert_has(client.fails("pqwg up wg0"), cause);
            assert_eq!(snapshot(&client), before, "{line}");
        }
    });
}

#[test]
fn an_interrupted_up_undoes_itself_and_a_killed_one_is_undone_by_down() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server: _server, .. }, before) = road_warrior();
        client.add_to_interface("PostUp = : > reached; exec sleep 60");
        for signal in [Signal::SIGINT, Signal::SIGKILL] {
            let mut up = client.spawn("exec pqwg up wg0");
            eventually("the hook runs", || client.exists("reached"));
            up.signal(signal);
            assert!(!up.wait().success());
            client.sh(if signal == Signal::SIGKILL {
                "rm reached; pqwg down wg0"
            } else {
                "rm reached"
            });
            assert_eq!(snapshot(&client), before, "{signal}");
        }
    });
}

#[test]
fn what_the_host_cannot_do_is_refused_before_any_change() {
    lab::run(&[], || {
        let Tunnel { client, server: _server, .. } = Tunnel::default();
        client.hide("nft");
        client.hide("iptables");
        client.add_to_interface("PreUp = touch ran");
        assert_has(client.sh("pqwg check wg0"), "valid");
        let (good, before) = (client.read("/etc/pqwg/wg0.conf"), snapshot(&client));
        let refusals = [
            ("[Peer]", "KillSwitch = true\n[Peer]", "nftables"),
            ("[Peer]", "MTU = 1000\n[Peer]", "1280"),
            ("[Peer]", "Table = nowhere\n[Peer]", "rt_tables"),
            ("[Peer]", "Forward = nat\n[Peer]", "nftables"),
            ("[Peer]", "Forward = yes\n[Peer]", "nat-internet"),
            ("fd07::/64", "fd07::/129", "wg0.conf:8"),
        ];
        for (old, new, cause) in refusals {
            client.configure("wg0", good.replace(old, new));
            assert_has(client.fails("pqwg check wg0"), cause);
            assert_has(client.fails("pqwg up wg0"), cause);
            assert_eq!(snapshot(&client), before, "{new}");
        }
        client.configure("server", good);
        assert_has(client.sh("pqwg check server 2>&1"), "another program has a device");
        assert_has(client.fails("pqwg up server"), "another program has a device");
        assert!(!client.exists("ran"));
        client.sh("cp /etc/pqwg/server.conf /etc/pqwg/wg0.conf; pqwg up wg0; test -e ran");
    });
}

#[test]
fn a_read_only_sysctl_is_fine_when_right_and_named_when_wrong() {
    lab::run(&["nft", "mount"], || {
        for value in ["0", "1"] {
            let (Tunnel { client, server: _server, .. }, _) = road_warrior();
            client.sysctl(SOURCE_MARKS, value);
            client.sysctl("net/ipv4/conf/all/rp_filter", "1");
            client.sh("mount --bind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys");
            let before = snapshot(&client);
            if value == "1" {
                client.sh("pqwg up wg0");
                client.ping("10.7.0.1");
                client.sh("pqwg down wg0");
            } else {
                assert_has(client.fails("pqwg up wg0"), "net.ipv4.conf.all.src_valid_mark=1");
            }
            assert_eq!(snapshot(&client), before);
        }
    });
}

#[test]
fn two_full_tunnels_share_the_host_and_leave_in_any_order() {
    lab::run(&["nft"], || {
        let tunnel = Tunnel::default();
        let client = &tunnel.client;
        tunnel.route_everything();
        client.sysctl(SOURCE_MARKS, "0");
        client.configure(
            "a+b=c.d",
            client.read("/etc/pqwg/wg0.conf").replace("7.0.2", "8.0.2").replace("fd07", "fd08"),
        );
        let before = snapshot(client);
        client.sh("pqwg up wg0; pqwg up a+b=c.d; pqwg down wg0");
        assert_eq!(client.status("a+b=c.d").fwmark, 51821);
        assert_eq!(client.sh(format!("cat /proc/sys/{SOURCE_MARKS}")), "1");
        client.sh("pqwg down a+b=c.d");
        assert_eq!(snapshot(client), before);
    });
}

#[test]
fn save_config_keeps_what_was_set_at_run_time() {
    lab::run(&[], || {
        let Tunnel { client, server: _server, .. } = Tunnel::default();
        client.add_to_interface("SaveConfig = true");
        client.sh("pqwg up wg0; pqwg set wg0 peer server persistent-keepalive 17; pqwg down wg0; pqwg up wg0");
        assert_eq!(client.peer("wg0").persistent_keepalive, 17);
        assert_has(client.sh("ip address show dev wg0"), "10.7.0.2/24");
    });
}

#[test]
fn in_the_foreground_a_signal_is_a_down_and_a_crash_keeps_the_kill_switch() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server: _server, .. }, before) = road_warrior();
        let systemd = client.enter(|| UnixDatagram::bind("/run/notify")).unwrap();
        systemd.set_read_timeout(Some(PATIENCE)).unwrap();
        let start = || {
            let service = client.spawn("NOTIFY_SOCKET=/run/notify exec pqwg up -f wg0");
            let mut message = [0; 64];
            let len = systemd.recv(&mut message).unwrap();
            assert_eq!(message[..len].trim_ascii(), b"READY=1");
            client.ping("10.7.0.1");
            service
        };

        let mut service = start();
        client.kill_daemon("wg0");
        assert!(!service.wait().success());
        assert_has(snapshot(&client), "kill-switch");
        assert_eq!(client.sh("grep ^nameserver /etc/resolv.conf"), "nameserver 10.7.0.1");

        let mut service = start();
        client.append("PersistentKeepalive = 17");
        kill(service.pid(), Signal::SIGHUP).unwrap();
        eventually("it has reloaded", || client.peer("wg0").persistent_keepalive == 17);
        kill(service.pid(), Signal::SIGTERM).unwrap();
        assert!(service.wait().success());
        assert_eq!(snapshot(&client), before);

        let mut service = start();
        client.sh("pqwg down wg0");
        assert!(service.wait().success());
        assert_eq!(snapshot(&client), before);
    });
}

#[test]
fn save_config_never_replaces_a_file_with_an_empty_or_another_interface() {
    lab::run(&[], || {
        let Tunnel { client, server: _server, .. } = Tunnel::default();
        client.add_to_interface("SaveConfig = true");
        let file = client.read("/etc/pqwg/wg0.conf");
        assert_has(client.sh("pqwg daemon wg0; pqwg down wg0 2>&1"), "not saving");
        assert_eq!(client.read("/etc/pqwg/wg0.conf"), file);

        client.sh("umask 077; pqwg init ./wg0.conf; pqwg up ./wg0.conf");
        assert_has(client.fails("pqwg down /etc/pqwg/wg0.conf"), "another private key");
        assert_eq!(client.read("/etc/pqwg/wg0.conf"), file);
        client.sh("pqwg down ./wg0.conf");
    });
}

#[test]
fn down_by_name_uses_the_file_that_up_was_given() {
    lab::run(&[], || {
        let Tunnel { client, .. } = &Tunnel::default();
        let before = snapshot(client);
        client.add_to_interface("PostDown = touch namesake");
        client.sh("pqwg init ./wg0.conf; echo 'PostDown = touch own' >> wg0.conf");
        client.sh("pqwg up ./wg0.conf; pqwg down wg0");
        assert!(client.exists("own") && !client.exists("namesake"));
        client.sh("pqwg up wg0; pqwg down wg0; test -e namesake");
        assert_eq!(snapshot(client), before);
    });
}

#[test]
fn metrics_can_be_served_on_the_address_that_up_adds() {
    lab::run(&[], || {
        let Tunnel { server, .. } = &Tunnel::default();
        server.add_to_interface("MetricsListen = 10.7.0.1:9586");
        server.sh("pqwg up wg0");
        server.enter(|| std::net::TcpStream::connect("10.7.0.1:9586")).unwrap();
    });
}
