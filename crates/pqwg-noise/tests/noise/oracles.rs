//! With the same keys and randomness, snow and clatter must write the same bytes as we do.

use std::cell::Cell;

use blake2::{Blake2s256, Digest};
use clatter::crypto::kem::rust_crypto_ml_kem::{MlKem512, MlKem768};
use clatter::crypto::{cipher::ChaChaPoly, hash::Blake2s};
use clatter::handshakepattern::HandshakePattern;
use clatter::handshakepattern::Token::{E, Ekem, S, Skem};
use clatter::rand_core::{self, CryptoRng, RngCore, impls};
use clatter::traits::{Handshaker, Kem};
use hkdf::SimpleHkdf;
use pqwg_noise::kem::{ML_KEM_512, ML_KEM_768, StaticKem};
use pqwg_noise::{Error, Pattern, Protocol};

use crate::clatter_patterns::forms;
use crate::pair::{PROLOGUE, Pair, SEEDS, needs, psk};

const RANDOM: [[u8; 32]; 2] = [[3; 32], [4; 32]];

/// No psk, each place alone, and two at once.
fn psk_choices(protocol: &Protocol) -> Vec<Vec<usize>> {
    let alone = (0..=protocol.message_lens().count()).map(|position| vec![position]);
    alone.chain([vec![], vec![1, 2]]).collect()
}

#[test]
fn classical_patterns_match_snow() {
    for &pattern in Pattern::ALL {
        for psks in psk_choices(&Protocol::classical(pattern)) {
            match_snow(&Pair::new(pattern, Protocol::classical(pattern), &psks));
        }
    }
}

fn match_snow(pair: &Pair) {
    let modifiers: Vec<_> = pair.psks.iter().map(|at| format!("psk{at}")).collect();
    let name = format!("Noise_{:?}{}_25519_ChaChaPoly_BLAKE2s", pair.pattern, modifiers.join("+"));
    let mut theirs = [0, 1].map(|side| {
        let (has_key, knows_key) = needs(pair.pattern, side);
        let remote = x25519_dalek::x25519(SEEDS[1 - side], x25519_dalek::X25519_BASEPOINT_BYTES);
        let mut builder = snow::Builder::new(name.parse().unwrap()).prologue(PROLOGUE).unwrap();
        builder = builder.fixed_ephemeral_key_for_testing_only(&RANDOM[side]);
        if has_key {
            builder = builder.local_private_key(&SEEDS[side]).unwrap();
        }
        if knows_key {
            builder = builder.remote_public_key(&remote).unwrap();
        }
        let mut state =
            if side == 0 { builder.build_initiator() } else { builder.build_responder() }.unwrap();
        pair.psks.iter().for_each(|&at| state.set_psk(at, &psk(at)).unwrap());
        state
    });
    let mut ours = [0, 1].map(|side| pair.start(side, move || RANDOM[side]));
    let mut buffer = [0; 256];
    for from in (0..pair.protocol.message_lens().count()).map(|number| number % 2) {
        let message = ours[from].write(b"payload").unwrap();
        let len = theirs[from].write_message(b"payload", &mut buffer).unwrap();
        assert_eq!(message, buffer[..len], "{name}");
        ours[1 - from].read(&message).unwrap();
        theirs[1 - from].read_message(&message, &mut buffer).unwrap();
    }
    for (ours, theirs) in ours.into_iter().zip(theirs) {
        let mut ours = ours.finish().unwrap();
        assert_eq!(ours.handshake_hash(), theirs.get_handshake_hash());
        let mut theirs = theirs.into_transport_mode().unwrap();
        for _ in 0..3 {
            let len = theirs.write_message(b"data", &mut buffer).unwrap();
            assert_eq!(ours.seal(b"data").unwrap(), buffer[..len], "{name}");
            ours.rekey_sending().unwrap();
            theirs.rekey_outgoing();
        }
    }
}

thread_local! {
    /// What the next [`Repeating`] generator repeats: clatter makes its generators itself.
    static NEXT: Cell<[[u8; 32]; 2]> = const { Cell::new([[0; 32]; 2]) };
}

#[derive(Clone)]
struct Repeating([[u8; 32]; 2]);

impl Default for Repeating {
    fn default() -> Self {
        Self(NEXT.get())
    }
}

impl CryptoRng for Repeating {}

impl RngCore for Repeating {
    fn next_u32(&mut self) -> u32 {
        impls::next_u32_via_fill(self)
    }

    fn next_u64(&mut self) -> u64 {
        impls::next_u64_via_fill(self)
    }

    fn fill_bytes(&mut self, out: &mut [u8]) {
        for part in out.chunks_mut(32) {
            part.copy_from_slice(&self.0[0]);
            self.0.reverse();
        }
    }

    fn try_fill_bytes(&mut self, out: &mut [u8]) -> Result<(), rand_core::Error> {
        self.fill_bytes(out);
        Ok(())
    }
}

/// A part of a static key, as the README derives it.
fn part(side: usize, label: &str) -> [[u8; 32]; 2] {
    let mut out = [[0; 32]; 2];
    let expander = SimpleHkdf::<Blake2s256>::new(Some(b"pqwg-noise v1 key"), &SEEDS[side]);
    expander.expand(label.as_bytes(), out.as_flattened_mut()).unwrap();
    out
}

#[test]
fn post_quantum_patterns_match_clatter() {
    match_clatter::<MlKem512>(ML_KEM_512, |_| vec![vec![]]);
    match_clatter::<MlKem768>(ML_KEM_768, psk_choices);
}

fn match_clatter<Static: Kem>(
    kem: &'static dyn StaticKem,
    choices: fn(&Protocol) -> Vec<Vec<usize>>,
) {
    for &pattern in Pattern::ALL {
        let protocol = Protocol::post_quantum(pattern, ML_KEM_512, kem);
        for psks in choices(&protocol) {
            if psks != [0] || protocol.clone().with_psk(0).err() != Some(Error::UnsafePsk) {
                match_clatter_once::<Static>(
                    &Pair::new(pattern, protocol.clone(), &psks),
                    kem.name(),
                );
            }
        }
    }
}

fn match_clatter_once<Static: Kem>(pair: &Pair, kem: &str) {
    let [_, mut pattern, _] = forms(pair.pattern);
    if pair.pattern == Pattern::KN {
        // Clatter misnames this one, and the name is hashed. If it mends that, this can go.
        assert_eq!(pattern.get_name(), "pqNK");
        pattern = HandshakePattern::new("pqKN", &[S], &[], &[&[E]], &[&[Ekem, Skem]]);
    }
    if !pair.psks.is_empty() {
        let modifiers: Vec<_> = pair.psks.iter().map(|at| format!("psk{at}")).collect();
        let name = format!("pq{:?}{}", pair.pattern, modifiers.join("+"));
        pattern = pattern.add_psks(&pair.psks, name.leak());
    }
    let keys = [0, 1].map(|side| Static::genkey_rng(&mut Repeating(part(side, kem))).unwrap());
    let mut theirs = [0, 1].map(|side| {
        let (has_key, knows_key) = needs(pair.pattern, side);
        // Clatter does not mix the static key into its randomness, so that is done for it here.
        let hedged = Blake2s256::digest([part(side, "hedge")[0], RANDOM[side]].concat()).into();
        NEXT.set([if has_key { hedged } else { RANDOM[side] }; 2]);
        let mut state =
            clatter::PqHandshakeCore::<MlKem512, Static, ChaChaPoly, Blake2s, Repeating>::new(
                pattern.clone(),
                PROLOGUE,
                side == 0,
                has_key.then(|| keys[side].clone()),
                None,
                knows_key.then(|| keys[1 - side].public.clone()),
                None,
            )
            .unwrap();
        pair.psks.iter().for_each(|&at| state.push_psk(&psk(at)));
        state
    });
    assert_eq!(pair.protocol.to_string(), theirs[0].get_name().as_str());
    let mut ours = [0, 1].map(|side| pair.start(side, move || RANDOM[side]));
    let mut buffer = [0; 4096];
    for from in (0..pair.protocol.message_lens().count()).map(|number| number % 2) {
        let message = ours[from].write(b"payload").unwrap();
        let len = theirs[from].write_message(b"payload", &mut buffer).unwrap();
        assert!(message == buffer[..len], "{}", pair.protocol);
        ours[1 - from].read(&message).unwrap();
        theirs[1 - from].read_message(&message, &mut buffer).unwrap();
    }
    for (ours, theirs) in ours.into_iter().zip(theirs) {
        let (mut ours, mut theirs) = (ours.finish().unwrap(), theirs.finalize().unwrap());
        assert_eq!(*ours.handshake_hash(), theirs.get_handshake_hash()[..]);
        let len = theirs.send(b"data", &mut buffer).unwrap();
        assert_eq!(ours.seal(b"data").unwrap(), buffer[..len], "{}", pair.protocol);
    }
}
