//! Rules 13 and 16: host 0 lets host 1 in no more, and says so.

use pqwg_proto::{Dismissal, Trouble};

use super::*;

impl Network {
    fn revoke(&mut self) {
        let (now, peer) = (self.now(0), self.info(0, 1).key.fingerprint());
        self.hosts[0].device.revoke_peer(now, peer);
        self.remove_peer(0, 1);
    }

    fn told(&self) -> Option<Dismissal> {
        let Some(Trouble::Dismissed(why)) = self.info(1, 0).trouble else { return None };
        Some(why)
    }
}

#[test]
fn an_expired_key_is_told_so_and_gets_no_session() {
    tell(suites(), |net, _| {
        net.expire_in(Duration::ZERO);
        assert!(!net.ping(1, 0));
        assert_eq!((net.told(), net.handshakes()), (Some(Dismissal::Expired), [0, 0]));
        assert_eq!((net.tables(0).indices, net.tables(1).indices), (0, 0));
        assert!(net.transmissions(1).all(|(_, it)| it.kind() == Kind::Hello));

        net.configure(0, 1, |settings| settings.expires = None);
        net.probe(1, 0);
        assert!(net.ping(1, 0));
        assert_eq!(net.info(1, 0).trouble, None);
    });
}

#[test]
fn without_the_psk_an_expired_key_is_told_nothing() {
    let net = &mut Network::pair(default_suite());
    net.expire_in(Duration::ZERO);
    net.set_psk(0, psk(1));
    net.chat(secs(10), secs(1));
    assert_eq!((net.told(), net.transmissions(0).count()), (None, 0));
}

#[test]
fn a_refusal_says_nothing_to_another_hello() {
    let net = &mut Network::pair(default_suite());
    net.expire_in(Duration::ZERO);
    assert!(!net.ping(1, 0));
    let mut refusal = net.sent(0, Kind::Response);
    net.restart(1);
    let index = net.intercept_hello(1, 0)[0].sender();
    for piece in &mut refusal {
        piece.bytes[8..12].copy_from_slice(&index.to_le_bytes());
        *piece = net.forge(piece, piece.sender());
    }
    net.replay(&refusal);
    assert_eq!((net.told(), net.drops(1, pqwg_proto::DropReason::BadHandshake)), (None, 1));
}

#[test]
fn a_connected_peer_is_told_at_once_and_then_calls_seldom() {
    for why in [Dismissal::Expired, Dismissal::Removed] {
        let net = &mut Network::pair(default_suite());
        assert!(net.ping(1, 0));
        match why {
            Dismissal::Removed => net.revoke(),
            _ => net.expire_in(Duration::ZERO),
        }
        net.run(ms(15));
        assert_eq!((net.told(), net.info(1, 0).session_age), (Some(why), None));
        let news = Event::Trouble(Trouble::Dismissed(why));
        assert_eq!(net.chat(secs(120), secs(1)), 240);
        assert_eq!(net.log.iter().filter(|(.., event)| *event == news).count(), 1);

        net.log.clear();
        net.chat(secs(600), secs(1));
        let hellos = net.sent(1, Kind::Hello).len() / 2;
        assert!((15..=28).contains(&hellos), "{hellos} hellos in ten minutes");
        assert_eq!(net.told(), Some(why));

        net.add_peer(0, 1, default_suite());
        net.send(1, 0);
        net.run(secs(31));
        assert!(net.told().is_none() && net.ping(1, 0));
    }
}

#[test]
fn a_goodbye_that_comes_after_a_new_handshake_is_no_dismissal() {
    let net = &mut Network::pair(default_suite());
    assert!(net.ping(1, 0));
    net.cut();
    net.log.clear();
    net.revoke();
    let late: Vec<_> = net.transmissions(0).map(|(_, it)| it.clone()).collect();
    assert_eq!(late.len(), 1);
    net.mend();
    net.add_peer(0, 1, default_suite());
    assert!(net.ping(0, 1));
    net.replay(&late);
    assert!(net.told().is_none() && net.ping(1, 0));
    assert_eq!(net.info(1, 0).handshakes, 2);
}
