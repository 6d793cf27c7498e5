//! Public keys and the fingerprints that name them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64ct::{Base64, Encoding};
use pqwg_kem::EncapsulationKey;
use pqwg_sign::VerifyingKey;

use super::{KeyError, NETWORK_PREFIX, PRIVATE_PREFIX, decode, split_label};
use crate::crypto::{self, DH_LEN, Refused, Secret};
use crate::{LongTerm, Protocol, Suite};

/// A checked public key, written `SUITE:BASE64`, or as in WireGuard if classical.
///
/// Clones share one copy.
#[derive(Clone)]
pub struct PublicKey(Arc<Parts>);

/// The 32 bytes that name a peer: the hash of a post-quantum key, or a classical key itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint([u8; 32]);

struct Parts {
    protocol: Protocol,
    fingerprint: Fingerprint,
    kem: Option<Box<dyn EncapsulationKey>>,
    verifier: Option<Box<dyn VerifyingKey>>,
    x25519: Option<[u8; DH_LEN]>,
}

impl PublicKey {
    /// A standard WireGuard public key.
    pub fn classic(bytes: [u8; 32]) -> Self {
        Self(Arc::new(Parts {
            protocol: Protocol::Classic,
            fingerprint: Fingerprint(bytes),
            kem: None,
            verifier: None,
            x25519: Some(bytes),
        }))
    }

    /// The handshake used with this key.
    pub fn protocol(&self) -> Protocol {
        self.0.protocol
    }

    /// The name of this key.
    pub fn fingerprint(&self) -> Fingerprint {
        self.0.fingerprint
    }

    pub(super) fn post_quantum(suite: Suite, key: &[u8], x25519: &[u8]) -> Result<Self, Refused> {
        let id = crypto::hash(&[b"pqwg v1 identity", &[suite.number()], key, x25519]);
        let (kem, verifier) = match suite.long_term() {
            LongTerm::Kem(kem) => (Some(kem.parse_public_key(key)?), None),
            LongTerm::Signature(scheme) => (None, Some(scheme.parse_public_key(key)?)),
        };
        Ok(Self(Arc::new(Parts {
            protocol: Protocol::PostQuantum(suite),
            fingerprint: Fingerprint(id),
            kem,
            verifier,
            x25519: x25519.try_into().ok(),
        })))
    }

    /// Reads the protocol's `pk`.
    pub(crate) fn from_raw(suite: Suite, bytes: &[u8]) -> Option<Self> {
        let bytes = Some(bytes).filter(|bytes| bytes.len() == suite.public_key_len())?;
        let (key, x25519) = bytes.split_at(bytes.len() - suite.x25519_len());
        Self::post_quantum(suite, key, x25519).ok()
    }

    pub(crate) fn to_raw(&self) -> Vec<u8> {
        self.encoded_parts().concat()
    }

    /// A post-quantum key has this or a [`Self::verifier`], never both.
    pub(crate) fn kem(&self) -> Option<&dyn EncapsulationKey> {
        self.0.kem.as_deref()
    }

    pub(crate) fn verifier(&self) -> Option<&dyn VerifyingKey> {
        self.0.verifier.as_deref()
    }

    pub(crate) fn x25519(&self) -> Result<&[u8; DH_LEN], Refused> {
        self.0.x25519.as_ref().ok_or(Refused)
    }

    /// `H(pk XOR other)`, the psk of two post-quantum peers that were given none.
    pub(crate) fn default_psk(&self, other: &Self) -> Secret {
        Secret::new(crypto::hash_xor(self.encoded_parts(), other.encoded_parts()))
    }

    fn encoded_parts(&self) -> [&[u8]; 2] {
        let key =
            self.kem().map(|key| key.as_bytes()).or(self.verifier().map(|key| key.as_bytes()));
        [key.unwrap_or_default(), self.x25519().map_or(&[], |key| key)]
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        match split_label(text) {
            (None, encoded) => Ok(Self::classic(encoded.parse::<Fingerprint>()?.0)),
            (Some(PRIVATE_PREFIX), _) => Err(KeyError::UnexpectedPrivate),
            (Some(NETWORK_PREFIX), _) => Err(KeyError::UnexpectedNetworkKey),
            (Some(name), encoded) => {
                let suite: Suite = name.parse()?;
                let bytes = decode(encoded, suite.public_key_len())?;
                Self::from_raw(suite, &bytes).ok_or(KeyError::Invalid)
            }
        }
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Protocol::PostQuantum(suite) = self.protocol() {
            write!(f, "{suite}:")?;
        }
        f.write_str(&Base64::encode_string(&self.to_raw()))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({} {})", self.protocol(), self.fingerprint())
    }
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.protocol() == other.protocol() && self.fingerprint() == other.fingerprint()
    }
}

impl Eq for PublicKey {}

impl Fingerprint {
    /// Wraps raw bytes.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The raw bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl FromStr for Fingerprint {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(&decode(text.trim(), 32)?);
        Ok(Self(bytes))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Base64::encode_string(&self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
