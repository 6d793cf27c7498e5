//! ChaCha20-Poly1305 and X25519 in AWS-LC's assembly. AWS-LC wipes keys when it frees them.

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{self, PrivateKey, UnparsedPublicKey, X25519};
use zeroize::Zeroizing;

use super::{DH_LEN, Refused, Secret, Tag, counter_nonce};

pub(crate) struct Cipher(LessSafeKey);

impl Cipher {
    pub(crate) fn new(key: &[u8; 32]) -> Result<Self, Refused> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, key).map_err(|_| Refused)?;
        Ok(Self(LessSafeKey::new(key)))
    }

    pub(crate) fn seal(&self, counter: u64, ad: &[u8], data: &mut [u8]) -> Result<Tag, Refused> {
        let nonce = Nonce::assume_unique_for_key(counter_nonce(counter));
        let tag =
            self.0.seal_in_place_separate_tag(nonce, Aad::from(ad), data).map_err(|_| Refused)?;
        tag.as_ref().try_into().map_err(|_| Refused)
    }

    /// Opens ciphertext followed by its tag. On failure `sealed` holds nothing of use.
    pub(crate) fn open(&self, counter: u64, ad: &[u8], sealed: &mut [u8]) -> Result<(), Refused> {
        let nonce = Nonce::assume_unique_for_key(counter_nonce(counter));
        self.0.open_in_place(nonce, Aad::from(ad), sealed).map(drop).map_err(|_| Refused)
    }
}

pub(crate) struct DhSecret {
    secret: PrivateKey,
    public: [u8; DH_LEN],
}

impl DhSecret {
    pub(crate) fn new(bytes: &[u8; 32]) -> Result<Self, Refused> {
        let secret = PrivateKey::from_private_key(&X25519, bytes).map_err(|_| Refused)?;
        let public = secret.compute_public_key().map_err(|_| Refused)?;
        let public = public.as_ref().try_into().map_err(|_| Refused)?;
        Ok(Self { secret, public })
    }

    pub(crate) fn public(&self) -> &[u8; DH_LEN] {
        &self.public
    }

    /// `DH`. AWS-LC refuses an all-zero result.
    pub(crate) fn agree(&self, public: &[u8; DH_LEN]) -> Result<Secret, Refused> {
        agreement::agree(&self.secret, UnparsedPublicKey::new(&X25519, public), Refused, |shared| {
            shared.try_into().map(Zeroizing::new).map_err(|_| Refused)
        })
    }
}
