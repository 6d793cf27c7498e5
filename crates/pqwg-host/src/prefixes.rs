//! Sets of prefixes, and which addresses are private.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

pub(crate) const fn v4(first: u8, second: u8, length: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(first, second, 0, 0), length))
}

pub(crate) const fn v6(first: u16, length: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(first, 0, 0, 0, 0, 0, 0, 0), length))
}

pub(crate) const EVERYTHING: [IpNet; 2] = [v4(0, 0, 0), v6(0, 0)];

/// The ranges from which a site numbers its own networks.
pub(crate) const SITES: [IpNet; 5] =
    [v4(10, 0, 8), v4(100, 64, 10), v4(172, 16, 12), v4(192, 168, 16), v6(0xfc00, 7)];

/// Link-local, multicast and broadcast addresses.
pub(crate) const ON_EVERY_LINK: [IpNet; 5] = [
    v4(169, 254, 16),
    v4(224, 0, 4),
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::BROADCAST, 32)),
    v6(0xfe80, 10),
    v6(0xff00, 8),
];

pub(crate) fn is_private(prefix: IpNet) -> bool {
    SITES.iter().chain(&ON_EVERY_LINK).any(|range| range.contains(&prefix))
}

pub(crate) fn is_ipv6(prefix: &IpNet) -> bool {
    prefix.addr().is_ipv6()
}

/// Sorted, so that a prefix is followed by those within it. They may overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prefixes(Vec<IpNet>);

impl FromIterator<IpNet> for Prefixes {
    fn from_iter<I: IntoIterator<Item = IpNet>>(prefixes: I) -> Self {
        let mut prefixes: Vec<_> = prefixes.into_iter().map(|prefix| prefix.trunc()).collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        Self(prefixes)
    }
}

impl Prefixes {
    pub(crate) fn iter(&self) -> impl Iterator<Item = IpNet> + Clone {
        self.0.iter().copied()
    }

    pub(crate) fn has(&self, prefix: IpNet) -> bool {
        self.0.binary_search(&prefix).is_ok()
    }

    /// The longest of them that holds all of `prefix`.
    pub(crate) fn around(&self, prefix: IpNet) -> Option<IpNet> {
        std::iter::successors(Some(prefix.trunc()), IpNet::supernet).find(|&wider| self.has(wider))
    }

    pub(crate) fn covers(&self, address: IpAddr) -> bool {
        self.around(address.into()).is_some()
    }

    /// Those that lie in `prefix`, itself included.
    pub(crate) fn within(&self, prefix: IpNet) -> &[IpNet] {
        let rest = &self.0[self.0.partition_point(|&other| other < prefix)..];
        &rest[..rest.partition_point(|other| prefix.contains(other))]
    }

    /// Those that lie in no other.
    pub(crate) fn outermost(&self) -> impl Iterator<Item = IpNet> {
        let mut last: Option<IpNet> = None;
        self.iter().filter(move |prefix| {
            let is_outermost = last.is_none_or(|last| !last.contains(prefix));
            last = if is_outermost { Some(*prefix) } else { last };
            is_outermost
        })
    }

    /// What is left of `prefix` without those that lie in it.
    pub(crate) fn cut_from(&self, prefix: IpNet) -> Vec<IpNet> {
        match self.within(prefix) {
            [] => vec![prefix],
            [first, ..] if *first == prefix => Vec::new(),
            _ => (prefix.subnets(prefix.prefix_len() + 1).into_iter().flatten())
                .flat_map(|half| self.cut_from(half))
                .collect(),
        }
    }

    /// Whether they hold most of a family's internet, as "all but private ranges" does.
    pub(crate) fn is_full(&self, ipv6: bool) -> bool {
        let internet = if ipv6 { v6(0x2000, 3) } else { EVERYTHING[0] };
        let share = |prefix: IpNet| match prefix.prefix_len().checked_sub(internet.prefix_len()) {
            Some(bits) if internet.contains(&prefix) => 0.5_f64.powi(bits.into()),
            _ => f64::from(u8::from(prefix.contains(&internet))),
        };
        self.outermost().map(share).sum::<f64>() > 0.5
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn net(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    pub(crate) fn nets(text: &str) -> Vec<IpNet> {
        text.split_whitespace().map(net).collect()
    }

    fn set(text: &str) -> Prefixes {
        nets(text).into_iter().collect()
    }

    #[test]
    fn prefixes_are_found_around_and_within_another() {
        let set = set("10.1.2.0/24 10.0.0.0/8 10.1.0.0/16 11.0.0.0/8 fd00::/8");
        assert_eq!(set.around(net("10.1.3.0/24")), Some(net("10.1.0.0/16")));
        assert_eq!(set.around(net("10.0.0.0/7")), None);
        assert_eq!(set.within(net("10.1.0.0/16")), nets("10.1.0.0/16 10.1.2.0/24"));
        assert_eq!(Vec::from_iter(set.outermost()), nets("10.0.0.0/8 11.0.0.0/8 fd00::/8"));
        assert_eq!(set.cut_from(net("10.1.0.0/22")), nets("10.1.0.0/23 10.1.3.0/24"));
    }

    #[test]
    fn a_tunnel_is_full_however_the_internet_is_spelled() {
        for text in ["0.0.0.0/0", "0.0.0.0/1 128.0.0.0/1", "0.0.0.0/5 64.0.0.0/2 128.0.0.0/2"] {
            assert!(set(text).is_full(false) && !set(text).is_full(true), "{text}");
        }
        assert!(set("::/0").is_full(true) && set("2000::/3").is_full(true));
        assert!(!set("10.0.0.0/8 0.0.0.0/2 0.0.0.0/3").is_full(false));
        assert!(!set("8000::/1 2001:db8::/32").is_full(true));
    }
}
