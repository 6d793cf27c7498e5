//! Which addresses a shared file may give to its peers. The longest prefix wins a packet, so it is
//! not enough to keep the config's own prefixes from it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use pqwg_proto::IpNet;

use crate::config::{Config, PeerConfig};

/// What a config keeps for itself.
pub(super) struct Kept {
    /// The position of the config's peer that has each prefix.
    owners: HashMap<IpNet, usize>,
    lengths: BTreeSet<u8>,
    /// The file's prefixes.
    listed: HashSet<IpNet>,
    addresses: Vec<IpAddr>,
    networks: Vec<IpNet>,
    /// Single addresses, and what each is.
    hosts: BTreeMap<IpAddr, &'static str>,
}

/// The tunnel's own networks: those of `Address`, or else those around it that a peer has.
pub(in crate::config) fn networks(config: &Config) -> Vec<IpNet> {
    let addresses = &config.interface.addresses;
    let named = addresses.iter().filter(|it| !is_host(it)).map(IpNet::trunc);
    if named.clone().next().is_some() {
        return named.collect();
    }
    let is_around = |prefix: &IpNet| addresses.iter().any(|it| prefix.contains(&it.addr()));
    let routed = config.peers.iter().flat_map(|peer| &peer.allowed_ips).copied();
    routed.filter(|it| !is_host(it) && !is_wide(it) && is_around(it)).collect()
}

impl Kept {
    pub(super) fn by(config: &Config, shared: &[PeerConfig]) -> Self {
        let owned = config.peers.iter().zip(0..);
        let owned = owned.flat_map(|(peer, at)| peer.allowed_ips.iter().map(move |&it| (it, at)));
        let owners: HashMap<_, _> = owned.collect();
        let mut kept = Self {
            lengths: owners.keys().map(IpNet::prefix_len).collect(),
            listed: shared.iter().flat_map(|peer| &peer.allowed_ips).copied().collect(),
            addresses: config.interface.addresses.iter().map(IpNet::addr).collect(),
            networks: networks(config),
            hosts: config.interface.dns.iter().map(|&it| (it, "the name server")).collect(),
            owners,
        };
        // A peer that has a whole network is at its first address, unless it lists another.
        let unnamed = kept.owners.keys().filter(|it| kept.addresses.is_empty() && !is_wide(it));
        for network in kept.networks.iter().chain(unnamed) {
            let Some((_, owner)) = kept.around(*network) else { continue };
            let mut listed = config.peers[owner].allowed_ips.iter();
            if !listed.any(|it| is_host(it) && network.contains(it)) {
                let first = network.hosts().find(|&it| it != network.addr());
                kept.hosts.extend(first.map(|first| (first, "a configured peer's address,")));
            }
        }
        kept
    }

    /// Adds to `given` what the file may give of `prefix`, and names the rest. `section` is the
    /// position of the same peer in the config.
    pub(super) fn share(
        &self,
        prefix: IpNet,
        section: Option<usize>,
        given: &mut Vec<IpNet>,
    ) -> Result<(), String> {
        match self.around(prefix) {
            Some((_, owner)) if Some(owner) == section => return Ok(()),
            Some((outer, _)) if !self.yields(outer, prefix) => {
                return Err(format!("{prefix} from the configured peer that has {outer}"));
            }
            // The file is all that such a config has to go by.
            None if self.owners.is_empty() => {
                given.push(prefix);
                return Ok(());
            }
            None if is_wide(&prefix) => return Err("the default route, or a share of it".into()),
            _ => {}
        }
        self.spare_hosts(prefix, given)
    }

    /// Whether a part of a configured prefix can be a member's: its address, or a site behind it.
    fn yields(&self, outer: IpNet, part: IpNet) -> bool {
        if part == outer {
            false
        } else if is_wide(&outer) {
            is_private(&part) || self.networks.iter().any(|network| network.contains(&part))
        } else if self.addresses.is_empty() {
            is_host(&part)
        } else {
            self.addresses.iter().any(|address| outer.contains(address))
        }
    }

    /// Halves `prefix` until no piece would win one of the kept addresses.
    fn spare_hosts(&self, prefix: IpNet, given: &mut Vec<IpNet>) -> Result<(), String> {
        let is_lost = |(host, _): &(&IpAddr, _)| {
            let owned = self.around((**host).into());
            owned.is_none_or(|(outer, _)| outer.prefix_len() < prefix.prefix_len())
        };
        let Some((host, what)) = self.hosts.range(prefix.addr()..=prefix.broadcast()).find(is_lost)
        else {
            given.push(prefix);
            return Ok(());
        };
        for half in prefix.subnets(prefix.prefix_len() + 1).into_iter().flatten() {
            // A piece must not outdo a prefix that was longer than the whole.
            if !self.owners.contains_key(&half) && !self.listed.contains(&half) {
                let _ = self.spare_hosts(half, given);
            }
        }
        Err(format!("{what} {host}"))
    }

    /// The longest configured prefix that holds `prefix`, and its owner.
    fn around(&self, prefix: IpNet) -> Option<(IpNet, usize)> {
        self.lengths.range(..=prefix.prefix_len()).rev().find_map(|&len| {
            let outer = IpNet::new(prefix.addr(), len).ok()?.trunc();
            Some((outer, *self.owners.get(&outer)?))
        })
    }
}

fn is_host(prefix: &IpNet) -> bool {
    prefix.prefix_len() == prefix.max_prefix_len()
}

/// Larger than any one site, as a default route and its halves are.
fn is_wide(prefix: &IpNet) -> bool {
    prefix.prefix_len() < if prefix.addr().is_ipv4() { 8 } else { 16 } && !is_private(prefix)
}

pub(in crate::config) fn is_private(prefix: &IpNet) -> bool {
    match prefix.addr() {
        IpAddr::V4(address) => {
            let [a, b, ..] = address.octets();
            let len = match (a, b) {
                (10, _) => 8,
                (100, 64..=127) => 10,
                (172, 16..=31) => 12,
                (192, 168) => 16,
                _ => return false,
            };
            prefix.prefix_len() >= len
        }
        IpAddr::V6(address) => address.is_unique_local() && prefix.prefix_len() >= 7,
    }
}
