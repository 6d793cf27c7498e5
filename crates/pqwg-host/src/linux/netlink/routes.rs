//! Routes.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteProtocol, RouteScope, RouteType,
};

use super::{Message, Netlink, Refusal, family};
use crate::footprint::{Item, MAIN_TABLE, Verb};
use crate::prefixes::{EVERYTHING, is_ipv6};

const LOOPBACK: u32 = 1;
/// Worse than that of a route through the device, in either family.
const LAST_RESORT: u32 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::linux) struct Route {
    pub(in crate::linux) table: u32,
    pub(in crate::linux) prefix: IpNet,
    pub(in crate::linux) device: Option<u32>,
    pub(in crate::linux) gateway: Option<IpAddr>,
    kind: Kind,
    /// Whether it has link scope, which only IPv4 knows.
    is_on_link: bool,
    source: Option<IpAddr>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Unicast,
    Unreachable,
    Throw,
}

/// Which routes to list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::linux) enum Routes {
    All,
    In(u32),
}

impl Route {
    /// The route that an item stands for, if it is one.
    pub(in crate::linux) fn of(item: &Item, device: Option<u32>) -> Option<Self> {
        let (kind, table, prefix, device) = match *item {
            Item::Route { table, prefix } | Item::Steer { table, prefix, .. } => {
                (Kind::Unicast, table, prefix, device)
            }
            Item::Unreachable { table, prefix } => (Kind::Unreachable, table, prefix, None),
            Item::Throw { table, prefix } => (Kind::Throw, table, prefix, None),
            _ => return None,
        };
        let source = if let Item::Steer { source, .. } = *item { source } else { None };
        let is_on_link =
            source.is_some() || (matches!(item, Item::Route { .. }) && !is_ipv6(&prefix));
        Some(Self { table, prefix, device, gateway: None, kind, is_on_link, source })
    }

    fn read(message: &RouteMessage) -> Option<Self> {
        let kind = match message.header.kind {
            RouteType::Unicast => Kind::Unicast,
            RouteType::Unreachable => Kind::Unreachable,
            RouteType::Throw => Kind::Throw,
            _ => return None,
        };
        let ip = |address: &RouteAddress| match *address {
            RouteAddress::Inet(address) => Some(IpAddr::from(address)),
            RouteAddress::Inet6(address) => Some(IpAddr::from(address)),
            _ => None,
        };
        let prefix = EVERYTHING[usize::from(message.header.address_family == family(true))];
        let (table, is_on_link) =
            (message.header.table.into(), message.header.scope == RouteScope::Link);
        let mut route =
            Self { table, prefix, device: None, gateway: None, kind, is_on_link, source: None };
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Table(table) => route.table = *table,
                RouteAttribute::Oif(device) if kind == Kind::Unicast => {
                    route.device = Some(*device)
                }
                RouteAttribute::Gateway(gateway) => route.gateway = ip(gateway),
                RouteAttribute::PrefSource(source) => route.source = ip(source),
                RouteAttribute::Destination(address) => {
                    route.prefix =
                        IpNet::new(ip(address)?, message.header.destination_prefix_length).ok()?;
                }
                _ => {}
            }
        }
        Some(route)
    }

    fn message(&self, verb: Verb) -> Message {
        let mut message = RouteMessage::default();
        let (header, ipv6) = (&mut message.header, is_ipv6(&self.prefix));
        header.address_family = family(ipv6);
        header.destination_prefix_length = self.prefix.prefix_len();
        header.kind = match self.kind {
            Kind::Unicast => RouteType::Unicast,
            Kind::Unreachable => RouteType::Unreachable,
            Kind::Throw => RouteType::Throw,
        };
        // IPv6 tells routes apart by their device, and not by their kind.
        let device = self.device.or(ipv6.then_some(LOOPBACK));
        message.attributes = vec![
            RouteAttribute::Destination(self.prefix.addr().into()),
            RouteAttribute::Table(self.table),
        ];
        message.attributes.extend(device.map(RouteAttribute::Oif));
        message
            .attributes
            .extend(self.source.map(|source| RouteAttribute::PrefSource(source.into())));
        header.scope = if self.is_on_link { RouteScope::Link } else { RouteScope::Universe };
        if verb == Verb::Remove {
            header.protocol = RouteProtocol::Unspec;
            return Message::DelRoute(message);
        }
        // systemd-networkd removes routes with no device unless they are the kernel's.
        header.protocol =
            if self.device.is_some() { RouteProtocol::Boot } else { RouteProtocol::Kernel };
        if self.kind == Kind::Unreachable {
            let metric = if self.table == MAIN_TABLE { 1 } else { LAST_RESORT };
            message.attributes.push(RouteAttribute::Priority(metric));
        }
        Message::NewRoute(message)
    }
}

impl Netlink {
    /// A new route goes ahead of another's to the same prefix, unless that is the host's default route.
    pub(in crate::linux) fn change_routes(
        &self,
        verb: Verb,
        routes: &[Route],
    ) -> Result<(), Refusal> {
        let harmless: &[_] =
            if verb == Verb::Add { &[libc::EEXIST] } else { &[libc::ESRCH, libc::ENOENT] };
        let is_default =
            |route: &Route| route.table == MAIN_TABLE && route.prefix.prefix_len() == 0;
        let mut done = 0;
        for batch in routes.chunk_by(|a, b| is_default(a) == is_default(b)) {
            let flags = match verb {
                Verb::Add if batch.iter().take(1).any(is_default) => NLM_F_CREATE | NLM_F_APPEND,
                Verb::Add => NLM_F_CREATE,
                Verb::Remove => 0,
            };
            (self.change_all(batch.iter().map(|route| route.message(verb)), flags, harmless))
                .map_err(|refusal| Refusal { index: done + refusal.index, ..refusal })?;
            done += batch.len();
        }
        Ok(())
    }

    pub(in crate::linux) fn routes(
        &self,
        which: Routes,
        mut each: impl FnMut(&Route),
    ) -> io::Result<()> {
        for ipv6 in [false, true] {
            let mut request = RouteMessage::default();
            request.header.address_family = family(ipv6);
            if let Routes::In(table) = which {
                request.attributes.push(RouteAttribute::Table(table));
            }
            let result = self.query(Message::GetRoute(request), NLM_F_DUMP, |message| {
                let Message::NewRoute(found) = message else { return };
                // A kernel without the family answers with those that it has.
                let route =
                    Route::read(&found).filter(|_| found.header.address_family == family(ipv6));
                route
                    .filter(|it| [Routes::All, Routes::In(it.table)].contains(&which))
                    .iter()
                    .for_each(&mut each);
            });
            match result {
                // A table that was never used does not exist.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other?,
            }
        }
        Ok(())
    }

    /// The device and MTU that a datagram with this mark would meet on its way to `destination`.
    pub(in crate::linux) fn path_to(&self, destination: IpAddr, mark: u32) -> Option<(u32, u32)> {
        let mut request = RouteMessage::default();
        request.header.address_family = family(destination.is_ipv6());
        request.header.destination_prefix_length = IpNet::from(destination).prefix_len();
        request.attributes =
            vec![RouteAttribute::Destination(destination.into()), RouteAttribute::Mark(mark)];
        let mut found = Vec::new();
        self.query(Message::GetRoute(request), NLM_F_ACK, |message| {
            if let Message::NewRoute(route) = message {
                found = route.attributes;
            }
        })
        .ok()?;

        let (mut device, mut mtu) = (None, None);
        for attribute in found {
            match attribute {
                RouteAttribute::Oif(index) => device = Some(index),
                RouteAttribute::Metrics(metrics) => {
                    mtu = metrics.into_iter().find_map(|metric| match metric {
                        RouteMetric::Mtu(mtu) => Some(mtu),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        Some((device?, mtu.or_else(|| self.mtu_if_up(device?))?))
    }
}
