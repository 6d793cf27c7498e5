//! A config as several QR codes, since a post-quantum one is too long for one that scans easily.
//!
//! Each code says `PQWG1:NUMBER/COUNT:CHECK:DATA`. `DATA` is a piece of the config, and `CHECK` is
//! the first 8 bytes of the whole config's BLAKE2s-256. Both are in upper-case hexadecimal, which
//! a QR code holds compactly and no scanner takes for another character set.

use blake2::{Blake2s256, Digest};
use zeroize::Zeroizing;

/// The longest config that can be split.
pub const MAX_CONFIG: usize = MAX_CODES * PIECE_LEN;

const MAX_CODES: usize = 32;
/// Keeps a code within version 13, which with its margin fits a terminal of 80 columns.
const PIECE_LEN: usize = 280;
const FAMILY: &str = "PQWG";
const LABEL: &str = "PQWG1";

/// Why a config was not split, or a code not taken. It never quotes either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("the config is longer than the {MAX_CONFIG} bytes that QR codes take; use a file")]
    TooLong,
    #[error("this is not a code of a pqwg config")]
    Foreign,
    #[error("this code is from a newer pqwg; update the app")]
    Newer,
    #[error("this code belongs to another config; finish the first, or start again")]
    OtherConfig,
    #[error("the codes do not add up to their config; scan them all again")]
    Damaged,
}

/// The texts of a config's codes.
pub fn split(config: &[u8]) -> Result<Vec<Zeroizing<String>>, Error> {
    if config.len() > MAX_CONFIG {
        return Err(Error::TooLong);
    }
    let (count, check) = (config.len().div_ceil(PIECE_LEN), check(config));
    let code = |(piece, number): (&[u8], usize)| {
        let data = Zeroizing::new(base16ct::upper::encode_string(piece));
        Zeroizing::new([&format!("{LABEL}:{number}/{count}:{check}:"), data.as_str()].concat())
    };
    Ok(config.chunks(PIECE_LEN).zip(1..).map(code).collect())
}

/// Gathers the codes of one config, in any order and however often each is seen.
#[derive(Default)]
pub struct Joiner {
    check: String,
    pieces: Vec<Option<Zeroizing<Vec<u8>>>>,
}

impl Joiner {
    /// Takes a code. The last one gives the config, and leaves the joiner empty.
    pub fn add(&mut self, code: &str) -> Result<Option<Zeroizing<Vec<u8>>>, Error> {
        let Code { number, count, claimed, piece } = parse(code.trim())?;
        if self.pieces.is_empty() {
            *self = Self { check: claimed.into(), pieces: vec![None; count] };
        } else if self.check != claimed || self.pieces.len() != count {
            return Err(Error::OtherConfig);
        }
        self.pieces[number - 1] = Some(piece);
        let pieces = self.pieces.iter().map(|piece| Some(piece.as_ref()?.as_slice()));
        let Some(pieces) = pieces.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let config = Zeroizing::new(pieces.concat());
        *self = Self::default();
        if check(&config) == claimed { Ok(Some(config)) } else { Err(Error::Damaged) }
    }

    /// The numbers, from 1, of the codes that are still to come.
    pub fn missing(&self) -> impl Iterator<Item = usize> {
        self.pieces.iter().zip(1..).filter(|(piece, _)| piece.is_none()).map(|(_, number)| number)
    }
}

struct Code<'a> {
    number: usize,
    count: usize,
    claimed: &'a str,
    piece: Zeroizing<Vec<u8>>,
}

fn parse(code: &str) -> Result<Code<'_>, Error> {
    let (label, rest) = code.split_once(':').ok_or(Error::Foreign)?;
    if label != LABEL {
        return Err(if label.starts_with(FAMILY) { Error::Newer } else { Error::Foreign });
    }
    let fields = || {
        let (number, rest) = rest.split_once('/')?;
        let (count, rest) = rest.split_once(':')?;
        let (claimed, data) = rest.split_once(':')?;
        let count = count.parse().ok().filter(|&count: &usize| count <= MAX_CODES)?;
        let number = number.parse().ok().filter(|number| (1..=count).contains(number))?;
        if claimed.len() != 16 || data.len() > 2 * PIECE_LEN {
            return None;
        }
        let piece = Zeroizing::new(base16ct::upper::decode_vec(data).ok()?);
        Some(Code { number, count, claimed, piece })
    };
    fields().ok_or(Error::Foreign)
}

fn check(config: &[u8]) -> String {
    base16ct::upper::encode_string(&Blake2s256::digest(config)[..8])
}
