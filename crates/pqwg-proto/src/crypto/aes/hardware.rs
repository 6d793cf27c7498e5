//! AES-256-GCM from AWS-LC, or from ring on the CPUs where that is faster.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use zeroize::Zeroizing;

use super::MATERIAL_LEN;
#[cfg(target_arch = "x86_64")]
use super::vaes;
use crate::crypto::{Refused, Tag, counter_nonce};

pub(crate) struct AesGcm {
    key: Key,
    mask: Zeroizing<[u8; 12]>,
}

/// Each is wiped when dropped.
enum Key {
    AwsLc(LessSafeKey),
    #[cfg(target_arch = "x86_64")]
    Ring(vaes::Key),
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

impl Key {
    fn fastest(key: &[u8]) -> Result<Self, Refused> {
        #[cfg(target_arch = "x86_64")]
        if vaes::is_fastest() {
            return vaes::Key::new(key).map(Self::Ring);
        }
        Self::aws_lc(key)
    }

    fn aws_lc(key: &[u8]) -> Result<Self, Refused> {
        let key = UnboundKey::new(&AES_256_GCM, key).map_err(|_| Refused)?;
        Ok(Self::AwsLc(LessSafeKey::new(key)))
    }
}

impl AesGcm {
    pub(crate) fn new(material: &[u8; MATERIAL_LEN]) -> Result<Self, Refused> {
        let (key, mask) = material.split_last_chunk().ok_or(Refused)?;
        Ok(Self { key: Key::fastest(key)?, mask: Zeroizing::new(*mask) })
    }

    pub(crate) fn seal(&self, counter: u64, data: &mut [u8]) -> Result<Tag, Refused> {
        let nonce = self.nonce(counter);
        match &self.key {
            Key::AwsLc(key) => {
                let nonce = Nonce::assume_unique_for_key(nonce);
                let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), data);
                tag.map_err(|_| Refused)?.as_ref().try_into().map_err(|_| Refused)
            }
            #[cfg(target_arch = "x86_64")]
            Key::Ring(key) => key.seal(nonce, data),
        }
    }

    /// Opens ciphertext followed by its tag. On failure `sealed` holds nothing of use.
    pub(crate) fn open(&self, counter: u64, sealed: &mut [u8]) -> Result<(), Refused> {
        let nonce = self.nonce(counter);
        match &self.key {
            Key::AwsLc(key) => {
                let nonce = Nonce::assume_unique_for_key(nonce);
                key.open_in_place(nonce, Aad::empty(), sealed).map(drop).map_err(|_| Refused)
            }
            #[cfg(target_arch = "x86_64")]
            Key::Ring(key) => key.open(nonce, sealed),
        }
    }

    fn nonce(&self, counter: u64) -> [u8; 12] {
        let plain = counter_nonce(counter);
        std::array::from_fn(|i| plain[i] ^ self.mask[i])
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn ring_and_aws_lc_seal_alike_and_refuse_alike_at_every_length() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in (0..=1500).chain([9000, 65_519]) {
            let (mut key, mut mask, mut plain) = ([0; 32], [0; 12], vec![0; len]);
            [&mut key[..], &mut mask, &mut plain].into_iter().for_each(|it| random.fill(it));
            let both = [Key::aws_lc(&key), vaes::Key::new(&key).map(Key::Ring)]
                .map(|key| AesGcm { key: key.unwrap(), mask: Zeroizing::new(mask) });
            let counter = random.u64(..);
            let [sealed, by_ring] = both.each_ref().map(|aes| {
                let mut data = plain.clone();
                let tag = aes.seal(counter, &mut data).unwrap();
                [&data[..], &tag].concat()
            });
            assert_eq!(sealed, by_ring, "{len} bytes");

            let mut damaged = sealed.clone();
            damaged[random.usize(..sealed.len())] ^= 1 << random.u8(..8);
            for aes in &both {
                let mut opened = sealed.clone();
                assert_eq!(aes.open(counter, &mut opened), Ok(()));
                assert_eq!(opened[..len], plain);
                assert_eq!(aes.open(counter, &mut damaged.clone()), Err(Refused));
                assert_eq!(aes.open(counter ^ 1, &mut sealed.clone()), Err(Refused));
                assert_eq!(aes.open(counter, &mut sealed[..len % 16].to_vec()), Err(Refused));
            }
        }
    }
}
