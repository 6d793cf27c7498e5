//! TLS for `wss`. It is only there to get through: the tunnel's security does not rest on it.

use std::io::{self, BufReader, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pqwg_proto::Fingerprint;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Error};
use tokio::sync::Mutex;

use super::certificate::{self, Verifier};
use super::stream::Tcp;
use crate::parts::Privileged;

/// A burst of connections shares one reading of the roots, and a change to them soon counts.
const ROOTS_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Trust(Mutex<Option<(Instant, Arc<ClientConfig>)>>);

pub(super) struct Tls(Box<ClientConnection>);

impl Trust {
    pub(super) async fn begin(
        &self,
        privileged: &dyn Privileged,
        peer: Fingerprint,
        host: &str,
    ) -> io::Result<Tls> {
        let mut cached = self.0.lock().await;
        let config = match cached.as_ref().filter(|(at, _)| at.elapsed() < ROOTS_LIFETIME) {
            Some((_, config)) => config.clone(),
            None => {
                let config = Arc::new(client_config(privileged.tls_roots(peer).await?)?);
                cached.insert((Instant::now(), config)).1.clone()
            }
        };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Tls(Box::new(ClientConnection::new(config, name).map_err(io::Error::other)?)))
    }
}

fn client_config(roots: Vec<Vec<u8>>) -> io::Result<ClientConfig> {
    #[cfg(not(target_os = "android"))]
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    #[cfg(target_os = "android")]
    #[allow(deprecated, reason = "its TLS is classical, but what that carries is sealed already")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Verifier::new(roots, provider.clone()).ok_or_else(|| {
        io::Error::other("found no root certificate; install ca-certificates, or set SSL_CERT_FILE")
    })?;
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let mut config = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

impl Tls {
    /// Reading also drives the TLS handshake.
    pub(super) fn read(&mut self, tcp: &mut BufReader<Tcp>, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.reader().read(into) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
            self.try_flush(tcp.get_mut())?;
            self.0.read_tls(tcp)?;
            self.0.process_new_packets().map_err(explain)?;
        }
    }

    pub(super) fn write(&mut self, tcp: &mut Tcp, bytes: &[u8]) -> io::Result<usize> {
        self.flush(tcp)?;
        self.0.writer().write(bytes)
    }

    pub(super) fn flush(&mut self, tcp: &mut Tcp) -> io::Result<()> {
        while self.0.wants_write() {
            self.0.write_tls(tcp)?;
        }
        Ok(())
    }

    fn try_flush(&mut self, tcp: &mut Tcp) -> io::Result<()> {
        self.flush(tcp)
            .or_else(|e| if e.kind() == io::ErrorKind::WouldBlock { Ok(()) } else { Err(e) })
    }
}

fn explain(error: Error) -> io::Error {
    let advice = match &error {
        Error::InvalidCertificate(fault) => certificate::advice(fault),
        Error::InvalidMessage(_) => Some("it does not speak TLS; check the port, or use ws://"),
        _ => None,
    };
    io::Error::other(advice.map_or_else(|| error.to_string(), String::from))
}
