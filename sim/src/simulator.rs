//! Plays a script of mishaps, checks the invariants after every step, and then expects healing.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::AddAssign;
use std::time::Duration;

use pqwg_proto::{PeerSettings, PresharedKey, Protocol, Psk, RekeyAfter};

use crate::checker::Checker;
use crate::{
    Datagram, Event, Host, HostId, Kind, Network, Quality, ms, protocols, repair_mac1, secs,
};

/// 15 s to notice a dead session, 5 s for a hello that was under way, and jitter.
const HEALING_TIME: Duration = secs(22);

/// No host ever has this address.
const STRANGER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);

/// How much a run exercised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Steps after which the invariants were checked.
    pub steps: u64,
    /// Datagrams sent.
    pub datagrams: u64,
    /// Packets delivered.
    pub packets: u64,
    /// Sessions established, counted at each end.
    pub sessions: u64,
    /// Cookie replies sent under load.
    pub cookies: u64,
    /// Offers, Goodbyes, Echoes and small Probes sent.
    pub notes: u64,
}

/// The script that a seed stands for.
pub fn script_from_seed(seed: u64) -> Vec<u8> {
    let mut script = vec![0; 400];
    fastrand::Rng::with_seed(seed).fill(&mut script);
    script
}

/// Plays a script, which may be any bytes. Panics if an invariant breaks.
pub fn simulate(script: &[u8]) -> Tally {
    let mut sim = play(script);
    sim.repair();
    sim.expect_healing();
    sim.expect_large_packets();
    sim.expect_silence();
    sim.checker.tally
}

/// Plays only the script. [`simulate`] goes on for ten more minutes, to see the tunnels heal and fall silent.
pub fn simulate_mishaps(script: &[u8]) -> Tally {
    play(script).checker.tally
}

fn play(script: &[u8]) -> Simulator<'_> {
    let mut sim = Simulator::new(Script(script));
    while !sim.script.0.is_empty() {
        sim.act();
        sim.check();
    }
    sim
}

/// Choices, one byte each, so that a fuzzer's small change makes a small difference.
struct Script<'a>(&'a [u8]);

struct Simulator<'a> {
    script: Script<'a>,
    net: Network,
    checker: Checker,
    tunnels: Vec<(HostId, HostId, Protocol)>,
    /// Every datagram that has reached a host, to be replayed.
    seen: Vec<Datagram>,
    latest_epoch: Duration,
}

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}

impl<'a> Simulator<'a> {
    fn new(mut script: Script<'a>) -> Self {
        let seed = u32::from_le_bytes(std::array::from_fn(|_| script.byte()));
        let hosts = script.pick(&[2, 2, 3, 3, 4]);
        let mut net = Network::new(seed.into(), hosts);
        // Making one McEliece key takes longer than a whole run without.
        let largest_key = if script.byte() == 255 { usize::MAX } else { 10_000 };
        let protocols: Vec<_> = protocols()
            .filter(|protocol| match protocol {
                Protocol::Classic => true,
                Protocol::PostQuantum(suite) => suite.public_key_len() <= largest_key,
            })
            .collect();
        for host in 0..hosts {
            net.hosts[host].stuck_generator = script.below(4) == 0;
            net.hosts[host].lacks_notes = script.below(6) == 5;
            net.restart(host);
        }
        // Host 0 is a hub, and hosts 1 and 2 also reach each other.
        let pairs = (1..hosts).map(|host| (host, 0)).chain((hosts > 2).then_some((2, 1)));
        let tunnels: Vec<_> = pairs.map(|(a, b)| (a, b, script.pick(&protocols))).collect();
        tunnels.iter().for_each(|&(a, b, protocol)| net.connect(a, b, protocol));
        let latest_epoch = net.hosts[0].epoch;
        Self { script, net, checker: Checker::default(), tunnels, seen: Vec::new(), latest_epoch }
    }

    fn act(&mut self) {
        let (mut host, mut peer, protocol) = self.script.pick(&self.tunnels);
        let action = self.script.byte();
        if action % 2 == 1 {
            (host, peer) = (peer, host);
        }
        match action / 2 {
            0..18 => self.send(host, peer),
            18..26 => self.send_large(host, peer),
            26..34 => {
                self.send(host, peer);
                self.send(peer, host);
            }
            34..54 => self.wait(&[1, 5, 10, 20, 50, 100, 300, 1000].map(ms)),
            54..72 => self.wait(&[1, 2, 3, 5, 5, 10, 15, 30, 60, 118, 174, 181].map(secs)),
            72..78 => self.change_path(),
            78..81 => self.partition(host),
            81..84 => self.net.lose = Box::new(|_| false),
            84..91 => self.replay(),
            91..93 => self.corrupt(host, protocol),
            93..96 => self.roam(host),
            96..98 => self.jump_clock(host),
            _ if self.net.hosts[host].asleep_until > self.net.time => {}
            98 => self.net.allow_aes(host, !self.net.hosts[host].allows_aes),
            99..102 => {
                self.net.hosts[host].threads = self.script.pick(&[1, 1, 2, 8]);
                self.net.hosts[host].slowness = ms(self.script.pick(&[0, 0, 5, 100, 1000, 6000]));
            }
            102 => {
                self.net.hosts[host].asleep_until =
                    self.net.time + secs(self.script.pick(&[3, 20, 100, 600]));
            }
            103..106 => {
                if self.script.below(2) == 0 {
                    self.net.stop(host);
                    self.check();
                }
                self.revoke_all(host);
                // With a stuck generator, only the clocks tell one life from the next.
                self.net.hosts[host].epoch += ms(1);
                self.net.restart(host);
            }
            106 => {
                self.revoke_all(host);
                self.net.change_private_keys(host);
            }
            107..109 => self.reconnect(host, peer, protocol),
            109..112 if self.net.hosts[peer].asleep_until <= self.net.time => {
                self.reconnect(host, peer, protocol);
                self.reconnect(peer, host, protocol);
            }
            _ if !self.net.hosts[host].peers.contains_key(&peer) => {}
            112 => {
                self.checker.revoke(host, peer);
                self.net.remove_peer(host, peer);
            }
            113..115 => {
                let (victim, to) = (self.script.below(4), Host::tunnel_address(peer));
                self.net.send_as(host, Host::tunnel_address(victim), to);
            }
            115 => self.net.allow(host, peer, self.script.below(4)),
            116..120 => self.net.set_endpoint(host, peer),
            _ => self.change_settings(host, peer),
        }
    }

    fn send(&mut self, host: HostId, peer: HostId) {
        if self.net.hosts[host].asleep_until <= self.net.time {
            self.net.send(host, peer);
        }
    }

    fn send_large(&mut self, host: HostId, peer: HostId) {
        if self.net.hosts[host].asleep_until <= self.net.time {
            self.net.send_sized(host, peer, self.script.pick(&[1201, 1300, 1420, 1420]));
        }
    }

    fn wait(&mut self, choices: &[Duration]) {
        let duration = self.script.pick(choices);
        self.run(duration);
    }

    fn change_path(&mut self) {
        self.net.path = Quality {
            latency: ms(self.script.pick(&[0, 5, 10, 50, 250, 1000])),
            jitter: ms(self.script.pick(&[0, 0, 5, 100, 1000, 8000])),
            loss: self.script.pick(&[0.0, 0.0, 0.05, 0.2, 0.5]),
            duplication: self.script.pick(&[0.0, 0.1, 0.5]),
            max_len: self.script.pick(&[
                None,
                None,
                Some(1232),
                Some(1252),
                Some(1372),
                Some(1450),
            ]),
        };
    }

    fn partition(&mut self, host: HostId) {
        let address = self.net.hosts[host].address;
        self.net.lose = match self.script.below(5) {
            0 => Box::new(move |datagram| datagram.to == address),
            1 => Box::new(move |datagram| datagram.from == address),
            2 => Box::new(move |datagram| [datagram.from, datagram.to].contains(&address)),
            3 => Box::new(|datagram| {
                matches!(datagram.kind(), Kind::Conf | Kind::Note | Kind::Keepalive)
            }),
            _ => Box::new(|datagram| !datagram.is_transport()),
        };
    }

    fn pick_seen(&mut self) -> Option<Datagram> {
        let back = usize::from(self.script.byte()) >> self.script.pick(&[0, 3, 5]);
        self.seen.iter().rev().nth(back).cloned()
    }

    /// Replays a burst of what arrived before, from the stranger's address.
    fn replay(&mut self) {
        let (back, count) = (usize::from(self.script.byte()), self.script.pick(&[1, 3, 8]));
        let start = self.seen.len().saturating_sub(back >> self.script.pick(&[0, 3, 5]));
        for mut datagram in self.seen.iter().skip(start).take(count).cloned().collect::<Vec<_>>() {
            // A copy of a response is as good as the original, and may be tried first.
            if datagram.kind() != Kind::Response {
                datagram.from = (STRANGER, 1).into();
            }
            self.net.inject(&datagram);
            self.check();
        }
    }

    fn corrupt(&mut self, host: HostId, protocol: Protocol) {
        let Some(mut datagram) = self.pick_seen() else { return };
        // Past the indices, which classical WireGuard does not authenticate, and short of the MACs.
        let span = datagram.bytes.len().saturating_sub(44).max(1);
        datagram.bytes[12 + usize::from(self.script.byte()) * span / 256] ^= 1;
        repair_mac1(&mut datagram.bytes, self.net.hosts[host].public_key(protocol).fingerprint());
        (datagram.from, datagram.to) = ((STRANGER, 2).into(), self.net.hosts[host].address);
        self.net.inject(&datagram);
        // It is no confirmation, and must not be replayed as if it were genuine.
        self.net.log.retain(|(_, _, event)| !matches!(event, Event::Arrived(_)));
    }

    fn roam(&mut self, host: HostId) {
        let (last, port) = (host as u8 + 1, 51820 + self.script.below(2) as u16);
        self.net.hosts[host].address = self.script.pick(&[
            SocketAddr::from((Ipv4Addr::new(192, 0, 2, last), port)),
            SocketAddr::from((Ipv4Addr::new(198, 51, 100, last), port)),
            SocketAddr::from((Ipv6Addr::new(0x2001, 0xdb8, last.into(), 0, 0, 0, 0, 1), port)),
        ]);
    }

    fn jump_clock(&mut self, host: HostId) {
        let jump = secs(self.script.pick(&[1, 60, 86_400]));
        let epoch = &mut self.net.hosts[host].epoch;
        *epoch = self.script.pick(&[*epoch + jump, *epoch - jump]);
        self.latest_epoch = self.latest_epoch.max(*epoch);
    }

    fn change_settings(&mut self, host: HostId, peer: HostId) {
        let mut settings = self.net.hosts[host].peers[&peer].settings.clone();
        let key = |byte| Psk::Key(PresharedKey::from_bytes([byte; 32]));
        match self.script.below(6) {
            0 => settings.persistent_keepalive = self.script.pick(&[0, 5, 25]),
            1 => settings.check_timestamp = !settings.check_timestamp,
            2 => {
                let period = self.script.pick(&[30, 120, 600]);
                settings.rekey_after = RekeyAfter::from_secs(period).unwrap();
            }
            _ => {
                settings.psk = self.script.pick(&[Psk::None, key(1), key(2), key(3), Psk::Awaited])
            }
        }
        self.configure(host, peer, &settings);
        if self.script.below(4) != 0 && self.is_awake_and_knows(peer, host) {
            self.configure(peer, host, &settings);
        }
    }

    fn is_awake_and_knows(&self, host: HostId, peer: HostId) -> bool {
        let host = &self.net.hosts[host];
        host.asleep_until <= self.net.time && host.peers.contains_key(&peer)
    }

    fn configure(&mut self, host: HostId, peer: HostId, new: &PeerSettings) {
        if self.net.hosts[host].peers[&peer].settings.psk != new.psk {
            self.checker.change_psk(host, peer);
        }
        self.net.configure(host, peer, |settings| *settings = new.clone());
        self.check();
    }

    /// Puts the peer's section right: present key, endpoint and address, and default settings.
    fn reconnect(&mut self, host: HostId, peer: HostId, protocol: Protocol) {
        let key = self.net.hosts[peer].public_key(protocol);
        match self.net.hosts[host].peers.get(&peer) {
            Some(config) if config.key == key => self.configure(host, peer, &Default::default()),
            _ => self.checker.revoke(host, peer),
        }
        self.net.add_peer(host, peer, protocol);
        self.check();
    }

    fn revoke_all(&mut self, host: HostId) {
        (0..self.net.hosts.len()).for_each(|peer| self.checker.revoke(host, peer));
    }

    /// Mends the network, the clocks and the configs. No core is restarted.
    fn repair(&mut self) {
        self.net.path =
            Quality { latency: ms(20), max_len: self.net.path.max_len, ..Quality::default() };
        self.net.lose = Box::new(|_| false);
        for host in &mut self.net.hosts {
            (host.slowness, host.asleep_until) = (Duration::ZERO, Duration::ZERO);
            host.epoch = self.latest_epoch + secs(60);
        }
        // What is still in flight may yet move an endpoint to where its sender no longer is.
        self.run(secs(10));
        for (a, b, protocol) in self.tunnels.clone() {
            self.reconnect(a, b, protocol);
            self.reconnect(b, a, protocol);
        }
    }

    /// Traffic in one direction must heal each tunnel. Then no packet may be lost, across a rekey too.
    fn expect_healing(&mut self) {
        let healed_at = self.net.time + HEALING_TIME;
        while self.net.time < healed_at {
            for (a, b, _) in self.tunnels.clone() {
                self.net.send(a, b);
            }
            self.check();
            self.run(secs(2));
        }
        let mut expected = Vec::new();
        while self.net.time < healed_at + secs(190) {
            for (a, b, _) in self.tunnels.clone() {
                expected.extend([self.net.send(a, b), self.net.send(b, a)]);
            }
            self.check();
            self.run(secs(13));
        }
        let lost = expected.iter().filter(|&packet| self.checker.undelivered.contains_key(packet));
        assert_eq!(lost.count(), 0, "healing: packets were lost on a mended network");
    }

    /// Between ends that send notes, a path of any size soon carries full packets, and the size
    /// that they find is never too large.
    fn expect_large_packets(&mut self) {
        let has_notes = |host: HostId| !self.net.hosts[host].lacks_notes;
        let mut tunnels = self.tunnels.clone();
        tunnels
            .retain(|&(a, b, protocol)| protocol.is_post_quantum() && has_notes(a) && has_notes(b));
        let mut last = Vec::new();
        for _ in 0..4 {
            last = tunnels.iter().map(|&(a, b, _)| self.net.send_sized(a, b, 1420)).collect();
            self.check();
            self.run(secs(4));
        }
        let lost = last.iter().any(|packet| self.checker.undelivered.contains_key(packet));
        assert!(!lost, "path size: a full packet was lost on a mended network");
        for (a, b, _) in tunnels {
            let size = usize::from(self.net.info(a, b).path_mtu.expect("path size: unknown")) + 32;
            assert!(
                size <= self.net.path.max_len.unwrap_or(1452),
                "path size: {size} is too large"
            );
        }
    }

    /// Without traffic the ends must soon stop sending, probes too, and every key and timer must go.
    fn expect_silence(&mut self) {
        let quiet_from = self.net.time + secs(15);
        self.run(secs(400));
        assert!(self.checker.last_sent < quiet_from, "silence: an idle tunnel went on sending");
        for host in &self.net.hosts {
            let tables = host.device.occupancy();
            let left = tables.indices
                + tables.partial_messages
                + tables.tasks
                + tables.staged_bytes
                + tables.unjoined_bytes;
            assert!(left == 0 && host.device.deadline().is_none(), "silence: {tables:?} remain");
        }
    }

    fn run(&mut self, duration: Duration) {
        let end = self.net.time + duration;
        while self.net.step(end) {
            self.check();
        }
    }

    fn check(&mut self) {
        for (_, id, event) in &self.net.log {
            let Event::Arrived(datagram) = event else { continue };
            if datagram.from.ip() != STRANGER {
                self.seen.push(datagram.clone());
            }
            let endpoints = self.net.hosts[*id]
                .peers
                .keys()
                .flat_map(|&peer| self.net.info(*id, peer).endpoint);
            let moved = endpoints.into_iter().any(|endpoint| endpoint.ip() == STRANGER);
            assert!(!moved, "roaming: a replay or a forgery moved an endpoint of host {id}");
        }
        self.checker.check(&mut self.net);
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.datagrams += other.datagrams;
        self.packets += other.packets;
        self.sessions += other.sessions;
        self.cookies += other.cookies;
        self.notes += other.notes;
    }
}
