//! A config, as an app shows it before the user agrees to it.

use std::collections::HashMap;

use pqwg_config::config::{Consent, ExitChoice, PeerConfig, Table};
use pqwg_config::{EndpointSpec, FallbackSpec};
use pqwg_proto::Fingerprint;

use crate::TunnelConfig;

/// Whom a config connects to, and what it lets them do.
#[derive(Clone, Debug, PartialEq, Eq, uniffi::Record)]
pub struct Overview {
    /// The fingerprint of the server, which is the peer that is followed or else the first.
    pub server: Option<String>,
    /// The server's name, or else its host.
    pub name: Option<String>,
    /// The server's endpoint and fallbacks.
    pub endpoints: Vec<String>,
    /// Whether every peer is.
    pub is_post_quantum: bool,
    /// Whether the internet, or a large part of it, is routed into the tunnel.
    pub is_full_tunnel: bool,
    /// Whether it has a key to start with.
    pub has_private_key: bool,
    /// The peers besides the server.
    pub members: Vec<Member>,
    /// The chosen exit. It equals a member's, unless that is no longer on offer.
    pub exit: Option<String>,
    /// Set if the server may change the settings later.
    pub follows: Option<Follows>,
}

/// A peer besides the server.
#[derive(Clone, Debug, PartialEq, Eq, uniffi::Record)]
pub struct Member {
    /// Its name, or else its fingerprint.
    pub name: String,
    /// The fingerprint of its key.
    pub fingerprint: String,
    /// Its own addresses, without the networks behind it.
    pub addresses: Vec<String>,
    /// If it may be the way to the internet, what chooses it in `TunnelConfig.following`.
    pub exit: Option<String>,
}

/// What a later profile may do, besides changing addresses, routes and members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, uniffi::Record)]
pub struct Follows {
    /// Make the tunnel a full one.
    pub may_take_all_traffic: bool,
    /// Have all lookups sent to its name servers.
    pub may_take_all_lookups: bool,
}

impl From<&TunnelConfig> for Overview {
    fn from(TunnelConfig { own, profile, effective }: &TunnelConfig) -> Self {
        let (interface, peers) = (&effective.interface, &effective.peers);
        let at = peers.iter().position(|peer| peer.is_followed.is_some()).unwrap_or(0);
        let server = peers.get(at);
        let endpoint = server.and_then(|it| it.endpoint.as_ref()).map(ToString::to_string);
        let fallbacks = server.into_iter().flat_map(|it| &it.fallback).map(ToString::to_string);
        let endpoints: Vec<_> = endpoint.into_iter().chain(fallbacks).collect();
        let others = peers.iter().enumerate().filter(|(index, it)| *index != at && !it.is_dropped);
        let offered = profile.iter().flat_map(|it| it.exits());
        let exits: HashMap<_, _> = offered.map(|it| (*it.id, ExitChoice::of(it))).collect();
        let agrees = |what| interface.follow_allow.contains(&what);
        let may_take_all_traffic = agrees(Consent::FullTunnel) || own.is_full_tunnel();
        Self {
            server: server.map(|it| it.public_key.fingerprint().to_string()),
            name: server.and_then(|it| it.name.clone()).or(endpoints.first().map(|it| host(it))),
            endpoints,
            is_post_quantum: peers.iter().all(|it| it.public_key.protocol().is_post_quantum()),
            is_full_tunnel: interface.table != Table::Off && effective.is_full_tunnel(),
            has_private_key: interface.private_key.is_some()
                || interface.classic_private_key.is_some(),
            members: others.map(|(_, peer)| member(peer, &exits)).collect(),
            exit: interface.use_exit.as_ref().map(|it| exits.get(&it.id).unwrap_or(it).to_string()),
            follows: interface.follow.map(|_| Follows {
                may_take_all_traffic,
                may_take_all_lookups: may_take_all_traffic || agrees(Consent::AllLookups),
            }),
        }
    }
}

fn member(peer: &PeerConfig, exits: &HashMap<Fingerprint, ExitChoice>) -> Member {
    let hosts = peer.allowed_ips.iter().filter(|it| it.prefix_len() == it.max_prefix_len());
    Member {
        name: peer.label(),
        fingerprint: peer.public_key.fingerprint().to_string(),
        addresses: hosts.map(|it| it.addr().to_string()).collect(),
        exit: exits.get(&peer.public_key.fingerprint()).map(ToString::to_string),
    }
}

/// Of an endpoint or a WebSocket's URL.
pub(crate) fn host(endpoint: &str) -> String {
    match endpoint.parse() {
        Ok(FallbackSpec::Udp(EndpointSpec::Host { name, .. })) => name,
        Ok(FallbackSpec::Udp(EndpointSpec::Address(address))) => address.ip().to_string(),
        Ok(FallbackSpec::WebSocket(url)) => url.host().into(),
        _ => endpoint.into(),
    }
}
