//! Kyber512 is round 3's, not ML-KEM or a draft of it.

use fastrand::Rng;
use pqcrypto_kyber::kyber512 as pqclean;
use pqcrypto_traits::kem::{Ciphertext, PublicKey, SecretKey, SharedSecret};

use super::{backends_of, encapsulate, label, nist, random};

/// Our API never encodes a secret key, so take it from the crate underneath.
fn encoded_secret_key(seed: &[u8]) -> Vec<u8> {
    libcrux_ml_kem::kyber512::generate_key_pair(seed.try_into().unwrap()).sk().to_vec()
}

#[test]
fn kyber_reproduces_its_published_answers() {
    for kem in backends_of("Kyber512") {
        let digest = nist::file_digest("Kyber512", |drbg| {
            let seed = [drbg.draw::<32>(), drbg.draw()].concat();
            let (public, secret) = kem.generate(&seed).unwrap();
            let (ciphertext, sent) = encapsulate(kem, &public, &drbg.draw::<32>());
            assert_eq!(*secret.decapsulate(&ciphertext).unwrap(), sent);
            [public, encoded_secret_key(&seed), ciphertext, sent.to_vec()]
        });
        let published = "e9c2bd37133fcb40772f81559f14b1f58dccd1c816701be9ba6214d43baf4547";
        assert_eq!(digest, published, "{}", label(kem));
    }
}

#[test]
fn kyber_agrees_with_pqclean_on_good_and_bad_ciphertexts() {
    let mut rng = Rng::with_seed(3);
    for kem in backends_of("Kyber512") {
        for _ in 0..20 {
            let seed = random(&mut rng, 64);
            let (public, ours) = kem.generate(&seed).unwrap();
            let theirs = SecretKey::from_bytes(&encoded_secret_key(&seed)).unwrap();

            let (sent, ciphertext) = pqclean::encapsulate(&PublicKey::from_bytes(&public).unwrap());
            assert_eq!(ours.decapsulate(ciphertext.as_bytes()).unwrap()[..], *sent.as_bytes());

            let (mut ciphertext, sent) = encapsulate(kem, &public, &random(&mut rng, 32));
            let decapsulate = |bytes: &[u8]| {
                pqclean::decapsulate(&Ciphertext::from_bytes(bytes).unwrap(), &theirs)
            };
            assert_eq!(decapsulate(&ciphertext).as_bytes(), sent);
            ciphertext[rng.usize(..768)] ^= 1;
            assert_eq!(
                ours.decapsulate(&ciphertext).unwrap()[..],
                *decapsulate(&ciphertext).as_bytes()
            );
        }
    }
}
