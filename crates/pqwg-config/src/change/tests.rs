use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use pqwg_proto::{Fingerprint, IpNet, PrivateKey, PublicKey, Suite};

use super::*;
use crate::config::{Config, Key};
use crate::uapi::{Command, Decoder};
use crate::{EndpointSpec, Mode, PeerChange, PrefixChange, PskSource, Request};

fn key(seed: u8) -> PublicKey {
    PrivateKey::from_bytes([seed; 32]).public_key(Suite::default()).unwrap()
}

fn id(seed: u8) -> Fingerprint {
    key(seed).fingerprint()
}

/// We have key 1.
fn config(interface: &str, peers: &[(u8, &str)]) -> Config {
    let secret = PrivateKey::from_bytes([1; 32]).reveal();
    let mut text = format!("[Interface]\nPrivateKey = {}\n{interface}\n", *secret);
    for (seed, lines) in peers {
        text += &format!("[Peer]\nPublicKey = {}\n{lines}\n", key(*seed));
    }
    Config::parse(text, "").unwrap()
}

fn state(interface: &str, peers: &[(u8, &str)]) -> State {
    State::of(&config(interface, peers).to_status())
}

fn apply(state: &mut State, request: Request) -> Vec<Difference> {
    let plan = state.plan(request).unwrap();
    state.commit(&plan);
    plan.differences()
}

/// Lines as stock `wg` sends them, where `peer N` stands for a `public_key` line.
fn from_wg(text: &str) -> Request {
    let (mut decoder, text) = (Decoder::new(), format!("set=1;{text};"));
    let mut lines = text.split(';').map(|line| match line.strip_prefix("peer ") {
        Some(seed) => {
            let hex = base16ct::lower::encode_string(id(seed.parse().unwrap()).as_bytes());
            format!("public_key={hex}")
        }
        None => line.replace("ZEROS", &"0".repeat(64)),
    });
    match lines.find_map(|line| decoder.feed(line.as_bytes()).unwrap()) {
        Some(Command::Set(request)) => request,
        other => panic!("{other:?}"),
    }
}

#[test]
fn only_what_was_chosen_can_differ() {
    let peers = [(2, "Endpoint = 192.0.2.1:1"), (3, "RekeyAfter = 30"), (4, "")];
    let mut running = config("", &peers).to_status();
    (running.listen_port, running.allow_classic, running.allow_classic_is_fixed) = (40, true, true);
    (running.fwmark, running.fwmark_is_automatic) = (51820, true);
    running.peers[0].endpoint = "192.0.2.7:1".parse().ok();
    running.peers.iter_mut().for_each(|peer| peer.public_key = None);
    let reload = |interface, peers: &[_]| -> Vec<_> {
        let found =
            apply(&mut State::of(&running), config(interface, peers).to_request(Mode::Sync));
        found.into_iter().map(|it| (it.peer, it.change)).collect()
    };
    assert_eq!(reload("", &peers), []);
    assert_eq!(reload("ListenPort = 40", &peers), []);
    let expected = [
        (None, Change::Settings(vec![Key::FwMark])),
        (Some(id(3)), Change::Settings(vec![Key::PresharedKey, Key::RekeyAfter])),
        (Some(id(5)), Change::Added),
        (Some(id(4)), Change::Removed),
    ];
    let peers = [(1, "Name = us"), peers[0], (3, "PresharedKeyFile = /a"), (5, "")];
    assert_eq!(reload("FwMark = 1", &peers), expected);
}

#[test]
fn a_plan_holds_only_the_peers_that_a_request_touches() {
    let mut state = state("", &[(2, "AllowedIPs = ::2"), (3, "AllowedIPs = ::3"), (4, "")]);
    let request = from_wg("peer 4;allowed_ip=::2/128");
    assert_eq!(state.plan(request.clone()).unwrap().peers.len(), 2);
    let found: Vec<_> =
        apply(&mut state, request).into_iter().map(|it| (it.peer, it.change)).collect();
    assert_eq!(found, [4, 2].map(|it| (Some(id(it)), Change::Settings(vec![Key::AllowedIPs]))));
}

#[test]
fn what_only_one_peer_may_have_can_be_swapped_but_not_shared() {
    for line in ["Name = ", "ExportKeyFile = /run/"] {
        let [a, b] = ["a", "b"].map(|end| format!("{line}{end}"));
        let mut state = state("", &[(2, &a), (3, &b)]);
        apply(&mut state, config("", &[(2, &b), (3, &a)]).to_request(Mode::Merge));
        let refusal = state.plan(config("", &[(4, &a)]).to_request(Mode::Merge)).unwrap_err();
        assert!(refusal.to_string().starts_with("two peers"), "{refusal}");
        apply(&mut state, from_wg("peer 3;remove=true"));
        apply(&mut state, config("", &[(4, &a)]).to_request(Mode::Merge));
    }
    let twice = config("", &[(2, "ExportKeyFile = /run/a"), (3, "ExportKeyFile = /run/.//a")]);
    assert!(matches!(twice.check(), Err(Refusal::DuplicateExportFile(_))));
}

#[test]
fn a_hub_cannot_go_while_a_peer_goes_by_it() {
    let mut state = state("", &[(2, "Name = hub"), (3, "Via = hub")]);
    for request in ["peer 2;remove=true", "peer 2;name=other", "peer 2;via=hub"] {
        assert!(matches!(state.plan(from_wg(request)), Err(Refusal::UnknownHub { .. })));
    }
    apply(&mut state, config("", &[(2, "Name = old"), (4, "Name = hub")]).to_request(Mode::Merge));
    assert_eq!(state.hubs().collect::<Vec<_>>(), [(id(3), id(4))]);
}

#[test]
fn stock_wg_takes_away_nothing_that_it_cannot_give() {
    let lines = "Name = a\nPresharedKeyCommand = fetch\nEndpoint = a.example:1\nMayReach = none\n\
                 ExportKeyFile = /a\nPersistentKeepalive = 5";
    let before = state("", &[(2, lines)]);
    let mut after = before.clone();
    after.interface.automatic_fwmark = 7;
    let found = apply(&mut after, from_wg("fwmark=7;replace_peers=true;peer 2"));
    assert!(
        matches!(&*found, [it] if it.change == Change::Settings(vec![Key::PersistentKeepalive]))
    );
    let peer = after.peer(id(2)).unwrap();
    assert_eq!(peer.psk, PskSource::Command("fetch".into()));
    assert_eq!(peer.endpoint, Some(EndpointSpec::Host { name: "a.example".into(), port: 1 }));

    apply(&mut after, config("", &[(2, "")]).to_request(Mode::ReplacePeers));
    assert_eq!(after.peer(id(2)), state("", &[(2, "")]).peer(id(2)));
}

#[test]
fn peers_that_a_classical_file_could_not_hold_are_told_from_revoked_ones() {
    let file = "private_key=ZEROS;listen_port=0;fwmark=0";
    let both = "peer 2;remove=true;peer 3;remove=true";
    for (requests, displaced) in [
        (vec![format!("{file};{both}")], vec![2, 3]),
        (
            vec![format!("{file};replace_peers=true"), format!("{file};replace_peers=true")],
            vec![2, 3],
        ),
        (vec![format!("{file};{both}"), "peer 2;remove=true".into()], vec![3]),
        (vec![format!("{file};{both}"), "sync=true".into()], vec![]),
        (vec![both.into()], vec![]),
        (vec![format!("{file};peer 2;peer 3;remove=true")], vec![]),
        (vec![format!("pqwg=1;{file};replace_peers=true")], vec![]),
    ] {
        let mut state = state("", &[(2, ""), (3, "")]);
        requests.iter().for_each(|text| drop(apply(&mut state, from_wg(text))));
        let found = BTreeSet::from_iter(state.to_status().displaced_peers);
        assert_eq!(found, displaced.into_iter().map(id).collect(), "{requests:?}");
    }
}

/// The tunnel's tests hold the rules against a naive model. This holds the account of them.
#[test]
fn the_differences_are_exactly_what_a_commit_changes() {
    let keys: Vec<_> = (1..=5).map(key).collect();
    let prefixes = ["10.0.0.0/8", "10.1.0.0/16", "::/0"].map(|it| it.parse::<IpNet>().unwrap());
    let (mut state, mut random) = (State::default(), Rng::with_seed(3));
    let mut seen = 0;
    for _ in 0..1000 {
        let mode = random.choice([Mode::Merge, Mode::ReplacePeers, Mode::Sync]).unwrap();
        let mut request = Request { mode, ..Request::default() };
        for _ in 0..random.u8(..7) {
            let mut change = PeerChange::from(random.choice(&keys).unwrap().clone());
            (change.remove, change.update_only) = (random.u8(..6) == 0, random.u8(..6) == 0);
            change.persistent_keepalive = random.bool().then(|| random.u16(..2));
            let edit = if random.u8(..3) == 0 { PrefixChange::Remove } else { PrefixChange::Add };
            change.allowed_ips.push(edit(random.choice(prefixes).unwrap()));
            request.peers.push(change);
        }
        let peers = |state: &State| -> BTreeMap<_, _> {
            state.to_status().peers.into_iter().map(|peer| (peer.fingerprint, peer)).collect()
        };
        let before = peers(&state);
        let told = apply(&mut state, request).into_iter().map(|it| (it.peer.unwrap(), it.change));
        let (told, after) = (BTreeMap::from_iter(told), peers(&state));
        for id in keys.iter().map(PublicKey::fingerprint) {
            let expected = match (before.get(&id), after.get(&id)) {
                (old, new) if old == new => None,
                (Some(old), Some(new)) => {
                    let keys = [
                        (old.allowed_ips != new.allowed_ips).then_some(Key::AllowedIPs),
                        (old.persistent_keepalive != new.persistent_keepalive)
                            .then_some(Key::PersistentKeepalive),
                    ];
                    Some(Change::Settings(keys.into_iter().flatten().collect()))
                }
                (None, _) => Some(Change::Added),
                (_, None) => Some(Change::Removed),
            };
            seen += usize::from(matches!(expected, Some(Change::Settings(_))));
            assert_eq!(told.get(&id), expected.as_ref());
        }
    }
    assert!(seen > 300, "{seen} changed peers exercise too little");
}

/// Peer `seed`, which had the key `previous`.
fn successor(mode: Mode, seed: u8, previous: Option<u8>, lines: &str) -> Request {
    let mut request = config("", &[(seed, lines)]).to_request(mode);
    request.peers[0].previous_key = Some(previous.map(key));
    request.peers[0].replace_allowed_ips = false;
    request
}

#[test]
fn a_new_peer_takes_over_the_one_with_which_it_shares_a_key() {
    const LINES: &str = "Name = hub\nAllowedIPs = ::2\nMayReach = none";
    for (mode, lines) in [(Mode::Sync, LINES), (Mode::Merge, "")] {
        let mut state = state("", &[(2, LINES)]);
        for (seed, previous) in [(3, Some(2)), (4, Some(2)), (2, None)] {
            let request = successor(mode, seed, previous, lines);
            assert_eq!(state.plan(request.clone()).unwrap().revoked(), BTreeSet::new());
            let found = apply(&mut state, request);
            let found: Vec<_> = found.into_iter().map(|it| (it.peer, it.change)).collect();
            assert_eq!(found, [(Some(id(seed)), Change::Settings(vec![Key::PublicKey]))]);
            let [peer] = &state.to_status().peers[..] else { panic!("not one peer") };
            assert_eq!((peer.fingerprint, &peer.previous_key), (id(seed), &previous.map(key)));
            assert_eq!((peer.allowed_ips.len(), peer.may_reach.len()), (1, 1));
        }
    }
}

#[test]
fn a_peer_that_is_listed_to_stay_is_not_taken_over_and_no_two_share_a_previous_key() {
    let mut state = state("", &[(2, "")]);
    let mut request = successor(Mode::Sync, 3, Some(2), "");
    request.peers.push(key(2).into());
    assert_eq!(apply(&mut state, request.clone())[0].change, Change::Added);
    request.peers.extend(successor(Mode::Sync, 4, Some(2), "").peers);
    assert!(matches!(state.plan(request), Err(Refusal::DuplicatePreviousKey(_))));
}

#[test]
fn only_a_peer_whose_place_nobody_takes_is_revoked() {
    let state =
        state("", &[(2, "Name = a"), (3, "AllowedIPs = ::3"), (4, ""), (5, "AllowedIPs = ::5")]);
    let next = config("", &[(6, "Name = a"), (7, "AllowedIPs = ::3"), (4, "")]);
    for mode in [Mode::Sync, Mode::ReplacePeers] {
        assert_eq!(state.plan(next.to_request(mode)).unwrap().revoked(), [id(5)].into());
    }
}

#[test]
fn peers_with_the_same_options_share_them_until_one_is_changed() {
    let (mut state, slow) = (state("", &[]), "RateLimit = 1mbit");
    let peers = [(2, "Name = a"), (3, slow), (4, "Name = b\nEndpoint = 192.0.2.1:1"), (5, slow)];
    for peer in peers {
        apply(&mut state, config("", &[peer]).to_request(Mode::Merge));
    }
    let share = |state: &State, seeds: [u8; 2]| {
        let [one, other] = seeds.map(|seed| &state.peer(id(seed)).unwrap().options);
        std::sync::Arc::ptr_eq(one, other)
    };
    assert_eq!([[2, 4], [3, 5], [2, 3]].map(|it| share(&state, it)), [true, true, false]);

    apply(&mut state, from_wg("peer 4;persistent_keepalive_interval=5"));
    assert_eq!([2, 4].map(|seed| state.peer(id(seed)).unwrap().persistent_keepalive), [0, 5]);
    apply(&mut state, from_wg("peer 4;persistent_keepalive_interval=0"));
    assert!(share(&state, [2, 4]));
}
