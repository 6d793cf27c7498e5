//! The host as a mesh's exit.
//!
//! Each member's rules already end at public addresses. Only the host knows which of those are its own
//! or its LAN's, as most are in IPv6, and which name servers it has.

use std::net::IpAddr;

use ipnet::IpNet;
use pqwg_config::config::exit_resolvers;

use super::Facts;
use super::firewall::{chain, ip, matches, then};
use crate::needs::{Exit, Needs};
use crate::prefixes::{ON_EVERY_LINK, SITES, is_ipv6};

/// Keeps the mesh from all but the internet and what the server has offered, and passes lookups on.
pub(super) fn chains(needs: &Needs, exit: &Exit, host: &Facts) -> String {
    let from_elsewhere = format!("iifname != \"{}\" accept", needs.name);
    let mut guard = vec![from_elsewhere.clone(), "ct direction reply accept".into()];
    guard.extend(then(matches("saddr", exit.other_peers.iter().copied()), "accept"));
    let own = needs.addresses.iter().map(|own| own.addr().into());
    guard.extend(then(matches("daddr", own.chain(exit.offered.iter().copied())), "accept"));
    guard.push("fib daddr type local drop".into());
    let links = host.links.iter().flat_map(|link| &link.networks).map(whole_link);
    guard.extend(then(matches("daddr", links.chain(SITES).chain(ON_EVERY_LINK)), "drop"));

    let mut lookups = vec![from_elsewhere];
    for ipv6 in [false, true].into_iter().filter(|&ipv6| needs.has_address(ipv6)) {
        let (servers, ip) = (name_servers(needs, host, ipv6), ip(ipv6));
        let mut servers = servers.iter().cycle();
        for asked in exit_resolvers(ipv6) {
            let action =
                servers.next().map_or("redirect".into(), |it| format!("dnat {ip} to {it}"));
            lookups.extend(
                ["udp", "tcp"].map(|it| format!("{ip} daddr {asked} {it} dport 53 {action}")),
            );
        }
    }
    // Before any DNAT, so that a port which a container publishes counts as the host's.
    chain("exit-guard", "filter hook prerouting priority -120", &guard)
        + &chain("exit-lookups", "nat hook prerouting priority -110", &lookups)
}

/// Says so if lookups have nowhere to go but the host itself.
pub(super) fn no_lookups(needs: &Needs, host: &Facts) -> Option<String> {
    let own = needs.addresses.iter().min()?;
    name_servers(needs, host, is_ipv6(own)).is_empty().then(|| {
        format!(
            "this exit knows no name server beyond loopback and the tunnel, so its users' lookups \
             go to port 53 of {}; have a resolver listen there",
            own.addr()
        )
    })
}

/// The interface's own come first, so that the answer is the same before and after they are in force.
fn name_servers(needs: &Needs, host: &Facts, ipv6: bool) -> Vec<IpAddr> {
    let routed = needs.routed();
    let mut servers = Vec::new();
    for &server in needs.dns_servers.iter().chain(&host.name_servers) {
        let is_unusable = server.is_loopback()
            || server.is_unspecified()
            || routed.covers(server)
            || matches!(server, IpAddr::V6(it) if it.is_unicast_link_local());
        if server.is_ipv6() == ipv6 && !is_unusable && !servers.contains(&server) {
            servers.push(server);
        }
    }
    servers
}

/// An address from DHCPv6 comes without the length of its link.
fn whole_link(network: &IpNet) -> IpNet {
    let link = IpNet::new(network.addr(), 64).ok().filter(|it| it.contains(network));
    link.unwrap_or(*network).trunc()
}
