//! Exported keys: rules X1 to X5.

use std::time::Duration;

use fastrand::Rng;
use pqwg_proto::{PresharedKey, RekeyAfter};

use super::default_suite;
use super::simulation::run_seeds;
use crate::checker::Checker;
use crate::{Event, HostId, Network, Quality, ms, secs};

/// Two hosts that export, and every key that each has published, with its time.
struct Pair {
    net: Network,
    checker: Checker,
    keys: [Vec<(Duration, PresharedKey)>; 2],
    leader: HostId,
}

impl Pair {
    /// Only the hosts in `callers` know where the other is.
    fn new(seed: u64, callers: &[HostId]) -> Self {
        let mut net = Network::new(seed, 2);
        net.connect(0, 1, default_suite());
        for host in [0, 1] {
            let config = net.hosts[host].peers.get_mut(&(1 - host)).unwrap();
            config.endpoint.take_if(|_| !callers.contains(&host));
            config.settings.exports = true;
            config.settings.rekey_after = RekeyAfter::from_secs(30).unwrap();
            net.restart(host);
        }
        let id =
            |host: HostId| *net.hosts[host].public_key(default_suite()).fingerprint().as_bytes();
        let leader = usize::from(id(1) < id(0));
        Self { net, checker: Checker::default(), keys: Default::default(), leader }
    }

    fn run(&mut self, duration: Duration) {
        let end = self.net.time + duration;
        self.check();
        while self.net.step(end) {
            self.check();
        }
    }

    fn check(&mut self) {
        for (time, host, event) in &self.net.log {
            let Event::Exported(key) = event else { continue };
            let follower_has_it = self.keys[1 - host].iter().any(|(_, other)| other == key);
            assert!(*host != self.leader || follower_has_it, "export: the leader went first");
            assert!(self.last(*host) != Some(key), "export: one key twice in a row");
            self.keys[*host].push((*time, key.clone()));
        }
        self.checker.check(&mut self.net);
    }

    fn last(&self, host: HostId) -> Option<&PresharedKey> {
        self.keys[host].last().map(|(_, key)| key)
    }

    fn restart(&mut self, host: HostId, is_clean: bool) {
        if is_clean {
            self.net.stop(host);
            self.check();
        }
        self.checker.revoke(host, 1 - host);
        // Timestamps are coarse, and a new life's must be above the last one's.
        self.net.hosts[host].epoch += secs(1);
        self.net.restart(host);
    }

    /// Runs until the leader's last key is the follower's too, which must not take long.
    #[track_caller]
    fn settle(&mut self) {
        for _ in 0..100 {
            if self.last(0).is_some() && self.last(0) == self.last(1) {
                return;
            }
            self.run(ms(1));
        }
        panic!("export: the ends hold different keys");
    }
}

/// Mishaps, and then a mended network on which every key must come at both ends within a round trip.
fn simulate_exports(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut pair = Pair::new(seed, rng.choice([&[0][..], &[1], &[0, 1], &[0, 1]]).unwrap());
    for _ in 0..25 {
        let host = rng.usize(..2);
        match rng.u8(..8) {
            0 | 1 => {
                pair.net.path = Quality {
                    latency: ms(rng.choice([0, 10, 250]).unwrap()),
                    jitter: ms(rng.choice([0, 0, 100, 3000]).unwrap()),
                    loss: rng.choice([0.0, 0.2, 0.5, 1.0]).unwrap(),
                    duplication: 0.2,
                    ..Quality::default()
                };
            }
            2 => pair.restart(host, rng.bool()),
            3 => [0, 1].into_iter().for_each(|host| pair.restart(host, false)),
            4 => pair.net.hosts[host].slowness = ms(rng.choice([0, 5, 1000]).unwrap()),
            _ => {}
        }
        pair.run(ms(rng.choice([0, 15, 300, 2000, 11_000, 31_000, 100_000]).unwrap()));
    }

    pair.net.path = Quality { latency: ms(20), ..Quality::default() };
    pair.net.hosts.iter_mut().for_each(|host| host.slowness = Duration::ZERO);
    pair.run(secs(50));
    pair.settle();
    pair.keys.iter_mut().for_each(|keys| drop(keys.drain(..keys.len() - 1)));
    pair.run(secs(130));
    pair.settle();
    let [ours, theirs] = pair.keys.each_ref().map(|keys| &keys[1..]);
    assert!(ours.len() >= 3 && ours.len() == theirs.len(), "export: too few keys, or odd ones");
    for ((our_time, our_key), (their_time, their_key)) in ours.iter().zip(theirs) {
        assert!(our_key == their_key && our_time.abs_diff(*their_time) <= ms(40), "export: apart");
    }
}

#[test]
fn invariants_of_exported_keys_hold_through_random_mishaps() {
    run_seeds(simulate_exports);
}

#[test]
fn crossed_handshakes_end_in_one_key_without_any_traffic() {
    let mut pair = Pair::new(1, &[0, 1]);
    pair.run(ms(100));
    assert_eq!([0, 1].map(|host| pair.net.info(host, 1 - host).handshakes), [2, 2]);
    assert!(pair.last(0).is_some() && pair.last(0) == pair.last(1));
}

#[test]
fn nothing_is_published_until_both_ends_want_it() {
    for host in [0, 1] {
        let mut pair = Pair::new(1, &[0, 1]);
        pair.net.configure(host, 1 - host, |settings| settings.exports = false);
        pair.run(secs(100));
        assert_eq!(pair.keys, [[], []]);
        pair.net.configure(host, 1 - host, |settings| settings.exports = true);
        pair.run(ms(100));
        assert!(pair.last(0).is_some() && pair.last(0) == pair.last(1));
    }
}

#[test]
fn an_end_that_cannot_call_has_a_new_key_within_twenty_seconds_of_a_crash() {
    for (caller, crash_at) in [(0, 1), (0, 5), (1, 1), (1, 5)] {
        let mut pair = Pair::new(1, &[caller]);
        pair.run(secs(crash_at));
        pair.restart(1 - caller, false);
        pair.run(secs(20));
        assert!(pair.keys[0].len() == 2 && pair.last(0) == pair.last(1), "{caller} {crash_at}");
    }
}
