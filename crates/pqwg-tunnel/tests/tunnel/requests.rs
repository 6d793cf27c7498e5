//! What requests do, and that one which is refused does nothing.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::thread;
use std::time::Duration;

use pqwg_config::change::Refusal;
use pqwg_config::{EndpointSpec, MAX_PEERS, MAX_PREFIXES, Mode, PeerChange, PrefixChange, Request};
use pqwg_proto::{ClassicPrivateKey, Fingerprint, IpNet, PublicKey};
use pqwg_tunnel::Error;

use crate::end::{
    End, SOCKETS, add, classic_peer, loopback, pair, private_key, public_key, request, with,
};

fn named(number: u8, name: &str) -> PeerChange {
    with(public_key(number).into(), |peer: &mut PeerChange| peer.name = Some(Some(name.into())))
}

/// Adds a fault to a request that would change much, and asserts that it changes nothing.
#[track_caller]
fn refusal(end: &End, fault: impl FnOnce(&mut Request)) -> Error {
    let before = end.status();
    let sweeping = request(|request| {
        request.private_key = Some(Some(private_key(77)));
        request.metrics_listen = Some(Some((Ipv4Addr::LOCALHOST, 0).into()));
        request
            .peers
            .push(with(named(78, "new"), |peer| peer.allowed_ips.push(add("10.7.0.2/32"))));
    });
    let error = end.tunnel.apply(with(sweeping, fault)).unwrap_err();
    assert_eq!(end.status(), before);
    error
}

#[test]
fn a_request_with_any_fault_changes_nothing() {
    let (end, other) = (End::build(1, |builder| builder), End::build(2, |builder| builder));
    end.set_peer(with(other.as_peer(), |peer| peer.name = Some(Some("old".into()))));
    other.set_peer(end.as_peer());
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();

    let error = refusal(&end, |request| request.listen_port = Some(other.address().port()));
    assert!(matches!(error, Error::Port { .. }), "{error}");
    let error = refusal(&end, |request| request.metrics_listen = Some(taken.local_addr().ok()));
    assert!(matches!(error, Error::Metrics { .. }), "{error}");
    for name in ["old", "new"] {
        let error = refusal(&end, |request| request.peers.push(named(3, name)));
        assert!(
            matches!(&error, Error::Refused(Refusal::DuplicateName(which)) if which == name),
            "{error}"
        );
    }
    let error = refusal(&end, |request| request.peers.push(classic_peer(0)));
    assert!(error.to_string().contains("AllowClassic = true"), "{error}");
    let key = Some(Some(ClassicPrivateKey::from_bytes([5; 32])));
    let error = refusal(&end, |request| request.classic_private_key = key);
    assert!(matches!(error, Error::Refused(Refusal::ClassicKey)), "{error}");
    let error = refusal(&end, |request| request.peers[0].public_key = Some(public_key(4)));
    assert!(matches!(error, Error::Refused(Refusal::WrongFingerprint(_))), "{error}");
    let error = refusal(&end, |request| {
        request.allow_classic = Some(true);
        (request.peers[0].public_key, request.peers[0].post_quantum) = (None, true);
    });
    assert!(matches!(error, Error::Refused(Refusal::UnknownPeer(_))), "{error}");
    end.exchange(&other);
}

#[test]
fn a_request_past_a_limit_changes_nothing() {
    let (end, _other) = pair();
    let error = refusal(&end, |request| {
        request.allow_classic = Some(true);
        request.peers.extend((0..MAX_PEERS - 1).map(classic_peer));
    });
    assert!(matches!(error, Error::Refused(Refusal::TooManyPeers)), "{error}");

    let hosts = (0..MAX_PREFIXES as u32).map(|bits| IpNet::V4(Ipv4Addr::from_bits(bits).into()));
    let error =
        refusal(&end, |request| request.peers[0].allowed_ips.extend(hosts.map(PrefixChange::Add)));
    assert!(matches!(error, Error::Refused(Refusal::TooManyPrefixes)), "{error}");
}

#[test]
fn the_port_of_an_applications_socket_is_fixed() {
    let end = End::new(1);
    let port = end.address().port();
    let error = refusal(&end, |request| request.listen_port = Some(port ^ 1));
    assert!(matches!(error, Error::PortIsFixed), "{error}");
    end.apply(|request| request.listen_port = Some(port)).unwrap();
    end.apply(|request| request.listen_port = Some(0)).unwrap();
    assert_eq!(end.address().port(), port);
}

#[test]
fn a_port_that_several_workers_share_is_not_shared_with_another_tunnel() {
    let threads = NonZeroUsize::new(4).unwrap();
    let [one, two] = [1, 2].map(|number| End::build(number, |builder| builder.threads(threads)));
    let error = refusal(&one, |request| request.listen_port = Some(two.address().port()));
    assert!(matches!(error, Error::Port { .. }), "{error}");
}

#[test]
fn metrics_can_move_to_an_overlapping_address_and_stay_when_a_move_fails() {
    let _turn = SOCKETS.write();
    let end = End::new(1);
    let listen = |address| end.apply(|request| request.metrics_listen = Some(address));
    listen(Some((Ipv4Addr::LOCALHOST, 0).into())).unwrap();
    let address = end.status().metrics_listen.unwrap();
    // The same port, which was asked for as 0.
    listen(Some(address)).unwrap();

    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listen(taken.local_addr().ok()).unwrap_err();
    TcpStream::connect(address).unwrap();
    listen(None).unwrap();
    assert_eq!(end.status().metrics_listen, None);
    listen(Some(address)).unwrap();
}

#[test]
fn classical_peers_must_go_before_they_can_be_disallowed() {
    let end = End::new(1);
    end.apply(|request| {
        request.allow_classic = Some(true);
        request.peers.push(classic_peer(0));
    })
    .unwrap();
    let error = refusal(&end, |request| request.allow_classic = Some(false));
    assert!(matches!(error, Error::Refused(Refusal::ClassicPeer(_))), "{error}");
    end.apply(|request| request.mode = Mode::Sync).unwrap();
    assert!(!end.status().allow_classic);
}

#[test]
fn a_request_cannot_disallow_what_the_builder_allowed() {
    let end = End::build(1, |builder| builder.socket(loopback()).allow_classic(true));
    let error = refusal(&end, |request| request.allow_classic = Some(false));
    assert!(matches!(error, Error::Refused(Refusal::ClassicIsFixed)), "{error}");
    end.apply(|request| request.mode = Mode::Sync).unwrap();
    assert!(end.status().allow_classic);
}

#[test]
fn a_fingerprint_never_becomes_a_classical_key() {
    let whole = PeerChange::from(public_key(2));
    let bare = PeerChange::new(whole.fingerprint);
    let disguised = PeerChange::from(PublicKey::classic(*whole.fingerprint.as_bytes()));
    let removal = with(bare.clone(), |peer| peer.remove = true);
    let histories: [&[&[&PeerChange]]; 6] = [
        &[&[&whole], &[&bare]],
        &[&[&whole], &[&disguised]],
        &[&[&whole], &[&removal, &bare]],
        &[&[&bare, &whole]],
        &[&[&whole, &removal, &bare]],
        &[&[&disguised], &[&whole]],
    ];
    for mode in [Mode::Merge, Mode::ReplacePeers, Mode::Sync] {
        for (number, history) in histories.iter().enumerate() {
            let end = End::build(1, |builder| builder.socket(loopback()).allow_classic(true));
            for changes in *history {
                let peers = changes.iter().copied().cloned().collect();
                end.apply(|request| (request.mode, request.peers) = (mode, peers)).unwrap();
            }
            assert_eq!(end.peer().public_key, whole.public_key, "{mode:?}, history {number}");
        }
    }
}

#[test]
fn a_peer_with_our_own_key_is_ignored_and_takes_nothing_from_the_others() {
    let end = End::new(1);
    let claim =
        |number| with(named(number, "same"), |peer| peer.allowed_ips.push(add("10.9.0.0/16")));
    let peers = || -> Vec<(Fingerprint, usize)> {
        end.status().peers.iter().map(|peer| (peer.fingerprint, peer.allowed_ips.len())).collect()
    };
    end.apply(|request| request.peers = vec![claim(2), claim(1)]).unwrap();
    assert_eq!(peers(), [(public_key(2).fingerprint(), 1)]);

    // The same list serves the other member of the mesh.
    end.apply(|request| {
        request.mode = Mode::Sync;
        request.private_key = Some(Some(private_key(2)));
        request.peers = vec![claim(1), claim(2)];
    })
    .unwrap();
    assert_eq!(peers(), [(public_key(1).fingerprint(), 1)]);

    end.apply(|request| request.private_key = Some(Some(private_key(1)))).unwrap();
    assert_eq!(peers(), []);
}

#[test]
fn sync_keeps_sessions_and_roamed_endpoints_and_replacing_peers_does_not() {
    let (end, other) = pair();
    let nowhere = loopback();
    let stale = Some(EndpointSpec::Address(nowhere.local_addr().unwrap()));
    let peer = with(other.as_peer(), |peer| peer.endpoint = stale);
    end.set_peer(peer.clone());
    other.exchange(&end);

    let apply = |mode| {
        end.apply(|request| {
            request.private_key = Some(Some(private_key(1)));
            (request.mode, request.peers) = (mode, vec![peer.clone()]);
        })
        .unwrap();
        (end.peer().session.is_some(), end.peer().endpoint.unwrap())
    };
    assert_eq!(apply(Mode::Sync), (true, other.address()));
    end.exchange(&other);
    assert_eq!(apply(Mode::Merge), (true, nowhere.local_addr().unwrap()));
    assert_eq!(apply(Mode::ReplacePeers), (false, nowhere.local_addr().unwrap()));
}

#[test]
fn a_prefix_that_moves_takes_its_traffic_along() {
    let (hub, two) = pair();
    let three = End::new(3);
    hub.set_peer(three.as_peer());
    three.set_peer(hub.as_peer());
    hub.exchange(&two);

    hub.set_peer(with(three.as_peer(), |peer| peer.allowed_ips.push(add("10.7.0.2/32"))));
    assert_eq!(hub.peer().allowed_ips, []);
    let packet = hub.packet(&two, b"moved");
    hub.send(&packet);
    assert_eq!(three.receive(), packet);
}

#[test]
fn no_packet_reaches_the_wrong_peer_while_every_peer_is_replaced() {
    let (hub, narrow, wide) = (End::new(1), End::new(2), End::new(3));
    narrow.set_peer(hub.as_peer());
    wide.set_peer(hub.as_peer());
    // While the peers between these two are replaced, the first could be without its prefix.
    let replacement = request(|request| {
        (request.mode, request.allow_classic) = (Mode::ReplacePeers, Some(true));
        request.peers.push(narrow.as_peer());
        request.peers.extend((0..2000).map(classic_peer));
        request.peers.push(with(wide.as_peer(), |peer| peer.allowed_ips = vec![add("10.0.0.0/8")]));
    });
    for _ in 0..3 {
        hub.tunnel.apply(replacement.clone()).unwrap();
        let marker = hub.packet(&wide, b"its own");
        hub.send(&marker);
        assert_eq!(wide.receive(), marker);

        let packet = hub.packet(&narrow, b"for the narrow prefix");
        thread::scope(|scope| {
            let change = scope.spawn(|| hub.tunnel.apply(replacement.clone()).unwrap());
            while !change.is_finished() {
                hub.send(&packet);
                thread::sleep(Duration::from_micros(200));
            }
        });
        hub.send(&marker);
        assert_eq!(wide.receive(), marker);
    }
}
