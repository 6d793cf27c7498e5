//! Goodbye, and probes on silence.

use super::*;
use crate::datagram::{ECHO_LEN, PROBE_LEN};

/// Pings every 100 ms, and returns how long it took for one to arrive.
fn time_to_recover(net: &mut Network, from: HostId) -> Duration {
    let start = net.time;
    assert!((0..300).any(|_| net.ping(from, 1 - from)));
    net.time - start
}

fn connected() -> Network {
    let mut net = Network::pair(default_suite());
    assert!(net.ping(0, 1) && net.ping(1, 0) && net.ping(0, 1) && net.ping(1, 0));
    net
}

#[test]
fn after_a_clean_restart_of_either_end_the_next_packet_arrives() {
    for host in [0, 1] {
        let net = &mut connected();
        net.stop(host);
        net.restart(host);
        net.run(ms(20));
        assert_eq!(net.info(1 - host, host).session_age, None);
        assert!(net.ping(1 - host, host));
    }
}

#[test]
fn a_connections_end_is_reported_once_at_a_goodbye_or_after_silence_and_never_at_a_rekey() {
    let ends = |net: &Network| {
        net.log
            .iter()
            .filter(|(_, host, event)| *host == 0 && *event == crate::Event::Disconnected)
            .count()
    };
    let net = &mut connected();
    for _ in 0..60 {
        net.run(ms(5000));
        assert!(net.ping(0, 1) && net.ping(1, 0));
    }
    assert!(ends(net) == 0 && net.info(0, 1).handshakes > 2);
    net.run(ms(400_000));
    let info = net.info(0, 1);
    assert!(ends(net) == 1 && !info.has_said_goodbye);
    assert!((ms(385_000)..ms(401_000)).contains(&info.silence));

    assert!(net.ping(0, 1) && net.ping(1, 0));
    net.stop(1);
    net.run(ms(20));
    assert!(ends(net) == 2 && net.info(0, 1).has_said_goodbye);
    net.run(ms(400_000));
    assert_eq!(ends(net), 2);
}

#[test]
fn after_a_crash_three_probes_lead_to_a_handshake() {
    let net = &mut connected();
    net.restart(1);
    assert_eq!(time_to_recover(net, 0), ms(3100));
    assert_eq!(net.times_sent(0, PROBE_LEN).len(), 3);
}

#[test]
fn a_goodbye_leaves_its_receiver_silent_even_if_data_comes_after_it() {
    let net = &mut connected();
    net.cut();
    net.send(0, 1);
    let late = net.send(1, 0);
    net.stop(1);
    net.replay(&[Kind::Note, Kind::Data].map(|kind| net.sent(1, kind).pop().unwrap()));
    assert_eq!(net.deliveries(&late), 1);
    net.log.clear();
    net.run(secs(600));
    assert_eq!(net.transmissions(0).count(), 0);
}

#[test]
fn a_goodbye_reaches_both_sessions_of_crossed_handshakes() {
    let net = &mut Network::pair(default_suite());
    assert_eq!((net.chat(secs(1), ms(500)), net.handshakes()), (0, [2, 2]));
    net.stop(1);
    net.restart(1);
    net.run(ms(20));
    assert!(net.ping(0, 1));
}

#[test]
fn one_way_traffic_is_probed_but_starts_no_handshake_and_delays_no_keepalive() {
    let net = &mut connected();
    net.log.clear();
    let start = net.time;
    assert!((0..600).all(|_| net.ping(0, 1)));
    assert!((20..30).contains(&net.times_sent(1, ECHO_LEN).len()));
    assert_eq!((net.times_sent(1, 32)[0] - start, net.handshakes()), (ms(10_010), [1, 1]));
}

#[test]
fn the_keepalive_after_an_echo_tells_the_peer_of_a_new_nat_mapping() {
    let net = &mut connected();
    assert!(net.ping(0, 1));
    net.hosts[0].address.set_port(7);
    net.run(secs(3));
    assert_eq!(net.info(1, 0).endpoint, Some(net.hosts[0].address));
}

#[test]
fn a_slow_path_is_not_taken_for_a_dead_one() {
    let net = &mut Network::pair(default_suite());
    net.path.latency = secs(1);
    for _ in 0..100 {
        net.send(0, 1);
        net.run(secs(1));
    }
    assert_eq!(net.handshakes(), [1, 1]);
}

#[test]
fn after_a_change_of_network_traffic_resumes_at_once_and_an_idle_tunnel_stays_silent() {
    let roam = |net: &mut Network, last_byte: u8| {
        net.hosts[0].address.set_ip([198, 51, 100, last_byte].into());
        let (now, peer) = (net.now(0), net.info(0, 1).key.fingerprint());
        net.hosts[0].device.show_new_address(now, peer);
        net.poll(0);
        net.run(ms(100));
    };
    tell(both_kinds(), |net, _| {
        roam(net, 1);
        assert_eq!(net.transmissions(0).count(), 0);

        net.cut();
        let waiting = net.send(0, 1);
        net.run(secs(16));
        net.mend();
        roam(net, 2);
        assert_eq!(net.deliveries(&waiting), 1);

        net.run(secs(1));
        roam(net, 3);
        assert!(net.ping(1, 0));
    });
}

#[test]
fn echoes_do_not_hide_that_nothing_else_comes() {
    let net = &mut connected();
    let peer = net.hosts[1].address;
    net.lose = Box::new(move |datagram| {
        datagram.from == peer && matches!(datagram.kind(), Kind::Data | Kind::Keepalive)
    });
    for _ in 0..16 {
        net.send(0, 1);
        net.run(secs(1));
    }
    assert!(net.info(0, 1).echoes > 2);
    assert_eq!(net.handshakes(), [2, 2]);
}

#[test]
fn a_persistent_keepalive_finds_a_dead_path_and_moves_to_one_that_works() {
    let net = &mut Network::pair(default_suite());
    let (first, second) = (net.hosts[1].address, SocketAddr::from(([198, 51, 100, 1], 53)));
    net.hosts[1].second_address = Some(second);
    net.set_paths(0, 1, &[first, second].map(pqwg_proto::Path::udp), None);
    net.configure(0, 1, |settings| settings.persistent_keepalive = 25);
    net.run(secs(10));
    net.lose = Box::new(move |datagram| datagram.to == first || datagram.from == first);
    net.run(secs(20));
    assert!(net.ping(1, 0));
}

#[test]
fn a_radio_that_is_slow_to_wake_for_a_keepalive_costs_no_handshake() {
    let net = &mut connected();
    net.configure(0, 1, |settings| settings.persistent_keepalive = 25);
    net.run(secs(1));
    net.path.latency = secs(1);
    net.run(secs(100));
    assert_eq!((net.info(0, 1).echoes, net.handshakes()), (4, [1, 1]));
}
