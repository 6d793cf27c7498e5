//! The KEMs through their public API.
#![cfg(test)]

use pqwg_kem::*;

fn all() -> Vec<&'static dyn Kem> {
    vec![
        ML_KEM_512,
        ML_KEM_768,
        ML_KEM_1024,
        KYBER_512,
        #[cfg(feature = "mceliece")]
        MCELIECE_460896F,
        DAGGER,
        KYBER_512_TWEAKED,
    ]
}

#[test]
fn both_sides_learn_the_same_secret() {
    for kem in all() {
        let (public, secret) = kem.generate(&vec![7; kem.seed_len()]).unwrap();
        let mut ciphertext = vec![0; kem.ciphertext_len()];
        let public = kem.parse_public_key(&public).unwrap();
        let sent = public.encapsulate(&[9; 32], &mut ciphertext).unwrap();
        assert_eq!(sent, secret.decapsulate(&ciphertext).unwrap(), "{}", kem.name());
    }
}

#[test]
fn dagger_reproduces_its_vectors() {
    let cases: Vec<serde_json::Value> = serde_json::from_str(include_str!("dagger.json")).unwrap();
    for case in cases {
        let field = |name: &str| hex::decode(case[name].as_str().unwrap()).unwrap();
        let (public, secret) = DAGGER.generate(&field("seed")).unwrap();
        assert_eq!(public, field("pk"));
        let mut ciphertext = vec![0; 960];
        let public = DAGGER.parse_public_key(&public).unwrap();
        let sent =
            public.encapsulate(&field("coins").try_into().unwrap(), &mut ciphertext).unwrap();
        assert_eq!((ciphertext, sent.to_vec()), (field("ct"), field("ss")));
        assert_eq!(
            secret.decapsulate(&field("random_ct")).unwrap().to_vec(),
            field("random_ct_ss")
        );
    }
}
