//! From a target to a connection in the tunnel, or to the reason why not.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::task::JoinSet;

use crate::names::Lookups;
use crate::network::{Network, Stream};
use crate::target::{Host, Target};

/// How long one address of a name has to itself before the next is tried too (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ATTEMPTS: usize = 8;

pub(crate) struct Dialer {
    pub(crate) network: Arc<Network>,
    pub(crate) lookups: Arc<RwLock<Arc<Lookups>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0} is outside the config's AllowedIPs, and nothing goes round the tunnel")]
    NotAllowed(IpAddr),
    #[error("{0} is not an address of another host")]
    NotAHost(IpAddr),
    #[error("the config has no IPv{} Address from which to reach {}", if .0.is_ipv4() { 4 } else { 6 }, .0)]
    NoSource(IpAddr),
    #[error(
        "the config has no DNS server in the tunnel to look the name up; set DNS to one within AllowedIPs"
    )]
    NoNameServer,
    #[error("the tunnel's DNS has no address for that name")]
    NoSuchName,
    #[error("the tunnel's DNS server {0} {1}")]
    LookupFailed(IpAddr, pqwg_dns::Failure),
    #[error("the tunnel's DNS gave no answer; `pqwg show` tells whether the tunnel is up")]
    NoAnswer,
    #[error("{0} did not answer; `pqwg show` tells whether the tunnel is up")]
    TimedOut(SocketAddr),
    #[error("{0} refused the connection")]
    Refused(SocketAddr),
    #[error("a firewall beyond the tunnel forbids connections to {0}")]
    Forbidden(SocketAddr),
    #[error("there is no way to {0} beyond the tunnel")]
    Unreachable(SocketAddr),
    #[error("the proxy is full, and that target has its share of the connections")]
    Busy,
}

impl Dialer {
    pub(crate) async fn connect(&self, target: &Target) -> Result<Stream, Refusal> {
        let mut addresses = self.addresses(&target.host).await?.into_iter().take(MAX_ATTEMPTS);
        let (mut attempts, mut refusal) = (JoinSet::new(), Refusal::NoSuchName);
        loop {
            if let Some(address) = addresses.next() {
                attempts.spawn(connect(self.network.clone(), (address, target.port).into()));
            }
            tokio::select! {
                attempt = attempts.join_next() => match attempt {
                    Some(Ok(Ok(stream))) => return Ok(stream),
                    Some(Ok(Err(cause))) => refusal = cause,
                    Some(Err(_)) | None => return Err(refusal),
                },
                () = tokio::time::sleep(HEAD_START), if addresses.len() > 0 => {}
            }
        }
    }

    /// The host's addresses that the tunnel leads to, of which there is at least one.
    pub(crate) async fn addresses(&self, host: &Host) -> Result<Vec<IpAddr>, Refusal> {
        let mut addresses = match host {
            Host::Address(address) => vec![*address],
            // Boxed, or each connection would carry the room for a lookup all its life.
            Host::Name(name) => Box::pin(self.look_up(name)).await?,
        };
        let mut refusal = None;
        addresses.retain(|&address| {
            self.check(address).map_err(|cause| refusal.get_or_insert(cause)).is_ok()
        });
        if addresses.is_empty() {
            Err(refusal.unwrap_or(Refusal::NoSuchName))
        } else {
            Ok(addresses)
        }
    }

    pub(crate) fn check(&self, address: IpAddr) -> Result<(), Refusal> {
        let source = self.network.source_for(address);
        let is_special =
            address.is_loopback() || address.is_unspecified() || address.is_multicast();
        if is_special || address == Ipv4Addr::BROADCAST || source == Some(address) {
            Err(Refusal::NotAHost(address))
        } else if !self.network.has_route(address) {
            Err(Refusal::NotAllowed(address))
        } else {
            source.map(drop).ok_or(Refusal::NoSource(address))
        }
    }
}

async fn connect(network: Arc<Network>, address: SocketAddr) -> Result<Stream, Refusal> {
    network.connect(address).await.map_err(|cause| match cause {
        ErrorKind::TimedOut => Refusal::TimedOut(address),
        ErrorKind::ConnectionRefused => Refusal::Refused(address),
        ErrorKind::PermissionDenied => Refusal::Forbidden(address),
        ErrorKind::QuotaExceeded => Refusal::Busy,
        _ => Refusal::Unreachable(address),
    })
}
