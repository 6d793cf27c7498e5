//! Rule 15: host 0 rotates its key, and its peers follow without starting afresh.

use pqwg_proto::{DropReason, PathKind, PrivateKey, PublicKey};

use super::rotation::NEW;
use super::*;
use crate::{HUB, Nat};

fn key_of(seed: [u8; 32], protocol: Protocol) -> PublicKey {
    let Protocol::PostQuantum(suite) = protocol else { panic!("a classical rotation") };
    PrivateKey::from_bytes(seed).public_key(suite).unwrap()
}

impl Network {
    /// Gives `host` other keys for host 0, by their seeds.
    fn follow(&mut self, host: HostId, key: [u8; 32], previous: Option<[u8; 32]>) {
        let (now, this) = (self.now(host), &mut self.hosts[host]);
        let config = this.peers.get_mut(&0).unwrap();
        let (former, protocol) = (config.key.fingerprint(), config.key.protocol());
        config.key = key_of(key, protocol);
        config.settings.previous_key = previous.map(|seed| key_of(seed, protocol));
        if former == config.key.fingerprint() {
            this.device.set_peer(now, &config.key, &config.settings);
        } else {
            this.device.succeed_peer(now, former, &config.key, &config.settings);
        }
        self.poll(host);
    }

    /// Packets between two hosts every 5 ms, so that some are on their way at any moment.
    fn stream(&mut self, [one, other]: [HostId; 2], duration: Duration) -> Vec<Vec<u8>> {
        let (end, mut packets) = (self.time + duration, Vec::new());
        while self.time < end {
            packets.extend([self.send(one, other), self.send(other, one)]);
            self.run(ms(5));
        }
        packets
    }

    fn rotate_under_traffic(&mut self, ends: [HostId; 2], followers: &[HostId]) {
        let (old, mut packets) = (self.hosts[0].seed, self.stream(ends, ms(100)));
        self.rotate(true);
        for previous in [Some(old), None] {
            for &host in followers {
                self.follow(host, NEW, previous);
                packets.extend(self.stream(ends, ms(100)));
                assert!(self.info(host, 0).is_key_proved && self.info(0, host).uses_current_key);
            }
        }
        self.rotate(false);
        packets.extend(self.stream(ends, ms(100)));
        self.run(secs(1));
        assert_eq!(self.missing(&packets), 0);
    }
}

#[test]
fn a_whole_rotation_loses_no_packet_and_costs_one_handshake() {
    tell(suites(), |net, _| {
        assert!(net.ping(1, 0));
        net.rotate_under_traffic([0, 1], &[1]);
        assert_eq!(net.handshakes(), [2, 2]);
    });
}

#[test]
fn members_that_are_relayed_lose_no_packet_while_their_hub_rotates() {
    let mut net = Network::mesh(1);
    [1, 2].into_iter().for_each(|host| net.put_behind(host, Nat::new(host as u8, true)));
    net.join_mesh();
    net.run(secs(1));
    net.send(1, 2);
    net.run(secs(1));
    net.rotate_under_traffic([1, 2], &[1, 2]);
    assert_eq!((net.info(1, 2).path, net.info(1, 2).handshakes), (Some(PathKind::Relay), 1));
    assert_eq!(net.info(1, HUB).handshakes, 2);
}

#[test]
fn a_new_key_that_never_answers_costs_no_packet_and_can_be_taken_back() {
    for keeps_new in [false, true] {
        let net = &mut Network::pair(default_suite());
        let old = net.hosts[0].seed;
        assert!(net.ping(1, 0));
        net.follow(1, NEW, Some(old));
        assert_eq!(net.chat(secs(400), ms(500)), 0);
        assert!(!net.info(1, 0).is_key_proved && net.drops(0, DropReason::WrongKey) > 0);

        let handshakes = net.handshakes();
        net.follow(1, old, keeps_new.then_some(NEW));
        assert!(net.info(1, 0).is_key_proved && net.ping(1, 0) && net.ping(0, 1));
        assert_eq!(net.handshakes(), handshakes);
    }
}

#[test]
fn from_a_cold_start_either_key_is_reached() {
    for (has_rotated, hellos) in [(true, 1), (false, 2)] {
        let net = &mut Network::pair(default_suite());
        let old = net.hosts[0].seed;
        net.cut();
        net.follow(1, NEW, Some(old));
        net.hosts[0].seed = if has_rotated { NEW } else { old };
        net.run(secs(400));
        net.mend();
        net.log.clear();
        [0, 1].into_iter().for_each(|host| net.restart(host));
        let packet = net.send(1, 0);
        net.run(secs(6));
        assert_eq!((net.deliveries(&packet), net.attempts(1).len()), (1, hellos));
        assert_eq!(net.info(1, 0).is_key_proved, has_rotated);
    }
}

#[test]
fn a_call_from_the_previous_key_is_answered_and_returned_to_the_new_one() {
    let net = &mut Network::pair(default_suite());
    assert!(net.ping(0, 1));
    net.rotate(true);
    net.cut();
    net.follow(1, NEW, Some(net.hosts[0].seed));
    net.run(secs(400));
    net.restart(1);
    net.mend();
    assert!(net.ping(0, 1));
    assert!(net.info(1, 0).is_key_proved && net.info(0, 1).uses_current_key);
    assert_eq!(net.handshakes(), [3, 2]);
}

#[test]
fn a_dropped_key_loses_its_session_and_its_handshake_and_gets_no_other() {
    for is_confirmed in [false, true] {
        let net = &mut Network::pair(default_suite());
        net.follow(1, NEW, Some(net.hosts[0].seed));
        let packet = net.send(0, 1);
        net.run(if is_confirmed { ms(100) } else { ms(15) });
        net.follow(1, NEW, None);
        assert_eq!(net.chat(secs(30), secs(1)), 60);
        assert_eq!(net.deliveries(&packet), usize::from(is_confirmed));
        assert!(net.drops(1, DropReason::UnknownPeer) > 0);
    }
}

#[test]
fn a_resting_peer_is_tried_under_each_key_on_each_path() {
    for (has_rotated, is_first) in [(false, false), (false, true), (true, false), (true, true)] {
        let net = &mut Network::pair(default_suite());
        let mut paths = [STRANGER, net.hosts[0].address].map(pqwg_proto::Path::udp);
        paths.rotate_left(usize::from(is_first));
        net.cut();
        net.set_paths(1, 0, &paths, None);
        net.configure(1, 0, |settings| settings.persistent_keepalive = 25);
        net.follow(1, NEW, Some(net.hosts[0].seed));
        if has_rotated {
            net.rotate(false);
        }
        net.run(secs(200));
        net.mend();
        net.run(secs(160));
        assert!(net.info(1, 0).handshakes > 0, "{has_rotated} {is_first}");
    }
}
