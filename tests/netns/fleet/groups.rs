//! Groups on a running interface.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::Instant;

use crate::guides::{attach, follow};
use crate::lab::{self, Host, PATIENCE, Tunnel, assert_has, eventually};

impl Host {
    /// Asserts that a connection to `target` ends with the error that the server's ICMP gives it.
    #[track_caller]
    pub fn assert_prohibited(&self, target: &str) {
        let error = self.connect_error(target);
        let is_told = matches!(error, ErrorKind::HostUnreachable | ErrorKind::PermissionDenied);
        assert!(is_told, "{} to {target}: {error:?}", self.name);
    }

    fn connect_error(&self, target: &str) -> ErrorKind {
        let connect = || TcpStream::connect_timeout(&target.parse().unwrap(), PATIENCE);
        self.enter(connect).unwrap_err().kind()
    }
}

/// A gateway with the groups eng and servers, and three connected peers from 10.7.0.2 on.
fn office() -> [Host; 5] {
    let internet = Host::new("internet");
    internet.forward();
    let gateway = attach("gateway", &internet, "203.0.113");
    gateway.forward();
    gateway.sh("pqwg init vpn --endpoint 203.0.113.2; pqwg up vpn
                pqwg group set vpn servers; pqwg group set vpn eng");
    let [ann, nas, bob] =
        [("ann", "eng", 1), ("nas", "servers", 2), ("bob", "none", 3)].map(|(name, group, n)| {
            let host = attach(name, &internet, &format!("172.16.{n}"));
            host.configure("vpn", gateway.sh(format!("pqwg peer add vpn {name} --group {group}")));
            host.sh("pqwg up --wait=30 vpn");
            host
        });
    [internet, gateway, ann, nas, bob]
}

#[test]
fn a_denied_connection_is_told_so() {
    lab::run(&[], || {
        let tunnel @ Tunnel { server, client, .. } = &Tunnel::default();
        server.append("MayReach = 10.7.0.1:443/tcp, [fd07::1]:443/tcp");
        tunnel.up();
        for address in ["10.7.0.1", "[fd07::1]"] {
            assert_eq!(
                client.connect_error(&format!("{address}:443")),
                ErrorKind::ConnectionRefused
            );
            client.assert_prohibited(&format!("{address}:22"));
        }
    });
}

#[test]
fn a_rule_that_names_a_group_follows_its_members() {
    lab::run(&[], || {
        let [_internet, gateway, ann, nas, bob] = &office();
        ann.ping("10.7.0.4");
        gateway.sh("pqwg group set vpn eng --may-reach @servers:22/tcp");
        ann.assert_opens(nas, "10.7.0.3:22");
        ann.assert_port_blocked(nas, "10.7.0.3:80");
        ann.assert_port_blocked(bob, "10.7.0.4:22");
        assert_has(gateway.sh("pqwg show vpn"), "may reach: @servers:22/tcp");

        gateway.sh("pqwg peer set vpn bob --group servers; pqwg peer set vpn nas --group none");
        ann.assert_opens(bob, "10.7.0.4:22");
        ann.assert_port_blocked(nas, "10.7.0.3:22");
        assert_has(gateway.fails("pqwg set vpn peer ann groups engg"), "does not exist");

        gateway.sh("pqwg group set vpn all --rate-limit 50mbit; pqwg group remove vpn eng");
        ann.assert_port_blocked(bob, "10.7.0.4:22");
        ann.assert_blocked(gateway, "10.7.0.1");
        assert_eq!(gateway.sh("pqwg reload vpn --dry-run"), "unchanged");
        assert!(
            gateway
                .status("vpn")
                .peers
                .iter()
                .all(|it| it.handshakes == 1 && it.rate_limit.is_some())
        );
    });
}

#[test]
fn groups_survive_every_way_of_changing_an_interface() {
    lab::run(&["wg"], || {
        let tunnel @ Tunnel { server, client, client_keys, .. } = &Tunnel::default();
        server.add_to_interface("SaveConfig = true");
        server.append("Groups = web\n[Group] # ours\nName = web\nMayReach = 10.7.0.1:443/tcp\nRateLimit = 90mbit");
        let (config, peer) = (server.read("/etc/pqwg/wg0.conf"), client_keys.fingerprint);
        tunnel.up();
        server.write("wg.conf", format!("[Interface]\nListenPort = 51820\n[Peer]\nPublicKey = {peer}\nAllowedIPs = 10.7.0.2/32\n"));
        server.write("more.conf", "[Group]\nName = other\nMayReach = any\n");
        for change in [
            "pqwg down wg0; pqwg up wg0",
            "pqwg showconf wg0 > shown.conf; pqwg setconf wg0 shown.conf",
            "pqwg addconf wg0 more.conf",
            "wg setconf wg0 wg.conf",
            "pqwg reload wg0",
        ] {
            server.sh(change);
            let shown = server.sh("pqwg showconf wg0");
            assert_has(&shown, "[Group]\nName = web\nMayReach = 10.7.0.1/32:443/tcp\n");
            assert_has(&shown, "Groups = web");
            assert_eq!(server.read("/etc/pqwg/wg0.conf"), config, "{change}");
        }
        client.assert_opens(server, "10.7.0.1:443");
        client.assert_blocked(server, "10.7.0.1");

        server.edit("wg0", ":443/tcp", ":22/tcp");
        let plan = server.sh("pqwg reload wg0 --dry-run");
        assert_has(&plan, "~ interface: Groups");
        assert_has(&plan, "client (connected) is cut off: it keeps only what its new MayReach");
        assert_has(
            server.sh("pqwg peer list wg0 --reaches 10.7.0.1:443/tcp 2>&1"),
            "only the running",
        );
        server.sh("pqwg reload wg0");
        client.assert_opens(server, "10.7.0.1:22");
        client.assert_port_blocked(server, "10.7.0.1:443");

        server.sh("pqwg set wg0 peer client may-reach any");
        client.ping("10.7.0.1");
        server.sh("pqwg reload wg0; pqwg set wg0 peer client groups none");
        client.assert_port_blocked(server, "10.7.0.1:22");
    });
}

#[test]
fn after_random_commands_the_list_of_who_reaches_a_port_is_who_does() {
    lab::run(&[], || {
        let [_internet, gateway, peers @ ..] = &office();
        let (mut random, mut outcomes) = (fastrand::Rng::with_seed(3), [0; 2]);
        let rules = [
            "none",
            "routes",
            "@servers",
            "@eng:22/tcp",
            "@all:80/tcp",
            "10.7.0.1:22/tcp,internet",
            "any",
        ];
        for _ in 0..20 {
            let (peer, rules) = (&peers[random.usize(..3)].name, random.choice(rules).unwrap());
            let group = random.choice(["eng", "servers", "all"]).unwrap();
            let command = match random.u8(..5) {
                0 | 1 => format!("pqwg group set vpn {group} --may-reach {rules}"),
                2 | 3 => format!("pqwg peer set vpn {peer} --group {group}"),
                _ => format!("pqwg peer set vpn {peer} --may-reach {rules}"),
            };
            gateway.sh(&command);
            let (host, port) = (random.usize(1..5), random.choice([22, 80]).unwrap());
            let target = format!("10.7.0.{host}:{port}");
            let list = gateway.sh(format!("pqwg peer list vpn --reaches {target}/tcp 2>&1"));
            assert!(!list.contains("warning"), "{command}: {list}");
            for (peer, _) in peers.iter().zip(2..).filter(|(_, own)| *own != host) {
                let is_listed = list.lines().any(|line| line.starts_with(&peer.name));
                let expected = [ErrorKind::HostUnreachable, ErrorKind::ConnectionRefused]
                    [usize::from(is_listed)];
                assert_eq!(
                    peer.connect_error(&target),
                    expected,
                    "{command}: {} to {target}",
                    peer.name
                );
                outcomes[usize::from(is_listed)] += 1;
            }
        }
        assert!(outcomes.iter().all(|&count| count > 3), "{outcomes:?}");
    });
}

#[test]
fn the_groups_guide_works_as_written_for_thirty_people() {
    lab::run(&["nft"], || {
        let guide = include_str!("../../../docs/groups.md");
        let internet = Host::new("internet");
        internet.forward();
        let gateway = &attach("gateway", &internet, "203.0.113");
        let [code, books, lab] = &[("code", 10), ("books", 20), ("lab", 30)]
            .map(|(name, network)| attach(name, gateway, &format!("192.168.{network}")));
        follow(guide, "Set up the gateway", &[gateway]);
        follow(guide, "Invite the staff", &[gateway]);
        let names = (1..=20).map(|n| format!("eng{n}")).chain((1..=9).map(|n| format!("fin{n}")));
        let join = |(n, name): (usize, String)| {
            let host = attach(&name, &internet, &format!("172.16.{n}"));
            host.write("/etc/hosts", "203.0.113.2 vpn.example.com\n");
            host.write("invitation.txt", gateway.read(format!("{name}.txt")));
            follow(&guide.replace("laptop# ", &format!("{name}# ")), "Join", &[&host]);
            host
        };
        let everyone: Vec<_> = names.chain(["carol".into()]).enumerate().map(join).collect();
        let (engineers, finance, carol) = (&everyone[..20], &everyone[20..29], &everyone[29]);
        let has_route = |host: &Host| host.sh("ip route get 192.168.30.2").contains("dev vpn");

        for engineer in engineers {
            engineer.assert_opens(code, "192.168.10.2:22");
            assert!(!has_route(engineer));
        }
        for clerk in finance {
            clerk.assert_opens(books, "192.168.20.2:443");
            clerk.assert_prohibited("192.168.20.2:22");
        }
        carol.assert_opens(code, "192.168.10.2:443");
        carol.assert_port_blocked(code, "192.168.10.2:22");
        carol.assert_port_blocked(&engineers[0], "10.7.0.2:22");
        finance[0].assert_port_blocked(books, "192.168.20.2:22");

        let began = Instant::now();
        follow(guide, "Change a policy", &[gateway]);
        for engineer in engineers {
            // The host gets a route before the daemon does, and the profile is stored last.
            eventually("the engineer has the profile", || {
                engineer.read("/etc/pqwg/vpn.profile").contains("192.168.30.")
            });
            assert!(has_route(engineer));
            engineer.assert_opens(lab, "192.168.30.2:22");
        }
        println!("all 20 reach the new network after {:.1?}", began.elapsed());
        assert!(!everyone[20..].iter().any(has_route));

        follow(guide, "Ask who reaches what", &[gateway]);
        for (destination, count) in [("20.2:443/tcp", 9), ("10.2:443/tcp", 21), ("30.2", 20)] {
            let list = gateway.sh(format!("pqwg peer list vpn --reaches 192.168.{destination}"));
            assert_eq!(list.lines().count(), 1 + count, "{list}");
        }

        assert_has(gateway.sh("pqwg peer list vpn | grep carol"), "2099-01-31");
        gateway.sh("pqwg peer set vpn carol --expires 2001-01-31");
        carol.assert_port_blocked(code, "192.168.10.2:443");
        gateway.sh("pqwg group set vpn engineers --routes 192.168.30.0/24");
        engineers[0].assert_port_blocked(code, "192.168.10.2:22");
    });
}

#[test]
fn a_group_s_rules_hold_between_members_that_follow_the_hub() {
    lab::run(&[], || {
        let internet = Host::new("internet");
        internet.forward();
        let hub = &attach("hub", &internet, "203.0.113");
        hub.sh("pqwg init vpn --endpoint 203.0.113.2; pqwg up vpn; pqwg group set vpn servers
                pqwg group set vpn eng --may-reach @servers:22/tcp");
        let [nas, ann] = &[("nas", "servers", 1), ("ann", "eng", 2)].map(|(name, group, n)| {
            let host = attach(name, &internet, &format!("172.16.{n}"));
            host.write("line", hub.sh(format!("pqwg invite vpn {name} --mesh --group {group}")));
            host.sh("pqwg join vpn < line");
            host
        });
        let nas_lets_ann_reach = |rule: &str| {
            eventually(format!("nas has the rule {rule}"), || {
                let mut peers = nas.status("vpn").peers.into_iter();
                let ann = peers.find(|peer| peer.name.as_deref() == Some("ann"));
                ann.is_some_and(|ann| ann.may_reach == [rule.parse().unwrap()])
            });
        };
        nas_lets_ann_reach("10.7.0.2:22/tcp");
        ann.assert_opens(nas, "10.7.0.2:22");
        ann.assert_prohibited("10.7.0.2:80");

        hub.sh("pqwg group set vpn eng --may-reach @servers:80/tcp");
        nas_lets_ann_reach("10.7.0.2:80/tcp");
        ann.assert_opens(nas, "10.7.0.2:80");
        ann.assert_prohibited("10.7.0.2:22");

        hub.sh("pqwg group remove vpn eng");
        nas_lets_ann_reach("none");
        ann.assert_port_blocked(nas, "10.7.0.2:80");
        nas.assert_opens(ann, "10.7.0.3:22");
    });
}
