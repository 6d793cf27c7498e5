//! Rule P4: which accepted connections may stay. No I/O.
//!
//! A newcomer is never refused: an older connection makes way. So holding connections open keeps
//! nobody out, even where all come from one web server's address.

use std::collections::HashMap;
use std::net::IpAddr;

use pqwg_proto::WebSocketId;
use pqwg_shares::{Shares, party};

const MAX_STRANGERS: usize = 256;
const MAX_STRANGERS_PER_SOURCE: usize = 64;
const MAX_PER_PEER: usize = 4;

/// Its lists are oldest first.
#[derive(Default)]
pub(super) struct Admission {
    /// Each with its source, and its number in the order of arrival.
    strangers: Vec<(WebSocketId, IpAddr, u64)>,
    shares: Shares<IpAddr>,
    arrivals: u64,
    /// By each peer's lane.
    peers: HashMap<usize, Vec<WebSocketId>>,
}

impl Admission {
    /// Counts a connection that has proved nothing, or counts it anew. Returns one that must go.
    pub(super) fn admit(&mut self, id: WebSocketId, address: IpAddr) -> Option<WebSocketId> {
        self.forget(id, None);
        self.arrivals += 1;
        self.strangers.push((id, party(address), self.arrivals));
        self.shares.insert(party(address), self.arrivals);
        let is_full = self.shares.largest_len() > MAX_STRANGERS_PER_SOURCE
            || self.strangers.len() > MAX_STRANGERS;
        let oldest = self.shares.oldest_of_largest().filter(|_| is_full)?;
        let &(id, ..) = self.strangers.iter().find(|&&(.., number)| number == oldest)?;
        self.forget(id, None);
        Some(id)
    }

    /// Counts a connection as a peer's. Returns one that must go.
    pub(super) fn authenticate(&mut self, id: WebSocketId, lane: usize) -> Option<WebSocketId> {
        self.forget(id, None);
        let connections = self.peers.entry(lane).or_default();
        connections.push(id);
        (connections.len() > MAX_PER_PEER).then(|| connections.remove(0))
    }

    pub(super) fn forget(&mut self, id: WebSocketId, lane: Option<usize>) {
        let Some(lane) = lane else {
            let gone = self.strangers.extract_if(.., |(other, ..)| *other == id);
            return gone.for_each(|(_, source, number)| self.shares.remove(source, number));
        };
        let connections = self.peers.entry(lane).or_default();
        connections.retain(|&other| other != id);
        if connections.is_empty() {
            self.peers.remove(&lane);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(admission: &mut Admission, id: u64, address: &str) -> Option<u64> {
        admission.admit(WebSocketId(id), address.parse().unwrap()).map(|id| id.0)
    }

    #[test]
    fn a_source_pushes_out_only_its_own_oldest() {
        let mut admission = Admission::default();
        admit(&mut admission, 0, "192.0.2.1");
        let gone = (1..=67).filter_map(|id| admit(&mut admission, id, &format!("2001:db8::{id}")));
        assert_eq!(Vec::from_iter(gone), [1, 2, 3]);
    }

    #[test]
    fn when_all_places_are_taken_the_source_with_the_most_gives_way() {
        let mut admission = Admission::default();
        for id in 0..256 {
            assert_eq!(admit(&mut admission, id, &format!("192.0.2.{}", id.min(254))), None);
        }
        assert_eq!(admit(&mut admission, 256, "198.51.100.1"), Some(254));
        assert_eq!(admit(&mut admission, 257, "198.51.100.2"), Some(0));
    }

    #[test]
    fn peers_take_no_place_from_strangers_and_have_four_each() {
        let mut admission = Admission::default();
        for id in 0..1000 {
            assert_eq!(admit(&mut admission, id, "127.0.0.1"), None);
            assert_eq!(admission.authenticate(WebSocketId(id), id as usize / 4), None);
        }
        assert_eq!(admission.authenticate(WebSocketId(1000), 1), Some(WebSocketId(4)));
        (0..4).for_each(|id| admission.forget(WebSocketId(id), Some(0)));
        assert_eq!(admission.peers.len(), 249);
    }
}
