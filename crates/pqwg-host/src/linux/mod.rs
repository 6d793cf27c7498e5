//! Linux: surveys the host, and carries out a footprint's steps.

pub(crate) mod dns;
mod exceptions;
mod firewall;
mod forwarding;
mod layout;
mod netlink;

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

pub(crate) use dns::name_servers;
pub(crate) use forwarding::{forwarding_switch_if_off, has_refused_to_forward};
use ipnet::IpNet;
use layout::{Ipv6, SourceMarks, Survey};
pub use netlink::Netlink;
use netlink::Verb;
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};
use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{AccessFlags, access};
use pqwg_config::config::Table;

use super::error::Doing;
use super::footprint::{Filter, Footprint, Item, Step};
use super::journal::Journal;
use super::{Error, Needs, tool};

const FIRST_MARK: u32 = 51820;
const MAIN_RULE_PRIORITY: u32 = 32766;
const SOURCE_MARKS: &str = "/proc/sys/net/ipv4/conf/all/src_valid_mark";

/// Documentation addresses, which only a default route leads to.
const ANYWHERE: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 255)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 0)),
];

/// Nothing that Linux is told outlasts a reboot, so the journal need not either.
pub(crate) const OUTLASTS_REBOOT: bool = false;

pub(crate) fn journal_dir() -> PathBuf {
    pqwg_control::run_dir()
}

/// The system's name for an interface's device, if it exists.
pub fn device(name: &str) -> Option<String> {
    if_nametoindex(name).ok().map(|_| name.to_owned())
}

/// The process behind a control socket; 0 if it is in another PID namespace.
pub fn daemon_pid(socket: &UnixStream) -> io::Result<i32> {
    Ok(getsockopt(socket, sockopt::PeerCredentials)?.pid())
}

/// Linux's programs fail by their exit status.
pub(crate) fn complaint(_program: &str, _stdout: &str, _stderr: &str) -> Option<String> {
    None
}

/// Lets a socket past the footprint's routing and firewall.
pub(crate) fn keep_out_of_tunnel(
    socket: &socket2::Socket,
    _destination: IpAddr,
    footprint: &Footprint,
) -> io::Result<()> {
    footprint.mark().map_or(Ok(()), |mark| socket.set_mark(mark))
}

/// The smallest MTU of the routes to `endpoints`, apart from those into the interface itself.
pub(crate) fn path_mtu(name: &str, endpoints: &[IpAddr], current: &Footprint) -> Option<u32> {
    let (netlink, device) = (Netlink::open().ok()?, if_nametoindex(name).ok());
    let mark = current.mark().unwrap_or(0);
    let paths = endpoints.iter().filter_map(|&endpoint| netlink.path_to(endpoint, mark));
    paths.filter(|&(through, _)| Some(through) != device).map(|(_, mtu)| mtu).min()
}

pub(crate) fn plan(needs: &Needs<'_>, current: &Footprint) -> Result<Footprint, Error> {
    let netlink = Netlink::open().doing("open a netlink socket")?;
    let device = if_nametoindex(needs.name).ok();
    let survey = survey(&netlink, needs, current).doing("read the host's routing")?;
    let footprint = layout::plan(needs, &survey)?;
    if !needs.interface.dns.is_empty() || !needs.interface.dns_search.is_empty() {
        dns::check_writable(survey.dns)?;
    }

    let tables: BTreeSet<_> = routes(&footprint.items).map(|(table, _)| table).collect();
    for table in tables {
        let rivals = netlink.rivals_in(table, device).doing("read the host's routes")?;
        let is_wanted = |&prefix: &IpNet| footprint.items.contains(&Item::Route { table, prefix });
        if let Some(prefix) = rivals.into_iter().find(is_wanted) {
            return Err(Error::RouteTaken(prefix));
        }
    }
    Ok(footprint)
}

fn survey(netlink: &Netlink, needs: &Needs<'_>, current: &Footprint) -> io::Result<Survey> {
    let rules = netlink.rules()?;
    let neighbours = Journal::of(needs.name).neighbours();

    let mut free_mark = current.automatic_mark.unwrap_or(FIRST_MARK);
    while current.automatic_mark.is_none()
        && (rules.iter().any(|(_, numbers)| numbers.contains(&free_mark))
            || neighbours.iter().any(|other| other.automatic_mark == Some(free_mark))
            || netlink.table_has_routes(free_mark)?)
    {
        free_mark += 1;
    }

    let our_priority = current.items.iter().find_map(|item| match item {
        Item::Rule(rule) => Some(rule.priority),
        _ => None,
    });
    let first = rules.iter().map(|&(priority, _)| priority).filter(|&priority| priority > 0).min();

    let is_ours =
        neighbours.iter().chain([current]).any(|other| other.items.contains(&Item::SourceMarks));
    Ok(Survey {
        free_mark,
        priority: our_priority
            .unwrap_or(first.unwrap_or(MAIN_RULE_PRIORITY).saturating_sub(2).max(1)),
        path_mtu: path_mtu(needs.name, &needs.endpoints, current)
            .or_else(|| ANYWHERE.iter().find_map(|&ip| path_mtu(needs.name, &[ip], current))),
        named_table: match &needs.interface.table {
            Table::Named(name) => layout::table_number(&rt_tables(), name),
            _ => None,
        },
        ipv6: match fs::read_to_string("/proc/net/if_inet6") {
            _ if sysctl_is("/proc/sys/net/ipv6/conf/default/disable_ipv6", "0") => Ipv6::On,
            Ok(addresses) if !addresses.is_empty() => Ipv6::NotForUs,
            _ => Ipv6::Off,
        },
        filter: (tool::find("nft").map(|_| Filter::Nft))
            .or_else(|| tool::find("iptables").map(|_| Filter::Iptables)),
        dns: dns::manager(),
        source_marks: match (sysctl_is(SOURCE_MARKS, "1"), access(SOURCE_MARKS, AccessFlags::W_OK))
        {
            (true, _) if !is_ours => SourceMarks::On,
            (false, Err(Errno::EROFS)) => SourceMarks::ReadOnly,
            _ => SourceMarks::Ours,
        },
    })
}

fn rt_tables() -> String {
    let directories = ["/etc/iproute2", "/usr/share/iproute2", "/usr/lib/iproute2"].map(Path::new);
    let files = directories.into_iter().flat_map(|directory| {
        let extra = fs::read_dir(directory.join("rt_tables.d")).into_iter().flatten().flatten();
        let extra = extra
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|e| e == "conf"));
        [directory.join("rt_tables")].into_iter().chain(extra)
    });
    files.filter_map(|file| fs::read_to_string(file).ok()).collect::<Vec<_>>().join("\n")
}

pub(crate) fn apply(name: &str, step: &Step<'_>) -> Result<(), Error> {
    let (verb, doing) = match step {
        Step::Add(_) => (Verb::Add, "add"),
        Step::Remove(_) => (Verb::Remove, "remove"),
    };
    let netlink = Netlink::open().doing("open a netlink socket")?;
    if let [Item::Route { .. }, ..] = step.items() {
        return change_routes(&netlink, verb, name, routes(step.items().iter().copied()).collect());
    }
    step.items().iter().try_for_each(|item| match (item, verb) {
        (Item::Firewall(firewall), _) => firewall::change(verb, name, firewall),
        (Item::Dns(dns), _) => dns::change(verb, name, dns),
        (Item::SourceMarks, _) => change_source_marks(verb, name),
        (Item::DeviceUp { mtu }, Verb::Add) => {
            netlink.raise(name, *mtu).doing(format_args!("bring {name} up with MTU {mtu}"))
        }
        (Item::Address(address), Verb::Add) => {
            netlink.add_address(name, *address).doing(format_args!("add the address {address}"))
        }
        (Item::Address(address), Verb::Remove) => {
            // Where this can be set, the other addresses of the network are not lost for a moment.
            let _ = fs::write(format!("/proc/sys/net/ipv4/conf/{name}/promote_secondaries"), "1");
            netlink
                .remove_address(name, *address)
                .doing(format_args!("remove the address {address}"))
        }
        (Item::Beside { table, prefix }, _) => netlink
            .change_throw(verb, *table, *prefix)
            .doing(format_args!("{doing} the route to {prefix} beside the tunnel")),
        (Item::Unreachable { table, prefix }, _) => netlink
            .change_unreachable(verb, *table, *prefix)
            .doing(format_args!("{doing} the route that shuts off {prefix}")),
        (Item::Rule(rule), _) => {
            netlink.change_rule(verb, *rule).doing(format_args!("{doing} a policy rule"))
        }
        (Item::DeviceUp { .. } | Item::Route { .. } | Item::Bypass { .. }, _) => Ok(()),
    })
}

fn routes<'a>(items: impl IntoIterator<Item = &'a Item>) -> impl Iterator<Item = (u32, IpNet)> {
    items.into_iter().filter_map(|item| match *item {
        Item::Route { table, prefix } => Some((table, prefix)),
        _ => None,
    })
}

fn change_routes(
    netlink: &Netlink,
    verb: Verb,
    name: &str,
    mut routes: Vec<(u32, IpNet)>,
) -> Result<(), Error> {
    let device = if_nametoindex(name).map_err(|_| Error::NoDevice(name.to_owned()))?;
    if verb == Verb::Add {
        // With our own routes left out, any that the kernel says exists is someone else's.
        let present = netlink.routes_through(device).doing("read the host's routes")?;
        let present: HashSet<_> = present.into_iter().collect();
        routes.retain(|route| !present.contains(route));
    }
    netlink.change_routes(verb, device, &routes).or_else(|refusal| {
        let Some(&(_, prefix)) = routes.get(refusal.index) else {
            return Err(refusal.cause).doing("change routes");
        };
        match refusal.cause.kind() {
            io::ErrorKind::AlreadyExists => Err(Error::RouteTaken(prefix)),
            _ => Err(refusal.cause).doing(format_args!("change the route to {prefix}")),
        }
    })
}

fn change_source_marks(verb: Verb, name: &str) -> Result<(), Error> {
    let is_shared = || {
        Journal::of(name).neighbours().iter().any(|other| other.items.contains(&Item::SourceMarks))
    };
    let value = match verb {
        Verb::Add => "1",
        Verb::Remove if is_shared() => return Ok(()),
        Verb::Remove => "0",
    };
    if sysctl_is(SOURCE_MARKS, value) {
        return Ok(());
    }
    fs::write(SOURCE_MARKS, value)
        .doing(format_args!("set net.ipv4.conf.all.src_valid_mark={value}"))
}

fn sysctl_is(path: &str, value: &str) -> bool {
    fs::read_to_string(path).is_ok_and(|text| text.trim() == value)
}

/// Puts back policy rules that something else deletes, as systemd-networkd does when it restarts.
pub(crate) fn watch(name: &str) -> io::Result<()> {
    if let Err(error) = watch_dns(name) {
        log::error!("cannot watch the host's DNS: {error}");
    }
    let mut events = Socket::new(NETLINK_ROUTE)?;
    events.bind_auto()?;
    events.add_membership(libc::RTNLGRP_IPV4_RULE)?;
    events.add_membership(libc::RTNLGRP_IPV6_RULE)?;
    loop {
        // What an event says does not matter, nor whether some were lost: the journal decides.
        match events.recv(&mut Vec::with_capacity(1), 0) {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EINTR)) => {
                return Err(error);
            }
            _ => {}
        }
        // One repair answers a burst, and a program that keeps deleting cannot make us spin.
        std::thread::sleep(Duration::from_millis(20));
        while events.recv(&mut Vec::with_capacity(1), libc::MSG_DONTWAIT).is_ok() {}
        let mut attempts = std::iter::repeat_with(|| restore_rules(name));
        if let Some(Err(error)) = attempts.find(|result| !matches!(result, Err(Error::Busy(_)))) {
            log::warn!("policy rules may be missing: {error}");
        }
    }
}

fn watch_dns(name: &str) -> io::Result<()> {
    let (bell, name) = (dns::watch(name)?, name.to_owned());
    bell.set_nonblocking(false)?;
    let watcher = move || {
        while bell.recv(&mut [0]).is_ok() {
            if let Err(error) = restore_dns(&name) {
                log::warn!("lookups may not go to the servers in DNS: {error}");
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    std::thread::Builder::new().name("host".into()).spawn(watcher).map(drop)
}

fn restore_dns(name: &str) -> Result<(), Error> {
    let journal = Journal::of(name);
    let _lock = journal.lock()?;
    let items = journal.read_without_routes()?.unwrap_or_default().items;
    items.iter().try_for_each(|item| match item {
        Item::Dns(dns) if !dns::is_in_force(name, dns) => dns::change(Verb::Add, name, dns),
        _ => Ok(()),
    })
}

fn restore_rules(name: &str) -> Result<(), Error> {
    let journal = Journal::of(name);
    let rules = || -> Result<Vec<Item>, Error> {
        let items = journal.read_without_routes()?.unwrap_or_default().items;
        Ok(items.into_iter().filter(|item| matches!(item, Item::Rule(_))).collect())
    };
    if rules()?.is_empty() {
        return Ok(());
    }
    // A `reload` or `down` that is deleting rules holds the lock until the journal agrees.
    let _lock = journal.lock()?;
    apply(name, &Step::Add(rules()?.iter().collect()))
}
