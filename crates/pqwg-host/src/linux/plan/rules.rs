//! A policy as routing rules. They hold with no firewall, no device and no daemon.

use ipnet::IpNet;

use super::Facts;
use super::exceptions::{Kind, Policy};
use crate::footprint::{Action, LOCAL_TABLE, MAIN_TABLE, Numbers, Rule};
use crate::needs::Needs;
use crate::prefixes::{is_ipv6, v6};

/// How many priorities an interface takes.
pub(in crate::linux) const LEVELS: u32 = Level::End as u32 + 1;
/// Every packet for which the tunnel has no route is tried against each of these rules.
pub(super) const MAX_PREFIX_RULES: usize = 64;
pub(super) const LOOKUP_PORTS: [u16; 2] = [53, 853];

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;

/// The rules of one level have one priority, and their order does not matter.
#[derive(Clone, Copy)]
enum Level {
    /// What always goes beside the tunnel.
    Open,
    /// Lookups pass over the next level.
    Lookups,
    Local,
    Tunnel,
    /// The kernel checks a new route's gateway by a lookup that has no protocol. If that were
    /// unreachable, DHCP could not add a default route.
    Packets,
    Checks,
    /// Reached if the tunnel's table has been flushed.
    Shut,
    End,
}

/// The rules of `KillSwitch = auto` or `true`, for one family.
pub(super) fn protected(needs: &Needs, host: &Facts, policy: &Policy, ipv6: bool) -> Vec<Rule> {
    let Numbers { mark, table, priority, .. } = host.numbers;
    let at = |level: Level, action| Rule {
        priority: priority + level as u32,
        ipv6,
        action,
        ..Rule::default()
    };
    let goto = |level: Level| Action::Goto(priority + level as u32);
    let pass = |level| at(level, goto(Level::End));
    let to = |prefix: IpNet, rule| Rule { to: (prefix.prefix_len() > 0).then_some(prefix), ..rule };
    let is_of_family = |prefix: &IpNet| is_ipv6(prefix) == ipv6;
    let own_packets = |protocol, source_port, destination_port| Rule {
        arrived_by: Some("lo".into()),
        protocol: Some(protocol),
        source_port: Some(source_port),
        destination_port: Some(destination_port),
        ..pass(Level::Open)
    };

    let taken = widest(policy.taken.outermost().filter(is_of_family));
    let takes_lookups = policy.takes_lookups[usize::from(ipv6)];
    if taken.is_empty() && !takes_lookups {
        return Vec::new();
    }
    let marks = [mark].into_iter().chain(policy.outer_marks.iter().copied());
    let mut rules: Vec<_> =
        marks.map(|mark| Rule { mark: Some(mark), ..pass(Level::Open) }).collect();
    rules.extend([
        at(Level::Tunnel, Action::Lookup { table, longer_than: None }),
        at(Level::End, Action::Nothing),
    ]);

    let local = Action::Lookup { table: LOCAL_TABLE, longer_than: None };
    rules.extend((!host.is_local_first).then(|| at(Level::Open, local)));
    for &(local, remote) in policy.sessions.iter().filter(|(local, _)| local.is_ipv6() == ipv6) {
        let connection = match host.has_port_rules {
            true => own_packets(TCP, local.port(), remote.port()),
            false => pass(Level::Open),
        };
        rules.push(Rule {
            from: Some(local.ip().into()),
            to: Some(remote.ip().into()),
            ..connection
        });
    }
    if policy.displaces {
        rules.push(if ipv6 {
            to(v6(0xfe80, 10), pass(Level::Local))
        } else {
            own_packets(UDP, 68, 67)
        });
    }
    if takes_lookups {
        let open = policy.name_servers.iter().copied().filter(is_of_family);
        rules.extend(open.map(|prefix| to(prefix, pass(Level::Open))));
        for destination_port in LOOKUP_PORTS.map(Some) {
            rules.push(Rule { destination_port, ..at(Level::Lookups, goto(Level::Tunnel)) });
            rules.extend(
                ipv6.then(|| Rule { destination_port, ..at(Level::Shut, Action::Unreachable) }),
            );
        }
    }
    let beside = policy.beside.iter().copied().filter(is_of_family);
    rules.extend(beside.map(|prefix| to(prefix, pass(Level::Local))));
    for local in policy.locals.iter().filter(|local| is_of_family(&local.prefix)) {
        // Once the host has left the network, this finds nothing: it needs no removing to be safe.
        let lookup =
            Action::Lookup { table: local.table, longer_than: local.length.checked_sub(1) };
        let rule = match local.kind {
            Kind::Link => at(Level::Local, lookup),
            Kind::Guest => Rule { arrived_by: Some(needs.name.clone()), ..at(Level::Open, lookup) },
            Kind::Tunnel => at(Level::Open, lookup),
        };
        rules.push(to(local.prefix, rule));
    }

    if !ipv6 && host.has_port_rules {
        let packets = at(Level::Packets, goto(Level::Shut));
        rules.extend([ICMP, TCP, UDP].map(|it| Rule { protocol: Some(it), ..packets.clone() }));
        rules.push(pass(Level::Checks));
    }
    if ipv6 || host.has_port_rules {
        rules.extend(
            taken.into_iter().map(|prefix| to(prefix, at(Level::Shut, Action::Unreachable))),
        );
    }
    // An older kernel would ignore the ports, and match every packet.
    rules.retain(|rule| host.has_port_rules || rule.destination_port.is_none());
    rules
}

/// With `KillSwitch = false`, as wg-quick has them: any route but a default one comes first.
pub(super) fn unprotected(numbers: Numbers, ipv6: bool) -> [Rule; 2] {
    let Numbers { mark, table, priority, .. } = numbers;
    let main = Action::Lookup { table: MAIN_TABLE, longer_than: Some(0) };
    let rule = Rule { priority, ipv6, action: main, ..Rule::default() };
    let action = Action::Lookup { table, longer_than: None };
    [
        rule.clone(),
        Rule { priority: priority + 1, is_inverted: true, mark: Some(mark), action, ..rule },
    ]
}

/// As few prefixes as cover the same, and of those the widest.
pub(super) fn widest(prefixes: impl Iterator<Item = IpNet>) -> Vec<IpNet> {
    super::widest(prefixes, MAX_PREFIX_RULES)
}
