//! Choosing a new client's addresses.

use std::collections::HashSet;
use std::iter::successors;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pqwg_config::words::join;
use pqwg_proto::IpNet;

use super::{is_edge, is_host};
use crate::Result;

/// An address of each family in which the server has a subnet: the lowest that nobody has had, or
/// else the one that was retired first.
pub(super) fn next(
    server: &[IpNet],
    mut taken: Vec<IpNet>,
    retired: &[IpAddr],
) -> Result<Vec<IpNet>> {
    taken.extend(server.iter().map(|address| IpNet::from(address.addr())));
    let occupied: HashSet<_> = taken.iter().copied().collect();
    taken.extend(retired.iter().copied().map(IpNet::from));
    taken.sort_unstable();

    let mut free = Vec::new();
    for v4 in [true, false] {
        let subnets = server.iter().filter(|net| net.addr().is_ipv4() == v4 && !is_host(net));
        if subnets.clone().next().is_some() {
            let fresh = subnets.clone().find_map(|subnet| lowest_free(subnet.trunc(), &taken));
            let is_free =
                |&address: &IpAddr| subnets.clone().any(|it| is_free(it, address, &occupied));
            let address = fresh.or_else(|| retired.iter().copied().find(is_free));
            let Some(address) = address else {
                let full = join(subnets.map(IpNet::trunc), " and ");
                refuse!(
                    "no address is free in {full}; widen the server's Address, or give --address"
                )
            };
            free.push(IpNet::from(address));
        }
    }
    if free.is_empty() {
        refuse!("the server's Address names no subnet to take an address from; give --address");
    }
    Ok(free)
}

/// `taken` is sorted. A route to the whole subnet or more takes nothing: a longer prefix wins over it.
fn lowest_free(subnet: IpNet, taken: &[IpNet]) -> Option<IpAddr> {
    let edge = u128::from(is_edge(&subnet, subnet.network()));
    let mut next = number(subnet.network()) + edge;
    for prefix in taken.iter().filter(|&prefix| subnet.contains(prefix) && *prefix != subnet) {
        if number(prefix.network()) <= next {
            next = next.max(number(prefix.broadcast()).checked_add(1)?);
        }
    }
    if next > number(subnet.broadcast()) - edge {
        return None;
    }
    Some(match subnet {
        IpNet::V4(_) => Ipv4Addr::from_bits(next.try_into().ok()?).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(next).into(),
    })
}

fn is_free(subnet: &IpNet, address: IpAddr, occupied: &HashSet<IpNet>) -> bool {
    let mut around = successors(Some(IpNet::from(address)), IpNet::supernet)
        .take_while(|prefix| prefix.prefix_len() > subnet.prefix_len());
    subnet.contains(&address)
        && !is_edge(subnet, address)
        && !around.any(|it| occupied.contains(&it))
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free(server: &str, routed: &str) -> String {
        free_beside(server, routed, "")
    }

    fn free_beside(server: &str, routed: &str, retired: &str) -> String {
        let retired: Vec<_> = retired.split_whitespace().map(|it| it.parse().unwrap()).collect();
        let parse = |text: &str| -> Vec<IpNet> {
            text.split_whitespace().map(|prefix| prefix.parse().unwrap()).collect()
        };
        next(&parse(server), parse(routed), &retired)
            .map_or_else(|error| error.to_string(), |free| join(free, " "))
    }

    #[test]
    fn the_lowest_gap_is_filled_in_each_family() {
        assert_eq!(free("10.7.0.1/24 fd00::1/64", ""), "10.7.0.2/32 fd00::2/128");
        assert_eq!(free("10.7.0.1/24", "10.7.0.4/32 10.7.0.2/32"), "10.7.0.3/32");
        assert_eq!(free("10.7.0.254/24", ""), "10.7.0.1/32");
    }

    #[test]
    fn a_retired_address_waits_until_no_fresh_one_is_left() {
        assert_eq!(free_beside("10.7.0.1/24", "", "10.7.0.3 10.7.0.2"), "10.7.0.4/32");
        let retired = "10.9.0.2 10.7.0.7 10.7.0.5 10.7.0.4 10.7.0.3 10.7.0.2";
        assert_eq!(free_beside("10.7.0.1/29", "10.7.0.4/31 10.7.0.6/32", retired), "10.7.0.3/32");
    }

    #[test]
    fn routed_blocks_are_skipped_but_covering_routes_are_not() {
        assert_eq!(free("10.7.0.1/24", "10.7.0.0/25 10.7.0.9/32"), "10.7.0.128/32");
        assert_eq!(free("fd00::1/48", "fd00::/64"), "fd00:0:0:1::/128");
        assert_eq!(free("10.7.0.1/24", "0.0.0.0/0 10.7.0.0/24"), "10.7.0.2/32");
    }

    #[test]
    fn a_full_subnet_gives_way_to_the_next_or_is_named() {
        assert_eq!(free("10.7.0.1/30 10.8.0.1/24", "10.7.0.2/32"), "10.8.0.2/32");
        assert_eq!(free("10.7.0.0/31", ""), "10.7.0.1/32");
        assert!(
            free("10.7.0.1/30", "10.7.0.2/32").starts_with("no address is free in 10.7.0.0/30")
        );
        assert!(free("::1/0", "::/1 8000::/1").starts_with("no address is free"));
        assert!(free("10.7.0.1/32", "").contains("no subnet"));
    }
}
