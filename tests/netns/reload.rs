//! Changes to a running interface.

mod baseline;

use std::fmt::Write;
use std::net::Ipv4Addr;

use pqwg_config::{Problem, PskSource};
use pqwg_proto::PublicKey;

use crate::lab::{self, Host, Keys, Tunnel, assert_has, eventually};
use crate::up_down::snapshot;

#[test]
fn changing_a_live_peer_loses_no_packet() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = Tunnel::connected();
        let ping = client.keep_pinging("10.7.0.1");
        client.write("other", Keys::default().public);
        let changes = [
            "pqwg set wg0 peer server endpoint [2001:db8::1]:51820",
            "pqwg set wg0 peer server allowed-ips 10.7.0.1/32,10.8.0.0/16",
            "pqwg set wg0 peer server persistent-keepalive 5",
            "pqwg genpsk > psk; pqwg set wg0 peer server preshared-key psk",
            "pqwg set wg0 peer $(cat other) allowed-ips 10.9.0.0/16",
            "pqwg reload wg0",
        ];
        for change in changes {
            client.sh(change);
            ping.wait_for_more();
        }
        server.append(&format!(
            "[Peer]\nPublicKey = {}\nAllowedIPs = 10.9.0.0/16",
            Keys::default().public
        ));
        server.sh("pqwg reload wg0");
        ping.finish();
    });
}

#[test]
fn one_reload_converges_everything_and_keeps_the_session() {
    lab::run(&["nft"], || {
        let tunnel = Tunnel::default();
        let client = &tunnel.client;
        client.install_resolvconf();
        client.sh("ip route add default via 192.0.2.1");
        tunnel.up();
        let (plain, before) = (client.read("/etc/pqwg/wg0.conf"), snapshot(client));
        let ping = client.keep_pinging("10.7.0.1");

        client.add_to_interface(
            "Address = 10.8.0.2/24\nMTU = 1300\nDNS = 10.7.0.1\nKillSwitch = true",
        );
        client.append("AllowedIPs = 0.0.0.0/0, 10.9.0.0/16, fd09::/48");
        client.sh("pqwg reload wg0");
        for part in [
            "10.8.0.2",
            "default dev wg0 table 51820",
            "lookup 51820",
            "kill-switch",
            "nameserver 10.7.0.1",
        ] {
            assert_has(snapshot(client), part);
        }
        assert_has(client.sh("ip link show wg0"), "mtu 1300");
        ping.wait_for_more();

        client.configure("wg0", plain);
        client.sh("ip address del fd07::2/64 dev wg0; pqwg reload wg0");
        assert_eq!(snapshot(client), before);
        assert_has(client.sh("ip link show wg0"), "mtu 1420");
        ping.finish();
        assert_eq!(client.peer("wg0").handshakes, 1);
    });
}

#[test]
fn a_reload_that_fails_changes_nothing() {
    lab::run(&["nft"], || {
        let Tunnel { client, server: _server, .. } = Tunnel::connected();
        let state = || {
            snapshot(&client)
                + &client.sh("pqwg showconf wg0; pqwg show wg0 fwmark; ip link show wg0")
        };
        client.append("AllowedIPs = 10.9.0.0/16");
        client.sh("pqwg reload wg0");
        let (good, before) = (client.read("/etc/pqwg/wg0.conf"), state());
        let _taken = client.udp("0.0.0.0:4000");
        // Refused by the parser, by planning, by the kernel and by the daemon.
        for line in ["Mistake = 1", "Table = nowhere", "Address = ff02::1", "ListenPort = 4000"] {
            client.configure("wg0", good.replace("10.9.0.0/16", "0.0.0.0/0"));
            client.add_to_interface(&format!("MTU = 1300\nAddress = 10.8.0.2/24\n{line}"));
            client.fails("pqwg reload wg0");
            assert_eq!(state(), before, "{line}");
        }
        client.ping("10.7.0.1");
        assert_eq!(client.peer("wg0").handshakes, 1);
    });
}

#[test]
fn deleted_settings_go_and_automatic_ones_stay() {
    lab::run(&["nft"], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        tunnel.route_everything();
        let plain = [server, client].map(|host| host.read("/etc/pqwg/wg0.conf"));
        let psk = client.sh("pqwg genpsk");
        for host in [server, client] {
            host.append(&format!("PresharedKey = {psk}\nPersistentKeepalive = 25"));
        }
        server.add_to_interface("FwMark = 7\nMetricsListen = 127.0.0.1:9586");
        server.edit("wg0", "Name", "Endpoint = 192.0.2.99:1\nName");
        tunnel.up();
        client.ping("10.7.0.1");
        let (before, there) = (client.status("wg0"), server.status("wg0"));
        assert_eq!((there.fwmark, there.metrics_listen), (7, "127.0.0.1:9586".parse().ok()));
        for peer in [&before.peers[0], &there.peers[0]] {
            assert_eq!((peer.psk.is_some(), peer.persistent_keepalive), (true, 25));
        }

        server.configure("wg0", plain[0].replace("Name", "Endpoint = 192.0.2.99:1\nName"));
        client.configure("wg0", &plain[1]);
        for host in [server, client] {
            host.sh("pqwg reload wg0");
            let peer = host.peer("wg0");
            assert_eq!((peer.psk_source, peer.persistent_keepalive), (PskSource::None, 0));
        }
        let (here, there) = (client.status("wg0"), server.status("wg0"));
        assert_eq!((there.fwmark, there.metrics_listen), (51820, None));
        assert_eq!((here.fwmark, here.listen_port), (51820, before.listen_port));
        assert_eq!(there.peers[0].endpoint, Some(([192, 0, 2, 2], before.listen_port).into()));
    });
}

#[test]
fn reload_by_name_uses_the_file_that_up_was_given() {
    lab::run(&[], || {
        let Tunnel { client, server: _server, .. } = Tunnel::default();
        client.sh("cp /etc/pqwg/wg0.conf .; pqwg up ./wg0.conf");
        client.append("PersistentKeepalive = 11");
        client.sh("echo PersistentKeepalive = 22 >> wg0.conf; cd /; pqwg reload wg0");
        assert_eq!(client.peer("wg0").persistent_keepalive, 22);
        client.sh("pqwg reload /etc/pqwg/wg0.conf; pqwg reload wg0");
        assert_eq!(client.peer("wg0").persistent_keepalive, 11);
    });
}

/// Starts the client afresh, so that it must shake hands.
fn restart(client: &Host) {
    client.sh("pqwg down wg0; pqwg up wg0");
}

#[test]
fn the_next_handshake_uses_a_changed_psk() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = Tunnel::connected();
        let line = format!("PresharedKey = {}", server.sh("pqwg genpsk"));
        server.append(&line);
        server.sh("pqwg reload wg0");
        restart(&client);
        eventually("the server says why", || {
            client.assert_blocked(&server, "10.7.0.1");
            server.peer("wg0").problem == Some(Problem::PskDiffers)
        });
        client.append(&line);
        client.sh("pqwg reload wg0");
        client.reach("10.7.0.1");
    });
}

#[test]
fn the_next_handshake_uses_a_changed_private_key() {
    lab::run(&[], || {
        let Tunnel { server, client, client_keys: old, .. } = Tunnel::connected();
        let new = Keys::default();
        client.edit("wg0", &old.private, &new.private);
        client.sh("pqwg reload wg0");
        eventually("the server sees the new key", || {
            client.assert_blocked(&server, "10.7.0.1");
            server.status("wg0").strangers.iter().any(|(key, _)| *key == new.fingerprint)
        });
        server.edit("wg0", &old.public, &new.public);
        server.sh("pqwg reload wg0");
        client.reach("10.7.0.1");
    });
}

/// The peers are classical, which keeps the file a sixth of the size.
#[test]
fn the_largest_config_loads_while_traffic_goes_on() {
    // The limits that docs/config.md promises.
    const MAX_PEERS: usize = 65_536;
    const MAX_PREFIXES: usize = 1_048_576;
    lab::run(&[], || {
        let Tunnel { server, client, .. } = Tunnel::connected();
        let ping = client.keep_pinging("10.7.0.1");
        let mut random = fastrand::Rng::with_seed(2);
        // The client has two already.
        let mut prefixes =
            (2..MAX_PREFIXES as u32).map(|index| Ipv4Addr::from_bits(0x6440_0000 + index));
        let mut peers = String::new();
        for index in 1..MAX_PEERS {
            let key = PublicKey::classic(std::array::from_fn(|_| random.u8(..)));
            let share = if index == 1 { 30 } else { MAX_PREFIXES / MAX_PEERS };
            let allowed: Vec<_> = prefixes.by_ref().take(share).map(|ip| ip.to_string()).collect();
            writeln!(peers, "[Peer]\nPublicKey = {key}\nAllowedIPs = {}", allowed.join(","))
                .unwrap();
        }
        assert_eq!(prefixes.next(), None);
        // One address covers nearly all of them, and leaves 65,536 routes to add.
        server.add_to_interface("AllowClassic = true\nAddress = 100.64.0.0/13, 100.72.0.0/14, 100.76.0.0/15, 100.78.0.0/16");
        server.append(&peers);
        server.sh("pqwg reload wg0");
        ping.finish();
        assert_eq!(server.sh("pqwg show wg0 peers | wc -l"), MAX_PEERS.to_string());
        assert_eq!(server.sh("ip route show table 51820 dev wg0 | grep -c ^100.79"), "65536");
    });
}

#[test]
fn a_dry_run_says_what_would_change_and_who_would_be_cut_off_and_changes_nothing() {
    lab::run(&[], || {
        let Tunnel { server, client, client_keys, .. } = Tunnel::connected();
        let dry_run = || server.sh("pqwg reload --dry-run wg0");
        let peer = |name| format!("[Peer]\nName = {name}\nPublicKey = {}", Keys::default().public);
        let (old, new) = (peer("old") + "\nAllowedIPs = 10.8.0.0/16", peer("new"));
        server.append(&old);
        server.sh("pqwg reload wg0");
        assert_eq!([dry_run(), client.sh("pqwg reload --dry-run wg0")], ["unchanged"; 2]);

        server.edit("wg0", &old, &new);
        server.edit("wg0", "10.7.0.2/32, fd07::2/128", "10.7.0.0/30");
        server.edit("wg0", "51820", "51821\nMTU = 1400");
        let expected = "~ interface: ListenPort\n~ peer client: AllowedIPs\n+ peer new\n- peer old\n\
            - MTU 1420\n- route 10.8.0.0/16\n+ MTU 1400\n\
            ! client (connected) is cut off: it needs our new port; it loses all or part of fd07::2/128\n\
            ! old (not connected) is cut off: it is removed";
        assert_eq!([dry_run(), dry_run()], [expected; 2]);
        client.ping("fd07::1");
        server.sh("pqwg reload wg0");
        assert_eq!(dry_run(), "unchanged");

        let file = server.read("/etc/pqwg/wg0.conf");
        server.edit("wg0", "Name = new", "Name = new\nAllowedIPs = 10.7.0.3/32");
        assert_has(dry_run(), "client (connected) is cut off: it loses all or part of 10.7.0.0/30");
        server.edit("wg0", "Name = new", "Name = new\nVia = nobody");
        assert_has(server.fails("pqwg reload --dry-run wg0"), "peer new has a Via");
        server.configure("wg0", file.replace("Name = new", "Name = new\nMayReach = 10.0.0.0/8"));
        server.sh("pqwg set wg0 peer new may-reach 10.7.0.1:443/tcp");
        assert_eq!(dry_run(), "~ peer new: MayReach");

        server.edit("wg0", "Name = client", "Name = client\nExpires = 2020-01-01\nMayReach = none");
        assert_has(
            dry_run(),
            "cut off: its Expires has passed; it keeps only what its new MayReach",
        );
        client.sh("sed -i \"s|^PrivateKey.*|PrivateKey = $(pqwg genkey)|\" /etc/pqwg/wg0.conf");
        assert_has(client.sh("pqwg reload --dry-run wg0"), "it needs our new public key");
        client.add_to_interface(&format!("PreviousPrivateKey = {}", client_keys.private));
        assert_eq!(client.sh("pqwg reload --dry-run wg0 | cut -d: -f1"), "~ interface");

        server.add_to_interface("Table = nowhere");
        assert_has(server.fails("pqwg reload --dry-run wg0"), "Table");
    });
}
