//! AES-256-GCM from AWS-LC, or from ring on the CPUs where that is faster.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

#[cfg(target_arch = "x86_64")]
use super::ring_key;
use crate::crypto::{Refused, Tag};

/// Each is wiped when dropped.
pub(super) enum Key {
    AwsLc(LessSafeKey),
    #[cfg(target_arch = "x86_64")]
    Ring(ring_key::Key),
}

/// ring uses the wide AES instructions without AVX-512, and AWS-LC does not.
#[cfg(target_arch = "x86_64")]
fn is_ring_fastest() -> bool {
    is_x86_feature_detected!("vaes")
        && is_x86_feature_detected!("vpclmulqdq")
        && is_x86_feature_detected!("avx2")
        && !is_x86_feature_detected!("avx512vl")
}

impl Key {
    pub(super) fn new(key: &[u8]) -> Result<Self, Refused> {
        #[cfg(target_arch = "x86_64")]
        if is_ring_fastest() {
            return ring_key::Key::new(key).map(Self::Ring);
        }
        Self::aws_lc(key)
    }

    fn aws_lc(key: &[u8]) -> Result<Self, Refused> {
        let key = UnboundKey::new(&AES_256_GCM, key).map_err(|_| Refused)?;
        Ok(Self::AwsLc(LessSafeKey::new(key)))
    }

    pub(super) fn seal(&self, nonce: [u8; 12], data: &mut [u8]) -> Result<Tag, Refused> {
        match self {
            Self::AwsLc(key) => {
                let nonce = Nonce::assume_unique_for_key(nonce);
                let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), data);
                tag.map_err(|_| Refused)?.as_ref().try_into().map_err(|_| Refused)
            }
            #[cfg(target_arch = "x86_64")]
            Self::Ring(key) => key.seal(nonce, data),
        }
    }

    pub(super) fn open(&self, nonce: [u8; 12], sealed: &mut [u8]) -> Result<(), Refused> {
        match self {
            Self::AwsLc(key) => {
                let nonce = Nonce::assume_unique_for_key(nonce);
                key.open_in_place(nonce, Aad::empty(), sealed).map(drop).map_err(|_| Refused)
            }
            #[cfg(target_arch = "x86_64")]
            Self::Ring(key) => key.open(nonce, sealed),
        }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn ring_and_aws_lc_seal_alike_and_refuse_alike_at_every_length() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in (0..=1500).chain([9000, 65_519]) {
            let (mut key, mut nonce, mut plain) = ([0; 32], [0; 12], vec![0; len]);
            [&mut key[..], &mut nonce, &mut plain].into_iter().for_each(|it| random.fill(it));
            let both =
                [Key::aws_lc(&key), ring_key::Key::new(&key).map(Key::Ring)].map(Result::unwrap);
            let mut other_nonce = nonce;
            other_nonce[4] ^= 1;
            let [sealed, by_ring] = both.each_ref().map(|aes| {
                let mut data = plain.clone();
                let tag = aes.seal(nonce, &mut data).unwrap();
                [&data[..], &tag].concat()
            });
            assert_eq!(sealed, by_ring, "{len} bytes");

            let mut damaged = sealed.clone();
            damaged[random.usize(..sealed.len())] ^= 1 << random.u8(..8);
            for aes in &both {
                let mut opened = sealed.clone();
                assert_eq!(aes.open(nonce, &mut opened), Ok(()));
                assert_eq!(opened[..len], plain);
                assert_eq!(aes.open(nonce, &mut damaged.clone()), Err(Refused));
                assert_eq!(aes.open(other_nonce, &mut sealed.clone()), Err(Refused));
                assert_eq!(aes.open(nonce, &mut sealed[..len % 16].to_vec()), Err(Refused));
            }
        }
    }
}
