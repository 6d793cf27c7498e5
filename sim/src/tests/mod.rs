//! The state rules of docs/protocol.md, told as stories. Host 0 initiates unless a test says otherwise.

mod admission;
mod battery;
mod carrying;
mod clocks;
mod confirmation;
mod dismissal;
mod exports;
mod floods;
mod gate;
mod joining;
mod keys;
mod limits;
mod notes;
mod path_size;
mod paths;
mod profiles;
mod queues;
mod recovery;
mod relay;
mod retransmission;
mod rotation;
mod simulation;
mod succession;
mod timers;
mod traffic;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use pqwg_proto::{Occupancy, PresharedKey, Protocol, Psk, Suite};

use crate::{Datagram, Event, HostId, Kind, Network, ms, protocols, secs};

const STRANGER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1)), 1);

/// Tells a story once for each protocol, to a pair of hosts that have no session yet.
fn tell(protocols: impl IntoIterator<Item = Protocol>, story: impl Fn(&mut Network, Protocol)) {
    for protocol in protocols {
        println!("{protocol}");
        story(&mut Network::pair(protocol), protocol);
    }
}

/// Tells a story of WireGuard's own timers and counters, between ends that send no notes.
fn tell_without_notes(story: impl Fn(&mut Network, Protocol)) {
    tell(both_kinds(), |net, protocol| {
        for host in [0, 1] {
            net.hosts[host].lacks_notes = true;
            net.restart(host);
        }
        story(net, protocol);
    });
}

fn suites() -> impl Iterator<Item = Protocol> {
    protocols().filter(|protocol| protocol.is_post_quantum())
}

fn default_suite() -> Protocol {
    Protocol::PostQuantum(Suite::default())
}

/// Enough for what happens after a handshake, which is the same code for all.
fn both_kinds() -> [Protocol; 2] {
    [default_suite(), Protocol::Classic]
}

fn psk(byte: u8) -> Psk {
    Psk::Key(PresharedKey::from_bytes([byte; 32]))
}

impl Network {
    /// Sends a packet and says whether it arrived, once, within 100 ms.
    fn ping(&mut self, from: HostId, to: HostId) -> bool {
        let packet = self.send(from, to);
        self.run(ms(100));
        self.deliveries(&packet) == 1
    }

    /// Sends a packet each way at every interval, and returns how many never arrived.
    fn chat(&mut self, duration: Duration, interval: Duration) -> usize {
        let (end, mut packets) = (self.time + duration, Vec::new());
        while self.time < end {
            packets.extend([self.send(0, 1), self.send(1, 0)]);
            self.run(interval);
        }
        self.run(secs(1));
        self.missing(&packets)
    }

    fn run_until(&mut self, time: Duration) {
        self.run(time - self.time);
    }

    fn lose_all(&mut self, kinds: &'static [Kind]) {
        self.lose = Box::new(|datagram| kinds.contains(&datagram.kind()));
    }

    fn cut(&mut self) {
        self.lose = Box::new(|_| true);
    }

    fn mend(&mut self) {
        self.lose = Box::new(|_| false);
    }

    /// Makes datagrams arrive, and lets their receiver act on them, all in no time.
    fn replay(&mut self, datagrams: &[Datagram]) {
        datagrams.iter().for_each(|datagram| self.inject(datagram));
        self.run(Duration::ZERO);
    }

    fn replay_from(&mut self, from: SocketAddr, datagrams: &[Datagram]) {
        let moved: Vec<_> = datagrams.iter().map(|it| Datagram { from, ..it.clone() }).collect();
        self.replay(&moved);
    }

    /// A hello from `host` that has reached nobody. The network stays cut.
    fn intercept_hello(&mut self, host: HostId, peer: HostId) -> Vec<Datagram> {
        self.cut();
        self.log.clear();
        self.send(host, peer);
        self.run(Duration::ZERO);
        self.sent(host, Kind::Hello)
    }

    /// A stranger's copy of a handshake datagram, with another sender's index and a good mac1.
    fn forge(&self, original: &Datagram, sender: u32) -> Datagram {
        let mut forged = Datagram { from: STRANGER, ..original.clone() };
        forged.bytes[4..8].copy_from_slice(&sender.to_le_bytes());
        let recipient = self.hosts.iter().find(|host| host.address == original.to).unwrap();
        let suite = Suite::available().find(|suite| suite.number() == original.bytes[1]);
        let protocol = suite.map_or(Protocol::Classic, Protocol::PostQuantum);
        crate::repair_mac1(&mut forged.bytes, recipient.public_key(protocol).fingerprint());
        forged
    }

    fn transmissions(&self, host: HostId) -> impl Iterator<Item = (Duration, &Datagram)> {
        self.log.iter().filter_map(move |(time, by, event)| match event {
            Event::Sent(datagram) if *by == host => Some((*time, datagram)),
            _ => None,
        })
    }

    fn sent(&self, host: HostId, kind: Kind) -> Vec<Datagram> {
        self.transmissions(host).map(|(_, it)| it).filter(|it| it.kind() == kind).cloned().collect()
    }

    /// When `host` sent transport datagrams of this length.
    fn times_sent(&self, host: HostId, len: usize) -> Vec<Duration> {
        let sent =
            self.transmissions(host).filter(|(_, it)| it.is_transport() && it.bytes.len() == len);
        sent.map(|(time, _)| time).collect()
    }

    fn probe(&mut self, host: HostId, peer: HostId) {
        let (now, peer) = (self.now(host), self.info(host, peer).key.fingerprint());
        self.hosts[host].device.probe(now, peer);
        self.poll(host);
    }

    /// When `host` sent each of its hellos for the first time.
    fn attempts(&self, host: HostId) -> Vec<Duration> {
        let mut seen = BTreeSet::new();
        (self.transmissions(host))
            .filter(|(_, it)| it.kind() == Kind::Hello && seen.insert(it.sender()))
            .map(|(time, _)| time)
            .collect()
    }

    fn deliveries(&self, packet: &[u8]) -> usize {
        self.log
            .iter()
            .filter(|(.., it)| matches!(it, Event::Delivered(it) if it == packet))
            .count()
    }

    fn missing(&self, packets: &[Vec<u8>]) -> usize {
        let delivered: BTreeSet<_> = (self.log.iter())
            .filter_map(|(.., it)| if let Event::Delivered(it) = it { Some(it) } else { None })
            .collect();
        packets.iter().filter(|packet| !delivered.contains(packet)).count()
    }

    fn handshakes(&self) -> [u64; 2] {
        [self.info(0, 1).handshakes, self.info(1, 0).handshakes]
    }

    fn tables(&self, host: HostId) -> Occupancy {
        self.hosts[host].device.occupancy()
    }

    fn set_psk(&mut self, host: HostId, psk: Psk) {
        self.configure(host, 1 - host, |settings| settings.psk = psk);
    }

    /// Makes the jobs that a host starts from now on take so long that others overtake them.
    fn slow_down(&mut self, host: HostId) {
        self.hosts[host].slowness = ms(10);
    }
}
