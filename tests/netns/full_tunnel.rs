//! Default routes, and the kill switch.

mod by_name;
mod exceptions;
mod websocket;

use crate::lab::{self, Capture, Host, Tunnel, assert_has, eventually, wire};

/// A client whose default route leads to a router, beyond which are the server and a web host.
struct Internet {
    tunnel: Tunnel,
    web: Host,
}

const WEB: [&str; 2] = ["198.51.100.2", "2001:db8:1::2"];

impl Internet {
    /// The server is the router too, so only the source address tells which way a packet came.
    fn new() -> Self {
        let (tunnel, web) = (Tunnel::default(), Host::new("web"));
        wire(
            &tunnel.server,
            "198.51.100.1/24 2001:db8:1::1/64",
            &web,
            "198.51.100.2/24 2001:db8:1::2/64",
        );
        web.sh("ip route add default via 198.51.100.1; ip route add default via 2001:db8:1::1");
        tunnel.server.forward();
        // It also plays the local network, and must be able to send past its own tunnel.
        tunnel.server.add_to_interface("KillSwitch = false");
        tunnel.route_everything();
        // An endpoint that only the default route leads to.
        tunnel.client.edit("wg0", "192.0.2.1", "198.51.100.1");
        tunnel.client.sysctl("net/ipv4/conf/all/rp_filter", "1");
        Self { tunnel, web }
    }

    fn sources_seen(&self) -> [String; 2] {
        WEB.map(|address| self.tunnel.client.transfer(&self.web, address, 100_000).to_string())
    }
}

const INSIDE: [&str; 2] = ["10.7.0.2", "fd07::2"];
const OUTSIDE: [&str; 2] = ["192.0.2.2", "2001:db8::2"];

/// Asserts that the wire has carried only the tunnel's datagrams, and neighbour and router discovery.
fn assert_no_plaintext(wire: &mut Capture) {
    let packets = wire.take();
    assert!(packets.iter().any(|packet| packet.udp().is_some()), "the capture is deaf");
    for packet in packets {
        let is_tunnel = packet.udp().is_some_and(|(from, to, _)| from == 51820 || to == 51820);
        let is_discovery = packet.protocol == 58 && (133..=136).contains(&packet.payload[0]);
        let is_listener_report = packet.protocol == 0 && packet.destination.is_multicast();
        assert!(is_tunnel || is_discovery || is_listener_report, "{packet:?}");
    }
}

fn carries_everything_and_hides_its_address(internet: &Internet) {
    let Tunnel { server, client, .. } = &internet.tunnel;
    internet.tunnel.up();
    assert_eq!(internet.sources_seen(), INSIDE);
    client.ping("10.7.0.1");

    let listener = client.udp("10.7.0.2:9");
    client.sysctl("net/ipv4/conf/all/rp_filter", "0");
    server.sh("ip route add 10.7.0.2 via 192.0.2.2");
    server.udp("192.0.2.1:0").send_to(b"beside the tunnel", "10.7.0.2:9").unwrap();
    server.sh("ip route del 10.7.0.2");
    server.udp("10.7.0.1:0").send_to(b"through it", "10.7.0.2:9").unwrap();
    assert_eq!(listener.recv(&mut [0; 64]).unwrap(), b"through it".len());

    client.sh("pqwg reload wg0; pqwg down wg0");
    assert_eq!(internet.sources_seen(), OUTSIDE);

    // Without the tunnel's firewall, such a datagram does arrive.
    client.sh("ip address add 10.7.0.2 dev lo");
    server.sh("ip route add 10.7.0.2 via 192.0.2.2");
    server.udp("192.0.2.1:0").send_to(b"beside the tunnel", "10.7.0.2:9").unwrap();
    assert_eq!(listener.recv(&mut [0; 64]).unwrap(), b"beside the tunnel".len());
}

#[test]
fn an_mtu_too_small_for_ipv6_shuts_it_off_and_lets_none_leak() {
    lab::run(&["nft"], || {
        let internet = Internet::new();
        let (client, web) = (&internet.tunnel.client, &internet.web);
        client.edit("wg0", ", fd07::2/64", "\nMTU = 1200");
        client.ping(WEB[1]);
        internet.tunnel.up();
        let route = || client.try_sh(format!("ip route get {}", WEB[1])).stdout;
        assert_eq!(client.transfer(web, WEB[0], 100_000).to_string(), INSIDE[0]);
        assert!(route().is_empty());
        client.assert_blocked(web, WEB[1]);

        client.edit("wg0", "MTU = 1200", "MTU = 1400");
        client.sh("pqwg reload wg0");
        assert_has(route(), "dev wg0");
        client.edit("wg0", "MTU = 1400", "MTU = 1200");
        client.sh("pqwg reload wg0");
        assert_eq!(route(), "");

        client.sh("pqwg down wg0");
        client.ping(WEB[1]);
        assert_eq!(client.sh("ip -6 route show table all type unreachable"), "");
    });
}

#[test]
fn a_full_tunnel_carries_everything_and_hides_its_address_from_the_local_network() {
    lab::run(&["nft"], || carries_everything_and_hides_its_address(&Internet::new()));
}

#[test]
fn a_full_tunnel_makes_do_with_iptables() {
    lab::run(&["iptables", "root"], || {
        let internet = Internet::new();
        let client = &internet.tunnel.client;
        client.hide("nft");
        carries_everything_and_hides_its_address(&internet);
        let has_rules = || client.sh("iptables-save; ip6tables-save").contains("\n-A");
        assert!(!has_rules());
        client.sh("pqwg up wg0");
        assert!(has_rules());
    });
}

#[test]
fn the_kill_switch_lets_no_plaintext_out_until_down() {
    lab::run(&["nft"], || {
        let internet = Internet::new();
        let Tunnel { server, client, .. } = &internet.tunnel;
        let guest = Host::new("guest");
        wire(client, "10.9.0.1/24", &guest, "10.9.0.2/24");
        guest.sh("ip route add default via 10.9.0.1");
        client.forward();
        server.edit("wg0", "10.7.0.2/32", "10.7.0.2/32, 10.9.0.0/24");
        let web = &internet.web;
        let leaks = [
            (client, web, WEB[0]),
            (client, web, WEB[1]),
            (client, server, "192.0.2.1"),
            (&guest, web, WEB[0]),
        ];
        server.sh("ip route add 10.9.0.0/24 via 192.0.2.2");
        leaks.iter().for_each(|(host, _, to)| host.ping(to));
        server.sh("ip route del 10.9.0.0/24");
        client.add_to_interface("KillSwitch = true");
        internet.tunnel.up();

        let mut wire = server.capture("client");
        let try_to_leak = || {
            for (host, receiver, to) in leaks {
                host.assert_blocked(receiver, to);
            }
            assert!(client.udp("0.0.0.0:0").send_to(b"a lookup", (WEB[0], 53)).is_err());
        };
        assert_eq!(internet.sources_seen(), INSIDE);
        guest.ping(WEB[0]);
        client.kill_daemon("wg0");
        try_to_leak();
        client.ping("127.0.0.1");

        client.add_to_interface("PostUp = test -e mended");
        assert_has(client.fails("pqwg up wg0"), "kill switch of wg0 stays on");
        try_to_leak();
        client.sh("touch mended; pqwg up wg0");
        assert_eq!(internet.sources_seen(), INSIDE);
        assert_no_plaintext(&mut wire);

        client.kill_daemon("wg0");
        client.udp("0.0.0.0:68").send_to(b"a lease renewal", "192.0.2.1:67").unwrap();
        assert!(wire.take().iter().any(|packet| matches!(packet.udp(), Some((68, 67, _)))));
        client.sh("pqwg down wg0");
        assert_eq!(internet.sources_seen(), OUTSIDE);
        client.ping("192.0.2.1");
        client.udp("0.0.0.0:0").send_to(b"a lookup", (WEB[0], 53)).unwrap();
    });
}

#[test]
fn an_endpoint_is_found_by_name_although_lookups_go_through_it() {
    lab::run(&["nft"], || {
        let internet = Internet::new();
        let client = &internet.tunnel.client;
        client.edit("wg0", "198.51.100.1", "vpn.example");
        client.add_to_interface("KillSwitch = true");
        assert_has(client.sh("pqwg up wg0 2>&1"), "vpn.example does not resolve");
        client.assert_blocked(&internet.web, WEB[0]);

        client.write("/etc/hosts", "198.51.100.1 vpn.example\n");
        internet.tunnel.server.sh("pqwg up wg0");
        client.reach("10.7.0.1");
        assert_eq!(internet.sources_seen(), INSIDE);

        // With no name server, there is no way to look the name up again.
        client.kill_daemon("wg0");
        client.write("/etc/hosts", "");
        assert_has(client.sh("pqwg up wg0 2>&1"), "using its last address");
        assert_eq!(internet.sources_seen(), INSIDE);
        assert_has(client.sh("pqwg showconf wg0"), "vpn.example:51820");
    });
}

#[test]
fn a_server_that_does_not_forward_says_so() {
    lab::run(&["nft"], || {
        let internet = Internet::new();
        let Tunnel { server, client, .. } = &internet.tunnel;
        server.sysctl("net/ipv4/ip_forward", "0");
        internet.tunnel.up();
        let add = |name| {
            server.sh(format!("pqwg peer add wg0 {name} --full-tunnel --endpoint 192.0.2.1 2>&1"))
        };
        let hint = "add `Forward = nat`";
        client.ping("10.7.0.1");
        assert!(!server.sh("pqwg show 2>&1").contains(hint));
        client.assert_blocked(&internet.web, WEB[0]);
        eventually("show has the hint", || server.sh("pqwg show 2>&1").contains(hint));
        assert_has(add("phone"), hint);

        server.add_to_interface("Forward = nat");
        server.sh("pqwg reload wg0");
        client.ping(WEB[0]);
        assert!(!(server.sh("pqwg show 2>&1") + &add("tablet")).contains(hint));
    });
}
