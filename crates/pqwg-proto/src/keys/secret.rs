//! The secrets that users hold.

use std::fmt;
use std::str::FromStr;

use base64ct::{Base64, Encoding};
use zeroize::Zeroizing;

use super::{Identity, KeyError, NETWORK_PREFIX, PRIVATE_PREFIX, PublicKey, split_label};
use crate::Suite;
use crate::crypto::{self, Secret};

macro_rules! secret {
    ($(#[$doc:meta])* $name:ident, $label:expr) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name(Box<Secret>); // Boxed so that moves leave no copy behind.

        impl $name {
            /// Wraps bytes, which for a new key must come from a secure random generator.
            pub fn from_bytes(bytes: [u8; 32]) -> Self {
                Self(Box::new(Zeroizing::new(bytes)))
            }

            /// The secret bytes.
            pub fn as_bytes(&self) -> &[u8; 32] {
                &self.0
            }

            /// The secret in its text form.
            pub fn reveal(&self) -> Zeroizing<String> {
                encode($label, self.as_bytes())
            }
        }

        impl FromStr for $name {
            type Err = KeyError;

            fn from_str(text: &str) -> Result<Self, KeyError> {
                decode($label, text).map(Self)
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                crypto::equal(self.as_bytes(), other.as_bytes())
            }
        }

        impl Eq for $name {}

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(concat!(stringify!($name), "(..)"))
            }
        }
    };
}

secret!(
    /// A seed that yields one post-quantum identity per suite, written `pqwg-secret:BASE64`.
    PrivateKey,
    Some(PRIVATE_PREFIX)
);
secret!(
    /// The seed with which a server signs profiles, written `pqwg-network:BASE64`.
    NetworkKey,
    Some(NETWORK_PREFIX)
);
secret!(
    /// What all keys of an invitation come from. A config has it as `pqwg-invited:BASE64`.
    InvitationSecret,
    Some("pqwg-invited")
);
secret!(
    /// A standard WireGuard private key.
    ClassicPrivateKey,
    None
);
secret!(
    /// A symmetric key that two peers mix into each handshake. All zeros means none.
    PresharedKey,
    None
);

impl PrivateKey {
    /// Derives this seed's public key in `suite`. McEliece takes tens of milliseconds.
    pub fn public_key(&self, suite: Suite) -> Result<PublicKey, KeyError> {
        Ok(Identity::derive(self, suite).map_err(|_| KeyError::Invalid)?.public)
    }
}

impl ClassicPrivateKey {
    /// Derives the public key.
    pub fn public_key(&self) -> Result<PublicKey, KeyError> {
        Ok(Identity::classic(self).map_err(|_| KeyError::Invalid)?.public)
    }
}

impl PresharedKey {
    /// Whether this is the all-zero key, which stands for no key.
    #[doc(hidden)]
    pub fn is_zero(&self) -> bool {
        crypto::equal(self.as_bytes(), &[0; 32])
    }
}

fn encode(label: Option<&str>, bytes: &[u8; 32]) -> Zeroizing<String> {
    let encoded = Zeroizing::new(Base64::encode_string(bytes));
    match label {
        Some(label) => Zeroizing::new([label, ":", &encoded].concat()),
        None => encoded,
    }
}

fn decode(wanted_label: Option<&str>, text: &str) -> Result<Box<Secret>, KeyError> {
    let (label, encoded) = split_label(text);
    match label {
        _ if label == wanted_label => {}
        None if encoded.is_empty() => return Err(KeyError::Empty),
        _ if wanted_label == Some(NETWORK_PREFIX) => return Err(KeyError::NoNetworkKey),
        Some(NETWORK_PREFIX) => return Err(KeyError::UnexpectedNetworkKey),
        None => return Err(KeyError::MissingPrefix),
        Some(PRIVATE_PREFIX) => return Err(KeyError::UnexpectedPrivate),
        Some(name) if name.parse::<Suite>().is_ok() => return Err(KeyError::UnexpectedPublic),
        Some(_) if wanted_label.is_some() => return Err(KeyError::MissingPrefix),
        Some(_) => return Err(KeyError::Base64),
    }
    let mut secret = Box::new(Secret::default());
    secret.copy_from_slice(&super::decode(encoded, 32)?);
    Ok(secret)
}
