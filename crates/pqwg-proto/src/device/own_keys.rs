//! Our own long-term keys, and what a change to them revokes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Device;
use crate::keys::Identity;
use crate::wire::Mac1Key;
use crate::{ClassicPrivateKey, Fingerprint, Now, PrivateKey, Protocol, PublicKey, Suite};

#[derive(Default)]
pub(super) struct OwnKeys {
    classic: Option<Arc<Identity>>,
    /// The private key, and during a rotation the previous one.
    seeds: Vec<Seed>,
}

struct Seed {
    key: PrivateKey,
    /// Suites are derived only when needed, so that McEliece costs nothing and accepts nothing unless used.
    identities: BTreeMap<Protocol, Arc<Identity>>,
}

impl OwnKeys {
    /// Our identity in a protocol, and then the previous one.
    pub(super) fn of(&self, protocol: Protocol) -> impl Iterator<Item = &Arc<Identity>> {
        let classic = self.classic.iter().filter(move |_| protocol == Protocol::Classic);
        classic.chain(self.seeds.iter().filter_map(move |seed| seed.identities.get(&protocol)))
    }

    pub(super) fn get(&self, protocol: Protocol, own: Fingerprint) -> Option<&Arc<Identity>> {
        self.of(protocol).find(|identity| identity.fingerprint() == own)
    }

    /// The classical identity, and those of the first `seeds` post-quantum keys.
    fn identities(&self, seeds: usize) -> impl Iterator<Item = &Arc<Identity>> {
        let post_quantum = self.seeds.iter().take(seeds).flat_map(|seed| seed.identities.values());
        self.classic.iter().chain(post_quantum)
    }
}

impl Device {
    /// Sets the post-quantum identity. A change erases all sessions with post-quantum peers.
    pub fn set_private_key(&mut self, now: Now, key: Option<&PrivateKey>) {
        self.set_private_keys(now, key, None);
    }

    /// Sets the post-quantum identity, and a previous one that still answers.
    /// Sessions and handshakes go on if the key that made them is one of the two.
    pub fn set_private_keys(
        &mut self,
        now: Now,
        key: Option<&PrivateKey>,
        previous: Option<&PrivateKey>,
    ) {
        let previous = previous.filter(|&previous| key.is_some_and(|key| key != previous));
        let keys = key.into_iter().chain(previous);
        if self.own.seeds.iter().map(|seed| &seed.key).eq(keys.clone()) {
            return;
        }
        let mut old = std::mem::take(&mut self.own.seeds);
        for key in keys {
            self.entropy.add_secret(key.as_bytes());
            let kept = old.iter_mut().find(|seed| seed.key == *key);
            let identities = kept.map(|seed| std::mem::take(&mut seed.identities));
            let seed = Seed { key: key.clone(), identities: identities.unwrap_or_default() };
            self.own.seeds.push(seed);
        }
        self.derive_identity(Protocol::PostQuantum(Suite::default()));
        self.change_identity(now, Protocol::is_post_quantum);
    }

    /// Sets the classical identity, without which classical handshakes are ignored.
    /// A change erases all sessions with classical peers.
    pub fn set_classic_private_key(&mut self, now: Now, key: Option<&ClassicPrivateKey>) {
        let identity = key.and_then(|key| Identity::classic(key).ok()).map(Arc::new);
        let fingerprint = |it: &Option<Arc<Identity>>| it.as_ref().map(|it| it.fingerprint());
        if fingerprint(&identity) == fingerprint(&self.own.classic) {
            return;
        }
        key.inspect(|key| self.entropy.add_secret(key.as_bytes()));
        self.own.classic = identity;
        self.change_identity(now, |protocol| protocol == Protocol::Classic);
    }

    /// Our public key in the default suite, in each suite that a peer has used, and the classical one.
    pub fn public_keys(&self) -> impl Iterator<Item = &PublicKey> {
        self.own.identities(1).map(|identity| &identity.public)
    }

    /// The same for the previous private key.
    #[doc(hidden)]
    pub fn previous_public_keys(&self) -> impl Iterator<Item = &PublicKey> {
        let identities = self.own.seeds.iter().skip(1).flat_map(|seed| seed.identities.values());
        identities.map(|identity| &identity.public)
    }

    pub(super) fn derive_identity(&mut self, protocol: Protocol) {
        let Protocol::PostQuantum(suite) = protocol else { return };
        let mut is_new = false;
        for seed in &mut self.own.seeds {
            if !seed.identities.contains_key(&protocol)
                && let Ok(identity) = Identity::derive(&seed.key, suite)
            {
                seed.identities.insert(protocol, Arc::new(identity));
                is_new = true;
            }
        }
        if is_new {
            self.publish_mac1_keys();
        }
    }

    fn publish_mac1_keys(&self) {
        let keys = self.own.identities(usize::MAX).map(|identity| {
            let own = identity.fingerprint();
            (identity.public.protocol(), own, Mac1Key::new(own))
        });
        *self.shared().mac1_keys.write() = keys.collect();
    }

    fn change_identity(&mut self, now: Now, concerns: impl Fn(Protocol) -> bool) {
        self.publish_mac1_keys();
        let concerned: Vec<_> = self
            .peers
            .values()
            .map(|state| state.peer.clone())
            .filter(|peer| concerns(peer.key.protocol()))
            .collect();
        for peer in concerned {
            self.derive_identity(peer.key.protocol());
            self.follow_keys(peer.id);
            self.run_timers(now, peer.id);
        }
    }
}
