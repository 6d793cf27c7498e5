use pqwg_config::{Mode, PskSource};
use pqwg_proto::PublicKey;

use super::*;
use crate::{Document, save};

const HOOK: &str = "PostUp = set-up";

fn text(interface: &str, peers: &[(u8, &str)]) -> String {
    let mut text = format!("[Interface]\nAllowClassic = true\n{interface}\n");
    for (byte, lines) in peers {
        text += &format!("\n[Peer]\nPublicKey = {}\n{lines}\n", PublicKey::classic([*byte; 32]));
    }
    text
}

fn config(interface: &str, peers: &[(u8, &str)]) -> Config {
    Config::parse(text(interface, peers), "").unwrap()
}

fn saved(file: &str, running: &Config, baseline: &Baseline) -> (String, Vec<String>) {
    let (mut document, config) = (Document::new(file.as_bytes()).unwrap(), Config::parse(file, ""));
    let warnings =
        save::merge(&mut document, &config.unwrap(), &running.to_status(), Some(baseline));
    (String::from_utf8(document.finish().to_vec()).unwrap(), warnings.unwrap())
}

/// A hook has set a mark, given peer 1 a preshared key, removed peer 2 and added peer 3.
fn after_a_hook() -> (Config, Config, Baseline) {
    let file = config(HOOK, &[(1, "Name = a"), (2, "Name = b")]);
    let running =
        config("FwMark = 7", &[(1, "Name = a\nPresharedKeyFile = /a"), (3, "RekeyAfter = 30")]);
    let mut baseline = Baseline::of(&file);
    baseline.note_hook("set-up", &file.to_status(), &running.to_status());
    (file, running, baseline)
}

#[test]
fn a_reload_keeps_what_a_hook_did_until_the_hook_or_that_setting_is_edited() {
    let (_, running, baseline) = after_a_hook();
    let reload = |file: Config| {
        let (baseline, warnings) = baseline.reloaded(&file);
        let mut request = file.to_request(Mode::Sync);
        baseline.keep_hook_changes(&mut request, &running.to_status());
        let peers: Vec<_> = request.peers.iter().map(|it| it.fingerprint.as_bytes()[0]).collect();
        (request.fwmark, request.peers[0].psk.clone(), peers, warnings.len())
    };
    let psk = |path: &str| Some(PskSource::File(path.into()));
    let more_hooks = format!("PostUp = other\n{HOOK}");
    let renamed = [(1, "Name = c"), (2, "Name = b")];
    assert_eq!(reload(config(&more_hooks, &renamed)), (Some(7), psk("/a"), vec![1, 3], 0));
    let own_key = [(1, "PresharedKeyFile = /b"), (2, "Name = b")];
    assert_eq!(reload(config(HOOK, &own_key)), (Some(7), psk("/b"), vec![1, 3], 1));
    assert_eq!(reload(config("", &renamed)), (None, None, vec![1, 2], 4));
    assert_eq!(reload(config(HOOK, &[(2, "Name = b")])).2, [3]);
}

#[test]
fn what_a_hook_did_is_not_saved() {
    let (_, running, baseline) = after_a_hook();
    let original = text(HOOK, &[(1, "Name = a"), (2, "Name = b")]);
    assert_eq!(saved(&original, &running, &baseline), (original, vec![]));
}

#[test]
fn saving_keeps_both_what_was_typed_and_what_was_set() {
    let applied =
        [(1, "Name = a"), (2, "Name = b"), (3, "Name = c"), (4, "Name = d"), (5, "Name = e")];
    let baseline = Baseline::of(&config("ListenPort = 1", &applied));
    // Typed: the port, three names, peer 3 deleted and peer 6 added.
    let typed =
        [(1, "Name = A"), (2, "Name = B"), (4, "Name = d"), (5, "Name = E"), (6, "Name = f")];
    // Set: a mark, a period, a name, peers 4 and 5 removed and peer 7 added.
    let set = [
        (1, "Name = a\nRekeyAfter = 30"),
        (2, "Name = x"),
        (3, "Name = c"),
        (7, "RekeyAfter = 40"),
    ];
    let (found, warnings) = saved(
        &text("ListenPort = 2", &typed),
        &config("ListenPort = 1\nFwMark = 1", &set),
        &baseline,
    );

    let both = [
        (1, "Name = A\nRekeyAfter = 30"),
        (2, "Name = B"),
        (5, "Name = E"),
        (6, "Name = f"),
        (7, "RekeyAfter = 40"),
    ];
    assert_eq!(found, text("ListenPort = 2\nFwMark = 0x1", &both));
    let expected = ["keeps the Name of peer B", "keeps peer E", "leaves out 1 peer"];
    assert_eq!(warnings.len(), expected.len());
    assert!(warnings.iter().zip(expected).all(|(it, part)| it.contains(part)), "{warnings:?}");
}

#[test]
fn a_change_that_reached_both_file_and_interface_no_longer_counts_as_typed() {
    let mut baseline = Baseline::of(&config("", &[(1, "Name = a")]));
    let file = [(1, "Name = b\nRekeyAfter = 30"), (2, "Name = new")];
    baseline
        .settle(&config("", &file), &config("", &[(1, "Name = b"), (2, "Name = new")]).to_status());
    let (found, _) = saved(&text("", &file), &config("", &[(1, "Name = c")]), &baseline);
    assert_eq!(found, text("", &[(1, "Name = c\nRekeyAfter = 30")]));
}

#[test]
fn a_stored_baseline_is_read_back_and_a_later_version_s_is_not() {
    let (.., baseline) = after_a_hook();
    assert_eq!(Baseline::decode(&baseline.encode()), Some(baseline.clone()));
    assert_eq!(Baseline::decode(&baseline.encode().replace("baseline 1", "baseline 2")), None);
}
