//! Asking name servers beside the tunnel.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use pqwg_config::config::exit_resolvers;
use pqwg_dns::{Family, Question, Reply};
use socket2::{Domain, Socket, Type};

use crate::footprint::Footprint;
use crate::prefixes::is_private;
use crate::system;

const PORT: u16 = 53;
const SERVERS_ASKED: usize = 6;
const DOMAINS_SEARCHED: usize = 6;
const LIMIT_PER_SERVER: Duration = Duration::from_secs(2);
/// A server may send 512 bytes by UDP, and some send more.
const DATAGRAM: usize = 4096;

pub(super) enum Failure {
    NoSuchName(io::Error),
    /// No server said anything about the name. It holds why.
    NoAnswer(io::Error),
}

/// Finds a carrier, past whatever of `footprint` is in the way of the system's resolver.
pub(super) fn look_up(name: &str, footprint: &Footprint) -> Result<Vec<IpAddr>, Failure> {
    let hosts = std::fs::read("/etc/hosts").unwrap_or_default();
    let is_direct = (!footprint.plan.effect.hinders_lookups && footprint.plan.dns().is_none())
        || lists(&String::from_utf8_lossy(&hosts), name);
    let servers = if is_direct {
        Vec::new()
    } else {
        servers(footprint.dns_servers(), &footprint.notes.name_servers)
    };
    let (mut cause, spellings) = (None, spellings(name, footprint));
    let answer = servers.iter().find_map(|&server| match search(server, &spellings, footprint) {
        Ok(Ok(addresses)) => Some(addresses),
        Ok(Err(failure)) => {
            cause.get_or_insert(format!("the name server {} {failure}", server.ip()));
            None
        }
        Err(_) => None,
    });
    let no_answer = || {
        Failure::NoAnswer(io::Error::other(cause.as_deref().unwrap_or("no name server answers")))
    };
    match answer {
        Some(addresses) if !addresses.is_empty() => Ok(routable_first(addresses, footprint)),
        // The system also knows names that are not in the DNS.
        Some(_) => super::ask_system(name).map_err(|_| {
            Failure::NoSuchName(io::Error::other("the local name server knows no such name"))
        }),
        // Asking the system would send packets into the dead tunnel, and each starts a handshake.
        None if !servers.is_empty() && !footprint.notes.addresses_of(name).is_empty() => {
            Err(no_answer())
        }
        None => super::ask_system(name).map_err(|_| no_answer()),
    }
}

/// Puts last the addresses of a family that this network lacks.
pub(super) fn routable_first(mut addresses: Vec<IpAddr>, footprint: &Footprint) -> Vec<IpAddr> {
    addresses.sort_by_cached_key(|&ip| connect((ip, PORT).into(), Type::DGRAM, footprint).is_err());
    addresses
}

/// The servers of the network that the host is on, and then those that it had at `up`.
pub(super) fn local_servers(ours: &[IpAddr], earlier: &[SocketAddr]) -> Vec<SocketAddr> {
    let mut servers = system::name_servers();
    // A stub on this host would only pass the question into the tunnel.
    servers.retain(|server| {
        let ip = server.ip();
        !ip.is_loopback() && !ip.is_unspecified() && !ours.contains(&ip)
    });
    servers.extend(earlier);
    let mut seen = HashSet::new();
    servers.into_iter().filter(|&server| seen.insert(server)).take(SERVERS_ASKED).collect()
}

/// The last resort is a public server in the `DNS` line, which can be reached from outside too.
pub(super) fn servers(ours: &[IpAddr], earlier: &[SocketAddr]) -> Vec<SocketAddr> {
    let public = ours.iter().filter(|&&ip| !is_private(ip.into()) && !ip.is_loopback());
    let public = public.filter(|ip| !exit_resolvers(ip.is_ipv6()).contains(ip));
    let public = public.map(|&ip| (ip, PORT).into());
    local_servers(ours, earlier).into_iter().chain(public).take(SERVERS_ASKED).collect()
}

/// Whether the text of /etc/hosts has `name`.
fn lists(hosts: &str, name: &str) -> bool {
    let entries = hosts.lines().filter_map(|line| line.split('#').next());
    (entries.flat_map(|entry| entry.split_whitespace().skip(1)))
        .any(|listed| listed.eq_ignore_ascii_case(name))
}

/// A short name, as an office's proxy often has, is first sought in the local network's domains.
fn spellings(name: &str, footprint: &Footprint) -> Vec<String> {
    let ours = footprint.needs.iter().flat_map(|needs| &needs.dns_search);
    let mut seen: HashSet<_> = ours.cloned().chain([".".into()]).collect();
    let domains = (!name.contains('.')).then(system::search_domains).into_iter().flatten();
    let domains = domains.filter(|domain| seen.insert(domain.clone())).take(DOMAINS_SEARCHED);
    domains.map(|domain| format!("{name}.{domain}")).chain([name.into()]).collect()
}

/// Asks for each spelling until one has an address.
fn search(
    server: SocketAddr,
    spellings: &[String],
    footprint: &Footprint,
) -> io::Result<Result<Vec<IpAddr>, pqwg_dns::Failure>> {
    let mut answer = Ok(Vec::new());
    for name in spellings {
        answer = ask(server, name, footprint)?;
        if answer.as_ref().is_ok_and(|addresses| !addresses.is_empty()) {
            break;
        }
    }
    Ok(answer)
}

/// No addresses means that the server says there are none. The outer error is for one that is silent.
fn ask(
    server: SocketAddr,
    name: &str,
    footprint: &Footprint,
) -> io::Result<Result<Vec<IpAddr>, pqwg_dns::Failure>> {
    let deadline = Instant::now() + LIMIT_PER_SERVER;
    let mut socket = connect(server, Type::DGRAM, footprint)?;
    let mut open = Vec::new();
    for family in [Family::V4, Family::V6] {
        let id = getrandom::u32().map_err(io::Error::other)? as u16;
        let question = Question::new(id, name, family).ok_or(io::ErrorKind::InvalidInput)?;
        socket.write_all(question.as_bytes())?;
        open.push(question);
    }

    let (mut addresses, mut failure, mut buffer) = (Vec::new(), None, [0; DATAGRAM]);
    while !open.is_empty()
        && let Ok(len) = read_by(deadline, &mut socket, &mut buffer)
    {
        open.retain(|question| {
            let reply = match question.read(&buffer[..len]) {
                None => return true,
                Some(Reply::Truncated) => ask_by_tcp(server, question, footprint).ok().flatten(),
                reply => reply,
            };
            match reply {
                Some(Reply::Addresses(found)) => addresses.extend(found),
                Some(Reply::Failed(cause)) => failure = Some(cause),
                Some(Reply::Truncated) | None => failure = Some(pqwg_dns::Failure::Damaged),
            }
            false
        });
    }
    match failure {
        _ if !addresses.is_empty() => Ok(Ok(addresses)),
        Some(failure) => Ok(Err(failure)),
        None if open.is_empty() => Ok(Ok(addresses)),
        None => Err(io::ErrorKind::TimedOut.into()),
    }
}

fn ask_by_tcp(
    server: SocketAddr,
    question: &Question,
    footprint: &Footprint,
) -> io::Result<Option<Reply>> {
    let deadline = Instant::now() + LIMIT_PER_SERVER;
    let mut socket = connect(server, Type::STREAM, footprint)?;
    let bytes = question.as_bytes();
    socket.write_all(&[&(bytes.len() as u16).to_be_bytes(), bytes].concat())?;
    let (mut buffer, mut filled) = (vec![0; 2 + usize::from(u16::MAX)], 0);
    while filled < 2 + usize::from(u16::from_be_bytes([buffer[0], buffer[1]])) {
        match read_by(deadline, &mut socket, &mut buffer[filled..])? {
            0 => return Ok(None),
            len => filled += len,
        }
    }
    Ok(question.read(&buffer[2..filled]))
}

fn read_by(deadline: Instant, socket: &mut Socket, buffer: &mut [u8]) -> io::Result<usize> {
    // A time-out that rounds to zero would mean none.
    let left = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
    socket.set_read_timeout(Some(left + Duration::from_millis(1)))?;
    socket.read(buffer)
}

fn connect(to: SocketAddr, kind: Type, footprint: &Footprint) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(to), kind, None)?;
    system::keep_out_of_tunnel(&socket, to.ip(), footprint)?;
    socket.connect_timeout(&to.into(), LIMIT_PER_SERVER)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_the_hosts_file_is_seen_unless_it_is_a_comment() {
        let hosts = "# 192.0.2.1 old.example\n192.0.2.2\tvpn VPN.example # spare.example\r\n";
        let listed = ["vpn.example", "vpn", "old.example", "spare.example", "192.0.2.2"];
        assert_eq!(listed.map(|name| lists(hosts, name)), [true, true, false, false, false]);
    }
}
