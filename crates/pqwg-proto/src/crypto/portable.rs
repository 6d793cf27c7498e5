//! ChaCha20-Poly1305 and X25519 in pure Rust, for builds without a C compiler.

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};
use x25519_dalek::{PublicKey, StaticSecret};
use zeroize::Zeroizing;

use super::{DH_LEN, Refused, Secret, TAG_LEN, Tag, counter_nonce};

pub(crate) struct Cipher(ChaCha20Poly1305);

impl Cipher {
    pub(crate) fn new(key: &[u8; 32]) -> Result<Self, Refused> {
        Ok(Self(ChaCha20Poly1305::new(key.into())))
    }

    pub(crate) fn seal(&self, counter: u64, ad: &[u8], data: &mut [u8]) -> Result<Tag, Refused> {
        let tag = self.0.encrypt_inout_detached(&counter_nonce(counter).into(), ad, data.into());
        tag.map(Into::into).map_err(|_| Refused)
    }

    /// Opens ciphertext followed by its tag. On failure `sealed` holds nothing of use.
    pub(crate) fn open(&self, counter: u64, ad: &[u8], sealed: &mut [u8]) -> Result<(), Refused> {
        let (data, tag) = sealed.split_last_chunk_mut::<TAG_LEN>().ok_or(Refused)?;
        self.0
            .decrypt_inout_detached(&counter_nonce(counter).into(), ad, data.into(), (&*tag).into())
            .map_err(|_| Refused)
    }
}

pub(crate) struct DhSecret {
    secret: StaticSecret,
    public: PublicKey,
}

impl DhSecret {
    pub(crate) fn new(bytes: &[u8; 32]) -> Result<Self, Refused> {
        let secret = StaticSecret::from(*bytes);
        Ok(Self { public: PublicKey::from(&secret), secret })
    }

    pub(crate) fn public(&self) -> &[u8; DH_LEN] {
        self.public.as_bytes()
    }

    /// `DH`, refusing an all-zero result.
    pub(crate) fn agree(&self, public: &[u8; DH_LEN]) -> Result<Secret, Refused> {
        let shared = self.secret.diffie_hellman(&PublicKey::from(*public));
        shared.was_contributory().then(|| Zeroizing::new(shared.to_bytes())).ok_or(Refused)
    }
}
