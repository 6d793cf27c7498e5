//! ring's AES-256-GCM.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use crate::crypto::{Refused, Tag};

/// ring wipes nothing. So the key stays at one address, and is overwritten there when dropped.
/// Making one leaves copies on the stack, which the caller must scrub.
pub(super) struct Key(Box<LessSafeKey>);

impl Key {
    pub(super) fn new(key: &[u8]) -> Result<Self, Refused> {
        Ok(Self(Box::new(expand(key)?)))
    }

    pub(super) fn seal(&self, nonce: [u8; 12], data: &mut [u8]) -> Result<Tag, Refused> {
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = self.0.seal_in_place_separate_tag(nonce, Aad::empty(), data);
        tag.map_err(|_| Refused)?.as_ref().try_into().map_err(|_| Refused)
    }

    pub(super) fn open(&self, nonce: [u8; 12], sealed: &mut [u8]) -> Result<(), Refused> {
        let nonce = Nonce::assume_unique_for_key(nonce);
        self.0.open_in_place(nonce, Aad::empty(), sealed).map(drop).map_err(|_| Refused)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // All of it is in the box, and another key of the same kind covers the same bytes.
        const { assert!(!std::mem::needs_drop::<LessSafeKey>()) };
        if let Ok(blank) = expand(&[0; 32]) {
            *self.0 = blank;
            zeroize::optimization_barrier(&*self.0);
        }
    }
}

fn expand(key: &[u8]) -> Result<LessSafeKey, Refused> {
    UnboundKey::new(&AES_256_GCM, key).map(LessSafeKey::new).map_err(|_| Refused)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_dropped_key_leaves_neither_round_keys_nor_hash_keys() {
        const LEN: usize = size_of::<LessSafeKey>();
        let memory = std::fs::File::open("/proc/self/mem").unwrap();
        let read = |address: u64| {
            let mut bytes = [0; LEN];
            memory.read_exact_at(&mut bytes, address).unwrap();
            bytes
        };
        let address_of = |key: &Key| std::ptr::from_ref(&*key.0).expose_provenance() as u64;
        let [key, other] = [1, 2].map(|byte| Key::new(&[byte; 32]).unwrap());
        let address = address_of(&key);
        let (before, unrelated) = (read(address), read(address_of(&other)));
        drop(key);
        let after = read(address);

        // The words that depend on the key. Some of the others are padding, which holds anything.
        let words = |bytes: &[u8; LEN]| bytes.as_chunks::<8>().0.to_vec();
        let [before, unrelated, after] = [&before, &unrelated, &after].map(words);
        let is_dense = |word: [u8; 8]| word.iter().filter(|&&byte| byte == 0).count() < 2;
        let secret: Vec<_> =
            (0..LEN / 8).filter(|&i| before[i] != unrelated[i] && is_dense(before[i])).collect();
        assert!(secret.len() >= 30, "the key was not found: {secret:?}");
        let left: Vec<_> = secret.into_iter().filter(|&i| after[i] == before[i]).collect();
        assert_eq!(left, [0_usize; 0]);
    }
}
