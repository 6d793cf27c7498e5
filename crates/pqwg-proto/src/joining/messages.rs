//! The datagrams of joining, and the pieces in which a claim and a welcome travel.

use super::{Challenge, InvitationName, Refusal};
use crate::crypto::{self, TAG_LEN};

pub(crate) const REQUEST: u8 = 0x15;
pub(super) const ANSWER: u8 = 0x16;
pub(super) const PIECE_LEN: usize = 1120;
/// Every request has this size, and no answer is larger.
const REQUEST_LEN: usize = 1232;
const HEADER_LEN: usize = 4 + size_of::<InvitationName>();
const NONCE_LEN: usize = 24;

/// One run of a joiner.
pub(super) type Attempt = [u8; 16];

pub(crate) struct Request {
    pub(super) name: InvitationName,
    pub(super) attempt: Attempt,
    pub(super) counter: u32,
    pub(super) challenge: Challenge,
    pub(super) piece: u16,
    /// A piece of the claim, with any padding. Without one, it asks for a piece of the welcome.
    pub(super) gives: Option<Vec<u8>>,
}

pub(super) enum Answer<'a> {
    Start(Challenge),
    Stored(u16),
    Wait,
    Piece { number: u16, whole_len: u32, data: &'a [u8] },
    Refused(Refusal),
}

/// A message of known length, whose pieces come in any order.
pub(super) struct Pieces {
    pub(super) bytes: Vec<u8>,
    has: Vec<bool>,
}

impl Request {
    pub(super) fn seal(&self, key: &[u8; 32], nonce: [u8; NONCE_LEN]) -> Option<Vec<u8>> {
        let mut plain = [
            &self.attempt[..],
            &self.counter.to_le_bytes(),
            &self.challenge.0,
            &[if self.gives.is_some() { 1 } else { 2 }],
            &self.piece.to_le_bytes(),
            self.gives.as_deref().unwrap_or_default(),
        ]
        .concat();
        plain.resize(REQUEST_LEN - HEADER_LEN - NONCE_LEN - TAG_LEN, 0);
        seal(REQUEST, self.name, key, nonce, plain)
    }

    /// The invitation that a datagram names, if it has the shape of a request.
    pub(super) fn name_in(datagram: &[u8]) -> Option<InvitationName> {
        let rest = datagram.strip_prefix(&[REQUEST, 0, 0, 0])?;
        Some(InvitationName(*rest.first_chunk()?)).filter(|_| datagram.len() == REQUEST_LEN)
    }

    pub(super) fn open(key: &[u8; 32], datagram: &[u8]) -> Option<Self> {
        let (name, plain) = (Self::name_in(datagram)?, open(key, datagram)?);
        let rest = &mut &plain[..];
        let (attempt, counter) = (take(rest)?, u32::from_le_bytes(take(rest)?));
        let (challenge, [kind]) = (Challenge(take(rest)?), take(rest)?);
        let piece = u16::from_le_bytes(take(rest)?);
        let gives = match kind {
            1 => Some(rest.to_vec()),
            2 => None,
            _ => return None,
        };
        Some(Self { name, attempt, counter, challenge, piece, gives })
    }
}

impl<'a> Answer<'a> {
    pub(super) fn seal(
        &self,
        to: &Request,
        key: &[u8; 32],
        nonce: [u8; NONCE_LEN],
    ) -> Option<Vec<u8>> {
        let body = match self {
            Self::Start(challenge) => [&[1], &challenge.0[..]].concat(),
            Self::Stored(number) => [&[2], &number.to_le_bytes()[..]].concat(),
            Self::Wait => vec![3],
            Self::Piece { number, whole_len, data } => {
                [&[4], &number.to_le_bytes()[..], &whole_len.to_le_bytes(), data].concat()
            }
            Self::Refused(refusal) => vec![5, *refusal as u8],
        };
        let plain = [&to.attempt[..], &to.counter.to_le_bytes(), &body].concat();
        seal(ANSWER, to.name, key, nonce, plain)
    }

    /// Reads what [`open`] gives: the attempt, the request's counter and the answer.
    pub(super) fn read(mut plain: &'a [u8]) -> Option<(Attempt, u32, Self)> {
        let rest = &mut plain;
        let (attempt, counter) = (take(rest)?, u32::from_le_bytes(take(rest)?));
        let answer = match take(rest)? {
            [1] => Self::Start(Challenge(take(rest)?)),
            [2] => Self::Stored(u16::from_le_bytes(take(rest)?)),
            [3] => Self::Wait,
            [4] => {
                let (number, len) = (u16::from_le_bytes(take(rest)?), take(rest)?);
                Self::Piece { number, whole_len: u32::from_le_bytes(len), data: rest }
            }
            [5] => Self::Refused(Refusal::of(*rest.first()?)),
            _ => return None,
        };
        Some((attempt, counter, answer))
    }
}

impl Pieces {
    pub(super) fn new(len: usize) -> Self {
        Self { bytes: vec![0; len], has: vec![false; len.div_ceil(PIECE_LEN)] }
    }

    /// Returns `None` if there is no such piece, or `data` is too short for it.
    pub(super) fn put(&mut self, number: u16, data: &[u8]) -> Option<()> {
        let place = self.bytes.chunks_mut(PIECE_LEN).nth(number.into())?;
        place.copy_from_slice(data.get(..place.len())?);
        *self.has.get_mut(usize::from(number))? = true;
        Some(())
    }

    pub(super) fn missing(&self) -> impl Iterator<Item = u16> {
        self.has.iter().zip(0..).filter(|(has, _)| !**has).map(|(_, number)| number)
    }

    pub(super) fn is_whole(&self) -> bool {
        self.missing().next().is_none()
    }
}

pub(super) fn piece_of(message: &[u8], number: u16) -> Option<&[u8]> {
    message.chunks(PIECE_LEN).nth(number.into())
}

pub(super) fn take<const LEN: usize>(bytes: &mut &[u8]) -> Option<[u8; LEN]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

fn seal(
    kind: u8,
    name: InvitationName,
    key: &[u8; 32],
    nonce: [u8; NONCE_LEN],
    mut plain: Vec<u8>,
) -> Option<Vec<u8>> {
    let header = [&[kind, 0, 0, 0], &name.0[..]].concat();
    let tag = crypto::xseal(key, &nonce, &header, &mut plain).ok()?;
    Some([&header[..], &nonce, &plain, &tag].concat())
}

pub(super) fn open(key: &[u8; 32], datagram: &[u8]) -> Option<Vec<u8>> {
    let (header, mut rest) = datagram.split_at_checked(HEADER_LEN)?;
    let nonce = take(&mut rest)?;
    let (sealed, tag) = rest.split_last_chunk()?;
    let mut plain = sealed.to_vec();
    crypto::xopen(key, &nonce, header, &mut plain, tag).ok().map(|()| plain)
}
