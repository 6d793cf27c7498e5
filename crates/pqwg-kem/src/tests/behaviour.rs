//! What every KEM promises, on every backend.

use fastrand::Rng;

use super::{backends_of, encapsulate, label, random};
use crate::*;

static STATIC_KEMS: &[&dyn StaticKem] = &[
    ML_KEM_512,
    ML_KEM_768,
    ML_KEM_1024,
    KYBER_512,
    #[cfg(feature = "mceliece")]
    MCELIECE_460896F,
];

/// Set by `.ci/cross`, which knows the CPU that it emulates.
const EXPECTED_BACKEND: &str = "PQWG_EXPECT_BACKEND";

#[test]
fn the_best_backend_is_chosen() {
    let expected = std::env::var(EXPECTED_BACKEND).unwrap_or_else(|_| native_backend().into());
    for kem in STATIC_KEMS.iter().map(|&kem| kem as &dyn Kem).chain([DAGGER]) {
        assert_eq!(kem.backend().to_string(), expected, "{}", kem.name());
    }
    assert_eq!(KYBER_512_TWEAKED.backend(), Backend::Portable);
}

fn native_backend() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
        return "AVX2";
    }
    if cfg!(target_arch = "aarch64") { "NEON" } else { "portable" }
}

#[test]
fn sizes_are_those_of_the_specifications() {
    let sizes = |kem: &dyn Kem| (kem.seed_len(), kem.public_key_len(), kem.ciphertext_len());
    assert_eq!(sizes(ML_KEM_512), (64, 800, 768));
    assert_eq!(sizes(ML_KEM_768), (64, 1184, 1088));
    assert_eq!(sizes(ML_KEM_1024), (64, 1568, 1568));
    assert_eq!(sizes(KYBER_512), (64, 800, 768));
    #[cfg(feature = "mceliece")]
    assert_eq!(sizes(MCELIECE_460896F), (32, 524_160, 156));
    assert_eq!(sizes(DAGGER), (64, 896, 960));
    assert_eq!(sizes(KYBER_512_TWEAKED), (64, 800, 608));
}

#[test]
fn both_sides_learn_the_same_secret_whatever_their_backends() {
    let mut rng = Rng::with_seed(1);
    for receiver in every_backend() {
        let (public, secret) = receiver.generate(&random(&mut rng, receiver.seed_len())).unwrap();
        assert_eq!(receiver.parse_public_key(&public).unwrap().as_bytes(), public);
        for _ in 0..10 {
            let coins = random(&mut rng, 32);
            let (ciphertext, sent) = encapsulate(receiver, &public, &coins);
            assert_eq!(*secret.decapsulate(&ciphertext).unwrap(), sent, "{}", label(receiver));
            for sender in backends_of(receiver.name()) {
                let again = encapsulate(sender, &public, &coins);
                assert_eq!(again, (ciphertext.clone(), sent), "{}", label(sender));
            }
        }
    }
}

#[test]
fn any_changed_bit_changes_a_static_kems_secret() {
    let mut rng = Rng::with_seed(2);
    for &kem in STATIC_KEMS {
        let (public, secret) = kem.generate(&random(&mut rng, kem.seed_len())).unwrap();
        let (ciphertext, sent) = encapsulate(kem, &public, &[1; 32]);
        for _ in 0..30 {
            let mut forged = ciphertext.clone();
            forged[rng.usize(..ciphertext.len())] ^= 1 << rng.u8(..8);
            assert_ne!(*secret.decapsulate(&forged).unwrap(), sent, "{}", kem.name());
        }
    }
}

#[test]
fn extreme_ciphertexts_decapsulate_and_wrong_lengths_are_refused() {
    for kem in every_backend() {
        let (encoded, secret) = kem.generate(&vec![3; kem.seed_len()]).unwrap();
        let public = kem.parse_public_key(&encoded).unwrap();
        for byte in [0, 0xff] {
            assert!(secret.decapsulate(&vec![byte; kem.ciphertext_len()]).is_ok());
        }

        let refuses = |expected: usize, call: &dyn Fn(&mut [u8]) -> Option<Error>| {
            for found in [0, expected - 1, expected + 1] {
                let error = Error::Length { expected, found };
                assert_eq!(call(&mut vec![0; found]), Some(error), "{}", label(kem));
            }
        };
        refuses(kem.seed_len(), &|seed| kem.generate(seed).err());
        refuses(kem.public_key_len(), &|key| kem.parse_public_key(key).err());
        refuses(kem.ciphertext_len(), &|out| public.encapsulate(&[0; 32], out).err());
        refuses(kem.ciphertext_len(), &|ciphertext| secret.decapsulate(ciphertext).err());
    }
}

#[test]
fn a_coefficient_of_q_or_more_is_refused_anywhere_in_a_public_key() {
    let names = ["ML-KEM-512", "ML-KEM-768", "ML-KEM-1024", "Kyber512", "tweaked Kyber512"];
    for kem in names.into_iter().flat_map(backends_of) {
        let coefficients = (kem.public_key_len() - 32) * 8 / 12;
        for index in (0..coefficients).step_by(17).chain([coefficients - 1]) {
            let parse = |value: u16| {
                let mut key = vec![0; kem.public_key_len()];
                key[index * 3 / 2..][..2]
                    .copy_from_slice(&(value << (index % 2 * 4)).to_le_bytes());
                kem.parse_public_key(&key).err()
            };
            assert_eq!(parse(3328), None, "{}", label(kem));
            assert_eq!(parse(3329), Some(Error::InvalidPublicKey), "{}", label(kem));
            assert_eq!(parse(4095), Some(Error::InvalidPublicKey), "{}", label(kem));
        }
    }
}

#[test]
fn a_parsed_ml_kem_768_key_is_under_8_kib() {
    let key = ML_KEM_768.parse_public_key(&[0; 1184]).unwrap();
    assert!(size_of_val(&*key) < 8 << 10);
}
