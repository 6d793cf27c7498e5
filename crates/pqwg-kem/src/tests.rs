//! Tests of all KEMs together, and what the tests of single ones share.

mod acvp;
mod behaviour;
#[cfg(target_os = "linux")]
mod erasure;
mod kyber;
#[cfg(feature = "mceliece")]
mod mceliece;
pub(crate) mod nist;

use serde_json::Value;

use crate::cpu::Cpu;
use crate::{Kem, every_backend};

/// The portable instruction set, and this CPU's best if that is another.
pub(crate) fn cpus() -> Vec<Cpu> {
    let mut cpus = vec![Cpu::portable(), Cpu::best()];
    cpus.dedup_by_key(|cpu| cpu.backend());
    cpus
}

pub(crate) fn backends_of(name: &str) -> Vec<&'static dyn Kem> {
    let mut kems = every_backend();
    kems.retain(|kem| kem.name() == name);
    assert!(!kems.is_empty(), "no KEM is named {name}");
    kems
}

pub(crate) fn label(kem: &dyn Kem) -> String {
    format!("{} on {}", kem.name(), kem.backend())
}

pub(crate) fn random(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// The ciphertext and the secret.
pub(crate) fn encapsulate(kem: &dyn Kem, public: &[u8], coins: &[u8]) -> (Vec<u8>, [u8; 32]) {
    // Not zeros, so that a KEM which leaves a byte unwritten shows.
    let mut ciphertext = vec![0xa5; kem.ciphertext_len()];
    let public = kem.parse_public_key(public).unwrap();
    let secret = public.encapsulate(coins.try_into().unwrap(), &mut ciphertext);
    (ciphertext, *secret.unwrap())
}

pub(crate) fn hex_field(case: &Value, name: &str) -> Vec<u8> {
    hex::decode(case[name].as_str().unwrap()).unwrap()
}
