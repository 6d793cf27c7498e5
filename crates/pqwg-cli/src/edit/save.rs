//! `SaveConfig`: writing a running interface's state back into its file.

use std::collections::HashMap;

use anyhow::Result;
use pqwg_daemon::config::{Config, InterfaceConfig, Key, PeerConfig, SecretBuffer};
use pqwg_daemon::{PeerStatus, Status};

use super::document::{Document, Place};
use super::file::ConfigFile;
use super::settings::{self, PRESHARED_KEYS, Settings};
use crate::target::Target;

/// Lines that change together.
const INTERFACE_GROUPS: &[&[Key]] = &[
    &[Key::PrivateKey, Key::PrivateKeyFile],
    &[Key::AllowClassic],
    &[Key::ListenPort],
    &[Key::FwMark],
    &[Key::MetricsListen],
];
const PEER_GROUPS: &[&[Key]] = &[
    &[Key::Name],
    PRESHARED_KEYS,
    &[Key::AllowedIPs],
    &[Key::Endpoint],
    &[Key::PersistentKeepalive],
    &[Key::CheckTimestamp],
    &[Key::RekeyAfter],
];

/// Rewrites only the lines that differ from `status`, which must hold whole keys.
pub(crate) fn save_config(target: &Target, status: &Status) -> Result<()> {
    let file = ConfigFile::lock(&target.path)?;
    file.replace(&merge(&file.text, &file.config, status)?)
}

fn merge(text: &[u8], config: &Config, status: &Status) -> Result<SecretBuffer> {
    let mut document = Document::new(text)?;

    let saved = settings::of_interface(&interface_state(&config.interface));
    let running = settings::of_interface(status);
    for &keys in INTERFACE_GROUPS {
        // A port that nobody chose stays unchosen.
        if keys != [Key::ListenPort] || !status.listen_port_is_random {
            update(&mut document, Place::Interface, keys, &saved, &running);
        }
    }

    let mut unsaved: HashMap<_, _> =
        status.peers.iter().map(|peer| (peer.fingerprint, peer)).collect();
    for (index, peer) in config.peers.iter().enumerate() {
        let Some(running) = unsaved.remove(&peer.public_key.fingerprint()) else {
            document.remove_peer(index);
            continue;
        };
        let (saved, running) = (changeable(&peer_state(peer))?, changeable(running)?);
        for keys in PEER_GROUPS {
            update(&mut document, Place::Peer(index), keys, &saved, &running);
        }
    }
    for peer in status.peers.iter().filter(|peer| unsaved.contains_key(&peer.fingerprint)) {
        document.add_peer(&settings::of_peer(peer)?);
    }
    Ok(document.finish())
}

fn update(
    document: &mut Document,
    place: Place,
    keys: &[Key],
    saved: &Settings,
    running: &Settings,
) {
    let running = running.only(keys);
    if saved.only(keys) != running {
        document.replace(place, keys, &running);
    }
}

fn changeable(peer: &PeerStatus) -> Result<Settings> {
    let mut settings = settings::of_peer_without_identity(peer)?;
    settings.put_some(Key::Name, peer.name.as_ref());
    Ok(settings)
}

/// The state that the file's interface starts in.
fn interface_state(interface: &InterfaceConfig) -> Status {
    let mut state = Status::default();
    state.private_key = interface.private_key.clone();
    state.classic_private_key = interface.classic_private_key.clone();
    state.allow_classic = interface.allow_classic.unwrap_or_default();
    state.listen_port = interface.listen_port.unwrap_or_default();
    state.fwmark = interface.fwmark.unwrap_or_default();
    state.metrics_listen = interface.metrics_listen;
    state
}

/// The state that the file's peer starts in.
fn peer_state(peer: &PeerConfig) -> PeerStatus {
    let mut state = PeerStatus::new(peer.public_key.fingerprint(), peer.public_key.protocol());
    state.name = peer.name.clone();
    state.psk_source = peer.psk.clone().unwrap_or_default();
    state.allowed_ips = peer.allowed_ips.clone();
    state.configured_endpoint = peer.endpoint.clone();
    state.persistent_keepalive = peer.persistent_keepalive.unwrap_or_default();
    state.check_timestamp = peer.check_timestamp.unwrap_or(state.check_timestamp);
    state.rekey_after = peer.rekey_after.unwrap_or_default();
    state
}
