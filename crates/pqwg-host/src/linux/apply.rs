//! Carries out a plan's steps, and finds what has gone missing since.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::process::Stdio;

use nix::net::if_::if_nametoindex;

use super::netlink::{Netlink, Route, Routes};
use super::{dns, gates, nft, sysctl};
use crate::error::Doing;
use crate::footprint::{Gate, Item, Step, Verb, Wall};
use crate::journal::Journal;
use crate::{Error, hosts_file, tool};

pub(crate) fn apply(name: &str, Step { verb, items }: &Step<'_>) -> Result<(), Error> {
    let (verb, doing) = (*verb, if *verb == Verb::Add { "add" } else { "remove" });
    let netlink = Netlink::open().doing("open a netlink socket")?;
    let device = if_nametoindex(name).ok();
    let mut items = items.clone();
    if verb == Verb::Remove {
        let neighbours = Journal::of(name).neighbours();
        items.retain(|item| {
            !can_be_shared(item) || !neighbours.iter().any(|it| it.1.items.contains(item))
        });
    }
    match items.first() {
        Some(item) if item.goes_with_device() && device.is_none() => {
            return if verb == Verb::Add { Err(Error::NoDevice(name.into())) } else { Ok(()) };
        }
        Some(
            Item::Route { .. } | Item::Steer { .. } | Item::Unreachable { .. } | Item::Throw { .. },
        ) => {
            let routes: Vec<_> = items.iter().filter_map(|item| Route::of(item, device)).collect();
            return netlink.change_routes(verb, &routes).or_else(|refusal| {
                let prefix = routes.get(refusal.index).map(|route| format!(" to {}", route.prefix));
                Err(refusal.cause)
                    .doing(format_args!("{doing} a route{}", prefix.unwrap_or_default()))
            });
        }
        Some(Item::Rule(_)) => {
            let rules = items.iter().filter_map(|item| match item {
                Item::Rule(rule) => Some(rule),
                _ => None,
            });
            return netlink.change_rules(verb, rules).doing(format_args!("{doing} a policy rule"));
        }
        _ => {}
    }
    items.iter().try_for_each(|item| match (item, verb) {
        (Item::Firewall { table, chains }, _) => nft::change(verb, name, table, chains),
        (Item::Iptables { program, rule }, _) => match (verb, has_iptables_rule(program, rule)) {
            (Verb::Add, false) => {
                tool::change(name, program, &iptables_args("-I", rule), "").map(drop)
            }
            (Verb::Remove, true) => {
                tool::change(name, program, &iptables_args("-D", rule), "").map(drop)
            }
            _ => Ok(()),
        },
        (Item::Gate(gate), _) => gates::change(verb, name, gate),
        (Item::Names(hosts), _) => hosts_file::change(verb, name, hosts),
        (Item::Dns(dns), _) => dns::change(verb, name, dns),
        (Item::Sysctl(setting), _) => sysctl::change(verb, setting),
        (Item::DeviceUp { mtu }, Verb::Add) => {
            netlink.raise(name, *mtu).doing(format_args!("bring {name} up with MTU {mtu}"))
        }
        (Item::Address(address), Verb::Add) => {
            netlink.add_address(name, *address).doing(format_args!("add the address {address}"))
        }
        (Item::Address(address), Verb::Remove) => {
            // Where this can be set, the other addresses of the network are not lost for a moment.
            let _ =
                fs::write(format!("{}/ipv4/conf/{name}/promote_secondaries", sysctl::ROOT), "1");
            netlink
                .remove_address(name, *address)
                .doing(format_args!("remove the address {address}"))
        }
        _ => Ok(()),
    })
}

/// Whether two interfaces that have this item have one and the same thing.
fn can_be_shared(item: &Item) -> bool {
    matches!(
        item,
        Item::Rule(_) | Item::Sysctl(_) | Item::Gate(Gate { wall: Wall::Zone { .. }, .. })
    )
}

/// Those of `items` that the host does not have.
pub(crate) fn lost<'a>(
    name: &str,
    mut items: BTreeSet<&'a Item>,
) -> Result<BTreeSet<&'a Item>, Error> {
    let mut read = || -> std::io::Result<()> {
        let netlink = Netlink::open()?;
        let device = if_nametoindex(name).ok();
        let tables: BTreeSet<_> =
            items.iter().filter_map(|it| Some(Route::of(it, device)?.table)).collect();
        let mut routes = HashSet::new();
        for table in tables {
            netlink.routes(Routes::In(table), |route| _ = routes.insert(*route))?;
        }
        let rules: BTreeSet<_> = netlink.rules()?.into_iter().map(|seen| seen.rule).collect();
        let mtu = device.and_then(|device| netlink.mtu_if_up(device));
        let addresses = netlink.addresses()?;
        items.retain(|item| !match item {
            Item::Firewall { table, chains } => nft::is_intact(name, table, chains),
            Item::Iptables { program, rule } => has_iptables_rule(program, rule),
            Item::DeviceUp { mtu: wanted } => mtu == Some(*wanted),
            Item::Address(own) => {
                addresses.iter().any(|it| Some(it.device) == device && it.own == *own)
            }
            Item::Rule(rule) => rules.contains(rule),
            Item::Sysctl(setting) => {
                sysctl::read(&setting.key).is_none_or(|it| it == setting.value)
            }
            Item::Gate(gate) => gates::is_open(name, gate),
            Item::Names(hosts) => hosts_file::is_in_force(name, hosts),
            Item::Dns(wanted) => dns::is_in_force(name, wanted),
            _ => Route::of(item, device).is_none_or(|route| routes.contains(&route)),
        });
        Ok(())
    };
    read().doing("read the host's routing")?;
    Ok(items)
}

fn has_iptables_rule(program: &str, rule: &str) -> bool {
    tool::run(program, &iptables_args("-C", rule), Stdio::null()).is_ok()
}

fn iptables_args<'a>(action: &'a str, rule: &'a str) -> Vec<&'a str> {
    ["-w", action].into_iter().chain(rule.split(' ')).collect()
}
