use std::time::Duration;

use pqwg_proto::{
    ClassicPrivateKey, DropReason, Fingerprint, PresharedKey, PrivateKey, Protocol, PublicKey,
    RekeyAfter, Suite,
};

use super::*;
use crate::{
    EndpointSpec, MAX_PEERS, Mode, PeerChange, PeerStatus, PrefixChange, Problem, PskSource,
    Request, Status,
};

fn public(suite: Suite) -> PublicKey {
    PrivateKey::from_bytes([3; 32]).public_key(suite).unwrap()
}

fn hex(byte: u8) -> String {
    format!("{byte:02x}").repeat(32)
}

fn decode(text: &str) -> Vec<Result<Command, Error>> {
    let mut decoder = Decoder::new();
    text.split_inclusive('\n')
        .filter_map(|line| decoder.feed(line.as_bytes()).transpose())
        .collect()
}

fn decode_set(text: &str) -> Request {
    match decode(text).pop() {
        Some(Ok(Command::Set(request))) => request,
        other => panic!("{other:?}"),
    }
}

fn status_text(status: &Status, public_keys: bool) -> String {
    encode_status(status, public_keys).map(|chunk| chunk.to_string()).collect()
}

fn decode_status(text: &str) -> Status {
    let mut decoder = StatusDecoder::default();
    text.lines().find_map(|line| decoder.feed(line.as_bytes()).unwrap()).unwrap()
}

#[allow(clippy::needless_update)]
fn full_request() -> Request {
    let peer = PeerChange {
        public_key_file: Some(Some("/etc/pqwg/a b.pub".into())),
        update_only: true,
        name: Some(Some("a=b".into())),
        psk: Some(PskSource::Command("cat 'x' # y".into())),
        endpoint: Some(EndpointSpec::Host { name: "example.com".into(), port: 1 }),
        persistent_keepalive: Some(0),
        replace_allowed_ips: true,
        allowed_ips: vec![
            PrefixChange::Add("::/0".parse().unwrap()),
            PrefixChange::Remove("10.0.0.0/8".parse().unwrap()),
        ],
        check_timestamp: Some(false),
        rekey_after: RekeyAfter::from_secs(30),
        ..public(Suite::default()).into()
    };
    let cleared = PeerChange {
        public_key_file: Some(None),
        name: Some(None),
        psk: Some(PskSource::None),
        remove: true,
        ..PublicKey::classic([5; 32]).into()
    };
    Request {
        mode: Mode::Sync,
        private_key: Some(Some(PrivateKey::from_bytes([1; 32]))),
        classic_private_key: Some(None),
        allow_classic: Some(false),
        listen_port: Some(0),
        fwmark: Some(u32::MAX),
        automatic_fwmark: Some(51820),
        metrics_listen: Some(None),
        peers: vec![peer, cleared],
        ..Request::default()
    }
}

#[allow(clippy::needless_update)]
fn full_status() -> Status {
    let key = public(Suite::default());
    let peer = PeerStatus {
        public_key: Some(key.clone()),
        public_key_file: Some("/a.pub".into()),
        name: Some("laptop".into()),
        psk_source: PskSource::File("/psk".into()),
        psk: Some(PresharedKey::from_bytes([4; 32])),
        psk_warning: Some("gone".into()),
        configured_endpoint: Some(EndpointSpec::Host { name: "example.com".into(), port: 1 }),
        endpoint: "[fe80::1%2]:1".parse().ok(),
        allowed_ips: vec!["10.0.0.0/8".parse().unwrap()],
        persistent_keepalive: 25,
        check_timestamp: false,
        rekey_after: RekeyAfter::from_secs(600).unwrap(),
        session: Some(key.protocol()),
        latest_handshake: Some(Duration::new(1_800_000_000, 7)),
        handshakes: 2,
        received_bytes: u64::MAX,
        sent_bytes: 3,
        problem: Some(Problem::Unresolved("no such host".into())),
        ..PeerStatus::new(key.fingerprint(), key.protocol())
    };
    let idle = PeerStatus {
        problem: Some(Problem::NoAnswer(3)),
        ..PeerStatus::new(Fingerprint::from_bytes([5; 32]), Protocol::Classic)
    };
    Status {
        private_key: Some(PrivateKey::from_bytes([1; 32])),
        classic_private_key: Some(ClassicPrivateKey::from_bytes([2; 32])),
        identities: vec![(key.protocol(), key.fingerprint())],
        allow_classic: true,
        listen_port: 51820,
        listen_port_is_random: true,
        fwmark: 1,
        fwmark_is_automatic: true,
        metrics_listen: "127.0.0.1:9586".parse().ok(),
        drops: DropReason::ALL.iter().copied().zip(1..).collect(),
        strangers: vec![(key.fingerprint(), "192.0.2.1:9".parse().unwrap())],
        peers: vec![peer, idle],
        ..Status::default()
    }
}

#[test]
fn a_request_survives_the_socket() {
    let request = full_request();
    let sent = encode_request(&request, |_| false).map(|chunk| chunk.unwrap().to_string());
    assert_eq!(decode_set(&sent.collect::<String>()), request);
}

#[test]
fn a_key_that_is_left_out_cannot_be_taken_for_a_classical_one() {
    let request = full_request();
    let chunks = encode_request(&request, |key| key.protocol().is_post_quantum());
    let sent = decode_set(&chunks.map(|chunk| chunk.unwrap().to_string()).collect::<String>());
    assert_eq!((&sent.peers[0].public_key, sent.peers[0].post_quantum), (&None, true));
    assert_eq!(sent.peers[1], request.peers[1]);
}

#[test]
fn a_status_survives_the_socket_with_keys_only_on_request() {
    let status = full_status();
    assert_eq!(decode_status(&status_text(&status, true)), status);
    let asked = decode("get=1\nwhole_keys=true\n\n");
    assert!(matches!(asked[..], [Ok(Command::Get { public_keys: true })]));
    assert_eq!(decode_status(&status_text(&status, false)).peers[0].public_key, None);
}

#[test]
fn no_line_of_a_plain_reply_has_a_second_equals_sign() {
    let mut status = full_status();
    let peer = &mut status.peers[0];
    (peer.name, peer.public_key_file) = (Some("a=b".into()), Some("/a=b".into()));
    (peer.psk_source, peer.psk_warning) = (PskSource::Command("A=1 b".into()), Some("=".into()));
    peer.problem = Some(Problem::Unresolved("rcode=2".into()));
    let doubled = |text: &str| text.lines().filter(|line| line.matches('=').count() > 1).count();
    assert!(doubled(&status_text(&status, true)) >= 7);

    let plain = status_text(&status, false);
    assert_eq!(doubled(&plain), 0);
    assert!(plain.contains("\nname_hex=613d62\n"), "{plain}");
    status.peers[0].public_key = None;
    assert_eq!(decode_status(&plain), status);
}

#[test]
fn what_stock_wg_sends_is_understood() {
    let request = decode_set(&format!(
        "set=1\nprivate_key={}\nfwmark=0\nreplace_peers=true\npublic_key={}\npreshared_key={}\n\
         protocol_version=1\nendpoint=[::1]:2\nallowed_ip=10.1.2.3/8\nallowed_ip=-::/0\n\n",
        hex(2),
        hex(0xab).to_uppercase(),
        hex(0)
    ));
    let peer = PeerChange {
        psk: Some(PskSource::None),
        endpoint: Some(EndpointSpec::Address("[::1]:2".parse().unwrap())),
        allowed_ips: vec![
            PrefixChange::Add("10.0.0.0/8".parse().unwrap()),
            PrefixChange::Remove("::/0".parse().unwrap()),
        ],
        ..PeerChange::new(Fingerprint::from_bytes([0xab; 32]))
    };
    let expected = Request {
        mode: Mode::ReplacePeers,
        classic_private_key: Some(Some(ClassicPrivateKey::from_bytes([2; 32]))),
        fwmark: Some(0),
        is_from_wg: true,
        peers: vec![peer],
        ..Request::default()
    };
    assert_eq!(request, expected);
}

#[test]
fn stock_wg_is_shown_only_the_classical_private_key() {
    let text = status_text(&full_status(), false);
    let own: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("private_key=")).collect();
    assert_eq!(own, [hex(2)]);
    assert!(text.contains("\nlast_handshake_time_sec=0\n") && text.ends_with("\nerrno=0\n\n"));
}

#[test]
fn a_bad_message_gets_one_error_and_the_next_is_read() {
    let peer = format!("set=1\npublic_key={}", hex(5));
    for bad in [
        "hello".into(),
        "get=2".into(),
        "get=1\nlisten_port=1".into(),
        "set=1\nlisten_port=65536\nfwmark=1".into(),
        "set=1\npqwg=2".into(),
        "set=1\nremove=true".into(),
        format!("set=1\nprivate_key={}", &hex(0x77)[2..]),
        format!("set=1\n{}=1", hex(0x77)),
        format!("{peer}\nlisten_port=1"),
        format!("{peer}\nname=a#b"),
        format!("{peer}\npreshared_key_file=relative"),
        format!("{peer}\nprotocol_version=2"),
        format!("{peer}\nwhole_key={}", public(Suite::default())),
    ] {
        match &decode(&format!("{bad}\n\nget=1\n\n"))[..] {
            [Err(error), Ok(Command::Get { public_keys: false })] => {
                assert_eq!(error.errno(), libc::EINVAL);
                assert!(!error.to_string().contains("7777"), "{error}");
            }
            other => panic!("{bad}: {other:?}"),
        }
    }
}

#[test]
fn a_message_cannot_grow_without_bound() {
    let peers = format!("public_key={}\n", hex(5)).repeat(2 * MAX_PEERS + 1);
    for body in [peers, "x".repeat(MAX_LINE + 1) + "\n"] {
        let decoded = decode(&format!("set=1\n{body}\n"));
        assert!(matches!(&decoded[..], [Err(error)] if error.errno() == libc::E2BIG));
    }
}

#[test]
fn text_cannot_add_a_line() {
    assert_eq!(encode_set_reply(Err((22, "a\n\nerrno=0"))), "errno=-22\nerror=a  errno=0\n\n");
    assert_eq!(encode_set_reply(Ok(())), "errno=0\n\n");

    let mut status = full_status();
    status.peers[0].psk_warning = Some("x\nname=evil".into());
    assert_eq!(
        decode_status(&status_text(&status, false)).peers[0].name.as_deref(),
        Some("laptop")
    );
}
