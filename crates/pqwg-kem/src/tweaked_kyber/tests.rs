use fastrand::Rng;
use libcrux_ml_kem::kyber512;
use libcrux_sha3::{sha256, sha512};

use super::*;
use crate::tests::{encapsulate, hex_field, random};
use crate::{KYBER_512, KYBER_512_TWEAKED};

const CPU: Cpu = Cpu::Portable;

#[test]
fn at_10_and_4_bits_it_is_kyber512s_encryption() {
    type Round3 = Kyber<10, 4>;

    let mut rng = Rng::with_seed(8);
    for _ in 0..300 {
        let seed = random(&mut rng, 64).try_into().unwrap();
        let theirs = kyber512::generate_key_pair(seed);
        let (mut public, mut secret) = ([0; 800], [0; K * KEY_POLY_LEN]);
        let s = Round3::generate(CPU, &seed, &mut public);
        for (poly, out) in s.iter().zip(secret.chunks_mut(KEY_POLY_LEN)) {
            poly.pack::<12>(out);
        }
        assert_eq!(&public, theirs.pk());
        assert_eq!(secret, theirs.sk()[..secret.len()]);

        // The message and coins that Kyber's transform gives its encryption.
        let randomness = random(&mut rng, 32);
        let message = sha256(&randomness);
        let coins = &sha512(&[message, sha256(&public)].concat())[32..];
        let mut ciphertext = [0; 768];
        let key = Round3::expand(CPU, &public).unwrap();
        Round3::encrypt(CPU, &key, &message, coins, &mut ciphertext);
        let (expected, _) =
            kyber512::encapsulate(theirs.public_key(), randomness.try_into().unwrap());
        assert_eq!(&ciphertext, expected.as_slice());
        assert_eq!(Round3::decrypt(CPU, &s, &ciphertext), message);
    }
}

#[test]
fn public_keys_are_kyber512s_and_ignore_z() {
    let (expected, _) = KYBER_512.generate(&[1; 64]).unwrap();
    let (public, _) = KYBER_512_TWEAKED.generate(&[[1; 32], [2; 32]].concat()).unwrap();
    assert_eq!(public, expected);
}

#[test]
fn tweaked_kyber_reproduces_its_vectors() {
    let cases: Vec<serde_json::Value> =
        serde_json::from_str(include_str!("../../tests/vectors/kyber512-tweaked.json")).unwrap();
    assert_eq!(cases.len(), 5);
    for case in &cases {
        let field = |name| hex_field(case, name);
        let (public, secret) = KYBER_512_TWEAKED.generate(&field("seed")).unwrap();
        assert_eq!(public, field("pk"));
        let (ciphertext, sent) = encapsulate(KYBER_512_TWEAKED, &public, &field("coins"));
        assert_eq!((ciphertext, sent.to_vec()), (field("ct"), field("ss")));
        for (ciphertext, expected) in [("ct", "ss"), ("random_ct", "random_ct_ss")] {
            assert_eq!(secret.decapsulate(&field(ciphertext)).unwrap()[..], field(expected));
        }
    }
}

#[test]
fn multiplying_by_the_reciprocal_divides_exactly() {
    assert!((0..=u16::MAX).all(|x| ring::reduce(x) == x % Q));
    // The quotient never falls as x grows, so both sides of each step cover every x.
    let q = u32::from(Q);
    for step in (q..1 << 25).step_by(q as usize).chain([(1 << 25) - 1]) {
        assert_eq!(ring::quotient(step - 1), (step - 1) / q);
        assert_eq!(ring::quotient(step), step / q);
    }
}

#[test]
fn compression_rounds_every_coefficient_to_nearest() {
    fn check<const BITS: usize>() {
        let scale = f64::from(1 << BITS) / f64::from(Q);
        for start in (0..Q).step_by(N) {
            let poly = Poly::from_fn(|i| (start + i as u16) % Q);
            let mut packed = vec![0; packed_len(BITS)];
            compress::<BITS>(&poly, &mut packed);
            let rounded = poly.map(|c| (f64::from(c) * scale).round() as u16 % (1 << BITS));
            assert_eq!(Poly::unpack::<BITS>(&packed).0, rounded);
            let restored = rounded
                .map(|c| (f64::from(c) * f64::from(Q) / f64::from(1 << BITS)).round() as u16);
            assert_eq!(decompress::<BITS>(&packed).0, restored);
        }
    }
    check::<1>();
    check::<3>();
    check::<8>();
}
