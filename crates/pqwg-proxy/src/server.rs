//! Accepts connections on both sides, and gives each a task.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pqwg_log::Limiter;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::dial::{Dialer, Refusal};
use crate::network::Stream;
use crate::stack::{Event, MAX_CONNECTIONS};
use crate::{Error, Exposure, Listener, Password, Service, Target, http, relay, socks};

/// How long a client may take to say where it wants to go, and an exposed service to answer.
pub(crate) const GREETING_LIMIT: Duration = Duration::from_secs(10);

/// Clients that have a connection in the tunnel leave as many places for those that ask for one.
const MAX_CLIENTS: usize = 2 * MAX_CONNECTIONS;

/// The wait after a failure to accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Server {
    pub(crate) dialer: Dialer,
    pub(crate) password: Option<Password>,
    clients: Arc<Semaphore>,
    warnings: Mutex<Limiter>,
}

/// Returns the listener with the port that it got.
pub(crate) fn bind(listener: Listener) -> Result<(Listener, TcpListener), Error> {
    let address = listener.address;
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let socket = socket.listen(MAX_CONNECTIONS as u32)?;
        Ok((Listener { address: socket.local_addr()?, ..listener }, socket))
    };
    bind().map_err(|cause| Error::Listen { address, cause })
}

impl Server {
    pub(crate) fn new(dialer: Dialer, password: Option<Password>) -> Arc<Self> {
        let clients = Arc::new(Semaphore::new(MAX_CLIENTS));
        Arc::new(Self {
            dialer,
            password,
            clients,
            warnings: Limiter::new("too many warnings to log").into(),
        })
    }

    pub(crate) fn spawn(
        self: Arc<Self>,
        listeners: Vec<(Listener, TcpListener)>,
        exposures: Vec<Exposure>,
    ) {
        for (listener, socket) in listeners {
            tokio::spawn(self.clone().accept_clients(socket, Arc::new(listener.service)));
        }
        let network = self.dialer.network.clone();
        tokio::spawn(async move { network.run_timers().await });
        tokio::spawn(self.accept_peers(exposures));
    }

    /// Connects, and logs any refusal, since a SOCKS client gets only a number and a forward's only a reset.
    pub(crate) async fn connect(&self, target: &Target) -> Result<Stream, Refusal> {
        let warn = |refusal: &Refusal| self.warn(format_args!("cannot reach {target}: {refusal}"));
        self.dialer.connect(target).await.inspect_err(warn)
    }

    pub(crate) fn warn(&self, message: impl Display) {
        if self.warnings.lock().allow() {
            log::warn!("{message}");
        }
    }

    async fn accept_clients(self: Arc<Self>, socket: TcpListener, service: Arc<Service>) {
        loop {
            let client = match socket.accept().await {
                Ok((client, _)) => client,
                Err(error) => {
                    self.warn(format_args!("cannot accept a client: {error}"));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let Ok(()) = relay::prepare(&client) else { continue };
            let Ok(place) = self.clients.clone().try_acquire_owned() else {
                self.warn(format_args!("turned a client away, as there are {MAX_CLIENTS} already"));
                continue;
            };
            let (server, service) = (self.clone(), service.clone());
            tokio::spawn(async move {
                let _place = place;
                match &*service {
                    Service::Socks => socks::serve(&server, client).await,
                    Service::Http => http::serve(&server, client).await,
                    Service::Forward(target) => {
                        let remote = server.connect(target).await.map_err(io::Error::other)?;
                        relay::relay(&client, &remote).await
                    }
                }
            });
        }
    }

    async fn accept_peers(self: Arc<Self>, exposures: Vec<Exposure>) {
        loop {
            let remote = self.dialer.network.offer().await;
            if let Some(exposure) =
                exposures.iter().find(|it| it.port == remote.flow().local.port())
            {
                tokio::spawn(self.clone().expose(remote, exposure.target.to_string()));
            }
        }
    }

    /// The peer is answered only once the service has answered, so it sees a refusal as one.
    async fn expose(self: Arc<Self>, remote: Stream, target: String) -> io::Result<()> {
        let local = tokio::select! {
            local = async { timeout(GREETING_LIMIT, TcpStream::connect(&target)).await? } => local,
            _ = remote.wait(Event::Failed) => return Ok(()),
        };
        let warn = |error: &io::Error| {
            self.warn(format_args!("cannot reach the exposed {target}: {error}"))
        };
        let local = local.inspect_err(warn)?;
        relay::prepare(&local)?;
        remote.answer().await?;
        relay::relay(&local, &remote).await
    }
}
