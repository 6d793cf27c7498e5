//! What a config said when it was last applied, and what its hooks then changed.
//!
//! Where a file and its interface differ, this tells which of them has moved since. It holds
//! digests, and so no secret.

#[cfg(test)]
mod tests;
mod text;

use std::collections::{HashMap, HashSet};

use blake2::{Blake2s256, Digest as _};
use pqwg_config::change::{Change, differences};
use pqwg_config::config::{Config, Key};
use pqwg_config::text::{Lines, as_configured};
use pqwg_config::{PeerChange, Request, Status};
use pqwg_proto::Fingerprint;

/// The section of a peer, or with `None` of the interface.
pub(super) type Owner = Option<Fingerprint>;
type Digest = u64;

/// A config as it was last applied.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    sections: HashMap<Owner, Digests>,
    by_hooks: Vec<HookChange>,
}

/// One for each setting that a section has.
#[derive(Clone, Debug, Default, PartialEq)]
struct Digests(Vec<(Key, Digest)>);

#[derive(Clone, Debug, PartialEq)]
struct HookChange {
    hook: Digest,
    owner: Owner,
    change: Change,
}

impl Baseline {
    /// For a config that has just been applied.
    pub fn of(config: &Config) -> Self {
        let sections = digests_of(&config.to_status()).collect();
        Self { sections, by_hooks: Vec::new() }
    }

    /// Notes what a `PostUp` hook has done to the interface.
    pub fn note_hook(&mut self, hook: &str, before: &Status, after: &Status) {
        let hook = digest([hook]);
        let changes = differences(before, after).into_iter();
        self.by_hooks.extend(changes.map(|it| HookChange {
            hook,
            owner: it.peer,
            change: it.change,
        }));
    }

    /// The baseline after a reload of `config`, and a warning for each change of a hook that ends
    /// with it: because the hook is gone, or because the file has a new word on the matter.
    pub fn reloaded(&self, config: &Config) -> (Self, Vec<String>) {
        let (mut new, mut warnings) = (Self::of(config), Vec::new());
        let hooks: HashSet<_> = config.interface.post_up.iter().map(|it| digest([&**it])).collect();
        for HookChange { hook, owner, change } in &self.by_hooks {
            let (hook, owner) = (*hook, *owner);
            let whom = owner.map_or("the interface".into(), |peer| format!("peer {peer}"));
            let mut holds = |what: &str, is_untouched: bool| {
                let cause = match (hooks.contains(&hook), is_untouched) {
                    (true, true) => return true,
                    (false, _) => "that hook has changed or gone, and hooks run only at `up`",
                    (true, false) => "the file has changed there",
                };
                warnings.push(format!("a PostUp hook {what} {whom}; that ends now, as {cause}"));
                false
            };
            let (then, now) = (self.sections.get(&owner), new.sections.get(&owner));
            let change = match change {
                Change::Settings(keys) => {
                    let keys = keys.iter().copied().filter(|&key| {
                        let value = |section: Option<&Digests>| section.map(|it| it.get(key));
                        holds(&format!("set the {key} of"), value(then) == value(now))
                    });
                    Some(Change::Settings(keys.collect()))
                }
                Change::Added => holds("added", then == now).then_some(Change::Added),
                Change::Removed => holds("removed", then == now).then_some(Change::Removed),
            };
            new.by_hooks.extend(change.map(|change| HookChange { hook, owner, change }));
        }
        (new, warnings)
    }

    /// Whether hooks have made the interface differ from its file.
    pub fn has_hook_changes(&self) -> bool {
        !self.by_hooks.is_empty()
    }

    /// Makes the request for a reload leave what hooks changed as it is in `running`.
    pub fn keep_hook_changes(&self, request: &mut Request, running: &Status) {
        let running_peers: HashMap<_, _> =
            running.peers.iter().map(|it| (it.fingerprint, it)).collect();
        let positions: HashMap<_, _> =
            request.peers.iter().map(|it| it.fingerprint).zip(0..).collect();
        let mut removed = HashSet::new();
        for HookChange { owner, change, .. } in &self.by_hooks {
            let peer = owner.and_then(|id| running_peers.get(&id));
            let position = owner.and_then(|id| positions.get(&id).copied());
            match (change, peer, position) {
                (Change::Settings(keys), ..) if owner.is_none() => {
                    keys.iter().for_each(|&key| request.copy_setting(key, running));
                }
                (Change::Settings(keys), Some(peer), Some(position)) => {
                    let change: &mut PeerChange = &mut request.peers[position];
                    keys.iter().for_each(|&key| change.copy_setting(key, peer));
                }
                (Change::Added, Some(peer), None) => request.peers.push(PeerChange::keeping(peer)),
                (Change::Removed, None, _) => removed.extend(*owner),
                _ => {}
            }
        }
        request.peers.retain(|peer| !removed.contains(&peer.fingerprint));
    }

    /// Moves on wherever a file and its interface have come to agree.
    pub fn settle(&mut self, config: &Config, running: &Status) {
        let mut unmatched: HashMap<_, _> = digests_of(running).collect();
        let roamed: HashMap<_, _> = (running.peers.iter())
            .filter_map(|peer| Some((peer.fingerprint, digest([&*peer.endpoint?.to_string()]))))
            .collect();
        let mut old = std::mem::take(&mut self.sections);
        for (owner, file) in digests_of(&config.to_status()) {
            let then = old.remove(&owner);
            let Some(now) = unmatched.remove(&owner) else {
                self.sections.extend(then.map(|then| (owner, then)));
                continue;
            };
            let mut settled = then.unwrap_or_else(|| file.clone());
            let roamed = owner.and_then(|peer| roamed.get(&peer).copied());
            let agrees = |key| {
                file.get(key) == now.get(key) || key == Key::Endpoint && file.get(key) == roamed
            };
            settled.0.retain(|&(key, _)| !agrees(key));
            settled.0.extend(file.0.iter().filter(|&&(key, _)| agrees(key)));
            self.sections.insert(owner, settled);
        }
        self.sections.extend(old.into_iter().filter(|(owner, _)| unmatched.contains_key(owner)));
    }

    pub(super) fn has(&self, owner: Owner) -> bool {
        self.sections.contains_key(&owner)
    }

    /// The settings in which a section is no longer what it was, or `None` if it is new.
    pub(super) fn changed_in(&self, owner: Owner, section: &Lines) -> Option<Vec<Key>> {
        let (then, now) = (self.sections.get(&owner)?, Digests::of(section));
        let keys = then.0.iter().chain(&now.0).map(|&(key, _)| key);
        Some(keys.filter(|&key| then.get(key) != now.get(key)).collect())
    }

    pub(super) fn hook_changes(&self) -> HashMap<Owner, Vec<&Change>> {
        let mut by_owner = HashMap::<_, Vec<_>>::new();
        self.by_hooks.iter().for_each(|it| by_owner.entry(it.owner).or_default().push(&it.change));
        by_owner
    }
}

impl Digests {
    fn of(lines: &Lines) -> Self {
        Self(lines.settings().into_iter().map(|key| (key, digest(lines.values_of(key)))).collect())
    }

    fn get(&self, wanted: Key) -> Option<Digest> {
        self.0.iter().find(|(key, _)| *key == wanted).map(|&(_, digest)| digest)
    }
}

fn digests_of(status: &Status) -> impl Iterator<Item = (Owner, Digests)> {
    let peers =
        status.peers.iter().map(|it| (Some(it.fingerprint), Digests::of(&as_configured(it))));
    [(None, Digests::of(&Lines::of_interface(status)))].into_iter().chain(peers)
}

fn digest<'a>(lines: impl IntoIterator<Item = &'a str>) -> Digest {
    let mut hash = Blake2s256::new();
    for line in lines {
        hash.update(line);
        hash.update("\n");
    }
    hash.finalize()[..8].iter().fold(0, |digest, &byte| digest << 8 | Digest::from(byte))
}
