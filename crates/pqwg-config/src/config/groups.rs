//! `[Group]` sections, and what each peer gets from its groups.
//!
//! Routes, name servers and the rate become part of each member's settings. The rules stay with the
//! group, so that the daemon holds them once.

use std::collections::{BTreeMap, HashSet};

use pqwg_proto::{Group, GroupName, IpNet, Policy, Reach, ReachError};

use super::{Cause, Config, InterfaceConfig, Key, PeerConfig};
use crate::Rate;
use crate::settings::MAX_ENTRIES_IN_ALL;

/// A `[Group]` section.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GroupConfig {
    /// `Name`.
    pub name: GroupName,
    /// `MayReach`, with the rules that `routes` stands for.
    pub may_reach: Vec<Reach>,
    /// Whether it says `routes`: the tunnel's networks, and this group's `client_routes`.
    pub may_reach_routes: bool,
    /// `ClientRoutes`.
    pub client_routes: Vec<IpNet>,
    /// `ClientDNS`.
    pub client_dns: Vec<String>,
    /// `RateLimit`.
    pub rate_limit: Option<Rate>,
    /// Whether the section has a `RateLimit`, which may be `off`.
    pub has_rate_limit: bool,
}

/// The groups as they were read, each in the form of a peer's section.
#[derive(Default)]
pub(super) struct Sections(Vec<(GroupName, PeerConfig)>);

/// The line of a section's header, the setting at fault, and what is wrong.
type Fault = (usize, Key, Cause);

impl Config {
    /// The section of a group.
    pub fn group(&self, name: GroupName) -> Option<&GroupConfig> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// Adds a peer that has no section, and so is only in `all`.
    pub(super) fn add_shared(&mut self, mut peer: PeerConfig) {
        if let Some(all) = self.group(GroupName::ALL) {
            peer.rate_limit = peer.rate_limit.into_iter().chain(all.rate_limit).min();
            if !Policy::new(&self.interface.groups).limits(&[]) {
                // A roster's limits have made the groups' rules each peer's own.
                peer.may_reach.clone_from(&all.may_reach);
            }
        }
        self.peers.push(peer);
    }

    /// The groups and their members.
    #[doc(hidden)]
    pub fn policy(&self) -> Policy {
        let peers = self.peers.iter().map(|it| (&*it.may_reach, &*it.groups, &*it.allowed_ips));
        // Their rules may name groups, but their addresses are nobody's yet.
        let invited = self.invited.iter().map(|it| (&*it.may_reach, &*it.groups, &[][..]));
        Policy::new(&self.interface.groups).with_members(peers.chain(invited))
    }
}

impl Sections {
    pub(super) fn add(&mut self, name: GroupName, section: PeerConfig) -> Result<(), ReachError> {
        if self.0.iter().any(|(other, _)| *other == name) {
            return Err(ReachError::SameGroup);
        } else if self.0.len() == Policy::MAX_GROUPS {
            return Err(ReachError::TooManyGroups);
        }
        self.0.push((name, section));
        Ok(())
    }

    /// Gives `config` these groups, and its peers up to `room` list entries from them.
    pub(super) fn resolve(self, config: &mut Config, mut room: usize) -> Result<(), Fault> {
        let Config { interface, groups, peers, invited, .. } = config;
        let lines: Vec<_> = self.0.iter().map(|(_, section)| section.line).collect();
        for (name, mut section) in self.0 {
            section.spell_out_reach(interface).map_err(fault(section.line, Key::MayReach))?;
            section.may_reach.extend(section.may_reach_any.then_some(Reach::ANY));
            interface.groups.push(Group { name, may_reach: section.may_reach[..].into() });
            groups.push(GroupConfig {
                name,
                may_reach: section.may_reach,
                may_reach_routes: section.may_reach_routes,
                client_routes: section.client_routes,
                client_dns: section.client_dns,
                rate_limit: section.rate_limit,
                has_rate_limit: section.has_own_rate_limit,
            });
        }
        let policy = Policy::new(&interface.groups);
        for (group, line) in groups.iter().zip(lines) {
            policy.check_rules(&group.may_reach).map_err(fault(line, Key::MayReach))?;
        }

        let by_name: BTreeMap<_, _> = groups.iter().map(|group| (group.name, group)).collect();
        for peer in peers.iter_mut().chain(invited) {
            let (of_rules, of_groups) =
                (fault(peer.line, Key::MayReach), fault(peer.line, Key::Groups));
            peer.groups.sort_unstable();
            peer.groups.dedup();
            policy.check_groups_of(&[], &peer.groups).map_err(&of_groups)?;
            let its = GroupName::with_all(&peer.groups).filter_map(|name| by_name.get(&name));
            let its: Vec<_> = its.copied().collect();
            let taken = its.iter().map(|it| it.client_routes.len() + it.client_dns.len()).sum();
            let too_many = (peer.line, Key::Groups, Cause::TooManyEntries(MAX_ENTRIES_IN_ALL));
            room = room.checked_sub(taken).ok_or(too_many)?;
            peer.join(&its, interface).map_err(&of_rules)?;
            policy.check_rules(&peer.may_reach).map_err(&of_rules)?;
            policy.check_groups_of(&peer.may_reach, &peer.groups).map_err(of_rules)?;
        }
        Ok(())
    }
}

fn fault(line: usize, key: Key) -> impl Fn(ReachError) -> Fault {
    move |cause| (line, key, cause.into())
}

impl PeerConfig {
    /// Takes what its groups give, and spells out its own `MayReach`.
    fn join(
        &mut self,
        groups: &[&GroupConfig],
        server: &InterfaceConfig,
    ) -> Result<(), ReachError> {
        let (with_rules, without): (Vec<&GroupConfig>, Vec<_>) =
            groups.iter().copied().partition(|group| !group.may_reach.is_empty());
        self.client_routes.extend(without.iter().flat_map(|group| &group.client_routes));
        self.yields_to_groups =
            !with_rules.is_empty() && self.may_reach.is_empty() && !self.may_reach_any;
        if self.yields_to_groups && std::mem::take(&mut self.may_reach_routes) {
            // It stays limited on an interface whose groups have yet to get their rules.
            self.may_reach.push(Reach::NONE);
        }
        self.spell_out_reach(server)?;
        self.may_reach.extend((self.may_reach_any && !with_rules.is_empty()).then_some(Reach::ANY));
        // Only now: a group that routes a network and allows one port of it means just that.
        self.client_routes.extend(with_rules.iter().flat_map(|group| &group.client_routes));
        self.may_reach_routes |= with_rules.iter().any(|group| group.may_reach_routes);

        let mut seen: HashSet<_> = self.client_dns.iter().collect();
        let dns = groups.iter().flat_map(|group| &group.client_dns);
        let dns: Vec<_> = dns.filter(|&entry| seen.insert(entry)).cloned().collect();
        self.client_dns.extend(dns);
        if !self.has_own_rate_limit {
            let rates = groups.iter().filter(|group| group.has_rate_limit);
            let rank = |it: &&&GroupConfig| {
                (it.name == GroupName::ALL, it.rate_limit.is_none(), it.rate_limit)
            };
            self.rate_limit = rates.min_by_key(rank).and_then(|group| group.rate_limit);
        }
        Ok(())
    }
}
