//! `Forward`: a router for the tunnel alone.

use crate::lab::{self, Host, assert_has, eventually, wire};
use crate::up_down::snapshot;

const CLIENT: [&str; 2] = ["10.7.0.2", "fd07::2"];
const LAN: [&str; 2] = ["192.168.5.2", "fd05::2"];
const WEB: [&str; 2] = ["198.51.100.2", "2001:db8:1::2"];

/// What Docker 28 writes, but for the rules of single containers.
const DOCKER: &str = "
    for t in iptables ip6tables; do
        for c in DOCKER DOCKER-BRIDGE DOCKER-CT DOCKER-FORWARD DOCKER-USER; do $t -N $c; done
        $t -I FORWARD -j DOCKER-FORWARD; $t -I FORWARD -j DOCKER-USER; $t -P FORWARD DROP
        $t -A DOCKER-FORWARD -j DOCKER-CT; $t -A DOCKER-FORWARD -j DOCKER-BRIDGE
        $t -A DOCKER-FORWARD -i box -j ACCEPT
        $t -A DOCKER-CT -o box -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
        $t -A DOCKER-BRIDGE -o box -j DOCKER; $t -A DOCKER ! -i box -o box -j DROP
    done
    iptables -t nat -A POSTROUTING -s 172.17.0.0/16 ! -o box -j MASQUERADE
    echo 1 > /proc/sys/net/ipv4/ip_forward
    echo 1 > /proc/sys/net/ipv6/conf/all/forwarding";

/// A server between a client, a LAN and the web. All of them route everything by it.
struct Site {
    server: Host,
    client: Host,
    lan: Host,
    web: Host,
}

impl Site {
    /// The client is up, and the server has a config from `init --nat`.
    fn new() -> Self {
        let [server, client, lan, web] = ["server", "client", "lan", "web"].map(Host::new);
        wire(&server, "192.0.2.1/24", &client, "192.0.2.2/24");
        wire(&server, "192.168.5.1/24 fd05::1/64", &lan, "192.168.5.2/24 fd05::2/64");
        wire(&server, "198.51.100.1/24 2001:db8:1::1/64", &web, "198.51.100.2/24 2001:db8:1::2/64");
        lan.sh("ip route add default via 192.168.5.1; ip route add default via fd05::1");
        web.sh("ip route add default via 198.51.100.1; ip route add default via 2001:db8:1::1");
        let config = server
            .sh("pqwg init wg0 --nat --address 10.7.0.1/24,fd07::1/64 --endpoint 192.0.2.1 >&2
             pqwg peer add wg0 laptop --full-tunnel --dns 10.7.0.1");
        client.up("wg0", config);
        Self { server, client, lan, web }
    }

    fn sources_at(&self, receiver: &Host, addresses: [&str; 2]) -> [String; 2] {
        addresses.map(|address| self.client.transfer(receiver, address, 10_000).to_string())
    }

    /// A host with no key, on the server's outer link.
    fn assert_stranger_gets_nowhere(&self) {
        LAN.iter().for_each(|address| self.web.assert_blocked(&self.lan, address));
        CLIENT.iter().for_each(|address| self.web.assert_blocked(&self.client, address));
    }

    fn container(&self) -> Host {
        let container = Host::new("box");
        wire(&self.server, "172.17.0.1/16", &container, "172.17.0.2/16");
        container.sh("ip route add default via 172.17.0.1");
        container
    }
}

const MASKED: [&str; 2] = ["198.51.100.1", "2001:db8:1::1"];

#[test]
fn only_the_tunnels_traffic_is_forwarded_in_each_mode_and_none_after_down() {
    lab::run(&["nft"], || {
        let site = Site::new();
        let Site { server, client, lan, web } = &site;
        let before = snapshot(server);
        server.sh("pqwg up wg0");
        assert_eq!(site.sources_at(web, WEB), MASKED);
        assert_eq!(site.sources_at(lan, LAN), ["192.168.5.1", "fd05::1"]);
        site.assert_stranger_gets_nowhere();
        lan.assert_blocked(client, CLIENT[0]);
        lan.assert_blocked(web, WEB[0]);

        server.edit("wg0", "Forward = nat", "Forward = nat-internet");
        server.sh("pqwg reload wg0");
        assert_eq!(
            (site.sources_at(web, WEB), site.sources_at(lan, LAN)),
            (MASKED.map(String::from), CLIENT.map(String::from))
        );

        for table in ["auto", "auto\nKillSwitch = false"] {
            server.sh("sed -i '/^Forward/d' /etc/pqwg/wg0.conf");
            server.add_to_interface(&format!("Forward = route\nTable = {table}"));
            server.sh("pqwg reload wg0");
            assert_eq!(site.sources_at(web, WEB), CLIENT);
            CLIENT.iter().for_each(|address| lan.ping(address));
            site.assert_stranger_gets_nowhere();
        }

        server.kill_daemon("wg0");
        server.sh("nft flush ruleset");
        site.assert_stranger_gets_nowhere();
        server.sh("pqwg down wg0");
        assert_eq!(snapshot(server), before);
        server.forward();
        LAN.iter().for_each(|address| web.ping(address));
    });
}

#[test]
fn it_works_beside_docker_whichever_starts_first_and_leaves_docker_working() {
    lab::run(&["nft", "iptables", "root"], || {
        for is_docker_first in [true, false] {
            let site = Site::new();
            let (server, container) = (&site.server, site.container());
            server.sh(if is_docker_first {
                format!("{DOCKER}; pqwg up wg0")
            } else {
                format!("pqwg up wg0; {DOCKER}")
            });
            WEB.iter().for_each(|address| site.client.reach(address));
            assert_eq!(site.sources_at(&site.web, WEB), MASKED);
            container.reach(WEB[0]);
            site.assert_stranger_gets_nowhere();

            server.sh("iptables -I DOCKER-USER -d 192.168.5.2 -j DROP");
            site.client.assert_blocked(&site.lan, LAN[0]);
            server.sh("pqwg down wg0");
            container.ping(WEB[0]);
            assert!(!server.sh("iptables -S; ip6tables -S; ip rule").contains("wg0"));
        }
    });
}

#[test]
fn it_works_beside_a_firewall_that_drops_or_rejects_the_rest_and_after_that_is_reloaded() {
    lab::run(&["nft", "iptables", "root"], || {
        for firewall in [
            "nft 'flush ruleset; table inet filter { chain forward { type filter hook forward priority 0; policy drop; }; }'",
            "nft 'flush ruleset; table inet filter { chain FORWARD { type filter hook forward priority 0; policy drop; counter drop; }; }'",
            "nft 'flush ruleset; table inet t { chain c { type filter hook forward priority 0; ct state invalid drop; reject; }; }'",
            "nft 'flush ruleset; table ip filter { chain FORWARD { type filter hook forward priority 0; policy drop; ct state invalid drop; }; }'",
            "iptables -F; iptables -A FORWARD -j REJECT",
        ] {
            let site = Site::new();
            site.server.sh(firewall);
            let before = snapshot(&site.server);
            site.server.sh("pqwg up wg0");
            assert_eq!(site.sources_at(&site.web, WEB), MASKED);
            site.server.sh(firewall);
            eventually("it forwards again", || site.client.ping_arrives(&site.web, WEB[0], 56));
            site.server.sh("pqwg down wg0");
            assert_eq!(snapshot(&site.server), before);
        }
    });
}

#[test]
fn a_server_keeps_the_route_that_it_learned_from_advertisements() {
    lab::run(&["nft", "radvd", "root"], || {
        let site = Site::new();
        let Site { server, web, .. } = &site;
        web.forward();
        web.write("radvd.conf", "interface server { AdvSendAdvert on; };");
        let advertise = || {
            web.spawn("rm -f /run/radvd.pid; exec radvd -n -m none -C radvd.conf -p /run/radvd.pid")
        };
        let has_route = || server.sh("ip -6 route show default").contains("proto ra");
        let first = advertise();
        eventually("it has the route", has_route);
        drop(first);
        server.sh("pqwg up wg0");
        assert!(has_route());
        server.sh("ip -6 route flush default");
        let _second = advertise();
        eventually("it learns the route again", has_route);
        assert_eq!(site.sources_at(web, WEB), MASKED);
    });
}

#[test]
fn a_stranger_is_not_forwarded_into_another_tunnel() {
    lab::run(&["nft"], || {
        let Site { server, lan, web, client: _client } = &Site::new();
        let office = lan.sh("pqwg init wg1 --address 10.30.0.1/16 --endpoint 192.168.5.2 >&2
             pqwg peer add wg1 server --subnets 198.51.100.0/24 --may-reach any; pqwg up wg1");
        server.up("wg1", office);
        server.sh("pqwg up wg0");
        server.ping("10.30.0.1");
        web.assert_blocked(lan, "10.30.0.1");
        server.forward();
        web.reach("10.30.0.1");
    });
}

#[test]
fn two_forwarding_interfaces_leave_in_any_order() {
    lab::run(&["nft"], || {
        let site = Site::new();
        let server = &site.server;
        server.sh("pqwg init wg1 --nat --address 10.8.0.1/24 --port 51821");
        let before = snapshot(server);
        server.sh("pqwg up wg1; pqwg up wg0; pqwg down wg1");
        assert_eq!(site.sources_at(&site.web, WEB), MASKED);
        site.assert_stranger_gets_nowhere();
        assert_has(server.sh("pqwg show wg0"), "forward: nat");
        server.sh("pqwg down wg0");
        assert_eq!(snapshot(server), before);
    });
}
