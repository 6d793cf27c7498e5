//! Turns needs into a footprint for Linux. No system calls.

use std::collections::BTreeSet;

use ipnet::IpNet;
use pqwg_config::config::Table;

use crate::footprint::{DnsManager, Filter, Firewall, Footprint, Item, MAIN_TABLE, Rule};
use crate::{Error, Needs};

/// What planning needs to know of the host.
pub(super) struct Survey {
    /// A number that no one else uses as a table or a mark.
    pub(super) free_mark: u32,
    /// The first of two free priorities, ahead of everyone else's rules.
    pub(super) priority: u32,
    pub(super) path_mtu: Option<u32>,
    /// The number of `Table`, if that is a known name.
    pub(super) named_table: Option<u32>,
    pub(super) ipv6: Ipv6,
    pub(super) filter: Option<Filter>,
    pub(super) dns: DnsManager,
    pub(super) source_marks: SourceMarks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ipv6 {
    On,
    /// Other devices have it, and a new one would not.
    NotForUs,
    Off,
}

/// The state of `net.ipv4.conf.all.src_valid_mark`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SourceMarks {
    /// On, and not by our doing.
    On,
    /// Off, or on only until the last of our full tunnels goes.
    Ours,
    ReadOnly,
}

pub(super) fn plan(needs: &Needs<'_>, host: &Survey) -> Result<Footprint, Error> {
    let interface = needs.interface;
    let is_refused = match host.ipv6 {
        Ipv6::On => false,
        Ipv6::NotForUs => needs.uses_ipv6(),
        // Nothing can leak past IPv6 routes that are left out.
        Ipv6::Off => interface.addresses.iter().any(|address| address.addr().is_ipv6()),
    };
    if is_refused {
        return Err(Error::NoIpv6);
    }
    let mark = needs.fwmark().unwrap_or(host.free_mark);
    let table = match interface.table {
        Table::Auto | Table::Off => None,
        Table::Id(table) => Some(table),
        Table::Named(_) => Some(host.named_table.ok_or(Error::UnknownTable)?),
    };
    let mut items = needs.device(host.path_mtu)?;
    items.extend(needs.dns(host.dns));

    // For each family with a default route, whether it is IPv6.
    let mut captured = BTreeSet::new();
    let is_routable = |prefix: &&IpNet| host.ipv6 == Ipv6::On || prefix.addr().is_ipv4();
    for &prefix in needs.prefixes.iter().filter(is_routable) {
        let table = match table {
            None if prefix.prefix_len() == 0 => {
                captured.insert(prefix.addr().is_ipv6());
                mark
            }
            _ => table.unwrap_or(MAIN_TABLE),
        };
        // The kernel routes an address's own network by itself.
        let is_on_link = |address: &IpNet| address.contains(&prefix);
        if needs.shuts_off(prefix) {
            items.push(Item::Unreachable { table, prefix });
        } else if table != MAIN_TABLE || !interface.addresses.iter().any(is_on_link) {
            items.push(Item::Route { table, prefix });
        }
    }

    let full_tunnel = !captured.is_empty();
    if full_tunnel && (253..=255).contains(&mark) {
        return Err(Error::ReservedMark(mark));
    }
    for &ipv6 in &captured {
        items.push(Item::Rule(Rule { priority: host.priority, ipv6, unless_mark: None }));
        items.push(Item::Rule(Rule { priority: host.priority + 1, ipv6, unless_mark: Some(mark) }));
    }
    match host.source_marks {
        _ if !captured.contains(&false) => {}
        SourceMarks::On => {}
        SourceMarks::Ours => items.push(Item::SourceMarks),
        SourceMarks::ReadOnly => return Err(Error::ReadOnlySysctl),
    }

    let kill_switch = interface.kill_switch == pqwg_config::config::KillSwitch::On;
    if kill_switch && host.filter != Some(Filter::Nft) {
        return Err(Error::NoNft);
    }
    let needs_mark = full_tunnel || kill_switch;
    if needs_mark {
        let addresses = interface.addresses.iter().map(IpNet::addr);
        let guarded = addresses.filter(|address| captured.contains(&address.is_ipv6())).collect();
        let program = host.filter.ok_or(Error::NoFirewall)?;
        let allowed = super::exceptions::allowed(needs)?;
        let steered = allowed.iter().filter(|prefix| captured.contains(&prefix.addr().is_ipv6()));
        items.extend(steered.map(|&prefix| Item::Beside { table: mark, prefix }));
        let only_dns = if allowed.is_empty() { Vec::new() } else { interface.dns.clone() };
        let firewall =
            Firewall { program, mark, kill_switch, full_tunnel, guarded, allowed, only_dns };
        items.push(Item::Firewall(firewall));
    }
    Ok(Footprint {
        automatic_mark: (needs_mark && needs.fwmark().is_none()).then_some(mark),
        items: items.into_iter().collect(),
        ..Footprint::default()
    })
}

/// Finds a name in the text of iproute2's `rt_tables`.
pub(super) fn table_number(rt_tables: &str, name: &str) -> Option<u32> {
    rt_tables.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let number = words.next().filter(|_| words.next() == Some(name))?;
        number.strip_prefix("0x").map_or(number.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::footprint::tests::net;
    use crate::needs::tests::config;

    const HOST: Survey = Survey {
        free_mark: 51820,
        priority: 32764,
        path_mtu: None,
        named_table: None,
        ipv6: Ipv6::On,
        filter: Some(Filter::Nft),
        dns: DnsManager::File,
        source_marks: SourceMarks::Ours,
    };

    fn planned(interface: &str, allowed: &str, host: &Survey) -> Result<Footprint, Error> {
        let config = config(interface, &format!("AllowedIPs = {allowed}"));
        plan(&Needs::new("wg0", &config, &[]), host)
    }

    fn items(interface: &str, allowed: &str) -> Vec<Item> {
        planned(interface, allowed, &HOST).unwrap().items.into_iter().collect()
    }

    fn route(table: u32, prefix: &str) -> Item {
        Item::Route { table, prefix: net(prefix) }
    }

    const DEVICE: Item = Item::DeviceUp { mtu: 1420 };

    #[test]
    fn a_split_tunnel_routes_only_what_its_address_does_not() {
        assert_eq!(
            items("Address = 10.7.0.1/24", "10.7.0.2, 10.8.0.0/16"),
            [DEVICE, Item::Address(net("10.7.0.1/24")), route(MAIN_TABLE, "10.8.0.0/16")]
        );
    }

    #[test]
    fn a_default_route_gets_a_table_a_mark_and_two_rules() {
        let address = net("10.7.0.2/32");
        assert_eq!(
            items("Address = 10.7.0.2, fd00::2", "0.0.0.0/0"),
            [
                Item::Firewall(Firewall {
                    program: Filter::Nft,
                    mark: 51820,
                    kill_switch: false,
                    full_tunnel: true,
                    guarded: vec![address.addr()],
                    ..Firewall::default()
                }),
                Item::SourceMarks,
                DEVICE,
                Item::Address(address),
                Item::Address(net("fd00::2/128")),
                route(51820, "0.0.0.0/0"),
                Item::Rule(Rule { priority: 32764, ipv6: false, unless_mark: None }),
                Item::Rule(Rule { priority: 32765, ipv6: false, unless_mark: Some(51820) }),
            ]
        );
    }

    #[test]
    fn a_mark_is_picked_only_when_needed_and_not_given() {
        let mark = |interface, allowed| planned(interface, allowed, &HOST).unwrap().automatic_mark;
        assert_eq!(mark("", "10.0.0.0/8"), None);
        assert_eq!(mark("", "::/0"), Some(51820));
        assert_eq!(mark("FwMark = off\nKillSwitch = true", "10.0.0.0/8"), Some(51820));
        assert_eq!(mark("FwMark = 7", "::/0"), None);
        assert!(items("FwMark = 7", "::/0").contains(&route(7, "::/0")));
    }

    #[test]
    fn a_chosen_table_gets_every_route_and_no_rules() {
        assert_eq!(items("Table = 1234", "0.0.0.0/0"), [DEVICE, route(1234, "0.0.0.0/0")]);
        assert_eq!(items("Table = off", "0.0.0.0/0"), [DEVICE]);
    }

    #[test]
    fn below_the_mtu_of_ipv6_its_default_route_is_shut_and_any_other_is_refused() {
        let shut = items("MTU = 1200", "::/0");
        assert!(shut.contains(&Item::Unreachable { table: 51820, prefix: net("::/0") }));
        assert!(!shut.contains(&route(51820, "::/0")));
        assert!(matches!(planned("MTU = 1200", "fd00::/8", &HOST), Err(Error::MtuBelowIpv6(1200))));
    }

    #[test]
    fn a_host_without_ipv6_needs_no_ipv6_routes() {
        let host = Survey { ipv6: Ipv6::Off, ..HOST };
        assert_eq!(planned("", "::/0", &host).unwrap().items, [DEVICE].into());
        assert!(matches!(planned("Address = fd00::1", "", &host), Err(Error::NoIpv6)));
    }

    #[test]
    fn what_the_host_lacks_is_refused() {
        let refusal = |interface, allowed, host| planned(interface, allowed, &host).unwrap_err();
        let (iptables, bare) = (Some(Filter::Iptables), None);
        let read_only = Survey { source_marks: SourceMarks::ReadOnly, ..HOST };
        assert!(planned("", "::/0", &read_only).is_ok());
        assert!(matches!(refusal("", "0.0.0.0/0", read_only), Error::ReadOnlySysctl));
        assert!(matches!(refusal("Table = vpn", "", HOST), Error::UnknownTable));
        assert!(matches!(refusal("FwMark = 254", "::/0", HOST), Error::ReservedMark(254)));
        assert!(matches!(
            refusal("", "::/0", Survey { ipv6: Ipv6::NotForUs, ..HOST }),
            Error::NoIpv6
        ));
        assert!(matches!(refusal("", "::/0", Survey { filter: bare, ..HOST }), Error::NoFirewall));
        assert!(matches!(
            refusal("KillSwitch = true", "", Survey { filter: iptables, ..HOST }),
            Error::NoNft
        ));
    }

    #[test]
    fn table_names_are_read_as_iproute2_writes_them() {
        let text = "# 1 vpn\n#2\tvpn\n255\tlocal\n0x10 vpn # ours\n";
        assert_eq!(table_number(text, "vpn"), Some(16));
        assert_eq!(table_number(text, "other"), None);
    }
}
