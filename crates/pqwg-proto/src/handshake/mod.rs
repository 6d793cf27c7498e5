//! The two handshakes, as pure functions behind one set of states.
//!
//! ```text
//! initiator:  Initiator::start ─────────────────────────────▶ Initiator::finish ─▶ Completion
//! responder:         Claim::read ─▶ Claim::verify ─▶ Hello::answer ─▶ Answer
//! ```
//!
//! Which handshake runs follows from a key that was configured, never from a datagram.

mod classic;
mod post_quantum;
mod transcript;
#[cfg(test)]
mod vectors;

use std::sync::{Arc, OnceLock};

use pqwg_kem::DecapsulationKey;
use zeroize::Zeroizing;

pub(crate) use transcript::TransportKeys;
use transcript::{MessageKey, Transcript};

use crate::crypto::{DH_LEN, DhSecret, Refused, Secret};
use crate::keys::Identity;
use crate::time::Timestamp;
use crate::wire::{Index, SEALED_TIMESTAMP_LEN};
use crate::{Fingerprint, PresharedKey, Protocol, PublicKey};

/// Every long-term key between us and one peer. A change to any makes a new `Pairing`,
/// so work that was started under the old one can be told apart and discarded.
pub(crate) struct Pairing {
    local: Arc<Identity>,
    remote: PublicKey,
    psk: OnceLock<Secret>,
    static_dh: OnceLock<Result<Secret, Refused>>,
}

/// An initiation that awaits its response.
pub(crate) struct Initiator {
    transcript: Transcript,
    ephemeral_kem: Option<Box<dyn DecapsulationKey>>,
    ephemeral_dh: Option<DhSecret>,
}

/// A hello that was meant for us and says whom it is from. Anyone can make one.
pub(crate) struct Claim {
    transcript: Transcript,
    pub(crate) peer: Fingerprint,
    body: Vec<u8>,
}

/// A hello that was made with this pairing's psk.
pub(crate) struct Hello<'a> {
    transcript: Transcript,
    pub(crate) timestamp: Timestamp,
    body: &'a [u8],
}

/// The responder's message, and what the initiator's confirmation will unlock.
pub(crate) struct Answer {
    pub(crate) body: Vec<u8>,
    pub(crate) completion: Completion,
}

pub(crate) struct Completion {
    /// The body of InitConf, which classical WireGuard lacks.
    pub(crate) conf: Option<Zeroizing<Vec<u8>>>,
    /// Boxed so that moves leave no copy behind.
    pub(crate) keys: Box<TransportKeys>,
}

impl Pairing {
    /// `None` if the keys are of different protocols, or the same key.
    pub(crate) fn new(
        local: Arc<Identity>,
        remote: PublicKey,
        psk: Option<&PresharedKey>,
    ) -> Option<Self> {
        if local.public.protocol() != remote.protocol() || local.public == remote {
            return None;
        }
        let psk = psk
            .filter(|psk| !psk.is_zero())
            .map_or_else(OnceLock::new, |psk| Secret::new(*psk.as_bytes()).into());
        Some(Self { local, remote, psk, static_dh: OnceLock::new() })
    }

    pub(crate) fn local(&self) -> &Arc<Identity> {
        &self.local
    }

    fn psk(&self) -> &[u8; 32] {
        self.psk.get_or_init(|| match self.remote.protocol() {
            Protocol::Classic => Secret::default(),
            Protocol::PostQuantum(_) => self.local.public.default_psk(&self.remote),
        })
    }

    /// `DH(s_i, S_r)`.
    fn static_dh(&self) -> Result<&[u8; 32], Refused> {
        let shared =
            self.static_dh.get_or_init(|| self.local.x25519()?.agree(self.remote.x25519()?));
        shared.as_deref().map_err(|_| Refused)
    }
}

impl Initiator {
    /// Makes the hello's body. `r` is fresh for each message.
    pub(crate) fn start(
        pairing: &Pairing,
        index: Index,
        timestamp: Timestamp,
        r: &[u8; 32],
    ) -> Result<(Self, Vec<u8>), Refused> {
        match pairing.remote.protocol() {
            Protocol::Classic => classic::initiate(pairing, timestamp, r),
            Protocol::PostQuantum(suite) => {
                post_quantum::initiate(suite, pairing, index, timestamp, r)
            }
        }
    }

    /// Tries a response on a copy of the state, so that a forgery spoils nothing.
    pub(crate) fn finish(
        &self,
        pairing: &Pairing,
        responder: Index,
        body: &[u8],
    ) -> Result<Completion, Refused> {
        match pairing.remote.protocol() {
            Protocol::Classic => classic::finish(self, pairing, body),
            Protocol::PostQuantum(suite) => {
                post_quantum::finish(suite, self, pairing, responder, body)
            }
        }
    }
}

impl Claim {
    pub(crate) fn read(local: &Identity, initiator: Index, body: Vec<u8>) -> Result<Self, Refused> {
        let (transcript, peer) = match local.public.protocol() {
            Protocol::Classic => classic::identify(local, &body),
            Protocol::PostQuantum(suite) => post_quantum::identify(suite, local, initiator, &body),
        }?;
        Ok(Self { transcript, peer: Fingerprint::from_bytes(peer), body })
    }

    pub(crate) fn verify(&self, pairing: &Pairing) -> Result<Hello<'_>, Refused> {
        let (mut transcript, body) = (self.transcript.clone(), &self.body[..]);
        let k = match pairing.remote.protocol() {
            Protocol::Classic => transcript.mix_for_key(pairing.static_dh()?),
            Protocol::PostQuantum(suite) => {
                let ids = [pairing.remote.fingerprint(), pairing.local.fingerprint()];
                post_quantum::bind_long_term_keys(suite, &mut transcript, ids, pairing)?
            }
        };
        let sealed = body.last_chunk::<SEALED_TIMESTAMP_LEN>().ok_or(Refused)?;
        let timestamp = Timestamp(transcript.open(k, sealed)?);
        Ok(Hello { transcript, timestamp, body })
    }
}

impl Hello<'_> {
    pub(crate) fn answer(
        self,
        pairing: &Pairing,
        index: Index,
        r: &[u8; 32],
    ) -> Result<Answer, Refused> {
        match pairing.remote.protocol() {
            Protocol::Classic => classic::respond(self, pairing, r),
            Protocol::PostQuantum(suite) => post_quantum::respond(suite, self, pairing, index, r),
        }
    }
}

/// Takes the fields of a body from front to back.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], Refused> {
        self.0.split_off(..len).ok_or(Refused)
    }

    fn point(&mut self) -> Result<&'a [u8; DH_LEN], Refused> {
        self.take(DH_LEN)?.try_into().map_err(|_| Refused)
    }
}
