//! Remembers where this host would not send, so that no peer or firewall elsewhere is blamed.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const MAX_ADDRESSES: usize = 1024;
/// Longer than the time between two hellos.
const RECENT: Duration = Duration::from_secs(6);

/// For each address, why the control task's latest datagram did not leave.
#[derive(Default)]
pub(super) struct Refusals(BTreeMap<SocketAddr, (Cause, Instant)>);

#[derive(Clone, Copy)]
enum Cause {
    NoRoute,
    Firewall,
}

impl Refusals {
    pub(super) fn note(&mut self, to: SocketAddr, sent: io::Result<()>) {
        let cause = match sent.map_err(|error| error.raw_os_error()) {
            Err(Some(
                libc::ENETUNREACH
                | libc::EHOSTUNREACH
                | libc::ENETDOWN
                | libc::EADDRNOTAVAIL
                | libc::EAFNOSUPPORT,
            )) => Cause::NoRoute,
            Err(Some(libc::EPERM | libc::EACCES)) => Cause::Firewall,
            _ => {
                self.0.remove(&to);
                return;
            }
        };
        if self.0.len() >= MAX_ADDRESSES && !self.0.contains_key(&to) {
            self.0.clear();
        }
        self.0.insert(to, (cause, Instant::now()));
    }

    /// Why the first address is out of reach, if all are. An old refusal counts only while `is_unanswered`,
    /// since the data plane's sends are not noted.
    pub(super) fn explain(&self, addresses: &[SocketAddr], is_unanswered: bool) -> Option<String> {
        let cause = |to| self.0.get(to).filter(|(_, at)| is_unanswered || at.elapsed() < RECENT);
        let to = addresses.first().filter(|_| addresses.iter().all(|to| cause(to).is_some()))?;
        let (family, other) = if to.is_ipv4() { ("IPv4", "IPv6") } else { ("IPv6", "IPv4") };
        Some(match cause(to)?.0 {
            Cause::Firewall => format!("a firewall or rule on this host refuses datagrams to {to}"),
            Cause::NoRoute if addresses.iter().any(|it| it.is_ipv4() != to.is_ipv4()) => {
                format!(
                    "this host has no route to {to} or the peer's other addresses; it may be offline"
                )
            }
            Cause::NoRoute => format!(
                "this host has no {family} route to {to}; it is offline, or its network has only \
                 {other} and the peer needs an {other} Endpoint or Fallback"
            ),
        })
    }
}
