//! The signature schemes of pqwg, behind one object-safe trait.
//!
//! Nothing here reads randomness: every operation is a function of the seed or
//! the coins that the caller hands in.
//!
//! ```
//! # #[cfg(feature = "ml-dsa")] {
//! let (public, secret) = pqwg_sign::ML_DSA_87.generate(&[1; 32])?;
//! let signature = secret.sign(b"hello", &[2; 32])?;
//! pqwg_sign::ML_DSA_87.parse_public_key(&public)?.verify(b"hello", &signature)?;
//! # }
//! # Ok::<(), pqwg_sign::Error>(())
//! ```
#![forbid(unsafe_code)]

#[cfg(feature = "experimental-mayo")]
mod mayo;
#[cfg(feature = "ml-dsa")]
mod ml_dsa;
#[cfg(test)]
#[cfg(feature = "ml-dsa")]
mod tests;

/// ML-DSA-87 (FIPS 204), in its pure form and with an empty context. The coins are its `rnd`.
#[cfg(feature = "ml-dsa")]
pub static ML_DSA_87: &dyn Scheme = &ml_dsa::MlDsa87;

/// MAYO-2, as the `pq-mayo` crate has it. That is older than the specification of 2026-08-31, which
/// changed the parameters and stops a forgery. It may change in any release.
#[cfg(feature = "experimental-mayo")]
#[doc(hidden)]
pub static MAYO_2: &dyn Scheme = &mayo::Mayo;

/// A signature scheme whose signatures all have one length.
pub trait Scheme: Sync {
    /// The name shown to users.
    fn name(&self) -> &'static str;

    /// Bytes of seed that [`Scheme::generate`] takes.
    fn seed_len(&self) -> usize;

    /// Bytes in a public key.
    fn public_key_len(&self) -> usize;

    /// Bytes in a signature.
    fn signature_len(&self) -> usize;

    /// Derives the encoded public key and the secret key from `seed`.
    fn generate(&self, seed: &[u8]) -> Result<(Vec<u8>, Box<dyn SigningKey>), Error>;

    /// Checks an encoded public key, once, for any number of verifications.
    fn parse_public_key(&self, bytes: &[u8]) -> Result<Box<dyn VerifyingKey>, Error>;
}

/// A secret key, wiped when dropped.
pub trait SigningKey: Send + Sync {
    /// Signs `message`. The coins should be fresh, but repeating them reveals no key.
    fn sign(&self, message: &[u8], coins: &[u8; 32]) -> Result<Vec<u8>, Error>;
}

/// A checked public key.
pub trait VerifyingKey: Send + Sync {
    /// The encoded key.
    fn as_bytes(&self) -> &[u8];

    /// Succeeds only if `signature` is this key's, of `message`.
    fn verify(&self, message: &[u8], signature: &[u8]) -> Result<(), Error>;
}

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A seed, key or signature has the wrong size.
    #[error("expected {expected} bytes, found {found}")]
    Length {
        /// The only valid size.
        expected: usize,
        /// The size given.
        found: usize,
    },
    /// The signature is not this key's, or not of this message.
    #[error("the signature is not valid")]
    InvalidSignature,
    /// The scheme ran out of attempts, which is too unlikely ever to be seen.
    #[error("no signature was found; try other coins")]
    SigningFailed,
}

/// Runs `work`, then zeroes the `DEPTH` bytes of stack below the caller. A test checks the depths.
#[cfg(any(feature = "ml-dsa", feature = "experimental-mayo"))]
fn scrub_stack<const DEPTH: usize, R>(work: impl FnOnce() -> R) -> R {
    #[inline(never)]
    fn in_own_frame<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    let result = in_own_frame(work);
    zeroize::zeroize_stack::<DEPTH>();
    result
}
