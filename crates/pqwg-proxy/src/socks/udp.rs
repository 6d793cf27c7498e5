//! UDP ASSOCIATE: a local port and one in the tunnel, for as long as the client's connection lasts.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use tokio::net::{TcpStream, UdpSocket};
use tokio::task::coop;

use super::message;
use crate::dial::Refusal;
use crate::network::Port;
use crate::relay;
use crate::server::Server;
use crate::target::Host;

/// How long the last name's address, or its failure, is used again.
const NAME_LIFETIME: Duration = Duration::from_secs(10);

pub(super) struct Association<'a> {
    server: &'a Server,
    local: UdpSocket,
    remote: Port,
}

impl<'a> Association<'a> {
    pub(super) async fn open(server: &'a Server, client: &TcpStream) -> Option<Self> {
        let local =
            UdpSocket::bind((client.local_addr().ok()?.ip().to_canonical(), 0)).await.ok()?;
        Some(Self { server, local, remote: server.dialer.network.open_port()? })
    }

    pub(super) fn address(&self) -> io::Result<SocketAddr> {
        self.local.local_addr()
    }

    pub(super) async fn run(self, client: &TcpStream) -> io::Result<()> {
        let host = client.peer_addr()?.ip().to_canonical();
        let carry = async {
            // The first datagram from the client's host decides the port. The one in the request is
            // mostly zero, and wrong behind a NAT.
            let owner = loop {
                match self.local.peek_sender().await? {
                    from if from.ip() == host => break from,
                    _ => drop(self.local.recv(&mut [0]).await?),
                }
            };
            tokio::select! {
                result = self.send_out(owner) => result,
                result = self.bring_back(owner) => result,
            }
        };
        tokio::select! {
            result = relay::discard(client) => result,
            result = carry => result,
        }
    }

    async fn send_out(&self, owner: SocketAddr) -> io::Result<()> {
        let mut last_name: Option<(Host, Instant, Result<IpAddr, Refusal>)> = None;
        loop {
            self.local.readable().await?;
            let datagram = match relay::with_scratch(|scratch| {
                self.local
                    .try_recv_from(scratch)
                    .map(|(len, from)| (from == owner).then(|| scratch[..len].to_vec()))
            }) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => None,
                datagram => datagram?,
            };
            coop::consume_budget().await;
            let Some((target, payload)) = datagram.as_deref().and_then(message::read_datagram)
            else {
                continue;
            };
            let address = match (&target.host, &last_name) {
                (host, Some((last, at, found))) if host == last && at.elapsed() < NAME_LIFETIME => {
                    *found
                }
                (host, _) => {
                    let found =
                        self.server.dialer.addresses(host).await.map(|addresses| addresses[0]);
                    if matches!(host, Host::Name(_)) {
                        last_name = Some((host.clone(), Instant::now(), found));
                    }
                    found
                }
            };
            let cause = match address {
                Ok(address) if self.remote.send((address, target.port).into(), payload) => continue,
                Ok(_) => format!("{} bytes do not fit the tunnel's MTU", payload.len()),
                Err(refusal) => refusal.to_string(),
            };
            self.server.warn(format_args!("dropped a datagram for {target}: {cause}"));
        }
    }

    async fn bring_back(&self, owner: SocketAddr) -> io::Result<()> {
        loop {
            let (from, Some(payload)) = self.remote.receive().await else { continue };
            // A datagram may be lost, and that is no reason to end the association.
            let _ = self.local.send_to(&message::datagram(from, &payload), owner).await;
        }
    }
}
