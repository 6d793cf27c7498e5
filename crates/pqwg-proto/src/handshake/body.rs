//! The fields in the bodies of InitHello and RespHello.

use pqwg_kem::{EncapsulationKey, SharedSecret};

use crate::Suite;
use crate::crypto::{DH_LEN, DhSecret, Expander, Refused};
use crate::wire::{SEALED_ID_LEN, SEALED_TIMESTAMP_LEN};

/// `[X_i] ‖ epk ‖ ct1 ‖ ltk ‖ time ‖ sig_i`, where either `ct1` or `sig_i` is empty
pub(super) struct InitHello<'a> {
    /// All before `ltk`.
    pub(super) absorbed: &'a [u8],
    pub(super) x_i: Option<&'a [u8; DH_LEN]>,
    pub(super) epk: &'a [u8],
    pub(super) ct1: &'a [u8],
    pub(super) ltk: &'a [u8],
    pub(super) time: &'a [u8],
    pub(super) sig_i: &'a [u8],
}

/// `[X_r] ‖ ct2 ‖ ct3 ‖ zero`, or in a suite that signs `[X_r] ‖ ct2 ‖ sig_r`
pub(super) struct RespHello<'a> {
    /// All before the last field.
    pub(super) absorbed: &'a [u8],
    pub(super) x_r: Option<&'a [u8; DH_LEN]>,
    pub(super) ct2: &'a [u8],
    pub(super) ct3: &'a [u8],
    pub(super) zero_or_sig_r: &'a [u8],
}

/// Takes the fields of a body from front to back.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> InitHello<'a> {
    pub(super) fn split(suite: Suite, body: &'a [u8]) -> Result<Self, Refused> {
        let mut fields = Fields(body);
        let x_i = suite.has_x25519().then(|| fields.point()).transpose()?;
        let epk = fields.take(suite.ephemeral_kem().public_key_len())?;
        let ct1 = fields.take(suite.static_ciphertext_len())?;
        let absorbed = &body[..body.len() - fields.0.len()];
        let ltk = fields.take(SEALED_ID_LEN)?;
        let time = fields.take(SEALED_TIMESTAMP_LEN)?;
        Ok(Self { absorbed, x_i, epk, ct1, ltk, time, sig_i: fields.0 })
    }
}

impl<'a> RespHello<'a> {
    pub(super) fn split(suite: Suite, body: &'a [u8]) -> Result<Self, Refused> {
        let mut fields = Fields(body);
        let x_r = suite.has_x25519().then(|| fields.point()).transpose()?;
        let ct2 = fields.take(suite.ephemeral_kem().ciphertext_len())?;
        let ct3 = fields.take(suite.static_ciphertext_len())?;
        let absorbed = &body[..body.len() - fields.0.len()];
        Ok(Self { absorbed, x_r, ct2, ct3, zero_or_sig_r: fields.0 })
    }
}

impl<'a> Fields<'a> {
    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8], Refused> {
        self.0.split_off(..len).ok_or(Refused)
    }

    pub(super) fn point(&mut self) -> Result<&'a [u8; DH_LEN], Refused> {
        self.take(DH_LEN)?.try_into().map_err(|_| Refused)
    }
}

/// In a suite with X25519, makes the ephemeral secret and appends its public key.
pub(super) fn push_x25519(
    body: &mut Vec<u8>,
    suite: Suite,
    coins: &Expander,
) -> Result<Option<DhSecret>, Refused> {
    let secret =
        suite.has_x25519().then(|| DhSecret::new(&coins.expand(&[b"x25519"]))).transpose()?;
    body.extend(secret.iter().flat_map(DhSecret::public));
    Ok(secret)
}

/// `Encaps(key, coins)`: appends the ciphertext and returns its secret.
pub(super) fn push_ciphertext(
    body: &mut Vec<u8>,
    len: usize,
    key: &dyn EncapsulationKey,
    coins: &[u8; 32],
) -> Result<SharedSecret, Refused> {
    let start = body.len();
    body.resize(start + len, 0);
    Ok(key.encapsulate(coins, &mut body[start..])?)
}
