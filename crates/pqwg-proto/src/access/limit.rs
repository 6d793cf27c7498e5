//! All that one peer may open: its own rules and its groups', as the filter asks them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;

use super::group::GroupName;
use super::internet;
use super::packet::{Flow, Service};
use super::rule::{Reach, ReachError, Rule, Scope, Target};

/// All that a peer may open through us. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MayReach {
    lists: Arc<[Arc<[Reach]>]>,
    members: Members,
}

/// One address, or some of its ports, read from text as a rule is.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    address: IpAddr,
    scope: Scope,
}

/// The single addresses among the peers' allowed IPs, each with the groups that its peer lists.
///
/// A wider prefix may hold addresses that are not the peer's, such as this host's own.
#[derive(Clone, Debug, Default)]
pub(super) struct Members(Option<Arc<BTreeMap<IpAddr, Arc<[GroupName]>>>>);

impl MayReach {
    /// The rules in a list, which may be `none` or `any` alone. One that names a group allows nothing.
    pub fn new(entries: &[Reach]) -> Result<Self, ReachError> {
        Reach::check_list(entries)?;
        Ok(Self::of_lists(vec![entries.into()], &Members::default()))
    }

    pub(super) fn of_lists(lists: Vec<Arc<[Reach]>>, members: &Members) -> Self {
        let names_group = || lists.iter().flat_map(|it| it.iter()).any(|it| it.group().is_some());
        // The others' filters need not hear of each peer that comes or goes.
        let is_needed = members.are_known() && names_group();
        Self {
            members: if is_needed { members.clone() } else { Default::default() },
            lists: lists.into(),
        }
    }

    /// These rules, and a list that many peers share.
    #[doc(hidden)]
    pub fn and(&self, more: &Arc<[Reach]>) -> Self {
        let lists = self.lists.iter().chain([more]).cloned().collect();
        Self { lists, members: self.members.clone() }
    }

    /// Whether the filter lets the peer open anything at `destination`.
    #[doc(hidden)]
    pub fn reaches(&self, destination: Destination) -> bool {
        self.has_rule(destination.address, |scope| scope.common(destination.scope).is_some())
    }

    pub(super) fn allows(&self, flow: &Flow) -> bool {
        let wanted = match flow.service {
            Service::Tcp { near, .. } => Scope::Tcp(near.into()),
            Service::Udp { near, .. } => Scope::Udp(near.into()),
            Service::Echo { .. } | Service::Icmp => Scope::Icmp,
            Service::Other(_) => Scope::Everything,
        };
        self.has_rule(flow.near, |scope| scope.covers(wanted))
    }

    fn has_rule(&self, address: IpAddr, fits: impl Fn(Scope) -> bool) -> bool {
        let groups = OnceCell::new();
        let holds = |target: &Target| match target {
            Target::Prefix(prefix) => prefix.contains(&address),
            Target::Group(name) => groups
                .get_or_init(|| self.members.groups_at(address))
                .is_some_and(|groups| is_in(groups, *name)),
            Target::Internet => internet::holds(address.into()),
            Target::Anywhere => true,
        };
        self.rules().any(|rule| fits(rule.scope) && holds(&rule.target))
    }

    /// The rules as they were written, in one list.
    #[doc(hidden)]
    pub fn entries(&self) -> Vec<Reach> {
        listed(self.rules().copied())
    }

    /// The rules, with its members' addresses in place of each group.
    #[doc(hidden)]
    pub fn plain(&self) -> Vec<Reach> {
        listed(self.rules().flat_map(|rule| match rule.target {
            Target::Group(_) => {
                internet::FAMILIES.iter().flat_map(|&all| self.cut(rule, all)).collect()
            }
            _ => vec![*rule],
        }))
    }

    /// [`Self::plain`], as far as it concerns `prefixes`. A default route keeps `internet` whole.
    #[doc(hidden)]
    pub fn within(&self, prefixes: &[IpNet]) -> Vec<Reach> {
        listed(self.rules().flat_map(|it| prefixes.iter().flat_map(move |&to| self.cut(it, to))))
    }

    /// Whether [`Self::within`] allows anything.
    #[doc(hidden)]
    pub fn overlaps(&self, prefixes: &[IpNet]) -> bool {
        self.rules().any(|rule| prefixes.iter().any(|&to| !self.cut(rule, to).is_empty()))
    }

    fn cut(&self, rule: &Rule, prefix: IpNet) -> Vec<Rule> {
        let prefixes = match rule.target {
            Target::Group(name) => IpNet::aggregate(&self.members.of(name, prefix).collect()),
            Target::Internet if prefix.prefix_len() == 0 => return vec![*rule],
            target => target.within(prefix),
        };
        prefixes.into_iter().map(|it| Rule { target: Target::Prefix(it), ..*rule }).collect()
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.lists.iter().flat_map(|list| list.iter()).filter_map(|entry| entry.0.as_ref())
    }
}

/// Without repeats, and never empty, which in a config is no limit.
fn listed(rules: impl Iterator<Item = Rule>) -> Vec<Reach> {
    let mut seen = HashSet::new();
    let list: Vec<_> = rules.filter(|&rule| seen.insert(rule)).map(|it| Reach(Some(it))).collect();
    if list.is_empty() { vec![Reach::NONE] } else { list }
}

fn is_in(groups: &[GroupName], name: GroupName) -> bool {
    name == GroupName::ALL || groups.contains(&name)
}

impl Members {
    pub(super) fn new<'a>(
        peers: impl Iterator<Item = (&'a [GroupName], impl IntoIterator<Item = &'a IpNet>)>,
    ) -> Self {
        let (mut map, mut shared) = (BTreeMap::new(), BTreeMap::new());
        for (groups, prefixes) in peers {
            let groups: &Arc<[_]> = shared.entry(groups).or_insert_with(|| groups.into());
            let singles = prefixes.into_iter().filter(|it| it.prefix_len() == it.max_prefix_len());
            map.extend(singles.map(|single| (single.addr(), groups.clone())));
        }
        Self(Some(map.into()))
    }

    pub(super) fn are_known(&self) -> bool {
        self.0.is_some()
    }

    fn groups_at(&self, address: IpAddr) -> Option<&[GroupName]> {
        self.0.as_ref()?.get(&address).map(|groups| &**groups)
    }

    fn of(&self, name: GroupName, within: IpNet) -> impl Iterator<Item = IpNet> {
        let all =
            self.0.iter().flat_map(move |map| map.range(within.network()..=within.broadcast()));
        all.filter(move |(_, groups)| is_in(groups, name)).map(|(&address, _)| address.into())
    }
}

/// By identity: comparing the addresses for each peer would take quadratic time.
impl PartialEq for Members {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Eq for Members {}

impl FromStr for Destination {
    type Err = ReachError;

    fn from_str(text: &str) -> Result<Self, ReachError> {
        match text.parse::<Reach>() {
            Ok(Reach(Some(Rule { target: Target::Prefix(prefix), scope })))
                if prefix.prefix_len() == prefix.max_prefix_len() =>
            {
                Ok(Self { address: prefix.addr(), scope })
            }
            Ok(_) | Err(ReachError::Prefix | ReachError::HostBits) => Err(ReachError::Destination),
            Err(error) => Err(error),
        }
    }
}
