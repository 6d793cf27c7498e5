//! The routing table, as `netstat -nr` prints it. No system calls.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use crate::footprint::{Gateway, Item};
use crate::prefixes::{EVERYTHING, is_ipv6};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub(super) prefix: IpNet,
    /// As `route` takes it. A route straight onto a link has none.
    pub(super) gateway: Option<String>,
    pub(super) device: String,
    /// It rejects or discards what it gets.
    pub(super) is_dead_end: bool,
    /// It is only for sockets that are bound to its device.
    pub(super) is_scoped: bool,
}

/// Leaves out the routes that the kernel has cloned from others, which give way to any that is added.
pub(super) fn parse(netstat: &str) -> Vec<Route> {
    let mut ipv6 = false;
    let route = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        if let [heading] = words[..] {
            ipv6 = heading == "Internet6:";
        }
        let [destination, gateway, flags, ref rest @ ..] = words[..] else { return None };
        let prefix = match destination {
            "default" => EVERYTHING[usize::from(ipv6)],
            _ => prefix(destination, flags.contains('H'))?,
        };
        // Old versions print two counters before the device.
        let device = rest.iter().find(|word| word.parse::<u64>().is_err())?;
        (!flags.contains('W')).then(|| Route {
            prefix,
            gateway: (flags.contains('G') && address(gateway).is_some()).then(|| gateway.into()),
            device: (*device).into(),
            is_dead_end: flags.contains(['R', 'B']),
            is_scoped: flags.contains('I'),
        })
    };
    netstat.lines().filter_map(route).collect()
}

/// Reads an address that may have a zone.
pub(super) fn address(text: &str) -> Option<IpAddr> {
    text.split('%').next()?.parse().ok()
}

/// An IPv4 network is printed without its last zeros, and without the length of its old class.
fn prefix(text: &str, is_host: bool) -> Option<IpNet> {
    let (network, length) = match text.split_once('/') {
        Some((network, length)) => (network, Some(length.parse().ok()?)),
        None => (text, None),
    };
    if is_host || network.contains(':') {
        let address = address(network)?;
        return length.map_or(Some(address.into()), |length| IpNet::new(address, length).ok());
    }
    let mut octets = [0; 4];
    for (index, octet) in network.split('.').enumerate() {
        *octets.get_mut(index)? = octet.parse().ok()?;
    }
    let of_class = match octets[0] {
        ..128 => 8,
        128..192 => 16,
        _ => 24,
    };
    IpNet::new(Ipv4Addr::from(octets).into(), length.unwrap_or(of_class)).ok()
}

/// The default route of a family that leads into no tunnel.
pub(super) fn uplink(routes: &[Route], ipv6: bool) -> Option<&Route> {
    let defaults = routes.iter().filter(|route| {
        route.prefix.prefix_len() == 0
            && is_ipv6(&route.prefix) == ipv6
            && route.is_on_a_link()
            && (route.gateway.is_some() || !route.is_scoped)
    });
    defaults.min_by_key(|route| route.is_scoped)
}

impl Route {
    pub(super) fn is_on_a_link(&self) -> bool {
        !self.is_dead_end && !self.device.starts_with("utun")
    }

    pub(super) fn next_hop(&self) -> Option<Gateway> {
        let address = self.gateway.clone().filter(|_| !self.is_dead_end)?;
        Some(Gateway { address, device: self.device.clone() })
    }

    /// Whether it does what `item` asks, for an interface with this device.
    pub(super) fn is(&self, item: &Item, device: Option<&str>) -> bool {
        let leads_there = match item {
            Item::Route { .. } => Some(self.device.as_str()) == device,
            // The kernel finds the device from the gateway, and may find another than we did.
            Item::Bypass { gateway: Some(gateway), .. } => {
                !self.is_dead_end && self.gateway.as_ref() == Some(&gateway.address)
            }
            _ => self.is_dead_end,
        };
        leads_there && !self.is_scoped && destination(item) == Some(self.prefix)
    }
}

/// Where an item leads, if it is a route.
pub(super) fn destination(item: &Item) -> Option<IpNet> {
    match *item {
        Item::Route { prefix, .. } | Item::Unreachable { prefix, .. } => Some(prefix),
        Item::Bypass { endpoint, .. } => Some(endpoint.into()),
        _ => None,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::prefixes::tests::nets;

    /// A Mac on Wi-Fi, with a virtual machine's bridge and one of the system's own tunnels.
    pub(in crate::macos) const HOME: &str = "Routing tables

Internet:
Destination        Gateway            Flags               Netif Expire
default            link#21            UCSIg           bridge100      !
default            192.168.1.1        UGScg                 en0
127                127.0.0.1          UCS                   lo0
127.0.0.1          127.0.0.1          UH                    lo0
169.254            link#6             UCS                   en0      !
192.168.1          link#6             UCS                   en0      !
192.168.1.9        0:1:2:3:4:5        UHLWIi                en0   1170
224.0.0/4          link#6             UmCS                  en0      !

Internet6:
Destination        Gateway            Flags               Netif Expire
default            fe80::%utun0       UGcIg               utun0
default            fe80::1%en0        UGcg                  en0
::1                ::1                UHL                   lo0
fe80::%en0/64      link#6             UCI                   en0
";

    #[test]
    fn shortened_networks_are_read_whole_and_clones_are_left_out() {
        let more = "10.7/24 utun4 USc utun4\n2/7 127.0.0.1 UGRSc 0 0 lo0\n128.0/1 utun4 USc utun4";
        let routes = parse(&format!("{HOME}Internet:\n{more}"));
        assert_eq!(
            Vec::from_iter(routes.iter().map(|route| route.prefix)),
            nets(
                "0.0.0.0/0 0.0.0.0/0 127.0.0.0/8 127.0.0.1/32 169.254.0.0/16 192.168.1.0/24
                 224.0.0.0/4 ::/0 ::/0 ::1/128 fe80::/64 10.7.0.0/24 2.0.0.0/7 128.0.0.0/1"
            )
        );
        assert!(routes[12].is_dead_end && routes[12].device == "lo0");
    }

    #[test]
    fn the_uplink_is_neither_a_bridge_nor_a_tunnel() {
        let gateway = |text, ipv6| uplink(&parse(text), ipv6)?.gateway.clone();
        assert_eq!(gateway(HOME, false).unwrap(), "192.168.1.1");
        assert_eq!(gateway(HOME, true).unwrap(), "fe80::1%en0");
        let inside_a_vpn = "default link#22 UCSg utun5\ndefault 10.1.0.1 UGScIg en0";
        assert_eq!(gateway(inside_a_vpn, false).unwrap(), "10.1.0.1");
        assert_eq!(gateway(inside_a_vpn, true), None);
    }
}
