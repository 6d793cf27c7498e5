//! Letters and replies between two tunnels' keepers.

use std::sync::mpsc::{self, Receiver};

use pqwg_config::Problem;
use pqwg_proto::{Edition, Letter, Reply, Standing};

use crate::end::*;

fn end(number: u8) -> (End, Receiver<Letter>) {
    let (deliver, letters) = mpsc::channel();
    let deliver = move |letter| drop(deliver.send(letter));
    (End::build(number, |builder| builder.socket(loopback()).post(deliver)), letters)
}

#[test]
fn a_follower_hears_its_edition_and_gets_a_large_answer() {
    let ((server, to_server), (follower, to_follower)) = (end(1), end(2));
    let (id, edition) = (public_key(2).fingerprint(), Edition([1; 16]));
    server.set_peer(follower.as_peer());
    follower.set_peer(with(server.as_peer(), |peer| peer.is_followed = Some(true)));
    follower.exchange(&server);
    assert_eq!(to_server.recv_timeout(PATIENCE), Ok(Letter::Followed));
    server.tunnel.post(Reply::Editions(vec![(id, edition)]));
    assert_eq!(to_follower.recv_timeout(PATIENCE), Ok(Letter::News(edition)));
    assert_eq!([server.peer().follower, follower.peer().profile], [Some(Standing::Behind); 2]);

    follower.tunnel.post(Reply::Ask(b"what".into()));
    assert_eq!(to_server.recv_timeout(PATIENCE), Ok(Letter::Question(id, b"what".into())));
    let answer: Vec<u8> = (0..2_000_000u32).map(|at| (at % 251) as u8).collect();
    server.tunnel.post(Reply::Answer(id, answer.clone()));
    let mut letters = std::iter::from_fn(|| to_follower.recv_timeout(PATIENCE).ok());
    assert!(letters.find(|it| !matches!(it, Letter::News(_))) == Some(Letter::Answer(answer)));

    follower.edit_peer(|peer| peer.edition = Some(Some(edition)));
    eventually("the server knows", || server.peer().follower == Some(Standing::Current));
    assert_eq!(follower.peer().profile, Some(Standing::Current));
}

#[test]
fn a_member_whose_server_no_longer_vouches_for_it_has_a_problem_of_its_own() {
    let (one, _two) = pair();
    one.edit_peer(|peer| peer.is_vouched = Some(true));
    for (until, problem) in [(1, Some(Problem::Unvouched)), (1 << 33, None)] {
        one.set_peer(with(public_key(3).into(), |peer: &mut pqwg_config::PeerChange| {
            (peer.is_followed, peer.vouches_until) = (Some(true), Some(Some(until)));
        }));
        assert_eq!(one.peer().problem, problem);
    }
}
