//! Our own key pair in one protocol.

use pqwg_kem::DecapsulationKey;
use pqwg_sign::SigningKey;

use super::{ClassicPrivateKey, Fingerprint, PrivateKey, PublicKey};
use crate::crypto::{DhSecret, Expander, Refused, Secret};
use crate::{LongTerm, Suite};

pub(crate) struct Identity {
    pub(crate) public: PublicKey,
    kem: Option<Box<dyn DecapsulationKey>>,
    signer: Option<Box<dyn SigningKey>>,
    x25519: Option<DhSecret>,
    sigma: Secret,
}

impl Identity {
    pub(crate) fn derive(seed: &PrivateKey, suite: Suite) -> Result<Self, Refused> {
        let parts = Expander::new(b"pqwg v1 key", &[seed.as_bytes()]);
        let name = suite.name().as_bytes();

        // A shorter HKDF output is a prefix of a longer one.
        let seed = |label: &[u8]| parts.expand::<64>(&[name, label]);
        let (public, kem, signer) = match suite.long_term() {
            LongTerm::Kem(kem) => {
                let seed = seed(b" kem");
                let (public, secret) = kem.generate(seed.get(..kem.seed_len()).ok_or(Refused)?)?;
                (public, Some(secret), None)
            }
            LongTerm::Signature(scheme) => {
                let seed = seed(b" signature");
                let (public, secret) =
                    scheme.generate(seed.get(..scheme.seed_len()).ok_or(Refused)?)?;
                (public, None, Some(secret))
            }
        };

        let x25519 = suite
            .has_x25519()
            .then(|| DhSecret::new(&parts.expand(&[name, b" x25519"])))
            .transpose()?;
        let x25519_public = x25519.as_ref().map_or(&[][..], |secret| secret.public());
        Ok(Self {
            public: PublicKey::post_quantum(suite, &public, x25519_public)?,
            kem,
            signer,
            x25519,
            sigma: parts.expand(&[name, b" sigma"]),
        })
    }

    pub(crate) fn classic(key: &ClassicPrivateKey) -> Result<Self, Refused> {
        let x25519 = DhSecret::new(key.as_bytes())?;
        Ok(Self {
            public: PublicKey::classic(*x25519.public()),
            kem: None,
            signer: None,
            x25519: Some(x25519),
            sigma: Expander::new(b"pqwg v1 key", &[key.as_bytes()]).expand(&[b"classic sigma"]),
        })
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        self.public.fingerprint()
    }

    /// A post-quantum identity has this or a [`Self::signer`], never both.
    pub(crate) fn kem(&self) -> Option<&dyn DecapsulationKey> {
        self.kem.as_deref()
    }

    pub(crate) fn signer(&self) -> Option<&dyn SigningKey> {
        self.signer.as_deref()
    }

    #[cfg(all(test, feature = "signatures"))]
    pub(crate) fn with_signer_of(self, other: Self) -> Self {
        Self { signer: other.signer, ..self }
    }

    pub(crate) fn x25519(&self) -> Result<&DhSecret, Refused> {
        self.x25519.as_ref().ok_or(Refused)
    }

    /// The source of one message's ephemeral secrets: unguessable even if `r` is not.
    pub(crate) fn coins(&self, r: &[u8; 32], other: Fingerprint, context: &[u8]) -> Expander {
        Expander::new(&self.sigma, &[r, other.as_bytes(), context])
    }
}
