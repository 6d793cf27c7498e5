//! The table of suites.

use std::fmt;
use std::str::FromStr;

use pqwg_kem::{Kem, StaticKem};
#[cfg(not(pqwg_stand_ins))]
use {pqwg_kem as kem, pqwg_sign as sign};

#[cfg(pqwg_stand_ins)]
use crate::crypto::stand_ins::{schemes as kem, schemes as sign};
use crate::crypto::{DH_LEN, TAG_LEN};
use crate::keys::KeyError;
use crate::wire::Layout;

/// The algorithms of a post-quantum handshake. A public key belongs to one suite; nothing is negotiated.
#[derive(Clone, Copy)]
pub struct Suite(&'static Row);

/// The handshake that a peer's key calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    /// Standard WireGuard, which a quantum computer breaks.
    Classic,
    /// The pqwg handshake.
    PostQuantum(Suite),
}

/// What a suite's long-term keys are for.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum LongTerm {
    Kem(&'static dyn StaticKem),
    Signature(&'static dyn sign::Scheme),
}

struct Row {
    number: u8,
    name: &'static str,
    long_term: LongTerm,
    ephemeral_kem: &'static dyn Kem,
    x25519: bool,
    caveat: &'static str,
}

static DEFAULT: Row = Row {
    number: 4,
    name: "mlkem768-x25519",
    long_term: LongTerm::Kem(kem::ML_KEM_768),
    ephemeral_kem: kem::ML_KEM_768,
    x25519: true,
    caveat: "NIST level 3; holds if either ML-KEM or X25519 does",
};

static ROWS: &[&Row] = &[
    #[cfg(feature = "mceliece")]
    &Row {
        number: 1,
        name: "mceliece-dagger",
        long_term: LongTerm::Kem(kem::MCELIECE_460896F),
        ephemeral_kem: kem::DAGGER,
        x25519: false,
        caveat: "no NIST level claimed: attacks on McEliece are conjectured; Dagger is not standardised",
    },
    #[cfg(feature = "mceliece")]
    &Row {
        number: 2,
        name: "mceliece-dagger-x25519",
        long_term: LongTerm::Kem(kem::MCELIECE_460896F),
        ephemeral_kem: kem::DAGGER,
        x25519: true,
        caveat: "no NIST level claimed: attacks on McEliece are conjectured; Dagger is not standardised",
    },
    &Row {
        number: 3,
        name: "mlkem768",
        long_term: LongTerm::Kem(kem::ML_KEM_768),
        ephemeral_kem: kem::ML_KEM_768,
        x25519: false,
        caveat: "NIST level 3; rests on ML-KEM alone",
    },
    &DEFAULT,
    &Row {
        number: 5,
        name: "mlkem1024-x25519",
        long_term: LongTerm::Kem(kem::ML_KEM_1024),
        ephemeral_kem: kem::ML_KEM_1024,
        x25519: true,
        caveat: "NIST level 5; holds if either ML-KEM or X25519 does",
    },
    &Row {
        number: 6,
        name: "kyber512-tweaked",
        long_term: LongTerm::Kem(kem::KYBER_512),
        ephemeral_kem: kem::KYBER_512_TWEAKED,
        x25519: false,
        caveat: "NIST level 1; rests on Kyber alone, in forms that are not standardised",
    },
    #[cfg(feature = "signatures")]
    &Row {
        number: 7,
        name: "mldsa87-mlkem1024-x25519",
        long_term: LongTerm::Signature(sign::ML_DSA_87),
        ephemeral_kem: kem::ML_KEM_1024,
        x25519: true,
        caveat: "NIST level 5; signed, so not deniable; slow to connect on a lossy path",
    },
    #[cfg(feature = "experimental-mayo")]
    &Row {
        number: 240,
        name: "experimental-mayo2-kyber512",
        long_term: LongTerm::Signature(sign::MAYO_2),
        ephemeral_kem: kem::KYBER_512_TWEAKED,
        x25519: false,
        caveat: "an experiment, not for use: its MAYO-2 is older than the specification of 2026-08-31, \
                 which changed the parameters and stops a forgery; its keys may change",
    },
];

impl Suite {
    /// Every suite of this build, by number.
    pub fn available() -> impl Iterator<Item = Self> + Clone {
        ROWS.iter().map(|row| Self(row))
    }

    /// The number on the wire.
    #[doc(hidden)]
    pub fn number(self) -> u8 {
        self.0.number
    }

    /// The name that users type, and that starts a public key.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// What to know before choosing this suite.
    pub fn caveat(self) -> &'static str {
        self.0.caveat
    }

    /// The KEM or the signature scheme of the long-term keys.
    #[doc(hidden)]
    pub fn long_term(self) -> LongTerm {
        self.0.long_term
    }

    /// The KEM that gives forward secrecy.
    #[doc(hidden)]
    pub fn ephemeral_kem(self) -> &'static dyn Kem {
        self.0.ephemeral_kem
    }

    /// Whether X25519 runs beside the KEMs.
    #[doc(hidden)]
    pub fn has_x25519(self) -> bool {
        self.0.x25519
    }

    /// Bytes in a public key.
    pub fn public_key_len(self) -> usize {
        let own = match self.long_term() {
            LongTerm::Kem(kem) => kem.public_key_len(),
            LongTerm::Signature(scheme) => scheme.public_key_len(),
        };
        own + self.x25519_len()
    }

    /// The UDP payload size of each InitHello datagram.
    #[doc(hidden)]
    pub fn init_hello_sizes(self) -> Vec<usize> {
        Layout::init_hello(self).datagram_lens().collect()
    }

    /// The UDP payload size of each RespHello datagram.
    #[doc(hidden)]
    pub fn resp_hello_sizes(self) -> Vec<usize> {
        Layout::resp_hello(self).datagram_lens().collect()
    }

    pub(crate) fn from_number(number: u8) -> Option<Self> {
        Self::available().find(|suite| suite.number() == number)
    }

    /// Of `ct1` and of `ct3`, which a suite that signs lacks.
    pub(crate) fn static_ciphertext_len(self) -> usize {
        if let LongTerm::Kem(kem) = self.long_term() { kem.ciphertext_len() } else { 0 }
    }

    /// Of `sig_i` and of `sig_r`, in a suite that signs.
    pub(crate) fn sealed_signature_len(self) -> Option<usize> {
        let LongTerm::Signature(scheme) = self.long_term() else { return None };
        Some(scheme.signature_len() + TAG_LEN)
    }

    /// How many responses an initiation may try in all. Each try can tell a forger something
    /// about an IND-CPA key, unless a static KEM's secret hides the result from them.
    /// Of the ephemeral KEMs beside a signature, only ML-KEM is more than that.
    pub(crate) fn response_limit(self) -> usize {
        match self.long_term() {
            LongTerm::Signature(_) if self.ephemeral_kem().name() != kem::ML_KEM_1024.name() => 8,
            _ => usize::MAX,
        }
    }

    pub(crate) fn x25519_len(self) -> usize {
        if self.has_x25519() { DH_LEN } else { 0 }
    }
}

impl Default for Suite {
    fn default() -> Self {
        Self(&DEFAULT)
    }
}

impl FromStr for Suite {
    type Err = KeyError;

    fn from_str(name: &str) -> Result<Self, KeyError> {
        Self::available()
            .find(|suite| suite.name().eq_ignore_ascii_case(name))
            .ok_or(KeyError::UnknownSuite)
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl PartialEq for Suite {
    fn eq(&self, other: &Self) -> bool {
        self.number() == other.number()
    }
}

impl Eq for Suite {}

impl PartialOrd for Suite {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Suite {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.number().cmp(&other.number())
    }
}

impl Protocol {
    /// The suite's name, or `classic`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::PostQuantum(suite) => suite.name(),
        }
    }

    /// Whether the handshake withstands a quantum computer.
    pub fn is_post_quantum(self) -> bool {
        self != Self::Classic
    }
}

impl FromStr for Protocol {
    type Err = KeyError;

    fn from_str(name: &str) -> Result<Self, KeyError> {
        if name == Self::Classic.name() {
            Ok(Self::Classic)
        } else {
            name.parse().map(Self::PostQuantum)
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_those_of_the_specification() {
        for suite in Suite::available() {
            let (key, init, resp): (usize, &[usize], &[usize]) = match suite.number() {
                1 => (524_160, &[1168], &[1176]),
                2 => (524_192, &[1200], &[1208]),
                3 => (1184, &[1232, 1196], &[1232, 1048]),
                4 => (1216, &[1232, 1228], &[1232, 1080]),
                5 => (1600, &[1232, 1232, 900], &[1232, 1232, 852]),
                6 => (800, &[1232, 492], &[1232, 248]),
                7 => (
                    2624,
                    &[1232, 1232, 1232, 1232, 1232, 399],
                    &[1232, 1232, 1232, 1232, 1232, 347],
                ),
                240 => (4368, &[1148], &[884]),
                other => panic!("suite {other} has no expected sizes"),
            };
            assert_eq!(suite.public_key_len(), key, "{suite}");
            assert_eq!(suite.init_hello_sizes(), init, "{suite}");
            assert_eq!(suite.resp_hello_sizes(), resp, "{suite}");
        }
    }
}
