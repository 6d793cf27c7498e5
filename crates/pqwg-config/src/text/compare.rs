//! What a reload would change.

use std::collections::HashMap;

use pqwg_proto::Fingerprint;

use super::Lines;
use crate::config::Key;
use crate::{PeerStatus, Status};

/// A change to the interface's own settings, or to one peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// The peer, or `None` for the interface.
    pub peer: Option<Fingerprint>,
    /// The peer's name.
    pub name: Option<String>,
    /// What happens to it.
    pub change: Change,
}

/// What happens to the interface or a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The peer is new.
    Added,
    /// The peer goes.
    Removed,
    /// These settings get other values.
    Settings(Vec<Key>),
}

impl Change {
    /// Whether it gives this setting another value.
    pub fn sets(&self, setting: Key) -> bool {
        matches!(self, Self::Settings(keys) if keys.contains(&setting))
    }
}

/// How the settings in `wanted`, as from `Config::to_status`, differ from those in `running`.
/// A random port, an automatic mark and a roamed endpoint are no settings.
pub fn differences(running: &Status, wanted: &Status) -> Vec<Difference> {
    let changed = |old: Lines, new: Lines| {
        Some(old.differing(&new)).filter(|keys| !keys.is_empty()).map(Change::Settings)
    };
    let of_peer = |peer: &PeerStatus, change| Difference {
        peer: Some(peer.fingerprint),
        name: peer.name.clone(),
        change,
    };
    let mut own = Lines::of_interface(running);
    if running.listen_port_is_random && wanted.listen_port != running.listen_port {
        own = own.without(Key::ListenPort);
    }
    let own = changed(own, Lines::of_interface(wanted));
    let mut all = Vec::from_iter(own.map(|change| Difference { peer: None, name: None, change }));

    let mut unmatched: HashMap<_, _> =
        running.peers.iter().map(|it| (it.fingerprint, it)).collect();
    let is_ours =
        |peer: &PeerStatus| running.identities.iter().any(|own| own.1 == peer.fingerprint);
    for peer in wanted.peers.iter().filter(|peer| !is_ours(peer)) {
        let change = match unmatched.remove(&peer.fingerprint) {
            Some(old) => changed(as_configured(old), as_configured(peer)),
            None => Some(Change::Added),
        };
        all.extend(change.map(|change| of_peer(peer, change)));
    }
    let removed = running.peers.iter().filter(|peer| unmatched.contains_key(&peer.fingerprint));
    all.extend(removed.map(|peer| of_peer(peer, Change::Removed)));
    all
}

/// A peer's settings, with the endpoint that it was given and not the one that it has roamed to.
pub fn as_configured(peer: &PeerStatus) -> Lines {
    let mut lines = Lines::of_peer(peer).without(Key::Endpoint);
    lines.put_some(Key::Endpoint, peer.configured_endpoint.as_ref());
    lines
}

#[cfg(test)]
mod tests {
    use pqwg_proto::PublicKey;

    use super::*;
    use crate::config::Config;

    fn state(interface: &str, peers: &[(u8, &str)]) -> Status {
        let mut text = format!("[Interface]\nAllowClassic = true\n{interface}\n");
        for (byte, lines) in peers {
            text += &format!("[Peer]\nPublicKey = {}\n{lines}\n", PublicKey::classic([*byte; 32]));
        }
        Config::parse(text, "").unwrap().to_status()
    }

    #[test]
    fn only_what_was_chosen_can_differ() {
        let mut running =
            state("", &[(1, "Endpoint = 192.0.2.1:1"), (2, "RekeyAfter = 30"), (3, "")]);
        running.listen_port = 40_000;
        running.peers[0].endpoint = "192.0.2.7:1".parse().ok();
        let peers = [(1, "Endpoint = 192.0.2.1:1"), (2, "PresharedKeyFile = /a"), (4, "")];
        let found: Vec<_> = differences(&running, &state("FwMark = 1", &peers))
            .into_iter()
            .map(|it| (it.peer.map(|peer| peer.as_bytes()[0]), it.change))
            .collect();
        let expected = [
            (None, Change::Settings(vec![Key::FwMark])),
            (Some(2), Change::Settings(vec![Key::PresharedKey, Key::RekeyAfter])),
            (Some(4), Change::Added),
            (Some(3), Change::Removed),
        ];
        assert_eq!(found, expected);
    }
}
