//! The sum of a long packet, 64 bytes at a time.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

const ROW: usize = 64;

/// A window on this keeps that many of a row's last bytes.
static KEEP_LAST: [[u8; ROW]; 2] = [[0; ROW], [0xff; ROW]];

/// `None` if the CPU lacks AVX2, or `bytes` is too short to gain by it.
#[inline]
pub(super) fn sum(bytes: &[u8]) -> Option<u64> {
    if bytes.len() < 2 * ROW || !is_x86_feature_detected!("avx2") {
        return None;
    }
    // SAFETY: the CPU has AVX2.
    unsafe { sum_rows(bytes) }
}

#[target_feature(enable = "avx2")]
fn sum_rows(bytes: &[u8]) -> Option<u64> {
    let (even, odd) = bytes.split_at(bytes.len() & !1);
    let (rows, rest) = even.as_chunks();
    // The rest is read as a whole row that overlaps the one before, whose bytes are masked out.
    let (last, mask) =
        (load(even.last_chunk()?), load(KEEP_LAST.as_flattened()[rest.len()..].first_chunk()?));
    let mut totals = [_mm256_and_si256(last[0], mask[0]), _mm256_and_si256(last[1], mask[1])];
    let mut highs = [_mm256_srli_epi64(totals[0], 32), _mm256_srli_epi64(totals[1], 32)];
    for row in rows {
        for (half, words) in load(row).into_iter().enumerate() {
            totals[half] = _mm256_add_epi64(totals[half], words);
            highs[half] = _mm256_add_epi64(highs[half], _mm256_srli_epi64(words, 32));
        }
    }
    // The low halves' sum is what the high halves leave of the total.
    let highs = _mm256_add_epi64(highs[0], highs[1]);
    let lows =
        _mm256_sub_epi64(_mm256_add_epi64(totals[0], totals[1]), _mm256_slli_epi64(highs, 32));
    let four = _mm256_add_epi64(highs, lows);
    let two = _mm_add_epi64(_mm256_castsi256_si128(four), _mm256_extracti128_si256(four, 1));
    let total = (_mm_cvtsi128_si64(two) + _mm_extract_epi64(two, 1)).cast_unsigned();
    Some(super::fold(total + odd.first().map_or(0, |&byte| byte.into())).swap_bytes().into())
}

#[target_feature(enable = "avx2")]
fn load(row: &[u8; ROW]) -> [__m256i; 2] {
    // SAFETY: the sizes are equal, any bytes make a vector, and the read needs no alignment.
    unsafe { row.as_ptr().cast::<[__m256i; 2]>().read_unaligned() }
}
