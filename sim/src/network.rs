//! Hosts, the path between them, and a log of all that happens.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use fastrand::Rng;
use pqwg_proto::{
    DataPlane, DropReason, Now, Outgoing, Output, PeerInfo, PeerSettings, Protocol, Transmit,
    Trouble,
};

use crate::topology::WebSocket;
use crate::uplink::Wire;
use crate::{Datagram, Host, HostId, PeerConfig};

/// A network whose every random choice follows from one seed.
pub struct Network {
    /// The monotonic clock of all hosts. Adding to it suspends them all for that long.
    pub time: Duration,
    /// The machines.
    pub hosts: Vec<Host>,
    /// What happens to each datagram.
    pub path: Quality,
    /// Datagrams for which this holds are lost, besides those that the path loses.
    pub lose: Box<dyn FnMut(&Datagram) -> bool>,
    /// All that has happened, with its time and host.
    pub log: Vec<(Duration, HostId, Event)>,

    pub(crate) rng: Rng,
    pub(crate) websockets: Vec<WebSocket>,
    in_flight: BTreeMap<(Duration, u64), Datagram>,
    serial: u64,
}

/// The quality of the path between any two hosts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quality {
    /// The least time one way.
    pub latency: Duration,
    /// The most time added to it, which reorders datagrams.
    pub jitter: Duration,
    /// The chance that a datagram is lost.
    pub loss: f64,
    /// The chance that it arrives twice.
    pub duplication: f64,
    /// Larger datagrams are lost.
    pub max_len: Option<usize>,
}

/// Something that happened at a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// It was handed this packet to send.
    Offered(Vec<u8>),
    /// It sent this datagram.
    Sent(Datagram),
    /// This datagram reached it.
    Arrived(Datagram),
    /// The datagram that last reached it gave this packet.
    Delivered(Vec<u8>),
    /// It reported a completed handshake.
    Established,
    /// It reported that a peer has no session left.
    Disconnected,
    /// It reported trouble.
    Trouble(Trouble),
    /// It reported that a peer is on another path.
    PathChanged,
    /// It answered a packet of its own with this ICMP error.
    Rejected(Vec<u8>),
    /// It published this key.
    Exported(pqwg_proto::PresharedKey),
    /// It gave its keeper this.
    Letter(pqwg_proto::Letter),
}

/// Bytes after the IP header in a small packet: enough that its datagram is longer than a note's.
const PAYLOAD_LEN: usize = 16;

/// A small IP packet that carries `serial`. All of one family are alike up to their addresses.
pub fn packet(source: IpAddr, destination: IpAddr, serial: u64) -> Vec<u8> {
    let header = match (source, destination) {
        (IpAddr::V4(from), IpAddr::V4(to)) => [
            &[0x45, 0, 0, 20 + PAYLOAD_LEN as u8, 0, 0, 0, 0, 64, 253, 0, 0][..],
            &from.octets(),
            &to.octets(),
        ]
        .concat(),
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            [&[0x60, 0, 0, 0, 0, PAYLOAD_LEN as u8, 253, 64][..], &from.octets(), &to.octets()]
                .concat()
        }
        _ => panic!("{source} and {destination} are of different families"),
    };
    [header, serial.to_be_bytes().repeat(PAYLOAD_LEN / 8)].concat()
}

impl Network {
    /// Hosts that have keys and no peers, 10 ms apart on a perfect path.
    pub fn new(seed: u64, hosts: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut net = Self {
            time: Duration::ZERO,
            hosts: (0..hosts).map(|id| Host::new(id, random_key(&mut rng))).collect(),
            path: Quality { latency: Duration::from_millis(10), ..Quality::default() },
            lose: Box::new(|_| false),
            log: Vec::new(),
            rng,
            websockets: Vec::new(),
            in_flight: BTreeMap::new(),
            serial: 0,
        };
        (0..hosts).for_each(|host| net.restart(host));
        net
    }

    /// Two hosts that know each other, and have no session yet.
    pub fn pair(protocol: Protocol) -> Self {
        let mut net = Self::new(1, 2);
        net.connect(0, 1, protocol);
        net
    }

    /// Makes two hosts each other's peers.
    pub fn connect(&mut self, one: HostId, other: HostId, protocol: Protocol) {
        self.add_peer(one, other, protocol);
        self.add_peer(other, one, protocol);
    }

    /// Gives `host` the present key, endpoint and tunnel address of `peer`, with default settings.
    pub fn add_peer(&mut self, host: HostId, peer: HostId, protocol: Protocol) {
        let key = self.hosts[peer].public_key(protocol);
        if self.hosts[host].peers.get(&peer).is_some_and(|old| old.key != key) {
            self.remove_peer(host, peer);
        }
        let (settings, endpoint, paths, via) = Default::default();
        let config = PeerConfig { key, settings, endpoint, paths, via };
        self.hosts[host].peers.entry(peer).or_insert(config);
        self.configure(host, peer, |settings| *settings = PeerSettings::default());
        self.set_endpoint(host, peer);
        self.allow(host, peer, peer);
    }

    /// Removes a peer with its routes.
    pub fn remove_peer(&mut self, host: HostId, peer: HostId) {
        let this = &mut self.hosts[host];
        let config = this.peers.remove(&peer).unwrap();
        this.routes.retain(|_, owner| *owner != peer);
        this.device.remove_peer(config.key.fingerprint());
        self.poll(host);
    }

    /// Changes a peer's settings.
    pub fn configure(&mut self, host: HostId, peer: HostId, edit: impl FnOnce(&mut PeerSettings)) {
        let (now, this) = (self.now(host), &mut self.hosts[host]);
        let config = this.peers.get_mut(&peer).unwrap();
        edit(&mut config.settings);
        this.device.set_peer(now, &config.key, &config.settings);
        self.poll(host);
    }

    /// Tells `host` where `peer` now is.
    pub fn set_endpoint(&mut self, host: HostId, peer: HostId) {
        let (now, address) = (self.now(host), self.hosts[peer].address);
        let this = &mut self.hosts[host];
        let config = this.peers.get_mut(&peer).unwrap();
        config.endpoint = Some(address);
        this.device.set_endpoint(now, config.key.fingerprint(), config.endpoint);
        self.poll(host);
    }

    /// Allows `peer` the tunnel address of `address_of`.
    pub fn allow(&mut self, host: HostId, peer: HostId, address_of: HostId) {
        self.hosts[host].routes.insert(address_of, peer);
        self.hosts[host].apply_routes();
    }

    /// Gives a host new private keys, without telling its peers.
    pub fn change_private_keys(&mut self, host: HostId) {
        self.hosts[host].seed = random_key(&mut self.rng);
        self.hosts[host].apply_private_keys(self.time);
        self.poll(host);
    }

    /// Kills a host's core and starts another from its config.
    pub fn restart(&mut self, host: HostId) {
        self.hosts[host].start(self.time, self.rng.fork());
        self.poll(host);
    }

    /// Stops a host's core cleanly. It is of no use until it is restarted.
    pub fn stop(&mut self, host: HostId) {
        let now = self.now(host);
        for transmit in self.hosts[host].device.goodbye(now) {
            self.transmit(host, transmit);
        }
    }

    /// Changes a host's `Cipher` setting.
    pub fn allow_aes(&mut self, host: HostId, allow: bool) {
        let (now, this) = (self.now(host), &mut self.hosts[host]);
        this.allows_aes = allow;
        this.device.allow_aes(now, allow);
        self.poll(host);
    }

    /// Gives a host what its keeper says.
    pub fn post(&mut self, host: HostId, reply: pqwg_proto::Reply) {
        let now = self.now(host);
        self.hosts[host].device.post(now, reply);
        self.poll(host);
    }

    /// A host's clocks.
    pub fn now(&self, host: HostId) -> Now {
        self.hosts[host].clock(self.time)
    }

    /// What `host` knows of `peer`.
    pub fn info(&self, host: HostId, peer: HostId) -> PeerInfo {
        let this = &self.hosts[host];
        this.device.peer(self.now(host), this.peers[&peer].key.fingerprint()).unwrap()
    }

    /// A host's count of drops for one reason.
    pub fn drops(&self, host: HostId, reason: DropReason) -> u64 {
        self.hosts[host].device.data_plane().drops(reason)
    }

    /// Sends a packet unlike any other from one host's tunnel address to another's, and returns it.
    pub fn send(&mut self, from: HostId, to: HostId) -> Vec<u8> {
        self.send_as(from, Host::tunnel_address(from), Host::tunnel_address(to))
    }

    /// [`Self::send`] between any addresses.
    pub fn send_as(&mut self, host: HostId, source: IpAddr, destination: IpAddr) -> Vec<u8> {
        self.serial += 1;
        let packet = packet(source, destination, self.serial);
        self.offer(host, &packet);
        packet
    }

    /// [`Self::send`] with a packet of `len` bytes, from 28.
    pub fn send_sized(&mut self, from: HostId, to: HostId, len: u16) -> Vec<u8> {
        self.serial += 1;
        let mut packet = packet(Host::tunnel_address(from), Host::tunnel_address(to), self.serial);
        packet[2..4].copy_from_slice(&len.to_be_bytes());
        let filled = packet.len().min(len.into());
        packet.resize(len.into(), 0);
        self.rng.fill(&mut packet[filled..]);
        self.offer(from, &packet);
        packet
    }

    /// Sends any bytes on a host's current session, as a faulty peer might. False if it has none.
    pub fn send_plaintext(&mut self, from: HostId, to: HostId, plaintext: &[u8]) -> bool {
        let (plane, to) = (self.hosts[from].device.data_plane(), Host::tunnel_address(to));
        let Some(transmits) = plane.seal_unchecked(self.now(from), to, 1, plaintext) else {
            return false;
        };
        for transmit in transmits {
            self.transmit(from, transmit);
        }
        self.answer_bell(from);
        true
    }

    /// Hands a packet to a host's data plane.
    pub fn offer(&mut self, host: HostId, packet: &[u8]) {
        self.log.push((self.time, host, Event::Offered(packet.to_vec())));
        self.drive_data_plane(host, |data, now, wire| _ = data.send(now, packet, wire));
    }

    /// Does some work on a host's data plane, and then what is due in its queues.
    fn drive_data_plane(&mut self, host: HostId, work: impl FnOnce(&DataPlane, Now, &mut Wire)) {
        let (now, this, mut held) = (self.now(host), &mut self.hosts[host], Vec::new());
        let mut wire =
            Wire { now: self.time, uplink: this.uplink.as_mut(), outgoing: Outgoing::default() };
        let data = this.device.data_plane();
        work(data, now, &mut wire);
        data.take_held(now, &mut held);
        data.flush(now, &mut wire);
        let Outgoing { transmits, errors, .. } = wire.outgoing;
        let delivered = held.iter().map(|packet| Event::Delivered(packet.bytes(&[]).to_vec()));
        let events = delivered.chain(errors.into_iter().map(Event::Rejected));
        self.log.extend(events.map(|event| (self.time, host, event)));
        transmits.into_iter().for_each(|transmit| self.transmit(host, transmit));
        self.answer_bell(host);
    }

    /// Makes a datagram arrive now.
    pub fn inject(&mut self, datagram: &Datagram) {
        let Some((host, arrival)) = self.arrival(datagram) else { return };
        if self.hosts[host].asleep_until > self.time {
            return;
        }
        self.log.push((self.time, host, Event::Arrived(datagram.clone())));
        let (mut buffer, mut packets) = (datagram.bytes.clone(), Vec::new());
        let data = self.hosts[host].device.data_plane();
        data.open(self.now(host), arrival, &mut buffer, &mut packets);
        for packet in packets {
            self.log.push((self.time, host, Event::Delivered(packet.bytes(&buffer).to_vec())));
        }
        self.drive_data_plane(host, |_, _, _| {});
    }

    /// Lets time pass.
    pub fn run(&mut self, duration: Duration) {
        let end = self.time + duration;
        while self.step(end) {}
    }

    /// Does the next thing that is due by `end`. If there is none, moves to `end` and returns false.
    pub fn step(&mut self, end: Duration) -> bool {
        let arrival = self.in_flight.first_key_value().map(|(&(at, _), _)| (at, None));
        let activities = (self.hosts.iter().enumerate())
            .filter_map(|(id, host)| Some((host.next_activity()?, Some(id))));
        let Some((at, host)) = activities.chain(arrival).min().filter(|&(at, _)| at <= end) else {
            self.time = self.time.max(end);
            return false;
        };
        self.time = self.time.max(at);
        match host {
            Some(host) => self.poll(host),
            None => {
                let (_, datagram) = self.in_flight.pop_first().unwrap();
                self.inject(&datagram);
            }
        }
        true
    }

    /// Runs a host's control plane: takes finished jobs, sends what there is, and starts more jobs.
    pub fn poll(&mut self, host: HostId) {
        if self.hosts[host].device.data_plane().deadline().is_some() {
            self.drive_data_plane(host, |_, _, _| {});
        }
        let (time, now) = (self.time, self.now(host));
        let this = &mut self.hosts[host];
        this.poll_at = None;
        for (_, outcome) in this.running.extract_if(.., |(done_at, _)| *done_at <= time) {
            this.device.complete(now, outcome);
        }
        while let Some(output) = self.hosts[host].device.poll(now) {
            self.handle(host, output);
        }
        let this = &mut self.hosts[host];
        while this.running.len() < this.threads
            && let Some(job) = this.device.poll_job(now)
        {
            this.running.push((time + this.slowness.mul_f64(self.rng.f64()), job.run()));
        }
        while let Some(output) = self.hosts[host].device.poll(now) {
            self.handle(host, output);
        }
        let deadline = self.hosts[host].device.deadline();
        assert!(deadline.is_none_or(|at| at > time), "busy loop: host {host} is due again at once");
    }

    fn handle(&mut self, host: HostId, output: Output) {
        let event = match output {
            Output::Transmit(transmit) => return self.transmit(host, transmit),
            Output::Letter(pqwg_proto::Letter::Claim(claim)) => {
                return self.hosts[host].claims.push(claim);
            }
            Output::Established(_) => Event::Established,
            Output::Disconnected(_) => Event::Disconnected,
            Output::Trouble(_, trouble) => Event::Trouble(trouble),
            Output::PathChanged(_) => Event::PathChanged,
            Output::Searching(_)
            | Output::Expired(_)
            | Output::Unvouched(_)
            | Output::Holds(_)
            | Output::Readmitted(_)
            | Output::ClockJumped => return,
            Output::Exported(_, key) => Event::Exported(key),
            Output::Letter(letter) => Event::Letter(letter),
            other => panic!("unknown output {other:?}"),
        };
        self.log.push((self.time, host, event));
    }

    fn answer_bell(&mut self, host: HostId) {
        let this = &mut self.hosts[host];
        if this.bell.has_rung() {
            this.poll_at.get_or_insert(self.time + this.slowness.mul_f64(self.rng.f64()));
        }
    }

    fn transmit(&mut self, host: HostId, transmit: Transmit) {
        self.send_datagram(host, transmit.path, transmit.datagram);
    }

    pub(crate) fn send_datagram(&mut self, host: HostId, path: pqwg_proto::Path, bytes: Vec<u8>) {
        let datagram = self.departure(host, path, bytes);
        let uplink = self.hosts[host].uplink.as_mut();
        let wait = uplink.map_or(Duration::ZERO, |it| it.take(self.time, datagram.bytes.len()));
        // TCP keeps the order, and mends what is lost.
        let over_tcp = Quality { latency: self.path.latency, ..Quality::default() };
        let path = if datagram.is_websocket() { over_tcp } else { self.path };
        let fits = path.max_len.is_none_or(|max_len| datagram.bytes.len() <= max_len);
        if fits && !(self.lose)(&datagram) && self.rng.f64() >= path.loss {
            for _ in 0..=u8::from(self.rng.f64() < path.duplication) {
                let delay = wait + path.latency + path.jitter.mul_f64(self.rng.f64());
                self.serial += 1;
                self.in_flight.insert((self.time + delay, self.serial), datagram.clone());
            }
        }
        self.log.push((self.time, host, Event::Sent(datagram)));
    }
}

fn random_key(rng: &mut Rng) -> [u8; 32] {
    std::array::from_fn(|_| rng.u8(..))
}
