//! No other library speaks these hybrids, so they are checked against their definition.

use blake2::{Blake2s256, Digest};
use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};
use hkdf::SimpleHkdf;
use pqwg_noise::kem::{KYBER_512, ML_KEM_768};
use pqwg_noise::{Pattern, Protocol};
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use crate::pair::{PROLOGUE, Pair};

#[test]
fn the_hybrids_are_those_in_the_manual() {
    let manual = include_str!("../../README.md");
    for &pattern in Pattern::ALL {
        let notation = Protocol::hybrid(pattern, KYBER_512, KYBER_512).notation();
        assert!(manual.contains(&format!("| {pattern:?} | `{notation}` |")), "{notation}");
    }
    let from_the_paper = "-> e, eh; <- e, ee, se, ekemh, skemh";
    assert_eq!(Protocol::hybrid(Pattern::KN, KYBER_512, KYBER_512).notation(), from_the_paper);
}

struct Transcript {
    hash: [u8; 32],
    chain: [u8; 32],
    key: [u8; 32],
    sent: Vec<u8>,
}

impl Transcript {
    fn hash(&mut self, data: &[u8]) {
        self.hash = Blake2s256::digest([&self.hash, data].concat()).into();
    }

    fn mix(&mut self, secret: &[u8], and_hash: bool) {
        let mut out = [[0; 32]; 3];
        let expander = SimpleHkdf::<Blake2s256>::new(Some(&self.chain), secret);
        expander.expand(&[], out.as_flattened_mut()).unwrap();
        (self.chain, self.key) = (out[0], out[1 + usize::from(and_hash)]);
        if and_hash {
            self.hash(&out[1]);
        }
    }

    fn encrypt(&mut self, text: &[u8], counter: u8) {
        let (mut text, nonce) = (text.to_vec(), [0, 0, 0, 0, counter, 0, 0, 0, 0, 0, 0, 0]);
        let cipher = ChaCha20Poly1305::new(&self.key.into());
        let tag = cipher.encrypt_inout_detached(&nonce.into(), &self.hash, (&mut text[..]).into());
        text.extend(tag.unwrap());
        self.hash(&text);
        self.sent.extend(text);
    }
}

#[test]
fn a_hybrid_message_worked_out_by_hand_has_an_encrypted_kem_key() {
    let pair = Pair::new(Pattern::NK, Protocol::hybrid(Pattern::NK, KYBER_512, ML_KEM_768), &[]);
    let (random, responder) = ([5; 32], pair.keys[1].public_key().to_bytes());
    let name = Blake2s256::digest("Noise_hyNK_25519+Kyber512+MLKEM768_ChaChaPoly_BLAKE2s").into();
    let e = x25519(random, X25519_BASEPOINT_BYTES);
    let mut expected = Transcript { hash: name, chain: name, key: [0; 32], sent: e.to_vec() };
    for hashed in [PROLOGUE, &responder[..32], &responder[32..], &e] {
        expected.hash(hashed);
    }
    expected.mix(&x25519(random, responder[..32].try_into().unwrap()), false);
    let (key, mut ciphertext) = (ML_KEM_768.parse_public_key(&responder[32..]).unwrap(), [0; 1088]);
    let shared = key.encapsulate(&random, &mut ciphertext).unwrap();
    expected.encrypt(&ciphertext, 0);
    expected.mix(&*shared, true);
    expected.encrypt(&KYBER_512.generate(&[5; 64]).unwrap().0, 0);
    expected.encrypt(b"payload", 1);
    assert_eq!(pair.start(0, move || random).write(b"payload").unwrap(), expected.sent);
}
