//! A full tunnel with the kill switch, whose server has a name, and whose DNS is inside.

use std::time::Duration;

use pqwg_config::Problem;

use super::Internet;
use crate::lab::NameServer;
use crate::lab::{self, Host, Tunnel, assert_has, eventually};

/// The client's local network has a name server, whose answer is `addresses`.
fn connected(addresses: &str) -> (Internet, NameServer) {
    let (internet, local) = (Internet::new(), NameServer::default());
    let Tunnel { server, client, .. } = &internet.tunnel;
    local.serve(server, "192.0.2.1:53");
    local.answer(addresses);
    client.install_resolvconf();
    client.write("/etc/resolv.conf", "nameserver 192.0.2.1\n");
    client.edit("wg0", "198.51.100.1", "vpn.example");
    client.add_to_interface("KillSwitch = true\nDNS = 10.7.0.1");
    internet.tunnel.up();
    client.ping("10.7.0.1");
    assert_eq!(local.take_questions(), ["vpn"]);
    (internet, local)
}

/// Silence must first start a handshake, which must then go unanswered.
fn heals(client: &Host) -> String {
    client.try_ping("10.7.0.1", 56, Duration::from_secs(15));
    client.reach("10.7.0.1");
    client.peer("wg0").endpoint.unwrap().ip().to_string()
}

#[test]
fn it_heals_when_the_name_moves_and_no_other_lookup_gets_out() {
    lab::run(&["nft", "getent"], || {
        let (internet, local) = connected("198.51.100.1");
        let Tunnel { server, client, .. } = &internet.tunnel;
        // Down first: a Goodbye from another address would show the client the way.
        server.sh("pqwg down wg0");
        server.sh("ip address del 198.51.100.1/24 dev web; ip address add 203.0.113.7/32 dev web");
        server.sh("pqwg up wg0");
        local.answer("203.0.113.7");
        // A marked connection passes the kill switch as a marked datagram does.
        local.answer_only_by_tcp();
        let _nosy = client.spawn(
            "echo nameserver 192.0.2.1 > /etc/resolv.conf
             while :; do getent hosts secret.example || sleep 0.2; done",
        );
        assert_eq!(heals(client), "203.0.113.7");
        assert_eq!(local.take_questions(), ["vpn"]);

        // The new address is remembered, for a start with no name server to be had.
        eventually("it is noted", || client.read("/run/wireguard/wg0.journal-2").contains("113.7"));
        client.kill_daemon("wg0");
        local.answer("");
        assert_has(client.sh("pqwg up wg0 2>&1"), "its last address, 203.0.113.7");
        client.sh("pqwg down wg0; echo nameserver 192.0.2.1 > /etc/resolv.conf");
        eventually("lookups get out again", || local.take_questions().contains(&"secret".into()));
    });
}

#[test]
fn it_heals_on_a_network_that_has_only_ipv6_and_another_name_server() {
    lab::run(&["nft"], || {
        let (internet, _local) = connected("198.51.100.1");
        let Tunnel { server, client, .. } = &internet.tunnel;
        // As with DNS64, only the new network's server knows an IPv6 address.
        let new = NameServer::default();
        new.serve(server, "[2001:db8::1]:53");
        new.answer("198.51.100.1 2001:db8:1::1");
        client.sh("ip address del 192.0.2.2/24 dev server");
        client.write("/run/resolvconf/interfaces/server.ra", "nameserver 2001:db8::1\n");
        assert_eq!(heals(client), "2001:db8:1::1");
    });
}

#[test]
fn after_a_crash_the_name_is_found_behind_the_kill_switch() {
    lab::run(&["nft"], || {
        let (internet, local) = connected("198.51.100.1");
        let client = &internet.tunnel.client;
        client.kill_daemon("wg0");
        local.answer("2001:db8:1::1");
        client.sh("pqwg up wg0");
        client.ping("10.7.0.1");
        assert_eq!(client.peer("wg0").endpoint.unwrap().ip().to_string(), "2001:db8:1::1");
    });
}

#[test]
fn blocked_udp_is_reported_as_no_answer_and_not_as_a_bad_name() {
    lab::run(&["nft"], || {
        let (internet, _local) = connected("198.51.100.1");
        let Tunnel { server, client, .. } = &internet.tunnel;
        server.sh("nft 'table inet hotel { chain in { type filter hook input priority 0
                        meta l4proto udp drop; }; }'");
        // A new key ends the session, so that handshakes start now.
        client.sh("pqwg genkey | pqwg set wg0 private-key /dev/stdin");
        eventually("several lookups have failed", || {
            client.nudge("10.7.0.1");
            let problem = client.peer("wg0").problem;
            assert!(!matches!(problem, Some(Problem::Unresolved(_))), "{problem:?}");
            matches!(problem, Some(Problem::NoAnswer(3..)))
        });
    });
}
