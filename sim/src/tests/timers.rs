//! Rule 11: WireGuard's timers, and `RekeyAfter`.

use pqwg_proto::{DropReason, RekeyAfter};

use super::*;

fn set_period(net: &mut Network, host: HostId, seconds: u16) {
    let period = RekeyAfter::from_secs(seconds).unwrap();
    net.configure(host, 1 - host, |settings| settings.rekey_after = period);
}

fn whole_seconds(times: Vec<Duration>) -> Vec<u64> {
    times.iter().map(Duration::as_secs).collect()
}

#[test]
fn two_rekeys_lose_no_packet() {
    tell(protocols(), |net, _| {
        assert!(net.ping(0, 1));
        assert_eq!(net.chat(secs(250), ms(500)), 0);
        assert_eq!(whole_seconds(net.attempts(0)), [0, 120, 240]);
        assert_eq!((net.attempts(1).len(), net.handshakes()), (0, [3, 3]));
    });
}

#[test]
fn packets_in_flight_during_a_rekey_arrive() {
    tell(both_kinds(), |net, _| {
        net.path = crate::Quality { latency: ms(100), jitter: ms(100), ..net.path };
        for _ in 0..3 {
            assert_eq!(net.chat(secs(2), ms(10)), 0);
            net.run(secs(118));
        }
        assert!(net.handshakes() >= [3, 3]);
    });
}

#[test]
fn traffic_in_one_direction_keeps_the_session_fresh() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(0, 1));
        for (from, to) in [(1, 0), (0, 1)] {
            for _ in 0..400 {
                assert!(net.ping(from, to));
                net.run(ms(900));
            }
        }
        assert_eq!((net.attempts(0).len(), net.attempts(1).len()), (7, 0));
    });
}

#[test]
fn ends_that_start_together_then_rekey_once_a_period() {
    for protocol in both_kinds() {
        for lead in [0, 5, 10, 15, 25] {
            let net = &mut Network::pair(protocol);
            net.send(0, 1);
            net.run(ms(lead));
            assert_eq!(net.chat(secs(620), secs(1)), 0);
            let hellos = [net.attempts(0), net.attempts(1)].concat();
            assert_eq!(hellos.iter().filter(|&&at| at > secs(1)).count(), 5, "{hellos:?}");
        }
    }
}

#[test]
fn a_session_stops_receiving_at_180_seconds() {
    tell(protocols(), |net, _| {
        assert!(net.ping(0, 1));
        net.cut();
        let held = [(); 2].map(|()| (net.send(0, 1), net.sent(0, Kind::Data).pop().unwrap()));
        // The control plane does not run, so the data plane must see to it alone.
        for ((packet, datagram), (age, deliveries)) in held.iter().zip([(179_999, 1), (180_000, 0)])
        {
            net.time = ms(10 + age);
            net.inject(datagram);
            assert_eq!(net.deliveries(packet), deliveries);
        }
        assert_eq!((net.drops(1, DropReason::Expired), net.info(1, 0).session_age), (1, None));
    });
}

#[test]
fn a_packet_sent_just_before_expiry_over_a_slow_path_arrives() {
    for protocol in both_kinds() {
        for (from, time) in
            [0, 1].into_iter().flat_map(|it| [175_400, 175_900, 179_800].map(|at| (it, at)))
        {
            let net = &mut Network::pair(protocol);
            net.path.latency = ms(500);
            net.send(0, 1);
            net.run_until(ms(time));
            let packet = net.send(from, 1 - from);
            net.run(secs(2));
            assert_eq!(net.deliveries(&packet), 1, "from {from} at {time} ms");
        }
    }
}

#[test]
fn after_a_suspend_the_first_packet_starts_a_handshake_and_no_old_key_is_used() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(0, 1) && net.ping(1, 0));
        net.log.clear();
        net.time += secs(600);
        assert!(net.ping(0, 1));
        assert_eq!(net.transmissions(0).next().unwrap().1.kind(), Kind::Hello);
        assert_eq!(net.drops(1, DropReason::UnknownIndex) + net.drops(1, DropReason::Expired), 0);
    });
}

#[test]
fn after_a_suspend_in_the_middle_of_a_handshake_the_first_packet_starts_another() {
    tell(both_kinds(), |net, _| {
        net.intercept_hello(0, 1);
        net.mend();
        net.time += secs(600);
        assert!(net.ping(0, 1));
    });
}

#[test]
fn the_no_reply_timer_runs_from_the_first_unanswered_packet() {
    tell_without_notes(|net, _| {
        assert!(net.ping(0, 1));
        net.run_until(secs(60));
        assert!(net.ping(0, 1));
        net.run_until(secs(80));
        assert_eq!(net.attempts(0).len(), 1);

        net.cut();
        net.chat(secs(16), secs(1));
        assert_eq!(whole_seconds(net.attempts(0)), [0, 95]);
    });
}

#[test]
fn an_idle_tunnel_sends_one_keepalive_and_goes_silent() {
    tell_without_notes(|net, _| {
        assert!(net.ping(0, 1));
        net.log.clear();
        let mut wakings = 0;
        while net.step(secs(3600)) {
            wakings += 1;
        }
        let sent = net.transmissions(0).chain(net.transmissions(1));
        let sent: Vec<_> = sent.map(|(time, it)| (time, it.kind())).collect();
        assert_eq!(sent, [(ms(10_030), Kind::Keepalive)]);
        assert!(wakings <= 6, "{wakings}");
        assert!(net.hosts.iter().all(|host| host.device.deadline().is_none()));
        assert_eq!(net.tables(0).indices + net.tables(1).indices, 0);
    });
}

#[test]
fn a_persistent_keepalive_connects_unasked_and_gets_no_answer() {
    tell_without_notes(|net, _| {
        net.configure(0, 1, |settings| settings.persistent_keepalive = 25);
        net.run(secs(130));
        let keepalives = net.transmissions(0).filter(|(_, it)| it.kind() == Kind::Keepalive);
        let times = keepalives.map(|(time, _)| time).collect();
        assert_eq!(whole_seconds(times), [0, 25, 50, 75, 100, 125, 125]);
        assert_eq!((net.sent(1, Kind::Keepalive).len(), net.handshakes()), (0, [2, 2]));
    });
}

#[test]
fn the_latest_handshake_is_unset_before_one_and_unix_time_after() {
    tell(both_kinds(), |net, _| {
        assert_eq!(net.info(0, 1).latest_handshake, None);
        assert!(net.ping(0, 1));
        assert_eq!(net.info(0, 1).latest_handshake, Some(net.hosts[0].epoch + ms(20)));
        assert_eq!(net.info(1, 0).latest_handshake, Some(net.hosts[1].epoch + ms(30)));
    });
}

#[test]
fn rekey_after_sets_the_period_and_expiry_follows_a_minute_later() {
    assert_eq!([29, 601].map(RekeyAfter::from_secs), [None; 2]);
    for period in [30, 600] {
        tell(both_kinds(), |net, _| {
            (0..2).for_each(|host| set_period(net, host, period));
            let period = u64::from(period);
            assert!(net.ping(0, 1));
            assert_eq!(net.chat(secs(period + 1), secs(1)), 0);
            assert_eq!(whole_seconds(net.attempts(0)), [0, period]);

            net.run_until(secs(2 * period + 59));
            assert_eq!((net.tables(0).indices, net.tables(1).indices), (1, 1));
            net.run(secs(2));
            assert_eq!((net.tables(0).indices, net.tables(1).indices), (0, 0));
        });
    }
}

#[test]
fn without_offers_the_shorter_period_takes_over_if_traffic_goes_both_ways() {
    tell_without_notes(|net, _| {
        set_period(net, 0, 600);
        set_period(net, 1, 30);
        assert!(net.ping(0, 1));
        assert_eq!(net.chat(secs(150), secs(1)), 0);
        assert_eq!(whole_seconds(net.attempts(1)), [85, 116, 147]);
    });
}

#[test]
fn without_offers_and_with_unequal_periods_a_pause_can_cost_the_longer_side_fifteen_seconds() {
    tell_without_notes(|net, _| {
        set_period(net, 0, 600);
        assert!(net.ping(0, 1));
        net.run(secs(200));
        assert!(!net.ping(0, 1));
        net.run(ms(15_400));
        assert!(net.ping(0, 1));
    });
}

#[test]
fn ends_with_unequal_periods_agree_on_the_shorter_and_lose_nothing_after_any_pause() {
    for periods in [[600, 30], [30, 600]] {
        let net = &mut Network::pair(default_suite());
        (0..2).for_each(|host| set_period(net, host, periods[host]));
        assert!(net.ping(0, 1));
        assert_eq!(net.chat(secs(100), secs(1)), 0);
        assert_eq!((net.attempts(0).len(), net.attempts(1).len()), (4, 0));
        for (pause, from) in (20..200).step_by(7).zip([0, 1, 1].into_iter().cycle()) {
            net.run(secs(pause));
            assert!(net.ping(from, 1 - from), "after {pause} s");
        }
    }
}

#[test]
fn a_period_that_is_shortened_reaches_the_peer_within_the_session() {
    let net = &mut Network::pair(default_suite());
    assert!(net.ping(0, 1));
    set_period(net, 1, 30);
    net.run(secs(100));
    assert!(net.ping(0, 1));
}

#[test]
fn the_last_packet_of_a_talk_earns_one_probe_and_then_the_tunnel_goes_silent() {
    let net = &mut Network::pair(default_suite());
    assert!(net.ping(0, 1) && net.ping(0, 1));
    net.log.clear();
    net.run(secs(3600));
    let sent = |host| net.transmissions(host).map(|(at, it)| (at.as_secs(), it.kind())).collect();
    let sent: [Vec<_>; 2] = [0, 1].map(sent);
    assert_eq!(sent[0], [(2, Kind::Note), (2, Kind::Keepalive)]);
    assert_eq!(sent[1], [(2, Kind::Note), (10, Kind::Keepalive)]);
    assert!(net.hosts.iter().all(|host| host.device.deadline().is_none()));
}
