//! The block product in 8 lanes of NEON.
#![allow(unsafe_code)]

use std::arch::aarch64::*;

use super::Vector;
use super::multiply::{BLOCK, Block, Diagonals, Row, multiply_with};
use crate::cpu::Detected;
use crate::poly::Poly;

const LANES: usize = 8;
const BANDS: usize = BLOCK / LANES;

pub(super) fn multiply(_: Detected, rows: &[Row], secret: &Vector, out: &mut [Poly]) {
    #[target_feature(enable = "neon")]
    fn multiply(rows: &[Row], secret: &Vector, out: &mut [Poly]) {
        multiply_with(rows, secret, out, |sum, matrix, vector| block_product(sum, matrix, vector));
    }

    // SAFETY: `Detected` proves that this CPU has NEON.
    unsafe { multiply(rows, secret, out) }
}

/// Takes columns j, j + 8, j + 16 and j + 24 together: seven loads serve their 16 products.
#[inline]
#[target_feature(enable = "neon")]
fn block_product(sum: &mut Block, matrix: &Diagonals, vector: &Block) {
    let mut rows: [_; BANDS] = std::array::from_fn(|row| load(&sum[row * LANES..]));
    for j in 0..LANES {
        let diagonals: [_; 2 * BANDS - 1] =
            std::array::from_fn(|k| load(&matrix[(k + 1) * LANES - j..]));
        for column in 0..BANDS {
            let factor = vector[column * LANES + j];
            for (row, lanes) in rows.iter_mut().enumerate() {
                *lanes = vmlaq_n_u16(*lanes, diagonals[BANDS - 1 + row - column], factor);
            }
        }
    }
    for (to, lanes) in sum.as_chunks_mut::<LANES>().0.iter_mut().zip(rows) {
        // SAFETY: the chunk holds eight lanes.
        unsafe { vst1q_u16(to.as_mut_ptr(), lanes) }
    }
}

#[inline]
#[target_feature(enable = "neon")]
fn load(from: &[u16]) -> uint16x8_t {
    // SAFETY: the slice holds eight lanes.
    unsafe { vld1q_u16(from[..LANES].as_ptr()) }
}
