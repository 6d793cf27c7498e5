//! AES-256-GCM from a library's assembly.

use zeroize::Zeroizing;

use super::MATERIAL_LEN;
#[cfg(not(target_os = "android"))]
use super::fastest_key::Key;
#[cfg(target_os = "android")]
use super::ring_key::Key;
use crate::crypto::{Refused, Tag, counter_nonce};

pub(crate) struct AesGcm {
    key: Key,
    mask: Zeroizing<[u8; 12]>,
}

/// Rule C1: whether the CPU has AES and carry-less multiplication.
#[allow(unreachable_code)]
pub(crate) fn is_in_hardware() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("aes") && is_x86_feature_detected!("pclmulqdq");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("aes")
        && std::arch::is_aarch64_feature_detected!("pmull");
    false
}

impl AesGcm {
    pub(crate) fn new(material: &[u8; MATERIAL_LEN]) -> Result<Self, Refused> {
        let (key, mask) = material.split_last_chunk().ok_or(Refused)?;
        Ok(Self { key: Key::new(key)?, mask: Zeroizing::new(*mask) })
    }

    pub(crate) fn seal(&self, counter: u64, data: &mut [u8]) -> Result<Tag, Refused> {
        self.key.seal(self.nonce(counter), data)
    }

    /// Opens ciphertext followed by its tag. On failure `sealed` holds nothing of use.
    pub(crate) fn open(&self, counter: u64, sealed: &mut [u8]) -> Result<(), Refused> {
        self.key.open(self.nonce(counter), sealed)
    }

    fn nonce(&self, counter: u64) -> [u8; 12] {
        let plain = counter_nonce(counter);
        std::array::from_fn(|i| plain[i] ^ self.mask[i])
    }
}
