//! Anything that a worker which has been taken over could send its supervisor: frames on the
//! channel, and lines of a status.
//!
//! No frame may stand for an errand that the operator did not call for, and no status that passes
//! may name a command, path, host, port or mark that the operator did not give.
#![no_main]

use pqwg_config::uapi::{Command, Decoder, StatusDecoder};
use pqwg_config::{EndpointSpec, ProxyChoice, PskSource, Status};
use pqwg_daemon::program::testing::{
    Errand, Grants, Pieces, Report, StatusCheck, cut_letter, message_len,
};
use pqwg_fuzz::lines;
use pqwg_proto::{Fingerprint, Letter, MAX_QUESTION};

const FIRST: &str = "set=1\nfwmark=7\nmetrics_listen=127.0.0.1:9586\n\
    public_key=0101010101010101010101010101010101010101010101010101010101010101\n\
    preshared_key_command=fetch\nendpoint=vpn.example:1\npublic_key_file=/one.pub\n\
    public_key=0202020202020202020202020202020202020202020202020202020202020202\n\
    preshared_key_command=revoked\n\n";
const SECOND: &str = "set=1\n\
    public_key=0202020202020202020202020202020202020202020202020202020202020202\n\
    preshared_key_file=/two.key\n\n";

fn peer(number: u8) -> Fingerprint {
    Fingerprint::from_bytes([number; 32])
}

fn grants() -> Grants {
    let (mut grants, mut decoder) = (Grants::default(), Decoder::new());
    for line in lines(FIRST.as_bytes()).chain(lines(SECOND.as_bytes())) {
        if let Some(Command::Set(request)) = decoder.feed(line).expect("refused") {
            grants.accept(grants.propose(request));
        }
    }
    grants
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let grants = grants();
    read_frames(&grants, bytes);
    read_status(&grants, bytes);
});

fn read_frames(grants: &Grants, mut bytes: &[u8]) -> Option<()> {
    let given = [
        Errand::RunKeyCommand(peer(1), "fetch".into()),
        Errand::Resolve(peer(1), "vpn.example".into(), 1),
        Errand::ReadKeyFile(peer(2), "/two.key".into()),
        Errand::OwnAddresses,
        Errand::EmptyRequest,
    ];
    assert!(given.iter().all(|it| grants.errand(None, it.ticket()).as_ref() == Some(it)));
    let mut pieces = Pieces::default();
    loop {
        let len = 2 + message_len(*bytes.first_chunk()?).ok()?;
        let (frame, rest) = bytes.split_at_checked(len)?;
        let report = Report::decode(&frame[2..]).ok()?;
        assert_eq!(&*report.encode(), frame, "two frames mean the same");
        match report {
            Report::Ask(ticket) | Report::Export(ticket, _) => {
                assert!(grants.errand(None, ticket).is_none_or(|errand| given.contains(&errand)));
            }
            Report::Log(_, text) => assert!(!text.contains(char::is_control)),
            Report::Letter(piece) => {
                if let Some(letter) = pieces.letter(&piece).ok()? {
                    assert!(!matches!(&letter, Letter::Question(_, it) if it.len() > MAX_QUESTION));
                    assert_eq!(
                        cut_letter(&letter).last(),
                        Some(&piece),
                        "two letters mean the same"
                    );
                }
            }
            _ => {}
        }
        bytes = rest;
    }
}

fn read_status(grants: &Grants, text: &[u8]) -> Option<()> {
    let (mut check, mut client) = (StatusCheck::default(), StatusDecoder::default());
    for line in lines(text) {
        check.check(grants, line).ok()?;
        if let Some(status) = client.feed(line).ok()? {
            assert_harmless(&status);
            break;
        }
    }
    Some(())
}

fn assert_harmless(status: &Status) {
    assert!([0, 7].contains(&status.fwmark) && status.listen_port == 0);
    assert_eq!(status.http_proxy, ProxyChoice::Auto);
    assert!(status.metrics_listen.is_none_or(|address| address.to_string() == "127.0.0.1:9586"));
    for found in &status.peers {
        let is_first = found.fingerprint == peer(1);
        match &found.psk_source {
            PskSource::Command(command) => assert!(is_first && command == "fetch"),
            PskSource::File(path) => assert!(found.fingerprint == peer(2) && path == "/two.key"),
            _ => {}
        }
        if let Some(EndpointSpec::Host { name, .. }) = &found.configured_endpoint {
            assert!(is_first && name == "vpn.example");
        }
        assert!(found.export_key_file.is_none() && found.export_key_command.is_none());
        assert!(found.public_key_file.as_ref().is_none_or(|path| is_first && path == "/one.pub"));
    }
}
