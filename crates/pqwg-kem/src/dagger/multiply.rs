//! Inner products of polynomial vectors, modulo 2^16.
//!
//! Multiplying by `s` modulo x^256 + 1 applies a Toeplitz matrix, and one of those takes three
//! half-size products rather than four:
//!
//! ```text
//! | T1 T0 | | v0 |   | T1·(v0 + v1) + (T0 − T1)·v1 |
//! | T2 T1 | | v1 | = | T1·(v0 + v1) + (T2 − T1)·v0 |
//! ```
//!
//! Three such splits leave 27 products of size 32, which is the part that each backend supplies.
//! Nothing divides, so all 16 bits are exact. A matrix of size n is stored as its diagonals:
//! row i, column j is at index n + i − j, and index 0 is unused.

use std::slice;

use super::{L, Vector};
use crate::cpu::Cpu;
use crate::poly::{N, Poly};

/// The size of the products that are left after splitting.
pub(super) const BLOCK: usize = 32;
const BLOCKS: usize = 27;

pub(super) type Block = [u16; BLOCK];
pub(super) type Diagonals = [u16; 2 * BLOCK];

/// A row of public polynomials.
pub(super) type Row<'a> = [&'a Poly; L];

/// The inner product of each row with `secret`.
pub(super) fn multiply<const R: usize>(cpu: Cpu, rows: [Row; R], secret: &Vector) -> [Poly; R] {
    let mut out = [Poly::default(); R];
    match cpu {
        Cpu::Portable => portable(&rows, secret, &mut out),
        #[cfg(target_arch = "x86_64")]
        Cpu::Avx2(detected) => super::avx2::multiply(detected, &rows, secret, &mut out),
        #[cfg(target_arch = "aarch64")]
        Cpu::Neon(detected) => super::neon::multiply(detected, &rows, secret, &mut out),
    }
    out
}

#[inline(never)]
fn portable(rows: &[Row], secret: &Vector, out: &mut [Poly]) {
    multiply_with(rows, secret, out, block_product);
}

/// Always inlined, so that splitting and joining use the caller's instruction set too.
#[inline(always)]
pub(super) fn multiply_with(
    rows: &[Row],
    secret: &Vector,
    out: &mut [Poly],
    add_product: impl Fn(&mut Block, &Diagonals, &Block),
) {
    // The secret is split once, for all rows.
    let mut matrices = [[[0; 2 * BLOCK]; BLOCKS]; L];
    let (mut whole, mut halves, mut quarters) = ([[0; 2 * N]], [[0; N]; 3], [[0; N / 2]; 9]);
    for (s, eighths) in secret.iter().zip(&mut matrices) {
        for i in 0..N {
            // What wraps around comes back negated, as x^256 = −1.
            whole[0][i] = s[i].wrapping_neg();
            whole[0][N + i] = s[i];
        }
        split_matrices(&whole, &mut halves);
        split_matrices(&halves, &mut quarters);
        split_matrices(&quarters, eighths);
    }

    let (mut halves, mut quarters) = ([[0; N / 2]; 3], [[0; N / 4]; 9]);
    let mut eighths = [[0; BLOCK]; BLOCKS];
    for (row, product) in rows.iter().zip(out) {
        // Joining is linear, so a row's three products are added first and joined once.
        let mut sums = [[0; BLOCK]; BLOCKS];
        for (matrices, poly) in matrices.iter().zip(row) {
            split_vectors(slice::from_ref(&poly.0), &mut halves);
            split_vectors(&halves, &mut quarters);
            split_vectors(&quarters, &mut eighths);
            for block in 0..BLOCKS {
                add_product(&mut sums[block], &matrices[block], &eighths[block]);
            }
        }
        join(&sums, &mut quarters);
        join(&quarters, &mut halves);
        join(&halves, slice::from_mut(&mut product.0));
    }
}

/// Each matrix becomes T1, T0 − T1 and T2 − T1.
#[inline(always)]
fn split_matrices<const W: usize, const H: usize>(whole: &[[u16; W]], parts: &mut [[u16; H]]) {
    for (t, [both, upper, lower]) in whole.iter().zip(parts.as_chunks_mut().0) {
        for i in 0..H {
            let t1 = t[H / 2 + i];
            both[i] = t1;
            upper[i] = t[i].wrapping_sub(t1);
            lower[i] = t[H + i].wrapping_sub(t1);
        }
    }
}

/// Each vector becomes v0 + v1, v1 and v0.
#[inline(always)]
fn split_vectors<const W: usize, const H: usize>(whole: &[[u16; W]], parts: &mut [[u16; H]]) {
    for (v, [both, upper, lower]) in whole.iter().zip(parts.as_chunks_mut().0) {
        for i in 0..H {
            both[i] = v[i].wrapping_add(v[H + i]);
            upper[i] = v[H + i];
            lower[i] = v[i];
        }
    }
}

/// Each three half-size products become one whole.
#[inline(always)]
fn join<const H: usize, const W: usize>(parts: &[[u16; H]], whole: &mut [[u16; W]]) {
    for ([both, upper, lower], out) in parts.as_chunks().0.iter().zip(whole) {
        for i in 0..H {
            out[i] = both[i].wrapping_add(upper[i]);
            out[H + i] = both[i].wrapping_add(lower[i]);
        }
    }
}

/// `sum += matrix · vector`, on any CPU.
#[inline(never)]
fn block_product(sum: &mut Block, matrix: &Diagonals, vector: &Block) {
    for (j, &factor) in vector.iter().enumerate() {
        for (sum, &entry) in sum.iter_mut().zip(&matrix[BLOCK - j..]) {
            *sum = sum.wrapping_add(entry.wrapping_mul(factor));
        }
    }
}
