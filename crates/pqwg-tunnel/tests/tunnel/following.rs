//! A server's key and endpoint change under a client, and a server sends a client away.

use std::net::SocketAddr;

use pqwg_config::{EndpointSpec, FallbackSpec, Mode, PeerChange, Problem};

use crate::end::{End, eventually, loopback, pair, private_key, public_key, with};

const NEW: u8 = 9;

fn sync(client: &End, server: PeerChange) {
    let key = client.status().private_key;
    let applied = client.apply(|request| {
        (request.mode, request.private_key) = (Mode::Sync, Some(key));
        request.peers.push(server);
    });
    applied.unwrap();
}

fn udp(address: SocketAddr) -> FallbackSpec {
    FallbackSpec::Udp(EndpointSpec::Address(address))
}

/// `peer` is what the client has been told of the server so far.
pub fn rotate(server: &End, client: &End, peer: PeerChange) {
    client.exchange(server);
    let (old, before) = (server.status().private_key, client.peer());
    let set_keys = |previous| {
        server.apply(|request| {
            request.private_key = Some(Some(private_key(NEW)));
            request.previous_private_key = Some(previous);
        })
    };
    set_keys(old).unwrap();
    let previous = peer.public_key.clone();
    let peer = with(peer, |peer| {
        (peer.fingerprint, peer.public_key) =
            (public_key(NEW).fingerprint(), Some(public_key(NEW)));
    });
    sync(client, with(peer.clone(), |peer| peer.previous_key = Some(previous)));
    eventually("both ends use the new key", || {
        client.exchange(server);
        client.peer().is_key_proved && server.peer().uses_current_key
    });
    sync(client, peer);
    set_keys(None).unwrap();
    client.exchange(server);
    let after = client.peer();
    assert_eq!((after.fingerprint, after.previous_key), (public_key(NEW).fingerprint(), None));
    assert_eq!((after.handshakes, after.answering_way), (2, before.answering_way));
    assert_eq!((client.status().peers.len(), server.peer().problem), (1, None));
}

#[test]
fn a_new_key_takes_over_the_peer() {
    let (server, client) = pair();
    rotate(&server, &client, server.as_peer());
}

#[test]
fn a_new_endpoint_is_taken_if_it_answers_and_else_the_former_one_stands_in() {
    let (server, client) = (End::build(1, |builder| builder), End::new(2));
    server.set_peer(client.as_peer());
    sync(&client, server.as_peer());
    assert_eq!(client.peer().answering_way, None);
    client.exchange(&server);
    let (old, deaf) = (server.address(), loopback());
    assert_eq!(client.peer().answering_way, Some(udp(old)));

    let move_to = |new: SocketAddr| {
        let peer = with(server.as_peer(), |peer| {
            (peer.endpoint, peer.fallback) =
                (Some(EndpointSpec::Address(new)), Some(vec![udp(old)]));
        });
        sync(&client, peer);
    };
    move_to(deaf.local_addr().unwrap());
    eventually("the former one answers", || client.peer().answering_way == Some(udp(old)));
    client.exchange(&server);

    // Only Linux has more than one address on loopback.
    if cfg!(target_os = "linux") {
        let new = SocketAddr::from(([127, 0, 0, 2], old.port()));
        move_to(new);
        eventually("the new one answers", || {
            client.exchange(&server);
            client.peer().answering_way == Some(udp(new))
        });
    }
}

#[test]
fn a_peer_is_told_that_it_has_expired_or_is_removed_until_a_handshake_succeeds() {
    let (server, client) = pair();
    let connect = || {
        client.edit_peer(|peer| peer.probe = true);
        eventually("the server holds its Offer", || server.peer().rtt_ms.is_some());
        assert_eq!(client.peer().problem, None);
    };
    connect();
    server.edit_peer(|peer| peer.remove = true);
    eventually("it knows", || client.peer().problem == Some(Problem::OurKeyRemoved));

    let past = Some(Some("2020-01-01".parse().unwrap()));
    server.set_peer(with(client.as_peer(), |peer| peer.expires = past));
    client.edit_peer(|peer| peer.probe = true);
    eventually("it knows", || client.peer().problem == Some(Problem::OurKeyExpired));
    assert_eq!(server.peer().handshakes, 0);

    server.edit_peer(|peer| peer.expires = Some(None));
    connect();
}
