//! Every suite connects.

use pqwg_proto::{Protocol, Suite};

use crate::lab::{self, PATIENCE, Tunnel};

/// Only test builds have the experimental suite.
fn suites() -> impl Iterator<Item = Suite> {
    let is_test_build = std::env::var_os("PQWG_TEST_BINARY").is_none();
    Suite::available().filter(move |suite| is_test_build || suite.number() != 240)
}

/// The sizes of an InitHello's datagrams, from docs/protocol.md.
fn init_hello_sizes(suite: Suite) -> &'static [usize] {
    match suite.name() {
        "mceliece-dagger" => &[1168],
        "mceliece-dagger-x25519" => &[1200],
        "mlkem768" => &[1232, 1196],
        "mlkem768-x25519" => &[1232, 1228],
        "mlkem1024-x25519" => &[1232, 1232, 900],
        "kyber512-tweaked" => &[1232, 492],
        "mldsa87-mlkem1024-x25519" => &[1232, 1232, 1232, 1232, 1232, 399],
        "experimental-mayo2-kyber512" => &[1148],
        other => panic!("{other} has no expected sizes"),
    }
}

#[test]
fn the_list_of_suites_says_that_our_mayo_predates_the_fix_of_a_forgery() {
    lab::run(&[], || {
        let list = lab::Host::new("host").sh("pqwg suites");
        let has_mayo = suites().any(|suite| suite.name().contains("mayo"));
        let words = ["mayo2", "older than the specification of 2026-08-31", "forgery"];
        assert_eq!(words.map(|it| list.contains(it)), [has_mayo; 3], "{list}");
    });
}

#[test]
fn every_suite_connects_over_ipv4() {
    lab::run(&[], || {
        for suite in suites() {
            let tunnel = Tunnel::new(suite);
            tunnel.up();
            tunnel.client.ping("10.7.0.1");
            tunnel.server.ping("fd07::2");
            tunnel.client.transfer(&tunnel.server, "10.7.0.1", 1 << 20);
            assert_eq!(tunnel.server.peer("wg0").session, Some(Protocol::PostQuantum(suite)));
        }
    });
}

#[test]
fn every_suite_connects_over_the_smallest_ipv6_path_without_fragments() {
    lab::run(&["nft"], || {
        for suite in suites() {
            let tunnel = Tunnel::new(suite);
            let Tunnel { server, client, .. } = &tunnel;
            for (host, device) in [(server, "client"), (client, "server")] {
                // Ahead of reassembly, which is at -400.
                host.sh(format!(
                    "ip link set {device} mtu 1280
                     nft 'add table ip6 path
                          add chain ip6 path in {{ type filter hook prerouting priority -450; }}
                          add rule ip6 path in exthdr frag exists drop'"
                ));
            }
            client.edit("wg0", "192.0.2.1", "[2001:db8::1]");
            let mut wire = server.capture("client");
            tunnel.up();

            client.ping("10.7.0.1");
            server.ping("fd07::2");
            assert!(client.try_ping("10.7.0.1", 1200 - 28, PATIENCE), "{suite}");
            let packets = wire.take();
            assert!(packets.iter().all(|packet| !packet.is_fragment), "{suite}");
            let hellos = packets
                .iter()
                .filter_map(|packet| packet.udp())
                .filter(|(.., data)| data[0] == 0x11);
            let sizes: Vec<_> = hellos.map(|(.., data)| data.len()).collect();
            assert!(sizes.starts_with(init_hello_sizes(suite)), "{suite}: {sizes:?}");
            if suite == Suite::default() {
                assert!(!client.ping_arrives(server, "2001:db8::1", 2000), "fragments get through");
                assert!(wire.take().iter().any(|packet| packet.is_fragment));
            }
        }
    });
}
