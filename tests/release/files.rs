//! Stored files as the libraries read them.

use pqwg_daemon::config::{self, KillSwitch};
use pqwg_fleet::qr;
use pqwg_proto::{ClassicPrivateKey, PresharedKey, PrivateKey, PublicKey, Suite};

use crate::{FIRST, SECOND, load};

#[test]
fn configs_mean_the_same() {
    for (written, count) in [(FIRST, 7), (SECOND, 17)] {
        let configs: Vec<_> = written
            .files()
            .filter(|path| path.extension().is_some_and(|it| it == "conf"))
            .collect();
        assert_eq!(configs.len(), count);
        for path in configs {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let config = load(&path);
            written.assert_means(name, &config);
            // None has the line, and so each gets the protection that is now the default.
            assert_eq!(config.interface.kill_switch, KillSwitch::Auto, "{name}");
        }
    }
}

#[test]
fn a_private_key_gives_the_same_public_key_in_every_suite() {
    for (written, suites) in [(FIRST, 6), (SECOND, 7)] {
        let private: PrivateKey = config::read_secret_file(&written.path("server.key")).unwrap();
        assert_eq!(*private.reveal(), written.text("server.key"));
        let fingerprints = written.text("fingerprints");
        assert_eq!(fingerprints.lines().count(), suites);
        for (name, fingerprint) in fingerprints.lines().map(|line| line.split_once(' ').unwrap()) {
            // Such a key is 700 kB, so only its fingerprint is kept.
            let is_mceliece = name.starts_with("mceliece");
            if is_mceliece && !cfg!(feature = "mceliece") {
                continue;
            }
            let public = private.public_key(name.parse::<Suite>().unwrap()).unwrap();
            assert_eq!(public.fingerprint().to_string(), fingerprint, "{name}");
            if !is_mceliece {
                let stored = written.text(&format!("{name}.pub"));
                assert_eq!(public.to_string(), stored);
                assert_eq!(stored.parse::<PublicKey>().unwrap(), public);
            }
        }
    }
}

#[test]
fn classical_and_preshared_keys_are_the_same() {
    for written in [FIRST, SECOND] {
        let private: ClassicPrivateKey =
            config::read_secret_file(&written.path("classic.key")).unwrap();
        assert_eq!(private.public_key().unwrap().to_string(), written.text("classic.pub"));
        let psk: PresharedKey = config::read_secret_file(&written.path("psk")).unwrap();
        assert_eq!(*psk.reveal(), written.text("psk"));
    }
}

#[test]
fn qr_codes_give_their_config() {
    let (codes, mut joiner) = (SECOND.text("laptop.qr"), qr::Joiner::default());
    let results: Vec<_> = codes.lines().rev().map(|code| joiner.add(code).unwrap()).collect();
    let (last, earlier) = results.split_last().unwrap();
    assert!(earlier.len() > 1 && earlier.iter().all(Option::is_none));
    assert_eq!(**last.as_ref().unwrap(), std::fs::read(SECOND.path("laptop.conf")).unwrap());
}
