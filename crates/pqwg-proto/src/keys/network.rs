//! What a network key signs with, and the pin by which clients know it.

use std::fmt;
use std::str::FromStr;

use pqwg_sign::{ML_DSA_87, SigningKey};

use super::{Fingerprint, KeyError, NetworkKey};
use crate::crypto::{self, Expander, Secret};
use crate::post::Edition;

/// A network key, expanded.
pub struct NetworkSigner {
    public: Vec<u8>,
    secret: Box<dyn SigningKey>,
    edition_key: Secret,
}

/// The hash of a network's public key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pin(Fingerprint);

impl NetworkKey {
    /// Derives the key pair.
    pub fn signer(&self) -> Result<NetworkSigner, KeyError> {
        let parts = Expander::new(b"pqwg v1 network", &[self.as_bytes()]);
        let seed = parts.expand::<32>(&[b"signature"]);
        let (public, secret) = ML_DSA_87.generate(&*seed).map_err(|_| KeyError::Invalid)?;
        Ok(NetworkSigner { public, secret, edition_key: parts.expand(&[b"edition"]) })
    }
}

impl NetworkSigner {
    /// Bytes in a public key.
    pub const PUBLIC_KEY_LEN: usize = 2592;
    /// Bytes in a signature.
    pub const SIGNATURE_LEN: usize = 4627;

    /// The public key.
    pub fn public_key(&self) -> &[u8] {
        &self.public
    }

    /// What clients know the key by.
    pub fn pin(&self) -> Pin {
        Pin::of(&self.public)
    }

    /// Signs the concatenated parts, of which the first must be a label for the kind of message.
    pub fn sign(&self, parts: &[&[u8]], coins: &[u8; 32]) -> Option<Vec<u8>> {
        self.secret.sign(&parts.concat(), coins).ok()
    }

    /// Names the concatenated parts. It is keyed, so that it confirms no guess at them.
    pub fn edition(&self, parts: &[&[u8]]) -> Edition {
        Edition(crypto::mac(&self.edition_key, &crypto::hash(parts)))
    }
}

impl Pin {
    /// Wraps raw bytes.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Fingerprint::from_bytes(bytes))
    }

    /// The raw bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    /// Whether `public_key` is the one that has this pin.
    pub fn is_of(&self, public_key: &[u8]) -> bool {
        *self == Self::of(public_key)
    }

    /// Whether `public_key` has this pin, and has signed the concatenated parts.
    pub fn verify(&self, public_key: &[u8], parts: &[&[u8]], signature: &[u8]) -> bool {
        let verify = || ML_DSA_87.parse_public_key(public_key)?.verify(&parts.concat(), signature);
        self.is_of(public_key) && verify().is_ok()
    }

    fn of(public_key: &[u8]) -> Self {
        Self::from_bytes(crypto::hash(&[b"pqwg v1 pin", public_key]))
    }
}

impl FromStr for Pin {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pinned_key_s_signature_of_the_same_message_holds() {
        let [ours, other] = [1, 2].map(|byte| NetworkKey::from_bytes([byte; 32]).signer().unwrap());
        let sign = |signer: &NetworkSigner| signer.sign(&[b"a", b"b"], &[0; 32]).unwrap();
        assert_eq!(ours.public_key().len(), NetworkSigner::PUBLIC_KEY_LEN);
        assert_eq!(sign(&ours).len(), NetworkSigner::SIGNATURE_LEN);
        assert!(ours.pin().verify(ours.public_key(), &[b"ab"], &sign(&ours)));
        assert!(!ours.pin().verify(ours.public_key(), &[b"ac"], &sign(&ours)));
        assert!(!ours.pin().verify(ours.public_key(), &[b"ab"], &sign(&other)));
        assert!(!ours.pin().verify(other.public_key(), &[b"ab"], &sign(&other)));
    }
}
