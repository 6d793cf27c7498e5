//! Saber's public-key encryption (module learning with rounding), of which Dagger is an instance.
//!
//! Every modulus is a power of two, so arithmetic wraps at 16 bits and packing reduces.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod multiply;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(test)]
mod tests;

use std::array;

use libcrux_sha3::shake128;

use self::multiply::multiply;
use crate::Error;
use crate::cpa::Pke;
use crate::cpu::Cpu;
use crate::poly::{N, Poly, packed_len};

/// The rank of the module.
const L: usize = 3;
/// log2 of the modulus q.
const Q: usize = 13;

type Vector = [Poly; L];

pub(crate) type Dagger = Saber<9, 3>;

/// Keys are rounded to `P` bits per coefficient, and the masked message to `T`.
pub(crate) struct Saber<const P: usize, const T: usize>;

pub(crate) struct PublicKey {
    a: [Vector; L],
    b: Vector,
}

impl<const P: usize, const T: usize> Pke for Saber<P, T> {
    const NAME: &'static str = "Dagger";
    const PUBLIC_KEY_LEN: usize = Self::VECTOR_LEN + 32;
    const CIPHERTEXT_LEN: usize = Self::VECTOR_LEN + packed_len(T);

    type PublicKey = PublicKey;
    type SecretKey = Vector;

    fn generate(cpu: Cpu, seed: &[u8; 64], public: &mut [u8]) -> Vector {
        let (matrix_seed, noise_seed) = seed.split_at(32);
        let (b, seed_out) = public.split_at_mut(Self::VECTOR_LEN);
        seed_out.copy_from_slice(matrix_seed);

        let a = sample_matrix(matrix_seed);
        let s = sample_secret(noise_seed);
        let columns: [_; L] = array::from_fn(|column| a.each_ref().map(|row| &row[column]));
        Self::round(&multiply(cpu, columns, &s), b);
        s
    }

    fn expand(_: Cpu, public: &[u8]) -> Result<PublicKey, Error> {
        let (b, matrix_seed) = public.split_at(Self::VECTOR_LEN);
        Ok(PublicKey { a: sample_matrix(matrix_seed), b: unpack_vector::<P>(b) })
    }

    fn encrypt(cpu: Cpu, key: &PublicKey, message: &[u8], coins: &[u8], out: &mut [u8]) {
        let (b, c) = out.split_at_mut(Self::VECTOR_LEN);
        let rows = [&key.a[0], &key.a[1], &key.a[2], &key.b].map(Vector::each_ref);
        let [a_s @ .., v] = &multiply(cpu, rows, &sample_secret(coins));
        Self::round(a_s, b);

        let m = Poly::unpack::<1>(message);
        Poly::from_fn(|i| v[i].wrapping_add(Self::H1).wrapping_sub(m[i] << (P - 1)) >> (P - T))
            .pack::<T>(c);
    }

    fn decrypt(cpu: Cpu, s: &Vector, ciphertext: &[u8]) -> [u8; 32] {
        let (b, c) = ciphertext.split_at(Self::VECTOR_LEN);
        let [v] = &multiply(cpu, [unpack_vector::<P>(b).each_ref()], s);
        let c = Poly::unpack::<T>(c);
        let mut message = [0; 32];
        Poly::from_fn(|i| v[i].wrapping_add(Self::H2).wrapping_sub(c[i] << (P - T)) >> (P - 1))
            .pack::<1>(&mut message);
        message
    }
}

impl<const P: usize, const T: usize> Saber<P, T> {
    const VECTOR_LEN: usize = L * packed_len(P);
    /// Added before a shift, so that it rounds to nearest.
    const H1: u16 = 1 << (Q - P - 1);
    const H2: u16 = (1 << (P - 2)) - (1 << (P - T - 1)) + Self::H1;

    /// Rounds from modulus q to modulus p, and packs.
    fn round(vector: &Vector, out: &mut [u8]) {
        for (poly, out) in vector.iter().zip(out.chunks_exact_mut(packed_len(P))) {
            Poly::from_fn(|i| poly[i].wrapping_add(Self::H1) >> (Q - P)).pack::<P>(out);
        }
    }
}

fn sample_matrix(seed: &[u8]) -> [Vector; L] {
    const ROW_LEN: usize = L * packed_len(Q);
    let bytes = shake128::<{ L * ROW_LEN }>(seed);
    array::from_fn(|row| unpack_vector::<Q>(&bytes[row * ROW_LEN..]))
}

/// The centred binomial distribution with μ = 8: a byte's low four bits, less its high four.
fn sample_secret(seed: &[u8]) -> Vector {
    let bytes = shake128::<{ L * N }>(seed);
    array::from_fn(|row| {
        Poly::from_fn(|i| {
            let byte = u16::from(bytes[row * N + i]);
            let pairs = (byte & 0x55).wrapping_add(byte >> 1 & 0x55);
            let nibbles = (pairs & 0x33).wrapping_add(pairs >> 2 & 0x33);
            (nibbles & 0xf).wrapping_sub(nibbles >> 4)
        })
    })
}

fn unpack_vector<const BITS: usize>(bytes: &[u8]) -> Vector {
    array::from_fn(|row| Poly::unpack::<BITS>(&bytes[row * packed_len(BITS)..]))
}
