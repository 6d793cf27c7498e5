//! Rules 3 to 6: what may change state, and when.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use pqwg_proto::{Arrival, DropReason, Fingerprint};

use super::*;
use crate::repair_mac1;

/// Runs a handshake up to the initiator's InitConf, Offer and first packet, which are lost.
fn stop_before_confirmation(net: &mut Network) -> (Vec<Datagram>, Vec<Datagram>, Vec<u8>) {
    net.log.clear();
    net.lose_all(&[Kind::Conf, Kind::Note, Kind::Data]);
    let packet = net.send(0, 1);
    net.run(ms(100));
    (net.sent(0, Kind::Conf), net.sent(0, Kind::Data), packet)
}

/// The message with each byte changed in turn, mac2 aside, and mac1 made right unless it is the target.
/// Each comes from a port of its own, so that no leftover piece completes another.
fn each_alteration(message: &[Datagram], recipient: Fingerprint) -> Vec<Vec<Datagram>> {
    let every_byte = message.iter().enumerate().flat_map(|(piece, datagram)| {
        (0..datagram.bytes.len() - 16).map(move |position| (piece..piece + 1, position))
    });
    // An index that differs in one piece only never gets past reassembly.
    let every_header = (0..12).map(|position| (0..message.len(), position));
    // Classical WireGuard does not authenticate the sender's index.
    let is_covered = |position| message[0].bytes[0] > 2 || !(4..8).contains(&position);
    let targets = every_byte.chain(every_header).filter(|&(_, position)| is_covered(position));
    let alter = |((pieces, position), port): ((_, usize), u16)| {
        let from = (STRANGER.ip(), port).into();
        let mut altered: Vec<_> =
            message.iter().map(|it| Datagram { from, ..it.clone() }).collect();
        let pieces: &mut [Datagram] = &mut altered[pieces];
        for Datagram { bytes, .. } in pieces {
            bytes[position] ^= 1 << (position % 8);
            if position < bytes.len() - 32 {
                repair_mac1(bytes, recipient);
            }
        }
        altered
    };
    targets.zip(1..).map(alter).collect()
}

#[test]
fn no_changed_byte_of_any_handshake_datagram_yields_a_session() {
    tell(protocols(), |net, protocol| {
        let attack = |net: &mut Network, host: HostId, message: &[Datagram]| {
            let recipient = net.hosts[host].public_key(protocol).fingerprint();
            for altered in each_alteration(message, recipient) {
                net.log.clear();
                net.replay(&altered);
                assert_eq!(net.transmissions(host).count(), 0, "{altered:02x?}");
            }
            assert_eq!(net.info(host, 1 - host).handshakes, 0);
            net.replay(message);
        };
        let hello = net.intercept_hello(0, 1);
        attack(net, 1, &hello);
        let response = net.sent(1, Kind::Response);
        attack(net, 0, &response);
        // That suite tries only a few responses.
        if protocol.name() == "experimental-mayo2-kyber512" {
            return;
        }
        assert_eq!(net.handshakes(), [1, 0], "the forgeries must have left the initiation open");
        if protocol.is_post_quantum() {
            let conf = net.sent(0, Kind::Conf);
            attack(net, 1, &conf);
            assert_eq!(net.handshakes(), [1, 1]);
        }
    });
}

#[test]
fn a_hello_is_answered_at_its_source_and_changes_nothing() {
    tell(protocols(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        // All that shows is the pending entry itself.
        let mut expected = net.info(1, 0);
        assert!(!std::mem::replace(&mut expected.awaits_confirmation, true));
        net.replay_from(STRANGER, &hello);
        assert_eq!(net.sent(1, Kind::Response)[0].to, STRANGER);
        assert_eq!(format!("{:?}", net.info(1, 0)), format!("{expected:?}"));

        net.run(ms(179_999));
        assert_eq!(net.tables(1).pending, 1);
        net.run(ms(1));
        assert_eq!((net.tables(1).indices, net.hosts[1].device.deadline()), (0, None));
    });
}

/// The forger here even holds the peer's private key. It only never confirms.
#[test]
fn a_forged_hello_from_the_far_future_locks_nobody_out() {
    tell(suites(), |net, _| {
        let century = secs(100 * 365 * 86_400);
        net.hosts[0].epoch += century;
        let forged = net.intercept_hello(0, 1);
        net.replay_from(STRANGER, &forged);
        assert_eq!(net.tables(1).pending, 1);

        net.hosts[0].epoch -= century;
        net.restart(0);
        net.mend();
        assert!(net.ping(0, 1) && net.ping(1, 0));
    });
}

#[test]
fn a_confirmed_hello_is_not_answered_again() {
    tell(protocols(), |net, _| {
        assert!(net.ping(0, 1));
        let hello = net.sent(0, Kind::Hello);
        net.log.clear();
        net.replay(&hello);
        assert_eq!((net.transmissions(1).count(), net.drops(1, DropReason::OldTimestamp)), (0, 1));
    });
}

#[test]
fn the_responder_sends_no_data_before_confirmation() {
    tell(protocols(), |net, _| {
        let (_, data, _) = stop_before_confirmation(net);
        net.cut();
        let reply = net.send(1, 0);
        let mut damaged = data[0].clone();
        damaged.bytes[20] ^= 1;
        net.replay(&[damaged]);
        net.run(secs(1));
        assert_eq!((net.sent(1, Kind::Data), net.handshakes()), (vec![], [1, 0]));

        net.mend();
        net.replay(&data);
        net.run(ms(10));
        assert_eq!(net.deliveries(&reply), 1);
    });
}

#[test]
fn lost_init_conf_is_confirmed_by_first_data() {
    tell(protocols(), |net, _| {
        let (conf, data, packet) = stop_before_confirmation(net);
        net.replay_from(STRANGER, &data);
        net.replay(&[conf, data].concat());
        assert_eq!((net.deliveries(&packet), net.drops(1, DropReason::Replay)), (1, 1));
        assert_eq!((net.handshakes(), net.tables(1).pending), ([1, 1], 0));
        assert_eq!(net.info(1, 0).endpoint, Some(STRANGER));
    });
}

/// The scheduler decides how close the race is. A test inside the core forces the closest one.
#[test]
fn init_conf_racing_first_data_on_two_threads_installs_one_session() {
    tell(protocols(), |net, _| {
        for round in 1..=10 {
            let (conf, data, _) = stop_before_confirmation(net);
            let (now, plane) = (net.now(1), net.hosts[1].device.data_plane());
            let ready = AtomicUsize::new(0);
            let receive = |datagrams: Vec<Datagram>| {
                ready.fetch_add(1, SeqCst);
                while ready.load(SeqCst) < 2 {
                    thread::yield_now();
                }
                let mut packets = Vec::new();
                for Datagram { from, mut bytes, .. } in datagrams {
                    plane.open(
                        now,
                        Arrival::new(from.into(), usize::MAX),
                        &mut bytes,
                        &mut packets,
                    );
                }
                packets.len()
            };
            // A second session would have a second replay window, and deliver the copy too.
            let delivered = thread::scope(|scope| {
                let other = scope.spawn(|| receive([conf, data.clone()].concat()));
                receive(data.clone()) + other.join().unwrap()
            });
            assert_eq!((delivered, net.handshakes()), (1, [round; 2]));
            assert_eq!((net.tables(1).indices, net.tables(1).pending), (1, 0));
            net.poll(1);
            net.run(secs(200));
        }
    });
}

#[test]
fn confirmation_voids_the_entries_filed_before_it() {
    tell(protocols(), |net, _| {
        let (conf, data, packet) = stop_before_confirmation(net);
        net.restart(0);
        net.mend();
        assert!(net.ping(0, 1));
        assert_eq!(net.tables(1).pending, 0);
        net.replay(&[conf, data].concat());
        assert_eq!((net.deliveries(&packet), net.info(1, 0).handshakes), (0, 1));
    });
}

#[test]
fn a_session_ages_from_its_response_however_late_it_is_confirmed() {
    tell(protocols(), |net, _| {
        let (_, data, _) = stop_before_confirmation(net);
        net.cut();
        net.run_until(secs(100));
        net.replay(&data);
        assert_eq!(net.info(1, 0).session_age, Some(secs(100) - ms(10)));
        assert_eq!(net.info(0, 1).session_age, Some(secs(100) - ms(20)));
    });
}

#[test]
fn an_entry_confirmed_late_becomes_the_previous_session_and_moves_no_endpoint() {
    tell(protocols(), |net, _| {
        let (_, data, packet) = stop_before_confirmation(net);
        net.restart(0);
        net.mend();
        net.run(secs(10));
        assert!(net.ping(1, 0));
        net.replay_from(STRANGER, &data);
        assert_eq!(net.deliveries(&packet), 1);
        assert_eq!(net.info(1, 0).endpoint, Some(net.hosts[0].address));
        assert!(net.ping(1, 0), "only the newer session is known to the restarted host");
    });
}

#[test]
fn the_previous_session_receives_and_the_one_before_does_not() {
    tell(protocols(), |net, _| {
        let held = [(); 3].map(|()| {
            net.restart(0);
            net.mend();
            assert!(net.ping(0, 1));
            net.cut();
            (net.send(0, 1), net.sent(0, Kind::Data).pop().unwrap())
        });
        held.iter().for_each(|(_, datagram)| net.inject(datagram));
        assert_eq!(held.map(|(packet, _)| net.deliveries(&packet)), [0, 1, 1]);
    });
}

#[test]
fn both_sides_may_initiate_at_once() {
    tell(protocols(), |net, _| {
        let packets = [net.send(0, 1), net.send(1, 0)];
        net.run(ms(100));
        assert_eq!((net.missing(&packets), net.handshakes()), (0, [2, 2]));
        assert!(net.ping(0, 1) && net.ping(1, 0));
    });
}

#[test]
fn the_first_response_that_passes_ends_the_initiation() {
    tell(protocols(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        let responses = [(); 2].map(|()| {
            net.restart(1);
            net.log.clear();
            net.replay(&hello);
            net.sent(1, Kind::Response)
        });
        assert_ne!(responses[0], responses[1]);
        net.slow_down(0);
        net.replay(&responses.concat());
        net.run(secs(1));
        assert_eq!((net.info(0, 1).handshakes, net.tables(0).indices), (1, 1));
        assert_eq!(net.drops(0, DropReason::Superseded), 1);
    });
}

#[test]
fn the_initiator_confirms_and_sends_its_queue_in_order_or_else_a_keepalive() {
    tell(protocols(), |net, protocol| {
        let (conf, keepalive) = match protocol {
            Protocol::Classic => (&[][..], &[Kind::Keepalive][..]),
            Protocol::PostQuantum(_) => (&[Kind::Conf, Kind::Note][..], &[][..]),
        };
        let on_response = |net: &Network, start| -> Vec<_> {
            let sent = net.transmissions(0).filter(|&(time, _)| time == start + ms(20));
            sent.map(|(_, datagram)| datagram.kind()).collect()
        };
        let packets = [net.send(0, 1), net.send(0, 1)];
        net.run_until(secs(200));
        assert_eq!(on_response(net, secs(0)), [conf, &[Kind::Data; 2]].concat());
        let events = net.log.iter().map(|(.., event)| event.clone());
        assert!(
            events.filter(|it| matches!(it, Event::Delivered(_))).eq(packets.map(Event::Delivered))
        );

        net.configure(0, 1, |settings| settings.persistent_keepalive = 25);
        net.run(secs(1));
        assert_eq!(on_response(net, secs(200)), [conf, keepalive].concat());
    });
}
