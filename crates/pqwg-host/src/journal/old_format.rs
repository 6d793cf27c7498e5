//! The journal of pqwg 0.1.0. It refuses any line that it does not know, so this format is frozen.

use super::format::{Fault, list, meaning_of, unlist, word_for};
use crate::footprint::{Dns, DnsManager, Filter, Firewall, Footprint, Gateway, Item, Rule};

const FILTERS: [(Filter, &str); 2] = [(Filter::Nft, "Nft"), (Filter::Iptables, "Iptables")];
const MANAGERS: [(DnsManager, &str); 3] = [
    (DnsManager::Resolved, "Resolved"),
    (DnsManager::Resolvconf, "Resolvconf"),
    (DnsManager::Networksetup, "Networksetup"),
];

/// As much of a footprint as the format can hold.
pub(super) fn encode(footprint: &Footprint) -> String {
    let mark = footprint.automatic_mark.map(|mark| format!("mark {mark}"));
    let resolved = footprint.resolved.iter().map(|(name, ip)| format!("resolved {ip} {name}"));
    let items = footprint.items_with_routes_last().filter_map(encode_item);
    mark.into_iter().chain(resolved).chain(items).map(|line| line + "\n").collect()
}

fn encode_item(item: &Item) -> Option<String> {
    Some(match item {
        Item::Firewall(Firewall { program, mark, kill_switch, full_tunnel, guarded, .. }) => {
            let (program, guarded) = (word_for(*program, &FILTERS), list(guarded));
            format!("firewall {program} {mark} {kill_switch} {full_tunnel} {guarded}")
        }
        Item::SourceMarks => "src_valid_mark".into(),
        Item::DeviceUp { mtu } => format!("link {mtu}"),
        Item::Address(address) => format!("address {address}"),
        Item::Bypass { endpoint, gateway } => {
            format!("bypass {endpoint} {}", list(gateway.iter().map(|gateway| &gateway.address)))
        }
        Item::Route { table, prefix } => format!("route {table} {prefix}"),
        Item::Rule(Rule { priority, ipv6, unless_mark }) => {
            format!("rule {priority} {ipv6} {}", list(unless_mark))
        }
        Item::Dns(Dns { manager: DnsManager::File, .. }) => return None,
        Item::Dns(Dns { manager, servers, search }) => {
            format!("dns {} {} {}", word_for(*manager, &MANAGERS), list(servers), list(search))
        }
        Item::Beside { .. } | Item::Unreachable { .. } => return None,
    })
}

pub(super) fn decode(text: &str) -> Result<Footprint, Fault> {
    let mut footprint = Footprint::default();
    for (line, number) in text.split_terminator('\n').zip(1..) {
        decode_line(line, &mut footprint).ok_or(Fault::Line(number))?;
    }
    Ok(footprint)
}

fn decode_line(line: &str, footprint: &mut Footprint) -> Option<()> {
    match line.split(' ').collect::<Vec<_>>()[..] {
        ["mark", mark] => footprint.automatic_mark = Some(mark.parse().ok()?),
        ["resolved", ip, name] => footprint.resolved.push((name.into(), ip.parse().ok()?)),
        ref words => _ = footprint.items.insert(decode_item(words)?),
    }
    Some(())
}

fn decode_item(words: &[&str]) -> Option<Item> {
    Some(match *words {
        ["firewall", program, mark, kill_switch, full_tunnel, guarded] => {
            Item::Firewall(Firewall {
                program: meaning_of(program, &FILTERS)?,
                mark: mark.parse().ok()?,
                kill_switch: kill_switch.parse().ok()?,
                full_tunnel: full_tunnel.parse().ok()?,
                guarded: unlist(guarded)?,
                ..Firewall::default()
            })
        }
        ["src_valid_mark"] => Item::SourceMarks,
        ["link", mtu] => Item::DeviceUp { mtu: mtu.parse().ok()? },
        ["address", address] => Item::Address(address.parse().ok()?),
        ["bypass", endpoint, gateway] => Item::Bypass {
            endpoint: endpoint.parse().ok()?,
            gateway: unlist(gateway)?
                .pop()
                .map(|address| Gateway { address, device: String::new() }),
        },
        ["route", table, prefix] => {
            Item::Route { table: table.parse().ok()?, prefix: prefix.parse().ok()? }
        }
        ["rule", priority, ipv6, mark] => Item::Rule(Rule {
            priority: priority.parse().ok()?,
            ipv6: ipv6.parse().ok()?,
            unless_mark: unlist(mark)?.pop(),
        }),
        ["dns", manager, servers, search] => Item::Dns(Dns {
            manager: meaning_of(manager, &MANAGERS)?,
            servers: unlist(servers)?,
            search: unlist(search)?,
        }),
        _ => return None,
    })
}
