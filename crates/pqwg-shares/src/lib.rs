//! Who holds how much of a bounded table, so that a flood pushes out only its own entries.
//!
//! This crate serves the others of pqwg, and may change in any release.
#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

/// Who counts as the holder of a source address. One machine may have a whole IPv6 /64.
pub fn party(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// The entries of each holder. An entry is a number that rises with its time of arrival.
pub struct Shares<Holder> {
    entries: BTreeMap<Holder, BTreeSet<u64>>,
    /// The size of each share, and its oldest entry.
    by_size: BTreeSet<(usize, Reverse<u64>)>,
}

impl<Holder> Default for Shares<Holder> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), by_size: BTreeSet::new() }
    }
}

impl<Holder: Copy + Ord> Shares<Holder> {
    /// Counts an entry.
    pub fn insert(&mut self, holder: Holder, entry: u64) {
        self.edit(holder, |share| share.insert(entry));
    }

    /// Counts an entry no more.
    pub fn remove(&mut self, holder: Holder, entry: u64) {
        self.edit(holder, |share| share.remove(&entry));
    }

    /// How many entries a holder has.
    pub fn len_of(&self, holder: Holder) -> usize {
        self.entries.get(&holder).map_or(0, BTreeSet::len)
    }

    /// A holder's first entry.
    pub fn oldest_of(&self, holder: Holder) -> Option<u64> {
        self.entries.get(&holder)?.first().copied()
    }

    /// A holder's entries, oldest first.
    pub fn all_of(&self, holder: Holder) -> impl Iterator<Item = u64> {
        self.entries.get(&holder).into_iter().flatten().copied()
    }

    /// How many entries the largest share has.
    pub fn largest_len(&self) -> usize {
        self.by_size.last().map_or(0, |&(len, _)| len)
    }

    /// The entry to evict. Among equal shares it is the oldest of all.
    pub fn oldest_of_largest(&self) -> Option<u64> {
        self.by_size.last().map(|&(_, Reverse(entry))| entry)
    }

    fn edit(&mut self, holder: Holder, edit: impl FnOnce(&mut BTreeSet<u64>) -> bool) {
        let rank = |share: &BTreeSet<u64>| Some((share.len(), Reverse(*share.first()?)));
        let share = self.entries.entry(holder).or_default();
        rank(share).inspect(|rank| _ = self.by_size.remove(rank));
        edit(share);
        match rank(share) {
            Some(rank) => _ = self.by_size.insert(rank),
            None => _ = self.entries.remove(&holder),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_share_gives_way_and_among_equals_the_oldest_entry() {
        let (mut shares, holders) = (Shares::default(), b"abxxxb");
        holders.iter().zip(0..).for_each(|(holder, entry)| shares.insert(holder, entry));
        assert_eq!(shares.largest_len(), 3);
        let evict =
            || shares.oldest_of_largest().inspect(|&it| shares.remove(&holders[it as usize], it));
        assert_eq!(Vec::from_iter(std::iter::from_fn(evict)), [2, 1, 3, 0, 4, 5]);
        assert!(shares.entries.is_empty());
    }

    #[test]
    fn a_party_is_an_ipv6_network_or_one_ipv4_address_however_that_is_written() {
        let party = |text: &str| party(text.parse().unwrap()).to_string();
        let parties = ["2001:db8:0:1:2:3:4:5", "192.0.2.1", "::ffff:192.0.2.2"].map(party);
        assert_eq!(parties, ["2001:db8:0:1::", "192.0.2.1", "192.0.2.2"]);
    }
}
