//! The symmetric primitives and X25519, under the names that docs/protocol.md gives them.

#[cfg(not(pqwg_stand_ins))]
pub(crate) mod aes;
#[cfg(not(pqwg_stand_ins))]
#[cfg_attr(all(feature = "asm", not(target_os = "android")), path = "aws_lc.rs")]
#[cfg_attr(any(not(feature = "asm"), target_os = "android"), path = "portable.rs")]
mod backend;
#[cfg(not(pqwg_stand_ins))]
mod blake2s;
#[cfg(pqwg_stand_ins)]
pub mod stand_ins;

use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

pub(crate) use backend::{Cipher, DhSecret};
use blake2s::hash_all;
pub(crate) use blake2s::{Expander, mac};
#[cfg(pqwg_stand_ins)]
pub(crate) use {stand_ins as aes, stand_ins as backend, stand_ins as blake2s};

pub(crate) const TAG_LEN: usize = 16;
pub(crate) const DH_LEN: usize = 32;

/// Thirty-two secret bytes, wiped when dropped.
pub(crate) type Secret = Zeroizing<[u8; 32]>;

/// A Poly1305 tag or a keyed BLAKE2s.
pub(crate) type Tag = [u8; TAG_LEN];

/// A primitive refused its input. Deliberately says no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refused;

impl From<pqwg_kem::Error> for Refused {
    fn from(_: pqwg_kem::Error) -> Self {
        Self
    }
}

impl From<pqwg_sign::Error> for Refused {
    fn from(_: pqwg_sign::Error) -> Self {
        Self
    }
}

/// `H` of the concatenated parts.
pub fn hash(parts: &[&[u8]]) -> [u8; 32] {
    hash_all(parts)
}

/// `H(left XOR right)` of two values in equally sized parts, without holding a McEliece key's worth of it.
pub(crate) fn hash_xor(left: [&[u8]; 2], right: [&[u8]; 2]) -> [u8; 32] {
    let [lefts, rights] =
        [left, right].map(|parts| parts.into_iter().flat_map(|part| part.chunks(4096)));
    let xor = |(left, right): (&[u8], &[u8])| -> Vec<u8> {
        left.iter().zip(right).map(|(left, right)| left ^ right).collect()
    };
    hash_all(lefts.zip(rights).map(xor))
}

/// Equality in constant time.
pub(crate) fn equal(left: &[u8], right: &[u8]) -> bool {
    left.ct_eq(right).into()
}

impl Expander {
    /// HKDF's expand step, with the concatenated parts as `info`.
    pub(crate) fn expand<const LEN: usize>(&self, info: &[&[u8]]) -> Zeroizing<[u8; LEN]> {
        const { assert!(LEN <= 255 * 32) };
        let (mut out, mut previous) = (Zeroizing::new([0; LEN]), &[][..]);
        for (chunk, number) in out.chunks_mut(32).zip(1..=255) {
            chunk.copy_from_slice(&self.block(previous, info, number)[..chunk.len()]);
            previous = chunk;
        }
        out
    }
}

/// `KDF3(chaining_key, input)`.
pub(crate) fn kdf3(chaining_key: &[u8; 32], input: &[u8]) -> [Secret; 3] {
    let keys = Expander::new(chaining_key, &[input]).expand::<96>(&[]);
    std::array::from_fn(|key| Secret::new(keys.as_chunks().0[key]))
}

/// XChaCha20-Poly1305, for cookie replies and joining.
pub(crate) fn xseal(
    key: &[u8; 32],
    nonce: &[u8; 24],
    ad: &[u8],
    data: &mut [u8],
) -> Result<Tag, Refused> {
    XChaCha20Poly1305::new(key.into())
        .encrypt_inout_detached(nonce.into(), ad, data.into())
        .map(Into::into)
        .map_err(|_| Refused)
}

pub(crate) fn xopen(
    key: &[u8; 32],
    nonce: &[u8; 24],
    ad: &[u8],
    data: &mut [u8],
    tag: &Tag,
) -> Result<(), Refused> {
    XChaCha20Poly1305::new(key.into())
        .decrypt_inout_detached(nonce.into(), ad, data.into(), tag.into())
        .map_err(|_| Refused)
}

fn counter_nonce(counter: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&counter.to_le_bytes());
    nonce
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(text: &str) -> [u8; 32] {
        hex::decode(text).unwrap().try_into().unwrap()
    }

    #[test]
    fn x25519_vectors_of_rfc_7748() {
        let alice = DhSecret::new(&bytes(
            "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a",
        ))
        .unwrap();
        let bob = bytes("de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f");
        assert_eq!(
            *alice.public(),
            bytes("8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a")
        );
        assert_eq!(
            *alice.agree(&bob).unwrap(),
            bytes("4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742")
        );
    }

    #[test]
    fn low_order_points_abort() {
        let secret = DhSecret::new(&[7; 32]).unwrap();
        let mut one = [0; 32];
        one[0] = 1;
        let order_eight = bytes("e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800");
        for point in [[0; 32], one, order_eight] {
            assert!(secret.agree(&point).is_err());
        }
    }
}
