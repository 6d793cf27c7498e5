//! The block product in 16 lanes of AVX2.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::Vector;
use super::multiply::{BLOCK, Block, Diagonals, Row, multiply_with};
use crate::cpu::Detected;
use crate::poly::Poly;

const LANES: usize = 16;

pub(super) fn multiply(_: Detected, rows: &[Row], secret: &Vector, out: &mut [Poly]) {
    #[target_feature(enable = "avx2")]
    fn multiply(rows: &[Row], secret: &Vector, out: &mut [Poly]) {
        multiply_with(rows, secret, out, |sum, matrix, vector| block_product(sum, matrix, vector));
    }

    // SAFETY: `Detected` proves that this CPU has AVX2.
    unsafe { multiply(rows, secret, out) }
}

/// Takes columns j and j + 16 together: the top of the one is the bottom of the other.
#[inline]
#[target_feature(enable = "avx2")]
fn block_product(sum: &mut Block, matrix: &Diagonals, vector: &Block) {
    let (mut top, mut bottom) = (load(sum), load(&sum[LANES..]));
    for j in 0..LANES {
        let left = _mm256_set1_epi16(vector[j] as i16);
        let right = _mm256_set1_epi16(vector[j + LANES] as i16);
        let above = load(&matrix[BLOCK - j - LANES..]);
        let shared = load(&matrix[BLOCK - j..]);
        let below = load(&matrix[BLOCK - j + LANES..]);
        top = _mm256_add_epi16(top, _mm256_mullo_epi16(shared, left));
        top = _mm256_add_epi16(top, _mm256_mullo_epi16(above, right));
        bottom = _mm256_add_epi16(bottom, _mm256_mullo_epi16(below, left));
        bottom = _mm256_add_epi16(bottom, _mm256_mullo_epi16(shared, right));
    }
    store(sum, top);
    store(&mut sum[LANES..], bottom);
}

#[inline]
#[target_feature(enable = "avx2")]
fn load(from: &[u16]) -> __m256i {
    // SAFETY: the slice is 32 bytes long, and the load needs no alignment.
    unsafe { _mm256_loadu_si256(from[..LANES].as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn store(to: &mut [u16], lanes: __m256i) {
    // SAFETY: the slice is 32 bytes long, and the store needs no alignment.
    unsafe { _mm256_storeu_si256(to[..LANES].as_mut_ptr().cast(), lanes) }
}
