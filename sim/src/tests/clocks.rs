//! Clocks that are wrong or jump, and machines that are restored.

use pqwg_proto::{DropReason, PeerHistory};

use super::*;

const DAY: Duration = Duration::from_secs(86_400);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

impl Network {
    /// Restarts host 0 as a daemon does that has a state file.
    fn restart_with(&mut self, history: PeerHistory) {
        let config = self.hosts[0].peers[&1].clone();
        self.remove_peer(0, 1);
        self.restart(0);
        self.hosts[0].device.recall(config.key.fingerprint(), history);
        self.hosts[0].peers.insert(1, config);
        self.configure(0, 1, |_| {});
        self.allow(0, 1, 1);
    }

    fn set_expiry(&mut self, at: Duration) {
        self.configure(0, 1, |settings| settings.expires = Some(secs(at.as_secs())));
    }

    fn assert_no_answer_to(&mut self, hellos: &[Datagram]) {
        self.run(secs(6));
        let before = self.drops(1, DropReason::OldTimestamp);
        self.log.clear();
        self.replay_from(STRANGER, hellos);
        assert_eq!(self.sent(1, Kind::Response), []);
        assert!(self.drops(1, DropReason::OldTimestamp) > before);
    }
}

#[test]
fn a_peer_that_once_connected_with_its_clock_ahead_connects_again_and_no_replay_is_answered() {
    for error in [secs(3600), YEAR] {
        tell(both_kinds(), |net, _| {
            net.hosts[0].epoch += error;
            assert_eq!(net.chat(secs(300), secs(10)), 0);
            let mut hellos = net.sent(0, Kind::Hello);
            net.log.clear();
            net.hosts[0].epoch -= error;
            net.restart(0);
            assert!(net.ping(0, 1) && net.ping(1, 0));
            hellos.extend(net.sent(0, Kind::Hello));
            net.assert_no_answer_to(&hellos);

            // Nor when the time comes that the first of them bear.
            net.run_until(error);
            net.assert_no_answer_to(&hellos);
            assert!(net.ping(0, 1));
        });
    }
}

#[test]
fn hellos_that_are_dated_after_the_latest_time_seen_are_taken_though_the_clock_went_back() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(0, 1));
        let latest = net.hosts[0].device.latest_hello() + 1;
        net.hosts[0].epoch = Duration::ZERO;
        net.restart(0);
        net.hosts[0].device.date_hellos_after(latest);
        assert!(net.ping(0, 1));
    });
}

#[test]
fn a_peer_that_is_added_again_after_the_clock_went_back_takes_our_hello() {
    tell(both_kinds(), |net, protocol| {
        assert!(net.ping(0, 1));
        net.remove_peer(0, 1);
        net.hosts[0].epoch -= DAY;
        net.add_peer(0, 1, protocol);
        assert!(net.ping(0, 1));
    });
}

#[test]
fn an_earlier_clock_lets_no_expired_peer_back_in_and_a_later_expiry_does() {
    for restarts in [false, true] {
        let net = &mut Network::pair(default_suite());
        let expires = net.now(0).unix + secs(30);
        net.set_expiry(expires);
        assert!(net.ping(1, 0));
        net.run(secs(40));
        let history = net.info(0, 1).history;
        net.hosts[0].epoch -= 30 * DAY;
        if restarts {
            net.restart_with(history);
        }
        net.restart(1);
        for expires in [expires, expires - DAY] {
            net.set_expiry(expires);
            let before = net.drops(0, DropReason::PeerExpired);
            assert_eq!(net.chat(secs(10), secs(10)), 2);
            assert!(net.drops(0, DropReason::PeerExpired) > before);
        }
        net.set_expiry(expires + secs(1));
        net.run(secs(6));
        assert!(net.ping(1, 0));
    }
}

#[test]
fn a_clock_that_jumps_ahead_and_is_set_right_expires_only_those_whose_time_has_come() {
    for (left, is_let_in) in [(30 * DAY, true), (secs(5), false)] {
        let net = &mut Network::pair(default_suite());
        net.set_expiry(net.now(0).unix + left);
        assert!(net.ping(1, 0));
        net.hosts[0].epoch += YEAR;
        assert_eq!(net.chat(secs(10), secs(10)), 2);
        net.hosts[0].epoch -= YEAR;
        net.restart(1);
        net.run(secs(6));
        assert_eq!(net.ping(1, 0), is_let_in);
    }
}

#[test]
fn after_a_jump_of_the_clock_no_old_session_seals_or_opens_a_packet() {
    for is_forward in [false, true] {
        tell(both_kinds(), |net, _| {
            assert!(net.ping(0, 1) && net.ping(1, 0));
            let old_session = net.sent(0, Kind::Data)[0].receiver();
            net.cut();
            let late = net.send(1, 0);
            let in_flight = net.sent(1, Kind::Data).pop().unwrap();
            net.mend();
            net.log.clear();

            let epoch = &mut net.hosts[0].epoch;
            *epoch = if is_forward { *epoch + secs(3) } else { *epoch - secs(3) };
            // The data plane meets the jump first.
            net.inject(&in_flight);
            assert!(net.ping(0, 1) && net.ping(1, 0));
            assert_eq!((net.deliveries(&late), net.handshakes()), (0, [2, 2]));
            let mut sealed = net.transmissions(0).filter(|(_, it)| it.is_transport());
            assert!(sealed.all(|(_, it)| it.receiver() != old_session));
        });
    }
}

#[test]
fn a_stop_after_a_jump_seals_no_goodbye() {
    let net = &mut Network::pair(default_suite());
    assert!(net.ping(0, 1) && net.ping(1, 0));
    net.log.clear();
    net.hosts[0].epoch += DAY;
    net.stop(0);
    assert_eq!(net.transmissions(0).count(), 0);
}

#[test]
fn a_leap_second_or_a_suspend_is_no_jump() {
    let net = &mut Network::pair(default_suite());
    assert!(net.ping(0, 1) && net.ping(1, 0));
    net.run(secs(11));
    net.hosts[0].epoch -= secs(1);
    net.time += secs(60);
    assert!(net.ping(0, 1));
    assert_eq!(net.handshakes(), [1, 1]);
}

#[test]
fn a_restored_machine_finishes_no_earlier_handshake_and_calls_its_peers_unasked() {
    tell(both_kinds(), |net, _| {
        net.lose_all(&[Kind::Response]);
        assert!(!net.ping(0, 1));
        let response = net.sent(1, Kind::Response);
        let now = net.now(0);
        net.hosts[0].device.renew_sessions(now);
        net.replay(&response);
        assert_eq!(net.handshakes(), [0, 0]);

        net.mend();
        net.run(secs(6));
        assert_eq!(net.handshakes(), [1, 1]);
        let now = net.now(1);
        net.hosts[1].device.renew_sessions(now);
        net.poll(1);
        net.run(ms(100));
        assert_eq!(net.handshakes(), [2, 2]);
    });
}
