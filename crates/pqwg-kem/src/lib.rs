//! The key encapsulation mechanisms of pqwg, behind one object-safe trait.
//!
//! Nothing here reads randomness: every operation is a function of the seed or
//! the coins that the caller hands in.

mod cpa;
mod cpu;
mod dagger;
mod kyber;
#[cfg(feature = "mceliece")]
mod mceliece;
mod ml_kem;
mod poly;
#[cfg(test)]
mod tests;
mod tweaked_kyber;
mod wipe;

use std::fmt;

use zeroize::Zeroizing;

use crate::cpu::Cpu;

/// ML-KEM-512 (FIPS 203).
pub static ML_KEM_512: &dyn StaticKem = &ml_kem::MlKem512(Cpu::best);

/// ML-KEM-768 (FIPS 203).
pub static ML_KEM_768: &dyn StaticKem = &ml_kem::MlKem768(Cpu::best);

/// ML-KEM-1024 (FIPS 203).
pub static ML_KEM_1024: &dyn StaticKem = &ml_kem::MlKem1024(Cpu::best);

/// Kyber512 as submitted to round 3 of NIST's competition.
pub static KYBER_512: &dyn StaticKem = &kyber::Kyber512(Cpu::best);

/// Classic McEliece 460896f as submitted to round 4 of NIST's competition.
#[cfg(feature = "mceliece")]
pub static MCELIECE_460896F: &dyn StaticKem = &mceliece::McEliece(Cpu::best);

/// Dagger: Saber's encryption, with smaller ciphertexts and no Fujisaki-Okamoto transform.
///
/// It is only IND-CPA secure, so it cannot stand where a [`StaticKem`] can:
///
/// ```
/// static KEM: &dyn pqwg_kem::StaticKem = pqwg_kem::ML_KEM_768;
/// ```
///
/// ```compile_fail,E0308
/// static KEM: &dyn pqwg_kem::StaticKem = pqwg_kem::DAGGER;
/// ```
pub static DAGGER: &dyn Kem = &cpa::CpaKem::<dagger::Dagger>::new(Cpu::best);

/// Kyber512's encryption, with smaller ciphertexts and no Fujisaki-Okamoto transform.
///
/// Like [`DAGGER`], it is only IND-CPA secure:
///
/// ```compile_fail,E0308
/// static KEM: &dyn pqwg_kem::StaticKem = pqwg_kem::KYBER_512_TWEAKED;
/// ```
pub static KYBER_512_TWEAKED: &dyn Kem =
    &cpa::CpaKem::<tweaked_kyber::TweakedKyber>::new(Cpu::portable);

/// Every KEM on every backend that this CPU can run, to test or time one against another.
///
/// It needs the feature `every-backend`. The list may grow.
#[cfg(any(test, feature = "every-backend"))]
#[doc(hidden)]
pub fn every_backend() -> Vec<&'static dyn Kem> {
    static PORTABLE_DAGGER: &dyn Kem = &cpa::CpaKem::<dagger::Dagger>::new(Cpu::portable);
    let mut kems: Vec<&dyn Kem> = vec![
        ML_KEM_512,
        &ml_kem::MlKem512(Cpu::portable),
        ML_KEM_768,
        &ml_kem::MlKem768(Cpu::portable),
        ML_KEM_1024,
        &ml_kem::MlKem1024(Cpu::portable),
        KYBER_512,
        &kyber::Kyber512(Cpu::portable),
        #[cfg(feature = "mceliece")]
        MCELIECE_460896F,
        #[cfg(feature = "mceliece")]
        &mceliece::McEliece(Cpu::portable),
        DAGGER,
        PORTABLE_DAGGER,
        KYBER_512_TWEAKED,
    ];
    kems.dedup_by_key(|kem| (kem.name(), kem.backend()));
    kems
}

/// A KEM that is at least IND-CPA secure, and so fit for a key that is used once.
pub trait Kem: Sync {
    /// The name shown to users.
    fn name(&self) -> &'static str;

    /// The implementation in use on this CPU.
    fn backend(&self) -> Backend;

    /// Bytes of seed that [`Kem::generate`] takes.
    fn seed_len(&self) -> usize;

    /// Bytes in a public key.
    fn public_key_len(&self) -> usize;

    /// Bytes in a ciphertext.
    fn ciphertext_len(&self) -> usize;

    /// Derives the encoded public key and the secret key from `seed`.
    fn generate(&self, seed: &[u8]) -> Result<(Vec<u8>, Box<dyn DecapsulationKey>), Error>;

    /// Checks an encoded public key. It is expanded only once, for any number of encapsulations.
    fn parse_public_key(&self, bytes: &[u8]) -> Result<Box<dyn EncapsulationKey>, Error>;
}

/// A KEM that is IND-CCA secure, so that one key may decapsulate whatever strangers send.
pub trait StaticKem: Kem {}

/// A checked public key.
pub trait EncapsulationKey: Send + Sync {
    /// The encoded key.
    fn as_bytes(&self) -> &[u8];

    /// Fills `ciphertext`, which must be [`Kem::ciphertext_len`] long, and returns its secret.
    fn encapsulate(&self, coins: &[u8; 32], ciphertext: &mut [u8]) -> Result<SharedSecret, Error>;
}

/// An expanded secret key, wiped when dropped.
pub trait DecapsulationKey: Send + Sync {
    /// Recovers the secret. A forged ciphertext of the right length yields an unrelated secret.
    fn decapsulate(&self, ciphertext: &[u8]) -> Result<SharedSecret, Error>;
}

/// What both sides of an encapsulation learn.
pub type SharedSecret = Zeroizing<[u8; 32]>;

/// The instruction set that a KEM runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Plain Rust, for any CPU.
    Portable,
    /// x86-64 with AVX2.
    Avx2,
    /// 64-bit Arm.
    Neon,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Portable => "portable",
            Self::Avx2 => "AVX2",
            Self::Neon => "NEON",
        })
    }
}

/// An input that a KEM refuses. None depends on a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A seed, key or ciphertext has the wrong size.
    #[error("expected {expected} bytes, found {found}")]
    Length {
        /// The only valid size.
        expected: usize,
        /// The size given.
        found: usize,
    },
    /// The bytes have the right size but encode no public key.
    #[error("the bytes are not a valid public key")]
    InvalidPublicKey,
}

fn check_len(bytes: &[u8], expected: usize) -> Result<(), Error> {
    let found = bytes.len();
    if found == expected { Ok(()) } else { Err(Error::Length { expected, found }) }
}

fn exactly<const N: usize>(bytes: &[u8]) -> Result<&[u8; N], Error> {
    bytes.try_into().map_err(|_| Error::Length { expected: N, found: bytes.len() })
}
