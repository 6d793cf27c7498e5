//! Joins the pieces of handshake messages. Hellos have one such table, and responses another.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use pqwg_shares::Shares;

use crate::paths::{Carrier, Way};
use crate::time::Moment;
use crate::wire::{Header, Index, Message, Piece};

pub(crate) const CAPACITY: usize = 2048;
const LIFETIME: Duration = Duration::from_secs(5);

/// Entries for one initiation, which is all that replays of one captured piece can take.
const MAX_SHARE: usize = 64;

/// Half of the table filling within this time is load. At a slower pace every entry lasts long
/// enough for the rest of its message, so a full table does no harm.
const FLOOD_TIME: Duration = Duration::from_millis(250);

type Key = ((Carrier, SocketAddr), Header);

#[derive(Default)]
pub(crate) struct Reassembly {
    partial: BTreeMap<Key, Partial>,
    /// With the time of the first piece.
    by_arrival: BTreeMap<u64, (Key, Moment)>,
    /// By the initiator's index.
    shares: Shares<Index>,
    arrivals: u64,
}

struct Partial {
    arrival: u64,
    /// One bit per piece.
    present: u32,
    body: Vec<u8>,
}

impl Reassembly {
    /// Rule 2: files a piece, and returns the body once it is whole.
    pub(crate) fn add(&mut self, now: Moment, from: Way, piece: &Piece) -> Option<Vec<u8>> {
        let layout = piece.header.layout;
        if layout.pieces() == 1 {
            return Some(piece.body().to_vec());
        }
        self.expire(now);
        let (key, sid_i) = (((from.carrier, from.remote), piece.header), sid_i(piece.header));
        if !self.partial.contains_key(&key) {
            self.make_room(sid_i);
        }
        let partial = self.partial.entry(key).or_insert_with(|| {
            self.arrivals += 1;
            self.by_arrival.insert(self.arrivals, (key, now));
            self.shares.insert(sid_i, self.arrivals);
            Partial { arrival: self.arrivals, present: 0, body: vec![0; layout.body_len()] }
        });
        partial.body[piece.number * layout.piece_capacity()..][..piece.body().len()]
            .copy_from_slice(piece.body());
        partial.present |= 1 << piece.number;
        if (partial.present.count_ones() as usize) < layout.pieces() {
            return None;
        }
        let arrival = partial.arrival;
        self.remove(arrival)
    }

    pub(crate) fn expire(&mut self, now: Moment) {
        while let Some((&arrival, &(_, first))) = self.by_arrival.first_key_value()
            && first + LIFETIME <= now
        {
            self.remove(arrival);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.by_arrival.first_key_value().map(|(_, &(_, first))| first + LIFETIME)
    }

    pub(crate) fn len(&self) -> usize {
        self.partial.len()
    }

    pub(crate) fn is_flooded(&self, now: Moment) -> bool {
        const HALF: usize = CAPACITY / 2;
        self.len() >= HALF
            && (self.by_arrival.range(self.arrivals + 1 - HALF as u64..).next())
                .is_some_and(|(_, &(_, first))| now < first + FLOOD_TIME)
    }

    fn make_room(&mut self, sid_i: Index) {
        let victim = if self.shares.len_of(sid_i) == MAX_SHARE {
            self.shares.oldest_of(sid_i)
        } else {
            self.shares.oldest_of_largest().filter(|_| self.len() == CAPACITY)
        };
        victim.and_then(|arrival| self.remove(arrival));
    }

    fn remove(&mut self, arrival: u64) -> Option<Vec<u8>> {
        let (key @ (_, header), _) = self.by_arrival.remove(&arrival)?;
        self.shares.remove(sid_i(header), arrival);
        self.partial.remove(&key).map(|partial| partial.body)
    }
}

fn sid_i(header: Header) -> Index {
    if header.layout.message == Message::Hello { header.sender } else { header.receiver }
}
