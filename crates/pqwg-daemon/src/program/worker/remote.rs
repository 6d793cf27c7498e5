//! The tunnel's privileges, by way of the supervisor.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::mpsc;

use parking_lot::Mutex;
use pqwg_config::config::SecretBuffer;
use pqwg_config::{ProxyChoice, WebSocketUrl};
use pqwg_proto::{Fingerprint, PresharedKey};
use pqwg_tunnel::parts::{Connected, Pending, Privileged};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::oneshot;

use crate::program::channel::{self, Report, Ticket};
use crate::program::errand::Errand;

type Answer = io::Result<(SecretBuffer, Vec<OwnedFd>)>;
type Waiter = Box<dyn FnOnce(Answer) + Send>;

#[derive(Default)]
pub(super) struct Remote {
    /// Whoever asks again has given up the earlier wait. The supervisor answers every ticket.
    waiting: Mutex<BTreeMap<Ticket, Waiter>>,
}

impl Remote {
    pub(super) fn deliver(
        &self,
        ticket: Ticket,
        answer: io::Result<SecretBuffer>,
        sockets: Vec<OwnedFd>,
    ) {
        if let Some(waiter) = self.waiting.lock().remove(&ticket) {
            waiter(answer.map(|bytes| (bytes, sockets)));
        }
    }

    fn ask(&self, errand: &Errand, waiter: Waiter) {
        self.waiting.lock().insert(errand.ticket(), waiter);
        super::report(&Report::Ask(errand.ticket()));
    }

    fn export(&self, errand: &Errand, key: &PresharedKey) -> Pending<()> {
        let (sender, answer) = oneshot::channel();
        self.waiting.lock().insert(errand.ticket(), Box::new(move |it| drop(sender.send(it))));
        super::report(&Report::Export(errand.ticket(), key.clone()));
        Box::pin(async move { answer.await.map_err(io::Error::other)?.map(drop) })
    }

    /// Blocks until the supervisor has opened this many sockets.
    fn open<T: From<OwnedFd>>(&self, errand: &Errand, count: usize) -> io::Result<Vec<T>> {
        let (sender, answer) = mpsc::channel();
        self.ask(errand, Box::new(move |answer| drop(sender.send(answer))));
        match answer.recv().map_err(io::Error::other)?? {
            (_, sockets) if sockets.len() == count => {
                Ok(sockets.into_iter().map(T::from).collect())
            }
            _ => Err(io::Error::from_raw_os_error(libc::EMFILE)),
        }
    }

    fn answer(&self, errand: &Errand) -> impl Future<Output = Answer> + use<> {
        let (sender, answer) = oneshot::channel();
        self.ask(errand, Box::new(move |answer| drop(sender.send(answer))));
        async { answer.await.map_err(io::Error::other)? }
    }

    fn fetch<T: 'static>(&self, errand: &Errand, read: fn(&[u8]) -> io::Result<T>) -> Pending<T> {
        let answer = self.answer(errand);
        Box::pin(async move { read(&answer.await?.0) })
    }

    fn fetch_socket<T: From<OwnedFd> + 'static>(
        &self,
        errand: &Errand,
    ) -> Pending<(SecretBuffer, T)> {
        let answer = self.answer(errand);
        let too_many = || io::Error::from_raw_os_error(libc::EMFILE);
        Box::pin(async move {
            let (bytes, mut sockets) = answer.await?;
            Ok((bytes, sockets.pop().map(T::from).ok_or_else(too_many)?))
        })
    }
}

impl Privileged for Remote {
    fn bind_udp(&self, port: u16, count: usize, _offload: bool) -> io::Result<Vec<UdpSocket>> {
        self.open(&Errand::BindUdp(port), count)
    }

    /// The supervisor marks its own copies of the newest sockets.
    fn mark(&self, _sockets: &[UdpSocket], mark: u32) -> io::Result<()> {
        self.open::<OwnedFd>(&Errand::Mark(mark), 0).map(drop)
    }

    fn ask_for_request(&self) -> bool {
        self.ask(&Errand::EmptyRequest, Box::new(drop));
        true
    }

    fn listen_tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        Ok(self.open(&Errand::ListenTcp(address), 1)?.remove(0))
    }

    fn listen_websocket(&self, address: SocketAddr, mark: u32) -> io::Result<TcpListener> {
        Ok(self.open(&Errand::ListenWebSocket(address, mark), 1)?.remove(0))
    }

    /// The supervisor knows the proxy and the mark.
    fn connect_websocket(
        &self,
        peer: Fingerprint,
        url: &WebSocketUrl,
        _proxy: &ProxyChoice,
        _mark: u32,
    ) -> Pending<Connected> {
        let answer = self.fetch_socket(&Errand::ConnectWebSocket(peer, url.clone()));
        Box::pin(async {
            let (name, stream) = answer.await?;
            let proxy = (!name.is_empty()).then(|| String::from_utf8_lossy(&name).into_owned());
            Ok(Connected { stream, proxy })
        })
    }

    fn tls_roots(&self, peer: Fingerprint) -> Pending<Vec<Vec<u8>>> {
        let stream = self.fetch_socket(&Errand::TlsRoots(peer));
        Box::pin(async {
            let mut bytes = Vec::new();
            UnixStream::from_std(stream.await?.1)?.read_to_end(&mut bytes).await?;
            Ok(channel::decode_roots(&bytes))
        })
    }

    fn read_key_file(&self, peer: Fingerprint, path: &Path) -> Pending<PresharedKey> {
        self.fetch(&Errand::ReadKeyFile(peer, path.into()), key)
    }

    fn run_key_command(&self, peer: Fingerprint, command: &str) -> Pending<PresharedKey> {
        self.fetch(&Errand::RunKeyCommand(peer, command.into()), key)
    }

    fn write_exported_key(
        &self,
        peer: Fingerprint,
        path: &Path,
        key: &PresharedKey,
    ) -> Pending<()> {
        self.export(&Errand::WriteExportedKey(peer, path.into()), key)
    }

    fn run_export_command(
        &self,
        peer: Fingerprint,
        command: &str,
        key: &PresharedKey,
    ) -> Pending<()> {
        self.export(&Errand::RunExportCommand(peer, command.into()), key)
    }

    fn resolve(&self, peer: Fingerprint, name: &str, port: u16) -> Pending<Vec<SocketAddr>> {
        let errand = Errand::Resolve(peer, name.into(), port);
        self.fetch(&errand, |text| Ok(channel::decode_addresses(text)))
    }

    fn own_addresses(&self) -> Pending<Vec<SocketAddr>> {
        self.fetch(&Errand::OwnAddresses, |text| Ok(channel::decode_addresses(text)))
    }
}

fn key(bytes: &[u8]) -> io::Result<PresharedKey> {
    bytes.try_into().map(PresharedKey::from_bytes).map_err(io::Error::other)
}
