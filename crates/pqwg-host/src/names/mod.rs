//! Endpoints that are host names.
//!
//! A *carrier* is a peer that the host's own lookups go through, so the system's resolver cannot
//! find it while it is lost. Its name is asked of the local network's name servers, from a socket
//! with the tunnel's mark. Other programs lack that mark, and their lookups stay in the tunnel.

mod beside;
mod lookups;
mod ways;

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

pub use lookups::Lookups;
use pqwg_config::config::{Config, KillSwitch, PeerConfig, Table};
use pqwg_config::{EndpointSpec, PeerChange, ProxyEnvironment, Request};
use pqwg_control::Client;
pub(crate) use ways::{Way, ways};

use crate::footprint::Footprint;
use crate::prefixes::Prefixes;
use crate::{Error, is_running, system, wait};

const CARRIER_LIMIT: Duration = Duration::from_secs(30);
/// All that other names together may delay a command by. The daemon finds the slow ones later.
const OTHERS_LIMIT: Duration = Duration::from_millis(200);
const LOOKUPS_AT_ONCE: usize = 8;

/// What is known of a config's names before the host is changed.
#[derive(Default)]
pub(crate) struct Found {
    /// Where peers are sought, as far as is known.
    pub(crate) addresses: Vec<IpAddr>,
    /// Each address of each carrier.
    pub(crate) carriers: Vec<(String, IpAddr)>,
    /// The carriers' names that have no address yet.
    pub(crate) unresolved: Vec<String>,
    /// Whom to ask for the carriers later, should the host no longer say.
    pub(crate) name_servers: Vec<SocketAddr>,
    /// The daemon's.
    pub(crate) proxy_environment: ProxyEnvironment,
}

/// Looks up the names in `config`. One that does not resolve is its peer's problem.
pub(crate) fn resolve(interface: &str, config: &Config, current: &Footprint) -> Found {
    let environment = current.proxy_environment();
    let choice = config.interface.http_proxy.clone().unwrap_or_default();
    let ways_of = |peer| ways_to(peer, (&choice, &environment));
    let names_of = |peer| ways_of(peer).filter_map(Way::name);
    let has_names = config.peers.iter().flat_map(names_of).next().is_some();
    let carriers = has_names.then(|| carriers(config)).into_iter().flatten();
    let carriers: BTreeSet<_> = carriers.flat_map(names_of).collect();
    let mut found = Found { proxy_environment: environment.clone(), ..Found::default() };
    for &name in &carriers {
        let addresses = resolve_carrier(interface, name, current);
        found.unresolved.extend(addresses.is_empty().then(|| name.to_owned()));
        found.carriers.extend(addresses.iter().map(|&address| (name.to_owned(), address)));
        found.addresses.extend(addresses);
    }
    for name in &found.unresolved {
        log::warn!("{name} does not resolve; the daemon will go on asking");
    }
    if !carriers.is_empty() {
        found.name_servers =
            beside::local_servers(&config.interface.dns, &current.notes.name_servers);
    }

    let mut others: BTreeSet<_> = config.peers.iter().flat_map(names_of).collect();
    others.retain(|name| !carriers.contains(name));
    if !others.is_empty() {
        let mut in_use = if current.is_running() { in_use(interface) } else { HashMap::new() };
        others.retain(|&name| in_use.remove(name).map(|ip| found.addresses.push(ip)).is_none());
        found.addresses.extend(quickly(others.into_iter().map(str::to_owned).collect()));
    }
    found.addresses.extend(config.peers.iter().flat_map(ways_of).filter_map(Way::address));
    found.addresses.sort_unstable();
    found.addresses.dedup();
    found
}

/// Whether any name server is known that could be asked past the protection.
pub(crate) fn can_ask_beside(config: &Config) -> bool {
    !beside::servers(&config.interface.dns, &[]).is_empty()
}

fn resolve_carrier(interface: &str, name: &str, current: &Footprint) -> Vec<IpAddr> {
    let last = current.notes.addresses_of(name);
    // While the interface is up, its daemon keeps these fresh.
    if current.is_running() && current.notes.is_carrier(name) && is_running(interface) {
        return last;
    }
    let (owned, footprint) = (name.to_owned(), current.clone());
    let work = move || beside::look_up(&owned, &footprint).ok();
    match wait::for_work(format_args!("a lookup of {name}"), CARRIER_LIMIT, work) {
        Ok(Some(addresses)) => addresses,
        _ => {
            if let Some(address) = last.first() {
                log::warn!("{name} does not resolve; using its last address, {address}");
            }
            last
        }
    }
}

/// The address that the daemon has for each name.
fn in_use(interface: &str) -> HashMap<String, IpAddr> {
    let status = Client::connect(interface).and_then(|mut client| client.status(false));
    (status.into_iter().flat_map(|status| status.peers))
        .filter_map(|peer| match peer.configured_endpoint? {
            EndpointSpec::Host { name, .. } => Some((name, peer.endpoint?.ip())),
            EndpointSpec::Address(_) => None,
        })
        .collect()
}

/// The addresses of those names that resolve at once.
fn quickly(names: Vec<String>) -> Vec<IpAddr> {
    let (deadline, threads) = (Instant::now() + OTHERS_LIMIT, names.len().min(LOOKUPS_AT_ONCE));
    let (queue, (sender, answers)) = (Arc::new(Mutex::new(names)), mpsc::channel());
    for sender in std::iter::repeat_n(sender, threads) {
        let queue = Arc::clone(&queue);
        let _ = thread::Builder::new().spawn(move || {
            std::iter::from_fn(|| queue.lock().ok()?.pop())
                .all(|name| sender.send(ask_system(&name).unwrap_or_default()).is_ok())
        });
    }
    let next = || answers.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok();
    std::iter::from_fn(next).flatten().collect()
}

/// The name servers that this host asks, as far as a peer could ask them through it.
pub fn upstream_resolvers() -> Vec<IpAddr> {
    let is_reachable = |server: &IpAddr| match server {
        _ if server.is_loopback() || server.is_unspecified() => false,
        IpAddr::V4(server) => !server.is_link_local(),
        IpAddr::V6(server) => !server.is_unicast_link_local(),
    };
    let mut seen = BTreeSet::new();
    let servers = system::name_servers().into_iter().map(|server| server.ip());
    servers.filter(|server| is_reachable(server) && seen.insert(*server)).collect()
}

fn ask_system(name: &str) -> io::Result<Vec<IpAddr>> {
    Ok((name, 0).to_socket_addrs()?.map(|address| address.ip().to_canonical()).collect())
}

/// Gives the daemon the address of each carrier that it has not found yet.
pub(crate) fn seed(
    client: &mut Client,
    config: &Config,
    resolved: &[(String, IpAddr)],
) -> Result<(), Error> {
    if resolved.is_empty() {
        return Ok(());
    }
    let status = client.status(false)?;
    // The address first, and then the name again, which leaves the address in use.
    let (mut addresses, mut names) = (Request::default(), Request::default());
    for peer in &config.peers {
        let Some(EndpointSpec::Host { name, port }) = &peer.endpoint else { continue };
        let fingerprint = peer.public_key.fingerprint();
        // On a WebSocket or a relay it has no endpoint, and must not be thrown back on UDP.
        let is_found = status.peers.iter().any(|it| {
            it.fingerprint == fingerprint && (it.endpoint.is_some() || it.session.is_some())
        });
        let known = resolved.iter().find(|(known, _)| known == name).filter(|_| !is_found);
        let Some(&(_, address)) = known else { continue };
        let mut change = PeerChange::new(fingerprint);
        change.update_only = true;
        change.endpoint = Some(EndpointSpec::Address(SocketAddr::new(address, *port)));
        addresses.peers.push(change.clone());
        change.endpoint = peer.endpoint.clone();
        names.peers.push(change);
    }
    client.apply(&addresses)?;
    Ok(client.apply(&names)?)
}

fn ways_to<'a>(peer: &'a PeerConfig, proxies: ways::Proxies<'a>) -> impl Iterator<Item = Way<'a>> {
    ways(&peer.endpoint, &peer.fallback, proxies)
}

fn carriers(config: &Config) -> impl Iterator<Item = &PeerConfig> {
    let interface = &config.interface;
    let mut servers = interface.dns.clone();
    if servers.is_empty() {
        servers.extend(upstream_resolvers());
    }
    let carries = move |peer: &PeerConfig| {
        let prefixes: Prefixes = peer.allowed_ips.iter().copied().collect();
        (interface.table == Table::Auto && (prefixes.is_full(false) || prefixes.is_full(true)))
            || servers.iter().any(|&server| prefixes.covers(server))
            // Even while the exit is gone, since only the server can bring it back.
            || (interface.use_exit.is_some() && peer.is_followed.is_some())
    };
    // Behind a kill switch, with nobody to carry them, the host has no lookups at all.
    let everyone = interface.kill_switch == KillSwitch::On && !config.peers.iter().any(&carries);
    let carrying = config.peers.iter().filter(|peer| carries(peer));
    let hubs: BTreeSet<_> = carrying.filter_map(|peer| peer.via.as_ref()).collect();
    let is_hub = move |peer: &PeerConfig| peer.name.as_ref().is_some_and(|it| hubs.contains(it));
    config.peers.iter().filter(move |peer| everyone || carries(peer) || is_hub(peer))
}
