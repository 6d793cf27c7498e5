//! Polynomials of 256 coefficients, and their packing, least significant bit first.

use std::ops::{Deref, DerefMut};

/// Coefficients in a polynomial.
pub(crate) const N: usize = 256;

/// An element of Z\[x\]/(x^256 + 1). The scheme that holds it knows the modulus.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub(crate) struct Poly(pub(crate) [u16; N]);

/// Bytes in a polynomial of `bits` bits per coefficient.
pub(crate) const fn packed_len(bits: usize) -> usize {
    N / 8 * bits
}

impl Poly {
    #[inline(always)]
    pub(crate) fn from_fn(mut coefficient: impl FnMut(usize) -> u16) -> Self {
        let mut poly = Self::default();
        for (i, c) in poly.iter_mut().enumerate() {
            *c = coefficient(i);
        }
        poly
    }

    /// Reads `BITS` bits per coefficient. Eight coefficients fill `BITS` whole bytes.
    #[inline(always)]
    pub(crate) fn unpack<const BITS: usize>(bytes: &[u8]) -> Self {
        let groups = bytes[..packed_len(BITS)].as_chunks::<BITS>().0;
        let mut poly = Self::default();
        for (eight, group) in poly.as_chunks_mut::<8>().0.iter_mut().zip(groups) {
            let mut word = [0; 16];
            word[..BITS].copy_from_slice(group);
            let word = u128::from_le_bytes(word);
            for (i, c) in eight.iter_mut().enumerate() {
                *c = (word >> (i * BITS)) as u16 & ((1 << BITS) - 1);
            }
        }
        poly
    }

    /// Writes the low `BITS` bits of each coefficient.
    #[inline(always)]
    pub(crate) fn pack<const BITS: usize>(&self, bytes: &mut [u8]) {
        let groups = bytes[..packed_len(BITS)].as_chunks_mut::<BITS>().0;
        for (eight, group) in self.as_chunks::<8>().0.iter().zip(groups) {
            let mut word = 0;
            for (i, c) in eight.iter().enumerate() {
                word |= u128::from(c & ((1 << BITS) - 1)) << (i * BITS);
            }
            group.copy_from_slice(&word.to_le_bytes()[..BITS]);
        }
    }
}

impl Default for Poly {
    fn default() -> Self {
        Self([0; N])
    }
}

impl Deref for Poly {
    type Target = [u16; N];

    fn deref(&self) -> &[u16; N] {
        &self.0
    }
}

impl DerefMut for Poly {
    fn deref_mut(&mut self) -> &mut [u16; N] {
        &mut self.0
    }
}
