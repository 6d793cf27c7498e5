//! Kyber512 as in round 3, from libcrux.

use libcrux_ml_kem::mlkem512::{self, MlKem512PrivateKey};
use libcrux_sha3::{sha256, shake256};

use crate::cpu::{Choose, Cpu};
use crate::ml_kem::{MlKem512, SEED_LEN, on_cpu};
use crate::wipe::{Wiped, scrub_stack};
use crate::{
    Backend, DecapsulationKey, EncapsulationKey, Error, Kem, SharedSecret, StaticKem, exactly,
};

const STACK: usize = 64 << 10;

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
        MlKem512(self.0).ciphertext_len()
    }

    fn generate(&self, seed: &[u8]) -> Result<(Vec<u8>, Box<dyn DecapsulationKey>), Error> {
        let (cpu, seed) = (self.0(), exactly(seed)?);
        let mut key = Wiped::default();
        let public = scrub_stack::<STACK, _>(|| {
            let public;
            (*key, public) = on_cpu!(cpu, mlkem512::kyber_generate_key_pair(*seed)).into_parts();
            public.as_slice().to_vec()
        });
        Ok((public, Box::new(SecretKey { cpu, key })))
    }

    fn parse_public_key(&self, bytes: &[u8]) -> Result<Box<dyn EncapsulationKey>, Error> {
        Ok(Box::new(PublicKey(MlKem512(self.0).parse_public_key(bytes)?)))
    }
}

/// libcrux cannot unpack Kyber's keys. But Kyber encapsulates as ML-KEM does, with one more hash
/// before and two after (FIPS 203, appendix C), so ML-KEM's unpacked key serves.
struct PublicKey(Box<dyn EncapsulationKey>);

impl EncapsulationKey for PublicKey {
    fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn encapsulate(&self, coins: &[u8; 32], ciphertext: &mut [u8]) -> Result<SharedSecret, Error> {
        scrub_stack::<STACK, _>(|| {
            let prekey = self.0.encapsulate(&sha256(coins), ciphertext)?;
            Ok(shake256([*prekey, sha256(ciphertext)].as_flattened()).into())
        })
    }
}

struct SecretKey {
    cpu: Cpu,
    key: Wiped<MlKem512PrivateKey>,
}

impl DecapsulationKey for SecretKey {
    fn decapsulate(&self, ciphertext: &[u8]) -> Result<SharedSecret, Error> {
        let ciphertext = exactly(ciphertext)?.into();
        scrub_stack::<STACK, _>(|| {
            Ok(on_cpu!(self.cpu, mlkem512::kyber_decapsulate(&self.key, &ciphertext)).into())
        })
    }
}
