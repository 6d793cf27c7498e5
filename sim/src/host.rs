//! One machine: a core, the config that it restarts from, its clocks and its job pool.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;
use std::time::Duration;

use pqwg_proto::{
    ClassicPrivateKey, Device, Now, Outcome, Path, PeerSettings, PrivateKey, Protocol, PublicKey,
};

use crate::{Nat, Uplink};

/// A host's place in [`Network::hosts`](crate::Network::hosts).
pub type HostId = usize;

/// One machine.
pub struct Host {
    /// Its core.
    pub device: Device,
    /// Where it is reached. To roam is to change this.
    pub address: SocketAddr,
    /// Another address at which it is reached, and then answers from.
    pub second_address: Option<SocketAddr>,
    /// The router that it is behind.
    pub nat: Option<Nat>,
    /// Its link, if that has a limited rate.
    pub uplink: Option<Uplink>,
    /// Its wall clock at virtual time zero.
    pub epoch: Duration,
    /// Its peers, as its config file has them.
    pub peers: BTreeMap<HostId, PeerConfig>,
    /// For each host's tunnel address, the peer that is allowed it.
    pub routes: BTreeMap<HostId, HostId>,
    /// How many jobs may run at once.
    pub threads: usize,
    /// The longest that a job takes, and that the control plane takes to answer its waker.
    pub slowness: Duration,
    /// Until then it runs nothing and hears nothing.
    pub asleep_until: Duration,
    /// From its next start, its random generator returns only zeros.
    pub stuck_generator: bool,
    /// From its next start, it knows nothing of notes, as the first release did not.
    pub lacks_notes: bool,
    /// Whether its config allows AES-256-GCM.
    pub allows_aes: bool,

    pub(crate) seed: [u8; 32],
    pub(crate) running: Vec<(Duration, Outcome)>,
    pub(crate) claims: Vec<pqwg_proto::joining::Claim>,
    pub(crate) poll_at: Option<Duration>,
    pub(crate) bell: Arc<Bell>,
}

/// A `[Peer]` section.
#[derive(Clone, Debug)]
pub struct PeerConfig {
    /// Its key.
    pub key: PublicKey,
    /// Its settings.
    pub settings: PeerSettings,
    /// Its endpoint.
    pub endpoint: Option<SocketAddr>,
    /// Its paths, if it has no mere endpoint.
    pub paths: Vec<Path>,
    /// Its hub.
    pub via: Option<HostId>,
}

#[derive(Default)]
pub(crate) struct Bell(AtomicBool);

impl Host {
    pub(crate) fn new(id: HostId, seed: [u8; 32]) -> Self {
        Self {
            device: Device::new(|| [0; 32]),
            address: (Ipv4Addr::new(192, 0, 2, id as u8 + 1), 51820).into(),
            second_address: None,
            nat: None,
            uplink: None,
            epoch: Duration::from_secs(1_800_000_000),
            peers: BTreeMap::new(),
            routes: BTreeMap::new(),
            threads: 2,
            slowness: Duration::ZERO,
            asleep_until: Duration::ZERO,
            stuck_generator: false,
            lacks_notes: false,
            allows_aes: true,
            seed,
            running: Vec::new(),
            claims: Vec::new(),
            poll_at: None,
            bell: Arc::default(),
        }
    }

    /// A host's address inside the tunnel.
    pub fn tunnel_address(id: HostId) -> IpAddr {
        Ipv4Addr::new(10, 0, 0, id as u8).into()
    }

    /// Its public key in `protocol`.
    pub fn public_key(&self, protocol: Protocol) -> PublicKey {
        let derived = self.device.public_keys().find(|key| key.protocol() == protocol);
        derived.cloned().unwrap_or_else(|| match protocol {
            Protocol::Classic => self.classic_key().public_key().unwrap(),
            Protocol::PostQuantum(suite) => {
                PrivateKey::from_bytes(self.seed).public_key(suite).unwrap()
            }
        })
    }

    pub(crate) fn clock(&self, time: Duration) -> Now {
        Now { monotonic: time, unix: self.epoch + time }
    }

    /// Replaces the core with a new one that knows only the config.
    pub(crate) fn start(&mut self, time: Duration, mut rng: fastrand::Rng) {
        let mask = if self.stuck_generator { 0 } else { 0xff };
        self.device = Device::new(move || std::array::from_fn(|_| rng.u8(..) & mask));
        if self.lacks_notes {
            self.device =
                std::mem::replace(&mut self.device, Device::new(|| [0; 32])).without_notes();
        }
        self.device.allow_aes(self.clock(time), self.allows_aes);
        self.device.set_waker(self.bell.clone().into());
        self.device.data_plane().set_local_port(self.address.port());
        self.running.clear();
        self.apply_private_keys(time);
        let now = self.clock(time);
        for peer in self.peers.values() {
            self.device.set_peer(now, &peer.key, &peer.settings);
            self.device.set_endpoint(now, peer.key.fingerprint(), peer.endpoint);
        }
        self.device.set_own_addresses(&[self.address]);
        for peer in self.peers.keys().copied().collect::<Vec<_>>() {
            self.apply_paths(now, peer);
        }
        self.apply_routes();
    }

    pub(crate) fn apply_paths(&mut self, now: Now, peer: HostId) {
        let config = &self.peers[&peer];
        let hub = config.via.and_then(|hub| self.peers.get(&hub)).map(|hub| hub.key.fingerprint());
        self.device.set_paths(now, config.key.fingerprint(), &config.paths);
        self.device.set_via(now, config.key.fingerprint(), hub);
    }

    pub(crate) fn apply_private_keys(&mut self, time: Duration) {
        let now = self.clock(time);
        self.device.set_private_key(now, Some(&PrivateKey::from_bytes(self.seed)));
        self.device.set_classic_private_key(now, Some(&self.classic_key()));
    }

    pub(crate) fn apply_routes(&mut self) {
        for (&address, owner) in &self.routes {
            let owner = self.peers[owner].key.fingerprint();
            self.device.set_allowed_ip(Self::tunnel_address(address).into(), Some(owner));
        }
    }

    /// When it next has something to do, given that it is polled only as `Device` asks.
    pub(crate) fn next_activity(&self) -> Option<Duration> {
        let jobs = self.running.iter().map(|&(done_at, _)| done_at);
        let next = jobs.chain(self.poll_at).chain(self.device.deadline());
        let next = next.chain(self.device.data_plane().deadline()).min();
        next.map(|at| at.max(self.asleep_until))
    }

    fn classic_key(&self) -> ClassicPrivateKey {
        ClassicPrivateKey::from_bytes(self.seed.map(|byte| !byte))
    }
}

impl Bell {
    pub(crate) fn has_rung(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}
