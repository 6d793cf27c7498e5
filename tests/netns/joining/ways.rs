//! Joining works wherever a tunnel does.

use pqwg_proto::Suite;

use super::{join, started, wired};
use crate::lab::{self, Host, assert_has, wire};
use crate::paths::nat::behind_nat;

#[test]
fn every_suite_joins_over_ipv6_at_the_smallest_mtu() {
    lab::run(&[], || {
        let (server, laptop) = wired();
        server.sh("ip link set laptop mtu 1280; pqwg init vpn --endpoint 2001:db8::1; pqwg up vpn");
        laptop.sh("ip link set server mtu 1280");
        let offered = server.sh("pqwg suites");
        let mut capture = laptop.capture("server");
        for suite in Suite::available().filter(|suite| offered.contains(suite.name())) {
            let line = server.sh(format!("pqwg invite vpn {suite} --suite {suite}"));
            laptop.sh(join(&line, ""));
            laptop.ping("10.7.0.1");
            assert_eq!(laptop.peer("vpn").protocol.name(), suite.name());
            laptop.sh("pqwg down vpn; rm /etc/pqwg/vpn.*");
            assert!(capture.take().iter().all(|packet| !packet.is_fragment));
        }
    });
}

#[test]
fn a_machine_behind_nat_joins_by_the_one_address_of_a_name_that_answers() {
    lab::run(&["nft"], || {
        let (internet, server) = (Host::new("internet"), Host::new("server"));
        internet.forward();
        wire(&internet, "203.0.113.1/24", &server, "203.0.113.2/24");
        server.sh("ip route add default via 203.0.113.1");
        let (laptop, _router) = behind_nat("laptop", &internet, "198.18.1", "random");
        laptop.write("/etc/hosts", "2001:db8::9 vpn.example\n203.0.113.2 vpn.example\n");
        server.sh("pqwg init vpn --endpoint vpn.example; pqwg up vpn");
        laptop.sh(join(&server.sh("pqwg invite vpn laptop"), ""));
        laptop.ping("10.7.0.1");
    });
}

#[cfg(feature = "websocket")]
fn without_udp(blocked: &str) -> (Host, Host, String) {
    let (server, laptop) = wired();
    server.sh("pqwg init vpn --endpoint 192.0.2.1 --websocket 0.0.0.0:80; pqwg up vpn");
    server.sh(format!(
        "nft 'table inet wall {{ chain input {{ type filter hook input priority 0; \
         iifname laptop {blocked} drop; }}; }}'"
    ));
    let line = server.sh("pqwg invite vpn laptop");
    (server, laptop, line)
}

#[test]
#[cfg(feature = "websocket")]
fn a_machine_joins_by_websocket_where_udp_is_blocked() {
    lab::run(&["nft"], || {
        let (_server, laptop, line) = without_udp("meta l4proto udp");
        assert_has(laptop.sh(join(&line, "2>&1")), "public key to 192.0.2.1 by WebSocket");
        laptop.ping("10.7.0.1");
        assert_eq!(laptop.peer("vpn").path.unwrap(), "websocket");
    });
}

#[test]
#[cfg(feature = "websocket")]
fn a_machine_joins_through_the_proxy_in_its_environment_and_keeps_it() {
    lab::run(&["nft", "tinyproxy", "ss"], || {
        let (server, laptop, line) = without_udp("th dport { 80, 51820 }");
        let _proxy = lab::Tinyproxy::start(&server);
        let url = lab::Tinyproxy::url("192.0.2.1");
        laptop.sh(format!("export HTTPS_PROXY={url}; {}", join(&line, "--no-up")));
        laptop.sh("pqwg up --wait=30 vpn");
        laptop.ping("10.7.0.1");
    });
}

#[test]
fn a_server_that_is_down_is_named_and_nothing_is_left() {
    lab::run(&[], || {
        let (server, laptop) = started();
        let line = server.sh("pqwg down vpn; pqwg invite vpn laptop");
        let error = laptop.fails(join(&line, ""));
        assert_has(&error, "the server does not answer");
        assert_has(error, "192.0.2.1:51820: Connection refused");
        assert_eq!(laptop.sh("ls -A /etc/pqwg"), "");
    });
}
