//! What a peer may open through us, and its written form.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;

use super::packet::{Flow, Service};

/// The most rules for one peer.
const MAX_RULES: usize = 1024;

/// All that a peer may open through us. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MayReach(Arc<[Rule]>);

/// One entry of a [`MayReach`], read from text.
///
/// It is `none`, `PREFIX`, `PREFIX/icmp`, or `PREFIX:PORT[-PORT]` with `/tcp` or `/udp`.
/// An IPv6 prefix goes in brackets before a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach(Option<Rule>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rule {
    prefix: IpNet,
    scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scope {
    Everything,
    Icmp,
    Tcp(Ports),
    Udp(Ports),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Ports {
    first: u16,
    last: u16,
}

/// Why text is not a [`Reach`], or a list not a [`MayReach`]. It never quotes the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ReachError {
    #[error("`none` cannot stand beside other rules")]
    NoneAmongRules,
    #[error(
        "expected a prefix such as 10.0.0.0/24, 10.0.0.5/icmp, 10.0.0.5:443/tcp or [fd00::5]:53/udp"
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
    #[error("a peer may have at most {MAX_RULES} rules")]
    TooMany,
}

impl MayReach {
    /// The rules in a list, which may be `none` alone.
    pub fn new(entries: &[Reach]) -> Result<Self, ReachError> {
        let rules: Arc<[Rule]> = entries.iter().filter_map(|entry| entry.0).collect();
        match rules.len() {
            len if len > MAX_RULES => Err(ReachError::TooMany),
            len if len > 0 && len < entries.len() => Err(ReachError::NoneAmongRules),
            _ => Ok(Self(rules)),
        }
    }

    pub(super) fn allows(&self, flow: &Flow) -> bool {
        let scope = match flow.service {
            Service::Tcp { near, .. } => Scope::Tcp(Ports { first: near, last: near }),
            Service::Udp { near, .. } => Scope::Udp(Ports { first: near, last: near }),
            Service::Echo { .. } | Service::Icmp => Scope::Icmp,
            Service::Other(_) => Scope::Everything,
        };
        self.0.iter().any(|rule| rule.scope.covers(scope) && rule.prefix.contains(&flow.near))
    }
}

impl Reach {
    /// The entries that allow just what both lists do, as far as one list can hold them.
    pub fn common(one: &[Self], other: &[Self]) -> Vec<Self> {
        let both = |ours: Rule, theirs: Rule| {
            let mut prefixes = [ours.prefix, theirs.prefix];
            prefixes.sort_by_key(IpNet::prefix_len);
            let [wider, prefix] = prefixes;
            let scope = ours.scope.common(theirs.scope).filter(|_| wider.contains(&prefix))?;
            Some(Self(Some(Rule { prefix, scope })))
        };
        let pairs = one.iter().flat_map(|ours| other.iter().filter_map(|it| both(ours.0?, it.0?)));
        let common: Vec<_> = pairs.take(MAX_RULES).collect();
        if common.is_empty() { vec![Self(None)] } else { common }
    }

    /// Whether this entry allows all that `other` does.
    #[doc(hidden)]
    pub fn covers(&self, other: &Self) -> bool {
        let covers = |ours: Rule, theirs: Rule| {
            ours.scope.covers(theirs.scope) && ours.prefix.contains(&theirs.prefix)
        };
        other.0.is_none_or(|theirs| self.0.is_some_and(|ours| covers(ours, theirs)))
    }
}

impl Scope {
    fn common(self, other: Self) -> Option<Self> {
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

    fn covers(self, other: Self) -> bool {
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
        Self(Some(Rule { prefix: prefix.trunc(), scope: Scope::Everything }))
    }
}

impl FromStr for Reach {
    type Err = ReachError;

    fn from_str(text: &str) -> Result<Self, ReachError> {
        let word = text.to_ascii_lowercase();
        (word != "none").then(|| rule(&word)).transpose().map(Self)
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
    let prefix = prefix(network)?;
    let scope = match (protocol, ports) {
        (None, None) => Scope::Everything,
        (Some("icmp"), None) => Scope::Icmp,
        (Some("tcp"), Some(ports)) => Scope::Tcp(ports.parse()?),
        (Some("udp"), Some(ports)) => Scope::Udp(ports.parse()?),
        (Some(_), None) => return Err(ReachError::ProtocolWithoutPort),
        (_, Some(_)) => return Err(ReachError::PortWithoutProtocol),
    };
    Ok(Rule { prefix, scope })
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
        let Some(Rule { prefix, scope }) = self.0 else { return f.write_str("none") };
        let (ports, protocol) = match scope {
            Scope::Everything => return prefix.fmt(f),
            Scope::Icmp => return write!(f, "{prefix}/icmp"),
            Scope::Tcp(ports) => (ports, "tcp"),
            Scope::Udp(ports) => (ports, "udp"),
        };
        match prefix {
            IpNet::V4(_) => write!(f, "{prefix}:{}", ports.first)?,
            IpNet::V6(_) => write!(f, "[{prefix}]:{}", ports.first)?,
        }
        if ports.last != ports.first {
            write!(f, "-{}", ports.last)?;
        }
        write!(f, "/{protocol}")
    }
}
