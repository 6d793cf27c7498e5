//! The bytes of a note: `0x01 ‖ kind ‖ body length ‖ body`, with integers little-endian.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::Range;

use super::Statement;
use crate::paths::MAX_ADDRESSES;
use crate::time::Timestamp;
use crate::{Dismissal, DropReason, Edition, Fingerprint, MAX_QUESTION};

/// No IP packet begins with this byte.
const MARK: u8 = 1;
const HEADER_LEN: usize = 4;

/// The second byte of a note, which decides how timers and roaming treat it even if it is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kind(u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Note<'a> {
    Offer {
        wants_answer: bool,
        offer: Offer,
    },
    /// `len` is that of the whole note, which zeros fill up.
    Probe {
        id: u64,
        len: usize,
    },
    /// `source` is where the probe came from, if it came by UDP.
    Echo {
        id: u64,
        source: Option<SocketAddr>,
    },
    /// Without a reason it is a clean stop.
    Goodbye(Option<Dismissal>),
    Part(Part<'a>),
    Relay {
        destination: Fingerprint,
        datagram: &'a [u8],
    },
    Relayed {
        origin: Fingerprint,
        datagram: &'a [u8],
    },
    Addresses {
        wants_answer: bool,
        addresses: Addresses<'a>,
    },
    Adopt(Timestamp),
    Adopted,
    Current(Statement),
    Holds(Statement),
    Question {
        number: u32,
        bytes: &'a [u8],
    },
    Pull {
        question: u32,
        pieces: PieceNumbers<'a>,
    },
    Piece(Piece<'a>),
}

/// Some bytes of the answer to a Question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece<'a> {
    pub(crate) question: u32,
    /// The answer's length.
    pub(crate) total: u32,
    pub(crate) number: u16,
    pub(crate) bytes: &'a [u8],
}

/// Numbers of pieces as they are on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PieceNumbers<'a>(pub(crate) &'a [u8]);

/// Addresses as they are on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Addresses<'a>(pub(crate) &'a [u8]);

/// What one end accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) features: Features,
    /// In seconds, and not yet clamped.
    pub(crate) rekey_after: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features(u32);

/// Some bytes of a plaintext that is too large for the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part<'a> {
    pub(crate) number: u32,
    pub(crate) offset: u16,
    pub(crate) whole_len: u16,
    pub(crate) bytes: &'a [u8],
}

impl Kind {
    pub(crate) const OFFER: Self = Self(1);
    pub(crate) const PROBE: Self = Self(2);
    pub(crate) const ECHO: Self = Self(3);
    pub(crate) const GOODBYE: Self = Self(4);
    pub(crate) const PART: Self = Self(5);
    pub(crate) const RELAY: Self = Self(6);
    pub(crate) const RELAYED: Self = Self(7);
    pub(crate) const ADDRESSES: Self = Self(8);
    pub(crate) const ADOPT: Self = Self(9);
    pub(crate) const ADOPTED: Self = Self(10);
    pub(crate) const CURRENT: Self = Self(11);
    pub(crate) const HOLDS: Self = Self(12);
    pub(crate) const QUESTION: Self = Self(13);
    pub(crate) const PULL: Self = Self(14);
    pub(crate) const PIECE: Self = Self(15);

    /// `None` unless the plaintext is a note.
    pub(crate) fn of(plaintext: &[u8]) -> Option<Self> {
        match plaintext {
            [MARK, rest @ ..] => Some(Self(rest.first().copied().unwrap_or(0))),
            _ => None,
        }
    }

    /// Rule N5: whether WireGuard's timers take it for data, and not for a keepalive.
    pub(crate) fn is_data(self) -> bool {
        matches!(self.0, 5..=7 | 9 | 10)
    }

    /// Rule N5: these only measure, so they postpone no keepalive. Rule N6: nor do they move an endpoint.
    pub(crate) fn only_measures(self) -> bool {
        self == Self::PROBE || self == Self::ECHO
    }
}

impl Features {
    pub(crate) const AES_256_GCM: Self = Self(0x01);
    pub(crate) const RELAY: Self = Self(0x02);
    pub(crate) const ADOPT: Self = Self(0x04);
    pub(crate) const FOLLOWS: Self = Self(0x08);

    pub(crate) fn has(self, feature: Self) -> bool {
        self.0 & feature.0 != 0
    }

    pub(crate) fn with(self, feature: Self, on: bool) -> Self {
        Self(if on { self.0 | feature.0 } else { self.0 & !feature.0 })
    }
}

impl Part<'_> {
    /// What a Part's plaintext holds besides its bytes.
    pub(crate) const OVERHEAD: usize = HEADER_LEN + 8;
}

impl Piece<'_> {
    /// The bytes in each but the last, which fill a datagram of 1,232.
    pub(crate) const LEN: usize = 1186;
    /// Totals that stand for no answer.
    pub(crate) const REFUSED: u32 = 0;
    pub(crate) const NOT_YET: u32 = u32::MAX;

    /// Where a piece lies in an answer of `total` bytes, if that has such a piece.
    pub(crate) fn place(total: usize, number: u16) -> Option<Range<usize>> {
        let start = usize::from(number) * Self::LEN;
        (start < total).then(|| start..total.min(start + Self::LEN))
    }
}

impl PieceNumbers<'_> {
    pub(crate) fn pack(numbers: &[u16]) -> Vec<u8> {
        numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
    }

    pub(crate) fn iter(mut self) -> impl Iterator<Item = u16> {
        std::iter::from_fn(move || take(&mut self.0).map(u16::from_le_bytes))
    }
}

impl Addresses<'_> {
    pub(crate) fn pack(addresses: impl Iterator<Item = SocketAddr>) -> Vec<u8> {
        let mut bytes = Vec::new();
        addresses.for_each(|address| put_address(&mut bytes, Some(address)));
        bytes
    }

    /// Any beyond the eighth are ignored.
    pub(crate) fn iter(mut self) -> impl Iterator<Item = SocketAddr> {
        std::iter::from_fn(move || address(&mut self.0)).take(MAX_ADDRESSES).flatten()
    }
}

impl<'a> Note<'a> {
    /// What a WebSocket message has room for. Parts can carry a little more.
    pub(crate) const MAX_LEN: usize = u16::MAX as usize - 64;

    /// Bytes beyond a fixed body are ignored, so that it can grow.
    pub(crate) fn parse(plaintext: &'a [u8]) -> Result<Self, DropReason> {
        Self::read(plaintext).ok_or(DropReason::BadNote)
    }

    fn read(mut plaintext: &'a [u8]) -> Option<Self> {
        let [MARK, kind, len @ ..] = take::<HEADER_LEN>(&mut plaintext)? else { return None };
        let len = usize::from(u16::from_le_bytes(len));
        let body = &mut plaintext.get(..len)?;
        Some(match Kind(kind) {
            Kind::OFFER => Self::Offer {
                wants_answer: take(body)? != [0],
                offer: Offer {
                    features: Features(u32::from_le_bytes(take(body)?)),
                    rekey_after: u16::from_le_bytes(take(body)?),
                },
            },
            Kind::PROBE => {
                Self::Probe { id: u64::from_le_bytes(take(body)?), len: HEADER_LEN + len }
            }
            Kind::ECHO => {
                Self::Echo { id: u64::from_le_bytes(take(body)?), source: address(body)? }
            }
            Kind::GOODBYE => Self::Goodbye(match take(body) {
                Some([1]) => Some(Dismissal::Expired),
                Some([2]) => Some(Dismissal::Removed),
                _ => None,
            }),
            Kind::PART => Self::Part(Part {
                number: u32::from_le_bytes(take(body)?),
                offset: u16::from_le_bytes(take(body)?),
                whole_len: u16::from_le_bytes(take(body)?),
                bytes: body,
            }),
            Kind::RELAY => {
                Self::Relay { destination: Fingerprint::from_bytes(take(body)?), datagram: body }
            }
            Kind::RELAYED => {
                Self::Relayed { origin: Fingerprint::from_bytes(take(body)?), datagram: body }
            }
            Kind::ADDRESSES => {
                Self::Addresses { wants_answer: take(body)? != [0], addresses: Addresses(body) }
            }
            Kind::ADOPT => Self::Adopt(Timestamp(take(body)?)),
            Kind::ADOPTED => Self::Adopted,
            Kind::CURRENT => Self::Current(statement(body)?),
            Kind::HOLDS => Self::Holds(statement(body)?),
            Kind::QUESTION => Self::Question {
                number: u32::from_le_bytes(take(body)?),
                bytes: Some(*body).filter(|bytes| bytes.len() <= MAX_QUESTION)?,
            },
            Kind::PULL => {
                Self::Pull { question: u32::from_le_bytes(take(body)?), pieces: PieceNumbers(body) }
            }
            Kind::PIECE => Self::Piece(Piece {
                question: u32::from_le_bytes(take(body)?),
                total: u32::from_le_bytes(take(body)?),
                number: u16::from_le_bytes(take(body)?),
                bytes: body,
            }),
            _ => return None,
        })
    }

    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Offer { .. } => Kind::OFFER,
            Self::Probe { .. } => Kind::PROBE,
            Self::Echo { .. } => Kind::ECHO,
            Self::Goodbye(_) => Kind::GOODBYE,
            Self::Part(_) => Kind::PART,
            Self::Relay { .. } => Kind::RELAY,
            Self::Relayed { .. } => Kind::RELAYED,
            Self::Addresses { .. } => Kind::ADDRESSES,
            Self::Adopt(_) => Kind::ADOPT,
            Self::Adopted => Kind::ADOPTED,
            Self::Current(_) => Kind::CURRENT,
            Self::Holds(_) => Kind::HOLDS,
            Self::Question { .. } => Kind::QUESTION,
            Self::Pull { .. } => Kind::PULL,
            Self::Piece(_) => Kind::PIECE,
        }
    }

    /// Rule N3: an answer goes on its question's session, whichever its sender uses for data.
    pub(crate) fn is_answer(&self) -> bool {
        matches!(self, Self::Offer { wants_answer: false, .. } | Self::Echo { .. } | Self::Adopted)
    }

    /// The plaintext, without padding. The note must fit a datagram.
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let mut out = vec![MARK, self.kind().0, 0, 0];
        match self {
            Self::Offer { wants_answer, offer } => {
                out.push(wants_answer.into());
                out.extend(offer.features.0.to_le_bytes());
                out.extend(offer.rekey_after.to_le_bytes());
            }
            Self::Probe { id, len } => {
                out.extend(id.to_le_bytes());
                out.resize(len.max(out.len()), 0);
            }
            Self::Echo { id, source } => {
                out.extend(id.to_le_bytes());
                put_address(&mut out, source);
            }
            Self::Goodbye(Some(Dismissal::Expired)) => out.push(1),
            Self::Goodbye(Some(Dismissal::Removed)) => out.push(2),
            Self::Goodbye(None) | Self::Adopted => {}
            Self::Adopt(timestamp) => out.extend(timestamp.0),
            Self::Part(part) => {
                out.reserve(Part::OVERHEAD + part.bytes.len());
                out.extend(part.number.to_le_bytes());
                out.extend(part.offset.to_le_bytes());
                out.extend(part.whole_len.to_le_bytes());
                out.extend(part.bytes);
            }
            Self::Relay { destination: id, datagram } | Self::Relayed { origin: id, datagram } => {
                out.reserve(id.as_bytes().len() + datagram.len());
                out.extend(id.as_bytes());
                out.extend(datagram);
            }
            Self::Addresses { wants_answer, addresses } => {
                out.push(wants_answer.into());
                out.extend(addresses.0);
            }
            Self::Current(statement) | Self::Holds(statement) => {
                out.push(statement.wants_answer.into());
                out.extend(statement.own.0);
                out.extend(statement.heard.0);
                out.extend(statement.round.to_le_bytes());
                out.extend(statement.heard_round.to_le_bytes());
            }
            Self::Question { number, bytes }
            | Self::Pull { question: number, pieces: PieceNumbers(bytes) } => {
                out.extend(number.to_le_bytes());
                out.extend(bytes);
            }
            Self::Piece(piece) => {
                out.extend(piece.question.to_le_bytes());
                out.extend(piece.total.to_le_bytes());
                out.extend(piece.number.to_le_bytes());
                out.extend(piece.bytes);
            }
        }
        let body_len = (out.len() - HEADER_LEN) as u16;
        out[2..HEADER_LEN].copy_from_slice(&body_len.to_le_bytes());
        out
    }
}

fn take<const LEN: usize>(bytes: &mut &[u8]) -> Option<[u8; LEN]> {
    let (taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*taken)
}

fn statement(bytes: &mut &[u8]) -> Option<Statement> {
    Some(Statement {
        wants_answer: take(bytes)? != [0],
        own: Edition(take(bytes)?),
        heard: Edition(take(bytes)?),
        round: u16::from_le_bytes(take(bytes)?),
        heard_round: u16::from_le_bytes(take(bytes)?),
    })
}

/// The inner `None` is an address of all zeros.
fn address(bytes: &mut &[u8]) -> Option<Option<SocketAddr>> {
    let (ip, port) = (Ipv6Addr::from(take::<16>(bytes)?), u16::from_le_bytes(take(bytes)?));
    Some((!ip.is_unspecified() || port != 0).then(|| (ip.to_canonical(), port).into()))
}

fn put_address(out: &mut Vec<u8>, address: Option<SocketAddr>) {
    let ip = match address.map(|address| address.ip()) {
        Some(IpAddr::V4(ip)) => ip.to_ipv6_mapped(),
        Some(IpAddr::V6(ip)) => ip,
        None => Ipv6Addr::UNSPECIFIED,
    };
    out.extend(ip.octets());
    out.extend(address.map_or(0, |address| address.port()).to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each with its bytes, written out from the specification.
    fn examples() -> [(Note<'static>, Vec<u8>); 15] {
        let said = Statement {
            wants_answer: true,
            own: Edition([0xaa; 16]),
            heard: Edition::NONE,
            round: 2,
            heard_round: 1,
        };
        let piece = Piece { question: 7, total: 1188, number: 1, bytes: b"ab" };
        let offer = Offer { features: Features::AES_256_GCM, rekey_after: 600 };
        let echo = |source: &str| Note::Echo { id: 7, source: source.parse().ok() };
        let part = Part { number: 0x0403_0201, offset: 710, whole_len: 1420, bytes: b"ab" };
        [
            (Note::Offer { wants_answer: true, offer }, "01010700 01 01000000 5802"),
            (Note::Probe { id: 7, len: 12 }, "01020800 0700000000000000"),
            (Note::Probe { id: 7, len: 15 }, "01020b00 0700000000000000 000000"),
            (
                echo("192.0.2.1:51820"),
                "01031a00 0700000000000000 00000000000000000000ffffc0000201 6cca",
            ),
            (
                echo("[2001:db8::1]:1"),
                "01031a00 0700000000000000 20010db8000000000000000000000001 0100",
            ),
            (echo(""), "01031a00 0700000000000000 00000000000000000000000000000000 0000"),
            (Note::Goodbye(None), "01040000"),
            (Note::Adopt(Timestamp(*b"twelve bytes")), "01090c00 7477656c7665206279746573"),
            (Note::Adopted, "010a0000"),
            (Note::Part(part), "01050a00 01020304 c602 8c05 6162"),
            (
                Note::Current(said),
                "010b2500 01 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 00000000000000000000000000000000 0200 0100",
            ),
            (
                Note::Holds(Statement { wants_answer: false, ..said }),
                "010c2500 00 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 00000000000000000000000000000000 0200 0100",
            ),
            (Note::Question { number: 7, bytes: b"ab" }, "010d0600 07000000 6162"),
            (Note::Pull { question: 7, pieces: PieceNumbers(&[2, 1]) }, "010e0600 07000000 0201"),
            (Note::Piece(piece), "010f0c00 07000000 a4040000 0100 6162"),
        ]
        .map(|(note, text)| (note, hex::decode(text.replace(' ', "")).unwrap()))
    }

    #[test]
    fn notes_have_the_specified_bytes_and_may_be_padded() {
        for (note, bytes) in examples() {
            assert_eq!(note.to_bytes(), bytes);
            assert_eq!(Note::parse(&[&bytes[..], &[0; 5]].concat()), Ok(note));
        }
    }

    #[test]
    fn a_note_that_is_cut_short_or_of_unknown_kind_is_refused() {
        for (_, bytes) in examples() {
            assert!((0..bytes.len()).all(|len| Note::parse(&bytes[..len]).is_err()));
        }
        // Padding is no part of the body.
        for (kind, short) in [
            (1, 6),
            (2, 7),
            (3, 25),
            (5, 7),
            (6, 31),
            (7, 31),
            (8, 0),
            (0, 30),
            (11, 36),
            (15, 9),
            (99, 30),
        ] {
            let bytes = [&[1, kind, short, 0][..], &[0; 44]].concat();
            assert_eq!(Note::parse(&bytes), Err(DropReason::BadNote), "kind {kind}");
        }
    }

    #[test]
    fn relay_notes_hold_an_id_and_a_datagram() {
        let (id, datagram) = (Fingerprint::from_bytes([9; 32]), &b"abc"[..]);
        let notes =
            [Note::Relay { destination: id, datagram }, Note::Relayed { origin: id, datagram }];
        for (note, kind) in notes.into_iter().zip([6, 7]) {
            let bytes = [&[1, kind, 35, 0][..], &[9; 32], b"abc"].concat();
            assert_eq!(note.to_bytes(), bytes);
            assert_eq!(Note::parse(&[&bytes[..], &[0; 9]].concat()), Ok(note));
        }
    }

    #[test]
    fn an_addresses_note_gives_at_most_eight() {
        let all = (1..=9).map(|port| SocketAddr::from(([192, 0, 2, 1], port)));
        let packed = Addresses::pack(all.clone());
        let bytes =
            Note::Addresses { wants_answer: true, addresses: Addresses(&packed) }.to_bytes();
        assert_eq!(hex::encode(&bytes[..23]), "0108a3000100000000000000000000ffffc00002010100");
        let Ok(Note::Addresses { wants_answer: true, addresses }) = Note::parse(&bytes) else {
            panic!("not read back");
        };
        assert!(addresses.iter().eq(all.take(8)));
        assert_eq!(Addresses(&packed[..35]).iter().count(), 1);
    }

    #[test]
    fn a_fixed_body_may_grow() {
        let offer = Offer { features: Features(0x8000_0000), rekey_after: 30 };
        let grown = [1, 1, 9, 0, 0, 0, 0, 0, 0x80, 30, 0, 0xaa, 0xbb];
        assert_eq!(Note::parse(&grown), Ok(Note::Offer { wants_answer: false, offer }));
        assert_eq!(Note::parse(&[1, 4, 1, 0, 0xaa]), Ok(Note::Goodbye(None)));
    }

    #[test]
    fn a_goodbye_may_give_a_reason() {
        for (why, byte) in [(Dismissal::Expired, 1), (Dismissal::Removed, 2)] {
            assert_eq!(Note::Goodbye(Some(why)).to_bytes(), [1, 4, 1, 0, byte]);
            assert_eq!(Note::parse(&[1, 4, 1, 0, byte, 0]), Ok(Note::Goodbye(Some(why))));
        }
        assert_eq!(Note::parse(&[1, 4, 0, 0, 1]), Ok(Note::Goodbye(None)));
    }
}
