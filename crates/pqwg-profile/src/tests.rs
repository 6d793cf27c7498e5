//! A publisher and a follower, joined by hand.

use std::time::{Duration, Instant};

use pqwg_config::config::{Config, Consent, Options, PeerConfig};
use pqwg_config::words::join;
use pqwg_config::{Request, Status};
use pqwg_proto::{
    Fingerprint, Letter, MAX_ANSWER, NetworkKey, PrivateKey, PublicKey, Reply, Suite, hash,
};

use crate::wire::{self, Answer, Question};
use crate::{Follower, Following, Held, Home, HomeError, Publisher, Refusal};

const SERVER: u16 = 1;
const ALICE: u16 = 2;
const BOB: u16 = 3;
const NOW: u64 = 1_800_000_000;
const MEMBER: &str = "Relay = true";

fn private(number: u16) -> PrivateKey {
    PrivateKey::from_bytes(hash(&[&number.to_le_bytes()]))
}

fn public(number: u16) -> PublicKey {
    private(number).public_key(Suite::default()).unwrap()
}

fn id(number: u16) -> Fingerprint {
    public(number).fingerprint()
}

fn network() -> NetworkKey {
    NetworkKey::from_bytes([7; 32])
}

/// Peer N is called `pN`, and has the address N in 10.7.0.0/16.
fn server_with(interface: &str, peers: &[(u16, &str)]) -> Publisher {
    let mut text = format!("[Interface]\nAddress = 10.7.0.1/16\n{interface}\n");
    for (key, usual) in [
        ("PrivateKey", &*private(SERVER).reveal()),
        ("NetworkKey", &*network().reveal()),
        ("PublicEndpoint", &"192.0.2.1:1".into()),
    ] {
        if !interface.contains(key) {
            text += &format!("{key} = {usual}\n");
        }
    }
    for (number, lines) in peers {
        let ([high, low], key) = (number.to_be_bytes(), public(*number));
        let name = if lines.contains("Name") { String::new() } else { format!("Name = p{number}") };
        text += &format!(
            "[Peer]\n{name}\nPublicKey = {key}\nAllowedIPs = 10.7.{high}.{low}\n{lines}\n"
        );
    }
    Publisher::new("hub", &Config::parse(text, "hub.conf").unwrap(), |_| true, &[]).unwrap()
}

fn server(peers: &[(u16, &str)]) -> Publisher {
    server_with("", peers)
}

/// Alice's own config. `rest` starts in the server's section.
fn own(interface: &str, rest: &str) -> Config {
    let (key, pin) = (private(ALICE).reveal(), network().signer().unwrap().pin());
    let text = format!(
        "[Interface]\nPrivateKey = {}\nFollow = {pin}\n{interface}\n[Peer]\nPublicKey = {}\n{rest}",
        *key,
        public(SERVER)
    );
    Config::parse_with(text, "alice.conf", Options::default().without_profile()).unwrap()
}

fn alice() -> Follower {
    Follower::new(&own("", ""), None).unwrap()
}

fn edition_for_alice(server: &Publisher) -> pqwg_proto::Edition {
    server.editions().into_iter().find(|(peer, _)| *peer == id(ALICE)).unwrap().1
}

fn question(follower: &mut Follower, server: &Publisher) -> Option<Vec<u8>> {
    follower.hear(edition_for_alice(server), NOW);
    follower.question(std::array::from_fn(|_| fastrand::u8(..)), NOW)
}

/// Gives the bytes that it took.
fn sync(follower: &mut Follower, server: &Publisher) -> usize {
    let mut bytes = 0;
    while let Some(question) = question(follower, server) {
        let answer = server.answer(id(ALICE), &question, &[0; 32]).unwrap();
        follower.take(&answer).unwrap();
        bytes += question.len() + answer.len();
    }
    bytes
}

fn held_from(server: &Publisher) -> Held {
    let mut follower = alice();
    sync(&mut follower, server);
    follower.held().unwrap().clone()
}

fn merged(own: &Config, peers: &[(u16, &str)]) -> Config {
    own.following(Some(&held_from(&server(peers))))
}

fn prefixes(peer: &PeerConfig) -> String {
    join(&peer.allowed_ips, " ")
}

fn ways(config: &Config) -> String {
    let server = &config.peers[0];
    format!("{} {}", join(&server.endpoint, ""), join(&server.fallback, " ")).trim().into()
}

#[test]
fn a_profile_gives_a_bare_config_all_that_the_server_has_decided() {
    let terms = "Relay = true\nClientRoutes = 192.168.1.0/24\nClientDNS = 10.7.0.1, ~corp.example";
    let bob = "Relay = true\nAllowedIPs = 192.168.2.0/24, ::/0\nMayReach = 10.7.0.2:22/tcp\nExpires = 2099-01-31";
    let config = merged(&own("", ""), &[(ALICE, terms), (BOB, bob), (4, "")]);
    assert_eq!(config.warnings, []);
    config.check().unwrap();
    let interface = &config.interface;
    assert_eq!(join(&interface.addresses, " "), "10.7.0.2/32");
    assert_eq!(
        (join(&interface.dns, ""), join(&interface.dns_search, "")),
        ("10.7.0.1".into(), "~corp.example".into())
    );
    let [hub, bob] = &config.peers[..] else { panic!("{:?}", config.peers) };
    assert_eq!((&*prefixes(hub), &*ways(&config)), ("10.7.0.0/16 192.168.1.0/24", "192.0.2.1:1"));
    assert_eq!((hub.persistent_keepalive, hub.vouches_until), (Some(25), Some(NOW + 86_400)));
    assert_eq!((&bob.public_key, &*prefixes(bob)), (&public(BOB), "10.7.0.3/32 192.168.2.0/24"));
    assert_eq!((bob.via.as_deref(), bob.is_vouched), (Some("hub"), Some(true)));
    assert_eq!(
        (&*join(&bob.may_reach, " "), &*join(bob.expires, "")),
        ("10.7.0.2/32:22/tcp", "2099-01-31")
    );
    assert_eq!(join(&interface.firm_routes, " "), "192.168.2.0/24 10.7.0.0/16 192.168.1.0/24");
}

#[test]
fn the_config_s_own_lines_win_and_both_limits_hold() {
    let rest = format!(
        "Endpoint = 10.0.0.1:9\nFallback = 10.0.0.2:9\nPersistentKeepalive = 5\n\
         [Peer]\nPublicKey = {}\nMayReach = 10.7.0.2:1-30/tcp\n\
         [Peer]\nName = p3\nPublicKey = {}\nAllowedIPs = 192.168.0.0/16",
        public(BOB),
        public(9)
    );
    let terms = "Relay = true\nClientRoutes = 192.168.1.0/24, 10.1.0.0/16\nClientDNS = 10.7.0.1, ~a.example";
    let bob = "Relay = true\nAllowedIPs = 192.168.2.0/24\nMayReach = 10.7.0.2:22-99/tcp";
    let config =
        merged(&own("Address = 10.7.0.9\nDNS = 10.0.0.53", &rest), &[(ALICE, terms), (BOB, bob)]);
    config.check().unwrap();
    assert_eq!(
        (&*join(&config.interface.addresses, ""), &*join(&config.interface.dns, "")),
        ("10.7.0.9/32", "10.0.0.53")
    );
    assert_eq!(ways(&config), "10.0.0.1:9 192.0.2.1:1 10.0.0.2:9");
    let [hub, bob, other] = &config.peers[..] else { panic!() };
    assert_eq!((&*prefixes(hub), hub.persistent_keepalive), ("10.7.0.0/16 10.1.0.0/16", Some(5)));
    assert_eq!(
        (&*prefixes(bob), &*join(&bob.may_reach, "")),
        ("10.7.0.3/32", "10.7.0.2/32:22-30/tcp")
    );
    assert_eq!((&*prefixes(other), other.is_vouched), ("192.168.0.0/16", None));
}

#[test]
fn a_section_for_a_member_goes_with_it_but_no_profile_displaces_another_peer() {
    let rest = format!(
        "Name = hub\n[Peer]\nPublicKey = {}\nVia = hub\nAllowedIPs = 10.7.0.3\n\
         [Peer]\nPublicKey = {}\nAllowedIPs = 10.7.9.0/24",
        public(BOB),
        public(9)
    );
    let config = merged(&own("", &rest), &[(ALICE, MEMBER)]);
    assert!(config.peers[1].is_dropped);
    assert_eq!(prefixes(&config.peers[2]), "10.7.9.0/24");
}

#[test]
fn a_full_tunnel_takes_consent_however_it_is_spelled() {
    let slices = join((1..=223).map(|first| format!("{first}.0.0.0/8")), ",");
    let sliced = format!("ClientRoutes = {slices}");
    for (terms, bob) in [
        ("ClientRoutes = 0.0.0.0/0", ""),
        ("ClientRoutes = 0.0.0.0/1, 128.0.0.0/1", ""),
        ("ClientRoutes = 2000::/3", ""),
        (&sliced, ""),
        ("", "AllowedIPs = 0.0.0.0/1, 128.0.0.0/1"),
    ] {
        let held = held_from(&server(&[
            (ALICE, &format!("{MEMBER}\n{terms}")),
            (BOB, &format!("{MEMBER}\n{bob}")),
        ]));
        assert_eq!(held.asks(), [Consent::FullTunnel]);
        let is_full = |config: &Config| {
            let far =
                ["198.51.100.1", "2001:db8::1"].map(|it| it.parse::<std::net::IpAddr>().unwrap());
            config
                .peers
                .iter()
                .flat_map(|it| &it.allowed_ips)
                .any(|it| far.iter().any(|far| it.contains(far)))
        };
        let refusing = own("", "").following(Some(&held));
        assert!(!is_full(&refusing) && prefixes(&refusing.peers[0]).contains("10.7.0.0/16"));
        assert!(refusing.warnings[0].message.contains("FollowAllow = full-tunnel"));
        let agreeing = own("FollowAllow = full-tunnel", "").following(Some(&held));
        assert!(is_full(&agreeing) && agreeing.warnings.is_empty());
        assert!(agreeing.interface.firm_routes.iter().all(|it| it.prefix_len() >= 8));
    }
    assert_eq!(
        held_from(&server(&[(ALICE, "ClientRoutes = 10.0.0.0/8, 198.51.100.0/24, fc00::/7")]))
            .asks(),
        []
    );
    assert_eq!(
        prefixes(&own("FollowAllow = full-tunnel", "").following(None).peers[0]),
        "0.0.0.0/0 ::/0"
    );
}

#[test]
fn all_lookups_take_consent() {
    for (dns, takes_all) in [
        ("10.7.0.1", true),
        ("10.7.0.1, corp.example", true),
        ("10.7.0.1, ~corp.example, ~.", true),
        ("10.7.0.1, ~COM.", true),
        ("10.7.0.1, ~corp.example, ~internal", false),
    ] {
        let terms = format!("ClientDNS = {dns}");
        assert_eq!(
            merged(&own("", ""), &[(ALICE, &terms)]).interface.dns.is_empty(),
            takes_all,
            "{dns}"
        );
        assert_eq!(
            merged(&own("FollowAllow = all-lookups", ""), &[(ALICE, &terms)]).interface.dns.len(),
            1
        );
    }
}

#[test]
fn a_replayed_foreign_forged_or_oversized_profile_changes_nothing() {
    let (old, new) =
        (server(&[(ALICE, "")]), server(&[(ALICE, "ClientRoutes = 10.1.0.0/16"), (BOB, "")]));
    let other = format!("NetworkKey = {}", *NetworkKey::from_bytes([8; 32]).reveal());
    let foreign = server_with(&other, &[(ALICE, "")]);
    let mut follower = alice();
    let first = old.answer(id(ALICE), &question(&mut follower, &old).unwrap(), &[0; 32]).unwrap();
    follower.take(&first).unwrap();
    let before = follower.held().cloned();
    assert!(matches!(follower.take(&first), Err(Refusal::Unasked)));

    let honest = |question: &[u8]| new.answer(id(ALICE), question, &[0; 32]).unwrap();
    let mut refusal = |answer: &dyn Fn(&[u8]) -> Vec<u8>| {
        let question = question(&mut follower, &new).unwrap();
        let refusal = follower.take(&answer(&question)).unwrap_err();
        assert!(matches!(follower.take(&honest(&question)), Err(Refusal::Unasked)));
        assert_eq!(follower.held(), before.as_ref());
        format!("{refusal:?}")
    };
    assert_eq!(refusal(&|_| first.clone()), "Forged");
    assert_eq!(refusal(&|it| new.answer(id(BOB), it, &[0; 32]).unwrap()), "Forged");
    assert_eq!(refusal(&|it| foreign.answer(id(ALICE), it, &[0; 32]).unwrap()), "Foreign");
    assert_eq!(refusal(&|_| vec![0; MAX_ANSWER + 1]), "Malformed");
    // A broken worker asks in our name, for a serial of its choice.
    assert_eq!(refusal(&|it| honest(&[&it[..34], &[0xfe; 8], &it[42..]].concat())), "Forged");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let (at, bit, is_cut) = (random.usize(..), random.u8(..8), random.bool());
        refusal(&|question| {
            let mut answer = honest(question);
            let at = at % answer.len();
            if is_cut {
                answer.truncate(at)
            } else {
                answer[at] ^= 1 << bit
            }
            answer
        });
    }
    sync(&mut follower, &new);
    assert_eq!(follower.held().unwrap().serial, 2);
}

#[test]
fn a_signed_profile_that_names_a_command_or_the_kill_switch_changes_nothing() {
    let (server, signer) = (server(&[(ALICE, "")]), network().signer().unwrap());
    for (from, to, is_taken) in [
        ("\"dns\":[]", "\"dns\":[\"a.example\"]", true),
        ("\"dns\":[]", "\"dns\":[],\"PostUp\":\"id\"", false),
        ("\"dns\":[]", "\"dns\":[],\"kill_switch\":false", false),
        ("\"dns\":[]", "\"dns\":[\"a.example\\nPostUp = id\"]", false),
        ("\"name\":\"hub\"", "\"name\":\"hub\\nKillSwitch = false\"", false),
        ("\"name\":\"hub\"", "\"name\":\"hub\",\"psk_command\":\"id\"", false),
        ("10.7.0.2", "127.0.0.1", false),
    ] {
        let mut follower = alice();
        let question = question(&mut follower, &server).unwrap();
        let honest = server.answer(id(ALICE), &question, &[0; 32]).unwrap();
        let honest = Answer::decode(&honest).unwrap();
        let head = str::from_utf8(honest.head).unwrap();
        assert!(head.contains(from));
        let head = head.replace(from, to).into_bytes();
        let Some(Question::Profile { nonce, .. }) = Question::decode(&question) else { panic!() };
        let signed = wire::signed(id(ALICE), (nonce, 1), &head, &[hash(&[b"[]"]); wire::PAGES]);
        let signature = &signer.sign(&[&signed], &[0; 32]).unwrap();
        let taken = follower.take(&Answer { head: &head, signature, ..honest }.encode());
        assert_eq!((taken.is_ok(), follower.held().is_some()), (is_taken, is_taken), "{to}");
    }
}

#[test]
fn only_a_member_gets_keys_and_a_fingerprint_does_not_pass_for_one() {
    let server = server(&[(ALICE, MEMBER), (BOB, MEMBER), (4, "")]);
    let keys = |from, of| {
        let answer =
            server.answer(id(from), &Question::Keys(&[*id(of).as_bytes()]).encode(), &[0; 32]);
        answer.map(|it| String::from_utf8(it).unwrap().trim() == public(of).to_string())
    };
    let given = [keys(ALICE, BOB), keys(4, SERVER), keys(ALICE, 4), keys(4, BOB), keys(5, SERVER)];
    assert_eq!(given, [Some(true), Some(true), Some(false), Some(false), None]);

    let mut follower = alice();
    let answer = server.answer(id(ALICE), &question(&mut follower, &server).unwrap(), &[0; 32]);
    follower.take(&answer.unwrap()).unwrap();
    question(&mut follower, &server).unwrap();
    // It reads as a classical key with that very id.
    assert!(matches!(follower.take(id(BOB).to_string().as_bytes()), Err(Refusal::NoKeys)));
    let config = own("", "").following(follower.held());
    assert_eq!((config.peers.len(), config.peers[0].edition), (1, None));
}

#[test]
fn a_member_hears_only_of_those_that_it_may_reach_or_be_reached_by() {
    let peers = [
        (ALICE, "Relay = true\nMayReach = 10.7.0.3:22/tcp"),
        (BOB, "Relay = true\nMayReach = 10.1.0.0/16"),
        (4, "Relay = true\nMayReach = 10.7.0.0/24/icmp, 10.1.0.0/16"),
        (5, "Relay = true\nMayReach = 10.7.0.3"),
    ];
    let config = merged(&own("", ""), &peers);
    let mut seen: Vec<_> = config.peers[1..]
        .iter()
        .map(|it| format!("{} {}", it.label(), join(&it.may_reach, " ")))
        .collect();
    seen.sort();
    assert_eq!(seen, ["p3 none", "p4 10.7.0.2/32/icmp"]);
}

#[test]
fn one_change_among_many_members_resends_one_page_and_one_key() {
    let members: Vec<_> = (ALICE..1003).map(|number| (number, MEMBER)).collect();
    let mut follower = alice();
    assert!(sync(&mut follower, &server(&members[..1000])) > 1_600_000);
    let bytes = sync(&mut follower, &server(&members));
    assert!(bytes < 15_000, "{bytes}");
    assert_eq!(own("", "").following(follower.held()).peers.len(), 1001);
}

#[test]
fn an_edition_changes_only_for_those_whom_a_change_may_concern() {
    let edition = |peers: &[(u16, &str)]| edition_for_alice(&server(peers));
    assert_eq!(edition(&[(ALICE, "")]), edition(&[(ALICE, ""), (BOB, MEMBER)]));
    assert_ne!(edition(&[(ALICE, "")]), edition(&[(ALICE, "ClientKeepalive = 9")]));
    let mesh = |bob: &str| edition(&[(ALICE, MEMBER), (BOB, &format!("{MEMBER}\n{bob}"))]);
    assert_eq!(mesh(""), mesh("ClientKeepalive = 9"));
    for limit in ["MayReach = none", "Expires = 2099-01-31", "AllowedIPs = 10.1.0.0/16"] {
        assert_ne!(mesh(""), mesh(limit));
    }
}

#[test]
fn serials_rise_when_the_server_goes_back_to_a_backup() {
    let mut follower = alice();
    for (serial, terms) in (1..).zip(["", "ClientRoutes = 10.1.0.0/16", ""]) {
        sync(&mut follower, &server(&[(ALICE, terms)]));
        let held = follower.held().unwrap();
        assert_eq!((held.serial, held.head.routes.is_empty()), (serial, terms.is_empty()));
    }
}

#[test]
fn only_a_member_asks_for_word_and_a_clock_set_back_counts_as_none() {
    for (terms, later, asks) in [
        (MEMBER, NOW + 3599, false),
        (MEMBER, NOW + 3600, true),
        (MEMBER, NOW - 1, true),
        ("", NOW + 999_999, false),
    ] {
        let (mut follower, server) = (alice(), server(&[(ALICE, terms)]));
        sync(&mut follower, &server);
        follower.hear(edition_for_alice(&server), later);
        assert_eq!(follower.has_question(), asks);
    }
}

#[test]
fn the_key_and_the_endpoint_that_last_answered_outlast_any_number_that_do_not() {
    let mut follower = alice();
    let mut after = |key: u16, endpoint: &str, has_answered: bool| {
        let lines = format!("PrivateKey = {}\nPublicEndpoint = {endpoint}", *private(key).reveal());
        sync(&mut follower, &server_with(&lines, &[(ALICE, "")]));
        if has_answered {
            follower.prove(Some(id(key)), Some(&endpoint.parse().unwrap()));
        }
        let held = Held::from_bytes(&follower.held().unwrap().to_bytes()).unwrap();
        let config = own("", "").following(Some(&held));
        assert_eq!(config.peers[0].public_key, public(key));
        (config.peers[0].previous_key.clone(), ways(&config))
    };
    assert_eq!(after(10, "a.example:1", true), (None, "a.example:1".into()));
    assert_eq!(
        after(11, "b.example:1", false),
        (Some(public(10)), "b.example:1 a.example:1".into())
    );
    assert_eq!(
        after(12, "c.example:1", false),
        (Some(public(10)), "c.example:1 a.example:1".into())
    );
    assert_eq!(after(12, "c.example:1", true), (None, "c.example:1".into()));
}

#[test]
fn version_1_of_the_stored_profile_opens_and_damage_is_named() {
    let (pin, hub) = (network().signer().unwrap().pin(), id(SERVER));
    let stored = format!(
        r#"{{"version":1,"pin":"{pin}","serial":3,"heard":5,"section":"{hub}","proven":{{"id":"{hub}","ways":[]}},
        "head":{{"edition":"AAAAAAAAAAAAAAAAAAAAAQ==","name":"a","addresses":["10.7.0.2"],"routes":["10.1.0.0/16"],
        "dns":[],"keepalive":25,"is_member":true,"server":{{"name":"hub","id":"{hub}","addresses":["10.7.0.1/24"],
        "ways":["hub.example:1"]}}}},"members":[{{"id":"{}","name":"b","addresses":["10.7.0.3"],"may_reach":["none"]}}],
        "keys":["{}","{}"]}}"#,
        id(BOB),
        public(SERVER),
        public(BOB)
    );
    let config = own("", "").following(Some(&Held::from_bytes(stored.as_bytes()).unwrap()));
    assert_eq!(
        join(config.peers.iter().map(prefixes), ", "),
        "10.7.0.0/24 10.1.0.0/16, 10.7.0.3/32"
    );
    for damaged in [&stored[..900], &stored.replace(":1,", ":2,"), ""] {
        assert!(
            Held::from_bytes(damaged.as_bytes()).unwrap_err().to_string().contains("delete it")
        );
    }
}

/// A host that refuses every reload.
#[derive(Default)]
struct Stubborn {
    questions: Vec<Vec<u8>>,
    requests: Vec<Request>,
    stored: Option<Held>,
    reloads: u32,
}

impl Home for Stubborn {
    fn post(&mut self, reply: Reply) {
        let Reply::Ask(question) = reply else { panic!() };
        self.questions.push(question);
    }

    fn request(&mut self, request: Request) -> Result<(), HomeError> {
        self.requests.push(request);
        Ok(())
    }

    fn status(&mut self) -> Result<Status, HomeError> {
        Ok(Status::default())
    }

    fn store(&mut self, held: &Held) -> Result<(), HomeError> {
        self.stored = Some(held.clone());
        Ok(())
    }

    fn apply(&mut self, _: &Config, _: &Held) -> Result<(), HomeError> {
        self.reloads += 1;
        Err("no".into())
    }
}

#[test]
fn what_takes_access_away_holds_though_the_rest_cannot_be_applied() {
    let old = held_from(&server(&[(ALICE, MEMBER), (BOB, MEMBER), (4, MEMBER)]));
    let new = server(&[
        (ALICE, "Relay = true\nClientRoutes = 10.1.0.0/16"),
        (4, "Relay = true\nMayReach = none"),
    ]);
    let (mut following, home) =
        (Following::new(own("", ""), Some(old)).unwrap(), &mut Stubborn::default());
    following.poll(home);
    let answer = new.answer(id(ALICE), &home.questions[0], &[0; 32]).unwrap();
    following.take(Letter::Answer(answer), home);
    assert!(following.poll(home).is_some(), "it tries again");

    let change =
        |number| home.requests[0].peers.iter().find(|it| it.fingerprint == id(number)).unwrap();
    assert!(change(BOB).remove && home.reloads == 1);
    assert_eq!(join(change(4).may_reach.iter().flatten(), ""), "none");
    let restarted = own("", "").following(home.stored.as_ref());
    assert_eq!(join(restarted.peers.iter().map(prefixes), ", "), "10.7.0.0/16, 10.7.0.4/32");
    assert_ne!(restarted.peers[0].edition, Some(edition_for_alice(&new)));
}

const EXIT: &str = "Relay = true\nExit = true";

fn rules_for_bob(alices: &str, offer: &str, bobs: &str) -> String {
    let bob = format!("{MEMBER}\nMayReach = {bobs}");
    join(&merged(&own(alices, ""), &[(ALICE, offer), (BOB, &bob)]).peers[1].may_reach, " ")
}

#[test]
fn an_exit_lets_out_those_whose_rules_speak_of_the_internet() {
    for (bobs, expected) in [
        ("routes", "10.7.0.2/32 internet"),
        ("any", "10.7.0.2/32 internet"),
        ("internet, 192.168.0.0/16", "internet"),
        ("10.7.0.2:22/tcp, 198.51.100.0/24", "10.7.0.2/32:22/tcp"),
        ("none", "none"),
    ] {
        assert_eq!(rules_for_bob("Forward = nat", EXIT, bobs), expected, "{bobs}");
    }
}

#[test]
fn an_exit_takes_both_the_offer_and_the_agreement() {
    for (alices, offer) in [("", EXIT), ("Forward = route", EXIT), ("Forward = nat", MEMBER)] {
        assert_eq!(rules_for_bob(alices, offer, "any"), "10.7.0.2/32", "{alices}");
    }
}

#[test]
fn a_chosen_exit_has_the_internet_or_nobody_does() {
    let chosen = format!("UseExit = {} p3\nFollowAllow = full-tunnel", id(BOB));
    let alice = "Relay = true\nClientRoutes = 0.0.0.0/1, 128.0.0.0/1, ::/0, 192.168.9.0/24\n\
        ClientDNS = 10.7.0.1, ~corp.example, lab.example";
    let limited = format!("{alice}\nMayReach = 10.7.0.3");
    let own = own(&chosen, "");
    for (config, carriers) in [
        (merged(&own, &[(ALICE, alice), (BOB, EXIT)]), "p3 0.0.0.0/0"),
        (merged(&own, &[(ALICE, &limited), (BOB, EXIT)]), ""),
        (merged(&own, &[(ALICE, alice), (BOB, MEMBER)]), ""),
        (merged(&own, &[(ALICE, alice), (4, EXIT)]), ""),
        (own.following(None), ""),
    ] {
        let wide = config.peers.iter().flat_map(|peer| {
            let wide = peer.allowed_ips.iter().filter(|it| it.prefix_len() < 8);
            wide.map(|prefix| format!("{} {prefix}", peer.label()))
        });
        assert_eq!(join(wide, ", "), carriers);
        assert_eq!(config.to_status().exit_problem().is_some(), carriers.is_empty());
        assert!(join(config.routed(), " ").ends_with("0.0.0.0/0 ::/0"));
        assert_eq!(join(&config.interface.dns, " "), "192.0.2.53 192.0.2.54");
        assert!(config.interface.dns_search.iter().all(|it| it == "lab.example"));
    }
}

fn host_names(config: &Config) -> String {
    join(config.named_hosts("").iter().map(|host| &host.name), " ")
}

#[test]
fn a_label_means_the_same_to_a_follower_that_does_not_see_its_namesake() {
    let peers = [(4, "Name = NAS"), (ALICE, MEMBER), (BOB, "Relay = true\nName = nas")];
    assert_eq!(
        host_names(&merged(&own("", ""), &peers)),
        "hub.hub.internal p2.hub.internal ip-10-7-0-3-nas.hub.internal"
    );
}

#[test]
fn a_follower_takes_no_unsafe_label_and_no_public_domain_unasked() {
    let mut held = held_from(&server_with("Domain = example.com", &[(ALICE, "")]));
    assert_eq!(join(held.asks(), " "), "example.com");
    for (lines, names) in [
        ("", ""),
        ("FollowAllow = full-tunnel, all-lookups, www.example.com", ""),
        ("FollowAllow = example.com", "hub.example.com p2.example.com"),
        ("Domain = work.internal", "hub.work.internal p2.work.internal"),
        ("Domain = off\nFollowAllow = example.com", ""),
    ] {
        assert_eq!(host_names(&own(lines, "").following(Some(&held))), names, "{lines}");
    }
    for label in ["localhost", "wpad", "a example.org", "a\n", "example.org", "", "16909060", "hub"]
    {
        held.head.label = Some(label.into());
        let config = own("FollowAllow = example.com", "").following(Some(&held));
        assert_eq!(host_names(&config), "hub.example.com", "{label}");
    }
}

/// Alice, once a host that cannot apply it has been given the profile of `new`.
fn stuck(own: Config, old: &Publisher, new: &Publisher) -> (Following, Stubborn) {
    let (mut following, mut home) =
        (Following::new(own, Some(held_from(old))).unwrap(), Stubborn::default());
    following.poll(&mut home);
    let answer = new.answer(id(ALICE), &home.questions[0], &[0; 32]).unwrap();
    following.take(Letter::Answer(answer), &mut home);
    (following, home)
}

#[test]
fn a_member_s_first_limit_does_not_lift_the_server_s() {
    let own = own("", "[Group]\nName = all\nMayReach = 10.7.0.2:22/tcp");
    let with = |bob| server(&[(ALICE, MEMBER), (BOB, bob)]);
    let (_, home) = stuck(own, &with(MEMBER), &with("Relay = true\nMayReach = none"));
    let request = &home.requests[0];
    assert!(request.groups.iter().flatten().all(|group| group.may_reach.is_empty()));
    let hub = request.peers.iter().find(|it| it.fingerprint == id(SERVER)).unwrap();
    assert_eq!(join(hub.may_reach.iter().flatten(), ""), "10.7.0.2/32:22/tcp");
}

#[test]
fn news_cuts_the_pause_after_a_failure_short_but_a_flood_of_it_makes_no_flood_of_reloads() {
    let new = server(&[(ALICE, "ClientRoutes = 10.1.0.0/16")]);
    let (mut following, mut home) = stuck(own("", ""), &server(&[(ALICE, "")]), &new);
    let (start, pace) = (Instant::now(), Duration::from_millis(250));
    following.poll(&mut home);
    for _ in 0..1000 {
        following.take(Letter::News(edition_for_alice(&new)), &mut home);
        let before = home.reloads;
        let wait = following.poll(&mut home).unwrap();
        assert!(wait <= pace || home.reloads > before, "{wait:?}");
    }
    assert!(pace * (home.reloads - 1) <= start.elapsed(), "{}", home.reloads);
}

#[test]
fn answers_to_no_question_count_for_nothing() {
    let (mut following, home) =
        (Following::new(own("", ""), None).unwrap(), &mut Stubborn::default());
    for _ in 0..5 {
        following.take(Letter::NoAnswer, home);
        following.take(Letter::Answer(vec![0]), home);
    }
    assert_eq!((following.poll(home), home.questions.len()), (None, 1));
}

#[test]
fn a_reload_with_an_older_stored_profile_or_none_is_followed_by_the_latest() {
    let older = held_from(&server(&[(ALICE, "")]));
    let latest = Held { serial: 2, ..held_from(&server(&[(ALICE, "ClientKeepalive = 9")])) };
    for (stored, reloads) in [(Some(latest.clone()), 0), (Some(older), 1), (None, 1)] {
        let (mut following, home) =
            (Following::new(own("", ""), Some(latest.clone())).unwrap(), &mut Stubborn::default());
        following.note_reload(stored);
        following.poll(home);
        assert_eq!(home.reloads, reloads);
    }
}

#[test]
fn an_edition_changes_with_the_addresses_that_a_group_stands_for() {
    let edition = |alice: &str| {
        let alice = format!("{MEMBER}\n{alice}");
        let bob = "Relay = true\nMayReach = @ops\n[Group]\nName = ops";
        edition_for_alice(&server(&[(ALICE, &alice), (4, "Groups = ops"), (BOB, bob)]))
    };
    assert_ne!(edition(""), edition("Groups = ops"));
}

#[test]
fn a_peer_that_has_gone_leaves_the_profiles_without_a_new_reading_of_the_config() {
    let mut server = server(&[(ALICE, MEMBER), (BOB, MEMBER)]);
    let (mut follower, before) = (alice(), edition_for_alice(&server));
    sync(&mut follower, &server);
    server.retain(|_| true);
    assert_eq!(edition_for_alice(&server), before);
    server.retain(|peer| peer != id(BOB));
    sync(&mut follower, &server);
    assert_eq!((follower.held().unwrap().members.len(), server.editions().len()), (0, 1));
}
