//! Letters and replies on the channel, without I/O. Each is cut into pieces, of which a short one is the last.

use pqwg_proto::joining::{Claim, Doors, Verdict};
use pqwg_proto::{Edition, Fingerprint, Letter, MAX_ANSWER, MAX_QUESTION, Reply};

use super::channel::{MAX_PIECE, Malformed, Reader};

/// An answer, with its kind and its follower.
const MAX_LEN: usize = 1 + 32 + MAX_ANSWER;

/// The pieces of a letter or reply that have come so far.
#[derive(Default)]
pub struct Pieces(Vec<u8>);

impl Pieces {
    /// Returns the letter that this piece finishes.
    pub fn letter(&mut self, piece: &[u8]) -> Result<Option<Letter>, Malformed> {
        self.add(piece)?.map(|bytes| decode_letter(Reader(&bytes))).transpose()
    }

    pub(super) fn reply(&mut self, piece: &[u8]) -> Result<Option<Reply>, Malformed> {
        self.add(piece)?.map(|bytes| decode_reply(Reader(&bytes))).transpose()
    }

    fn add(&mut self, piece: &[u8]) -> Result<Option<Vec<u8>>, Malformed> {
        if self.0.len() + piece.len() > MAX_LEN {
            return Err(Malformed);
        }
        self.0.extend(piece);
        Ok((piece.len() < MAX_PIECE).then(|| std::mem::take(&mut self.0)))
    }
}

/// The pieces of a letter.
pub fn cut_letter(letter: &Letter) -> Vec<Vec<u8>> {
    match letter {
        Letter::Followed => cut(0, &[]),
        Letter::Question(from, question) => cut(1, &[from.as_bytes(), question]),
        Letter::News(edition) => cut(2, &[&edition.0]),
        Letter::Answer(answer) => cut(3, &[answer]),
        Letter::NoAnswer => cut(4, &[]),
        Letter::Claim(claim) => cut(5, &[&claim.to_bytes()]),
        _ => Vec::new(),
    }
}

fn decode_letter(mut fields: Reader) -> Result<Letter, Malformed> {
    let letter = match fields.byte()? {
        0 => Letter::Followed,
        1 => Letter::Question(Fingerprint::from_bytes(fields.take()?), fields.rest(MAX_QUESTION)?),
        2 => Letter::News(Edition(fields.take()?)),
        3 => Letter::Answer(fields.rest(MAX_ANSWER)?),
        4 => Letter::NoAnswer,
        5 => Letter::Claim(Claim::from_bytes(&fields.rest(Claim::MAX_LEN)?).ok_or(Malformed)?),
        _ => return Err(Malformed),
    };
    fields.rest(0).map(|_| letter)
}

pub(super) fn cut_reply(reply: &Reply) -> Vec<Vec<u8>> {
    match reply {
        Reply::Editions(all) => {
            let fields = all.iter().flat_map(|(id, edition)| [&id.as_bytes()[..], &edition.0]);
            cut(0, &fields.collect::<Vec<_>>())
        }
        // As in the tunnel, one that is too long is a refusal.
        Reply::Answer(to, answer) if answer.len() > MAX_ANSWER => cut(1, &[to.as_bytes()]),
        Reply::Answer(to, answer) => cut(1, &[to.as_bytes(), answer]),
        Reply::Ask(question) => cut(2, &[question]),
        Reply::Doors(doors) => cut(3, &[&doors.to_bytes()]),
        Reply::Verdict(verdict) => cut(4, &[&verdict.to_bytes()]),
        _ => Vec::new(),
    }
}

fn decode_reply(mut fields: Reader) -> Result<Reply, Malformed> {
    Ok(match fields.byte()? {
        0 => {
            let mut all = Vec::new();
            while !fields.0.is_empty() {
                all.push((Fingerprint::from_bytes(fields.take()?), Edition(fields.take()?)));
            }
            Reply::Editions(all)
        }
        1 => Reply::Answer(Fingerprint::from_bytes(fields.take()?), fields.rest(MAX_ANSWER)?),
        2 => Reply::Ask(fields.rest(MAX_LEN)?),
        3 => Reply::Doors(Doors::from_bytes(&fields.rest(MAX_LEN)?).ok_or(Malformed)?),
        4 => Reply::Verdict(Verdict::from_bytes(&fields.rest(MAX_LEN)?).ok_or(Malformed)?),
        _ => return Err(Malformed),
    })
}

fn cut(kind: u8, fields: &[&[u8]]) -> Vec<Vec<u8>> {
    let bytes = [vec![kind], fields.concat()].concat();
    let end = bytes.len().is_multiple_of(MAX_PIECE).then(Vec::new);
    bytes.chunks(MAX_PIECE).map(Vec::from).chain(end).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id() -> Fingerprint {
        Fingerprint::from_bytes([7; 32])
    }

    fn join(pieces: &[Vec<u8>]) -> Result<Vec<Letter>, Malformed> {
        let mut joined = Pieces::default();
        pieces.iter().filter_map(|piece| joined.letter(piece).transpose()).collect()
    }

    #[test]
    fn letters_and_replies_of_any_size_arrive_whole_and_apart() {
        let sizes = [0, MAX_PIECE - 2, MAX_PIECE - 1, MAX_PIECE, MAX_ANSWER];
        let mut letters = Vec::from(sizes.map(|len| Letter::Answer(vec![1; len])));
        letters.extend([Letter::Followed, Letter::News(Edition([2; 16])), Letter::NoAnswer]);
        letters.push(Letter::Question(id(), vec![3; MAX_QUESTION]));
        assert!(join(&Vec::from_iter(letters.iter().flat_map(cut_letter))).unwrap() == letters);

        let mut replies = Vec::from(sizes.map(|len| Reply::Answer(id(), vec![1; len])));
        replies.push(Reply::Editions(vec![(id(), Edition([2; 16])); pqwg_config::MAX_PEERS]));
        replies.push(Reply::Ask(vec![3; 9]));
        let (mut joined, pieces) = (Pieces::default(), replies.iter().flat_map(cut_reply));
        assert!(pieces.filter_map(|piece| joined.reply(&piece).unwrap()).eq(replies.clone()));
    }

    #[test]
    fn a_letter_that_is_endless_oversized_padded_or_of_unknown_kind_is_refused() {
        let endless = vec![vec![3; MAX_PIECE]; MAX_LEN / MAX_PIECE + 1];
        let long_question = cut_letter(&Letter::Question(id(), vec![0; MAX_QUESTION + 1]));
        for pieces in [endless, long_question, cut(4, &[&[0]]), cut(2, &[&[0]]), cut(99, &[])] {
            assert!(join(&pieces).is_err());
        }
    }
}
