//! Round-3 Kyber512's public-key encryption, with the ciphertext's compression left open.

mod ring;
#[cfg(test)]
mod tests;

use std::array;

use libcrux_sha3::portable::incremental as xof;

use self::ring::{Q, compress, decompress, inverse_ntt, multiply, ntt, subtract, sum};
use crate::Error;
use crate::cpa::Pke;
use crate::cpu::Cpu;
use crate::poly::{N, Poly, packed_len};

/// The rank of the module.
const K: usize = 2;
const KEY_POLY_LEN: usize = packed_len(12);

type Vector = [Poly; K];

pub(crate) type TweakedKyber = Kyber<8, 3>;

/// The ciphertext keeps `DU` bits of each coefficient of u, and `DV` of v.
pub(crate) struct Kyber<const DU: usize, const DV: usize>;

/// Both parts are in the NTT domain, as is the secret key.
pub(crate) struct PublicKey {
    a_transposed: [Vector; K],
    t: Vector,
}

impl<const DU: usize, const DV: usize> Pke for Kyber<DU, DV> {
    const NAME: &'static str = "tweaked Kyber512";
    const PUBLIC_KEY_LEN: usize = K * KEY_POLY_LEN + 32;
    const CIPHERTEXT_LEN: usize = K * packed_len(DU) + packed_len(DV);

    type PublicKey = PublicKey;
    type SecretKey = Vector;

    fn generate(_: Cpu, seed: &[u8; 64], public: &mut [u8]) -> Vector {
        // The seed's second half, z, serves only the implicit rejection that this KEM lacks.
        let expanded = libcrux_sha3::sha512(&seed[..32]);
        let (rho, sigma) = expanded.split_at(32);
        let (t, rho_out) = public.split_at_mut(K * KEY_POLY_LEN);
        rho_out.copy_from_slice(rho);

        let s = array::from_fn(|i| ntt(wide_noise(sigma, i)));
        for (i, out) in t.chunks_exact_mut(KEY_POLY_LEN).enumerate() {
            let row = array::from_fn(|j| sample_public_matrix_entry(rho, i, j));
            sum(&dot(&row, &s), &ntt(wide_noise(sigma, K + i))).pack::<12>(out);
        }
        s
    }

    fn expand(_: Cpu, public: &[u8]) -> Result<PublicKey, Error> {
        let (t, rho) = public.split_at(K * KEY_POLY_LEN);
        let t: Vector = array::from_fn(|i| Poly::unpack::<12>(&t[i * KEY_POLY_LEN..]));
        if t.iter().any(|poly| poly.iter().any(|&c| c >= Q)) {
            return Err(Error::InvalidPublicKey);
        }
        let a_transposed =
            array::from_fn(|i| array::from_fn(|j| sample_public_matrix_entry(rho, j, i)));
        Ok(PublicKey { a_transposed, t })
    }

    fn encrypt(_: Cpu, key: &PublicKey, message: &[u8], coins: &[u8], out: &mut [u8]) {
        let r = array::from_fn(|i| ntt(wide_noise(coins, i)));
        let noisy = |row, nonce| sum(&inverse_ntt(dot(row, &r)), &narrow_noise(coins, nonce));

        let (u, v) = out.split_at_mut(K * packed_len(DU));
        for (i, out) in u.chunks_exact_mut(packed_len(DU)).enumerate() {
            compress::<DU>(&noisy(&key.a_transposed[i], K + i), out);
        }
        compress::<DV>(&sum(&noisy(&key.t, 2 * K), &decompress::<1>(message)), v);
    }

    fn decrypt(_: Cpu, s: &Vector, ciphertext: &[u8]) -> [u8; 32] {
        let (u, v) = ciphertext.split_at(K * packed_len(DU));
        let u = array::from_fn(|i| ntt(decompress::<DU>(&u[i * packed_len(DU)..])));
        let (v, mask) = (decompress::<DV>(v), inverse_ntt(dot(&u, s)));
        let mut message = [0; 32];
        compress::<1>(&Poly::from_fn(|i| subtract(v[i], mask[i])), &mut message);
        message
    }
}

fn dot(a: &Vector, b: &Vector) -> Poly {
    sum(&multiply(&a[0], &b[0]), &multiply(&a[1], &b[1]))
}

/// Rejection sampling, which branches on `rho`. That is part of the public key, so the
/// constant-time check exempts this one function, by name.
#[inline(never)]
fn sample_public_matrix_entry(rho: &[u8], row: usize, column: usize) -> Poly {
    let mut seed = [0; 34];
    seed[..32].copy_from_slice(rho);
    seed[32..].copy_from_slice(&[column as u8, row as u8]);
    let mut state = xof::shake128_init();
    xof::shake128_absorb_final(&mut state, &seed);

    const RATE: usize = 168;
    let mut buffer = [0; 3 * RATE];
    xof::shake128_squeeze_first_three_blocks(&mut state, &mut buffer);
    let (mut poly, mut filled, mut fresh) = (Poly::default(), 0, buffer.len());
    loop {
        for &[low, middle, high] in buffer[..fresh].as_chunks().0 {
            let pair = u32::from_le_bytes([low, middle, high, 0]);
            for candidate in [pair as u16 & 0xfff, (pair >> 12) as u16] {
                poly[filled] = candidate;
                filled += usize::from(candidate < Q);
                if filled == N {
                    return poly;
                }
            }
        }
        fresh = RATE;
        xof::shake128_squeeze_next_block(&mut state, &mut buffer[..RATE]);
    }
}

/// The centred binomial distribution with η₁ = 3.
fn wide_noise(seed: &[u8], nonce: usize) -> Poly {
    noise::<6>(seed, nonce)
}

/// The centred binomial distribution with η₂ = 2.
fn narrow_noise(seed: &[u8], nonce: usize) -> Poly {
    noise::<4>(seed, nonce)
}

/// Of each `BITS` random bits, the ones in the low half less the ones in the high half.
fn noise<const BITS: usize>(seed: &[u8], nonce: usize) -> Poly {
    let mut input = [nonce as u8; 33];
    input[..32].copy_from_slice(seed);
    let mut bytes = [0; packed_len(6)];
    libcrux_sha3::shake256_ema(&mut bytes[..packed_len(BITS)], &input);

    let bits = Poly::unpack::<BITS>(&bytes);
    let ones = |x: u16| (0..BITS / 2).map(|bit| x >> bit & 1).sum();
    Poly::from_fn(|i| subtract(ones(bits[i]), ones(bits[i] >> (BITS / 2))))
}
