//! More traffic than a link carries, and the invariants of the fair queue: order, bounds and fairness.

use std::num::NonZeroU64;
use std::time::Duration;

use fastrand::Rng;
use pqwg_proto::{DropReason, Protocol, Suite};

use crate::{Event, Host, HostId, Network, Uplink, ms, secs};

/// What a datagram adds to its packet on the link, over IPv4.
const OVERHEAD: u64 = 32 + 42;

/// A sender that keeps its rate, whatever becomes of its packets.
pub struct Stream {
    from: HostId,
    to: HostId,
    len: u16,
    bits_per_second: u64,
    /// Whether its packets can carry a congestion mark.
    pub has_ecn: bool,
    /// Packets sent.
    pub sent: u64,
    /// When each packet arrived, and how long it had taken.
    pub arrivals: Vec<(Duration, Duration)>,
    /// Packets that arrived with the mark.
    pub marked: u64,
    next_number: u64,
}

impl Stream {
    /// UDP packets of `len` bytes, from 48.
    pub fn new(from: HostId, to: HostId, len: u16, bits_per_second: u64) -> Self {
        let (has_ecn, sent, arrivals, marked, next_number) = Default::default();
        Self { from, to, len, bits_per_second, has_ecn, sent, arrivals, marked, next_number }
    }

    /// The bits a second that arrived in a span of time, with `overhead` bytes more for each packet.
    pub fn rate(&self, span: &std::ops::Range<Duration>, overhead: u64) -> f64 {
        let count = self.arrivals.iter().filter(|(at, _)| span.contains(at)).count() as u64;
        (count * (u64::from(self.len) + overhead) * 8) as f64
            / (span.end - span.start).as_secs_f64()
    }

    /// The longest that a packet took. For ever, if one was lost.
    pub fn longest_delay(&self) -> Duration {
        let is_whole = self.arrivals.len() as u64 == self.sent;
        self.arrivals.iter().map(|it| it.1).max().filter(|_| is_whole).unwrap_or(Duration::MAX)
    }

    fn packet(&mut self, port: u16, now: Duration) -> Vec<u8> {
        let mut packet =
            crate::packet(Host::tunnel_address(self.from), Host::tunnel_address(self.to), 0);
        packet.resize(self.len.into(), 0);
        (packet[1], packet[9]) = (2 * u8::from(self.has_ecn), 17);
        packet[2..4].copy_from_slice(&self.len.to_be_bytes());
        packet[20..24].copy_from_slice([port.to_be_bytes(); 2].as_flattened());
        packet[28..36].copy_from_slice(&self.sent.to_be_bytes());
        packet[36..44].copy_from_slice(&(now.as_nanos() as u64).to_be_bytes());
        self.sent += 1;
        packet
    }

    fn arrive(&mut self, now: Duration, packet: &[u8]) {
        let [number, sent_at] =
            [28, 36].map(|at| u64::from_be_bytes(*packet[at..].first_chunk().unwrap()));
        assert!(number >= self.next_number, "order: a packet overtook another of its flow");
        self.next_number = number + 1;
        self.marked += u64::from(packet[1] == 3);
        self.arrivals.push((now, now - Duration::from_nanos(sent_at)));
    }
}

impl Network {
    /// Host 0 and its peers, with sessions whose paths are known to carry full packets.
    pub fn star(seed: u64, peers: usize) -> Self {
        let mut net = Self::new(seed, 1 + peers);
        for peer in 1..=peers {
            net.connect(0, peer, Protocol::PostQuantum(Suite::default()));
            for (from, to) in [(0, peer), (peer, 0), (0, peer)] {
                net.send_sized(from, to, 1420);
                net.run(secs(1));
            }
        }
        net
    }

    /// Runs the streams for a time, and then until no packet waits. Checks order and bounds.
    pub fn carry(&mut self, streams: &mut [Stream], duration: Duration) {
        self.log.clear();
        let start = self.time;
        while self.time < start + duration {
            let elapsed = (self.time - start).as_millis() as u64;
            for (stream, port) in streams.iter_mut().zip(0..) {
                while stream.sent * u64::from(stream.len) * 8000 <= elapsed * stream.bits_per_second
                {
                    let packet = stream.packet(port, self.time);
                    self.offer(stream.from, &packet);
                }
            }
            self.run(ms(1));
            self.note_arrivals(streams);
        }
        self.run(secs(5));
        self.note_arrivals(streams);
        for host in &self.hosts {
            let left = (host.device.occupancy().queued_bytes, host.device.data_plane().deadline());
            assert_eq!(left, (0, None), "silence: a queue is left");
        }
        let dropped = |host| {
            [DropReason::QueueDelay, DropReason::QueueOverflow, DropReason::RelayBusy]
                .map(|it| self.drops(host, it))
        };
        let lost = streams.iter().map(|it| it.sent - it.arrivals.len() as u64).sum::<u64>();
        let counted: u64 = (0..self.hosts.len()).flat_map(dropped).sum();
        assert_eq!(lost, counted, "count: a packet was lost without its reason");
    }

    fn note_arrivals(&mut self, streams: &mut [Stream]) {
        for (time, _, event) in self.log.drain(..) {
            match event {
                Event::Delivered(packet) => streams
                    [usize::from(u16::from_be_bytes([packet[20], packet[21]]))]
                .arrive(time, &packet),
                Event::Established | Event::PathChanged => {
                    panic!("a queue was taken for a dead path")
                }
                _ => {}
            }
        }
        let most = self.hosts.iter().map(|host| host.device.occupancy().queued_bytes).max();
        assert!(most <= Some(3 << 20), "bounds: {most:?} bytes are queued");
    }
}

/// Floods some peers over one slow link, and pings all of them and one more. Panics if an invariant breaks.
/// Returns the packets that were dropped for lack of memory.
pub fn simulate_load(seed: u64) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let (busy, link) = (rng.usize(1..=3), rng.u64(3..=6) * 1_000_000);
    let mut net = Network::star(seed, busy + 1);
    net.hosts[0].uplink = Some(Uplink::new(link));
    // The interface's limit stands in for the link, as when that lies one router away.
    if rng.u8(..4) == 0 {
        net.hosts[0].uplink = None;
        net.hosts[0].device.data_plane().set_rate_limit(NonZeroU64::new(link));
    }
    let limit = NonZeroU64::new(link / 5).filter(|_| busy > 1 && rng.bool());
    net.configure(0, 1, |settings| settings.rate_limit = limit);

    let mut floods = Vec::new();
    for peer in 1..=busy {
        let (flows, load) =
            (rng.choice([1, 2, 16]).unwrap(), rng.choice([2, 2, 2, 2, 2, 10]).unwrap() * link);
        for _ in 0..flows {
            let stream = Stream::new(0, peer, rng.u16(900..=1420), load / flows);
            floods.push(Stream { has_ecn: rng.bool(), ..stream });
        }
    }
    let pings = (1..=busy + 1).map(|peer| Stream::new(0, peer, 84, 5000));
    let (count, span) = (floods.len(), net.time + ms(100)..net.time + ms(1100));
    let mut streams: Vec<_> = floods.into_iter().chain(pings).collect();
    net.carry(&mut streams, ms(1100));

    let (floods, pings) = streams.split_at(count);
    let rate = |peer, overhead| -> f64 {
        streams.iter().filter(|it| it.to == peer).map(|it| it.rate(&span, overhead)).sum()
    };
    let is_near = |rate: f64, wanted: f64, share: f64| (rate / wanted - 1.0).abs() <= share;
    let all: f64 = (1..=busy + 1).map(|peer| rate(peer, OVERHEAD)).sum();
    assert!(is_near(all, link as f64, 0.05), "the link carried {all} of {link}");
    let limited = limit.map(|limit| (rate(1, 0), limit.get() as f64));
    assert!(limited.is_none_or(|(rate, limit)| is_near(rate, limit, 0.05)), "limit: {limited:?}");
    let shares: Vec<_> =
        (1 + limited.iter().len()..=busy).map(|peer| rate(peer, OVERHEAD)).collect();
    let mean = shares.iter().sum::<f64>() / shares.len() as f64;
    assert!(shares.iter().all(|&share| is_near(share, mean, 0.05)), "fairness: {shares:?}");
    assert!(floods.iter().all(|flood| flood.rate(&span, 0) > 0.0), "fairness: a flow starved");
    for (peer, ping) in (1..).zip(pings) {
        let delay = ping.longest_delay() - net.path.latency;
        // A busy peer's ping waits for that peer's turn, and at first for those of its new flows.
        let most = if peer > busy { ms(40) } else { ms(500) };
        assert!(delay <= most, "delay: a ping to host {peer} waited {delay:?}");
    }
    net.drops(0, DropReason::QueueOverflow)
}
