//! A policy as firewall rules. They hold while the routing rules are missing, stop programs that
//! bind to a device, count what they block, and know an answer from a new connection.

use std::fmt::Display;

use ipnet::IpNet;

use super::exceptions::{Kind, Policy};
use super::rules::LOOKUP_PORTS;
use super::{Facts, widest};
use crate::footprint::{Item, Protection};
use crate::needs::Needs;
use crate::prefixes::is_ipv6;

/// nft takes seconds to load more.
const MAX_PREFIXES: usize = 10_000;

/// A base chain, or nothing if it has no rules.
pub(super) fn chain(name: &str, hook: &str, rules: &[String]) -> String {
    match rules {
        [] => String::new(),
        _ => format!("chain {name} {{\ntype {hook}\n{}\n}}\n", rules.join("\n")),
    }
}

pub(super) fn set(values: impl IntoIterator<Item: Display>) -> String {
    let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    format!("{{ {} }}", values.join(", "))
}

pub(super) fn devices<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    // Other programs name their devices, and nft cannot quote these characters.
    let names = names.into_iter().filter(|name| !name.contains(['"', '\\', '*']));
    let names: Vec<_> = names.map(|name| format!("\"{name}\"")).collect();
    (!names.is_empty()).then(|| set(names))
}

/// For each family among `prefixes`, a match such as `ip daddr { 10.0.0.0/8 }`.
pub(super) fn matches(field: &str, prefixes: impl IntoIterator<Item = IpNet>) -> Vec<String> {
    let prefixes = widest(prefixes.into_iter(), MAX_PREFIXES);
    let of_family = |ipv6| {
        let own: Vec<_> = prefixes.iter().filter(|prefix| is_ipv6(prefix) == ipv6).collect();
        (!own.is_empty()).then(|| format!("{} {field} {}", ip(ipv6), set(own)))
    };
    [false, true].into_iter().filter_map(of_family).collect()
}

pub(super) fn then(matches: Vec<String>, rest: &str) -> impl Iterator<Item = String> {
    matches.into_iter().map(move |found| format!("{found} {rest}"))
}

pub(super) fn ip(ipv6: bool) -> &'static str {
    if ipv6 { "ip6" } else { "ip" }
}

pub(super) fn family(ipv6: bool) -> &'static str {
    if ipv6 { "meta nfproto ipv6" } else { "meta nfproto ipv4" }
}

/// Drops what the policy takes and another device is about to send.
pub(super) fn protection(needs: &Needs, host: &Facts, policy: &Policy) -> String {
    let (device, mark) = (&needs.name, host.numbers.mark);
    let locals = |kind| policy.locals.iter().filter(move |local| local.kind == kind);
    let mut rules = Vec::new();
    if policy.protection == Protection::All {
        // These are routed into the tunnel only for want of another way.
        let local = matches("daddr", policy.locals.iter().map(|local| local.prefix));
        rules.extend(then(local, &format!("oifname \"{device}\" {BLOCK}")));
    }
    rules.extend([format!("oifname \"{device}\" accept"), format!("meta mark {mark} accept")]);
    rules.push("oifname \"lo\" accept".into());
    rules.extend(policy.outer_marks.iter().map(|mark| format!("meta mark {mark} accept")));
    rules.extend(link_needs(policy));
    if let Some(bridges) = devices(host.links.iter().filter(|it| it.is_bridge).map(|it| &it.name)) {
        // With br_netfilter this hook also sees what guests send across a bridge, past our routing.
        rules.push(format!("oifname {bridges} meta iif 0 fib saddr type != local accept"));
    }
    if policy.protection == Protection::Routed {
        let neighbours = devices(host.neighbours.iter().map(|(name, _)| name));
        rules.extend(neighbours.map(|neighbours| format!("oifname {neighbours} accept")));
    }
    if let Some(tunnels) = devices(
        locals(Kind::Tunnel).map(|it| &it.device).collect::<std::collections::BTreeSet<_>>(),
    ) {
        let carried = matches("daddr", locals(Kind::Tunnel).map(|local| local.prefix));
        rules.extend(then(carried, &format!("oifname {tunnels} accept")));
    }
    rules.extend(policy.sessions.iter().map(|(local, remote)| {
        let (ip, from, to) = (ip(local.is_ipv6()), local.ip(), remote.ip());
        let (source, destination) = (local.port(), remote.port());
        format!(
            "{ip} saddr {from} {ip} daddr {to} tcp sport {source} tcp dport {destination} accept"
        )
    }));
    let guests = matches("daddr", locals(Kind::Guest).map(|local| local.prefix));
    rules.extend(then(guests, &format!("iifname \"{device}\" ct direction reply accept")));
    if policy.takes_lookups.contains(&true) {
        rules.extend(then(matches("daddr", policy.name_servers.iter().copied()), "accept"));
    }
    for ipv6 in [false, true].into_iter().filter(|&ipv6| policy.takes_lookups[usize::from(ipv6)]) {
        let (family, ports) = (family(ipv6), set(LOOKUP_PORTS));
        rules.extend(["udp", "tcp"].map(|it| format!("{family} {it} dport {ports} {BLOCK}")));
    }
    let open = policy.beside.iter().copied().chain(locals(Kind::Link).map(|local| local.prefix));
    rules.extend(then(matches("daddr", open), "accept"));
    rules.extend(then(matches("daddr", policy.taken.outermost()), BLOCK));
    // Postrouting sees forwarded packets as well as our own, and after any rerouting.
    chain("kill-switch", "filter hook postrouting priority 0", &rules)
}

const BLOCK: &str = "counter name \"blocked\" drop";

fn link_needs(policy: &Policy) -> impl Iterator<Item = String> {
    let neighbours = "icmpv6 type { nd-router-solicit, nd-router-advert, nd-neighbor-solicit, \
        nd-neighbor-advert } ip6 hoplimit 255 accept";
    let others = [
        "meta nfproto ipv4 udp sport 68 udp dport 67 fib saddr type { local, broadcast } accept",
        "ip6 daddr { fe80::/10, ff02::1:2 } udp sport 546 udp dport 547 accept",
        "ip6 daddr ff02::/16 icmpv6 type { mld-listener-report, mld2-listener-report } accept",
    ];
    [neighbours]
        .into_iter()
        .chain(others.into_iter().filter(|_| policy.displaces))
        .map(String::from)
}

/// Gives our mark to both directions of the connections that run beside the tunnel. It leads the
/// one past our routing, and the other past a reverse-path filter that expects it from the tunnel.
pub(super) fn marks(needs: &Needs, host: &Facts, policy: Option<&Policy>) -> String {
    let (device, mark) = (&needs.name, host.numbers.mark);
    let restore = format!("ct mark {mark} meta mark set {mark}");
    let mut arriving = vec![format!("iifname \"{device}\" accept"), restore.clone()];
    let mut leaving = Vec::new();
    match policy {
        Some(policy) if policy.protection == Protection::Routed => {
            arriving.extend(inbound_connections(needs, policy, mark));
            // A forged SYN must not open the way for a later connection of ours.
            leaving.extend([
                format!("ct mark != {mark} accept"),
                "tcp flags & (syn | ack) == syn accept".into(),
                restore,
            ]);
        }
        Some(policy) => {
            // Without "fragmentation needed", a guest's uploads would hang.
            let guests = matches("daddr", policy.locals.iter().map(|local| local.prefix));
            leaving.extend(guests.into_iter().map(|guests| {
                let errors = match guests.starts_with("ip6") {
                    true => "icmpv6 type { destination-unreachable, packet-too-big, time-exceeded, parameter-problem }",
                    false => "icmp type { destination-unreachable, time-exceeded, parameter-problem }",
                };
                format!("{errors} {guests} meta mark set {mark}")
            }));
        }
        None => {}
    }
    let save = format!("meta mark {mark} meta l4proto {{ tcp, udp }} ct mark set {mark}");
    chain("restore-mark", "filter hook prerouting priority -150", &arriving)
        + &chain("answer", "route hook output priority -150", &leaving)
        + &chain("save-mark", "filter hook postrouting priority -150", &[save])
}

/// Marks the connections that come in beside the tunnel, to an address of the host's.
fn inbound_connections(needs: &Needs, policy: &Policy, mark: u32) -> Vec<String> {
    let mut rules = vec!["iifname \"lo\" accept".into(), "ct direction reply accept".into()];
    // Others' marks stay, and no outsider is answered in the name of the tunnel's own network.
    rules.push("ct mark != 0 accept".into());
    let open = policy.locals.iter().filter(|it| it.kind != Kind::Guest).map(|it| it.prefix);
    rules.extend(then(matches("saddr", open.chain(needs.networks())), "accept"));
    rules.push("fib daddr type != local accept".into());
    // Connection tracking may first meet one of our older flows by its answer.
    rules.push("tcp flags & (syn | ack) != syn ct status & dnat == 0 accept".into());
    let ports = &needs.circumstances.outbound_ports;
    rules.extend((!ports.is_empty()).then(|| format!("udp dport {} accept", set(ports))));
    // Where the tunnel has no address, our own flows have the link's, and could be foreseen.
    let bare = [false, true].into_iter().filter(|&ipv6| !needs.has_address(ipv6));
    rules.extend(bare.map(|ipv6| format!("{} meta l4proto udp accept", family(ipv6))));
    let callers = matches("saddr", policy.taken.outermost());
    rules.extend(then(callers, &format!("ct mark set {mark} meta mark set {mark}")));
    rules
}

/// Keeps the local network from reaching, and so probing, the addresses of a full tunnel.
pub(super) fn guard(needs: &Needs, guarded: &[IpNet]) -> String {
    let from_outside = format!("iifname != \"{}\" fib saddr type != local drop", needs.name);
    let rules = Vec::from_iter(then(matches("daddr", guarded.iter().copied()), &from_outside));
    chain("guard", "filter hook prerouting priority -300", &rules)
}

/// The kernel answers ARP only if the reverse path to the sender is good.
pub(super) fn arp(needs: &Needs, mark: u32) -> Item {
    let chains =
        chain("mark-all", "filter hook input priority 0", &[format!("meta mark set {mark}")]);
    Item::Firewall { table: Item::table_name("arp", &needs.name), chains }
}

/// As much of [`guard`] and [`marks`] as a full tunnel needs, for a host without nft.
pub(super) fn iptables(needs: &Needs, mark: u32, guarded: &[IpNet], answers: bool) -> Vec<Item> {
    let device = &needs.name;
    let mut items = Vec::new();
    for address in guarded {
        let restore = format!("-m connmark --mark {mark} -j MARK --set-mark {mark}");
        let mut rules = vec![
            format!(
                "PREROUTING -t raw ! -i {device} -d {address} -m addrtype ! --src-type LOCAL -j DROP"
            ),
            format!("PREROUTING -t mangle {restore}"),
            format!("POSTROUTING -t mangle -m mark --mark {mark} -j CONNMARK --set-mark {mark}"),
        ];
        if answers {
            let inbound = format!(
                "! -i {device} -p tcp --syn -m addrtype --dst-type LOCAL ! --src-type LOCAL"
            );
            rules.push(format!("PREROUTING -t mangle {inbound} -j MARK --set-mark {mark}"));
        }
        let program = if is_ipv6(address) { "ip6tables" } else { "iptables" };
        items
            .extend(rules.into_iter().map(|rule| Item::Iptables { program: program.into(), rule }));
    }
    items
}
