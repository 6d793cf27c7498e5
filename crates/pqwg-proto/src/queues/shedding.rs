//! What to drop unopened when more arrives than we can open.
//!
//! A full socket drops whatever comes next, whoever sent it. Dropping costs far less than opening,
//! so we keep the socket from filling, at the cost of the sources that send the most.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;

use crate::wire::Datagram;

const BUCKETS: usize = 1024;

/// What opening a datagram costs beside its bytes.
const OVERHEAD: u64 = 512;

/// The load is halved whenever this much has come, so that it follows the present.
const MEMORY: u64 = 4 << 20;

/// The recent load of each source on one socket. Sources are not yet authentic, so all that a forger
/// gains is that the datagrams of its victim are dropped while the socket overflows.
#[derive(Debug)]
pub struct Shedding {
    loads: Vec<u64>,
    total: u64,
    sources: u64,
    hasher: RandomState,
}

impl Default for Shedding {
    fn default() -> Self {
        Self { loads: vec![0; BUCKETS], total: 0, sources: 0, hasher: RandomState::new() }
    }
}

impl Shedding {
    /// Whether to drop `count` datagrams that came together. Ask only while the socket is filling up.
    /// It holds for the data of each source that sends at least the mean, and for no handshake.
    pub fn sheds(&mut self, from: SocketAddr, datagrams: &[u8], count: usize) -> bool {
        if !Datagram::is_transport(datagrams) {
            return false;
        }
        if self.total > MEMORY {
            self.loads.iter_mut().for_each(|load| *load /= 2);
            self.total = self.loads.iter().sum();
            self.sources = self.loads.iter().filter(|&&load| load > 0).count() as u64;
        }
        let cost = datagrams.len() as u64 + OVERHEAD * count as u64;
        let load = &mut self.loads[self.hasher.hash_one(from) as usize % BUCKETS];
        self.sources += u64::from(*load == 0);
        (*load, self.total) = (*load + cost, self.total + cost);
        *load * self.sources >= self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_shed_but_neither_its_handshakes_nor_the_light_sources_beside_it() {
        let (mut shedding, source) = (Shedding::default(), |port| ([192, 0, 2, 1], port).into());
        let datagram = |kind| [&[kind, 0, 0, 0][..], &[0; 144]].concat();
        let mut spared = [true; 20];
        for number in 0..100_000 {
            assert!(shedding.sheds(source(1000), &datagram(4), 1));
            if number % 100 == 99 {
                let light = number / 100 % 20;
                spared[light] &= !shedding.sheds(source(light as u16), &datagram(4), 1);
            }
        }
        // One in 1,024 shares the flood's bucket.
        assert!(spared.iter().filter(|&&it| it).count() >= 16, "{spared:?}");
        assert!(!shedding.sheds(source(1000), &datagram(1), 1));
    }
}
