//! Tells our own public keys from those of peers.

use std::collections::BTreeMap;

use pqwg_proto::{Fingerprint, Protocol, Suite};

use crate::InterfaceSetup;

/// Our fingerprints in each protocol that has come up. They are kept, since some are slow to derive.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnKeys(BTreeMap<Protocol, Vec<Fingerprint>>);

impl OwnKeys {
    pub(crate) fn new(keys: &InterfaceSetup, protocols: impl Iterator<Item = Protocol>) -> Self {
        Self::default().with(keys, protocols)
    }

    /// These, which are of `old`, under the keys of `new` and in further protocols.
    pub(super) fn after(
        &self,
        [old, new]: [&InterfaceSetup; 2],
        protocols: impl Iterator<Item = Protocol>,
    ) -> Self {
        let are_same = old.private_key == new.private_key
            && old.previous_private_key == new.previous_private_key
            && old.classic_private_key == new.classic_private_key;
        let kept = if are_same { self.clone() } else { Self::default() };
        kept.with(new, protocols.chain(self.0.keys().copied()))
    }

    fn with(mut self, keys: &InterfaceSetup, protocols: impl Iterator<Item = Protocol>) -> Self {
        let seeds = || keys.private_key.iter().chain(&keys.previous_private_key);
        for protocol in
            protocols.chain([Protocol::Classic, Protocol::PostQuantum(Suite::default())])
        {
            self.0.entry(protocol).or_insert_with(|| {
                let public: Vec<_> = match protocol {
                    Protocol::PostQuantum(suite) => {
                        seeds().map(|it| it.public_key(suite)).collect()
                    }
                    Protocol::Classic => {
                        keys.classic_private_key.iter().map(|it| it.public_key()).collect()
                    }
                };
                public.iter().flatten().map(|key| key.fingerprint()).collect()
            });
        }
        self
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Fingerprint> {
        self.0.values().flatten().copied()
    }

    pub(crate) fn contains(&self, peer: Fingerprint) -> bool {
        self.iter().any(|own| own == peer)
    }
}
