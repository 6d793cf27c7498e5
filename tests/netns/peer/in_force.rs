//! A `peer` or `rotate` command that succeeds has taken hold, and has cut off nobody else.

use pqwg_edit::Turn;

use crate::guides::attach;
use crate::lab::{self, Host, Keys, Tunnel, assert_has, eventually};

#[test]
fn a_revocation_during_up_takes_hold() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.add_to_interface("PreUp = touch /run/started; sleep 0.5");
        client.sh("pqwg up wg0");
        let mut up = server.spawn("exec pqwg up wg0");
        eventually("it has read the file", || server.exists("/run/started"));
        server.sh("pqwg peer remove wg0 client");
        assert!(up.wait().success());
        assert_eq!(server.status("wg0").peers, []);
    });
}

#[test]
fn so_does_one_while_a_daemon_starts_from_the_file() {
    lab::run(&[], || {
        let Tunnel { server, .. } = &Tunnel::default();
        // An edit that holds the lock, and that the daemon must wait for.
        let turn = server.enter(|| Turn::take("/etc/pqwg/wg0.conf".as_ref())).unwrap();
        let daemon = server.spawn("exec pqwg daemon -f --config /etc/pqwg/wg0.conf wg0");
        let files = format!("ls -l /proc/{}/fd", daemon.pid());
        eventually("it waits", || server.try_sh(&files).stdout.contains("wg0.conf.lock"));
        server.sh("sed -i '/Peer/,$d' /etc/pqwg/wg0.conf");
        server.enter(move || drop(turn));
        eventually("it serves", || server.try_sh("pqwg show wg0").status.success());
        assert_eq!(server.status("wg0").peers, []);
    });
}

#[test]
fn a_revocation_takes_hold_though_keys_were_edited_and_leaves_the_server_s_in_use() {
    lab::run(&[], || {
        let Tunnel { server, client, server_keys, client_keys } = &Tunnel::connected();
        server.sh("pqwg peer add wg0 other --endpoint 192.0.2.1");
        server.edit("wg0", &server_keys.private, &Keys::default().private);
        assert_has(server.fails("pqwg peer add wg0 third"), "run `pqwg reload` first");
        assert_eq!(server.sh("pqwg peer remove wg0 other --ensure"), "changed");
        assert_eq!(server.status("wg0").peers.len(), 1);
        client.ping("10.7.0.1");

        server.edit("wg0", &client_keys.public, &Keys::default().public);
        server.sh("pqwg peer remove wg0 client");
        assert_eq!(server.status("wg0").peers, []);
    });
}

#[test]
fn an_endpoint_that_is_unset_is_out_of_use() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::connected();
        server.sh("pqwg peer set wg0 client --endpoint 192.0.2.9:1");
        server.sh("pqwg peer set wg0 client --unset Endpoint");
        assert_eq!(server.peer("wg0").configured_endpoint, None);
        client.reach("10.7.0.1");
    });
}

#[test]
fn a_client_that_widens_its_own_routes_gains_nothing() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        let printer = &attach("printer", server, "192.168.10");
        server.forward();
        server.sh("pqwg init vpn --endpoint 192.0.2.1; pqwg up vpn");
        let config = server.sh("pqwg peer add vpn laptop");
        client.up("vpn", config.replace("10.7.0.0/24", "10.7.0.0/24, 192.168.10.0/24"));
        client.ping("10.7.0.1");
        client.assert_blocked(printer, "192.168.10.2");
        server.sh("pqwg peer set vpn laptop --routes 192.168.10.0/24");
        client.ping("192.168.10.2");

        let refusal = server.fails("pqwg peer set vpn laptop --subnets 192.168.10.0/24");
        assert_has(refusal, "a network that this server is on");
    });
}

#[test]
fn a_full_tunnel_gets_those_of_the_server_s_name_servers_that_it_can_use() {
    lab::run(&[], || {
        let server = &Host::new("server");
        server.sh("pqwg init vpn --endpoint 192.0.2.1");
        let add = |name| server.sh(format!("pqwg peer add vpn {name} --full-tunnel 2>&1"));
        assert_has(add("early"), "no name server that early could use");

        let servers = ["127.0.0.53", "169.254.0.1", "2001:db8::53", "192.0.2.53"];
        server.write("/etc/resolv.conf", servers.map(|it| format!("nameserver {it}\n")).concat());
        assert_has(add("laptop"), "\nDNS = 192.0.2.53\n");
        assert_has(add("searcher --dns corp.example"), "\nDNS = 192.0.2.53, corp.example\n");
        assert_has(add("chooser --dns 192.0.2.9"), "\nDNS = 192.0.2.9\n");
    });
}

#[test]
fn a_classical_device_works_until_its_new_key_connects() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.sh("pqwg init vpn --endpoint 192.0.2.1 --allow-classic; pqwg up vpn");
        let old = server.sh("pqwg peer add vpn laptop --classic");
        client.up("vpn", old.replace("[Interface]", "[Interface]\nAllowClassic = true"));
        client.ping("10.7.0.1");
        client.write("new.conf", server.sh("pqwg peer add vpn laptop"));
        client.ping("10.7.0.1");
        server.sh("pqwg down vpn; pqwg up vpn");
        client.sh("pqwg down vpn; pqwg up vpn");
        client.ping("10.7.0.1");
        assert_has(server.sh("pqwg peer list vpn"), "until its new key connects");

        client.sh("pqwg migrate /etc/pqwg/vpn.conf --keys new.conf --in-place; pqwg reload vpn");
        client.reach("10.7.0.1");
        let [peer] = &server.status("vpn").peers[..] else { panic!("the old key is still there") };
        assert!(peer.protocol.is_post_quantum() && peer.handshakes == 1);
        assert_eq!((peer.name.as_deref(), peer.may_reach.len()), (Some("laptop"), 1));
        assert!(!server.read("/etc/pqwg/vpn.conf").contains("Next"));
        assert!(!peer.is_next_key);
        server.sh("pqwg reload vpn");
        client.ping("10.7.0.1");

        server.sh("pqwg peer add vpn phone --classic; pqwg peer add vpn phone");
        assert_eq!(server.status("vpn").peers.len(), 3);
        server.sh("pqwg peer remove vpn phone");
        assert_eq!(server.status("vpn").peers.len(), 1);
    });
}

#[test]
fn a_rotation_ends_only_once_each_peer_was_seen_on_the_new_key_before_or_after_a_restart() {
    lab::run(&[], || {
        let Tunnel { server, client, server_keys, .. } = &Tunnel::connected();
        let public = server.sh("pqwg rotate wg0");
        client.sh("pqwg down wg0");
        for step in ["down", "up"] {
            server.sh(format!("pqwg {step} wg0"));
            assert_has(server.fails("pqwg rotate wg0 --finish"), "would cut off client");
        }
        client.edit("wg0", &server_keys.public, &public);
        client.sh("pqwg up wg0");
        client.ping("10.7.0.1");
        client.sh("pqwg down wg0");
        server.sh("pqwg down wg0; pqwg rotate wg0 --finish");
    });
}
