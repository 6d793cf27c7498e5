//! Regenerates a known-answer file of NIST's competition, to compare its SHA-256 with the published one's.

use aes::Aes256;
use aes::cipher::{BlockCipherEncrypt, KeyInit};
use sha2::{Digest, Sha256};

/// The AES-256 CTR-DRBG of SP 800-90A, with no derivation function.
pub(crate) struct Drbg {
    key: [u8; 32],
    counter: u128,
}

impl Drbg {
    fn new(seed: &[u8; 48]) -> Self {
        let mut drbg = Self { key: [0; 32], counter: 0 };
        drbg.update(seed);
        drbg
    }

    /// One call of `randombytes`. Two short calls differ from one long one.
    pub(crate) fn fill(&mut self, out: &mut [u8]) {
        self.keystream(out);
        self.update(&[0; 48]);
    }

    pub(crate) fn draw<const N: usize>(&mut self) -> [u8; N] {
        let mut out = [0; N];
        self.fill(&mut out);
        out
    }

    fn keystream(&mut self, out: &mut [u8]) {
        let cipher = Aes256::new(&self.key.into());
        for chunk in out.chunks_mut(16) {
            self.counter = self.counter.wrapping_add(1);
            let mut block = self.counter.to_be_bytes().into();
            cipher.encrypt_block(&mut block);
            chunk.copy_from_slice(&block[..chunk.len()]);
        }
    }

    fn update(&mut self, input: &[u8; 48]) {
        let mut state = [0; 48];
        self.keystream(&mut state);
        state.iter_mut().zip(input).for_each(|(byte, input)| *byte ^= input);
        self.key = state[..32].try_into().unwrap();
        self.counter = u128::from_be_bytes(state[32..].try_into().unwrap());
    }
}

/// The first `count` records. `answer` returns pk, sk, ct and ss.
pub(crate) fn records(count: usize, answer: impl Fn(&mut Drbg) -> [Vec<u8>; 4]) -> Vec<String> {
    let mut seeds = Drbg::new(&std::array::from_fn(|i| i as u8));
    let record = |count| {
        let seed = seeds.draw();
        let [pk, sk, ct, ss] = answer(&mut Drbg::new(&seed)).map(hex::encode_upper);
        let seed = hex::encode_upper(seed);
        format!("count = {count}\nseed = {seed}\npk = {pk}\nsk = {sk}\nct = {ct}\nss = {ss}\n")
    };
    (0..count).map(record).collect()
}

/// The digest of a whole `.rsp` file.
pub(crate) fn file_digest(name: &str, answer: impl Fn(&mut Drbg) -> [Vec<u8>; 4]) -> String {
    digest(format!("# {name}\n\n{}\n", records(100, answer).join("\n")))
}

pub(crate) fn digest(data: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(data))
}
