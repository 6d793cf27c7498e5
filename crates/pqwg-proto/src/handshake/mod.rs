//! The two handshakes, as pure functions behind one set of states.
//!
//! ```text
//! initiator:  Initiator::start ─────────────────────────────▶ Initiator::finish ─▶ Completion
//! responder:         Claim::read ─▶ Claim::verify ─▶ Hello::answer ─▶ Answer
//! ```
//!
//! Which handshake runs follows from a key that was configured, never from a datagram.

mod body;
mod classic;
mod initiator;
mod responder;
#[cfg(test)]
#[cfg(feature = "signatures")]
mod tests;
mod transcript;
#[cfg(test)]
mod vectors;

use std::sync::{Arc, OnceLock};

use pqwg_kem::DecapsulationKey;
use zeroize::Zeroizing;

use self::transcript::Transcript;

use crate::crypto::{DhSecret, Expander, Refused, Secret};
use crate::keys::Identity;
use crate::time::Timestamp;
use crate::wire::Index;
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

/// Why a response gave no session.
#[derive(Debug)]
pub(crate) enum Unfinished {
    Invalid,
    /// Rule 13: it is the peer's own word that our key has expired there.
    Expired,
}

impl<Cause: Into<Refused>> From<Cause> for Unfinished {
    fn from(_: Cause) -> Self {
        Self::Invalid
    }
}

pub(crate) struct Completion {
    /// The body of InitConf, which classical WireGuard lacks.
    pub(crate) conf: Option<Zeroizing<Vec<u8>>>,
    /// Boxed so that moves leave no copy behind.
    pub(crate) keys: Box<TransportKeys>,
}

/// The keys of one session, from one side's point of view.
pub(crate) struct TransportKeys {
    pub(crate) send: Secret,
    pub(crate) receive: Secret,
    /// Classical WireGuard has none.
    pub(crate) xk: Option<ThirdKey>,
}

/// The protocol's `xk`, from which all of a session's further keys come.
#[derive(Clone)]
pub(crate) struct ThirdKey(Secret);

impl ThirdKey {
    #[cfg(all(test, feature = "asm", target_os = "linux"))]
    pub(crate) fn new(xk: Secret) -> Self {
        Self(xk)
    }

    /// `derive(label, LEN)`.
    pub(crate) fn derive<const LEN: usize>(&self, label: &str) -> Zeroizing<[u8; LEN]> {
        Expander::new(b"pqwg v1 session", &[&*self.0]).expand(&[label.as_bytes()])
    }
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

    pub(crate) fn own(&self) -> Fingerprint {
        self.local.fingerprint()
    }

    pub(crate) fn theirs(&self) -> Fingerprint {
        self.remote.fingerprint()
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
            Protocol::Classic => classic::start(pairing, timestamp, r),
            Protocol::PostQuantum(suite) => initiator::start(suite, pairing, index, timestamp, r),
        }
    }

    /// Tries a response. If that fails, another may be tried.
    pub(crate) fn finish(
        &self,
        pairing: &Pairing,
        sid_r: Index,
        body: &[u8],
    ) -> Result<Completion, Unfinished> {
        match pairing.remote.protocol() {
            Protocol::Classic => Ok(classic::finish(self, pairing, body)?),
            Protocol::PostQuantum(suite) => initiator::finish(suite, self, pairing, sid_r, body),
        }
    }
}

impl Claim {
    pub(crate) fn read(local: &Identity, sid_i: Index, body: Vec<u8>) -> Result<Self, Refused> {
        match local.public.protocol() {
            Protocol::Classic => classic::identify(local, body),
            Protocol::PostQuantum(suite) => responder::identify(suite, local, sid_i, body),
        }
    }

    pub(crate) fn verify(&self, pairing: &Pairing) -> Result<Hello<'_>, Refused> {
        match pairing.remote.protocol() {
            Protocol::Classic => classic::verify(self, pairing),
            Protocol::PostQuantum(suite) => responder::verify(suite, self, pairing),
        }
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
            Protocol::Classic => classic::answer(self, pairing, r),
            Protocol::PostQuantum(suite) => {
                responder::complete(responder::respond(suite, self, pairing, index, r, false)?)
            }
        }
    }

    /// Rule 13: the body of a response that says "expired". Classical WireGuard has none.
    pub(crate) fn refuse(
        self,
        pairing: &Pairing,
        index: Index,
        r: &[u8; 32],
    ) -> Result<Vec<u8>, Refused> {
        let Protocol::PostQuantum(suite) = pairing.remote.protocol() else { return Err(Refused) };
        Ok(responder::respond(suite, self, pairing, index, r, true)?.1)
    }
}
