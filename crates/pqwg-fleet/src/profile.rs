//! What a server's config gives to a client that follows it.

use std::net::IpAddr;

use pqwg_config::config::{Config, Consent, PeerConfig};
use pqwg_config::profile::{Head, Member, Server, Text, is_usable};
use pqwg_proto::{Edition, Fingerprint, IpNet};

use crate::client::{keepalive, name_servers, ways_to_server};
use crate::{own_addresses, roster};

/// Why such a server signs nothing.
pub const NOT_WITH_SAVE_CONFIG: &str = "a server with SaveConfig can have no followers, as it would sign what its unprivileged process has put in the config";

/// The head of the profile of `peer`, with no edition or labels yet. `name` and `id` are the server's, and
/// `resolvers` its own name servers.
pub fn head(
    config: &Config,
    peer: &PeerConfig,
    (name, id): (&str, Fingerprint),
    resolvers: &[IpAddr],
) -> Head {
    let addresses = own_addresses(config, peer);
    let ways = ways_to_server(config, peer).unwrap_or_default();
    Head {
        edition: Text(Edition([0; 16])),
        name: peer.name.clone(),
        subnets: subnets(peer, &addresses),
        label: None,
        domain: None,
        routes: peer.client_routes.iter().map(IpNet::trunc).collect(),
        dns: name_servers(peer, &addresses, resolvers),
        keepalive: keepalive(peer, &addresses),
        is_member: roster::is_member(peer),
        is_exit: peer.is_exit && roster::is_member(peer),
        addresses: usable(&addresses).map(|it| it.addr()).collect(),
        server: Server {
            name: name.into(),
            label: None,
            id: Text(id),
            addresses: usable(&config.interface.addresses).collect(),
            ways: ways.into_iter().map(Text).collect(),
        },
    }
}

/// What other members are told of `peer`, but for its label and what it may reach.
pub fn member(config: &Config, peer: &PeerConfig) -> Member {
    let addresses = own_addresses(config, peer);
    Member {
        id: Text(peer.public_key.fingerprint()),
        name: peer.name.clone(),
        label: None,
        addresses: usable(&addresses).map(|it| it.addr()).collect(),
        subnets: subnets(peer, &addresses),
        may_reach: Vec::new(),
        is_exit: peer.is_exit,
        exit_reach: Vec::new(),
        expires: peer.expires.map(Text),
    }
}

/// The `FollowAllow` of a client whose config the server writes itself.
pub(crate) fn asks(config: &Config, peer: &PeerConfig, dns: &[String]) -> Vec<Consent> {
    let mut asks = Consent::needed_for(peer.given_routes(&config.interface).into_iter(), dns);
    asks.extend(config.consent_to_names());
    asks
}

/// The hub's way out to the world must not become everybody's.
fn subnets(peer: &PeerConfig, addresses: &[IpNet]) -> Vec<IpNet> {
    let is_subnet = |prefix: &&IpNet| prefix.prefix_len() != 0 && !addresses.contains(prefix);
    peer.allowed_ips.iter().filter(is_subnet).copied().collect()
}

/// One mistyped address must not spoil every profile, and so hold up a revocation.
fn usable(addresses: &[IpNet]) -> impl Iterator<Item = IpNet> {
    addresses.iter().copied().filter(|it| is_usable(it.addr()))
}
