//! Turns a peer's `Endpoint`, `Fallback` and `Via` into paths for the core, and says which it took.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use log::Level;
use pqwg_config::{EndpointSpec, FallbackSpec, PeerSetup};
use pqwg_proto::{Fingerprint, Now, Path, PathKind, PeerInfo};
use tokio::task::Id;

use super::peer::Peer;
use super::resolve::{Found, Resolver};
use super::{Control, Message};
use crate::sys;

/// Of a name's addresses, so many are tried before the next fallback, and the rest after all.
const ADDRESSES_IN_PLACE: usize = 2;

/// What is known of a peer's paths beyond its settings.
#[derive(Default)]
pub(super) struct PeerPaths {
    names: Vec<Name>,
    /// The path that the log last named.
    logged: Option<String>,
    /// Where the log last said that it connects from.
    pub(super) logged_source: Option<SocketAddr>,
}

/// A `host:port` in `Endpoint` or `Fallback`.
struct Name {
    spec: EndpointSpec,
    /// The key under which it is looked up.
    asker: Fingerprint,
    resolver: Resolver,
    addresses: Vec<SocketAddr>,
    /// It was just set as the endpoint, so its first answer ends any roaming.
    is_new_endpoint: bool,
    /// Why the last lookup failed.
    failure: Option<String>,
}

impl PeerPaths {
    pub(super) fn resolve_again(&self) {
        self.names.iter().for_each(|name| name.resolver.resolve_again());
    }

    pub(super) fn has_names(&self) -> bool {
        !self.names.is_empty()
    }

    /// A fallback's bad name is no reason why the endpoint does not answer, so it counts only if there is none.
    pub(super) fn lookup_failure(&self, endpoint: Option<&EndpointSpec>) -> Option<String> {
        let mut names = self.names.iter().filter(|name| endpoint.is_none_or(|it| *it == name.spec));
        names.find_map(|name| name.failure.clone())
    }

    pub(super) fn addresses(&self, spec: Option<&EndpointSpec>) -> Vec<SocketAddr> {
        match spec {
            Some(EndpointSpec::Address(address)) => vec![sys::canonical(*address)],
            _ => (self.names.iter().find(|name| Some(&name.spec) == spec))
                .map_or_else(Vec::new, |name| name.addresses.clone()),
        }
    }
}

/// `Endpoint` and then each `Fallback`.
fn ways(peer: &PeerSetup) -> impl Iterator<Item = FallbackSpec> {
    peer.endpoint.clone().map(FallbackSpec::Udp).into_iter().chain(peer.fallback.iter().cloned())
}

impl Control {
    /// Follows a peer's settings. If its endpoint is new, `former` has the old one's addresses,
    /// which stand in until a new name is resolved.
    pub(super) fn set_paths(&mut self, now: Now, peer: &mut Peer, former: Option<Vec<SocketAddr>>) {
        let id = peer.configured.fingerprint;
        self.set_websockets(id, &peer.configured.fallback);
        let mut old = std::mem::take(&mut peer.paths.names);
        for way in ways(&peer.configured) {
            let FallbackSpec::Udp(spec @ EndpointSpec::Host { name, port }) = &way else {
                continue;
            };
            if peer.paths.names.iter().any(|name| name.spec == *spec) {
                continue;
            }
            let former = former.clone().filter(|_| peer.configured.endpoint.as_ref() == Some(spec));
            let kept = old.iter().position(|name| name.spec == *spec).filter(|_| former.is_none());
            let look_up = || {
                let (privileged, name, port) = (self.privileged.clone(), name.clone(), *port);
                Resolver::start(
                    self.handle.clone(),
                    move || privileged.resolve(id, &name, port),
                    move |task, result| Message::Resolved { peer: id, task, result },
                )
            };
            let name = match kept.map(|place| old.swap_remove(place)) {
                Some(name) if name.asker == id => name,
                Some(name) => Name { asker: id, resolver: look_up(), ..name },
                None => Name {
                    spec: spec.clone(),
                    asker: id,
                    resolver: look_up(),
                    is_new_endpoint: former.is_some(),
                    addresses: former.unwrap_or_default(),
                    failure: None,
                },
            };
            peer.paths.names.push(name);
        }
        let paths = self.path_specs(peer);
        self.device.set_paths(now, id, &paths);
        if let (Some(_), Some(EndpointSpec::Address(address))) = (former, &peer.configured.endpoint)
        {
            self.move_endpoint(now, id, sys::canonical(*address));
        }
    }

    /// Follows a new `Endpoint`, and finds out at once whether it works if another way could stand in.
    fn move_endpoint(&mut self, now: Now, id: Fingerprint, address: SocketAddr) {
        let has_fallback = self.state.peer(id).is_some_and(|peer| !peer.fallback.is_empty());
        let connected = (self.device.peer(now, id))
            .filter(|info| has_fallback && info.sends_offers && info.session_age.is_some());
        // UDP may be blocked here. If it is not, the search for better paths finds the address.
        if connected.as_ref().is_some_and(|it| it.websocket.is_some() && it.is_path_answered) {
            return;
        }
        self.device.set_endpoint(now, id, Some(address));
        if connected.is_some() {
            self.device.probe(now, id);
        }
    }

    /// The `Endpoint` or `Fallback` entry that a peer's datagrams take, if it has answered there.
    pub(super) fn answering_way(&self, peer: &Peer, info: &PeerInfo) -> Option<FallbackSpec> {
        ways(&peer.configured).filter(|_| info.is_path_answered).find(|way| match way {
            FallbackSpec::Udp(spec) => {
                // Until a new name has been resolved, its addresses are only stand-ins.
                !peer.paths.names.iter().any(|name| name.spec == *spec && name.is_new_endpoint)
                    && info
                        .endpoint
                        .is_some_and(|it| peer.paths.addresses(Some(spec)).contains(&it))
            }
            FallbackSpec::WebSocket(url) => (info.websocket)
                .is_some_and(|it| self.websockets.id(peer.configured.fingerprint, url) == Some(it)),
            _ => false,
        })
    }

    /// Gives the core each peer's hub. Our own addresses are looked up only while there is one.
    pub(super) fn set_hubs(&mut self, now: Now, hubs: BTreeMap<Fingerprint, Fingerprint>) {
        for &peer in self.hubs.keys().chain(hubs.keys()) {
            self.device.set_via(now, peer, hubs.get(&peer).copied());
        }
        self.hubs = hubs;
        self.own_addresses = (!self.hubs.is_empty()).then(|| {
            let privileged = self.privileged.clone();
            let ask = move || privileged.own_addresses();
            Resolver::start(self.handle.clone(), ask, |_, found| Message::OwnAddresses(found))
        });
    }

    pub(super) fn take_own_addresses(&mut self, found: Found) {
        let mut addresses = found.unwrap_or_default();
        addresses.iter_mut().for_each(|address| address.set_port(self.sockets.port()));
        self.device.set_own_addresses(&addresses);
    }

    pub(super) fn take_addresses(&mut self, id: Fingerprint, task: Id, found: Found) {
        let now = sys::now();
        let (Some(peer), Some(info)) = (self.peers.get_mut(&id), self.device.peer(now, id)) else {
            return;
        };
        let Some(name) = peer.paths.names.iter_mut().find(|it| it.resolver.id() == task) else {
            return;
        };
        let mut addresses = match (found, &name.spec) {
            (Ok(addresses), _) => addresses,
            (Err(cause), EndpointSpec::Host { name: host, .. }) => {
                let failure = format!("{host}: {cause}");
                if name.failure.replace(failure.clone()).is_none() {
                    self.log_peer(Level::Warn, id, format_args!("cannot resolve {failure}"));
                }
                return;
            }
            (Err(_), EndpointSpec::Address(_)) => return,
        };
        name.failure = None;
        let Some(&first) = addresses.first() else { return };
        let is_new_endpoint = std::mem::take(&mut name.is_new_endpoint);
        // An address that works stays, though the name no longer has it.
        let works = info.unanswered == 0 && !is_new_endpoint;
        let lost =
            info.endpoint.filter(|it| name.addresses.contains(it) && !addresses.contains(it));
        addresses.extend(lost.filter(|_| works));
        name.addresses = addresses;

        let Some(peer) = self.peers.get(&id) else { return };
        let paths = self.path_specs(peer);
        self.device.set_paths(now, id, &paths);
        let has_roamed = info.endpoint.is_some_and(|it| !paths.contains(&Path::udp(it)));
        if is_new_endpoint && (has_roamed || lost.is_some()) {
            self.move_endpoint(now, id, first);
        }
    }

    /// Names are looked up again when a peer then fails to answer, so those that work cost nothing.
    pub(super) fn network_changed(&mut self, is_rerouted: impl Fn(IpAddr) -> bool) {
        self.device.network_changed(is_rerouted);
        self.own_addresses.iter().for_each(Resolver::resolve_again);
    }

    pub(super) fn move_to_new_network(&mut self) {
        self.network_changed(|_| true);
        self.websockets.hang_up();
        let now = sys::now();
        for (&id, peer) in &self.peers {
            peer.paths.resolve_again();
            self.device.show_new_address(now, id);
        }
    }

    pub(super) fn note_searching(&self, id: Fingerprint) {
        self.peers.get(&id).inspect(|peer| peer.paths.resolve_again());
        self.own_addresses.iter().for_each(Resolver::resolve_again);
    }

    pub(super) fn note_path(&mut self, id: Fingerprint) {
        let (Some(peer), Some(info)) = (self.peers.get(&id), self.device.peer(sys::now(), id))
        else {
            return;
        };
        let Some(path) = self.describe_path(peer, &info) else { return };
        let logged = self.peers.get_mut(&id).and_then(|it| it.paths.logged.replace(path.clone()));
        if logged.as_ref() != Some(&path) {
            self.log_peer(Level::Info, id, format_args!("path is now {path}"));
        }
    }

    fn describe_path(&self, peer: &Peer, info: &PeerInfo) -> Option<String> {
        let id = info.key.fingerprint();
        let dialled = peer.configured.fallback.iter().find(|fallback| {
            matches!(fallback, FallbackSpec::WebSocket(url)
                if info.websocket.is_some() && self.websockets.id(id, url) == info.websocket)
        });
        let kind = info.path?.name();
        Some(match (info.endpoint, dialled, &peer.configured.via) {
            (Some(address), ..) => format!("{kind} to {address}"),
            // The URL's path may be meant as a secret.
            (_, Some(FallbackSpec::WebSocket(url)), _) => {
                format!("{kind} to {} port {}", url.host(), url.port())
            }
            (.., Some(hub)) if info.path == Some(PathKind::Relay) => format!("{kind} via {hub}"),
            _ => kind.into(),
        })
    }

    pub(super) fn path_specs(&self, peer: &Peer) -> Vec<Path> {
        let (mut first, mut last) = (Vec::new(), Vec::new());
        for way in ways(&peer.configured) {
            match way {
                FallbackSpec::Udp(spec) => {
                    let addresses = peer.paths.addresses(Some(&spec));
                    let mut paths = addresses.into_iter().map(Path::udp);
                    first.extend(paths.by_ref().take(ADDRESSES_IN_PLACE));
                    last.extend(paths);
                }
                FallbackSpec::WebSocket(url) => {
                    let id = self.websockets.id(peer.configured.fingerprint, &url);
                    first.extend(id.map(Path::WebSocket));
                }
                _ => {}
            }
        }
        [first, last].concat()
    }
}
