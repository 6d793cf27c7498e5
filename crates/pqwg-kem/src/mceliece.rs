//! Classic McEliece 460896f.
//!
//! pq-mceliece does everything but decapsulation on AVX2, where PQClean's is faster.
//! The two share the specification's secret key format.

use std::convert::Infallible;

use pq_mceliece::hazmat::{self, Kem as _, McEliece460896f as Set, Params as _};
use rand_core::{TryCryptoRng, TryRng, utils};
use shake::{ExtendableOutput, Shake256, Shake256Reader, Update, XofReader};

use crate::cpu::Choose;
use crate::wipe::scrub_stack;
use crate::{
    Backend, DecapsulationKey, EncapsulationKey, Error, Kem, SharedSecret, StaticKem, check_len,
    exactly,
};

const GENERATE_STACK: usize = 128 << 10;
const ENCAPSULATE_STACK: usize = 16 << 10;
const DECAPSULATE_STACK: usize = 128 << 10;

pub(crate) struct McEliece(pub(crate) Choose);

impl StaticKem for McEliece {}

impl Kem for McEliece {
    fn name(&self) -> &'static str {
        "mceliece460896f"
    }

    fn backend(&self) -> Backend {
        self.0().backend()
    }

    fn seed_len(&self) -> usize {
        Set::SEED_LENGTH
    }

    fn public_key_len(&self) -> usize {
        Set::PUBLIC_KEY_LENGTH
    }

    fn ciphertext_len(&self) -> usize {
        Set::CIPHERTEXT_LENGTH
    }

    fn generate(&self, seed: &[u8]) -> Result<(Vec<u8>, Box<dyn DecapsulationKey>), Error> {
        scrub_stack::<GENERATE_STACK, _>(|| {
            let (public, secret) = Set::generate_keypair_from_seed(seed)
                .map_err(wrong_length(seed, Set::SEED_LENGTH))?;
            let secret: Box<dyn DecapsulationKey> = match self.backend() {
                #[cfg(target_arch = "x86_64")]
                Backend::Avx2 => pqclean::SecretKey::boxed(secret.as_ref())?,
                _ => Box::new(SecretKey(secret)),
            };
            Ok((public.into_vec(), secret))
        })
    }

    fn parse_public_key(&self, bytes: &[u8]) -> Result<Box<dyn EncapsulationKey>, Error> {
        // This parameter set has no padding bits, so every string of the right length is a key.
        let key = hazmat::EncapsulationKey::from_slice(bytes)
            .map_err(wrong_length(bytes, Set::PUBLIC_KEY_LENGTH))?;
        Ok(Box::new(PublicKey(key)))
    }
}

struct PublicKey(hazmat::EncapsulationKey<Set>);

impl EncapsulationKey for PublicKey {
    fn as_bytes(&self) -> &[u8] {
        self.0.as_ref()
    }

    fn encapsulate(&self, coins: &[u8; 32], ciphertext: &mut [u8]) -> Result<SharedSecret, Error> {
        check_len(ciphertext, Set::CIPHERTEXT_LENGTH)?;
        scrub_stack::<ENCAPSULATE_STACK, _>(|| {
            let stream = CoinStream(Shake256::default().chain(coins).finalize_xof());
            let (sealed, secret) =
                Set::encapsulate(&self.0, stream).map_err(|_| Error::InvalidPublicKey)?;
            ciphertext.copy_from_slice(sealed.as_ref());
            shared_secret(secret.as_ref())
        })
    }
}

/// pq-mceliece wipes this key itself.
struct SecretKey(hazmat::DecapsulationKey<Set>);

impl DecapsulationKey for SecretKey {
    fn decapsulate(&self, ciphertext: &[u8]) -> Result<SharedSecret, Error> {
        scrub_stack::<DECAPSULATE_STACK, _>(|| {
            let secret = hazmat::Ciphertext::from_slice(ciphertext)
                .and_then(|ciphertext| Set::decapsulate(&self.0, &ciphertext))
                .map_err(wrong_length(ciphertext, Set::CIPHERTEXT_LENGTH))?;
            shared_secret(secret.as_ref())
        })
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod pqclean {
    use pqcrypto_classicmceliece::mceliece460896f as c;
    use pqcrypto_traits::kem::{Ciphertext as _, SecretKey as _, SharedSecret as _};

    use super::{DECAPSULATE_STACK, shared_secret, wrong_length};
    use crate::wipe::{overwrite, scrub_stack};
    use crate::{DecapsulationKey, Error, SharedSecret};

    pub(crate) struct SecretKey(c::SecretKey);

    impl SecretKey {
        pub(crate) fn boxed(bytes: &[u8]) -> Result<Box<Self>, Error> {
            let key = c::SecretKey::from_bytes(bytes)
                .map_err(wrong_length(bytes, c::secret_key_bytes()))?;
            Ok(Box::new(Self(key)))
        }
    }

    impl DecapsulationKey for SecretKey {
        fn decapsulate(&self, ciphertext: &[u8]) -> Result<SharedSecret, Error> {
            let ciphertext = c::Ciphertext::from_bytes(ciphertext)
                .map_err(wrong_length(ciphertext, c::ciphertext_bytes()))?;
            scrub_stack::<DECAPSULATE_STACK, _>(|| {
                shared_secret(c::decapsulate(&ciphertext, &self.0).as_bytes())
            })
        }
    }

    impl Drop for SecretKey {
        fn drop(&mut self) {
            if let Ok(blank) = c::SecretKey::from_bytes(&[0; c::secret_key_bytes()]) {
                overwrite(&mut self.0, blank);
            }
        }
    }
}

/// SHAKE256 of the coins, from which FixedWeight draws the error vector.
struct CoinStream(Shake256Reader);

impl TryCryptoRng for CoinStream {}

impl TryRng for CoinStream {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.read(bytes);
        Ok(())
    }
}

fn shared_secret(bytes: &[u8]) -> Result<SharedSecret, Error> {
    exactly(bytes).map(|bytes| SharedSecret::new(*bytes))
}

/// For calls that can fail only on the length of `bytes`.
fn wrong_length<E>(bytes: &[u8], expected: usize) -> impl FnOnce(E) -> Error {
    let found = bytes.len();
    move |_| Error::Length { expected, found }
}
