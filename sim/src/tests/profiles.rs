//! Real publishers and followers on the simulated network. Host 0 is the hub of a mesh.

use std::fmt::Write;
use std::time::Duration;

use fastrand::Rng;
use pqwg_config::config::Config;
use pqwg_profile::{Follower, Held, Publisher};
use pqwg_proto::{Fingerprint, Letter, NetworkKey, PeerSettings, PrivateKey, Reply, Standing};

use super::default_suite;
use super::simulation::run_seeds;
use crate::{Event, Host, HostId, Network, PeerConfig, Quality, ms, secs};

const MEMBERS: [HostId; 3] = [1, 2, 3];
/// Rule F6.
const PACE: Duration = ms(250);

/// What the server's config says.
#[derive(Clone, Debug, PartialEq)]
struct Terms {
    /// It is in a route of every member's.
    number: u8,
    members: Vec<HostId>,
}

struct Member {
    own: Config,
    follower: Follower,
    stored: Option<Vec<u8>>,
    next_question_at: Duration,
    /// The latest terms that it has taken, as a place in [`Mesh::published`], and their serial.
    taken: (usize, u64),
    /// Every answer that it has had, for a broken worker to bring again.
    recorded: Vec<Vec<u8>>,
}

struct Mesh {
    net: Network,
    rng: Rng,
    ids: Vec<Fingerprint>,
    keepalive: u16,
    publisher: Option<Publisher>,
    /// All that has been in force, in order. A restored backup comes a second time.
    published: Vec<Terms>,
    members: Vec<Member>,
    delivered: Vec<Vec<u8>>,
}

fn network_key() -> NetworkKey {
    NetworkKey::from_bytes([9; 32])
}

impl Mesh {
    fn new(seed: u64) -> Self {
        let (mut net, mut rng) = (Network::new(seed, 1 + MEMBERS.len()), Rng::with_seed(seed));
        let (pin, server) =
            (network_key().signer().unwrap().pin(), net.hosts[0].public_key(default_suite()));
        let member = |host: HostId| {
            let key = PrivateKey::from_bytes(net.hosts[host].seed).reveal();
            let text = format!(
                "[Interface]\nPrivateKey = {}\nFollow = {pin}\n[Peer]\nPublicKey = {server}\n",
                &*key
            );
            let own = Config::parse(text, "member.conf").unwrap();
            let follower = Follower::new(&own, None).unwrap();
            let (stored, next_question_at, taken, recorded) = Default::default();
            Member { own, follower, stored, next_question_at, taken, recorded }
        };
        let members = MEMBERS.map(member).into();
        let ids = (0..net.hosts.len()).map(|host| net.fingerprint(host)).collect();
        MEMBERS.iter().for_each(|&host| net.add_peer(host, 0, default_suite()));
        let (keepalive, (publisher, published, delivered)) =
            (rng.choice([0, 25]).unwrap(), Default::default());
        let mut mesh = Self { net, rng, ids, keepalive, publisher, published, members, delivered };
        mesh.publish(Terms { number: 0, members: MEMBERS.into() });
        MEMBERS.iter().for_each(|&host| mesh.apply(host));
        mesh
    }

    fn terms(&self) -> Terms {
        self.published.last().unwrap().clone()
    }

    fn publish(&mut self, terms: Terms) {
        let key = PrivateKey::from_bytes(self.net.hosts[0].seed).reveal();
        let mut text = format!(
            "[Interface]\nPrivateKey = {}\nNetworkKey = {}\nAddress = 10.0.0.254/24\n\
            ListenPort = 51820\nPublicEndpoint = 192.0.2.1\n",
            &*key,
            &*network_key().reveal()
        );
        for host in MEMBERS {
            match (terms.members.contains(&host), self.net.hosts[0].peers.contains_key(&host)) {
                (true, false) => self.net.add_peer(0, host, default_suite()),
                (false, true) => self.net.remove_peer(0, host),
                _ => {}
            }
        }
        for &host in &terms.members {
            let key = self.net.hosts[host].public_key(default_suite());
            let (number, keepalive) = (terms.number, self.keepalive);
            writeln!(
                text,
                "[Peer]\nName = m{host}\nPublicKey = {key}\nAllowedIPs = 10.0.0.{host}/32\n\
                Relay = true\nClientRoutes = 10.1.0.{number}/32\nClientKeepalive = {keepalive}"
            )
            .unwrap();
        }
        let config = Config::parse(text, "hub.conf").unwrap();
        self.publisher = Some(Publisher::new("hub", &config, |_| true, &[]).unwrap());
        self.published.push(terms);
        self.post_editions();
    }

    fn post_editions(&mut self) {
        self.net.post(0, Reply::Editions(self.publisher.as_ref().unwrap().editions()));
    }

    fn host_of(&self, id: Fingerprint) -> HostId {
        self.ids.iter().position(|&other| other == id).unwrap()
    }

    /// Puts a member's profile in force in one step, as a reload does. Members need no relay here.
    fn apply(&mut self, host: HostId) {
        let member = &mut self.members[host - 1];
        member.stored = member.follower.held().map(Held::to_bytes);
        let config = member.own.following(member.follower.held());
        let peers = config.peers.iter().filter(|peer| !peer.is_dropped).map(|peer| {
            let (status, mut settings) = (peer.to_status(), PeerSettings::default());
            (settings.is_followed, settings.is_vouched) = (status.is_followed, status.is_vouched);
            (settings.edition, settings.vouches_until) =
                (status.edition, status.vouches_until.map(secs));
            settings.persistent_keepalive = status.persistent_keepalive;
            let (other, key) = (self.host_of(status.fingerprint), peer.public_key.clone());
            let endpoint = Some(self.net.hosts[other].address);
            (other, PeerConfig { key, settings, endpoint, paths: Vec::new(), via: None })
        });
        let (peers, now) = (peers.collect(), self.net.now(host));
        let this = &mut self.net.hosts[host];
        let former = std::mem::replace(&mut this.peers, peers);
        for peer in this.peers.values() {
            this.device.set_peer(now, &peer.key, &peer.settings);
            this.device.set_endpoint(now, peer.key.fingerprint(), peer.endpoint);
        }
        for (_, gone) in former.iter().filter(|(other, _)| !this.peers.contains_key(other)) {
            this.device.remove_peer(gone.key.fingerprint());
        }
        this.routes = this.peers.keys().map(|&other| (other, other)).collect();
        this.apply_routes();
        self.net.poll(host);
    }

    fn restart(&mut self, host: HostId) {
        // Timestamps are coarse, and a new life's must be above the last one's.
        self.net.hosts[host].epoch += secs(1);
        self.net.hosts[host].asleep_until = Duration::ZERO;
        self.net.restart(host);
        if let Some(member) = host.checked_sub(1).map(|at| &mut self.members[at]) {
            let held = member.stored.as_ref().map(|bytes| Held::from_bytes(bytes).unwrap());
            member.follower = Follower::new(&member.own, held).unwrap();
        }
    }

    fn take(&mut self, host: HostId, letter: Letter) {
        let now = self.net.now(host).unix.as_secs();
        match letter {
            Letter::Followed => self.post_editions(),
            Letter::Question(from, question) => {
                let answer = self.publisher.as_ref().unwrap().answer(from, &question, &[0; 32]);
                self.net.post(0, Reply::Answer(from, answer.unwrap_or_default()));
            }
            Letter::News(edition) => self.members[host - 1].follower.hear(edition, now),
            Letter::NoAnswer => self.members[host - 1].follower.miss(),
            Letter::Answer(answer) => self.take_answer(host, answer),
            other => panic!("unknown letter {other:?}"),
        }
    }

    fn take_answer(&mut self, host: HostId, answer: Vec<u8>) {
        let member = &mut self.members[host - 1];
        if member.follower.take(&answer).is_err() {
            return;
        }
        member.recorded.push(answer);
        let held = self.members[host - 1].follower.held().unwrap();
        let mut members: Vec<_> = held.members.iter().map(|it| self.host_of(*it.id)).collect();
        members.push(host);
        members.sort_unstable();
        let route = held.head.routes[0].addr().to_string();
        let number = route.strip_prefix("10.1.0.").unwrap().parse().unwrap();
        let (terms, (last, serial)) = (Terms { number, members }, self.members[host - 1].taken);
        let later = self.published[last..].iter().position(|it| *it == terms);
        assert!(held.serial >= serial, "rollback: the serial fell");
        let taken = (last + later.expect("rollback: older terms, or nobody's"), held.serial);
        self.members[host - 1].taken = taken;
        self.apply(host);
    }

    /// The keepers do all that is due.
    fn attend(&mut self) {
        loop {
            for host in MEMBERS {
                let (member, now) = (&mut self.members[host - 1], self.net.now(host));
                let may_ask = member.next_question_at.max(self.net.hosts[host].asleep_until);
                if may_ask <= now.monotonic && member.follower.has_question() {
                    let nonce = std::array::from_fn(|_| self.rng.u8(..));
                    let question = member.follower.question(nonce, now.unix.as_secs()).unwrap();
                    member.next_question_at = now.monotonic + PACE;
                    self.net.post(host, Reply::Ask(question));
                }
            }
            if self.net.log.is_empty() {
                return;
            }
            for (_, host, event) in std::mem::take(&mut self.net.log) {
                match event {
                    Event::Letter(letter) => self.take(host, letter),
                    Event::Delivered(packet) => self.delivered.push(packet),
                    _ => {}
                }
            }
        }
    }

    fn run(&mut self, duration: Duration) {
        let end = self.net.time + duration;
        self.attend();
        while self.net.time < end {
            let turns = self.members.iter().map(|member| member.next_question_at);
            let until = turns.filter(|&at| at > self.net.time).fold(end, Duration::min);
            self.net.step(until);
            self.attend();
        }
    }

    fn send(&mut self, from: HostId, to: HostId) -> Vec<u8> {
        let is_awake = self.net.hosts[from].asleep_until <= self.net.time;
        let addresses = [from, to].map(Host::tunnel_address);
        if is_awake { self.net.send_as(from, addresses[0], addresses[1]) } else { Vec::new() }
    }

    fn talk(&mut self, duration: Duration) {
        for _ in 0..duration.as_secs() / 3 {
            MEMBERS.iter().for_each(|&host| drop(self.send(host, 0)));
            self.run(secs(3));
        }
    }

    fn reaches(&mut self, from: HostId, to: HostId) -> bool {
        let packet = self.send(from, to);
        self.run(secs(10));
        self.delivered.contains(&packet)
    }

    fn mishap(&mut self) {
        let (host, mut terms) = (self.rng.choice(MEMBERS).unwrap(), self.terms());
        match self.rng.u8(..10) {
            0 | 1 => {
                self.net.path = Quality {
                    latency: ms(self.rng.choice([1, 10, 250]).unwrap()),
                    jitter: ms(self.rng.choice([0, 0, 100, 3000]).unwrap()),
                    loss: self.rng.choice([0.0, 0.2, 0.2, 0.5, 1.0]).unwrap(),
                    duplication: 0.2,
                    max_len: Some(1232),
                };
            }
            2 => self.restart(0),
            3 => self.restart(host),
            4 => self.publish(Terms { number: self.published.len() as u8, ..terms }),
            5 => {
                match terms.members.binary_search(&host) {
                    Ok(at) => _ = terms.members.remove(at),
                    Err(at) => terms.members.insert(at, host),
                }
                self.publish(terms);
            }
            6 => {
                let backup = self.rng.choice(&self.published).unwrap().clone();
                self.publish(backup);
                self.restart(0);
            }
            7 => {
                // A broken worker makes its keeper ask, and brings an answer that it has kept.
                self.take(host, Letter::News(pqwg_proto::Edition::NONE));
                self.attend();
                let old = self.rng.choice(&self.members[host - 1].recorded).cloned();
                old.into_iter().for_each(|answer| self.take_answer(host, answer));
            }
            8 => self.net.hosts[host].asleep_until = self.net.time + secs(self.rng.u64(..300)),
            _ => drop(self.send(host, host % MEMBERS.len() + 1)),
        }
    }

    #[track_caller]
    fn assert_current(&self, host: HostId) {
        let standing = [self.net.info(0, host).follower, self.net.info(host, 0).profile];
        assert_eq!(standing, [Some(Standing::Current); 2], "convergence: member {host}");
        let taken = &self.published[self.members[host - 1].taken.0];
        assert_eq!(*taken, self.terms(), "convergence: member {host}");
    }
}

/// Returns how many profiles were taken.
fn simulate_profiles(seed: u64) -> u64 {
    let mut mesh = Mesh::new(seed);
    for _ in 0..16 {
        mesh.mishap();
        let pause = mesh.rng.choice([0, 15, 50, 300, 2000, 20_000, 200_000]).unwrap();
        mesh.run(ms(pause));
    }

    mesh.net.path = Quality { latency: ms(20), ..Quality::default() };
    mesh.net.hosts.iter_mut().for_each(|host| host.asleep_until = Duration::ZERO);
    if mesh.terms().members != MEMBERS {
        mesh.publish(Terms { members: MEMBERS.into(), ..mesh.terms() });
    }
    mesh.talk(secs(45));
    // A session whose Offers were all lost carries no profile, so that takes the next.
    if MEMBERS.iter().any(|&host| !mesh.net.info(0, host).sends_offers) {
        mesh.talk(secs(135));
    }
    MEMBERS.iter().for_each(|&host| mesh.assert_current(host));
    mesh.run(secs(200));
    assert!(mesh.reaches(3, 1) && mesh.reaches(3, 2), "healing: members cannot connect");

    // Member 1 is awake at the removal, and member 2 asleep.
    mesh.net.hosts[2].asleep_until = mesh.net.time + secs(200);
    mesh.publish(Terms { members: vec![1, 2], ..mesh.terms() });
    mesh.run(secs(1));
    assert!(!mesh.reaches(3, 1), "revoked: a member that was awake lets it in");
    mesh.run(secs(189));
    assert!(!mesh.reaches(3, 2), "revoked: a member that was asleep lets it in");
    assert!(mesh.reaches(1, 2), "healing: the others cannot connect");
    [1, 2].into_iter().for_each(|host| mesh.assert_current(host));
    mesh.members.iter().map(|member| member.taken.1).sum()
}

#[test]
fn invariants_of_profiles_hold_through_loss_restarts_and_a_restored_server() {
    println!("{} profiles were taken", run_seeds(simulate_profiles).iter().sum::<u64>());
}
