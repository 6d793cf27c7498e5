//! One rule of what a peer may open through us, and its written form.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::group::{GroupName, MAX_GROUPS, MAX_GROUPS_OF_PEER, MAX_NAME};
use super::internet;

/// The most rules for one peer.
pub(super) const MAX_RULES: usize = 1024;

/// One entry of a [`MayReach`](super::MayReach), read from text.
///
/// It is `none`, `any`, `TARGET`, `TARGET/icmp`, or `TARGET:PORT[-PORT]` with `/tcp` or `/udp`.
/// A target is a prefix, `internet` or `@GROUP`. An IPv6 prefix goes in brackets before a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach(pub(super) Option<Rule>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rule {
    pub(super) target: Target,
    pub(super) scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Prefix(IpNet),
    Group(GroupName),
    Internet,
    Anywhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Everything,
    Icmp,
    Tcp(Ports),
    Udp(Ports),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ports {
    first: u16,
    last: u16,
}

/// Why text is not a [`Reach`], or a list of rules or groups is refused. It never quotes the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ReachError {
    #[error("`none` cannot stand beside other rules")]
    NoneAmongRules,
    #[error("expected `any` alone, as it lifts every other rule")]
    AnyAmongRules,
    #[error(
        "expected a prefix such as 10.0.0.0/24, 10.0.0.5/icmp, 10.0.0.5:443/tcp or [fd00::5]:53/udp, \
         or `internet` or @GROUP"
    )]
    Prefix,
    #[error("the prefix has host bits set; write its first address, or leave out the length")]
    HostBits,
    #[error("a port needs /tcp or /udp after it")]
    PortWithoutProtocol,
    #[error(
        "/tcp and /udp need a port before them, as in 10.0.0.5:443/tcp or [fd00::5]:1-65535/udp"
    )]
    ProtocolWithoutPort,
    #[error("a port is 1 to 65535, and a range starts with its lower port")]
    Port,
    #[error("a peer may have at most {MAX_RULES} rules, with those of its groups")]
    TooMany,
    #[error(
        "a group's name is up to {MAX_NAME} ASCII letters, digits and `-_.`, starts with a letter or \
         digit, and is not `none`"
    )]
    GroupName,
    #[error(
        "it names a group that does not exist; `pqwg group set` or a [Group] section makes one"
    )]
    UnknownGroup,
    #[error("two groups have the same name; give each its own")]
    SameGroup,
    #[error("there may be at most {MAX_GROUPS} groups, and a peer may be in {MAX_GROUPS_OF_PEER}")]
    TooManyGroups,
    #[error("expected one address, as in 10.0.0.5, 10.0.0.5:443/tcp or [fd00::5]:53/udp")]
    Destination,
}

impl Reach {
    /// `none`
    pub const NONE: Self = Self(None);
    /// `any`
    pub const ANY: Self = Self(Some(Rule { target: Target::Anywhere, scope: Scope::Everything }));
    /// `internet`
    pub const INTERNET: Self =
        Self(Some(Rule { target: Target::Internet, scope: Scope::Everything }));
    /// The most entries for one peer.
    #[doc(hidden)]
    pub const MAX: usize = MAX_RULES;

    /// The group whose members it names.
    #[doc(hidden)]
    pub fn group(&self) -> Option<GroupName> {
        if let Target::Group(name) = self.0?.target { Some(name) } else { None }
    }

    /// Its public part, if it is about the whole internet and not some network.
    #[doc(hidden)]
    pub fn at_exit(&self) -> Vec<Self> {
        match self.0.map(|rule| rule.target) {
            Some(Target::Prefix(prefix)) if prefix.prefix_len() > 0 => Vec::new(),
            Some(Target::Group(_)) | None => Vec::new(),
            Some(_) => Self::common(&[*self], &[Self::INTERNET]),
        }
    }

    pub(super) fn check_list(entries: &[Self]) -> Result<(), ReachError> {
        let is_mixed = |word| entries.contains(&word) && entries.iter().any(|&it| it != word);
        match entries.len() {
            len if len > MAX_RULES => Err(ReachError::TooMany),
            _ if is_mixed(Self::NONE) => Err(ReachError::NoneAmongRules),
            2.. if entries.contains(&Self::ANY) => Err(ReachError::AnyAmongRules),
            _ => Ok(()),
        }
    }

    /// The entries that allow just what both lists do, as far as one list can hold them. A group
    /// has nothing in common with a prefix.
    pub fn common(one: &[Self], other: &[Self]) -> Vec<Self> {
        let both = |ours: Rule, theirs: Rule| {
            let scope = ours.scope.common(theirs.scope)?;
            let targets = ours.target.common(theirs.target).into_iter();
            Some(targets.map(move |target| Self(Some(Rule { target, scope }))))
        };
        let pairs = one.iter().flat_map(|ours| other.iter().filter_map(|it| both(ours.0?, it.0?)));
        let common: Vec<_> = pairs.flatten().take(MAX_RULES).collect();
        if common.is_empty() { vec![Self::NONE] } else { common }
    }

    /// Whether this entry allows all that `other` does, whoever is in a group.
    #[doc(hidden)]
    pub fn covers(&self, other: &Self) -> bool {
        let covers = |ours: Rule, theirs: Rule| {
            ours.scope.covers(theirs.scope) && ours.target.common(theirs.target) == [theirs.target]
        };
        other.0.is_none_or(|theirs| self.0.is_some_and(|ours| covers(ours, theirs)))
    }
}

impl Target {
    /// The parts of `prefix` that it names, whoever is in a group.
    pub(super) fn within(self, prefix: IpNet) -> Vec<IpNet> {
        match self {
            Self::Anywhere => vec![prefix],
            Self::Prefix(ours) if ours.contains(&prefix) => vec![prefix],
            Self::Prefix(ours) if prefix.contains(&ours) => vec![ours],
            Self::Internet => internet::within(prefix),
            Self::Prefix(_) | Self::Group(_) => Vec::new(),
        }
    }

    fn common(self, other: Self) -> Vec<Self> {
        match (self, other) {
            (Self::Anywhere, target) | (target, Self::Anywhere) => vec![target],
            (Self::Prefix(prefix), target) | (target, Self::Prefix(prefix)) => {
                target.within(prefix).into_iter().map(Self::Prefix).collect()
            }
            _ => Vec::from_iter((self == other).then_some(self)),
        }
    }
}

impl Scope {
    pub(super) fn common(self, other: Self) -> Option<Self> {
        let overlap = |ours: Ports, theirs: Ports| {
            let (first, last) = (ours.first.max(theirs.first), ours.last.min(theirs.last));
            (first <= last).then_some(Ports { first, last })
        };
        match (self, other) {
            (Self::Everything, scope) | (scope, Self::Everything) => Some(scope),
            (Self::Icmp, Self::Icmp) => Some(self),
            (Self::Tcp(ours), Self::Tcp(theirs)) => overlap(ours, theirs).map(Self::Tcp),
            (Self::Udp(ours), Self::Udp(theirs)) => overlap(ours, theirs).map(Self::Udp),
            _ => None,
        }
    }

    pub(super) fn covers(self, other: Self) -> bool {
        match (self, other) {
            (Self::Everything, _) | (Self::Icmp, Self::Icmp) => true,
            (Self::Tcp(ours), Self::Tcp(theirs)) | (Self::Udp(ours), Self::Udp(theirs)) => {
                ours.first <= theirs.first && theirs.last <= ours.last
            }
            _ => false,
        }
    }
}

/// Everything in the prefix.
impl From<IpNet> for Reach {
    fn from(prefix: IpNet) -> Self {
        Self(Some(Rule { target: Target::Prefix(prefix.trunc()), scope: Scope::Everything }))
    }
}

impl FromStr for Reach {
    type Err = ReachError;

    fn from_str(text: &str) -> Result<Self, ReachError> {
        match &*text.to_ascii_lowercase() {
            "none" => Ok(Self::NONE),
            "any" => Ok(Self::ANY),
            word => rule(word).map(Some).map(Self),
        }
    }
}

fn rule(word: &str) -> Result<Rule, ReachError> {
    let (target, protocol) = match word.rsplit_once('/') {
        Some((target, protocol @ ("tcp" | "udp" | "icmp"))) => (target, Some(protocol)),
        _ => (word, None),
    };
    // More than one colon outside brackets is an IPv6 address, and not a port.
    let (network, ports) = match target.rsplit_once(':') {
        Some((network, ports)) if network.starts_with('[') && !ports.contains(']') => {
            (network, Some(ports))
        }
        Some((network, ports)) if !network.contains(':') => (network, Some(ports)),
        _ => (target, None),
    };
    let target = match network.strip_prefix('@') {
        Some(name) => Target::Group(name.parse()?),
        None if network == "internet" => Target::Internet,
        None => Target::Prefix(prefix(network)?),
    };
    let scope = match (protocol, ports) {
        (None, None) => Scope::Everything,
        (Some("icmp"), None) => Scope::Icmp,
        (Some("tcp"), Some(ports)) => Scope::Tcp(ports.parse()?),
        (Some("udp"), Some(ports)) => Scope::Udp(ports.parse()?),
        (Some(_), None) => return Err(ReachError::ProtocolWithoutPort),
        (_, Some(_)) => return Err(ReachError::PortWithoutProtocol),
    };
    Ok(Rule { target, scope })
}

/// Takes the length inside the brackets or after them.
fn prefix(text: &str) -> Result<IpNet, ReachError> {
    let text = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((inside, after)) if after.is_empty() || after.starts_with('/') => {
            &format!("{inside}{after}")
        }
        _ => text,
    };
    let prefix = text
        .parse::<IpAddr>()
        .map(IpNet::from)
        .or_else(|_| text.parse::<IpNet>())
        .map_err(|_| ReachError::Prefix)?;
    // 10.0.0.5/24 may mean the host or its network, and a guess could open the network.
    (prefix == prefix.trunc()).then_some(prefix).ok_or(ReachError::HostBits)
}

impl From<u16> for Ports {
    fn from(port: u16) -> Self {
        Self { first: port, last: port }
    }
}

impl FromStr for Ports {
    type Err = ReachError;

    fn from_str(text: &str) -> Result<Self, ReachError> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.parse(), last.parse()) {
            (Ok(first @ 1..), Ok(last)) if first <= last => Ok(Self { first, last }),
            _ => Err(ReachError::Port),
        }
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Rule { target, scope }) = self.0 else { return f.write_str("none") };
        match (target, scope) {
            (Target::Prefix(IpNet::V6(prefix)), Scope::Tcp(_) | Scope::Udp(_)) => {
                write!(f, "[{prefix}]")
            }
            (Target::Prefix(prefix), _) => write!(f, "{prefix}"),
            (Target::Group(name), _) => write!(f, "@{name}"),
            (Target::Internet, _) => f.write_str("internet"),
            (Target::Anywhere, _) => f.write_str("any"),
        }?;
        let (ports, protocol) = match scope {
            Scope::Everything => return Ok(()),
            Scope::Icmp => return f.write_str("/icmp"),
            Scope::Tcp(ports) => (ports, "tcp"),
            Scope::Udp(ports) => (ports, "udp"),
        };
        write!(f, ":{}", ports.first)?;
        if ports.last != ports.first {
            write!(f, "-{}", ports.last)?;
        }
        write!(f, "/{protocol}")
    }
}
