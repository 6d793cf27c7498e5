use fastrand::Rng;
use libcrux_sha3::{sha256, sha512};

use super::*;
use crate::tests::{backends_of, cpus, encapsulate, hex_field, label, nist};

#[test]
fn dagger_reproduces_its_vectors() {
    let cases: Vec<serde_json::Value> =
        serde_json::from_str(include_str!("../../tests/vectors/dagger.json")).unwrap();
    assert_eq!(cases.len(), 10);
    for kem in backends_of("Dagger") {
        for case in &cases {
            let field = |name| hex_field(case, name);
            let (public, secret) = kem.generate(&field("seed")).unwrap();
            assert_eq!(public, field("pk"), "{}", label(kem));
            let (ciphertext, sent) = encapsulate(kem, &public, &field("coins"));
            assert_eq!((ciphertext, sent.to_vec()), (field("ct"), field("ss")), "{}", label(kem));
            for (ciphertext, expected) in [("ct", "ss"), ("random_ct", "random_ct_ss")] {
                let received = secret.decapsulate(&field(ciphertext)).unwrap();
                assert_eq!(received[..], field(expected), "{}", label(kem));
            }
        }
    }
}

/// Round-3 Saber: this encryption, a hashed matrix seed and a Fujisaki-Okamoto transform.
#[test]
fn sabers_parameters_reproduce_sabers_published_answers() {
    type Round3 = Saber<10, 4>;
    assert_eq!((Round3::H1, Round3::H2), (4, 228));

    for cpu in cpus() {
        let digest = nist::file_digest("Saber", |drbg| {
            let seed = [shake128::<32>(&drbg.draw::<32>()), drbg.draw()].concat();
            let mut public = vec![0; Round3::PUBLIC_KEY_LEN];
            let s = Round3::generate(cpu, &seed.try_into().unwrap(), &mut public);
            let mut secret = vec![0; L * packed_len(Q)];
            for (poly, out) in s.iter().zip(secret.chunks_mut(packed_len(Q))) {
                poly.pack::<Q>(out);
            }
            secret.extend([&public[..], &sha256(&public), &drbg.draw::<32>()].concat());

            let message = sha256(&drbg.draw::<32>());
            let expanded = sha512(&[message, sha256(&public)].concat());
            let (prekey, coins) = expanded.split_at(32);
            let key = Round3::expand(cpu, &public).unwrap();
            let mut ciphertext = vec![0; Round3::CIPHERTEXT_LEN];
            Round3::encrypt(cpu, &key, &message, coins, &mut ciphertext);
            assert_eq!(Round3::decrypt(cpu, &s, &ciphertext), message);

            let shared = sha256(&[prekey, &sha256(&ciphertext)].concat());
            [public, secret, ciphertext, shared.to_vec()]
        });
        let published = "4066d962d8e71dad0b389d321771dd509cd273ec266e032029995516fb351053";
        assert_eq!(digest, published, "{cpu:?}");
    }
}

fn assert_multipliers_match_schoolbook(public: &Vector, secret: &Vector) {
    let mut expected = [0u16; N];
    for (a, s) in public.iter().zip(secret) {
        for (i, j) in (0..N).flat_map(|i| (0..N).map(move |j| (i, j))) {
            let term = a[i].wrapping_mul(s[j]);
            let term = if i + j < N { term } else { term.wrapping_neg() };
            expected[(i + j) % N] = expected[(i + j) % N].wrapping_add(term);
        }
    }
    for cpu in cpus() {
        // Twice, so that anything carried from one row to the next shows.
        let products = multiply(cpu, [public.each_ref(); 2], secret);
        assert_eq!(products.map(|poly| poly.0), [expected; 2], "{cpu:?}");
    }
}

#[test]
fn multipliers_are_exact_on_random_inputs() {
    let mut rng = Rng::with_seed(7);
    let mut vector = || array::from_fn(|_| Poly::from_fn(|_| rng.u16(..)));
    for _ in 0..100 {
        assert_multipliers_match_schoolbook(&vector(), &vector());
    }
}

#[test]
fn multipliers_are_exact_on_extreme_inputs() {
    let mut extremes = Vec::new();
    for value in [0, 4, 4u16.wrapping_neg(), 0x1fff, 0x8000, 0xffff] {
        extremes.push(Poly([value; N]));
        extremes.push(Poly::from_fn(|i| if i % 2 == 0 { value } else { value.wrapping_neg() }));
    }
    for power in [0, 15, 16, 31, 32, 128, 255] {
        extremes.push(Poly::from_fn(|i| u16::from(i == power)));
    }
    for &public in &extremes {
        for &secret in &extremes {
            assert_multipliers_match_schoolbook(&[public; L], &[secret; L]);
        }
    }
}
