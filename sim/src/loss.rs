//! How long a handshake takes on a lossy path.

use std::time::Duration;

use pqwg_proto::Protocol;

use crate::{Event, Network, Quality, secs};

/// Times to connect, from the first packet until the initiator has a session to send it on.
pub struct Times(Vec<Duration>);

/// Two cores that connect again and again.
pub struct Model(Network);

impl Model {
    /// Makes the keys, which for McEliece takes a while.
    pub fn new(protocol: Protocol) -> Self {
        Self(Network::pair(protocol))
    }

    /// Connects `trials` times. Each datagram, in either direction, is lost with the chance `loss`.
    pub fn measure(&mut self, round_trip: Duration, loss: f64, trials: usize) -> Times {
        let mut times: Vec<_> = (0..trials)
            .map(|_| self.connect(Quality { latency: round_trip / 2, loss, ..Quality::default() }))
            .collect();
        times.sort();
        Times(times)
    }

    fn connect(&mut self, path: Quality) -> Duration {
        let net = &mut self.0;
        let start = net.time;
        net.path = path;
        net.send(0, 1);
        let connected = |(_, host, event): (_, _, Event)| host == 0 && event == Event::Established;
        let mut given_up_by = start + secs(100);
        while !net.log.drain(..).any(connected) {
            if !net.step(given_up_by) {
                // The initiator has given up, and the next packet makes it start again.
                assert!(net.time < start + secs(3600), "no connection");
                net.send(0, 1);
                given_up_by += secs(100);
            }
        }
        let time = net.time - start;

        // Both ends sleep until every session has expired, and any parting hello is given up.
        net.path.loss = 1.0;
        net.run(path.latency);
        for _ in 0..2 {
            net.time += secs(200);
            net.run(Duration::ZERO);
        }
        assert!(net.hosts.iter().all(|host| host.device.deadline().is_none()));
        net.log.clear();
        time
    }
}

impl Times {
    /// The least time within which `percent` of the trials connected.
    pub fn percentile(&self, percent: usize) -> Duration {
        self.0[(self.0.len() * percent).div_ceil(100) - 1]
    }
}
