//! Host 0 limits what host 1 may reach, and until when.

use pqwg_proto::{DropReason, MayReach};

use super::*;
use crate::Host;

impl Network {
    fn restrict(&mut self, rules: Option<&str>) {
        let rules = rules.map(|rule| MayReach::new(&[rule.parse().unwrap()]).unwrap());
        self.configure(0, 1, |settings| settings.may_reach = rules);
    }

    pub(super) fn expire_in(&mut self, time: Duration) {
        let at = secs((self.now(0).unix + time).as_secs());
        self.configure(0, 1, |settings| settings.expires = Some(at));
    }

    fn assert_cut_off(&mut self) {
        assert!(!self.ping(1, 0) && !self.ping(0, 1));
        assert_eq!((self.info(0, 1).session_age, self.tables(0).indices), (None, 0));
    }
}

#[test]
fn a_rule_holds_from_the_next_packet_and_costs_no_handshake() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(1, 0));
        net.restrict(Some("10.0.0.7"));
        assert!(!net.ping(1, 0));
        assert_eq!((net.info(0, 1).denials, net.drops(0, DropReason::Denied)), (1, 1));
        net.restrict(Some("10.0.0.0"));
        assert!(net.ping(1, 0));
        net.restrict(Some("none"));
        assert!(!net.ping(1, 0));
        net.restrict(None);
        assert!(net.ping(1, 0));
        assert_eq!(net.handshakes(), [1, 1]);
    });
}

#[test]
fn a_packet_that_comes_in_parts_is_judged_whole() {
    let net = &mut Network::pair(default_suite());
    assert!(net.ping(1, 0) && net.ping(1, 0));
    let whole = crate::packet(Host::tunnel_address(1), Host::tunnel_address(0), 7);
    for (number, rule, deliveries) in [(0, "none", 0), (1, "10.0.0.0", 1)] {
        net.restrict(Some(rule));
        for (offset, bytes) in [(0, &whole[..10]), (10, &whole[10..])] {
            let header =
                [1, 5, 8 + bytes.len() as u8, 0, number, 0, 0, 0, offset, 0, whole.len() as u8, 0];
            assert!(net.send_plaintext(1, 0, &[&header, bytes].concat()));
        }
        net.run(ms(100));
        assert_eq!((net.deliveries(&whole), net.info(0, 1).denials), (deliveries, 1));
    }
}

#[test]
fn at_its_expiry_a_peer_loses_its_session_and_gets_no_other() {
    tell(both_kinds(), |net, _| {
        net.expire_in(secs(30));
        assert_eq!(net.chat(secs(28), secs(1)), 0);
        assert!(net.ping(1, 0));
        net.run_until(secs(30));
        assert_eq!(net.tables(0).indices, 0);
        net.log.clear();
        net.assert_cut_off();
        net.chat(secs(60), secs(1));
        let may_refuse = net.info(0, 1).key.protocol().is_post_quantum();
        assert!(net.transmissions(0).all(|(_, it)| may_refuse && it.kind() == Kind::Response));
        assert_eq!(net.tables(0).indices, 0);
        assert!(net.drops(0, DropReason::PeerExpired) > 0);

        net.configure(0, 1, |settings| settings.expires = None);
        net.run(secs(16));
        assert!(net.ping(1, 0) && net.ping(0, 1));
    });
}

#[test]
fn no_packet_passes_after_the_clock_steps_past_the_expiry() {
    for first in [0, 1] {
        let net = &mut Network::pair(default_suite());
        net.expire_in(secs(3600));
        assert!(net.ping(1, 0) && net.ping(0, 1));
        net.hosts[0].epoch += secs(3600);
        assert!(!net.ping(first, 1 - first));
        net.assert_cut_off();

        // The clock was wrong.
        net.hosts[0].epoch -= secs(3600);
        net.chat(secs(20), secs(1));
        assert!(net.ping(1, 0) && net.ping(0, 1));
    }
}

#[test]
fn a_peer_that_expired_during_a_suspend_is_cut_off_on_waking() {
    let net = &mut Network::pair(default_suite());
    net.expire_in(secs(20));
    assert!(net.ping(1, 0));
    net.hosts[0].asleep_until = secs(25);
    net.run_until(secs(25));
    net.assert_cut_off();
}
