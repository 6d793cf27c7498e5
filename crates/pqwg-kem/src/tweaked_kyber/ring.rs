//! Kyber's ring, Z_q\[x\]/(x^256 + 1) with q = 3329. Coefficients are always below q.
//!
//! Division takes a time that depends on its operands (KyberSlash), so `/` and `%` appear
//! only in constants.

use crate::poly::{N, Poly};

pub(super) const Q: u16 = 3329;

/// 17 is a primitive 256th root of unity. These are its powers, in bit-reversed order.
const ZETAS: [Constant; N / 2] = {
    let mut zetas = [Constant::new(0); N / 2];
    let (mut exponent, mut power) = (0u8, 1);
    while exponent < 128 {
        zetas[(exponent.reverse_bits() >> 1) as usize] = Constant::new(power as u16);
        power = power * 17 % Q as u32;
        exponent += 1;
    }
    zetas
};

const INVERSE_OF_128: Constant = Constant::new(3303);

/// A fixed factor with its share of q worked out beforehand, for Shoup's multiplication.
#[derive(Clone, Copy)]
struct Constant {
    value: u16,
    over_q: u16,
}

impl Constant {
    const fn new(value: u16) -> Self {
        let over_q = (((value as u32) << 16) / Q as u32) as u16;
        Self { value, over_q }
    }

    fn times(self, x: u16) -> u16 {
        let quotient = ((u32::from(x) * u32::from(self.over_q)) >> 16) as u16;
        reduce(x.wrapping_mul(self.value).wrapping_sub(quotient.wrapping_mul(Q)))
    }
}

/// `x mod q`. The usual masked subtraction will not do: LLVM compiles it to a branch.
pub(super) fn reduce(x: u16) -> u16 {
    const RECIPROCAL: u32 = (1u32 << 26).div_ceil(Q as u32);
    x - ((u32::from(x) * RECIPROCAL) >> 26) as u16 * Q
}

/// `⌊x / q⌋`, for x below 2^25.
pub(super) fn quotient(x: u32) -> u32 {
    const RECIPROCAL: u64 = (1u64 << 37).div_ceil(Q as u64);
    ((u64::from(x) * RECIPROCAL) >> 37) as u32
}

/// `a·b + c·d mod q`.
fn sum_of_products(a: u16, b: u16, c: u16, d: u16) -> u16 {
    let x = u32::from(a) * u32::from(b) + u32::from(c) * u32::from(d);
    (x - quotient(x) * u32::from(Q)) as u16
}

fn add(a: u16, b: u16) -> u16 {
    reduce(a + b)
}

pub(super) fn subtract(a: u16, b: u16) -> u16 {
    reduce(a + Q - b)
}

pub(super) fn sum(a: &Poly, b: &Poly) -> Poly {
    Poly::from_fn(|i| add(a[i], b[i]))
}

/// Rounds to `BITS` bits per coefficient, and packs.
pub(super) fn compress<const BITS: usize>(poly: &Poly, out: &mut [u8]) {
    const HALF: u32 = Q as u32 / 2;
    Poly::from_fn(|i| quotient((u32::from(poly[i]) << BITS) + HALF) as u16).pack::<BITS>(out);
}

pub(super) fn decompress<const BITS: usize>(bytes: &[u8]) -> Poly {
    let rounded = Poly::unpack::<BITS>(bytes);
    // A compiler that knows a coefficient to be one bit may branch on it (Clangover).
    let rounded = std::hint::black_box(&rounded);
    Poly::from_fn(|i| ((u32::from(rounded[i]) * u32::from(Q) + (1 << (BITS - 1))) >> BITS) as u16)
}

pub(super) fn ntt(mut poly: Poly) -> Poly {
    for layer in 0..7 {
        let half = (N / 2) >> layer;
        for (block, zeta) in poly.chunks_exact_mut(2 * half).zip(&ZETAS[1 << layer..]) {
            let (low, high) = block.split_at_mut(half);
            for (a, b) in low.iter_mut().zip(high) {
                let twisted = zeta.times(*b);
                (*a, *b) = (add(*a, twisted), subtract(*a, twisted));
            }
        }
    }
    poly
}

pub(super) fn inverse_ntt(mut poly: Poly) -> Poly {
    for layer in (0..7).rev() {
        let half = (N / 2) >> layer;
        let zetas = ZETAS[..2 << layer].iter().rev();
        for (block, zeta) in poly.chunks_exact_mut(2 * half).zip(zetas) {
            let (low, high) = block.split_at_mut(half);
            for (a, b) in low.iter_mut().zip(high) {
                (*a, *b) = (add(*a, *b), zeta.times(subtract(*b, *a)));
            }
        }
    }
    Poly::from_fn(|i| INVERSE_OF_128.times(poly[i]))
}

/// The product of two transformed polynomials: 128 products modulo x² − ζ or x² + ζ.
pub(super) fn multiply(a: &Poly, b: &Poly) -> Poly {
    let mut product = Poly::default();
    for i in (0..N).step_by(2) {
        let mut wrapped = ZETAS[N / 4 + (i >> 2)].times(b[i + 1]);
        if i & 2 != 0 {
            wrapped = subtract(0, wrapped);
        }
        product[i] = sum_of_products(a[i], b[i], a[i + 1], wrapped);
        product[i + 1] = sum_of_products(a[i], b[i + 1], a[i + 1], b[i]);
    }
    product
}
