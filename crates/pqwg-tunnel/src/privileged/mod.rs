//! All that a running tunnel needs and that may take privileges.

mod gate;
mod in_process;
mod key_command;
mod tcp;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::pin::Pin;

pub use in_process::InProcess;
pub(crate) use in_process::{Embedder, ExtraEntropy, Post};
use pqwg_config::{ProxyChoice, WebSocketUrl};
use pqwg_proto::{Fingerprint, PresharedKey};

/// A result that may take a while. It is polled on a tokio runtime, and dropped if no longer wanted.
pub type Pending<T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send>>;

/// A TCP connection that does not block, for a WebSocket.
#[derive(Debug)]
pub struct Connected {
    /// The connection.
    pub stream: TcpStream,
    /// If it leads to a proxy, what to call that. It has been sent the CONNECT, and its answer is unread.
    pub proxy: Option<String>,
}

/// The only way in which a running tunnel opens a socket, reads a file, runs a command or looks up a name.
///
/// An embedded tunnel does these [`InProcess`]. The daemon's worker asks its supervisor. Every
/// argument comes from a request, and never from the network. No error may hold a secret.
pub trait Privileged: Send + Sync {
    /// Binds `count` sockets that share a port, set up for the data threads. Port 0 picks a free one.
    fn bind_udp(&self, port: u16, count: usize, offload: bool) -> io::Result<Vec<UdpSocket>>;

    /// Sets the fwmark of the sockets that are in use, or that were just bound to replace them.
    fn mark(&self, sockets: &[UdpSocket], mark: u32) -> io::Result<()>;

    /// The tunnel wants another random port. If sockets may be bound only while a request is being
    /// applied, have an empty one applied soon, and return true. Otherwise it binds them at once.
    fn ask_for_request(&self) -> bool {
        false
    }

    /// Opens a listener that does not block.
    fn listen_tcp(&self, address: SocketAddr) -> io::Result<TcpListener>;

    /// Opens a listener that does not block, and whose connections have this fwmark.
    fn listen_websocket(&self, address: SocketAddr, mark: u32) -> io::Result<TcpListener>;

    /// Connects to the host of a peer's `Fallback` URL, or asks a proxy to.
    fn connect_websocket(
        &self,
        peer: Fingerprint,
        url: &WebSocketUrl,
        proxy: &ProxyChoice,
        mark: u32,
    ) -> Pending<Connected>;

    /// Reads the root certificates, in DER, for a peer's `wss` URL.
    fn tls_roots(&self, peer: Fingerprint) -> Pending<Vec<Vec<u8>>>;

    /// Reads a peer's `PresharedKeyFile`. It may hang for as long as the file does.
    fn read_key_file(&self, peer: Fingerprint, path: &Path) -> Pending<PresharedKey>;

    /// Runs a peer's `PresharedKeyCommand`, for a limited time.
    fn run_key_command(&self, peer: Fingerprint, command: &str) -> Pending<PresharedKey>;

    /// Replaces a peer's `ExportKeyFile`. It may hang for as long as the file system does.
    fn write_exported_key(&self, peer: Fingerprint, path: &Path, key: &PresharedKey)
    -> Pending<()>;

    /// Runs a peer's `ExportKeyCommand`, for a limited time.
    fn run_export_command(
        &self,
        peer: Fingerprint,
        command: &str,
        key: &PresharedKey,
    ) -> Pending<()>;

    /// Looks up the name in a peer's `Endpoint` or `Fallback`. The best address comes first.
    fn resolve(&self, peer: Fingerprint, name: &str, port: u16) -> Pending<Vec<SocketAddr>>;

    /// Lists the host's addresses at which a peer might reach it directly, with port 0.
    fn own_addresses(&self) -> Pending<Vec<SocketAddr>>;
}
