//! Rules P1 to P3 and P7: several addresses, WebSockets, and dead peers.

use std::net::SocketAddr;
use std::time::Duration;

use pqwg_proto::{Detour, Path, PathKind, Protocol};

use super::{both_kinds, default_suite, suites, tell};
use crate::{Datagram, Event, Kind, Network, ms, secs};

fn dead(number: u8) -> SocketAddr {
    ([203, 0, 113, number], 1).into()
}

impl Network {
    /// Makes host 1 a server with a second address, which it returns after the first.
    fn serve_twice(&mut self) -> [SocketAddr; 2] {
        let addresses = [self.hosts[1].address, ([198, 51, 100, 2], 53).into()];
        self.hosts[1].second_address = Some(addresses[1]);
        self.set_paths(0, 1, &addresses.map(Path::udp), None);
        self.set_paths(1, 0, &[], None);
        addresses
    }

    /// Host 0 is a client with a WebSocket to fall back on.
    fn with_websocket() -> Self {
        let mut net = Self::pair(default_suite());
        net.set_paths(0, 1, &[Path::udp(net.hosts[1].address), Self::websocket_to(1)], None);
        net.set_paths(1, 0, &[], None);
        net
    }

    fn block_udp(&mut self) {
        self.lose = Box::new(|datagram| !datagram.is_websocket());
    }

    fn kinds(&self) -> [Option<PathKind>; 2] {
        [self.info(0, 1).path, self.info(1, 0).path]
    }

    /// Pings until there is an answer, and returns how long that took.
    fn time_to_answer(&mut self) -> Duration {
        let start = self.time;
        while !(self.ping(0, 1) && self.ping(1, 0)) {
            assert!(self.time < start + secs(200), "no answer");
        }
        self.time - start
    }

    /// When host 0 began each round of probes by UDP.
    fn probing_rounds(&self) -> Vec<u64> {
        let is_probe =
            |it: &Datagram| it.is_transport() && !it.is_websocket() && it.bytes.len() == 1232;
        let probes = self.transmissions(0).filter(|(_, it)| is_probe(it));
        let mut times: Vec<_> = probes.map(|(time, _)| time.as_secs()).collect();
        times.dedup_by(|later, first| *later - *first < 2);
        times
    }

    fn bytes_sent(&self, host: usize) -> usize {
        // With IPv6 and UDP headers.
        self.transmissions(host).map(|(_, datagram)| datagram.bytes.len() + 48).sum()
    }
}

#[test]
fn a_hello_takes_one_more_path_each_second_and_the_first_answer_wins() {
    tell(both_kinds(), |net, _| {
        let addresses = [dead(1), dead(2), net.hosts[1].address, dead(3)];
        net.set_paths(0, 1, &addresses.map(Path::udp), None);
        let packet = net.send(0, 1);
        net.run(secs(10));
        let first_sent =
            |to| net.transmissions(0).find(|(_, it)| it.to == to).map(|(time, _)| time);
        assert_eq!(addresses.map(first_sent), [Some(secs(0)), Some(secs(1)), Some(secs(2)), None]);
        assert_eq!((net.deliveries(&packet), net.info(0, 1).endpoint), (1, Some(addresses[2])));
    });
}

#[test]
fn the_last_of_many_paths_is_reached_also_if_the_first_only_loses_answers() {
    tell(both_kinds(), |net, _| {
        let [first, second] = net.serve_twice();
        let addresses = [first].into_iter().chain((1..8).map(dead)).chain([second]);
        net.set_paths(0, 1, &addresses.map(Path::udp).collect::<Vec<_>>(), None);
        net.lose = Box::new(move |datagram| datagram.from == first);
        assert!(net.time_to_answer() < secs(30));
        assert_eq!(net.info(0, 1).endpoint, Some(second));
    });
}

#[test]
fn a_dead_address_is_left_within_four_seconds_and_the_session_carries_on() {
    let mut net = Network::pair(default_suite());
    let [first, second] = net.serve_twice();
    assert_eq!(net.chat(secs(5), secs(1)), 0);
    // No new session can come to the rescue.
    net.lose = Box::new(move |it| it.to == first || it.from == first || !it.is_transport());
    assert!(net.time_to_answer() < secs(4));
    assert_eq!((net.info(0, 1).endpoint, net.handshakes()), (Some(second), [1, 1]));
}

#[test]
fn with_udp_blocked_a_websocket_connects_and_is_left_without_loss_when_udp_opens() {
    let mut net = Network::with_websocket();
    net.block_udp();
    assert!(net.time_to_answer() < ms(1500));
    assert_eq!(net.chat(secs(60), ms(100)), 0);
    assert_eq!(net.kinds(), [Some(PathKind::WebSocket); 2]);
    let detours = [net.info(0, 1).detour, net.info(1, 0).detour];
    assert_eq!(detours, [Some(Detour::NoAnswer), Some(Detour::PeersChoice)]);
    assert_eq!(net.hosts[0].device.websockets_in_use().len(), 1);

    net.mend();
    assert_eq!(net.chat(secs(10), ms(5)), 0);
    assert_eq!((net.kinds(), net.info(0, 1).detour), ([Some(PathKind::Udp); 2], None));
    assert!(net.hosts[0].device.websockets_in_use().is_empty());
    let changes =
        |host| net.log.iter().filter(|it| (it.1, &it.2) == (host, &Event::PathChanged)).count();
    assert_eq!([changes(0), changes(1)], [2, 2]);
}

#[test]
fn udp_that_loses_handshake_sized_datagrams_is_neither_used_nor_returned_to() {
    let mut net = Network::with_websocket();
    net.lose = Box::new(|datagram| !datagram.is_websocket() && datagram.bytes.len() > 1172);
    assert!(net.time_to_answer() < ms(1500));
    assert_eq!(net.chat(secs(300), secs(1)), 0);
    assert_eq!(net.kinds(), [Some(PathKind::WebSocket); 2]);
    let packet = net.send_sized(0, 1, 1420);
    net.run(secs(1));
    assert_eq!(net.deliveries(&packet), 1);
}

#[test]
fn a_path_that_becomes_that_narrow_in_the_middle_of_a_session_is_left() {
    let mut net = Network::with_websocket();
    net.time_to_answer();
    net.lose = Box::new(|datagram| !datagram.is_websocket() && datagram.bytes.len() > 1172);
    // Small packets still pass, so neither end sees silence.
    let mut lost_in = |seconds| {
        let mut packets = Vec::new();
        for _ in 0..10 * seconds {
            packets.extend([(0, 1), (1, 0)].map(|(from, to)| net.send(from, to)));
            packets.extend([(0, 1), (1, 0)].map(|(from, to)| net.send_sized(from, to, 1420)));
            packets.push(net.send_sized(0, 1, 1200));
            net.run(ms(100));
        }
        net.missing(&packets)
    };
    assert!(lost_in(10) > 0);
    assert_eq!((lost_in(30), net.kinds()), (0, [Some(PathKind::WebSocket); 2]));
}

#[test]
fn better_paths_are_probed_less_and_less_often_and_only_while_data_flows() {
    let mut net = Network::with_websocket();
    net.block_udp();
    net.chat(secs(540), ms(250));
    let rounds = net.probing_rounds();
    let gaps: Vec<_> = rounds.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!(gaps, [&[10; 12][..], &[20, 40, 80, 120, 120]].concat());
    net.run(secs(600));
    assert_eq!((net.probing_rounds(), net.hosts[0].device.deadline()), (rounds, None));
}

#[test]
fn a_path_that_keeps_failing_is_tried_less_often_until_it_has_worked_for_a_minute() {
    let mut net = Network::with_websocket();
    let mut time_to_return = |working: Duration| {
        net.chat(working, ms(500));
        net.block_udp();
        net.time_to_answer();
        net.mend();
        let start = net.time;
        while net.kinds()[0] != Some(PathKind::Udp) {
            net.ping(0, 1);
        }
        (net.time - start).as_secs_f64().round() as u64
    };
    assert_eq!([5, 5, 5, 5, 70].map(secs).map(&mut time_to_return), [10, 20, 120, 120, 10]);
}

#[test]
fn a_client_whose_packets_are_lost_moves_though_the_servers_still_come() {
    let mut net = Network::with_websocket();
    assert!(net.time_to_answer() < secs(1));
    let server = net.hosts[1].address;
    net.lose = Box::new(move |datagram| datagram.to == server);
    net.chat(secs(7), ms(5));
    assert_eq!(net.chat(secs(60), ms(50)), 0);
}

#[test]
fn a_closed_websocket_is_dialled_again_so_that_the_server_can_speak_first() {
    let mut net = Network::with_websocket();
    net.block_udp();
    net.time_to_answer();
    net.run(secs(20));
    net.close_websockets(1);
    assert_eq!(net.info(1, 0).path, None);
    assert!(net.ping(1, 0));
}

#[test]
fn a_path_that_leaves_the_config_is_left_and_others_that_come_and_go_disturb_nothing() {
    let mut net = Network::pair(default_suite());
    let [first, second] = net.serve_twice();
    assert!(net.ping(0, 1));
    let server = net.info(0, 1).key.fingerprint();
    for (addresses, expected) in [([dead(1), first], first), ([second, dead(1)], second)] {
        let now = net.now(0);
        net.hosts[0].device.set_paths(now, server, &addresses.map(Path::udp));
        assert!(net.ping(0, 1));
        assert_eq!(net.info(0, 1).endpoint, Some(expected));
    }
}

fn keep_alive_a_dead_peer(net: &mut Network, keepalive: u16) {
    net.cut();
    net.configure(0, 1, |settings| settings.persistent_keepalive = keepalive);
}

#[test]
fn a_dead_keepalive_peer_costs_under_ten_megabytes_a_day() {
    let is_small =
        |it: &Protocol| matches!(it, Protocol::PostQuantum(it) if it.public_key_len() < 9000);
    for protocol in suites().filter(is_small) {
        // A whole day takes long, so only the default suite gets one.
        let hours = if protocol == default_suite() { 24 } else { 2 };
        let mut net = Network::pair(protocol);
        net.set_paths(0, 1, &[dead(1), dead(2)].map(Path::udp), None);
        keep_alive_a_dead_peer(&mut net, 5);
        net.run(secs(100));
        let first = net.bytes_sent(0);
        net.run(secs(hours * 3600));
        let per_day = first + (net.bytes_sent(0) - first) * (24 / hours) as usize;
        println!("{protocol}: {per_day} bytes a day");
        assert!((3_000_000..10_000_000).contains(&per_day), "{protocol}: {per_day}");
    }
}

#[test]
fn a_resting_peer_gets_one_hello_per_keepalive_and_at_most_one_in_thirty_seconds() {
    for (keepalive, interval) in [(1, 30), (25, 30), (100, 100)] {
        let mut net = Network::pair(default_suite());
        net.set_paths(0, 1, &[dead(1), net.hosts[1].address].map(Path::udp), None);
        keep_alive_a_dead_peer(&mut net, keepalive);
        net.run(secs(100));
        net.log.clear();
        net.run(secs(1000));
        let attempts = net.attempts(0);
        assert_eq!(net.sent(0, Kind::Hello).len(), 2 * attempts.len());
        assert!(
            attempts.len() >= 9
                && attempts.windows(2).all(|it| (it[1] - it[0]).as_secs() == interval)
        );

        // Its paths take turns.
        net.mend();
        net.run(secs(2 * interval + 2));
        assert_eq!(net.handshakes(), [1, 1]);
    }
}

#[test]
fn a_packet_a_probe_a_new_endpoint_or_a_change_of_network_ends_the_rest() {
    let wakers: [fn(&mut Network); 5] = [
        |net| _ = net.send(0, 1),
        |net| net.probe(0, 1),
        |net| {
            net.hosts[1].address = dead(1);
            net.set_endpoint(0, 1);
        },
        |net| {
            let (now, peer) = (net.now(0), net.info(0, 1).key.fingerprint());
            net.hosts[0].device.set_paths(now, peer, &[Path::udp(dead(2))]);
        },
        |net| net.hosts[0].device.network_changed(|_| true),
    ];
    for wake in wakers {
        // While its one hello is open, and between two.
        for wait in [1, 10] {
            let mut net = Network::pair(default_suite());
            keep_alive_a_dead_peer(&mut net, 25);
            net.run(secs(130));
            net.run_until(*net.attempts(0).last().unwrap() + secs(31 + wait));
            net.mend();
            wake(&mut net);
            net.poll(0);
            net.run(ms(100));
            assert_eq!(net.handshakes(), [1, 1]);
        }
    }
}
