//! Randomness that survives a stuck generator.

use zeroize::Zeroizing;

use crate::Now;
use crate::crypto::{self, Secret};

pub(crate) struct Entropy {
    system: Box<dyn FnMut() -> [u8; 32] + Send>,
    counter: u64,
    local_secret: Secret,
}

impl Entropy {
    pub(crate) fn new(system: Box<dyn FnMut() -> [u8; 32] + Send>) -> Self {
        Self { system, counter: 0, local_secret: Secret::default() }
    }

    /// Folds a private key into the secret behind [`Self::keyed`].
    pub(crate) fn add_secret(&mut self, key: &[u8; 32]) {
        *self.local_secret = crypto::hash(&[b"pqwg v1 local", &*self.local_secret, key]);
    }

    /// The protocol's `r`: unique unless the generator, both clocks and the counter all repeat.
    pub(crate) fn fresh(&mut self, now: Now) -> Secret {
        self.counter += 1;
        let system = Zeroizing::new((self.system)());
        let [unix, monotonic] = [now.unix, now.monotonic].map(|time| time.as_nanos().to_le_bytes());
        Secret::new(crypto::hash(&[&*system, &unix, &monotonic, &self.counter.to_le_bytes()]))
    }

    /// Bytes that strangers cannot predict even if they can predict `r`.
    pub(crate) fn keyed<const LEN: usize>(&mut self, now: Now) -> [u8; LEN] {
        const { assert!(LEN <= 32) };
        let r = self.fresh(now);
        let bytes = Secret::new(crypto::hash(&[&*self.local_secret, &*r]));
        std::array::from_fn(|i| bytes[i])
    }

    pub(crate) fn number(&mut self, now: Now) -> u32 {
        u32::from_le_bytes(self.keyed(now))
    }
}
