//! `SaveConfig`: writing a running interface's state back into its file.

use std::collections::{HashMap, HashSet};

use pqwg_config::change::Change;
use pqwg_config::config::{Config, Key};
use pqwg_config::text::{Lines, as_configured};
use pqwg_config::{PeerStatus, Status, words};

use super::baseline::Owner;
use super::{Baseline, Document, Error, Place};

struct Merge<'a, 'text> {
    document: &'a mut Document<'text>,
    baseline: Option<&'a Baseline>,
    by_hooks: HashMap<Owner, Vec<&'a Change>>,
    warnings: Vec<String>,
}

/// Rewrites the lines of `document`, which says `config`, that differ from `status`, and gives
/// warnings. What has been typed since `baseline` stays, and what hooks did is left to them.
pub(super) fn merge(
    document: &mut Document,
    config: &Config,
    status: &Status,
    baseline: Option<&Baseline>,
) -> Result<Vec<String>, Error> {
    let by_hooks = baseline.map(Baseline::hook_changes).unwrap_or_default();
    let mut merge = Merge { document, baseline, by_hooks, warnings: Vec::new() };
    let saved = config.to_status();
    merge.interface(&saved, status)?;

    let mut unsaved: HashMap<_, _> =
        status.peers.iter().map(|peer| (peer.fingerprint, peer)).collect();
    let in_force: HashMap<_, _> = saved.peers.iter().map(|peer| (peer.fingerprint, peer)).collect();
    let displaced: HashSet<_> = status.displaced_peers.iter().collect();
    let (mut dropped, mut kept) = (0, 0);
    for (index, section) in config.peers.iter().enumerate() {
        let id = section.public_key.fingerprint();
        let running = unsaved.remove(&id);
        // Some sections make no peer, such as one with our own key.
        let Some(peer) = in_force.get(&id).filter(|_| !section.is_shared) else { continue };
        match running {
            Some(running) => merge.peer(index, peer, running)?,
            None if displaced.contains(&id) => kept += 1,
            None => dropped += u64::from(merge.remove(index, peer)),
        }
    }
    let is_new = |peer: &&PeerStatus| {
        unsaved.contains_key(&peer.fingerprint) && !in_force.contains_key(&peer.fingerprint)
    };
    for peer in
        status.peers.iter().filter(is_new).filter(|it| !it.from_peers_file && !it.is_next_key)
    {
        let owner = Some(peer.fingerprint);
        let was_deleted = baseline.is_some_and(|baseline| baseline.has(owner));
        if !was_deleted && !merge.by_hook(owner, |change| *change == Change::Added) {
            merge.document.add_peer(&Lines::of_whole_peer(peer)?);
        }
    }
    if dropped > 0 {
        let peers = words::count(dropped, "peer");
        merge.warn(format!("leaves out {peers} that the file has and the interface has not"));
    }
    if kept > 0 {
        let peers = words::count(kept, "post-quantum peer");
        merge.warn(format!(
            "keeps {peers} that a classical file took off the interface; `pqwg peer remove` revokes one"
        ));
    }
    Ok(merge.warnings)
}

impl Merge<'_, '_> {
    fn interface(&mut self, saved: &Status, running: &Status) -> Result<(), Error> {
        let (mut old, mut new) = (Lines::of_interface(saved), Lines::of_interface(running));
        let typed = self.typed(None, &old).unwrap_or_default();
        if saved.groups != running.groups {
            self.warn("keeps the file's groups, though the interface has others".into());
        }
        // A port that nobody chose stays unchosen.
        if running.listen_port_is_random {
            (old, new) = (old.without(Key::ListenPort), new.without(Key::ListenPort));
        }
        let set = self.typed(None, &new).unwrap_or_default();
        self.update(Place::Interface, None, [&old, &new], [&typed, &set], "[Interface]")
    }

    fn peer(
        &mut self,
        index: usize,
        saved: &PeerStatus,
        running: &PeerStatus,
    ) -> Result<(), Error> {
        let (owner, old, new) =
            (Some(saved.fingerprint), as_configured(saved), Lines::of_peer(running));
        if old == new {
            return Ok(());
        }
        let typed = self.typed(owner, &old).unwrap_or_else(|| old.settings());
        let set = self.typed(owner, &as_configured(running)).unwrap_or_else(|| new.settings());
        self.update(Place::Peer(index), owner, [&old, &new], [&typed, &set], &label(saved))
    }

    /// `typed` has changed in the file since the baseline, and `set` on the interface.
    fn update(
        &mut self,
        place: Place,
        owner: Owner,
        [old, new]: [&Lines; 2],
        [typed, set]: [&[Key]; 2],
        whose: &str,
    ) -> Result<(), Error> {
        for setting in old.differing(new) {
            if self.by_hook(owner, |change| change.sets(setting)) {
                continue;
            }
            if !typed.contains(&setting) {
                self.document.replace(place, setting, &new.only(setting).checked()?);
                if self.baseline.is_none() && setting != Key::Endpoint {
                    self.warn(format!(
                        "gives {whose} its running {setting}, in place of the file's"
                    ));
                }
            } else if set.contains(&setting) {
                self.warn(format!(
                    "keeps the {setting} of {whose} as typed in the file, though it was also changed \
                     on the interface"
                ));
            }
        }
        Ok(())
    }

    /// Removes a peer that the interface lacks, unless somebody has just typed it.
    fn remove(&mut self, index: usize, peer: &PeerStatus) -> bool {
        let owner = Some(peer.fingerprint);
        match self.typed(owner, &as_configured(peer)) {
            _ if self.by_hook(owner, |change| *change == Change::Removed) => {}
            Some(typed) if typed.is_empty() => {
                self.document.remove_peer(index);
                return true;
            }
            Some(_) => self.warn(format!(
                "keeps {}, which was removed from the interface but edited in the file",
                label(peer)
            )),
            None => {}
        }
        false
    }

    /// The settings that differ from the baseline, or `None` for a section that is new since.
    fn typed(&self, owner: Owner, section: &Lines) -> Option<Vec<Key>> {
        self.baseline.map_or(Some(Vec::new()), |baseline| baseline.changed_in(owner, section))
    }

    fn by_hook(&self, owner: Owner, is_it: impl Fn(&Change) -> bool) -> bool {
        self.by_hooks.get(&owner).is_some_and(|changes| changes.iter().any(|change| is_it(change)))
    }

    fn warn(&mut self, what: String) {
        self.warnings.push(format!("SaveConfig {what}"));
    }
}

fn label(peer: &PeerStatus) -> String {
    format!("peer {}", peer.label())
}

#[cfg(test)]
mod tests {
    use pqwg_proto::{PrivateKey, PublicKey};

    use super::*;

    fn key(byte: u8) -> PublicKey {
        PublicKey::classic([byte; 32])
    }

    fn sample() -> String {
        format!(
            "# top\n[interface]\nAllowClassic=yes\nPostUp = a # b\n\n[Peer]\nPublicKey={}\n\
             allowedips = ::2, ::1 # two\nAllowedIPs = ::3\nEndpoint = a.example:1\n\n\
             [Peer]\nPublicKey={}\nEndpoint = 192.0.2.1:1\n# bottom",
            key(1),
            key(2)
        )
    }

    fn merged(text: &str, config: &Config, status: &Status) -> String {
        let mut document = Document::new(text.as_bytes()).unwrap();
        merge(&mut document, config, status, None).unwrap();
        String::from_utf8(document.finish().to_vec()).unwrap()
    }

    fn saved_after(text: &str, change: impl FnOnce(&mut Status)) -> String {
        let config = Config::parse(text, "").unwrap();
        let mut status = config.to_status();
        change(&mut status);
        merged(text, &config, &status)
    }

    #[test]
    fn what_nobody_chose_is_not_saved() {
        let saved = saved_after(&sample(), |status| {
            (status.listen_port, status.listen_port_is_random) = (40000, true);
            (status.fwmark, status.fwmark_is_automatic) = (51820, true);
            status.peers[0].endpoint = "192.0.2.7:1".parse().ok();
            status.peers[0].allowed_ips.reverse();
        });
        assert_eq!(saved, sample());
    }

    #[test]
    fn only_changed_lines_are_rewritten() {
        let saved = saved_after(&sample(), |status| {
            (status.listen_port, status.listen_port_is_random) = (7, false);
            status.peers[0].allowed_ips = vec!["::2/128".parse().unwrap()];
            status.peers[1].endpoint = "192.0.2.7:2".parse().ok();
        });
        let expected = sample()
            .replace("a # b\n", "a # b\nListenPort = 7\n")
            .replace("allowedips = ::2, ::1 # two\nAllowedIPs = ::3", "# two\nAllowedIPs = ::2/128")
            .replace("192.0.2.1:1", "192.0.2.7:2");
        assert_eq!(saved, expected);
    }

    #[test]
    fn peers_come_and_go() {
        let saved = saved_after(&sample(), |status| {
            status.peers[1] = PeerStatus::new(key(3).fingerprint(), key(3).protocol());
            status.peers[1].public_key = Some(key(3));
        });
        let ending = format!("a.example:1\n# bottom\n\n[Peer]\nPublicKey = {}\n", key(3));
        assert!(saved.ends_with(&ending), "{saved}");
    }

    #[test]
    fn neither_a_shared_file_s_peer_is_added_nor_a_displaced_one_removed() {
        let saved = saved_after(&sample(), |status| {
            status.displaced_peers.push(key(2).fingerprint());
            status.peers[1] = PeerStatus::new(key(3).fingerprint(), key(3).protocol());
            (status.peers[1].public_key, status.peers[1].from_peers_file) = (Some(key(3)), true);
        });
        assert_eq!(saved, sample());
    }

    #[test]
    fn any_change_to_any_layout_loads_again_as_it_was_saved() {
        let mut random = fastrand::Rng::with_seed(1);
        let peer = |byte| format!("[Peer]\nPublicKey={}", key(byte));
        for _ in 0..300 {
            let mut sections =
                [peer(1), peer(2), "[Interface]".into(), "[Interface]\nFwMark=1".into()];
            random.shuffle(&mut sections);
            let gap = random.choice(["\n", "\n\n", "\r\n#\r\n"]).unwrap();
            let text = sections[..random.usize(1..=4)].join(gap);
            let parse = |text: &[u8]| {
                Config::parse_with(
                    text,
                    "",
                    pqwg_config::config::Options::default().allow_classic(true),
                )
            };
            let config = parse(text.as_bytes()).unwrap();

            let private_key = random.bool().then(|| PrivateKey::from_bytes([1; 32]));
            let mut status = Status::default();
            status.private_key = private_key;
            (status.allow_classic, status.fwmark, status.listen_port) =
                (true, random.u32(..3), random.u16(..2));
            for byte in (1..=3).filter(|_| random.bool()) {
                let mut peer = PeerStatus::new(key(byte).fingerprint(), key(byte).protocol());
                (peer.public_key, peer.persistent_keepalive) = (Some(key(byte)), byte.into());
                status.peers.push(peer);
            }

            let saved = parse(merged(&text, &config, &status).as_bytes()).unwrap();
            let mut loaded = saved.to_status();
            loaded.peers.sort_by_key(|peer| peer.fingerprint);
            loaded.listen_port_is_random = false;
            loaded.allow_classic = true;
            assert_eq!(loaded, status, "{text}");
        }
    }
}
