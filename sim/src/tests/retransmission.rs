//! Rule 7: loss, and healing after worse.

use pqwg_proto::{DropReason, Trouble};

use super::*;

#[test]
fn the_first_two_hellos_are_repeated_and_a_new_one_follows_every_five_seconds() {
    tell(protocols(), |net, protocol| {
        net.intercept_hello(0, 1);
        net.run(secs(300));
        let attempts = net.attempts(0);
        let gaps: BTreeSet<_> = attempts.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(gaps.len() > 1 && gaps.iter().all(|gap| (ms(5000)..=ms(5333)).contains(gap)));
        assert!((secs(84)..secs(90)).contains(attempts.last().unwrap()));

        let repeats = [300, 600, 1000, 1500, 2000, 3000, 4000].map(ms);
        let repeated = if protocol.is_post_quantum() { &attempts[..2] } else { &[] };
        let mut expected: Vec<_> =
            repeated.iter().flat_map(|&at| repeats.map(|it| at + it)).collect();
        expected.extend(&attempts);
        expected.sort();
        let first_pieces: Vec<_> = net.transmissions(0).filter(|(_, it)| it.piece() == 0).collect();
        assert_eq!(first_pieces.iter().map(|&(time, _)| time).collect::<Vec<_>>(), expected);

        let ephemerals: BTreeSet<_> = first_pieces.iter().map(|(_, it)| &it.bytes[8..40]).collect();
        assert_eq!(ephemerals.len(), attempts.len());
    });
}

#[test]
fn giving_up_drops_the_queue_and_erases_the_initiation() {
    tell(both_kinds(), |net, _| {
        net.intercept_hello(0, 1);
        net.run(secs(96));
        assert_eq!(net.drops(0, DropReason::NoSession), 1);
        assert_eq!((net.tables(0).indices, net.tables(0).staged_bytes), (0, 0));
        assert_eq!(net.hosts[0].device.deadline(), None);
        assert_eq!(net.info(0, 1).trouble, Some(Trouble::NoAnswer(net.attempts(0).len() as u32)));

        net.mend();
        assert!(net.ping(0, 1));
        assert_eq!(net.info(0, 1).trouble, None);
    });
}

#[test]
fn each_new_endpoint_is_tried_at_once_but_does_not_put_off_giving_up() {
    tell(both_kinds(), |net, _| {
        net.intercept_hello(0, 1);
        for port in 1..=25 {
            net.run(secs(4));
            net.hosts[1].address.set_port(port);
            net.set_endpoint(0, 1);
        }
        assert_eq!(net.attempts(0).len(), 1 + 88 / 4);
        assert_eq!(net.drops(0, DropReason::NoSession), 1);
        assert_eq!(net.hosts[0].device.deadline(), None);
    });
}

#[test]
fn a_packet_that_comes_after_the_last_hello_gets_hellos_of_its_own() {
    tell(both_kinds(), |net, _| {
        net.intercept_hello(0, 1);
        net.run(ms(89_999));
        let packet = net.send(0, 1);
        net.run(secs(6));
        net.mend();
        net.run(secs(6));
        assert_eq!((net.deliveries(&packet), net.drops(0, DropReason::NoSession)), (1, 1));
    });
}

#[test]
fn a_repeated_hello_gets_the_same_response_at_its_source_without_a_job() {
    tell(suites(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        net.replay(&hello);
        let response = net.sent(1, Kind::Response);
        net.hosts[1].threads = 0;
        net.run(ms(4999));
        net.log.clear();
        net.replay_from(STRANGER, &hello);
        let moved: Vec<_> =
            response.into_iter().map(|it| Datagram { to: STRANGER, ..it }).collect();
        assert_eq!((net.sent(1, Kind::Response), net.tables(1).tasks), (moved, 0));

        net.run(ms(1));
        net.replay(&hello);
        assert_eq!(net.tables(1).tasks, 1);
    });
}

#[test]
fn a_repeat_computed_beside_its_original_gets_the_same_response() {
    tell(suites(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        net.slow_down(1);
        net.replay(&[hello.clone(), hello].concat());
        net.run(ms(100));
        let responses = net.sent(1, Kind::Response);
        let (first, second) = responses.split_at(responses.len() / 2);
        assert_eq!((first, net.tables(1).pending), (second, 1));
    });
}

#[test]
fn any_one_lost_handshake_datagram_is_made_up_for() {
    tell(protocols(), |net, protocol| {
        assert!(net.ping(0, 1));
        let all = net.transmissions(0).chain(net.transmissions(1));
        for victim in 0..all.filter(|(_, it)| !it.is_transport()).count() {
            net.run(secs(200));
            let mut numbers = 0..;
            net.lose = Box::new(move |_| numbers.next() == Some(victim));
            let packet = net.send(0, 1);
            net.run(ms(if protocol.is_post_quantum() { 330 } else { 5363 }));
            assert_eq!(net.deliveries(&packet), 1, "datagram {victim}");
        }
    });
}

#[test]
fn a_handshake_completes_at_a_round_trip_of_two_seconds() {
    tell(protocols(), |net, _| {
        net.path.latency = secs(1);
        let packet = net.send(0, 1);
        net.run(secs(3));
        assert_eq!(net.deliveries(&packet), 1);
        net.run(secs(60));
        assert_eq!((net.handshakes(), net.attempts(0).len()), ([1, 1], 1));
    });
}

#[test]
fn the_tunnel_heals_after_a_partition_of_ten_minutes() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(0, 1));
        net.cut();
        net.chat(secs(600), secs(1));
        net.mend();
        net.run(secs(6));
        assert!(net.ping(0, 1) && net.ping(1, 0));
    });
}

#[test]
fn the_tunnel_heals_after_either_end_is_killed() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(0, 1));
        for (killed, survivor) in [(1, 0), (1, 0), (0, 1)] {
            net.run(secs(20));
            net.restart(killed);
            assert!(!net.ping(survivor, killed));
            net.run(ms(15_400));
            assert!(net.ping(survivor, killed) && net.ping(killed, survivor));
        }
    });
}

#[test]
fn packets_for_a_dead_peer_are_bounded_and_the_newest_are_kept() {
    let net = &mut Network::pair(default_suite());
    net.cut();
    let packets: Vec<_> = (0..1500).map(|_| net.send(0, 1)).collect();
    assert_eq!(net.drops(0, DropReason::QueueFull), 1500 - 1024);
    net.mend();
    net.run(secs(1));
    assert_eq!(net.missing(&packets[1500 - 1024..]), 0);

    net.restart(0);
    let jumbo = [&packets[0][..], &[0; 60_000]].concat();
    (0..100).for_each(|_| net.offer(0, &jumbo));
    assert!((4_000_000..=4 << 20).contains(&net.tables(0).staged_bytes));
}
