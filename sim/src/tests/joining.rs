//! Rules J1 to J6.

use pqwg_proto::joining::{Doors, Failure, Refusal};
use pqwg_proto::{DropReason, NetworkKey, Protocol, Reply, Suite};

use super::simulation::run_seeds;
use crate::joining::{GUESTS, Party, SERVER};
use crate::{ms, secs, simulate_joining};

fn joined(suite: Suite, prepare: impl FnOnce(&mut Party)) -> Party {
    let mut party = Party::new(1, suite, 2, 1);
    prepare(&mut party);
    party.start(0);
    party.run(secs(120));
    party
}

/// A request of the attempt that is named by this byte.
fn request(party: &Party, attempt: u8, counter: u8, kind: u8, piece: u8) -> Vec<u8> {
    [&[attempt; 16][..], &[counter, 0, 0, 0], &party.challenge().0, &[kind, piece, 0]].concat()
}

#[test]
fn racing_machines_end_as_one_peer_for_each_use_through_any_mishaps() {
    run_seeds(|seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        simulate_joining(&Vec::from_iter((0..rng.usize(30..150)).map(|_| rng.u8(..))));
    });
}

#[test]
fn every_suite_joins_over_a_lossy_path() {
    for suite in Suite::available() {
        let party =
            joined(suite, |party| (party.net.path.loss, party.net.path.jitter) = (0.2, ms(30)));
        let welcome = party.guests[0].outcome.clone().unwrap().unwrap();
        let server_key = party.net.hosts[SERVER].public_key(Protocol::PostQuantum(suite));
        assert_eq!((welcome.server_key, &*welcome.server_name), (server_key, "vpn"), "{suite}");
    }
}

#[test]
fn the_websocket_is_used_only_where_udp_gets_no_answer() {
    let party = joined(Suite::default(), |_| {});
    assert!(party.sent(GUESTS).all(|it| !it.is_websocket()));
    let party = joined(Suite::default(), |it| it.net.lose = Box::new(|it| !it.is_websocket()));
    assert!(matches!(party.guests[0].outcome, Some(Ok(_))));
}

#[test]
fn a_recording_a_changed_request_and_junk_get_no_answer() {
    let mut party = joined(Suite::default(), |_| {});
    let recording: Vec<_> = party.sent(GUESTS).map(|it| it.bytes.clone()).collect();
    let answers = party.sent(SERVER).count();
    assert_eq!(answers, recording.len());
    recording.iter().for_each(|bytes| party.inject_from_elsewhere(SERVER, bytes.clone()));
    assert_eq!(party.net.drops(SERVER, DropReason::Replay), answers as u64);
    // A server that has forgotten the counters would answer the request unchanged.
    party.restart_server();
    for at in 4..1232 {
        let mut bytes = recording[0].clone();
        bytes[at] ^= 1;
        party.inject_from_elsewhere(SERVER, bytes);
    }
    party.inject_from_elsewhere(SERVER, recording[0][..1231].to_vec());
    assert_eq!(party.net.hosts[SERVER].device.occupancy().inbox, 0);
    assert_eq!(party.net.drops(SERVER, DropReason::NotInvited), 1228);
    party.inject_from_elsewhere(SERVER, recording[0].clone());
    party.run(secs(1));
    assert_eq!(party.sent(SERVER).count(), answers + 1);
}

#[test]
fn a_recorded_claim_does_not_reach_a_keeper_that_has_restarted() {
    let mut party = joined(Suite::default(), |_| {});
    party.admitted.clear();
    party.restart_server();
    let recording: Vec<_> = party.sent(GUESTS).map(|it| it.bytes.clone()).collect();
    recording.into_iter().for_each(|bytes| party.inject_from_elsewhere(SERVER, bytes));
    party.run(secs(1));
    assert_eq!(party.admitted, []);
}

#[test]
fn an_expired_or_withdrawn_invitation_gets_no_answer() {
    let expire = |party: &mut Party| party.net.hosts[SERVER].epoch += secs(3600);
    let withdraw = |party: &mut Party| party.post(Reply::Doors(Doors::default()));
    for party in [joined(Suite::default(), expire), joined(Suite::default(), withdraw)] {
        assert_eq!(party.sent(SERVER).count(), 0);
        assert!(party.net.drops(SERVER, DropReason::NotInvited) > 100);
    }
}

#[test]
fn a_second_key_is_refused_and_the_first_may_repeat() {
    let mut party = joined(Suite::default(), |_| {});
    (0..2).for_each(|guest| party.start(guest));
    party.run(secs(1));
    assert!(matches!(party.guests[0].outcome, Some(Ok(_))));
    assert_eq!(party.guests[1].outcome, Some(Err(Failure::Refused(Refusal::Used))));
}

#[test]
fn a_thief_of_the_invitation_cannot_pose_as_the_server() {
    let other = NetworkKey::from_bytes([9; 32]).signer().unwrap();
    let party = joined(Suite::default(), |party| party.signer = other);
    assert_eq!(party.guests[0].outcome, Some(Err(Failure::Impostor)));
}

#[test]
fn a_worker_cannot_change_the_key_in_a_claim() {
    let mut party = joined(Suite::default(), |party| party.keeper_is_busy = true);
    let claim = party.net.hosts[SERVER].claims.pop().unwrap().to_bytes();
    // The name, the attempt, the MAC, and both ends of the key.
    for (at, admitted) in [(16, 0), (32, 0), (48, 0), (claim.len() - 1, 0), (0, 1)] {
        let mut bytes = claim.clone();
        bytes[at] ^= 1;
        party.net.hosts[SERVER].claims =
            Vec::from_iter(pqwg_proto::joining::Claim::from_bytes(&bytes));
        party.keeper_is_busy = false;
        party.run(ms(0));
        assert_eq!(party.admitted.len(), admitted, "{at}");
    }
}

#[test]
fn a_holder_s_attempts_fill_only_so_much_and_give_way_when_idle() {
    let mut party = Party::new(1, Suite::default(), 1, 1);
    party.keeper_is_busy = true;
    for (attempt, piece) in (0..=255).flat_map(|attempt| [(attempt, 0), (attempt, 1)]) {
        party.forge(SERVER, &request(&party, attempt, piece, 1, piece));
        party.run(ms(1));
    }
    let bytes = party.net.hosts[SERVER].device.occupancy().joining_bytes;
    assert!((2_000_000..=2 << 20).contains(&bytes), "{bytes}");
    assert_eq!(party.net.hosts[SERVER].claims.len(), 1);
    party.keeper_is_busy = false;
    party.start(0);
    party.run(secs(7));
    assert!(matches!(party.guests[0].outcome, Some(Ok(_))));
}
