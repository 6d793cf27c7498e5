//! Which certificates of a `wss` server are taken, and what to do about the others.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// The Web PKI's rules, except that a server may show a root itself. `openssl req -x509` makes such
/// a certificate, and marks it as a CA's. Its holder could issue itself any other, so this gives it nothing.
#[derive(Debug)]
pub(super) struct Verifier {
    roots: Arc<RootCertStore>,
    web: Arc<WebPkiServerVerifier>,
}

impl Verifier {
    /// `None` if there is no root.
    pub(super) fn new(roots: Vec<Vec<u8>>, provider: Arc<CryptoProvider>) -> Option<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.into_iter().map(CertificateDer::from));
        let roots = Arc::new(store);
        let web = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider).build();
        Some(Self { roots, web: web.ok()? })
    }

    fn is_root(&self, certificate: &CertificateDer<'_>) -> bool {
        webpki::anchor_from_trusted_cert(certificate)
            .is_ok_and(|it| it.name_constraints.is_none() && self.roots.roots.contains(&it))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.web.verify_server_cert(certificate, chain, name, ocsp, now) {
            // Its dates are checked before this can come up, and its name after.
            Err(Error::InvalidCertificate(fault))
                if lacks_issuer(&fault) && self.is_root(certificate) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.web.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.web.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.web.supported_verify_schemes()
    }
}

/// What is wrong, where rustls's own words would not help.
pub(super) fn advice(fault: &CertificateError) -> Option<&'static str> {
    let is_nameless = matches!(
        fault,
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty()
    );
    if *fault == CertificateError::UnknownIssuer {
        Some(
            "its certificate is from an unknown issuer; add that to the system's roots, or set SSL_CERT_FILE",
        )
    } else if is(fault, &webpki::Error::CaUsedAsEndEntity) {
        Some(
            "its certificate is that of an unknown issuer; put that very one in SSL_CERT_FILE, \
             or have it issued with CA:FALSE",
        )
    } else if is_nameless || is(fault, &webpki::Error::UnsupportedCertVersion) {
        Some(
            "its certificate has no subjectAltName; make it with openssl's \
             -addext subjectAltName=DNS:HOST -addext basicConstraints=CA:FALSE",
        )
    } else {
        None
    }
}

fn lacks_issuer(fault: &CertificateError) -> bool {
    *fault == CertificateError::UnknownIssuer || is(fault, &webpki::Error::CaUsedAsEndEntity)
}

fn is(fault: &CertificateError, cause: &webpki::Error) -> bool {
    matches!(fault, CertificateError::Other(other) if other.0.downcast_ref() == Some(cause))
}
