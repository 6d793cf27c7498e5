//! macOS: surveys the host, and carries out a footprint's steps with ifconfig, route and networksetup.

mod dns;
mod layout;

use std::net::{IpAddr, SocketAddr};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, io};

use ipnet::IpNet;
use layout::Survey;
#[cfg(target_os = "macos")]
pub(crate) use layout::complaint;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::if_nametoindex;
use nix::sys::socket::SockaddrStorage;
use pqwg_control::{Client, run_dir};
use socket2::{Domain, Socket, Type};

use super::error::Doing;
use super::footprint::{Footprint, Item, Step};
use super::journal::Journal;
use super::{Error, Host, Needs, names, tool};

/// An endpoint that moves makes no routing event, so the endpoints are compared this often.
const ENDPOINT_CHECK: Duration = Duration::from_secs(2);

/// DNS settings outlast a reboot, so the journal must too, which /var/run does not.
pub(crate) const OUTLASTS_REBOOT: bool = true;

pub(crate) fn journal_dir() -> PathBuf {
    if env::var_os("PQWG_RUN_DIR").is_some() { run_dir() } else { "/var/db/pqwg".into() }
}

/// The system's name for an interface's device, if it exists.
pub fn device(name: &str) -> Option<String> {
    // A name file that a killed daemon left may name a utun that is now someone else's.
    Client::connect(name).ok()?;
    let named = fs::read_to_string(run_dir().join(format!("{name}.name")));
    let device = named.as_deref().map_or(name, str::trim);
    if_nametoindex(device).ok().map(|_| device.to_owned())
}

/// The process behind a control socket.
#[cfg(target_os = "macos")]
pub fn daemon_pid(socket: &std::os::unix::net::UnixStream) -> io::Result<i32> {
    use nix::sys::socket::{getsockopt, sockopt};
    Ok(getsockopt(socket, sockopt::LocalPeerPid)?)
}

pub(crate) fn plan(needs: &Needs<'_>, _current: &Footprint) -> Result<Footprint, Error> {
    layout::plan(needs, &survey()?)
}

/// The MTU of the device with the default route.
pub(crate) fn path_mtu(_name: &str, _endpoints: &[IpAddr], _current: &Footprint) -> Option<u32> {
    survey().ok()?.path_mtu
}

/// The name servers that DHCP has offered, which our own settings hide.
pub(crate) fn name_servers() -> Vec<SocketAddr> {
    let offered = |uplink: &layout::Uplink| {
        let text = ask("ipconfig", &["getoption", &uplink.gateway.device, "domain_name_server"]);
        Some((text.ok()?.trim().parse::<IpAddr>().ok()?, 53).into())
    };
    uplinks().unwrap_or_default().iter().filter_map(offered).collect()
}

/// Binds a socket to the device with the default route.
#[cfg(target_os = "macos")]
pub(crate) fn keep_out_of_tunnel(
    socket: &Socket,
    destination: IpAddr,
    _footprint: &Footprint,
) -> io::Result<()> {
    let uplinks = uplinks().map_err(io::Error::other)?;
    let uplink = uplinks.iter().find(|uplink| uplink.ipv6 == destination.is_ipv6());
    let device = &uplink.ok_or(io::ErrorKind::NetworkUnreachable)?.gateway.device;
    let index = std::num::NonZeroU32::new(if_nametoindex(device.as_str())?);
    match destination {
        IpAddr::V4(_) => socket.bind_device_by_index_v4(index),
        IpAddr::V6(_) => socket.bind_device_by_index_v6(index),
    }
}

/// The sysctl to set, if packets are not forwarded.
pub(crate) fn forwarding_switch_if_off(_name: &str, ipv6: bool) -> Option<&'static str> {
    let switch = if ipv6 { "net.inet6.ip6.forwarding" } else { "net.inet.ip.forwarding" };
    (ask("sysctl", &["-n", switch]).ok()?.trim() == "0").then_some(switch)
}

/// We know of no count that tells.
pub(crate) fn has_refused_to_forward(_name: &str, _ipv6: bool) -> bool {
    false
}

fn ask(program: &str, args: &[&str]) -> Result<String, Error> {
    tool::run(program, args, Stdio::null())
}

fn uplinks() -> Result<Vec<layout::Uplink>, Error> {
    Ok(layout::uplinks(&ask("netstat", &["-nr"])?))
}

fn survey() -> Result<Survey, Error> {
    let uplinks = uplinks()?;
    let ifconfig =
        uplinks.first().and_then(|uplink| ask("ifconfig", &[&uplink.gateway.device]).ok());
    let ip = |address: Option<SockaddrStorage>| {
        let address = address?;
        let v4 = address.as_sockaddr_in().map(|address| IpAddr::from(address.ip()));
        v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    };
    let local_networks = (getifaddrs().doing("list the host's addresses")?)
        .filter(|entry| !entry.interface_name.starts_with("utun"))
        .filter_map(|entry| IpNet::with_netmask(ip(entry.address)?, ip(entry.netmask)?).ok())
        .collect();
    Ok(Survey { uplinks, local_networks, path_mtu: ifconfig.as_deref().and_then(layout::mtu) })
}

pub(crate) fn apply(name: &str, step: &Step<'_>) -> Result<(), Error> {
    let add = matches!(step, Step::Add(_));
    let device = device(name).unwrap_or_else(|| name.to_owned());
    let backup = journal_dir().join(format!("{name}.dns"));
    let networksetup = &mut |args: &[&str]| tool::change(name, "networksetup", args, "");
    step.items().iter().try_for_each(|item| match item {
        Item::Dns(wanted) if add => dns::set(networksetup, &backup, wanted),
        Item::Dns(_) => dns::restore(networksetup, &backup),
        Item::Route { prefix, .. } if add => {
            change(name, item, add, &device)?;
            // A route that was there already may be ours, or another tunnel's.
            let family = if prefix.addr().is_ipv6() { "-inet6" } else { "-inet" };
            let found = ask("route", &["-n", "get", family, &prefix.to_string()])?;
            match layout::routed_through(&found) {
                Some(other) if other != device => Err(Error::RouteTaken(*prefix)),
                _ => Ok(()),
            }
        }
        _ => change(name, item, add, &device),
    })
}

fn change(name: &str, item: &Item, add: bool, device: &str) -> Result<(), Error> {
    const ALREADY_SO: [&str; 3] = ["File exists", "not in table", "assign requested address"];
    let Some(command) = layout::command(item, add, device) else { return Ok(()) };
    let mut words = command.split(' ');
    let program = words.next().unwrap_or_default();
    match tool::change(name, program, &words.collect::<Vec<_>>(), "") {
        Err(Error::Tool { cause, .. }) if ALREADY_SO.iter().any(|text| cause.contains(text)) => {
            Ok(())
        }
        result => result.map(drop),
    }
}

/// Keeps host routes and DNS right as the Mac moves between networks.
pub(crate) fn watch(name: &str) -> io::Result<()> {
    let events = UnixDatagram::from(Socket::new(
        Domain::from(libc::AF_ROUTE),
        Type::from(libc::SOCK_RAW),
        None,
    )?);
    events.set_read_timeout(Some(ENDPOINT_CHECK))?;
    let (mut network, mut endpoints) = (None, Vec::new());
    loop {
        events.set_nonblocking(false)?;
        let has_event = match events.recv(&mut [0]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EINTR)) => {
                return Err(error);
            }
            _ => true,
        };
        if has_event {
            std::thread::sleep(Duration::from_millis(500));
            events.set_nonblocking(true)?;
            while events.recv(&mut [0]).is_ok() {}
        }
        let Some(now) = endpoints_of(name).filter(|now| has_event || *now != endpoints) else {
            continue;
        };
        match follow_network(name, &mut network) {
            Ok(()) => endpoints = now,
            Err(error) => log::warn!("routes to endpoints may be stale: {error}"),
        }
    }
}

/// `None` for a daemon that `up` did not start, or that does not answer.
fn endpoints_of(name: &str) -> Option<Vec<IpAddr>> {
    Journal::of(name).copy_path().exists().then_some(())?;
    let status = Client::connect(name).ok()?.status(false).ok()?;
    let in_use = status.peers.iter().filter_map(|peer| Some(peer.endpoint?.ip()));
    let ways =
        status.peers.iter().flat_map(|it| names::ways(&it.configured_endpoint, &it.fallback));
    let named = Journal::of(name).read_without_routes().ok().flatten().unwrap_or_default().resolved;
    let others = ways.filter_map(names::Way::address).chain(named.into_iter().map(|(_, ip)| ip));
    Some(in_use.chain(others).collect())
}

/// Converges when a host route is wrong or the network is not the one last seen, and not otherwise:
/// our own changes are events too.
fn follow_network(name: &str, last_seen: &mut Option<Survey>) -> Result<(), Error> {
    let mut host = Host::lock(name)?;
    let (Some(current), Some(endpoints)) = (host.current.clone(), endpoints_of(name)) else {
        return Ok(());
    };
    let survey = survey()?;
    let wanted = layout::with_bypasses(current.clone(), &endpoints, &survey);
    if wanted != current || last_seen.as_ref() != Some(&survey) {
        *last_seen = Some(survey);
        host.converge(wanted)?;
    }
    Ok(())
}
