//! A pattern, in one form, with its algorithms.

use std::fmt;

use pqwg_kem::{Kem, StaticKem};

use crate::pattern::{Role, Token};
use crate::{Builder, DH_LEN, Error, Pattern, TAG_LEN};

/// What both sides must agree on. It prints as its Noise protocol name.
///
/// The cipher is ChaCha20-Poly1305, and the hash BLAKE2s. A KEM that is only IND-CPA secure
/// may be the ephemeral one, but not the static one:
///
/// ```
/// # use pqwg_noise::{Pattern, Protocol, kem::*};
/// Protocol::post_quantum(Pattern::XX, DAGGER, ML_KEM_768);
/// ```
///
/// ```compile_fail,E0308
/// # use pqwg_noise::{Pattern, Protocol, kem::*};
/// Protocol::post_quantum(Pattern::XX, ML_KEM_768, DAGGER);
/// ```
#[derive(Clone)]
pub struct Protocol {
    pub(crate) pattern: Pattern,
    pub(crate) has_dh: bool,
    pub(crate) kems: Option<Kems>,
    pub(crate) messages: Vec<Vec<Token>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Kems {
    pub(crate) ephemeral: &'static dyn Kem,
    pub(crate) fixed: &'static dyn StaticKem,
}

impl Protocol {
    /// Noise, with X25519.
    pub fn classical(pattern: Pattern) -> Self {
        let messages = pattern.classical().iter().map(|tokens| tokens.to_vec()).collect();
        Self { pattern, has_dh: true, kems: None, messages }
    }

    /// PQNoise, with one KEM for ephemeral keys and one for static keys.
    pub fn post_quantum(
        pattern: Pattern,
        ephemeral_kem: &'static dyn Kem,
        static_kem: &'static dyn StaticKem,
    ) -> Self {
        let messages = pattern.post_quantum().iter().map(|tokens| tokens.to_vec()).collect();
        let kems = Some(Kems { ephemeral: ephemeral_kem, fixed: static_kem });
        Self { pattern, has_dh: false, kems, messages }
    }

    /// Both at once.
    pub fn hybrid(
        pattern: Pattern,
        ephemeral_kem: &'static dyn Kem,
        static_kem: &'static dyn StaticKem,
    ) -> Self {
        let kems = Some(Kems { ephemeral: ephemeral_kem, fixed: static_kem });
        Self { pattern, has_dh: true, kems, messages: pattern.hybrid() }
    }

    /// Adds a psk modifier: 0 for the start of the first message, or N for the end of the Nth.
    pub fn with_psk(mut self, position: usize) -> Result<Self, Error> {
        let token = Token::Psk(position);
        let message =
            self.messages.get_mut(position.saturating_sub(1)).ok_or(Error::NoSuchPsk(position))?;
        match position {
            _ if message.contains(&token) => {}
            // Noise's rule 9.3: nothing is encrypted after a psk until something fresh is mixed in.
            0 if message.first() == Some(&Token::Skem) => return Err(Error::UnsafePsk),
            0 => message.insert(0, token),
            _ => message.push(token),
        }
        Ok(self)
    }

    /// Prepares the side that writes first.
    pub fn initiator(&self) -> Builder<'_> {
        Builder::new(self, Role::Initiator)
    }

    /// Prepares the side that reads first.
    pub fn responder(&self) -> Builder<'_> {
        Builder::new(self, Role::Responder)
    }

    /// The length of each handshake message, without its payload.
    pub fn message_lens(&self) -> impl Iterator<Item = usize> {
        let (has_psk, mut has_key) = (self.has_psk(), false);
        let kem_len = |len: fn(Kems) -> usize| self.kems.map_or(0, len);
        self.messages.iter().map(move |tokens| {
            let mut total = 0;
            for token in tokens {
                let (len, is_encrypted, gives_key) = match token {
                    Token::E => (DH_LEN, false, has_psk),
                    Token::S => (DH_LEN, true, false),
                    Token::KemE => {
                        (kem_len(|kems| kems.ephemeral.public_key_len()), self.has_dh, has_psk)
                    }
                    Token::KemS => (kem_len(|kems| kems.fixed.public_key_len()), true, false),
                    Token::Ekem => (kem_len(|kems| kems.ephemeral.ciphertext_len()), false, true),
                    Token::Skem => (kem_len(|kems| kems.fixed.ciphertext_len()), true, true),
                    Token::Ee | Token::Es | Token::Se | Token::Ss | Token::Psk(_) => {
                        (0, false, true)
                    }
                };
                total += len + TAG_LEN * usize::from(is_encrypted && has_key);
                has_key |= gives_key;
            }
            total + TAG_LEN * usize::from(has_key)
        })
    }

    /// The messages in the papers' notation, such as `-> e, eh; <- e, ee, ekemh`.
    #[doc(hidden)]
    pub fn notation(&self) -> String {
        let suffix = if self.has_dh { "h" } else { "" };
        let word = |token: &Token| match token {
            Token::KemE => format!("e{suffix}"),
            Token::KemS => format!("s{suffix}"),
            Token::Ekem => format!("ekem{suffix}"),
            Token::Skem => format!("skem{suffix}"),
            Token::Psk(_) => "psk".into(),
            Token::E => "e".into(),
            Token::S => "s".into(),
            Token::Ee => "ee".into(),
            Token::Es => "es".into(),
            Token::Se => "se".into(),
            Token::Ss => "ss".into(),
        };
        let line = |(tokens, arrow): (&Vec<Token>, &&str)| {
            format!("{arrow} {}", tokens.iter().map(word).collect::<Vec<_>>().join(", "))
        };
        self.messages
            .iter()
            .zip(["->", "<-"].iter().cycle())
            .map(line)
            .collect::<Vec<_>>()
            .join("; ")
    }

    pub(crate) fn psk_positions(&self) -> impl Iterator<Item = usize> {
        self.messages.iter().flatten().filter_map(|token| match token {
            Token::Psk(position) => Some(*position),
            _ => None,
        })
    }

    pub(crate) fn has_psk(&self) -> bool {
        self.psk_positions().next().is_some()
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let form = match (self.has_dh, self.kems) {
            (_, None) => "",
            (false, Some(_)) => "pq",
            (true, Some(_)) => "hy",
        };
        write!(f, "Noise_{form}{:?}", self.pattern)?;
        for (count, position) in self.psk_positions().enumerate() {
            write!(f, "{}psk{position}", if count == 0 { "" } else { "+" })?;
        }
        let mut names = Vec::from_iter(self.has_dh.then_some("25519"));
        names.extend(self.kems.iter().flat_map(|kems| [kems.ephemeral.name(), kems.fixed.name()]));
        names.dedup();
        write!(f, "_{}_ChaChaPoly_BLAKE2s", names.join("+").replace(['-', ' '], ""))
    }
}

impl fmt::Debug for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
