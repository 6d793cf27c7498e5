//! `PeersFile`: more peers, from a file that many hosts share, and how they join the config's own.

mod prefixes;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use pqwg_proto::{Fingerprint, IpNet, Reach};

use self::prefixes::Kept;
pub(super) use self::prefixes::{is_private, networks};
use super::{Cause, Config, Error, PeerConfig, Warning};
use crate::change::OwnKeys;
use crate::{InterfaceSetup, MAX_PEERS, MAX_PREFIXES, Mode};

/// Adds the peers of the file at `path` to the config at `own_path`. A clash only costs the file
/// what it asked for, since an error would also hold up the revocations that came with it.
pub(super) fn add(
    config: &mut Config,
    mut shared: Vec<PeerConfig>,
    [own_path, path]: [&Path; 2],
) -> Result<(), Error> {
    for index in dropped_members(config, &shared) {
        let PeerConfig { line, public_key, .. } = config.peers[index].clone();
        config.peers[index] =
            PeerConfig { line, is_dropped: true, ..PeerConfig::blank(public_key) };
        let message = "this peer is left out, as the PeersFile does not list it; a peer that is no \
                       member needs AllowedIPs outside the mesh's network, and no Via";
        config.warn(Warning { path: own_path.into(), line, message: message.into() });
    }

    // No rule would make a peer of our own entry, but the host would get routes for it.
    let mut keys = InterfaceSetup::default();
    keys.update(&mut config.interface.to_request(Mode::Merge));
    let ourselves = OwnKeys::new(&keys, shared.iter().map(|peer| peer.public_key.protocol()));
    shared.retain(|peer| !ourselves.contains(peer.public_key.fingerprint()));

    let (kept, own) = (Kept::by(config, &shared), config.peers.iter().zip(0..));
    let sections: HashMap<_, _> =
        own.clone().map(|(peer, index)| (peer.public_key.fingerprint(), index)).collect();
    let names: HashMap<_, _> =
        own.filter_map(|(peer, index)| Some((peer.name.clone()?, index))).collect();
    let mut limits = HashMap::new();
    for mut peer in shared {
        limits.insert(peer.public_key.fingerprint(), std::mem::take(&mut peer.may_reach));
        let (section, line) = (sections.get(&peer.public_key.fingerprint()).copied(), peer.line);
        let mut warn = |message| config.warn(Warning { path: path.into(), line, message });
        if peer
            .name
            .take_if(|name| names.get(name).is_some_and(|&it| Some(it) != section))
            .is_some()
        {
            warn("this peer goes without its Name, which one in the config has".into());
        }
        for prefix in std::mem::take(&mut peer.allowed_ips) {
            if let Err(what) = kept.share(prefix, section, &mut peer.allowed_ips) {
                warn(format!(
                    "a PeersFile cannot take {what}; to allow that, give this peer a section in \
                     the config, with {prefix} in its AllowedIPs"
                ));
            }
        }
        match section {
            Some(index) => merge(&mut config.peers[index], peer),
            None => {
                (peer.is_shared, peer.from_peers_file) = (true, Some(true));
                config.add_shared(peer);
            }
        }
    }

    impose(config, limits);

    if config.peers.len() > MAX_PEERS {
        return Err(Error::in_file(path, Cause::TooManyPeers));
    }
    if config.peers.iter().map(|peer| peer.allowed_ips.len()).sum::<usize>() > MAX_PREFIXES {
        return Err(Error::in_file(path, Cause::TooManyPrefixes));
    }
    Ok(())
}

/// Lets each peer reach only what both the config and the file's `limits` allow.
pub(super) fn impose(config: &mut Config, mut limits: HashMap<Fingerprint, Vec<Reach>>) {
    limits.retain(|_, rules| !rules.is_empty());
    if limits.is_empty() {
        return;
    }
    // The daemon would add a group's rules to the file's, so it gets them as each peer's own.
    let policy = config.policy();
    config.interface.groups.iter_mut().for_each(|group| group.may_reach = Default::default());
    for peer in config.peers.iter_mut().filter(|peer| !peer.is_dropped) {
        let own = policy.may_reach(&peer.may_reach, &peer.groups).map(|rules| rules.plain());
        peer.may_reach = match (own, limits.remove(&peer.public_key.fingerprint())) {
            (Some(own), Some(shared)) => Reach::common(&own, &shared),
            (own, shared) => own.or(shared).unwrap_or_default(),
        };
        peer.may_reach.truncate(Reach::MAX);
    }
}

/// The config's word wins, but for limits, of which both hold. [`impose`] sees to `MayReach`.
pub(super) fn merge(own: &mut PeerConfig, mut shared: PeerConfig) {
    own.expires = own.expires.into_iter().chain(shared.expires).min_by_key(|end| end.unix());
    own.rate_limit = own.rate_limit.into_iter().chain(shared.rate_limit).min();
    own.relay = own.relay.into_iter().chain(shared.relay).min();
    own.endpoint = own.endpoint.take().or(shared.endpoint.take());
    own.allowed_ips.append(&mut shared.allowed_ips);
    own.complete_from(&shared);
}

/// The config's sections that speak of a member whom the file does not list. Such a section gives
/// no address, or it relies on the file's hub: for a relay, or for an address in the hub's network.
fn dropped_members(config: &Config, shared: &[PeerConfig]) -> Vec<usize> {
    let listed: HashSet<_> = shared.iter().map(|peer| peer.public_key.fingerprint()).collect();
    let vias = |peers: &[PeerConfig]| -> HashSet<_> {
        peers.iter().filter_map(|peer| peer.via.clone()).collect()
    };
    let (our_hubs, its_hubs) = (vias(&config.peers), vias(shared));
    let is_its_hub = |name: &String| shared.is_empty() || its_hubs.contains(name);
    let hubs = config.peers.iter().filter(|peer| peer.name.as_ref().is_some_and(is_its_hub));
    let mut meshes = networks(config);
    meshes.retain(|network| {
        hubs.clone().flat_map(|hub| &hub.allowed_ips).any(|prefix| prefix.contains(network))
    });

    let is_member = |peer: &PeerConfig| {
        let is_in_mesh = |prefix| meshes.iter().any(|mesh| mesh != prefix && mesh.contains(prefix));
        peer.allowed_ips.is_empty()
            || peer.via.as_ref().is_some_and(is_its_hub)
            || peer.allowed_ips.iter().any(is_in_mesh)
    };
    let is_hub = |peer: &PeerConfig| {
        let has_mesh = |it: &IpNet| meshes.iter().any(|mesh| it.contains(mesh));
        peer.name.as_ref().is_some_and(|name| our_hubs.contains(name) || its_hubs.contains(name))
            || shared.is_empty() && peer.via.is_none() && peer.allowed_ips.iter().any(has_mesh)
    };
    let is_dropped = |peer: &PeerConfig| {
        !listed.contains(&peer.public_key.fingerprint()) && is_member(peer) && !is_hub(peer)
    };
    (0..config.peers.len()).filter(|&index| is_dropped(&config.peers[index])).collect()
}
