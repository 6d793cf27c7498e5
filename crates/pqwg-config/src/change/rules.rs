//! The rules of a change: what a reload, `set`, `setconf` or stock `wg` keeps, resets and removes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pqwg_proto::{Fingerprint, IpNet, Policy, PublicKey, Reach};

use super::common::CommonOptions;
use super::{Handover, PeerPlan, Plan, Refusal, State, checks};
use crate::config::Key;
use crate::{InterfaceSetup, Mode, PeerChange, PeerSetup, PrefixChange, PskSource, Request};

/// The peers and prefixes that a request has touched so far.
struct Draft<'a> {
    state: &'a State,
    mode: Mode,
    is_from_wg: bool,
    /// The post-quantum keys that the request spells out, anywhere.
    whole_keys: BTreeMap<Fingerprint, PublicKey>,
    predecessors: BTreeMap<Fingerprint, Arc<PeerSetup>>,
    peers: BTreeMap<Fingerprint, PeerPlan>,
    owners: BTreeMap<IpNet, Option<Fingerprint>>,
    /// The prefixes that each peer was given since it was last stripped.
    given: BTreeSet<(Fingerprint, IpNet)>,
    /// Peers that have given up the prefixes which they had before the request.
    stripped: BTreeSet<Fingerprint>,
    common: CommonOptions,
}

impl State {
    /// Works out what `request` would do, or why it is refused, and changes nothing.
    pub fn plan(&self, request: Request) -> Result<Plan, Refusal> {
        checks::check_request(self, &request)?;
        let plan = self.plan_unchecked(request);
        checks::check_plan(self, &plan).map(|()| plan)
    }

    /// What `request` does if it is not refused, for a caller who leaves that verdict to another.
    pub fn plan_unchecked(&self, mut request: Request) -> Plan {
        let changes = std::mem::take(&mut request.peers);
        let keys = changes.iter().filter_map(|change| change.public_key.as_ref());
        let keys = keys.filter(|key| key.protocol().is_post_quantum());
        let mut draft = Draft {
            state: self,
            mode: request.mode,
            is_from_wg: request.is_from_wg,
            whole_keys: keys.map(|key| (key.fingerprint(), key.clone())).collect(),
            predecessors: self.predecessors(request.mode, &changes),
            peers: BTreeMap::new(),
            owners: BTreeMap::new(),
            given: BTreeSet::new(),
            stripped: BTreeSet::new(),
            common: self.common.clone(),
        };
        let is_classical_file = self.is_classical_file(&request, &changes);
        let interface = self.new_interface(request);
        let protocols = draft.whole_keys.values().map(PublicKey::protocol);
        let own_keys = self.own_keys.after([&self.interface, &interface], protocols);

        if draft.mode == Mode::ReplacePeers {
            self.peers.keys().for_each(|&peer| draft.remove(peer));
        }
        // As in WireGuard, we are never our own peer, so that one list can serve a whole mesh.
        own_keys.iter().filter(|own| self.peers.contains_key(own)).for_each(|it| draft.remove(it));
        for (order, change) in changes.into_iter().enumerate() {
            if !own_keys.contains(change.fingerprint) {
                draft.change(order, change);
            }
        }
        if draft.mode == Mode::Sync {
            for &peer in self.peers.keys() {
                if !draft.peers.contains_key(&peer) {
                    draft.remove(peer);
                }
            }
        }

        let prefixes = draft.handovers();
        for peer in draft.peers.values_mut() {
            let was_post_quantum =
                peer.old.as_ref().is_some_and(|it| it.protocol.is_post_quantum());
            peer.is_displaced = is_classical_file && was_post_quantum && peer.new.is_none();
        }
        let mut interface_changes = self.interface.differing(&interface);
        if self.random_port == Some(interface.listen_port) {
            interface_changes.retain(|&key| key != Key::ListenPort);
        }
        let Draft { peers, mode, common, .. } = draft;
        Plan {
            interface,
            peers,
            prefixes,
            interface_changes,
            own_keys,
            common,
            mode,
            is_classical_file,
        }
    }

    fn new_interface(&self, mut request: Request) -> InterfaceSetup {
        let old = &self.interface;
        let mut new = match request.mode {
            Mode::Sync => InterfaceSetup::default(),
            _ => old.clone(),
        };
        // `wg` hands back the mark that it was shown, which must not stop being automatic.
        request.fwmark.take_if(|mark| request.is_from_wg && *mark == old.mark());
        new.automatic_fwmark = old.automatic_fwmark;
        new.allow_classic_is_fixed = old.allow_classic_is_fixed;
        new.update(&mut request);
        new.allow_classic |= new.allow_classic_is_fixed;
        new
    }

    /// Whether this is `wg setconf` or `wg syncconf`, which always give these three settings, of a
    /// file that knows of no post-quantum peer.
    fn is_classical_file(&self, request: &Request, changes: &[PeerChange]) -> bool {
        let mut listed = changes.iter().filter(|change| !change.remove);
        request.is_from_wg
            && request.classic_private_key.is_some()
            && request.listen_port.is_some()
            && request.fwmark.is_some()
            && listed.all(|change| {
                self.peer(change.fingerprint).is_none_or(|it| !it.protocol.is_post_quantum())
            })
    }
}

impl Draft<'_> {
    fn change(&mut self, order: usize, mut change: PeerChange) {
        let id = change.fingerprint;
        let is_drafted = self.peers.get(&id).map(|peer| peer.new.is_some());
        let exists = is_drafted.unwrap_or_else(|| self.state.peers.contains_key(&id));
        if change.remove {
            return self.remove(id);
        } else if change.update_only && !exists {
            return;
        } else if is_drafted != Some(true) {
            self.begin(order, id, exists);
        }
        if change.replace_allowed_ips {
            self.strip(id);
        }

        let peer = self.peers.entry(id).or_default();
        peer.must_be_post_quantum |= change.post_quantum;
        peer.resets_endpoint |= change.endpoint.is_some() && self.mode != Mode::Sync;
        for new in peer.new.iter_mut().map(Arc::make_mut) {
            // Leaving its last group that has rules must not lift every limit.
            if let (Some(groups), None) = (&change.groups, &change.may_reach)
                && self.mode == Mode::Merge
                && new.may_reach.is_empty()
            {
                let policy = Policy::new(&self.state.interface.groups);
                let is_freed = policy.limits(&new.groups) && !policy.limits(groups);
                change.may_reach = is_freed.then(|| vec![Reach::NONE]);
            }
            new.update(&mut change);
            self.common.share(&mut new.options);
        }
        for edit in change.allowed_ips {
            match edit {
                PrefixChange::Add(prefix) => {
                    self.owners.insert(prefix.trunc(), Some(id));
                    self.given.insert((id, prefix.trunc()));
                }
                PrefixChange::Remove(prefix) => self.take(prefix.trunc(), id),
            }
        }
    }

    /// What a peer starts from when the request first names it, or names it after its removal.
    fn begin(&mut self, order: usize, id: Fingerprint, exists: bool) {
        let old = self.state.peer(id);
        // A fingerprint that a post-quantum peer has is never taken for a classical key.
        let blank = match (self.whole_keys.get(&id), old) {
            (Some(key), old) if old.is_none_or(|old| old.protocol != key.protocol()) => {
                PeerSetup::new(key.clone())
            }
            (_, Some(old)) => old.with_defaults(),
            (_, None) => PeerSetup::new(PublicKey::classic(*id.as_bytes())),
        };
        let kept = old.filter(|old| exists && old.protocol == blank.protocol);
        if kept.is_none() || self.mode == Mode::Sync {
            self.strip(id);
        }
        let predecessor = self.predecessors.remove(&id);
        predecessor.iter().for_each(|former| self.take_over(former.fingerprint, id));
        let new = match (self.mode, kept, old) {
            (Mode::Merge, Some(kept), _) => kept.clone(),
            (Mode::ReplacePeers, _, Some(old)) => self.replacement(old, blank).into(),
            (Mode::Merge, ..) => blank.heir_of(predecessor.as_deref()).into(),
            _ => blank.into(),
        };
        let (old, is_replaced) = (old.cloned(), old.is_some() && kept.is_none());
        let peer = PeerPlan {
            old,
            new: Some(new),
            predecessor,
            is_replaced,
            order,
            ..PeerPlan::default()
        };
        self.peers.insert(id, peer);
    }

    /// Removes `former`. In a merge its successor starts with its prefixes.
    fn take_over(&mut self, former: Fingerprint, successor: Fingerprint) {
        let state = self.state;
        let held = state.peers.get(&former).filter(|_| self.mode == Mode::Merge);
        for &prefix in held.into_iter().flat_map(|held| state.prefixes_of(held)) {
            let owner = self.owners.entry(prefix).or_insert(Some(former));
            if *owner == Some(former) {
                *owner = Some(successor);
                self.given.insert((successor, prefix));
            }
        }
        self.remove(former);
    }

    /// A replaced peer never loses its limits unasked, nor to stock `wg` anything that it cannot give back.
    fn replacement(&self, old: &PeerSetup, blank: PeerSetup) -> PeerSetup {
        if !self.is_from_wg || old.protocol != blank.protocol {
            let mut new = blank;
            new.may_reach = old.may_reach.clone();
            new.groups = old.groups.clone();
            new.expires = old.expires;
            new.rate_limit = old.rate_limit;
            return new;
        }
        let mut new = old.clone();
        new.psk = if old.psk.is_fetched() { old.psk.clone() } else { PskSource::None };
        new.endpoint.take_if(|_| !old.finds_its_address());
        new.persistent_keepalive = blank.persistent_keepalive;
        new
    }

    fn remove(&mut self, id: Fingerprint) {
        self.strip(id);
        self.peers.insert(id, PeerPlan { old: self.state.peer(id).cloned(), ..Default::default() });
    }

    /// Takes from a peer every prefix that it has by now.
    fn strip(&mut self, id: Fingerprint) {
        let state = self.state;
        let had = state.peers.get(&id).filter(|_| self.stripped.insert(id));
        let given = self.given.range((id, IpNet::default())..).take_while(|it| it.0 == id);
        let given: Vec<_> = given.map(|it| it.1).collect();
        for &prefix in had.into_iter().flat_map(|held| state.prefixes_of(held)).chain(&given) {
            self.given.remove(&(id, prefix));
            self.take(prefix, id);
        }
    }

    fn take(&mut self, prefix: IpNet, from: Fingerprint) {
        let owner = self.owners.entry(prefix).or_insert(self.state.owners.get(&prefix).copied());
        owner.take_if(|owner| *owner == from);
    }

    /// Also brings a peer into the plan that loses a prefix without being named.
    fn handovers(&mut self) -> Vec<Handover> {
        let mut handovers = Vec::new();
        for (prefix, to) in std::mem::take(&mut self.owners) {
            let from = self.state.owners.get(&prefix).copied();
            let former = to.and_then(|id| self.peers.get(&id)?.predecessor.as_ref());
            let stays = from == to || former.is_some_and(|it| Some(it.fingerprint) == from);
            for id in [from, to].into_iter().flatten().filter(|_| !stays) {
                let peer = self.peers.entry(id).or_insert_with(|| {
                    let old = self.state.peer(id).cloned();
                    PeerPlan { new: old.clone(), old, order: usize::MAX, ..PeerPlan::default() }
                });
                peer.is_rerouted = true;
            }
            if from != to || to.and_then(|id| self.peers.get(&id)).is_some_and(|it| it.is_replaced)
            {
                handovers.push(Handover { prefix, from, to });
            }
        }
        // Narrow prefixes arrive before wide ones, and leave after them.
        handovers.sort_by_key(|it| {
            i16::from(it.prefix.prefix_len()) * if it.to.is_some() { -1 } else { 1 }
        });
        handovers
    }
}
