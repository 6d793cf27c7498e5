//! `migrate --keys`: a device's own config, with the keys from the one that its server made for it.

use std::path::Path;

use anyhow::{Context, Result, bail};
use pqwg_config::config::{self, Config, Key, PeerConfig, value};
use pqwg_config::text::Lines;
use pqwg_edit::{Document, Place};

use crate::output;

/// Edits `document`, which says `old`. The new config is taken line by line, since the files that
/// it names need not be there yet.
pub(super) fn take_keys(document: &mut Document, old: &Config, path: &Path) -> Result<()> {
    let text = config::read_text(path)?;
    let wrong_file = || format!("--keys: {} is not a config from `pqwg peer add`", path.display());
    let new = Document::new(&text).ok().filter(|new| new.peers() == 1).with_context(wrong_file)?;
    let (interface, server) = (new.lines(Place::Interface), new.lines(Place::Peer(0)));
    let is_post_quantum = server.values(Key::PublicKey).all(|key| key.contains(':'));
    if !is_post_quantum || server.only(Key::PublicKey).is_empty() {
        bail!("{} for a post-quantum client", wrong_file());
    }
    let peers = &old.peers[..document.peers()];
    let index = find_server(peers, &server)?;

    let (own, mut keys) = (document.lines(Place::Interface), interface.only(Key::PrivateKey));
    // A config that only names a key file leaves a device the post-quantum key that it has.
    if old.interface.private_key.is_none() || keys.values(Key::PrivateKey).next().is_some() {
        let is_classical = |peer: &PeerConfig| !peer.public_key.protocol().is_post_quantum();
        if old.peers.iter().enumerate().any(|(other, peer)| other != index && is_classical(peer)) {
            let classical = old.interface.classic_private_key.iter();
            classical.for_each(|key| keys.put_secret(Key::PrivateKey, key.reveal()));
            let mut allowed = Lines::default();
            allowed.put(Key::AllowClassic, true);
            document.replace(Place::Interface, Key::AllowClassic, &allowed);
        }
        document.replace(Place::Interface, Key::PrivateKey, &keys);
    }
    add_missing(document, Place::Interface, &own, &interface.without(Key::PrivateKey));

    let (place, mut rest) = (Place::Peer(index), server.clone());
    for setting in [Key::PublicKey, Key::PresharedKey] {
        rest = rest.without(setting);
        // The device knows best where it keeps a preshared key that is in neither config.
        if server.values(Key::PresharedKeyFile).next().is_none() || setting == Key::PublicKey {
            document.replace(place, setting, &server.only(setting));
        }
    }
    let own = document.lines(place);
    add_missing(document, place, &own, &rest);

    let old_key = peers[index].public_key.fingerprint().to_string();
    let sets_keys = |hook: &String| hook.contains(&old_key) || hook.contains("private-key");
    if old.interface.post_up.iter().chain(&old.interface.pre_up).any(sets_keys) {
        output::warn(
            "a hook sets a private key or names the server's old key; change it before `up`",
        );
    }
    Ok(())
}

/// The device's only peer, or else the only one with the new config's endpoint or name.
fn find_server(peers: &[PeerConfig], server: &Lines) -> Result<usize> {
    let endpoint = server.values(Key::Endpoint).last().and_then(|text| value::endpoint(text).ok());
    let name = server.values(Key::Name).last().unwrap_or_default();
    let only = |is_server: &dyn Fn(&PeerConfig) -> bool| {
        let mut found = (0..peers.len()).filter(|&index| is_server(&peers[index]));
        found.next().filter(|_| found.next().is_none())
    };
    only(&|_| true)
        .or_else(|| only(&|peer| peer.name.as_deref() == Some(name)))
        .or_else(|| only(&|peer| endpoint.is_some() && peer.endpoint == endpoint))
        .with_context(|| format!("which peer is the server? Put `Name = {name}` in its section"))
}

/// Adds the settings that the device has no line for.
fn add_missing(document: &mut Document, place: Place, own: &Lines, new: &Lines) {
    for setting in new.settings().into_iter().filter(|&setting| own.only(setting).is_empty()) {
        document.add(place, &new.only(setting));
    }
}
