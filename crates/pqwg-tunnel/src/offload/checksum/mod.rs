//! The Internet checksum (RFC 1071).

#[cfg(target_arch = "x86_64")]
mod avx2;

/// The one's complement sum of `bytes` as big-endian words. Sums and header fields may be added to it freely.
#[inline]
pub(super) fn sum(bytes: &[u8]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if let Some(sum) = avx2::sum(bytes) {
        return sum;
    }
    portable_sum(bytes)
}

#[inline]
pub(super) fn portable_sum(bytes: &[u8]) -> u64 {
    // The sum does not depend on byte order or word size, so wide little-endian words are added.
    let (words, rest) = bytes.as_chunks::<8>();
    let last = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    // Carries would not vectorise. The low halves' sum is what the high halves leave of the total.
    let (total, highs) = (words.iter().map(|word| u64::from_le_bytes(*word)).chain([last]))
        .fold((0_u64, 0), |(total, highs), word| (total.wrapping_add(word), highs + (word >> 32)));
    let lows = total.wrapping_sub(highs << 32);
    fold(highs + lows).swap_bytes().into()
}

pub(super) fn fold(sum: u64) -> u16 {
    let sum = (sum >> 32) + (sum & 0xffff_ffff);
    let sum = (sum >> 16) + (sum & 0xffff);
    let sum = (sum >> 16) + (sum & 0xffff);
    ((sum >> 16) + (sum & 0xffff)) as u16
}

/// The checksum field for `sum`. To UDP zero means none, so its equivalent stands in.
pub(super) fn finish(sum: u64, is_udp: bool) -> u16 {
    match !fold(sum) {
        0 if is_udp => 0xffff,
        field => field,
    }
}
