//! The patterns, as data.

use Token::*;

/// One of the twelve fundamental patterns.
///
/// The first letter is about the initiator's static key, and the second about the responder's:
/// **N**one, **K**nown beforehand, sent (**X**), or sent **I**mmediately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the letters are explained above")]
#[non_exhaustive]
pub enum Pattern {
    NN,
    NK,
    NX,
    KN,
    KK,
    KX,
    XN,
    XK,
    XX,
    IN,
    IK,
    IX,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    E,
    S,
    Ee,
    Es,
    Se,
    Ss,
    /// PQNoise's `e`, and the hybrid `eh`.
    KemE,
    /// PQNoise's `s`, and the hybrid `sh`.
    KemS,
    Ekem,
    Skem,
    Psk(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Initiator,
    Responder,
}

/// Messages in turn, the initiator's first.
type Messages = &'static [&'static [Token]];

impl Pattern {
    /// Every pattern.
    #[doc(hidden)]
    pub const ALL: &[Self] = {
        use Pattern::*;
        &[NN, NK, NX, KN, KK, KX, XN, XK, XX, IN, IK, IX]
    };

    /// Section 7.5 of the Noise specification, revision 34.
    pub(crate) fn classical(self) -> Messages {
        match self {
            Self::NN => &[&[E], &[E, Ee]],
            Self::NK => &[&[E, Es], &[E, Ee]],
            Self::NX => &[&[E], &[E, Ee, S, Es]],
            Self::KN => &[&[E], &[E, Ee, Se]],
            Self::KK => &[&[E, Es, Ss], &[E, Ee, Se]],
            Self::KX => &[&[E], &[E, Ee, Se, S, Es]],
            Self::XN => &[&[E], &[E, Ee], &[S, Se]],
            Self::XK => &[&[E, Es], &[E, Ee], &[S, Se]],
            Self::XX => &[&[E], &[E, Ee, S, Es], &[S, Se]],
            Self::IN => &[&[E, S], &[E, Ee, Se]],
            Self::IK => &[&[E, Es, S, Ss], &[E, Ee, Se]],
            Self::IX => &[&[E, S], &[E, Ee, Se, S, Es]],
        }
    }

    /// PQNoise.
    pub(crate) fn post_quantum(self) -> Messages {
        match self {
            Self::NN => &[&[KemE], &[Ekem]],
            Self::NK => &[&[Skem, KemE], &[Ekem]],
            Self::NX => &[&[KemE], &[Ekem, KemS], &[Skem]],
            Self::KN => &[&[KemE], &[Ekem, Skem]],
            Self::KK => &[&[Skem, KemE], &[Ekem, Skem]],
            Self::KX => &[&[KemE], &[Ekem, Skem, KemS], &[Skem]],
            Self::XN => &[&[KemE], &[Ekem], &[KemS], &[Skem]],
            Self::XK => &[&[Skem, KemE], &[Ekem], &[KemS], &[Skem]],
            Self::XX => &[&[KemE], &[Ekem, KemS], &[Skem, KemS], &[Skem]],
            Self::IN => &[&[KemE, KemS], &[Ekem, Skem]],
            Self::IK => &[&[Skem, KemE, KemS], &[Ekem, Skem]],
            Self::IX => &[&[KemE, KemS], &[Ekem, Skem, KemS], &[Skem]],
        }
    }

    /// The union of the other two forms, message by message.
    ///
    /// X25519's tokens go first, except that `s` waits for the KEM's tokens that precede `sh`.
    /// So both halves of an identity are hidden by every key that would hide either.
    pub(crate) fn hybrid(self) -> Vec<Vec<Token>> {
        let union = |(number, kem): (usize, &&[Token])| {
            let dh = self.classical().get(number).copied().unwrap_or_default();
            let (dh_early, dh_late) = split_before(dh, S);
            let (kem_early, kem_late) = split_before(kem, KemS);
            [dh_early, kem_early, dh_late, kem_late].concat()
        };
        self.post_quantum().iter().enumerate().map(union).collect()
    }

    /// Whether that side's static key is in a pre-message.
    pub(crate) fn is_known(self, role: Role) -> bool {
        use Pattern::*;
        match role {
            Role::Initiator => matches!(self, KN | KK | KX),
            Role::Responder => matches!(self, NK | KK | XK | IK),
        }
    }

    pub(crate) fn has_static_key(self, role: Role) -> bool {
        use Pattern::*;
        match role {
            Role::Initiator => !matches!(self, NN | NK | NX),
            Role::Responder => !matches!(self, NN | KN | XN | IN),
        }
    }
}

impl Role {
    pub(crate) fn sender_of(message: usize) -> Self {
        if message.is_multiple_of(2) { Self::Initiator } else { Self::Responder }
    }

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Initiator => Self::Responder,
            Self::Responder => Self::Initiator,
        }
    }
}

fn split_before(tokens: &[Token], token: Token) -> (&[Token], &[Token]) {
    tokens.split_at(tokens.iter().position(|&other| other == token).unwrap_or(tokens.len()))
}
