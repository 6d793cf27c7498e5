//! Rules 8 and 10, preshared keys, hedged randomness, and classical WireGuard never being a fallback.

use pqwg_proto::{DropReason, PublicKey, Trouble};

use super::*;

#[test]
fn a_changed_psk_is_used_by_a_rekey_that_starts_at_once() {
    tell(protocols(), |net, protocol| {
        assert!(net.ping(0, 1));
        net.set_psk(0, psk(1));
        net.run(secs(1));
        assert_eq!((net.attempts(0).len(), net.handshakes()), (2, [1, 1]));
        let witness = usize::from(protocol.is_post_quantum());
        assert_eq!(net.info(witness, 1 - witness).trouble, Some(Trouble::PskDiffers));
        assert!(net.ping(0, 1) && net.ping(1, 0), "the live session runs on");

        net.set_psk(1, psk(1));
        net.run(ms(100));
        assert_eq!((net.handshakes(), net.info(witness, 1 - witness).trouble), ([2, 2], None));
    });
}

#[test]
fn a_changed_psk_ends_a_handshake_at_whatever_step_it_is() {
    tell(protocols(), |net, _| {
        (0..2).for_each(|host| net.slow_down(host));
        for host in 0..2 {
            for steps in 0.. {
                (0..2).for_each(|host| net.set_psk(host, psk(1)));
                let before = net.handshakes()[host];
                net.send(0, 1);
                (0..steps).for_each(|_| assert!(net.step(net.time + secs(1))));
                let is_done = net.handshakes()[host] > before;
                net.set_psk(host, psk(2));
                net.run(secs(1));
                assert_eq!(net.handshakes()[host], before + u64::from(is_done), "step {steps}");
                net.cut();
                for _ in 0..3 {
                    net.time += secs(200);
                    net.run(ms(100));
                }
                net.mend();
                if is_done {
                    break;
                }
            }
        }
    });
}

#[test]
fn a_changed_psk_erases_pending_entries_and_the_kept_response() {
    tell(suites(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        net.replay(&hello);
        net.set_psk(1, psk(1));
        net.log.clear();
        net.replay(&hello);
        assert_eq!((net.tables(1).indices, net.transmissions(1).count()), (0, 0));
    });
}

#[test]
fn settings_that_are_no_new_key_disturb_nothing() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(0, 1));
        net.set_psk(0, psk(0));
        net.configure(0, 1, |settings| settings.persistent_keepalive = 5);
        net.hosts[0].apply_private_keys(net.time);
        net.poll(0);
        assert_eq!((net.chat(secs(10), secs(1)), net.attempts(0).len()), (0, 1));
    });
}

/// Sends packets twice a second while `first` changes its psk at `at`, and the other host `gap` later.
fn rotate(protocol: Protocol, first: HostId, at: Duration, gap: Duration) -> usize {
    let net = &mut Network::pair(protocol);
    let mut packets = vec![net.send(0, 1)];
    let mut changes = vec![(at + gap, 1 - first), (at, first)];
    for tick in (1..480).map(|tick| ms(500 * tick)) {
        while let Some((at, host)) = changes.pop_if(|(at, _)| *at < tick) {
            net.run_until(at);
            net.set_psk(host, psk(1));
        }
        net.run_until(tick);
        packets.extend([net.send(0, 1), net.send(1, 0)]);
    }
    net.run(secs(1));
    assert!(net.info(0, 1).session_age < Some(net.time - at - gap));
    net.missing(&packets)
}

/// The rekey's hello leaves at 120.5 s, its response at 120.51 s and its InitConf at 120.52 s.
#[test]
fn rotating_the_psk_up_to_thirty_seconds_apart_loses_no_packet() {
    let times = [1000, 60_000, 91_000, 119_000, 120_499, 120_505, 120_535];
    let cases = times.into_iter().flat_map(|at| [(0, at), (1, at)]);
    for (first, at) in cases.chain([(0, 120_515), (0, 120_525)]) {
        for (protocol, gap) in both_kinds().into_iter().flat_map(|it| [(it, 5), (it, 30_000)]) {
            let lost = rotate(protocol, first, ms(at), ms(gap));
            assert_eq!(lost, 0, "{protocol}: host {first} at {at} ms, the other {gap} ms later");
        }
    }
}

/// The one exception: revocation erases the pending entry of a session that the initiator goes on to use.
#[test]
fn a_psk_changed_between_response_and_confirmation_costs_one_direction_until_both_have_it() {
    for protocol in both_kinds() {
        assert_eq!(rotate(protocol, 1, ms(120_515), secs(10)), 20);
    }
}

#[test]
fn rotating_the_psk_of_an_idle_session_near_its_expiry_loses_no_packet() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(0, 1));
        net.run_until(secs(170));
        net.set_psk(1, psk(1));
        let mut packets = Vec::new();
        for _ in 0..30 {
            packets.extend([net.send(0, 1), net.send(1, 0)]);
            net.run(secs(1));
        }
        net.set_psk(0, psk(1));
        net.run(secs(1));
        assert_eq!(net.missing(&packets), 0);
    });
}

#[test]
fn while_a_psk_is_awaited_no_handshake_is_made_or_answered() {
    tell(protocols(), |net, _| {
        net.set_psk(1, Psk::Awaited);
        let packets = [net.send(0, 1), net.send(1, 0)];
        net.run(secs(20));
        assert_eq!(net.transmissions(1).count(), 0);
        assert!(net.drops(1, DropReason::PskAwaited) > 0);

        (0..2).for_each(|host| net.set_psk(host, psk(1)));
        net.run(ms(100));
        assert_eq!(net.missing(&packets), 0);
    });
}

#[test]
fn removing_a_peer_erases_its_sessions_and_handshakes() {
    tell(protocols(), |net, protocol| {
        assert!(net.ping(0, 1));
        net.run_until(secs(121));
        net.lose_all(&[Kind::Response]);
        assert!(net.ping(0, 1));
        net.set_psk(0, psk(1));
        net.send(1, 0);
        net.remove_peer(1, 0);
        assert_eq!((net.tables(1).indices, net.hosts[1].device.deadline()), (0, None));
        assert_eq!(net.hosts[1].device.allowed_ip_count(), 0);
        net.add_peer(1, 0, protocol);
        assert!(!net.ping(0, 1));
    });
}

#[test]
fn a_changed_private_key_erases_sessions_and_is_used_by_the_next_handshake() {
    tell(protocols(), |net, protocol| {
        assert!(net.ping(0, 1));
        net.change_private_keys(0);
        assert!(!net.ping(1, 0) && !net.ping(0, 1));
        let new = net.hosts[0].public_key(protocol).fingerprint();
        let strangers: Vec<_> = net.hosts[1].device.strangers().collect();
        assert_eq!(strangers, [(new, net.hosts[0].address)]);

        net.add_peer(1, 0, protocol);
        assert!(net.ping(1, 0) && net.ping(0, 1));
    });
}

#[test]
fn the_first_packet_after_a_change_does_not_wait_for_a_hello_that_failed_before_it() {
    type Change = fn(&mut Network, Protocol);
    // What host 0 changes, and how host 1 is then told.
    let changes: [(Change, Change); 3] = [
        (|net, _| net.change_private_keys(0), |net, protocol| net.add_peer(1, 0, protocol)),
        (|net, _| net.set_psk(0, psk(1)), |net, _| net.set_psk(1, psk(1))),
        (|net, _| net.remove_peer(1, 0), |net, protocol| net.add_peer(1, 0, protocol)),
    ];
    for (number, (change, tell_peer)) in changes.into_iter().enumerate() {
        // By 12 s a post-quantum hello is no longer repeated by timer either.
        for (pause, older_packet_waits) in [(ms(50), false), (secs(12), false), (ms(50), true)] {
            tell(both_kinds(), |net, protocol| {
                net.cut();
                if older_packet_waits && number < 2 {
                    net.send(0, 1);
                    net.run(ms(1));
                }
                net.mend();
                change(net, protocol);
                net.configure(0, 1, |settings| settings.persistent_keepalive = 25);
                net.run(pause);
                assert!(!net.attempts(0).is_empty() && net.info(0, 1).handshakes == 0);
                tell_peer(net, protocol);
                assert!(net.ping(0, 1), "change {number}, after {pause:?}");
            });
        }
    }
}

#[test]
fn after_our_new_key_has_ended_a_session_only_the_first_packet_hurries_a_hello() {
    tell(both_kinds(), |net, protocol| {
        assert!(net.ping(0, 1));
        net.change_private_keys(0);
        net.run(ms(50));
        net.add_peer(1, 0, protocol);
        assert!(net.ping(0, 1));

        net.change_private_keys(0);
        net.log.clear();
        net.run(ms(20));
        (0..2).for_each(|_| assert!(!net.ping(0, 1)));
        assert_eq!(net.sent(0, Kind::Hello).iter().filter(|it| it.piece() == 0).count(), 2);
    });
}

/// The count moves a host name on to its next address, and a stranger can provoke the trouble.
#[test]
fn unanswered_hellos_are_counted_behind_another_trouble() {
    let mut net = Network::pair(default_suite());
    net.set_psk(0, psk(1));
    assert!(!net.ping(0, 1) && !net.ping(1, 0));
    net.run(secs(12));
    let info = net.info(1, 0);
    assert_eq!((info.trouble, info.unanswered), (Some(Trouble::PskDiffers), 2));
}

#[test]
fn a_peer_whose_clock_went_back_is_named_and_connects_without_the_check() {
    tell(protocols(), |net, _| {
        assert!(net.ping(0, 1));
        net.hosts[0].epoch -= secs(3600);
        net.restart(0);
        assert!(!net.ping(0, 1));
        assert_eq!(net.info(1, 0).trouble, Some(Trouble::ClockWentBack));

        net.configure(1, 0, |settings| settings.check_timestamp = false);
        net.run(secs(6));
        assert!(net.ping(0, 1));
        assert_eq!(net.info(1, 0).trouble, None);

        net.configure(1, 0, |settings| settings.check_timestamp = true);
        net.restart(0);
        assert!(net.ping(0, 1), "the last timestamp counts, not the highest");
    });
}

#[test]
fn a_clock_that_goes_back_without_a_restart_does_no_harm() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(0, 1));
        net.hosts[0].epoch -= secs(3600);
        assert!(net.ping(0, 1));
        assert_eq!((net.chat(secs(130), secs(1)), net.handshakes()), (0, [3, 3]));
    });
}

#[test]
fn without_the_timestamp_check_a_replayed_handshake_gets_an_answer_and_nothing_more() {
    tell(protocols(), |net, _| {
        net.configure(1, 0, |settings| settings.check_timestamp = false);
        assert!(net.ping(0, 1));
        let recording: Vec<_> = net.transmissions(0).map(|(_, it)| it.clone()).collect();
        net.replay_from(STRANGER, &recording);
        net.replay_from(STRANGER, &recording);
        assert_eq!(net.sent(1, Kind::Response).pop().unwrap().to, STRANGER);
        assert_eq!(net.handshakes(), [1, 1]);
        assert!(net.ping(1, 0));
    });
}

/// The wall clocks stand still as well, and one host talks to two peers in the same instant.
#[test]
fn a_stuck_generator_repeats_no_key() {
    for protocol in protocols() {
        let net = &mut Network::new(1, 3);
        for host in 0..3 {
            net.hosts[host].stuck_generator = true;
            net.restart(host);
        }
        (1..3).for_each(|peer| net.connect(0, peer, protocol));
        for round in 0..4 {
            let packets = [net.send(0, 1), net.send(0, 2), net.send(1, 0)];
            net.run(secs(200));
            assert_eq!(net.missing(&packets), 0);
            net.hosts.iter_mut().for_each(|host| host.epoch -= secs(200));
            if round == 1 {
                net.hosts[0].epoch += secs(1);
                net.restart(0);
            }
        }
        // Packets begin alike, so a key or an ephemeral secret used twice would repeat some 12 bytes.
        let mut seen = BTreeSet::new();
        for (_, datagram) in (0..3).flat_map(|host| net.transmissions(host)) {
            let blocks = datagram.bytes[16..datagram.bytes.len() - 16].chunks_exact(12);
            blocks.for_each(|block| assert!(seen.insert(block), "{protocol}: {datagram:02x?}"));
        }
    }
}

#[test]
fn without_a_classical_key_classical_handshakes_are_ignored() {
    let net = &mut Network::pair(Protocol::Classic);
    let now = net.now(1);
    net.hosts[1].device.set_classic_private_key(now, None);
    assert!(!net.ping(0, 1) && !net.ping(1, 0));
    assert_eq!((net.transmissions(1).count(), net.drops(1, DropReason::ClassicRefused)), (0, 1));
}

#[test]
fn a_peer_is_known_only_in_the_protocol_of_its_key() {
    tell(suites(), |net, suite| {
        // Host 0 has all its keys, and tries every other protocol.
        for other in protocols().filter(|&it| it != suite && !it.name().starts_with("mceliece")) {
            net.add_peer(0, 1, other);
            assert!(!net.ping(0, 1));
        }
        assert_eq!(net.transmissions(1).count(), 0);

        // Nor does silence make host 1 try another.
        net.send(1, 0);
        net.run(secs(100));
        let Protocol::PostQuantum(suite) = suite else { unreachable!() };
        assert!(net.transmissions(1).all(|(_, it)| it.bytes[..2] == [0x11, suite.number()]));
        assert_eq!(net.handshakes(), [0, 0]);
    });
}

#[test]
fn a_classical_key_equal_to_a_fingerprint_inherits_nothing_from_that_peer() {
    let net = &mut Network::pair(default_suite());
    assert!(net.ping(0, 1));
    let (now, fingerprint) = (net.now(1), net.info(1, 0).key.fingerprint());
    let twin = PublicKey::classic(*fingerprint.as_bytes());
    net.hosts[1].device.set_peer(now, &twin, &Default::default());
    assert_eq!((net.tables(1).indices, net.hosts[1].device.allowed_ip_count()), (0, 0));

    net.restart(0);
    assert!(!net.ping(0, 1));
    assert_eq!(net.drops(1, DropReason::UnknownPeer), 1);
}

#[test]
fn one_interface_serves_every_protocol_at_once() {
    let net = &mut Network::new(1, 1 + protocols().count());
    protocols().zip(1..).for_each(|(protocol, peer)| net.connect(0, peer, protocol));
    for (protocol, peer) in protocols().zip(1..) {
        assert!(net.ping(peer, 0) && net.ping(0, peer));
        assert_eq!(net.info(0, peer).key.protocol(), protocol);
    }
}
