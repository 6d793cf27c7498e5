//! Carries out a plan's steps with ifconfig and route, and finds what has gone missing since.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::table::{Route, destination};
use super::{ask, device, dns, routes, split_dns};
use crate::footprint::{DnsManager, Item, Step, Verb};
use crate::needs::is_single;
use crate::{Error, hosts_file, tool};

/// The routes that stand in each other's way: one to a prefix.
type Table = BTreeMap<IpNet, Route>;

pub(crate) fn apply(name: &str, Step { verb, items }: &Step<'_>) -> Result<(), Error> {
    let (verb, device) = (*verb, device(name));
    if device.is_none() && items.iter().any(|item| item.goes_with_device()) {
        return if verb == Verb::Add { Err(Error::NoDevice(name.into())) } else { Ok(()) };
    }
    let has_routes = items.iter().any(|item| destination(item).is_some());
    let table = if has_routes { by_prefix(routes()?) } else { Table::new() };
    items.iter().try_for_each(|item| match item {
        Item::Dns(wanted) if wanted.manager == DnsManager::Scutil => {
            split_dns::change(verb, name, wanted)
        }
        Item::Names(hosts) => hosts_file::change(verb, name, hosts),
        Item::Dns(wanted) => dns::change(verb, name, wanted),
        _ => {
            commands(verb, item, device.as_deref(), &table).iter().try_for_each(|it| run(name, it))
        }
    })
}

/// Those of `items` that the host does not have.
pub(crate) fn lost<'a>(
    name: &str,
    mut items: BTreeSet<&'a Item>,
) -> Result<BTreeSet<&'a Item>, Error> {
    let (device, table) = (device(name), by_prefix(routes()?));
    let ifconfig = device.as_ref().and_then(|device| ask("ifconfig", &[device]).ok());
    let ifconfig = ifconfig.unwrap_or_default();
    items.retain(|item| !match item {
        Item::DeviceUp { mtu } => mtu_if_up(&ifconfig) == Some(*mtu),
        Item::Address(own) => addresses(&ifconfig).any(|it| it == own.addr()),
        Item::Dns(wanted) if wanted.manager == DnsManager::Scutil => {
            split_dns::is_in_force(name, wanted)
        }
        Item::Names(hosts) => hosts_file::is_in_force(name, hosts),
        Item::Dns(wanted) => dns::is_in_force(wanted),
        _ => destination(item).is_none_or(|prefix| {
            table.get(&prefix).is_some_and(|route| route.is(item, device.as_deref()))
        }),
    });
    Ok(items)
}

fn by_prefix(routes: Vec<Route>) -> Table {
    routes.into_iter().filter(|route| !route.is_scoped).map(|route| (route.prefix, route)).collect()
}

/// No word of a command holds a space.
fn commands(verb: Verb, item: &Item, device: Option<&str>, table: &Table) -> Vec<String> {
    let utun = device.unwrap_or_default();
    let Some(prefix) = destination(item) else {
        return Vec::from_iter(
            ifconfig(verb, item).map(|words| format!("ifconfig {utun} {words}")),
        );
    };
    let (family, loopback) = match prefix {
        IpNet::V4(_) => ("-inet", "127.0.0.1"),
        IpNet::V6(_) => ("-inet6", "::1"),
    };
    let to = match is_single(&prefix) {
        true => format!("{family} -host {}", prefix.addr()),
        false => format!("{family} -net {prefix}"),
    };
    let by = match item {
        Item::Route { .. } => format!("-interface {utun}"),
        Item::Bypass { gateway: Some(gateway), .. } => gateway.address.clone(),
        _ => format!("{loopback} -reject"),
    };
    let (add, delete) = (format!("route -q -n add {to} {by}"), format!("route -q -n delete {to}"));
    // `route delete` takes whatever route the prefix has, which by now may be someone else's.
    match (verb, table.get(&prefix)) {
        (Verb::Add, None) => vec![add],
        (Verb::Remove, Some(route)) if route.is(item, device) => vec![delete],
        // A plan leaves out the prefixes that others have, so this is an earlier route of ours.
        (Verb::Add, Some(route))
            if !route.is(item, device) && (route.is_dead_end || route.device == utun) =>
        {
            vec![delete, add]
        }
        _ => Vec::new(),
    }
}

fn ifconfig(verb: Verb, item: &Item) -> Option<String> {
    Some(match (verb, item) {
        (Verb::Add, Item::DeviceUp { mtu }) => format!("mtu {mtu} up"),
        // A utun is point-to-point, and IPv4 insists on an address for the other end.
        (Verb::Add, Item::Address(IpNet::V4(own))) => format!("inet {own} {} alias", own.addr()),
        // With a shorter prefix the kernel would add a route, where our reject route is.
        (Verb::Add, Item::Address(IpNet::V6(own))) => format!("inet6 {}/128 alias", own.addr()),
        (Verb::Remove, Item::Address(IpNet::V4(own))) => format!("inet {} -alias", own.addr()),
        (Verb::Remove, Item::Address(IpNet::V6(own))) => format!("inet6 {} -alias", own.addr()),
        _ => return None,
    })
}

fn run(name: &str, command: &str) -> Result<(), Error> {
    const ALREADY_SO: [&str; 3] = ["File exists", "not in table", "assign requested address"];
    let mut words = command.split(' ');
    let program = words.next().unwrap_or_default();
    match tool::change(name, program, &words.collect::<Vec<_>>(), "") {
        Err(Error::Tool { cause, .. }) if ALREADY_SO.iter().any(|it| cause.contains(it)) => Ok(()),
        result => result.map(drop),
    }
}

/// What a program has said of its own failure, whatever its exit status.
pub(crate) fn complaint(program: &str, stdout: &str, stderr: &str) -> Option<String> {
    let text = match program {
        "route" => stderr,
        "networksetup" if stdout.lines().any(|line| line.starts_with("** Error")) => stdout,
        _ => "",
    };
    Some(text.trim().replace('\n', " ")).filter(|text| !text.is_empty())
}

/// Reads the output of `ifconfig DEVICE`.
pub(super) fn mtu_if_up(ifconfig: &str) -> Option<u32> {
    let first = ifconfig.lines().next().filter(|line| line.contains("<UP,"))?;
    first.split_whitespace().skip_while(|&word| word != "mtu").nth(1)?.parse().ok()
}

fn addresses(ifconfig: &str) -> impl Iterator<Item = IpAddr> {
    let lines = ifconfig.lines().filter(|line| line.trim_start().starts_with("inet"));
    lines.filter_map(|line| super::table::address(line.split_whitespace().nth(1)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::footprint::{Gateway, MAIN_TABLE};
    use crate::prefixes::tests::net;

    fn on(netstat: &str, verb: Verb, item: &Item) -> String {
        let table = by_prefix(crate::macos::table::parse(netstat));
        commands(verb, item, Some("utun4"), &table).join("; ").replace("route -q -n ", "")
    }

    #[test]
    fn each_item_has_its_command() {
        let gateway = Some(Gateway { address: "fe80::1%en0".into(), device: "en0".into() });
        let items = [
            Item::Address(net("10.7.0.2/24")),
            Item::Address(net("fd00::2/64")),
            Item::Unreachable { table: MAIN_TABLE, prefix: net("8000::/1") },
            Item::Bypass { endpoint: net("2001:db8::1/128").addr(), gateway },
        ];
        assert_eq!(
            items.map(|item| on("", Verb::Add, &item)),
            [
                "ifconfig utun4 inet 10.7.0.2/24 10.7.0.2 alias",
                "ifconfig utun4 inet6 fd00::2/128 alias",
                "add -inet6 -net 8000::/1 ::1 -reject",
                "add -inet6 -host 2001:db8::1 fe80::1%en0",
            ]
        );
    }

    #[test]
    fn a_route_replaces_only_our_own_and_only_our_own_is_deleted() {
        let prefix = net("10.0.0.0/8");
        let route = Item::Route { table: MAIN_TABLE, prefix };
        let reject = Item::Unreachable { table: MAIN_TABLE, prefix };
        let [ours, rejecting, theirs] =
            ["10 utun4 USc utun4", "10 127.0.0.1 UGRSc lo0", "10 link#6 UCS en0"];
        assert_eq!(
            on(rejecting, Verb::Add, &route),
            "delete -inet -net 10.0.0.0/8; add -inet -net 10.0.0.0/8 -interface utun4"
        );
        assert_eq!(on(ours, Verb::Remove, &route), "delete -inet -net 10.0.0.0/8");
        assert_eq!(on(ours, Verb::Add, &route), "");
        assert_eq!(on(ours, Verb::Remove, &reject), "");
        for (verb, item) in [(Verb::Add, &route), (Verb::Remove, &route), (Verb::Remove, &reject)] {
            assert_eq!(on(theirs, verb, item), "");
        }
    }

    #[test]
    fn a_refusal_is_seen_although_the_program_exits_0() {
        let unreachable = "route: writing to routing socket: Network is unreachable";
        assert_eq!(complaint("route", "", &format!("{unreachable}\n")).unwrap(), unreachable);
        assert_eq!(complaint("route", "add net 10.0.0.0: gateway utun4\n", ""), None);
        let unknown =
            "VPN is not a recognized network service.\n** Error: The parameters were not valid.\n";
        assert!(complaint("networksetup", unknown, "").unwrap().starts_with("VPN is not"));
        assert_eq!(
            complaint("networksetup", "There aren't any DNS Servers set on VPN.\n", ""),
            None
        );
    }

    #[test]
    fn the_output_of_ifconfig_is_understood() {
        let text = "utun4: flags=8051<UP,POINTOPOINT,RUNNING> mtu 1420
\tinet 10.7.0.2 --> 10.7.0.2 netmask 0xffffff00\n\tinet6 fe80::1%utun4 prefixlen 64 scopeid 0x16";
        assert_eq!((mtu_if_up(text), mtu_if_up(&text.replace("UP,", ""))), (Some(1420), None));
        assert_eq!(
            Vec::from_iter(addresses(text).map(|it| it.to_string())),
            ["10.7.0.2", "fe80::1"]
        );
    }
}
