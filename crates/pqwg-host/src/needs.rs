//! The part of a config that concerns the host, and the rules that every system shares.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv6Net};
use pqwg_config::config::{Config, InterfaceConfig, PeerConfig, Table};

use super::Error;
use super::footprint::{Dns, DnsManager, Item};
use super::names::{Way, ways};

/// IPv6, UDP and transport headers and the tag: what a packet may grow by.
const OVERHEAD: u32 = 80;
const ETHERNET_MTU: u32 = 1500;
const IPV4_MINIMUM_MTU: u32 = 576;
const IPV6_MINIMUM_MTU: u32 = 1280;

/// The MTU at which no datagram is too large for a path.
pub(crate) fn fitting_mtu(path_mtu: u32, uses_ipv6: bool) -> u32 {
    // Below 1280 the kernel drops IPv6 from the device, so outer packets must fragment instead.
    let floor = if uses_ipv6 { IPV6_MINIMUM_MTU } else { IPV4_MINIMUM_MTU };
    path_mtu.min(u16::MAX.into()).saturating_sub(OVERHEAD).max(floor)
}

/// What one interface asks of the host.
#[derive(Debug)]
pub(crate) struct Needs<'a> {
    #[cfg_attr(target_os = "macos", allow(dead_code))]
    pub(crate) name: &'a str,
    pub(crate) interface: &'a InterfaceConfig,
    #[cfg_attr(target_os = "macos", allow(dead_code))]
    pub(crate) peers: &'a [PeerConfig],
    /// The allowed IPs of all peers, or none with `Table = off`.
    pub(crate) prefixes: Vec<IpNet>,
    pub(crate) endpoints: Vec<IpAddr>,
}

impl<'a> Needs<'a> {
    /// `resolved` has the addresses, where known, of host names in Endpoint and Fallback.
    pub(crate) fn new(name: &'a str, config: &'a Config, resolved: &[IpAddr]) -> Self {
        let routed = config.peers.iter().filter(|_| config.interface.table != Table::Off);
        let literal = config.peers.iter().flat_map(|peer| ways(&peer.endpoint, &peer.fallback));
        let literal = literal.filter_map(Way::address);
        let mut endpoints: Vec<_> = literal.chain(resolved.iter().copied()).collect();
        endpoints.sort_unstable();
        endpoints.dedup();
        let prefixes = routed.flat_map(|peer| &peer.allowed_ips).copied().collect();
        Self { name, interface: &config.interface, peers: &config.peers, prefixes, endpoints }
    }

    pub(crate) fn fwmark(&self) -> Option<u32> {
        self.interface.fwmark.filter(|&mark| mark != 0)
    }

    pub(crate) fn uses_ipv6(&self) -> bool {
        let carried = self.prefixes.iter().filter(|&&prefix| !self.shuts_off(prefix));
        self.interface.addresses.iter().chain(carried).any(|net| net.addr().is_ipv6())
    }

    /// Whether `prefix` is `::/0` in a tunnel whose MTU is too small for IPv6. It is then there
    /// only to stop leaks.
    pub(crate) fn shuts_off(&self, prefix: IpNet) -> bool {
        prefix == IpNet::V6(Ipv6Net::default())
            && self.interface.mtu.is_some_and(|mtu| u32::from(mtu) < IPV6_MINIMUM_MTU)
    }

    /// The device, with an MTU that fits the narrowest path to an endpoint, and its addresses.
    pub(crate) fn device(&self, path_mtu: Option<u32>) -> Result<Vec<Item>, Error> {
        let mtu = match self.interface.mtu.map(u32::from) {
            Some(mtu) if self.uses_ipv6() && mtu < IPV6_MINIMUM_MTU => {
                return Err(Error::MtuBelowIpv6(mtu));
            }
            Some(mtu) => mtu,
            None => fitting_mtu(path_mtu.unwrap_or(ETHERNET_MTU), self.uses_ipv6()),
        };
        let addresses = self.interface.addresses.iter().copied().map(Item::Address);
        Ok([Item::DeviceUp { mtu }].into_iter().chain(addresses).collect())
    }

    /// The DNS item, if any is asked for.
    pub(crate) fn dns(&self, manager: DnsManager) -> Option<Item> {
        let (servers, search) = (self.interface.dns.clone(), self.interface.dns_search.clone());
        let is_asked_for = !servers.is_empty() || !search.is_empty();
        is_asked_for.then_some(Item::Dns(Dns { manager, servers, search }))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use pqwg_proto::{PrivateKey, Suite};

    use super::*;

    /// A config with these lines in its two sections.
    pub(crate) fn config(interface: &str, peer: &str) -> Config {
        let private = PrivateKey::from_bytes([1; 32]).reveal();
        let public = PrivateKey::from_bytes([2; 32]).public_key(Suite::default()).unwrap();
        let private = private.as_str();
        let text = format!(
            "[Interface]\nPrivateKey={private}\n{interface}\n[Peer]\nPublicKey={public}\n{peer}"
        );
        Config::parse(text, "wg0.conf").unwrap()
    }

    fn mtu(interface: &str, path_mtu: Option<u32>) -> Result<Item, Error> {
        Ok(Needs::new("wg0", &config(interface, ""), &[]).device(path_mtu)?.remove(0))
    }

    #[test]
    fn the_mtu_is_the_path_less_the_overhead_unless_set() {
        assert_eq!(mtu("", None).unwrap(), Item::DeviceUp { mtu: 1420 });
        assert_eq!(mtu("", Some(1280)).unwrap(), Item::DeviceUp { mtu: 1200 });
        assert_eq!(mtu("MTU = 1300", Some(9000)).unwrap(), Item::DeviceUp { mtu: 1300 });
    }

    #[test]
    fn the_mtu_always_leaves_room_for_ipv6() {
        assert_eq!(mtu("Address = fd00::1/64", Some(1280)).unwrap(), Item::DeviceUp { mtu: 1280 });
        let too_small = mtu("Address = fd00::1/64\nMTU = 1200", None);
        assert!(matches!(too_small, Err(Error::MtuBelowIpv6(1200))));
    }
}
