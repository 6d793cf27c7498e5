//! Does privileged things with the process's own privileges.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use pqwg_config::{ProxyChoice, ProxyEnvironment, WebSocketUrl, config, files};
use pqwg_proto::{Fingerprint, Letter, PresharedKey};
use socket2::{Domain, Socket, Type};
use tokio::task::spawn_blocking;

use super::gate::Gate;
use super::{Connected, Pending, Privileged, key_command, tcp};
use crate::sys;

/// Does what a tunnel needs right here. The daemon's supervisor uses it too.
pub struct InProcess {
    look_up: Arc<LookUp>,
    pub(crate) embedder: Embedder,
    files: Gate,
    commands: Gate,
    lookups: Gate,
}

type LookUp = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;

/// What an application that embeds the tunnel supplies.
#[derive(Default)]
pub(crate) struct Embedder {
    pub(crate) protect: Option<AssertUnwindSafe<Arc<Protect>>>,
    pub(crate) tls_roots: Option<Vec<Vec<u8>>>,
    pub(crate) look_up: Option<AssertUnwindSafe<Arc<LookUp>>>,
    pub(crate) entropy: Option<AssertUnwindSafe<Arc<ExtraEntropy>>>,
    pub(crate) post: Option<AssertUnwindSafe<Arc<Post>>>,
}

pub(crate) type Post = dyn Fn(Letter) + Send + Sync;

pub(crate) type ExtraEntropy = dyn Fn() -> [u8; 32] + Send + Sync;

type Protect = dyn Fn(BorrowedFd<'_>) -> io::Result<()> + Send + Sync;

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder").finish_non_exhaustive()
    }
}

impl InProcess {
    /// One that looks names up with a function that may block.
    pub fn with_lookup(
        look_up: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static,
    ) -> Self {
        let [files, commands, lookups] = Default::default();
        Self { look_up: Arc::new(look_up), embedder: Embedder::default(), files, commands, lookups }
    }
}

impl Default for InProcess {
    /// One that asks the system for names.
    fn default() -> Self {
        Self::with_lookup(|name| Ok((name, 0).to_socket_addrs()?.map(|found| found.ip()).collect()))
    }
}

impl Privileged for InProcess {
    fn bind_udp(&self, port: u16, count: usize, offload: bool) -> io::Result<Vec<UdpSocket>> {
        // The first is bound unshared, so that a port which another daemon has is refused, not split with it.
        let (first, address) = open(port)?;
        first.bind(&address.into())?;
        let address = first.local_addr()?;
        let mut sockets = vec![first];
        for _ in 1..count {
            let (socket, _) = open(port)?;
            sys::share_port(&sockets[0])?;
            sys::share_port(&socket)?;
            socket.bind(&address)?;
            sockets.push(socket);
        }
        if let Some(protect) = &self.embedder.protect {
            sockets.iter().try_for_each(|socket| (protect.0)(socket.as_fd()))?;
        }
        let tuned = |socket| sys::tune_socket(&socket, offload).map(|()| socket);
        sockets.into_iter().map(UdpSocket::from).map(tuned).collect()
    }

    fn mark(&self, sockets: &[UdpSocket], mark: u32) -> io::Result<()> {
        sockets.iter().try_for_each(|socket| sys::set_mark(socket, mark))
    }

    fn listen_tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true).map(|()| listener)
    }

    fn listen_websocket(&self, address: SocketAddr, mark: u32) -> io::Result<TcpListener> {
        tcp::listen(address, mark)
    }

    fn connect_websocket(
        &self,
        peer: Fingerprint,
        url: &WebSocketUrl,
        choice: &ProxyChoice,
        mark: u32,
    ) -> Pending<Connected> {
        let environment = ProxyEnvironment::read();
        let proxy = environment.proxy_for(choice, url);
        let (host, port) = proxy.map_or((url.host(), url.port()), |it| (it.host(), it.port()));
        let addresses = match host.parse::<IpAddr>() {
            Ok(address) => Box::pin(std::future::ready(Ok(vec![(address, port).into()]))),
            Err(_) => self.resolve(peer, host, port),
        };
        let protect = self.embedder.protect.as_deref().cloned();
        let prepare =
            move |socket: &Socket| protect.as_ref().map_or(Ok(()), |it| it(socket.as_fd()));
        // Sent from here, so that a worker cannot choose where the proxy connects to.
        let request = proxy.map(|proxy| proxy.connect_request(url));
        let connect = async move {
            let mut stream = tcp::connect(addresses.await?, mark, prepare).await?;
            request.map_or(Ok(()), |request| stream.write_all(request.as_bytes()))?;
            io::Result::Ok(stream)
        };
        let is_passed_over = *choice == ProxyChoice::Auto && environment.is_unusable();
        let proxy = proxy.map(ToString::to_string);
        Box::pin(async move {
            match (connect.await, proxy) {
                (Ok(stream), proxy) => Ok(Connected { stream, proxy }),
                (Err(error), Some(it)) => Err(io::Error::other(format!("the proxy {it}: {error}"))),
                (Err(error), None) if is_passed_over => Err(io::Error::other(format!(
                    "{error}; HTTPS_PROXY is not used, as it is no http://host:port"
                ))),
                (Err(error), None) => Err(error),
            }
        })
    }

    fn tls_roots(&self, _peer: Fingerprint) -> Pending<Vec<Vec<u8>>> {
        match self.embedder.tls_roots.clone() {
            Some(roots) => Box::pin(std::future::ready(Ok(roots))),
            None => {
                Box::pin(self.files.clone().pass(async { spawn_blocking(system_roots).await? }))
            }
        }
    }

    fn read_key_file(&self, _peer: Fingerprint, path: &Path) -> Pending<PresharedKey> {
        let path = path.to_owned();
        let read = move || config::read_secret_file(&path).map_err(io::Error::other);
        Box::pin(self.files.clone().pass(async { spawn_blocking(read).await? }))
    }

    fn run_key_command(&self, peer: Fingerprint, command: &str) -> Pending<PresharedKey> {
        let command = command.to_owned();
        let run = async move { key_command::run(&command, peer).await.map_err(io::Error::other) };
        Box::pin(self.commands.clone().pass(run))
    }

    fn write_exported_key(
        &self,
        _peer: Fingerprint,
        path: &Path,
        key: &PresharedKey,
    ) -> Pending<()> {
        let (path, line) = (path.to_owned(), key_command::line(key));
        let write = move || files::write_whole(&path, &line).map_err(io::Error::other);
        Box::pin(self.files.clone().pass(async { spawn_blocking(write).await? }))
    }

    fn run_export_command(
        &self,
        peer: Fingerprint,
        command: &str,
        key: &PresharedKey,
    ) -> Pending<()> {
        let (command, key) = (command.to_owned(), key.clone());
        let run =
            async move { key_command::feed(&command, peer, &key).await.map_err(io::Error::other) };
        Box::pin(self.commands.clone().pass(run))
    }

    fn resolve(&self, _peer: Fingerprint, name: &str, port: u16) -> Pending<Vec<SocketAddr>> {
        let name = name.to_owned();
        let look_up = self.embedder.look_up.as_deref().unwrap_or(&self.look_up).clone();
        Box::pin(self.lookups.clone().pass(async move {
            let addresses = spawn_blocking(move || look_up(&name)).await??;
            Ok(addresses.into_iter().map(|address| (address, port).into()).collect())
        }))
    }

    fn own_addresses(&self) -> Pending<Vec<SocketAddr>> {
        Box::pin(std::future::ready(own_addresses()))
    }
}

/// Tunnels are left out, ours among them.
fn own_addresses() -> io::Result<Vec<SocketAddr>> {
    let unwanted = InterfaceFlags::IFF_LOOPBACK | InterfaceFlags::IFF_POINTOPOINT;
    let links = nix::ifaddrs::getifaddrs()?.filter(|link| {
        link.flags.contains(InterfaceFlags::IFF_RUNNING) && !link.flags.intersects(unwanted)
    });
    let address = |found: SockaddrStorage| {
        let v6 = found.as_sockaddr_in6().map(|it| it.ip()).filter(|it| !it.is_unicast_link_local());
        found.as_sockaddr_in().map(|it| IpAddr::from(it.ip())).or(v6.map(IpAddr::from))
    };
    Ok(links.filter_map(|link| Some((address(link.address?)?, 0).into())).collect())
}

/// An unbound socket and its wildcard address: dual-stack, unless the system has no IPv6.
fn open(port: u16) -> io::Result<(Socket, SocketAddr)> {
    match Socket::new(Domain::IPV6, Type::DGRAM, None) {
        Ok(socket) => {
            socket.set_only_v6(false).map(|()| (socket, (Ipv6Addr::UNSPECIFIED, port).into()))
        }
        Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => Ok((
            Socket::new(Domain::IPV4, Type::DGRAM, None)?,
            (Ipv4Addr::UNSPECIFIED, port).into(),
        )),
        Err(error) => Err(error),
    }
}

/// `SSL_CERT_FILE` and `SSL_CERT_DIR` take the place of the system's own.
#[cfg(feature = "wss")]
fn system_roots() -> io::Result<Vec<Vec<u8>>> {
    let found = rustls_native_certs::load_native_certs();
    match found.errors.first().filter(|_| found.certs.is_empty()) {
        Some(error) => Err(io::Error::other(format!("cannot read root certificates: {error}"))),
        None => Ok(found.certs.iter().map(|root| root.to_vec()).collect()),
    }
}

#[cfg(not(feature = "wss"))]
fn system_roots() -> io::Result<Vec<Vec<u8>>> {
    Ok(Vec::new())
}
