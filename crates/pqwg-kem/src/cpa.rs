//! An IND-CPA KEM from public-key encryption, with no re-encryption check:
//! `K̂ ‖ r = SHA3-512(coins)`, `ciphertext = Enc(pk, K̂; r)`, `K = SHA3-256(K̂)`.

use std::marker::PhantomData;

use crate::cpu::{Choose, Cpu};
use crate::wipe::{Wiped, scrub_stack};
use crate::{
    Backend, DecapsulationKey, EncapsulationKey, Error, Kem, SharedSecret, check_len, exactly,
};

const SEED_LEN: usize = 64;
const STACK: usize = 48 << 10;

/// Encryption of 32-byte messages. Callers check every length, and scrub the stack.
pub(crate) trait Pke: 'static {
    const NAME: &'static str;
    const PUBLIC_KEY_LEN: usize;
    const CIPHERTEXT_LEN: usize;

    type PublicKey: Send + Sync;
    type SecretKey: Default + Send + Sync;

    fn generate(cpu: Cpu, seed: &[u8; SEED_LEN], public: &mut [u8]) -> Self::SecretKey;
    fn expand(cpu: Cpu, public: &[u8]) -> Result<Self::PublicKey, Error>;
    fn encrypt(cpu: Cpu, key: &Self::PublicKey, message: &[u8], coins: &[u8], out: &mut [u8]);
    fn decrypt(cpu: Cpu, key: &Self::SecretKey, ciphertext: &[u8]) -> [u8; 32];
}

pub(crate) struct CpaKem<P>(Choose, PhantomData<fn() -> P>);

impl<P> CpaKem<P> {
    pub(crate) const fn new(choose: Choose) -> Self {
        Self(choose, PhantomData)
    }
}

impl<P: Pke> Kem for CpaKem<P> {
    fn name(&self) -> &'static str {
        P::NAME
    }

    fn backend(&self) -> Backend {
        self.0().backend()
    }

    fn seed_len(&self) -> usize {
        SEED_LEN
    }

    fn public_key_len(&self) -> usize {
        P::PUBLIC_KEY_LEN
    }

    fn ciphertext_len(&self) -> usize {
        P::CIPHERTEXT_LEN
    }

    fn generate(&self, seed: &[u8]) -> Result<(Vec<u8>, Box<dyn DecapsulationKey>), Error> {
        let (cpu, seed) = (self.0(), exactly(seed)?);
        let mut public = vec![0; P::PUBLIC_KEY_LEN];
        let mut key = Wiped::default();
        scrub_stack::<STACK, _>(|| *key = P::generate(cpu, seed, &mut public));
        Ok((public, Box::new(SecretKey::<P> { cpu, key })))
    }

    fn parse_public_key(&self, bytes: &[u8]) -> Result<Box<dyn EncapsulationKey>, Error> {
        check_len(bytes, P::PUBLIC_KEY_LEN)?;
        let cpu = self.0();
        Ok(Box::new(PublicKey::<P> { cpu, key: P::expand(cpu, bytes)?, bytes: bytes.into() }))
    }
}

struct PublicKey<P: Pke> {
    cpu: Cpu,
    key: P::PublicKey,
    bytes: Box<[u8]>,
}

impl<P: Pke> EncapsulationKey for PublicKey<P> {
    fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn encapsulate(&self, coins: &[u8; 32], ciphertext: &mut [u8]) -> Result<SharedSecret, Error> {
        check_len(ciphertext, P::CIPHERTEXT_LEN)?;
        scrub_stack::<STACK, _>(|| {
            let expanded = libcrux_sha3::sha512(coins);
            let (message, coins) = expanded.split_at(32);
            P::encrypt(self.cpu, &self.key, message, coins, ciphertext);
            Ok(libcrux_sha3::sha256(message).into())
        })
    }
}

struct SecretKey<P: Pke> {
    cpu: Cpu,
    key: Wiped<P::SecretKey>,
}

impl<P: Pke> DecapsulationKey for SecretKey<P> {
    fn decapsulate(&self, ciphertext: &[u8]) -> Result<SharedSecret, Error> {
        check_len(ciphertext, P::CIPHERTEXT_LEN)?;
        scrub_stack::<STACK, _>(|| {
            let message = P::decrypt(self.cpu, &self.key, ciphertext);
            Ok(libcrux_sha3::sha256(&message).into())
        })
    }
}
