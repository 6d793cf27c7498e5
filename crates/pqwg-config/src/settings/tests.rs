use pqwg_proto::{Fingerprint, IpNet, PrivateKey, Protocol};

use super::form::{COMMAND, Form, PATH, PREFIX, secret};
use crate::config::Key;
use crate::text::Lines;
use crate::uapi::field::Fields;
use crate::{PeerChange, PeerStatus, Request, Status};

/// Whether a page has a table row that names `name` as code, in its first cell or else in any.
fn has_row(page: &str, name: &str, cells: usize) -> bool {
    let rows = page.lines().filter_map(|line| line.strip_prefix('|'));
    rows.flat_map(|row| row.split(" | ").take(cells))
        .any(|cell| cell.contains(&format!("`{name}`")))
}

#[test]
fn every_setting_has_its_row_in_the_docs() {
    let page = include_str!("../../../../docs/config.md");
    let (interface, peer) = page.split_once("\n## [Peer]").unwrap();
    for &(key, _, section) in Key::ALL {
        let name = key.name();
        let part = if section == crate::config::Section::Peer { peer } else { interface };
        assert!(has_row(part, name, 1), "docs/config.md lacks a row for {name} under {section}");
    }
    let group = page.split("\n## ").find(|part| part.starts_with("[Group]")).unwrap();
    for &(key, name, _) in Key::ALL.iter().filter(|it| it.2 == crate::config::Section::Peer) {
        assert_eq!(has_row(group, name, 1), key.is_for_groups(), "{name} under [Group]");
    }
    assert!(!has_row(interface, "Endpoint", 1));
}

#[test]
fn every_member_of_the_json_is_in_the_docs() {
    let page = include_str!("../../../../docs/cli.md");
    let peer = PeerStatus::new(Fingerprint::from_bytes([1; 32]), Protocol::Classic);
    let members = [Status::default().members(), peer.members()].concat();
    let names: Vec<_> = members.iter().map(|member| member.0.to_owned()).collect();
    let words = Request::set_words().into_iter().chain(PeerChange::set_words());
    let settings: Vec<_> = words.map(|setting| setting.word.replace('-', "_")).collect();
    for name in names.iter().filter(|name| !settings.contains(name)) {
        assert!(has_row(page, name, 2), "docs/cli.md lacks the JSON member {name}");
    }
    assert!(names.contains(&"handshakes".into()) && !names.contains(&"private_key".into()));
}

const LIST: Form<IpNet> = PREFIX.of("some_nets", &[Key::Address]).shown("nets");

#[test]
fn a_list_has_a_form_for_each_place() {
    let mut nets: Vec<IpNet> = Vec::new();
    assert_eq!(LIST.read(&mut nets, "10.0.0.0/8, ::1").unwrap(), 2);
    assert!(LIST.read(&mut nets, " , ").is_err());

    let mut lines = Lines::default();
    LIST.write(&nets, &mut lines);
    assert_eq!(lines.values(Key::Address).collect::<Vec<_>>(), ["10.0.0.0/8, ::1/128"]);
    assert_eq!(LIST.member(&nets), Some(("some_nets", ["10.0.0.0/8", "::1/128"].into())));
    assert_eq!(LIST.row(&nets), Some(("nets", "10.0.0.0/8, ::1/128".into())));
    assert!(LIST.has_word("some-nets") && !LIST.has_word("some_nets"));

    let mut sent = Fields::default();
    LIST.send(&nets, &mut sent);
    LIST.send(&LIST.typed::<Vec<IpNet>>("").unwrap(), &mut sent);
    assert_eq!(*sent.into_text(), "some_nets=10.0.0.0/8\nsome_nets=::1/128\nsome_nets=\n");
    LIST.receive(&mut nets, "").unwrap();
    LIST.receive(&mut nets, "::/0").unwrap();
    assert_eq!(nets, ["::/0".parse::<IpNet>().unwrap()]);
}

#[test]
fn a_secret_is_typed_as_a_file_and_neither_it_nor_a_command_is_in_json() {
    let form = secret::<PrivateKey>().of("key", &[Key::PrivateKey]);
    let file = tempfile::NamedTempFile::new().unwrap();
    let typed = || form.typed::<Option<PrivateKey>>(file.path().to_str().unwrap()).unwrap();
    assert_eq!(typed(), None);
    std::fs::write(&file, "pqwg-secret:AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=\n").unwrap();
    assert_eq!(typed(), Some(PrivateKey::from_bytes([1; 32])));

    assert_eq!(form.member(&typed()), None);
    assert_eq!(COMMAND.of("command", &[]).member(&Some("pass show vpn".to_owned())), None);
    let path = PATH.of("path", &[]).member(&Some(std::path::PathBuf::from("/a")));
    assert_eq!(path, Some(("path", "/a".into())));
}

#[test]
fn a_limit_is_lifted_by_its_word_and_never_by_an_empty_value() {
    let mut change = PeerChange::new(Fingerprint::from_bytes([1; 32]));
    for (word, lifter) in [("may-reach", "any"), ("expires", "never")] {
        for empty in ["", " "] {
            assert!(change.set(word, empty).unwrap().unwrap_err().to_string().contains(lifter));
        }
        assert!(change.set(word, ",").unwrap().is_err());
        change.set(word, lifter).unwrap().unwrap();
    }
    assert_eq!((change.may_reach, change.expires), (Some(vec![]), Some(None)));
}
