//! What lies between hosts: NATs, second addresses, and WebSockets.
//!
//! A WebSocket message is a datagram between two addresses in 100.64.0.0/24. The last byte is the
//! host's number, and the port is the connection's.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use pqwg_proto::{Arrival, Path, WebSocketId};

use crate::{Datagram, HostId, Network, secs};

/// How long a NAT keeps a mapping that nothing uses.
const MAPPING_LIFETIME: Duration = secs(60);

/// A dialled WebSocket's id is its server's number. An accepted one's is its own number plus this.
const ACCEPTED: u64 = 1000;

/// A router that lets in only answers. Hosts behind the same public address share a LAN.
#[derive(Clone, Debug)]
pub struct Nat {
    /// Its public address.
    pub public: IpAddr,
    /// Whether each destination gets a port of its own, as with `fully-random`.
    pub is_random: bool,
    /// By the far end: the public port, and when it was last used.
    mappings: BTreeMap<SocketAddr, (u16, Duration)>,
}

/// One WebSocket connection.
pub(crate) struct WebSocket {
    client: HostId,
    server: HostId,
    is_open: bool,
}

impl Nat {
    /// The router of network number `lan`.
    pub fn new(lan: u8, is_random: bool) -> Self {
        Self { public: [198, 18, lan, 1].into(), is_random, mappings: BTreeMap::new() }
    }

    /// Forgets its mappings, as after a reboot.
    pub fn reset(&mut self) {
        self.mappings.clear();
    }

    fn port_for(&self, far_end: SocketAddr, time: Duration) -> Option<u16> {
        let mapping = self.mappings.get(&far_end);
        mapping.filter(|(_, used)| time < *used + MAPPING_LIFETIME).map(|&(port, _)| port)
    }
}

impl Datagram {
    /// Whether it is a WebSocket message.
    pub fn is_websocket(&self) -> bool {
        websocket_host(self.to).is_some()
    }
}

fn websocket_host(address: SocketAddr) -> Option<HostId> {
    let IpAddr::V4(ip) = address.ip() else { return None };
    let [100, 64, 0, host] = ip.octets() else { return None };
    Some(host.into())
}

fn websocket_address(host: HostId, connection: usize) -> SocketAddr {
    (Ipv4Addr::new(100, 64, 0, host as u8), connection as u16).into()
}

impl Network {
    /// The path that dials `server`.
    pub fn websocket_to(server: HostId) -> Path {
        Path::WebSocket(WebSocketId(server as u64))
    }

    /// Moves a host to the network behind `nat`.
    pub fn put_behind(&mut self, host: HostId, nat: Nat) {
        let this = &mut self.hosts[host];
        let IpAddr::V4(public) = nat.public else { panic!("a NAT of IPv6") };
        this.address = (Ipv4Addr::new(192, 168, public.octets()[2], host as u8), 51820).into();
        this.nat = Some(nat);
        this.device.set_own_addresses(&[this.address]);
        this.device.network_changed(|_| true);
        self.poll(host);
    }

    /// Replaces the ways to `peer` in the config of `host`.
    pub fn set_paths(&mut self, host: HostId, peer: HostId, paths: &[Path], via: Option<HostId>) {
        let (now, this) = (self.now(host), &mut self.hosts[host]);
        let config = this.peers.get_mut(&peer).unwrap();
        (config.endpoint, config.paths, config.via) = (None, paths.to_vec(), via);
        this.device.set_endpoint(now, config.key.fingerprint(), None);
        this.apply_paths(now, peer);
        self.poll(host);
    }

    /// Ends a host's WebSockets, and tells both ends.
    pub fn close_websockets(&mut self, host: HostId) {
        for number in 0..self.websockets.len() {
            let WebSocket { client, server, is_open } = self.websockets[number];
            if is_open && [client, server].contains(&host) {
                self.websockets[number].is_open = false;
                for (end, id) in [(server, ACCEPTED + number as u64), (client, server as u64)] {
                    let now = self.now(end);
                    self.hosts[end].device.websocket_closed(now, WebSocketId(id));
                    self.poll(end);
                }
            }
        }
    }

    /// The datagram as it is on the wire, past the sender's NAT.
    pub(crate) fn departure(&mut self, host: HostId, path: Path, bytes: Vec<u8>) -> Datagram {
        let (from, to) = match path {
            Path::WebSocket(WebSocketId(id)) => self.websocket_ends(host, id),
            Path::Udp { remote, local } => (self.source(host, remote, local), remote),
        };
        Datagram { from, to, bytes }
    }

    /// The host that a datagram reaches, if any, and how it sees it.
    pub(crate) fn arrival(&self, datagram: &Datagram) -> Option<(HostId, Arrival)> {
        let &Datagram { from, to, ref bytes } = datagram;
        if let Some(host) = websocket_host(to) {
            let websocket =
                Some(&self.websockets[usize::from(to.port())]).filter(|it| it.is_open)?;
            let is_accepted = host == websocket.server;
            let id =
                if is_accepted { ACCEPTED + u64::from(to.port()) } else { websocket.server as u64 };
            return Some((host, Arrival::over_websocket(WebSocketId(id), from, bytes.len())));
        }
        let time = self.time;
        let id = self.hosts.iter().position(|host| match &host.nat {
            None => host.address == to || host.second_address == Some(to),
            Some(_) if host.address == to => is_same_lan(from, to),
            Some(nat) => nat.public == to.ip() && nat.port_for(from, time) == Some(to.port()),
        })?;
        let local = self.hosts[id].second_address.map(|_| to.ip());
        Some((id, Arrival::new(Path::Udp { remote: from, local }, bytes.len())))
    }

    fn websocket_ends(&mut self, host: HostId, id: u64) -> (SocketAddr, SocketAddr) {
        let number = id.checked_sub(ACCEPTED).map(|number| number as usize).unwrap_or_else(|| {
            let (client, server) = (host, id as HostId);
            let is_it = |it: &WebSocket| it.is_open && (it.client, it.server) == (client, server);
            self.websockets.iter().position(is_it).unwrap_or_else(|| {
                self.websockets.push(WebSocket { client, server, is_open: true });
                self.websockets.len() - 1
            })
        });
        let WebSocket { client, server, .. } = self.websockets[number];
        let far_end = if host == client { server } else { client };
        (websocket_address(host, number), websocket_address(far_end, number))
    }

    fn source(&mut self, host: HostId, remote: SocketAddr, local: Option<IpAddr>) -> SocketAddr {
        let (time, this) = (self.time, &mut self.hosts[host]);
        let Some(nat) = this.nat.as_mut().filter(|_| !is_same_lan(this.address, remote)) else {
            return this.second_address.filter(|it| Some(it.ip()) == local).unwrap_or(this.address);
        };
        // The low bits keep the hosts of one LAN apart.
        let fresh = if nat.is_random { self.rng.u16(256..8192) << 3 } else { 51_824 } + host as u16;
        let port = nat.port_for(remote, time).unwrap_or(fresh);
        nat.mappings.insert(remote, (port, time));
        (nat.public, port).into()
    }
}

fn is_same_lan(one: SocketAddr, other: SocketAddr) -> bool {
    matches!((one.ip(), other.ip()), (IpAddr::V4(one), IpAddr::V4(other))
        if one.is_private() && one.octets()[..3] == other.octets()[..3])
}
