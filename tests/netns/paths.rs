//! Fallbacks, relays, and direct paths through NATs.
//!
//! The tests print how long each step took, and assert only that it happens.

pub mod nat;

use std::time::{Duration, Instant};

use pqwg_config::{Problem, Status};

use self::nat::Mesh;
use crate::lab::{self, Host, PATIENCE, Tunnel, assert_has, eventually, wire};

/// With its headers, a ping of this size fills the MTU of 1,420.
const FULL: usize = 1392;

fn endpoint(host: &Host) -> String {
    host.peer("wg0").endpoint.unwrap().to_string()
}

fn drop_input(host: &Host, condition: &str) {
    host.sh(format!(
        "nft 'table inet cut {{ chain in {{ type filter hook prerouting priority -400; {condition} drop; }}; }}'"
    ));
}

fn timed(what: &str, action: impl FnOnce()) {
    let start = Instant::now();
    action();
    println!("{what}: {:.2?}", start.elapsed());
}

fn full_ping(host: &Host, target: &str) {
    assert!(host.try_ping(target, FULL, PATIENCE), "a full-size ping was lost");
}

fn wait_until_direct(mesh: &Mesh) {
    eventually("both are direct", || {
        full_ping(&mesh.alice, "10.7.0.3");
        mesh.paths() == ["udp", "udp"]
    });
}

#[test]
fn without_the_settings_only_the_udp_port_is_open() {
    lab::run(&["ss"], || {
        let Tunnel { server, client: _client, .. } = &Tunnel::connected();
        let ports =
            || server.sh("ss -Hltun | awk '{sub(/.*:/, \"\", $5); print $1, $5}' | sort -u");
        assert_eq!(ports(), "udp 51820");
        server.add_to_interface("WebSocketListen = [::]:80");
        server.sh("pqwg reload wg0");
        assert_eq!(ports(), "tcp 80\nudp 51820");
    });
}

#[test]
fn the_log_names_a_websocket_without_the_path_of_its_url() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.add_to_interface("WebSocketListen = 192.0.2.1:80");
        server.sh("pqwg up wg0");
        client.edit("wg0", "Endpoint = 192.0.2.1:51820", "Fallback = ws://192.0.2.1/unlisted");
        let _daemon = client.spawn("exec pqwg up -f wg0 2> log");
        eventually("the daemon listens", || client.is_running("wg0"));
        client.reach("10.7.0.1");
        eventually("it is logged", || {
            client.read("log").contains("websocket to 192.0.2.1 port 80")
        });
        assert!(!client.read("log").contains("unlisted"));
    });
}

#[test]
fn traffic_moves_to_a_fallback_when_the_endpoint_goes_dead_and_the_log_says_so_once() {
    lab::run(&["nft"], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        client.write("/etc/hosts", "2001:db8::1 spare.example\n");
        client.append("Fallback = spare.example:51820");
        server.sh("pqwg up wg0");
        let _daemon = client.spawn("exec pqwg daemon -f wg0 2> log");
        eventually("the daemon listens", || client.is_running("wg0"));
        client.sh("pqwg setconf wg0 /etc/pqwg/wg0.conf");
        client.sh("ip address add 10.7.0.2/24 dev wg0; ip link set wg0 up");
        client.ping("10.7.0.1");

        drop_input(server, "ip daddr 192.0.2.1");
        timed("traffic resumed", || client.reach("10.7.0.1"));
        client.transfer(server, "10.7.0.1", 1 << 20);
        assert_eq!(endpoint(client), "[2001:db8::1]:51820");
        assert_has(client.sh("pqwg show wg0"), "path: udp\n");
        assert_eq!(client.read("log").matches("path is now udp to [2001:db8::1]:51820").count(), 1);
        // What is saved is still what was configured.
        assert_has(client.sh("pqwg showconf wg0"), "Endpoint = 192.0.2.1:51820");
    });
}

#[test]
fn any_address_of_a_name_will_do_whichever_family_is_broken() {
    lab::run(&["nft"], || {
        for (broken, working) in [("ipv4", "[2001:db8::1]:51820"), ("ipv6", "192.0.2.1:51820")] {
            let tunnel = Tunnel::default();
            let Tunnel { server, client, .. } = &tunnel;
            client.write("/etc/hosts", "192.0.2.1 vpn.example\n2001:db8::1 vpn.example\n");
            client.write("/etc/host.conf", "multi on\n");
            client.edit("wg0", "192.0.2.1", "vpn.example");
            drop_input(server, &format!("meta nfproto {broken} udp dport 51820"));
            tunnel.up();
            timed(&format!("connected without {broken}"), || client.ping("10.7.0.1"));
            assert_eq!(endpoint(client), working);
        }
    });
}

#[test]
fn a_path_that_drops_packets_over_1200_bytes_gives_way_to_the_fallback() {
    lab::run(&["nft"], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        client.append("Fallback = [2001:db8::1]:51820");
        drop_input(server, "ip daddr 192.0.2.1 ip length > 1200");
        tunnel.up();
        full_ping(client, "10.7.0.1");
        assert_eq!(endpoint(client), "[2001:db8::1]:51820");
    });
}

#[test]
fn members_behind_nats_go_direct_without_loss_and_fall_back_when_that_path_dies() {
    lab::run(&["nft"], || {
        let mesh = Mesh::up("");
        timed("direct", || {
            timed("first answer", || full_ping(&mesh.alice, "10.7.0.3"));
            wait_until_direct(&mesh);
        });
        assert!(endpoint(&mesh.alice).starts_with("198.18.2.2:"));
        let relayed = || mesh.hub.status("wg0").peers.iter().map(|it| it.sent_bytes).sum::<u64>();
        let before = relayed();
        mesh.alice.transfer(&mesh.bob, "10.7.0.3", 1 << 20);
        assert!(relayed() - before < 100_000);

        drop_input(&mesh.internet, "ip saddr 198.18.0.0/16 ip daddr 198.18.0.0/16");
        timed("fell back", || mesh.alice.reach("10.7.0.3"));
        assert_eq!(mesh.paths(), ["relay", "relay"]);
        mesh.alice.transfer(&mesh.bob, "10.7.0.3", 1 << 20);
        assert!(relayed() - before > 1 << 20);
    });
}

#[test]
fn members_behind_random_nats_stay_relayed_and_the_hub_sees_nothing_of_their_packets() {
    lab::run(&["nft"], || {
        let mesh = Mesh::up("fully-random");
        let Mesh { hub, alice, bob, .. } = &mesh;
        let (mut outside, mut at_bob) = (hub.capture("internet"), bob.capture("bob-nat"));
        timed("first answer", || full_ping(alice, "10.7.0.3"));
        let (start, secret) = (Instant::now(), b"only for bob".repeat(100));
        let (sender, receiver) = (alice.udp("10.7.0.2:0"), bob.udp("10.7.0.3:7"));
        while start.elapsed() < Duration::from_secs(3) {
            full_ping(alice, "10.7.0.3");
            full_ping(bob, "10.7.0.2");
            sender.send_to(&secret, "10.7.0.3:7").unwrap();
            assert_eq!(receiver.recv(&mut [0; 2000]).unwrap(), secret.len());
            std::thread::sleep(Duration::from_millis(50));
        }
        assert_eq!(mesh.paths(), ["relay", "relay"]);
        assert_has(alice.sh("pqwg show wg0"), "path: relay (no direct path answers");

        let has_secret = |bytes: &[u8]| bytes.windows(24).any(|it| it == &secret[..24]);
        let seen = [outside.take(), at_bob.take()];
        for packets in &seen {
            assert!(packets.iter().map(|it| it.payload.len()).sum::<usize>() > 4 * secret.len());
            assert!(packets.iter().all(|it| !it.is_fragment && !has_secret(&it.payload)));
        }
        // The hub opens what it relays, so its memory would show what its wire cannot.
        if nix::unistd::geteuid().is_root() {
            assert!(memory(bob).iter().any(|region| has_secret(region)));
            assert!(!memory(hub).iter().any(|region| has_secret(region)));
        }
        alice.transfer(bob, "10.7.0.3", 4 << 20);
    });
}

/// The heap and the anonymous mappings of a host's worker.
fn memory(host: &Host) -> Vec<Vec<u8>> {
    use std::os::unix::fs::FileExt;
    let worker = lab::worker_of(host.daemon_pid("wg0"));
    let memory = std::fs::File::open(format!("/proc/{worker}/mem")).unwrap();
    let maps = std::fs::read_to_string(format!("/proc/{worker}/maps")).unwrap();
    let read = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
    };
    maps.lines().filter(|line| line.contains(" rw-p ")).filter_map(read).collect()
}

#[test]
fn members_with_a_link_between_them_use_it_whatever_their_nats() {
    lab::run(&["nft"], || {
        let mesh = Mesh::up("fully-random");
        wire(&mesh.alice, "2001:db8::a/64", &mesh.bob, "2001:db8::b/64");
        wait_until_direct(&mesh);
        assert!(endpoint(&mesh.alice).starts_with("[2001:db8::b]:"));
    });
}

#[test]
fn members_on_one_lan_go_direct_though_each_has_seven_container_bridges() {
    lab::run(&["nft"], || {
        let mesh = Mesh::up("fully-random");
        let Mesh { alice, bob, .. } = &mesh;
        for member in [alice, bob] {
            member.sh("pqwg down wg0
                 for n in 17 18 19 20 21 22 23; do
                     ip link add br$n type veth peer name guest$n
                     ip address add 172.$n.0.1/16 dev br$n
                     ip link set br$n up; ip link set guest$n up
                 done");
        }
        // Bob moves in with Alice, whose machine is the switch. Their links are newer than the bridges.
        bob.sh("ip link delete bob-nat");
        wire(alice, "", bob, "192.168.1.3/24");
        alice.sh("ip address flush dev alice-nat; ip link add lan type bridge
             ip link set alice-nat master lan; ip link set bob master lan
             ip address add 192.168.1.2/24 dev lan; ip link set lan up");
        for member in [alice, bob] {
            member.sh("ip route add default via 192.168.1.1; pqwg up wg0");
            member.reach("10.7.0.1");
        }
        wait_until_direct(&mesh);
        assert!(endpoint(alice).starts_with("192.168.1.3:"));
    });
}

#[test]
fn a_member_with_a_full_tunnel_goes_direct() {
    lab::run(&["nft"], || {
        let mesh = Mesh::up("");
        mesh.alice.edit("wg0", "AllowedIPs = 10.7.0.1\n", "AllowedIPs = 0.0.0.0/0\n");
        mesh.alice.sh("pqwg reload wg0");
        mesh.alice.reach("10.7.0.1");
        wait_until_direct(&mesh);
        assert!(endpoint(&mesh.alice).starts_with("198.18.2.2:"));
    });
}

/// Waits until so many hellos have gone unanswered, one at a time, or until `is_over`.
fn wait_for_silence(client: &Host, peer: usize, hellos: u32, is_over: impl Fn() -> bool) {
    for least in 1..=hellos {
        eventually("one more hello goes unanswered", || {
            let problem = client.status("wg0").peers.swap_remove(peer).problem;
            is_over() || matches!(problem, Some(Problem::NoAnswer(count)) if count >= least)
        });
    }
}

#[test]
fn an_idle_client_leaves_a_random_port_that_has_gone_dead_but_keeps_one_that_was_given() {
    lab::run(&["nft"], || {
        let tunnels = ["", "ListenPort = 51821"].map(|setting| {
            let tunnel = Tunnel::default();
            // Under a full tunnel, a new socket that lacked the mark would reach nobody.
            tunnel.route_everything();
            tunnel.client.add_to_interface(setting);
            tunnel.client.append("PersistentKeepalive = 1");
            tunnel.up();
            tunnel.client.ping("10.7.0.1");
            let port = tunnel.client.status("wg0").listen_port;
            drop_input(&tunnel.server, &format!("udp sport {port}"));
            (tunnel, port)
        });
        let [(random, dead_port), (given, _)] = &tunnels;
        let has_moved = || random.client.status("wg0").listen_port != *dead_port;
        wait_for_silence(&random.client, 0, 3, has_moved);
        eventually("the port moves", has_moved);
        random.server.reach("10.7.0.2");
        // The supervisor has followed: it marks the new sockets, and believes their port.
        random.client.sh("pqwg reload wg0");
        random.client.ping("10.7.0.1");

        wait_for_silence(&given.client, 0, 4, || false);
        assert_eq!(given.client.status("wg0").listen_port, 51821);
    });
}

#[test]
fn members_keep_their_ports_and_their_direct_path_while_the_hub_is_down() {
    lab::run(&["nft"], || {
        let mesh = Mesh::up("");
        let Mesh { hub, alice, .. } = &mesh;
        wait_until_direct(&mesh);
        let Status { listen_port, peers, .. } = alice.status("wg0");
        hub.kill_daemon("wg0");
        alice.try_ping("10.7.0.1", 56, Duration::from_millis(1));
        let place = peers.iter().position(|it| it.name.as_deref() == Some("hub")).unwrap();
        wait_for_silence(alice, place, 4, || false);
        assert_eq!(alice.status("wg0").listen_port, listen_port);
        full_ping(alice, "10.7.0.3");
    });
}

#[test]
fn a_member_whose_udp_is_blocked_is_relayed_through_a_websocket_to_the_hub() {
    lab::run(&["nft"], || {
        let mesh = Mesh::up("");
        let Mesh { internet, hub, alice, bob, .. } = &mesh;
        hub.add_to_interface("WebSocketListen = 203.0.113.2:80");
        alice.append("Fallback = ws://203.0.113.2/");
        hub.sh("pqwg reload wg0");
        alice.sh("pqwg reload wg0");
        drop_input(internet, "iifname alice-nat meta l4proto udp");
        alice.reach("10.7.0.3");
        eventually("the hub has followed", || {
            alice.reach("10.7.0.3");
            hub.peer("wg0").path.unwrap() == "websocket"
        });
        alice.transfer(bob, "10.7.0.3", 1 << 20);
        bob.transfer(alice, "10.7.0.2", 1 << 20);
        assert_eq!(mesh.paths(), ["relay", "relay"]);
    });
}

#[test]
fn a_mistake_in_via_or_relay_is_named() {
    lab::run(&["nft"], || {
        let Mesh { hub, alice, bob, .. } = &Mesh::up("fully-random");
        hub.edit("wg0", "Relay = true", "Relay = false");
        hub.sh("pqwg reload wg0");
        eventually("alice learns why", || {
            alice.sh("pqwg show wg0").contains("set Relay = true for it there")
        });
        alice.assert_blocked(bob, "10.7.0.3");
        hub.edit("wg0", "Relay = false", "Relay = true");
        hub.sh("pqwg reload wg0");
        alice.reach("10.7.0.3");

        for name in ["hubb", "bob"] {
            alice.edit("wg0", "Via = hub", &format!("Via = {name}"));
            assert_has(
                alice.fails("pqwg reload wg0"),
                format!("no other post-quantum peer: {name}"),
            );
            alice.edit("wg0", &format!("Via = {name}"), "Via = hub");
        }
        let hub_id = alice.status("wg0").peers[1].fingerprint;
        assert_has(alice.fails(format!("pqwg set wg0 peer {hub_id} remove")), "has a Via");
        let nine = ["192.0.2.1:1"; 9].join(",");
        assert_has(
            alice.fails(format!("pqwg set wg0 peer {hub_id} fallback {nine}")),
            "more than 8",
        );
        alice.ping("10.7.0.3");
    });
}
