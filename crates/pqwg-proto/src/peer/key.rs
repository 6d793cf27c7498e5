//! A peer's public key, which another can succeed while packets flow (rule 15).

use parking_lot::RwLock;

use crate::{Fingerprint, Protocol, PublicKey};

pub(crate) struct PeerKey {
    protocol: Protocol,
    /// No other lock is taken under this one.
    key: RwLock<PublicKey>,
}

impl PeerKey {
    pub(crate) fn new(key: &PublicKey) -> Self {
        Self { protocol: key.protocol(), key: key.clone().into() }
    }

    pub(crate) fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        self.key.read().fingerprint()
    }

    pub(crate) fn get(&self) -> PublicKey {
        self.key.read().clone()
    }

    /// It must be of the same protocol.
    pub(crate) fn set(&self, key: &PublicKey) {
        *self.key.write() = key.clone();
    }
}
