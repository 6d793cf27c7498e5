//! What a request comes to, for whoever carries it out and for whoever tells of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use pqwg_proto::{Fingerprint, IpNet, Policy};

use super::common::CommonOptions;
use super::{OwnKeys, State};
use crate::config::Key;
use crate::{InterfaceSetup, Mode, PeerSetup, Status, words};

/// The part of a new state that a request has touched.
#[derive(Debug)]
pub struct Plan {
    /// The interface's own settings afterwards.
    pub interface: InterfaceSetup,
    /// The peers that are added, changed, removed or just named.
    pub peers: BTreeMap<Fingerprint, PeerPlan>,
    /// In an order that lets no address pass through a peer that has it neither before nor after.
    pub prefixes: Vec<Handover>,
    pub(super) interface_changes: Vec<Key>,
    pub(super) own_keys: OwnKeys,
    pub(super) common: CommonOptions,
    pub(super) mode: Mode,
    pub(super) is_classical_file: bool,
}

/// What becomes of one peer.
#[derive(Debug, Default)]
pub struct PeerPlan {
    /// `None` for a new peer.
    pub old: Option<Arc<PeerSetup>>,
    /// `None` for one that goes.
    pub new: Option<Arc<PeerSetup>>,
    /// For a new peer, the one whose sessions it takes over. That one is among those that go.
    pub predecessor: Option<Arc<PeerSetup>>,
    /// It was removed and added again, so its sessions go.
    pub is_replaced: bool,
    /// It returns to its configured endpoint, even if that is unchanged.
    pub resets_endpoint: bool,
    /// It goes only because a file for stock `wg` has no way to hold it.
    pub(super) is_displaced: bool,
    pub(super) is_rerouted: bool,
    pub(super) must_be_post_quantum: bool,
    /// Its place in the request.
    pub(super) order: usize,
}

/// A prefix that changes hands. A replaced peer hands those that it keeps to itself.
#[derive(Clone, Copy, Debug)]
pub struct Handover {
    /// The prefix.
    pub prefix: IpNet,
    /// Its owner until now.
    pub from: Option<Fingerprint>,
    /// Its new owner.
    pub to: Option<Fingerprint>,
}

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

impl Plan {
    /// The peers that are there afterwards, in the request's order.
    pub fn staying(&self) -> impl Iterator<Item = (&Arc<PeerSetup>, &PeerPlan)> {
        let staying = self.peers.values().filter_map(|peer| Some((peer.new.as_ref()?, peer)));
        let mut staying: Vec<_> = staying.collect();
        staying.sort_by_key(|(_, peer)| peer.order);
        staying.into_iter()
    }

    /// The peers that go.
    pub fn removed(&self) -> impl Iterator<Item = &Arc<PeerSetup>> {
        self.peers.values().filter(|peer| peer.new.is_none()).filter_map(|peer| peer.old.as_ref())
    }

    pub(super) fn changes_groups(&self) -> bool {
        self.interface_changes.contains(&Key::Groups)
    }

    /// Whether it makes `policy` out of date, and so may change what any peer reaches.
    pub fn outdates(&self, policy: &Policy) -> bool {
        let mut peers = self.peers.values().filter_map(|it| Some((&it.old, it.new.as_ref()?)));
        self.changes_groups()
            || match policy.has_members() {
                true => {
                    !self.prefixes.is_empty()
                        || peers.any(|(old, new)| {
                            old.as_ref().is_some_and(|it| it.groups != new.groups)
                        })
                }
                false => peers.any(|(_, new)| new.may_reach.iter().any(|it| it.group().is_some())),
            }
    }

    /// The settings that change, without their values: the interface's first, and removals last.
    pub fn differences(&self) -> Vec<Difference> {
        let settings = |keys: Vec<Key>| (!keys.is_empty()).then_some(Change::Settings(keys));
        let of_peer = |peer: &PeerSetup, change| Difference {
            peer: Some(peer.fingerprint),
            name: peer.name.clone(),
            change,
        };
        let own = settings(self.interface_changes.clone());
        let own = own.map(|change| Difference { peer: None, name: None, change });
        let staying = self.staying().filter_map(|(new, peer)| {
            let change = match peer.old.as_ref().or(peer.predecessor.as_ref()) {
                Some(old) => {
                    let lost = self.peers.get(&old.fingerprint).is_some_and(|it| it.is_rerouted);
                    settings(old.differing(new, peer.is_rerouted || lost))?
                }
                None => Change::Added,
            };
            Some(of_peer(new, change))
        });
        let removed = self.dropped().map(|old| of_peer(old, Change::Removed));
        own.into_iter().chain(staying).chain(removed).collect()
    }
}

impl Difference {
    /// `interface`, or `peer` and what to call it.
    pub fn subject(&self) -> String {
        let peer = self.peer.map(|peer| words::label(&self.name, peer));
        peer.map_or("interface".into(), |label| format!("peer {label}"))
    }
}

impl Change {
    /// Whether it gives `setting` another value.
    pub fn sets(&self, setting: Key) -> bool {
        matches!(self, Self::Settings(keys) if keys.contains(&setting))
    }
}

/// How the settings in `after` differ from those in `before`. A random port, an automatic mark and
/// a roamed endpoint are no settings.
pub fn differences(before: &Status, after: &Status) -> Vec<Difference> {
    State::of(before).plan_unchecked(after.to_request()).differences()
}
