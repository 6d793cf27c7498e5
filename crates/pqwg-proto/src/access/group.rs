//! Groups of peers, whose rules are held once for all of their members.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;

use super::limit::{MayReach, Members};
use super::rule::{MAX_RULES, Reach, ReachError};

pub(super) const MAX_NAME: usize = 32;
pub(super) const MAX_GROUPS: usize = 1024;
pub(super) const MAX_GROUPS_OF_PEER: usize = 64;

/// A group's name: up to 32 ASCII letters, digits, `-`, `_` and `.`, in any letter case.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupName([u8; MAX_NAME]);

/// A group as a tunnel knows it. As text, it is the name and then the rules, with spaces between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// What peers and rules call it.
    pub name: GroupName,
    /// What its members may open, besides what their own rules and other groups allow.
    pub may_reach: Arc<[Reach]>,
}

/// An interface's groups, from which each peer's [`MayReach`] follows.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    groups: BTreeMap<GroupName, Arc<[Reach]>>,
    members: Members,
}

impl GroupName {
    /// The group that every peer is in.
    pub const ALL: Self = {
        let mut bytes = [0; MAX_NAME];
        (bytes[0], bytes[1], bytes[2]) = (b'a', b'l', b'l');
        Self(bytes)
    };

    /// Every group of a peer that lists `named`.
    pub fn with_all(named: &[Self]) -> impl Iterator<Item = Self> + Clone {
        named.iter().copied().filter(|&name| name != Self::ALL).chain([Self::ALL])
    }
}

impl Policy {
    /// The most groups on one interface.
    pub const MAX_GROUPS: usize = MAX_GROUPS;

    /// Until [`Self::with_members`], a rule that names a group allows nothing.
    pub fn new(groups: &[Group]) -> Self {
        let groups = groups.iter().map(|group| (group.name, group.may_reach.clone())).collect();
        Self { groups, members: Members::default() }
    }

    /// Takes each peer's own rules, groups and allowed IPs. The addresses are kept only if a rule
    /// names a group.
    pub fn with_members<'a, Prefixes: IntoIterator<Item = &'a IpNet>>(
        self,
        peers: impl Iterator<Item = (&'a [Reach], &'a [GroupName], Prefixes)> + Clone,
    ) -> Self {
        let names_group = |rules: &[Reach]| rules.iter().any(|rule| rule.group().is_some());
        let is_needed = self.groups.values().any(|rules| names_group(rules))
            || peers.clone().any(|(own, ..)| names_group(own));
        let peers = peers.map(|(_, groups, prefixes)| (groups, prefixes));
        Self { members: if is_needed { Members::new(peers) } else { Members::default() }, ..self }
    }

    /// Whether it depends on the peers' addresses and groups.
    pub fn has_members(&self) -> bool {
        self.members.are_known()
    }

    /// Whether any of a peer's groups has rules.
    pub fn limits(&self, groups: &[GroupName]) -> bool {
        self.lists(groups).next().is_some()
    }

    /// What a peer with these rules and groups may open. `None` is anything.
    pub fn may_reach(&self, own: &[Reach], groups: &[GroupName]) -> Option<MayReach> {
        let own = (!own.is_empty()).then(|| Arc::from(own));
        let lists: Vec<_> = own.into_iter().chain(self.lists(groups).cloned()).collect();
        let is_free = lists.is_empty() || lists.iter().any(|list| **list == [Reach::ANY]);
        (!is_free).then(|| MayReach::of_lists(lists, &self.members))
    }

    /// Checks a list of groups, of which this was made.
    pub fn check_groups(&self, groups: &[Group]) -> Result<(), ReachError> {
        match groups.len() {
            len if len > MAX_GROUPS => Err(ReachError::TooManyGroups),
            len if len > self.groups.len() => Err(ReachError::SameGroup),
            _ => groups.iter().try_for_each(|group| self.check_rules(&group.may_reach)),
        }
    }

    /// Checks one list of rules, and that the groups in it exist.
    pub fn check_rules(&self, rules: &[Reach]) -> Result<(), ReachError> {
        Reach::check_list(rules)?;
        self.check_known(rules.iter().filter_map(Reach::group))
    }

    /// Checks that a peer's groups exist, and leave room for `own` rules.
    pub fn check_groups_of(&self, own: &[Reach], groups: &[GroupName]) -> Result<(), ReachError> {
        if groups.len() > MAX_GROUPS_OF_PEER {
            return Err(ReachError::TooManyGroups);
        }
        self.check_known(groups.iter().copied())?;
        let count = own.len() + self.lists(groups).map(|list| list.len()).sum::<usize>();
        if count > MAX_RULES { Err(ReachError::TooMany) } else { Ok(()) }
    }

    fn check_known(&self, mut names: impl Iterator<Item = GroupName>) -> Result<(), ReachError> {
        let are_known = names.all(|name| name == GroupName::ALL || self.groups.contains_key(&name));
        if are_known { Ok(()) } else { Err(ReachError::UnknownGroup) }
    }

    fn lists(&self, groups: &[GroupName]) -> impl Iterator<Item = &Arc<[Reach]>> {
        let lists = GroupName::with_all(groups).filter_map(|name| self.groups.get(&name));
        lists.filter(|list| !list.is_empty())
    }
}

impl FromStr for GroupName {
    type Err = ReachError;

    fn from_str(text: &str) -> Result<Self, ReachError> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(is_plain)
            && !text.eq_ignore_ascii_case("none");
        let mut bytes = [0; MAX_NAME];
        let name = bytes.get_mut(..text.len()).filter(|_| is_valid).ok_or(ReachError::GroupName)?;
        name.copy_from_slice(text.as_bytes());
        name.make_ascii_lowercase();
        Ok(Self(bytes))
    }
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0'))
    }
}

impl fmt::Debug for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Group {
    type Err = ReachError;

    fn from_str(text: &str) -> Result<Self, ReachError> {
        let mut words = text.split(' ');
        let name = words.next().unwrap_or_default().parse()?;
        let may_reach: Arc<[_]> =
            words.take(MAX_RULES + 1).map(str::parse).collect::<Result<_, _>>()?;
        Reach::check_list(&may_reach).map(|()| Self { name, may_reach })
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.may_reach.iter().try_for_each(|rule| write!(f, " {rule}"))
    }
}
