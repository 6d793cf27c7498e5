//! The addresses that the rule `internet` stands for.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

pub(super) const FAMILIES: [IpNet; 2] = [v4(0, 0, 0), v6(0, 0)];

/// Private, loopback, link-local, multicast and reserved addresses. `::/8` also has the forms that
/// embed an IPv4 address, which could be a private one.
const NOT_PUBLIC: [IpNet; 10] = [
    v4(0, 0, 8),
    v4(10, 0, 8),
    v4(100, 64, 10),
    v4(127, 0, 8),
    v4(169, 254, 16),
    v4(172, 16, 12),
    v4(192, 168, 16),
    v4(224, 0, 3),
    v6(0, 8),
    v6(0xfc00, 6),
];

const fn v4(first: u8, second: u8, length: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(first, second, 0, 0), length))
}

const fn v6(first: u16, length: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(first, 0, 0, 0, 0, 0, 0, 0), length))
}

/// Whether all of `prefix` is public.
pub(super) fn holds(prefix: IpNet) -> bool {
    !NOT_PUBLIC.iter().any(|range| range.contains(&prefix) || prefix.contains(range))
}

/// The public parts of `prefix`.
pub(super) fn within(prefix: IpNet) -> Vec<IpNet> {
    if holds(prefix) {
        vec![prefix]
    } else if NOT_PUBLIC.iter().any(|range| range.contains(&prefix)) {
        Vec::new()
    } else {
        prefix.subnets(prefix.prefix_len() + 1).into_iter().flatten().flat_map(within).collect()
    }
}
