//! What a server's config comes to for each peer, in a form that needs no knowledge of its groups.

use std::sync::Arc;

use pqwg_proto::{Destination, IpNet, MayReach, Reach};

use super::{Config, PeerConfig};
use crate::Rate;

/// What one peer is given, and what it may reach here and at the other members of a mesh.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerTerms {
    /// What its own config sends to this server.
    pub routes: Vec<IpNet>,
    /// Its `DNS`.
    pub dns: Vec<String>,
    /// The most that it may send, and be sent.
    pub rate_limit: Option<Rate>,
    /// Its allowed IPs but for default routes: the hub's way out must not become everybody's.
    pub prefixes: Vec<IpNet>,
    may_reach: Option<MayReach>,
    may_reach_routes: bool,
}

impl Config {
    /// The terms of each of `peers`, in their order.
    #[doc(hidden)]
    pub fn terms(&self) -> Vec<PeerTerms> {
        let is_member = |peer: &PeerConfig| peer.relay == Some(true);
        let is_site =
            |prefix: &IpNet| !self.interface.addresses.iter().any(|it| it.contains(prefix));
        let sites = self.peers.iter().filter(|peer| is_member(peer)).flat_map(prefixes);
        let sites = IpNet::aggregate(&sites.filter(is_site).collect());
        let (sites, policy): (Arc<[_]>, _) =
            (sites.into_iter().map(Reach::from).collect(), self.policy());
        let terms = |peer: &PeerConfig| PeerTerms {
            routes: peer.given_routes(&self.interface),
            dns: peer.client_dns.clone(),
            rate_limit: peer.rate_limit,
            prefixes: prefixes(peer).collect(),
            may_reach_routes: peer.may_reach_routes,
            // A member is also given routes to the networks behind the others.
            may_reach: policy.may_reach(&peer.may_reach, &peer.groups).map(|rules| {
                if peer.may_reach_routes && is_member(peer) { rules.and(&sites) } else { rules }
            }),
        };
        self.peers.iter().map(terms).collect()
    }
}

impl PeerTerms {
    /// Its rules, with neither `routes` nor a group in them. Empty is no limit. There may be more
    /// than one peer can be given.
    pub fn reach(&self) -> Vec<Reach> {
        self.may_reach.as_ref().map(MayReach::plain).unwrap_or_default()
    }

    /// [`Self::reach`], as far as it concerns `prefixes` and one peer can be given it.
    pub fn reach_within(&self, prefixes: &[IpNet]) -> Vec<Reach> {
        let rules = self.may_reach.iter().flat_map(|rules| rules.within(prefixes));
        rules.take(Reach::MAX).collect()
    }

    /// What it may open through an exit. Empty is nothing. An exit is among a member's `routes`.
    pub fn exit_reach(&self) -> Vec<Reach> {
        match self.may_reach.as_ref().filter(|_| !self.may_reach_routes) {
            Some(it) => it.entries().iter().flat_map(Reach::at_exit).take(Reach::MAX).collect(),
            None => vec![Reach::INTERNET],
        }
    }

    /// Whether it may open anything in the other's `prefixes`.
    pub fn may_reach(&self, other: &Self) -> bool {
        self.may_reach.as_ref().is_none_or(|rules| rules.overlaps(&other.prefixes))
    }

    /// Whether it may open anything at `destination`.
    pub fn reaches(&self, destination: Destination) -> bool {
        self.may_reach.as_ref().is_none_or(|rules| rules.reaches(destination))
    }
}

fn prefixes(peer: &PeerConfig) -> impl Iterator<Item = IpNet> {
    peer.allowed_ips.iter().copied().filter(|prefix| prefix.prefix_len() != 0)
}
