//! A profile: what a server has decided for one follower.
//!
//! These types are its JSON form. They have no field for a command, a file, a mark, a user,
//! forwarding or the kill switch, and an unknown field refuses the whole.

mod held;
mod text;

use std::net::IpAddr;
use std::ops::Not;

pub use held::{Held, Proven};
use pqwg_proto::{Edition, Fingerprint, IpNet, MayReach, Reach};
use serde::{Deserialize, Serialize};
pub use text::Text;

use crate::config::{Cause, value};
use crate::names::Domain;
use crate::{Expires, FallbackSpec, MAX_FALLBACKS, MAX_PEERS};

/// As many as one list of a config may have.
const MAX_ENTRIES: usize = 65_536;

/// A follower's own terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Head {
    /// Names the whole profile.
    pub edition: Text<Edition>,
    /// What the server calls it.
    pub name: Option<String>,
    /// The first part of its host name.
    pub label: Option<String>,
    /// The rest of that, and of every other machine's.
    pub domain: Option<Text<Domain>>,
    /// Its addresses in the tunnel.
    pub addresses: Vec<IpAddr>,
    /// The networks behind it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subnets: Vec<IpNet>,
    /// What it sends to the server, besides the tunnel's networks.
    pub routes: Vec<IpNet>,
    /// Its `DNS`.
    pub dns: Vec<String>,
    /// Its `PersistentKeepalive`.
    pub keepalive: Option<u16>,
    /// Whether the server relays for it.
    pub is_member: bool,
    /// Whether the server offers it as an exit. That takes `Forward` in its own config.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_exit: bool,
    /// The server.
    pub server: Server,
}

/// How a follower reaches its server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    /// Its interface's name.
    pub name: String,
    /// The first part of its host name.
    pub label: Option<String>,
    /// Its key, in the follower's suite.
    pub id: Text<Fingerprint>,
    /// Its addresses in the tunnel, with the lengths of the tunnel's networks.
    pub addresses: Vec<IpNet>,
    /// Its endpoint, and then its fallbacks.
    pub ways: Vec<Text<FallbackSpec>>,
}

/// Another member of a mesh.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    /// Its key.
    pub id: Text<Fingerprint>,
    /// What the server calls it.
    pub name: Option<String>,
    /// The first part of its host name.
    pub label: Option<String>,
    /// Its addresses in the tunnel.
    pub addresses: Vec<IpAddr>,
    /// The networks behind it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subnets: Vec<IpNet>,
    /// What it may open through the follower. No entry is no limit.
    pub may_reach: Vec<Text<Reach>>,
    /// Whether the follower may choose it as its exit.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_exit: bool,
    /// What it may open on the internet, if the follower is an exit. No entry is nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exit_reach: Vec<Text<Reach>>,
    /// When it is cut off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Text<Expires>>,
}

/// Refuses values that no config could have, and lists that are too long.
pub fn check(head: &Head, members: &[Member]) -> Result<(), Cause> {
    let server = &head.server;
    for (len, limit) in [
        (head.addresses.len().max(server.addresses.len()), MAX_ENTRIES),
        (head.dns.len().max(head.routes.len()), MAX_ENTRIES),
        (head.subnets.len(), MAX_ENTRIES),
        (members.iter().map(|it| it.exit_reach.len()).max().unwrap_or(0), Reach::MAX),
        (server.ways.len(), 1 + MAX_FALLBACKS),
        (members.len(), MAX_PEERS - 1),
    ] {
        if len > limit {
            return Err(Cause::TooManyEntries(limit));
        }
    }
    let names = members.iter().flat_map(|member| &member.name);
    names.chain(&head.name).chain([&server.name]).try_for_each(|it| value::validate_name(it))?;
    head.dns.iter().try_for_each(|entry| value::dns_entry(entry).map(drop))?;
    for member in members {
        MayReach::new(&member.reach())?;
    }
    if !members.is_sorted_by(|one, next| *one.id < *next.id) {
        return Err(Cause::Expected("each member once"));
    }
    let others = members.iter().flat_map(|member| &member.addresses);
    let mut addresses = head
        .addresses
        .iter()
        .chain(others)
        .copied()
        .chain(server.addresses.iter().map(IpNet::addr));
    if !addresses.all(is_usable) {
        return Err(Cause::Expected("addresses that a host can have in a tunnel"));
    }
    Ok(())
}

/// Whether a host can have this address in a tunnel.
pub fn is_usable(address: IpAddr) -> bool {
    !address.is_loopback() && !address.is_unspecified() && !address.is_multicast()
}

impl Member {
    /// Its allowed IPs.
    pub fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        self.addresses.iter().map(|&it| it.into()).chain(self.subnets.iter().map(IpNet::trunc))
    }

    pub(crate) fn reach(&self) -> Vec<Reach> {
        self.may_reach.iter().map(|rule| **rule).collect()
    }
}
