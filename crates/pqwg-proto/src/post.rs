//! What a tunnel and its keeper say to each other. The keeper holds the config and the network key,
//! and believes nothing in a letter until it has checked it.

use std::fmt;
use std::str::FromStr;

use base64ct::{Base64, Encoding};

use crate::joining::{Claim, Doors, Verdict};
use crate::{Fingerprint, KeyError};

/// The most bytes in a follower's question.
pub const MAX_QUESTION: usize = 1100;
/// The most bytes in the server's answer.
pub const MAX_ANSWER: usize = 8 << 20;
/// The most questions that a tunnel leaves with its keeper at once. Each must get its answer.
pub const MAX_OPEN_QUESTIONS: usize = 8;

/// Names what one follower's profile says. It changes when that may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edition(pub [u8; 16]);

/// From a tunnel to its keeper.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Letter {
    /// A peer follows us, and we have had no [`Reply::Editions`] yet.
    Followed,
    /// A follower asks this.
    Question(Fingerprint, Vec<u8>),
    /// Our server says that this is our edition: once for each session, at each change, and when we
    /// have come to hold another.
    News(Edition),
    /// Its answer to our latest [`Reply::Ask`].
    Answer(Vec<u8>),
    /// That has had none.
    NoAnswer,
    /// An invited machine wants to join. The next comes after the verdict, or after 10 s.
    Claim(Claim),
}

/// From a keeper to its tunnel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reply {
    /// The editions of all who may follow us.
    Editions(Vec<(Fingerprint, Edition)>),
    /// The answer to that follower's question. An empty one refuses it.
    Answer(Fingerprint, Vec<u8>),
    /// A question for our server.
    Ask(Vec<u8>),
    /// All invitations whose holders get an answer.
    Doors(Doors),
    /// The decision on a claim.
    Verdict(Verdict),
}

impl FromStr for Edition {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let bytes = Base64::decode_vec(text).map_err(|_| KeyError::Base64)?;
        let length = KeyError::Length { expected: size_of::<Self>(), found: bytes.len() };
        bytes.try_into().map(Self).map_err(|_| length)
    }
}

impl fmt::Display for Edition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Base64::encode_string(&self.0))
    }
}
