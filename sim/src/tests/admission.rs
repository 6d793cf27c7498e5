//! Rules 1 and 2: cheap checks, load, and reassembly.

use pqwg_proto::{Arrival, DropReason};

use super::*;
use crate::repair_mac1;

/// Stops host 1's threads, and leaves a hello waiting for them until that counts as load.
fn overload(net: &mut Network, hello: &[Datagram]) {
    net.hosts[1].threads = 0;
    net.replay_from(STRANGER, hello);
    net.run(ms(21));
    assert_eq!(net.tables(1).tasks, 1);
}

/// The hello as it is sent again once a cookie has come.
fn with_cookie(net: &mut Network, hello: &[Datagram]) -> Vec<Datagram> {
    net.replay(hello);
    let replies = net.sent(1, Kind::Cookie);
    assert_eq!(replies.len(), hello.len());
    net.replay(&replies[replies.len() - 1..]);
    net.log.clear();
    while net.sent(0, Kind::Hello).is_empty() {
        assert!(net.step(secs(6)));
    }
    net.sent(0, Kind::Hello)
}

pub(super) fn in_pieces() -> impl Iterator<Item = Protocol> {
    Suite::available().filter(|suite| suite.init_hello_sizes().len() > 1).map(Protocol::PostQuantum)
}

#[test]
fn a_wrong_length_or_mac1_costs_no_memory_and_gets_no_reply() {
    tell(protocols(), |net, protocol| {
        let recipient = net.hosts[1].public_key(protocol).fingerprint();
        let hello = net.intercept_hello(0, 1);
        for piece in &hello {
            for len in [piece.bytes.len() - 1, piece.bytes.len() + 1] {
                let mut resized = piece.clone();
                resized.bytes.resize(len, 0);
                repair_mac1(&mut resized.bytes, recipient);
                net.inject(&resized);
            }
            let mut misdirected = piece.clone();
            repair_mac1(&mut misdirected.bytes, net.hosts[0].public_key(protocol).fingerprint());
            net.inject(&misdirected);
        }
        assert_eq!(net.tables(1).inbox, 0);
        assert_eq!(net.drops(1, DropReason::Malformed), 2 * hello.len() as u64);
        assert_eq!(net.drops(1, DropReason::WrongKey), hello.len() as u64);
        net.run(secs(1));
        assert_eq!(net.transmissions(1).count(), 0);
    });
}

#[test]
fn a_reply_to_no_live_index_costs_no_memory() {
    tell(protocols(), |net, _| {
        assert!(net.ping(0, 1));
        let replies = [net.sent(1, Kind::Response), net.sent(0, Kind::Conf)].concat();
        replies.iter().for_each(|reply| net.inject(reply));
        assert_eq!(net.tables(0).inbox + net.tables(1).inbox, 0);
        let unknown = [0, 1].map(|host| net.drops(host, DropReason::UnknownIndex));
        assert_eq!(unknown.iter().sum::<u64>(), replies.len() as u64);
        assert_eq!(net.handshakes(), [1, 1]);
    });
}

#[test]
fn under_load_a_hello_needs_a_cookie_for_its_address_and_port() {
    tell(protocols(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        overload(net, &hello);
        let stamped = with_cookie(net, &hello);
        assert_eq!((net.tables(1).tasks, net.tables(1).partial_messages), (1, 0));

        let home = net.hosts[0].address;
        net.replay_from((home.ip(), home.port() + 1).into(), &stamped);
        net.replay_from((STRANGER.ip(), home.port()).into(), &stamped);
        assert_eq!((net.tables(1).tasks, net.sent(1, Kind::Cookie).len()), (1, 2 * hello.len()));

        net.replay(&stamped);
        assert_eq!(net.tables(1).tasks, 2);
    });
}

#[test]
fn under_load_a_source_is_held_to_its_rate() {
    tell(protocols(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        overload(net, &hello);
        let stamped = with_cookie(net, &hello);
        (0..20).for_each(|_| net.replay(&stamped));
        assert_eq!(net.tables(1).tasks, 1 + 5);
        assert_eq!(net.drops(1, DropReason::RateLimited), 15 * hello.len() as u64);
        assert_eq!(net.transmissions(1).count(), 0);
    });
}

#[test]
fn a_cookie_lasts_two_minutes() {
    tell(both_kinds(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        overload(net, &hello);
        let stamped = with_cookie(net, &hello);
        for (time, replies) in [(119, 0), (121, hello.len())] {
            net.run_until(secs(time));
            net.replay(&stamped);
            assert_eq!(net.sent(1, Kind::Cookie).len(), replies);
        }
    });
}

#[test]
fn cookie_mode_ends_with_the_load() {
    tell(both_kinds(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        overload(net, &hello);
        net.replay(&hello);
        net.hosts[1].threads = 1;
        net.poll(1);
        net.restart(0);
        net.run(secs(1));
        net.mend();
        assert!(net.ping(0, 1));
        assert_eq!(net.sent(1, Kind::Cookie).len(), hello.len());
    });
}

#[test]
fn a_cookie_reply_to_another_hello_is_refused() {
    tell(both_kinds(), |net, protocol| {
        let mut hello = net.intercept_hello(0, 1);
        overload(net, &hello);
        hello[0].bytes[50] ^= 1;
        repair_mac1(&mut hello[0].bytes, net.hosts[1].public_key(protocol).fingerprint());
        net.replay(&hello[..1]);
        net.replay(&net.sent(1, Kind::Cookie));
        assert_eq!(net.drops(0, DropReason::BadHandshake), 1);
        net.run(secs(6));
        assert!(net.sent(0, Kind::Hello).iter().all(|it| it.bytes.ends_with(&[0; 16])));
    });
}

#[test]
fn a_flood_of_first_pieces_is_bounded_and_keeps_no_peer_out() {
    let net = &mut Network::pair(default_suite());
    let hello = net.intercept_hello(0, 1);
    net.restart(0);
    net.mend();
    let packet = net.send(0, 1);
    for index in 0..5000 {
        net.inject(&net.forge(&hello[0], index));
    }
    assert_eq!((net.tables(1).inbox, net.drops(1, DropReason::Overloaded)), (2048, 5000 - 2048));
    net.run(ms(400));
    assert_eq!(net.tables(1).partial_messages, 1024, "half of the table at once is load");
    assert_eq!(net.deliveries(&packet), 1);
}

#[test]
fn hellos_that_wait_for_a_thread_are_bounded_and_replies_go_first() {
    let net = &mut Network::pair(default_suite());
    let (hello, our_hello) = (net.intercept_hello(0, 1), net.intercept_hello(1, 0));
    net.hosts[1].threads = 0;
    (0..1100).for_each(|_| net.replay(&hello));
    assert_eq!((net.tables(1).tasks, net.drops(1, DropReason::Overloaded)), (1024, 76));

    net.replay(&our_hello);
    net.replay(&net.sent(0, Kind::Response));
    let (now, device) = (net.now(1), &mut net.hosts[1].device);
    let job = device.poll_job(now).unwrap();
    device.complete(now, job.run());
    assert_eq!(net.info(1, 0).handshakes, 1);
}

#[test]
fn forged_responses_leave_room_for_hellos_and_for_the_true_response() {
    tell(both_kinds(), |net, protocol| {
        let hello = net.intercept_hello(0, 1);
        net.replay(&hello);
        let response = net.sent(1, Kind::Response);
        let mut forged = response.clone();
        forged[0].bytes[20] ^= 1;
        repair_mac1(&mut forged[0].bytes, net.hosts[0].public_key(protocol).fingerprint());

        net.hosts[0].threads = 0;
        (0..100).for_each(|_| net.replay(&forged));
        assert_eq!((net.tables(0).tasks, net.drops(0, DropReason::Overloaded)), (8, 92));
        net.hosts[0].threads = 1;
        net.poll(0);
        net.run(ms(1));
        net.replay(&response);
        assert_eq!(net.info(0, 1).handshakes, 1);
    });
}

#[test]
fn pieces_join_in_any_order_and_a_duplicate_overwrites() {
    tell(in_pieces(), |net, protocol| {
        let mut hello = net.intercept_hello(0, 1);
        hello.reverse();
        let mut spoilt = hello[0].clone();
        spoilt.bytes[20] ^= 1;
        repair_mac1(&mut spoilt.bytes, net.hosts[1].public_key(protocol).fingerprint());
        net.replay(&[spoilt]);
        assert_eq!(net.tables(1).partial_messages, 1);
        net.replay(&hello);
        assert_eq!((net.tables(1).partial_messages, net.tables(1).pending), (0, 1));
    });
}

#[test]
fn pieces_from_different_sources_do_not_join() {
    tell(in_pieces(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        let home = net.hosts[0].address;
        net.replay(&hello[1..]);
        net.replay_from((home.ip(), 1).into(), &hello[..1]);
        net.replay_from((STRANGER.ip(), home.port()).into(), &hello[..1]);
        assert_eq!((net.tables(1).partial_messages, net.tables(1).pending), (3, 0));
    });
}

#[test]
fn pieces_wait_five_seconds_from_the_first() {
    tell(in_pieces(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        net.replay(&hello[1..]);
        net.run(ms(4999));
        net.replay(&hello[1..]);
        assert_eq!(net.tables(1).partial_messages, 1);
        net.run(ms(1));
        assert_eq!(net.tables(1).partial_messages, 0);
        net.replay(&hello[..1]);
        assert_eq!(net.tables(1).pending, 0);
    });
}

#[test]
fn datagrams_of_any_length_leave_the_tunnel_working() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(0, 1));
        let data = net.hosts[1].device.data_plane().clone();
        let mut packets = Vec::new();
        let templates: Vec<_> = net.transmissions(0).chain(net.transmissions(1)).collect();
        for (_, template) in templates {
            for len in (0..1300).chain([9000, 65_506, 65_507]) {
                let segments = if len < 1300 { &[len][..] } else { &[0, 1, 32, 1232, len] };
                for &segment_len in segments {
                    let mut buffer: Vec<_> = template.bytes.repeat(len / 32 + 1);
                    let buffer = &mut buffer[..len];
                    data.open(
                        net.now(1),
                        Arrival::new(STRANGER.into(), segment_len),
                        buffer,
                        &mut packets,
                    );
                }
            }
        }
        assert!(packets.is_empty());
        assert!(net.ping(1, 0) && net.ping(0, 1));
    });
}
