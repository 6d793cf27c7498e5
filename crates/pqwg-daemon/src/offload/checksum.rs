//! The Internet checksum (RFC 1071).

/// The one's complement sum of `bytes` as big-endian words. Sums and header fields may be added to it freely.
pub(super) fn sum(bytes: &[u8]) -> u64 {
    // The sum does not depend on byte order, so native words are added, which vectorises.
    let (words, rest) = bytes.as_chunks::<8>();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    let halves = |word: &[u8; 8]| {
        let word = u64::from_ne_bytes(*word);
        (word >> 32) + (word & 0xffff_ffff)
    };
    let native = words.iter().map(halves).sum::<u64>() + halves(&last);
    u16::from_be(fold(native)).into()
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
