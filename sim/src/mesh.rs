//! A hub and two members, behind NATs and on paths that fail. Once the network holds still, the
//! ends must settle on the best path that works, stay on it, and lose nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use pqwg_proto::{Path, PathKind, Protocol, Suite};

use crate::{Datagram, Event, HostId, Nat, Network, Quality, ms, secs};

/// The host that relays.
pub const HUB: HostId = 0;
const MEMBERS: [HostId; 2] = [1, 2];
const TUNNELS: [(HostId, HostId); 3] = [(1, HUB), (2, HUB), (1, 2)];

/// A member may first have to find the hub, and only then wait out the longest interval of rule P3.
const SETTLING_TIME: Duration = secs(270);
/// Long enough for a rekey, and for a round of probes.
const STEADY_TIME: Duration = secs(135);

impl Network {
    /// Hosts 1 and 2, who know where the hub is, and of each other only that it relays.
    pub fn mesh(seed: u64) -> Self {
        let (mut net, protocol) = (Self::new(seed, 3), Protocol::PostQuantum(Suite::default()));
        TUNNELS.into_iter().for_each(|(one, other)| net.connect(one, other, protocol));
        for member in MEMBERS {
            net.set_paths(HUB, member, &[], None);
            net.configure(HUB, member, |settings| settings.relay = true);
            net.set_paths(member, HUB, &[Path::udp(net.hosts[HUB].address)], None);
            net.set_paths(member, 3 - member, &[], Some(HUB));
        }
        net
    }

    /// Makes the members stay reachable.
    pub fn join_mesh(&mut self) {
        for member in MEMBERS {
            self.configure(member, HUB, |settings| settings.persistent_keepalive = 25);
        }
    }
}

/// A member's way to the hub or to the other member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    FirstAddress,
    SecondAddress,
    WebSocket,
    Direct,
}

/// Each entry loses all that a member sends (`true`) or is sent (`false`) on one way.
type Cuts = BTreeSet<(HostId, Way, bool)>;

struct Mesh {
    net: Network,
    rng: Rng,
    /// Each member's configured ways to the hub.
    ways: BTreeMap<HostId, Vec<Way>>,
    cuts: Cuts,
    /// This member's UDP loses large datagrams, and so is of no use.
    narrow: Option<HostId>,
    /// Who sends, to whom.
    flows: Vec<(HostId, HostId)>,
    undelivered: BTreeSet<Vec<u8>>,
    last_sent: Duration,
}

/// Plays the run that a seed stands for, and returns how the members end up reaching each other.
/// Panics if a check fails.
pub fn simulate_mesh(seed: u64) -> PathKind {
    let mut mesh = Mesh::new(seed);
    for _ in 0..mesh.rng.usize(..12) {
        mesh.mishap();
        mesh.choose_flows();
        let duration = secs(mesh.pick(&[1, 3, 5, 10, 20, 70]));
        mesh.talk(duration, |_| {});
    }
    mesh.hold_still();
    mesh.talk(SETTLING_TIME, |_| {});
    mesh.expect_best_paths();
    mesh.expect_steadiness();
    let kind = mesh.net.info(1, 2).path.unwrap();
    mesh.expect_silence();
    kind
}

impl Mesh {
    fn new(seed: u64) -> Self {
        let (mut net, mut rng) = (Network::mesh(seed), Rng::with_seed(seed));
        let second = SocketAddr::from(([198, 51, 100, 1], 53));
        net.hosts[HUB].second_address = Some(second);
        let narrow = (rng.u8(..8) == 0).then(|| rng.usize(1..=2));
        let mut ways = BTreeMap::new();
        for member in MEMBERS {
            let mut own = vec![Way::FirstAddress];
            own.extend(rng.bool().then_some(Way::SecondAddress));
            own.extend((rng.bool() || narrow == Some(member)).then_some(Way::WebSocket));
            let spec = |way: &Way| match way {
                Way::FirstAddress => Path::udp(net.hosts[HUB].address),
                Way::SecondAddress => Path::udp(second),
                _ => Network::websocket_to(HUB),
            };
            let specs: Vec<_> = own.iter().map(spec).collect();
            net.set_paths(member, HUB, &specs, None);
            ways.insert(member, own);
        }
        let (cuts, flows, undelivered, last_sent) = Default::default();
        let mut mesh = Self { net, rng, ways, cuts, narrow, flows, undelivered, last_sent };
        for member in MEMBERS {
            if mesh.rng.u8(..4) != 0 {
                mesh.roam(member);
            }
        }
        mesh.apply_cuts();
        mesh.net.join_mesh();
        mesh
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Odd networks have a random NAT.
    fn roam(&mut self, member: HostId) {
        let lan = self.pick(&[0, 2, 4, 6, 1, 3]);
        self.net.put_behind(member, Nat::new(lan, lan % 2 == 1));
    }

    fn mishap(&mut self) {
        let (member, host) = (self.pick(&MEMBERS), self.rng.usize(..3));
        let way = self.pick(&[Way::FirstAddress, Way::SecondAddress, Way::WebSocket, Way::Direct]);
        match self.rng.u8(..17) {
            0..3 => self.cuts.extend([(member, way, true), (member, way, false)]),
            3..5 => _ = self.cuts.insert((member, way, self.rng.bool())),
            5..7 => {
                let udp = [Way::FirstAddress, Way::SecondAddress, Way::Direct];
                self.cuts.extend(udp.map(|way| (member, way, true)));
            }
            7..9 => self.cuts.retain(|cut| cut.0 != member),
            9 | 10 => self.roam(member),
            11 => self.net.hosts[member].nat.iter_mut().for_each(Nat::reset),
            12 => self.net.close_websockets(host),
            13 => {
                if self.rng.bool() {
                    self.net.stop(host);
                }
                self.net.restart(host);
                self.net.close_websockets(host);
            }
            14 if self.ways[&member].contains(&Way::WebSocket) => {
                self.narrow = self.rng.bool().then_some(member);
            }
            _ => {
                self.net.path = Quality {
                    latency: ms(self.pick(&[1, 10, 50, 150])),
                    jitter: ms(self.pick(&[0, 5, 300])),
                    loss: self.pick(&[0.0, 0.05, 0.3]),
                    duplication: self.pick(&[0.0, 0.1]),
                    max_len: None,
                };
            }
        }
        self.apply_cuts();
    }

    fn apply_cuts(&mut self) {
        let (cuts, narrow) = (self.cuts.clone(), self.narrow);
        let hub = [Some(self.net.hosts[HUB].address), self.net.hosts[HUB].second_address];
        let hub_way = move |address| {
            let place = hub.iter().position(|&it| it == Some(address))?;
            Some([Way::FirstAddress, Way::SecondAddress][place])
        };
        self.net.lose = Box::new(move |datagram: &Datagram| {
            let host = |address| hub_way(address).map_or_else(|| host_at(address), |_| HUB);
            let (from, to) = (host(datagram.from), host(datagram.to));
            let udp_way = hub_way(datagram.from).or(hub_way(datagram.to)).unwrap_or(Way::Direct);
            let way = if datagram.is_websocket() { Way::WebSocket } else { udp_way };
            let is_narrow =
                way != Way::WebSocket && narrow.is_some_and(|it| it == from || it == to);
            cuts.contains(&(from, way, true))
                || cuts.contains(&(to, way, false))
                || (is_narrow && datagram.bytes.len() > 1172)
        });
    }

    fn works(&self, member: HostId, way: Way) -> bool {
        !self.cuts.contains(&(member, way, true))
            && !self.cuts.contains(&(member, way, false))
            && (way == Way::WebSocket || self.narrow != Some(member))
    }

    /// The best kind of path that works between a member and the hub.
    fn best_to_hub(&self, member: HostId) -> Option<PathKind> {
        let kind =
            |&way: &Way| if way == Way::WebSocket { PathKind::WebSocket } else { PathKind::Udp };
        self.ways[&member].iter().filter(|&&way| self.works(member, way)).map(kind).min()
    }

    /// Whether the NATs allow a direct path, and the members can learn the addresses for it.
    fn may_go_direct(&self) -> bool {
        let [one, other] = MEMBERS.map(|member| self.net.hosts[member].nat.as_ref());
        let knows_its_address = |member| self.best_to_hub(member) == Some(PathKind::Udp);
        MEMBERS.into_iter().all(|member| self.works(member, Way::Direct))
            && one.zip(other).is_none_or(|(one, other)| {
                one.public == other.public
                    || !one.is_random
                        && !other.is_random
                        && MEMBERS.into_iter().all(knows_its_address)
            })
    }

    /// Ends the loss, and leaves each member at least one way to the hub.
    fn hold_still(&mut self) {
        self.net.path = Quality { latency: self.net.path.latency, ..Quality::default() };
        for member in MEMBERS {
            while self.best_to_hub(member).is_none() {
                let way = self.pick(&self.ways[&member].clone());
                self.cuts.retain(|cut| (cut.0, cut.1) != (member, way));
            }
        }
        self.apply_cuts();
        self.choose_flows();
    }

    /// Each tunnel carries data one way or both. The hub is never the only one to speak, as it
    /// cannot be the first to get through a NAT.
    fn choose_flows(&mut self) {
        let between: &[&[_]] = &[&[(1, 2)], &[(2, 1)], &[(1, 2), (2, 1)]];
        self.flows = [self.pick(between), &[(1, HUB), (2, HUB)]].concat();
        for member in MEMBERS {
            self.flows.extend(self.rng.bool().then_some((HUB, member)));
        }
    }

    fn talk(&mut self, duration: Duration, mut check: impl FnMut(&Network)) {
        let end = self.net.time + duration;
        while self.net.time < end {
            let (from, to) = self.pick(&self.flows.clone());
            let len = self.pick(&[36, 36, 36, 1420]);
            self.net.send_sized(from, to, len);
            let pause = ms(self.pick(&[1, 30, 600, 1500]));
            self.run(pause);
            check(&self.net);
        }
    }

    fn run(&mut self, duration: Duration) {
        self.net.run(duration);
        for (time, host, event) in self.net.log.drain(..) {
            match event {
                Event::Offered(packet) => _ = self.undelivered.insert(packet),
                Event::Delivered(packet) => {
                    assert!(self.undelivered.remove(&packet), "delivered twice, or never sent");
                    assert_eq!(usize::from(packet[19]), host, "delivered to the wrong host");
                }
                Event::Sent(_) => self.last_sent = time,
                _ => {}
            }
        }
    }

    fn expect_best_paths(&self) {
        for (one, other) in TUNNELS {
            let paths = [self.net.info(one, other).path, self.net.info(other, one).path];
            let best = match other {
                HUB => self.best_to_hub(one),
                _ => self.may_go_direct().then_some(PathKind::Udp).or(paths[0]),
            };
            assert_eq!(
                paths, [best; 2],
                "best path: between {one} and {other}, with {:?}",
                self.cuts
            );
        }
    }

    fn expect_steadiness(&mut self) {
        let paths = |net: &Network| {
            let ends = TUNNELS.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]);
            let path = |(host, peer)| {
                let info = net.info(host, peer);
                (host, peer, info.endpoint, info.websocket)
            };
            ends.map(path).collect::<Vec<_>>()
        };
        let (settled, lost_before) = (paths(&self.net), self.undelivered.clone());
        self.talk(STEADY_TIME, |net| assert_eq!(paths(net), settled, "flapping"));
        self.run(secs(2));
        assert!(self.undelivered.is_subset(&lost_before), "steady loss, with {:?}", self.cuts);
    }

    fn expect_silence(&mut self) {
        for member in MEMBERS {
            self.net.configure(member, HUB, |settings| settings.persistent_keepalive = 0);
        }
        // A passive keepalive by relay is data to the hub, and so is followed by one more.
        let quiet_from = self.net.time + secs(30);
        self.run(secs(400));
        assert!(self.last_sent < quiet_from, "silence: an idle mesh went on sending");
        assert!(
            self.net.hosts.iter().all(|host| host.device.deadline().is_none()),
            "silence: a timer"
        );
    }
}

/// The member that an address belongs to: by its port if it is a NAT's, and else by its last byte.
fn host_at(address: SocketAddr) -> HostId {
    let std::net::IpAddr::V4(ip) = address.ip() else { panic!("no host has {address}") };
    match ip.octets() {
        [198, 18, ..] => usize::from(address.port() % 8),
        [192, 0, 2, last] => usize::from(last) - 1,
        [192, 168, _, last] | [100, 64, 0, last] => last.into(),
        _ => panic!("scanning: a datagram for {address}, which no host ever had"),
    }
}
