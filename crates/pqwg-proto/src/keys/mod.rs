//! Keys and their text forms.

mod identity;
mod network;
mod public;
mod secret;

use base64ct::{Base64, Encoding};
use zeroize::Zeroizing;

pub(crate) use identity::Identity;
pub use network::{NetworkSigner, Pin};
pub use public::{Fingerprint, PublicKey};
pub use secret::{ClassicPrivateKey, InvitationSecret, NetworkKey, PresharedKey, PrivateKey};

use crate::Suite;

const PRIVATE_PREFIX: &str = "pqwg-secret";
const NETWORK_PREFIX: &str = "pqwg-network";

/// Why a text is not the key that was wanted. Never holds any of that text, which may be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// There is no text.
    #[error("the key is empty")]
    Empty,
    /// The text is not base64.
    #[error("the key is not valid base64; it may have been cut short or mistyped")]
    Base64,
    /// The key has the wrong size.
    #[error("the key holds {found} bytes instead of {expected}; copy it again, whole")]
    Length {
        /// The only valid size.
        expected: usize,
        /// The size found.
        found: usize,
    },
    /// The name before the colon is no suite of this build.
    #[error("unknown suite; this build has {}", suite_names())]
    UnknownSuite,
    /// A private key stands where none belongs.
    #[error(
        "this is a private key, which does not belong here; `pqwg pubkey` gives its public key"
    )]
    UnexpectedPrivate,
    /// A public key stands where a secret belongs.
    #[error(
        "this is a public key, but a secret is needed; `pqwg genkey` and `pqwg genpsk` make them"
    )]
    UnexpectedPublic,
    /// A post-quantum private key lacks its prefix.
    #[error("a post-quantum private key starts with `pqwg-secret:`; `pqwg genkey` makes one")]
    MissingPrefix,
    /// A network key lacks its prefix.
    #[error("a network key starts with `pqwg-network:`; remove it, and `pqwg pin` makes one")]
    NoNetworkKey,
    /// A network key stands where none belongs.
    #[error(
        "this is a server's secret network key, which does not belong here; `pqwg pin` gives its pin"
    )]
    UnexpectedNetworkKey,
    /// The suite refuses the key.
    #[error("the key has the right size but is not a valid key of its suite; copy it again")]
    Invalid,
}

fn suite_names() -> String {
    Suite::available().map(Suite::name).collect::<Vec<_>>().join(", ")
}

/// Splits `label:base64`.
fn split_label(text: &str) -> (Option<&str>, &str) {
    match text.trim().split_once(':') {
        Some((label, encoded)) => (Some(label), encoded),
        None => (None, text.trim()),
    }
}

/// Decodes in constant time, since an ordinary codec would index a table with a secret.
fn decode(encoded: &str, expected: usize) -> Result<Zeroizing<Vec<u8>>, KeyError> {
    let mut bytes = Zeroizing::new(vec![0; encoded.len()]);
    let len = Base64::decode(encoded, &mut bytes).map_err(|_| KeyError::Base64)?.len();
    bytes.truncate(len);
    match bytes.len() {
        0 => Err(KeyError::Empty),
        found if found != expected => Err(KeyError::Length { expected, found }),
        _ => Ok(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_survive_their_text_form() {
        let private = PrivateKey::from_bytes([9; 32]);
        assert_eq!(private.reveal().parse(), Ok(private.clone()));
        let public = private.public_key(Suite::default()).unwrap();
        assert_eq!(format!(" {public}\r\n").parse(), Ok(public.clone()));
        assert_eq!(public.fingerprint().to_string().parse(), Ok(public.fingerprint()));
    }

    #[test]
    fn the_wrong_kind_of_key_is_named() {
        let private = PrivateKey::from_bytes([9; 32]);
        let public = private.public_key(Suite::default()).unwrap().to_string();
        let bare = PresharedKey::from_bytes([9; 32]).reveal();
        assert_eq!(private.reveal().parse::<PublicKey>(), Err(KeyError::UnexpectedPrivate));
        assert_eq!(private.reveal().parse::<PresharedKey>(), Err(KeyError::UnexpectedPrivate));
        assert_eq!(public.parse::<PrivateKey>(), Err(KeyError::UnexpectedPublic));
        assert_eq!(bare.parse::<PrivateKey>(), Err(KeyError::MissingPrefix));
        assert_eq!("rot13:AAAA".parse::<PublicKey>(), Err(KeyError::UnknownSuite));
        assert_eq!("".parse::<PrivateKey>(), Err(KeyError::Empty));
    }

    #[test]
    fn damaged_keys_are_refused() {
        assert_eq!(
            "mlkem768:AAAA".parse::<PublicKey>(),
            Err(KeyError::Length { expected: 1184, found: 3 })
        );
        assert_eq!("pqwg-secret:AAA!".parse::<PrivateKey>(), Err(KeyError::Base64));
        let out_of_range = format!("mlkem768:{}", Base64::encode_string(&[0xff; 1184]));
        assert_eq!(out_of_range.parse::<PublicKey>(), Err(KeyError::Invalid));
    }

    #[test]
    fn secrets_print_as_a_placeholder() {
        assert_eq!(format!("{:?}", PrivateKey::from_bytes([9; 32])), "PrivateKey(..)");
        assert_eq!(format!("{:?}", PresharedKey::from_bytes([9; 32])), "PresharedKey(..)");
    }
}
