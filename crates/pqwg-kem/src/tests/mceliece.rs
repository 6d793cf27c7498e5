//! McEliece comes from two crates, which must act as one.

use std::convert::Infallible;

use fastrand::Rng;
use pq_mceliece::hazmat::{EncapsulationKey, Kem as _, McEliece460896f as Set};
use rand_core::{TryCryptoRng, TryRng};

use super::{backends_of, encapsulate, label, nist, random};
use crate::MCELIECE_460896F;

/// Encapsulates as the specification does, with randomness from `fill` and not from coins.
fn encapsulate_from(public: &[u8], fill: impl FnMut(&mut [u8])) -> (Vec<u8>, Vec<u8>) {
    struct Source<F>(F);

    impl<F: FnMut(&mut [u8])> TryCryptoRng for Source<F> {}

    impl<F: FnMut(&mut [u8])> TryRng for Source<F> {
        type Error = Infallible;

        fn try_next_u32(&mut self) -> Result<u32, Infallible> {
            unreachable!("FixedWeight reads bytes")
        }

        fn try_next_u64(&mut self) -> Result<u64, Infallible> {
            unreachable!("FixedWeight reads bytes")
        }

        fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
            self.0(bytes);
            Ok(())
        }
    }

    let public = EncapsulationKey::from_slice(public).unwrap();
    let (ciphertext, secret) = Set::encapsulate(&public, Source(fill)).unwrap();
    (ciphertext.into_vec(), secret.into_vec())
}

#[test]
fn mceliece_reproduces_its_published_answer() {
    for kem in backends_of("mceliece460896f") {
        let records = nist::records(1, |drbg| {
            let seed = drbg.draw::<32>();
            let (public, secret) = kem.generate(&seed).unwrap();
            let (ciphertext, sent) = encapsulate_from(&public, |bytes| drbg.fill(bytes));
            assert_eq!(secret.decapsulate(&ciphertext).unwrap()[..], sent);
            let (_, encoded_secret) = Set::generate_keypair_from_seed(&seed).unwrap();
            [public, encoded_secret.into_vec(), ciphertext, sent]
        });
        let published = "a027478ab01849de3d492176ea95c071110bcb8f7e4e6afa136a30cd1a1f6074";
        assert_eq!(nist::digest(&records[0]), published, "{}", label(kem));
    }
}

#[test]
fn the_error_vector_is_drawn_from_shake256_of_the_coins() {
    let mut rng = Rng::with_seed(4);
    let public = random(&mut rng, MCELIECE_460896F.public_key_len());
    for _ in 0..20 {
        let coins = random(&mut rng, 32);
        let mut stream = libcrux_sha3::shake256::<{ 16 << 10 }>(&coins).into_iter();
        let expected =
            encapsulate_from(&public, |bytes| bytes.fill_with(|| stream.next().unwrap()));
        let (ciphertext, secret) = encapsulate(MCELIECE_460896F, &public, &coins);
        assert_eq!((ciphertext, secret.to_vec()), expected);
    }
}

/// Off AVX2 there is only one decapsulator, and this checks just that it accepts and rejects.
#[test]
fn both_decapsulators_agree_on_good_and_bad_ciphertexts() {
    let kems = backends_of("mceliece460896f");
    let pairs: Vec<_> = kems.iter().map(|kem| kem.generate(&[5; 32]).unwrap()).collect();
    let decapsulate = |ciphertext: &[u8]| {
        let mut secrets = pairs.iter().map(|(_, key)| *key.decapsulate(ciphertext).unwrap());
        let first = secrets.next().unwrap();
        assert!(secrets.all(|secret| secret == first), "{}", hex::encode(ciphertext));
        first
    };

    let mut rng = Rng::with_seed(5);
    for _ in 0..40 {
        let (mut ciphertext, sent) = encapsulate(kems[0], &pairs[0].0, &random(&mut rng, 32));
        assert_eq!(decapsulate(&ciphertext), sent);
        ciphertext[rng.usize(..156)] ^= 1 << rng.u8(..8);
        assert_ne!(decapsulate(&ciphertext), sent);
        decapsulate(&random(&mut rng, 156));
    }
    // The parity-check matrix starts with the identity, so these are errors of known weight,
    // on both sides of the 96 that is valid.
    for weight in [0, 1, 2, 94, 95, 96, 97, 1248] {
        let mut ciphertext = [0; 156];
        (0..weight).for_each(|bit| ciphertext[bit / 8] |= 1 << (bit % 8));
        decapsulate(&ciphertext);
    }
}
