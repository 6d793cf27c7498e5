//! Host 0 rotates its private key.

use pqwg_proto::{DropReason, PrivateKey};

use super::*;

pub(super) const NEW: [u8; 32] = [0x5a; 32];

impl Network {
    pub(super) fn rotate(&mut self, keeps_previous: bool) {
        let (now, host) = (self.now(0), &mut self.hosts[0]);
        let previous = keeps_previous.then(|| PrivateKey::from_bytes(host.seed));
        host.device.set_private_keys(now, Some(&PrivateKey::from_bytes(NEW)), previous.as_ref());
        self.poll(0);
    }

    fn give_new_key(&mut self, host: HostId, protocol: Protocol) {
        self.remove_peer(host, 0);
        self.add_peer(host, 0, protocol);
    }
}

#[test]
fn sessions_and_rekeys_go_on_under_the_previous_key() {
    for initiator in [0, 1] {
        let net = &mut Network::pair(default_suite());
        assert!(net.ping(initiator, 1 - initiator) && !net.info(0, 1).uses_previous_key);
        net.rotate(true);
        assert_eq!(net.chat(secs(400), secs(1)), 0);
        assert!(net.info(0, 1).uses_previous_key && net.handshakes()[0] >= 4);
        assert_eq!(net.drops(1, DropReason::UnknownPeer), 0);
    }
}

#[test]
fn a_handshake_survives_the_start_or_the_finish_at_any_of_its_steps() {
    for (initiator, millis) in [0, 1].into_iter().flat_map(|it| [0, 5, 15, 25].map(|at| (it, at))) {
        let net = &mut Network::pair(default_suite());
        let packet = net.send(initiator, 1 - initiator);
        net.run(ms(millis));
        net.rotate(true);
        net.run(ms(50));
        assert_eq!(net.deliveries(&packet), 1, "start, from {initiator} at {millis}");

        net.give_new_key(1, default_suite());
        assert!(net.ping(1, 0));
        net.run(secs(400));
        let packet = net.send(initiator, 1 - initiator);
        net.run(ms(millis));
        net.rotate(false);
        net.run(ms(50));
        assert_eq!(net.deliveries(&packet), 1, "finish, from {initiator} at {millis}");
    }
}

#[test]
fn peers_move_one_at_a_time_and_the_finish_cuts_off_only_those_left() {
    for protocol in suites() {
        let net = &mut Network::new(1, 3);
        net.connect(0, 1, protocol);
        net.connect(0, 2, protocol);
        net.rotate(true);
        net.give_new_key(1, protocol);
        assert!(net.ping(1, 0) && net.ping(2, 0));
        assert_eq!([1, 2].map(|peer| net.info(0, peer).uses_previous_key), [false, true]);

        net.rotate(false);
        assert!(net.ping(1, 0) && net.ping(0, 1) && !net.ping(2, 0) && !net.ping(0, 2));
        net.run(secs(30));
        assert!(!net.ping(2, 0) && net.drops(0, DropReason::WrongKey) > 0);
        assert_eq!([1, 2].map(|peer| net.info(0, peer).handshakes), [1, 1]);
    }
}

#[test]
fn a_pending_handshake_under_the_previous_key_dies_with_that_key() {
    let net = &mut Network::pair(default_suite());
    net.rotate(true);
    let packet = net.send(1, 0);
    net.run(ms(15));
    assert_eq!(net.tables(0).pending, 1);
    net.rotate(false);
    net.run(secs(1));
    assert_eq!((net.deliveries(&packet), net.tables(0).indices), (0, 0));
}

#[test]
fn a_silent_peer_that_was_given_the_new_key_is_reached_by_the_second_hello() {
    let net = &mut Network::pair(default_suite());
    assert!(net.ping(0, 1));
    net.rotate(true);
    net.run(secs(400));
    net.give_new_key(1, default_suite());
    net.log.clear();
    let packet = net.send(0, 1);
    net.run(secs(6));
    assert_eq!((net.deliveries(&packet), net.attempts(0).len()), (1, 2));
    assert!(!net.info(0, 1).uses_previous_key);
}

#[test]
fn under_load_a_cookie_comes_from_the_key_that_was_addressed() {
    let net = &mut Network::pair(default_suite());
    let hello = net.intercept_hello(1, 0);
    let flood: Vec<_> = (0..5000).map(|sender| net.forge(&hello[0], sender)).collect();
    net.rotate(true);
    net.mend();
    flood.chunks(100).for_each(|chunk| net.replay(chunk));
    net.run(ms(400));
    assert!(net.sent(0, Kind::Cookie).iter().any(|it| it.to == net.hosts[1].address));
    assert_eq!(net.handshakes(), [1, 1]);
}
