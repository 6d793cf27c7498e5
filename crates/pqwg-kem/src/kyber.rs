//! Kyber512 as in round 3, on libcrux's unpacked ML-KEM-512 keys.
//!
//! The two share their encryption and re-encryption check, and differ in the hashes around them.
//! libcrux's own Kyber only generates keys here: it keeps them packed, and for a forged ciphertext
//! it derives another secret than round 3 does.

use libcrux_ml_kem::mlkem512;
use libcrux_sha3::{sha256, shake256};
use subtle::{ConditionallySelectable, ConstantTimeEq};

use crate::cpu::{Choose, Cpu};
use crate::ml_kem::{MlKem512, SEED_LEN, on_cpu};
use crate::wipe::{Wiped, scrub_stack};
use crate::{
    Backend, DecapsulationKey, EncapsulationKey, Error, Kem, SharedSecret, StaticKem, exactly,
};

const STACK: usize = 48 << 10;
const CIPHERTEXT_LEN: usize = 768;

pub(crate) struct Kyber512(pub(crate) Choose);

impl StaticKem for Kyber512 {}

impl Kem for Kyber512 {
    fn name(&self) -> &'static str {
        "Kyber512"
    }

    fn backend(&self) -> Backend {
        self.0().backend()
    }

    fn seed_len(&self) -> usize {
        SEED_LEN
    }

    fn public_key_len(&self) -> usize {
        MlKem512(self.0).public_key_len()
    }

    fn ciphertext_len(&self) -> usize {
        CIPHERTEXT_LEN
    }

    fn generate(&self, seed: &[u8]) -> Result<(Vec<u8>, Box<dyn DecapsulationKey>), Error> {
        let (cpu, seed) = (self.0(), exactly(seed)?);
        scrub_stack::<STACK, _>(|| {
            let pair = on_cpu!(cpu, mlkem512::kyber_generate_key_pair(*seed));
            let mut key = Box::new(SecretKey {
                ml_kem: MlKem512::import(cpu, pair.sk())?,
                z: Wiped::default(),
            });
            key.z.copy_from_slice(&seed[32..]);
            Ok((pair.pk().to_vec(), key as _))
        })
    }

    fn parse_public_key(&self, bytes: &[u8]) -> Result<Box<dyn EncapsulationKey>, Error> {
        Ok(Box::new(PublicKey(MlKem512(self.0).parse_public_key(bytes)?)))
    }
}

struct PublicKey(Box<dyn EncapsulationKey>);

impl EncapsulationKey for PublicKey {
    fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn encapsulate(&self, coins: &[u8; 32], ciphertext: &mut [u8]) -> Result<SharedSecret, Error> {
        scrub_stack::<STACK, _>(|| {
            let prekey = self.0.encapsulate(&sha256(coins), ciphertext)?;
            Ok(kdf(*prekey, ciphertext))
        })
    }
}

struct SecretKey {
    ml_kem: Box<dyn DecapsulationKey>,
    /// Stands in for the prekey of a forged ciphertext.
    z: Wiped<[u8; 32]>,
}

impl DecapsulationKey for SecretKey {
    fn decapsulate(&self, ciphertext: &[u8]) -> Result<SharedSecret, Error> {
        scrub_stack::<STACK, _>(|| {
            let mut prekey = *self.ml_kem.decapsulate(ciphertext)?;

            // ML-KEM answers a forgery with SHAKE256(z ‖ ciphertext), where Kyber takes z itself.
            let mut input = [0; 32 + CIPHERTEXT_LEN];
            input[..32].copy_from_slice(&*self.z);
            input[32..].copy_from_slice(ciphertext);
            let forged = prekey.ct_eq(&shake256::<32>(&input));
            for (byte, z) in prekey.iter_mut().zip(&*self.z) {
                byte.conditional_assign(z, forged);
            }
            Ok(kdf(prekey, ciphertext))
        })
    }
}

fn kdf(prekey: [u8; 32], ciphertext: &[u8]) -> SharedSecret {
    shake256([prekey, sha256(ciphertext)].as_flattened()).into()
}
