//! What the host should have, and the order in which to get there. No system calls.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

/// The routing table that every host has.
pub(crate) const MAIN_TABLE: u32 = 254;

/// Everything that one interface puts on the host, and a few notes for the next command.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    /// `up` has begun and not finished.
    pub(crate) is_starting: bool,
    /// Whether the MTU follows the routes to the endpoints.
    pub(crate) automatic_mtu: bool,
    /// The mark that was picked for want of a FwMark.
    pub(crate) automatic_mark: Option<u32>,
    /// The last addresses of the peers that the host's lookups go through.
    pub(crate) resolved: Vec<(String, IpAddr)>,
    /// Names of such peers that have had no address yet.
    pub(crate) unresolved: Vec<String>,
    /// The name servers that the host had without the tunnel.
    pub(crate) name_servers: Vec<SocketAddr>,
    pub(crate) items: BTreeSet<Item>,
}

/// One thing on the host. Items go on in this order and come off in reverse, so the firewall covers
/// all the rest and traffic is steered into the tunnel only once it has somewhere to go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Item {
    Firewall(Firewall),
    /// `src_valid_mark` is on, and was off before pqwg came.
    SourceMarks,
    /// Stands in for a route that the device cannot have, so that nothing leaks past the tunnel.
    Unreachable {
        table: u32,
        prefix: IpNet,
    },
    DeviceUp {
        mtu: u32,
    },
    Address(IpNet),
    /// A host route that keeps an endpoint out of the tunnel; with no gateway, a black hole.
    Bypass {
        endpoint: IpAddr,
        gateway: Option<Gateway>,
    },
    /// A hole in a full tunnel's table: the prefix is routed as if there were no tunnel.
    Beside {
        table: u32,
        prefix: IpNet,
    },
    Route {
        table: u32,
        prefix: IpNet,
    },
    Rule(Rule),
    Dns(Dns),
}

/// A route is tied to its device, so the same gateway on another device needs a new one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gateway {
    /// As `route` takes it: an IPv6 gateway has a zone, such as `fe80::1%en0`.
    pub(crate) address: String,
    pub(crate) device: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Firewall {
    pub(crate) program: Filter,
    /// The mark on the tunnel's own datagrams.
    pub(crate) mark: u32,
    pub(crate) kill_switch: bool,
    /// Whether the rules that a full tunnel needs are there.
    pub(crate) full_tunnel: bool,
    /// Our addresses, which only the tunnel may reach.
    pub(crate) guarded: Vec<IpAddr>,
    /// What the kill switch lets out.
    pub(crate) allowed: Vec<IpNet>,
    /// If there are any, the only name servers that may be asked in `allowed`.
    pub(crate) only_dns: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Filter {
    #[default]
    Nft,
    Iptables,
}

/// A policy rule of a full tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rule {
    pub(crate) priority: u32,
    pub(crate) ipv6: bool,
    /// Sends all that lacks this mark to the table of the same number. Without a mark, the rule
    /// consults the main table and ignores its default route.
    pub(crate) unless_mark: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct Dns {
    pub(crate) manager: DnsManager,
    pub(crate) servers: Vec<IpAddr>,
    pub(crate) search: Vec<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub(crate) enum DnsManager {
    Resolved,
    Resolvconf,
    /// No program that we can tell has the say over /etc/resolv.conf.
    File,
    Networksetup,
}

/// Items of one kind. Adding what is there already, or removing what is not, is no error.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step<'a> {
    Add(Vec<&'a Item>),
    Remove(Vec<&'a Item>),
}

impl Footprint {
    /// The part that stays when the daemon dies, if there is a kill switch.
    pub(crate) fn kill_switch(&self) -> Option<Self> {
        let firewall = self
            .items
            .iter()
            .find(|item| matches!(item, Item::Firewall(firewall) if firewall.kill_switch))?;
        Some(Self { items: BTreeSet::from([firewall.clone()]), ..self.notes() })
    }

    /// The notes alone, with nothing on the host.
    pub(crate) fn notes(&self) -> Self {
        let (resolved, name_servers) = (self.resolved.clone(), self.name_servers.clone());
        let unresolved = self.unresolved.clone();
        Self { items: BTreeSet::new(), resolved, unresolved, name_servers, ..*self }
    }

    pub(crate) fn without_routes(&self) -> Self {
        let items = self.items.iter().filter(|item| !item.is_route()).cloned().collect();
        Self { items, ..self.notes() }
    }

    pub(crate) fn items_with_routes_last(&self) -> impl Iterator<Item = &Item> {
        let others = self.items.iter().filter(|item| !item.is_route());
        others.chain(self.items.iter().filter(|item| item.is_route()))
    }

    pub(crate) fn addresses_of(&self, name: &str) -> Vec<IpAddr> {
        self.resolved.iter().filter(|(known, _)| known == name).map(|&(_, ip)| ip).collect()
    }

    /// Whether the name is that of a peer which the host's lookups go through.
    pub(crate) fn is_carrier(&self, name: &str) -> bool {
        self.resolved.iter().map(|(known, _)| known).chain(&self.unresolved).any(|it| it == name)
    }

    /// The device's MTU, if it is up.
    pub(crate) fn mtu(&self) -> Option<u32> {
        self.items.iter().find_map(|item| match item {
            Item::DeviceUp { mtu } => Some(*mtu),
            _ => None,
        })
    }

    pub(crate) fn uses_ipv6(&self) -> bool {
        self.items.iter().any(|item| {
            matches!(item, Item::Address(IpNet::V6(_)) | Item::Route { prefix: IpNet::V6(_), .. })
        })
    }

    /// The servers of the `DNS` line.
    pub(crate) fn dns_servers(&self) -> &[IpAddr] {
        match self.items.last() {
            Some(Item::Dns(dns)) => &dns.servers,
            _ => &[],
        }
    }

    /// The mark that leads a datagram past this routing and firewall.
    pub(crate) fn mark(&self) -> Option<u32> {
        match self.items.first() {
            Some(Item::Firewall(firewall)) => Some(firewall.mark),
            _ => None,
        }
    }

    pub(crate) fn union(&self, next: &Self) -> Self {
        Self { items: &self.items | &next.items, ..next.notes() }
    }

    /// What may be on the host once `done` has been applied and `failed` has not, or only in part.
    pub(crate) fn after_failure(&self, done: &[Step<'_>], failed: &Step<'_>) -> Self {
        let is_atomic =
            matches!(failed.items(), [Item::Firewall(Firewall { program: Filter::Nft, .. })]);
        let mut left = self.clone();
        for step in done.iter().chain((!is_atomic).then_some(failed)) {
            left.items.extend(step.items().iter().copied().cloned());
        }
        left
    }

    /// Forgets what the kernel drops along with the device.
    pub(crate) fn without_device(mut self) -> Self {
        self.items.retain(|item| {
            !matches!(item, Item::DeviceUp { .. } | Item::Address(_) | Item::Route { .. })
        });
        self
    }

    /// Adds every item of `wanted`, since others may have removed some, and removes what is stale.
    pub(crate) fn steps_to<'a>(&'a self, wanted: &'a Self) -> Vec<Step<'a>> {
        let replacers: Vec<_> = wanted.items.iter().filter(|item| item.replaces(item)).collect();
        let (early, late): (Vec<_>, Vec<_>) = self
            .items
            .difference(&wanted.items)
            .filter(|old| !replacers.iter().any(|new| new.replaces(old)))
            .partition(|old| old.goes_early());

        let (addresses, others): (Vec<_>, Vec<_>) =
            early.into_iter().partition(|old| matches!(old, Item::Address(_)));
        let (device, routing): (Vec<_>, Vec<_>) = wanted.items.iter().partition(|new| {
            matches!(
                new,
                Item::Firewall(_)
                    | Item::SourceMarks
                    | Item::Unreachable { .. }
                    | Item::DeviceUp { .. }
                    | Item::Address(_)
            )
        });

        let mut steps = Vec::new();
        steps.extend(by_kind(&others).map(Step::Remove));
        steps.extend(by_kind(&device).map(Step::Add));
        if !addresses.is_empty() {
            // The kernel may take other addresses and routes away with a stale address.
            steps.push(Step::Remove(addresses));
            let again = by_kind(&device).filter(|kind| matches!(kind[..], [Item::Address(_), ..]));
            steps.extend(again.map(Step::Add));
        }
        steps.extend(by_kind(&routing).map(Step::Add));
        steps.extend(by_kind(&late).rev().map(Step::Remove));
        steps
    }
}

impl<'a> Step<'a> {
    pub(crate) fn items(&self) -> &[&'a Item] {
        let (Self::Add(items) | Self::Remove(items)) = self;
        items
    }
}

fn by_kind<'a>(items: &[&'a Item]) -> impl DoubleEndedIterator<Item = Vec<&'a Item>> {
    items
        .chunk_by(|a, b| std::mem::discriminant(*a) == std::mem::discriminant(*b))
        .map(<[_]>::to_vec)
}

impl Item {
    fn is_route(&self) -> bool {
        matches!(self, Self::Route { .. })
    }

    /// Whether adding this overwrites `old`, leaving no gap between the two.
    fn replaces(&self, old: &Self) -> bool {
        match (self, old) {
            (Self::DeviceUp { .. }, Self::DeviceUp { .. }) => true,
            (Self::Dns(new), Self::Dns(old)) => new.manager == old.manager,
            (Self::Firewall(new), Self::Firewall(old)) => {
                (new.program, old.program) == (Filter::Nft, Filter::Nft)
            }
            _ => false,
        }
    }

    /// Whether removing this after its successor came would harm the successor.
    fn goes_early(&self) -> bool {
        matches!(
            self,
            Self::Address(_)
                | Self::Bypass { .. }
                | Self::Firewall(Firewall { program: Filter::Iptables, .. })
        )
    }
}

#[cfg(test)]
pub(crate) mod tests;
