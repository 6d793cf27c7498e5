//! The running state of a handshake, and the operations that docs/protocol.md defines on it.

use crate::crypto::{self, Cipher, Expander, Refused, Secret, TAG_LEN};
use crate::{Fingerprint, Suite};

#[derive(Clone)]
pub(super) struct Transcript {
    ck: Secret,
    h: [u8; 32],
    /// The nonce is always zero, so sealing or opening uses `k` up.
    k: Option<MessageKey>,
}

#[derive(Clone)]
enum MessageKey {
    Known(Secret),
    /// The output that follows `ck`. Most are replaced unused, so it is computed only when needed.
    AfterCk(Expander),
}

impl Transcript {
    /// `ck = H(name)`, `h = H(ck ‖ prologue)`.
    pub(super) fn new(name: &[&[u8]], prologue: &[u8]) -> Self {
        let ck = crypto::hash(name);
        Self { h: crypto::hash(&[&ck, prologue]), ck: Secret::new(ck), k: None }
    }

    /// `ck = H("pqwg v1 " ‖ suite name)`, `h = H(ck ‖ id_r)`.
    pub(super) fn post_quantum(suite: Suite, id_r: Fingerprint) -> Self {
        Self::new(&[b"pqwg v1 ", suite.name().as_bytes()], id_r.as_bytes())
    }

    pub(super) fn h(&self) -> &[u8; 32] {
        &self.h
    }

    /// `ck, k = KDF2(ck, secret)`.
    pub(super) fn mix(&mut self, secret: &[u8]) {
        let kdf = Expander::new(&self.ck, &[secret]);
        self.ck = kdf.block(&[], &[], 1);
        self.k = Some(MessageKey::AfterCk(kdf));
    }

    /// `h = H(h ‖ data)`.
    pub(super) fn hash(&mut self, data: &[u8]) {
        self.h = crypto::hash(&[&self.h, data]);
    }

    /// `absorb(index ‖ data)`.
    pub(super) fn absorb(&mut self, index: u32, data: &[u8]) {
        let h = crypto::hash(&[&self.h, &index.to_le_bytes(), data]);
        self.h = h;
        self.mix(&h);
    }

    /// `absorb("expired")`, which turns a RespHello into the refusal of rule 13.
    pub(super) fn absorb_refusal(&mut self) {
        self.hash(b"expired");
        let h = self.h;
        self.mix(&h);
    }

    /// `ck, τ, k = KDF3(ck, psk)`, `h = H(h ‖ τ)`.
    pub(super) fn mix_and_hash(&mut self, psk: &[u8; 32]) {
        let [ck, tau, k] = crypto::kdf3(&self.ck, psk);
        (self.ck, self.k) = (ck, Some(MessageKey::Known(k)));
        self.hash(&*tau);
    }

    /// Appends `seal(plain)` to `body`.
    pub(super) fn seal(&mut self, plain: &[u8], body: &mut Vec<u8>) -> Result<(), Refused> {
        let start = body.len();
        body.extend(plain);
        let tag = self.take_k()?.seal(0, &self.h, &mut body[start..])?;
        body.extend(tag);
        self.hash(&body[start..]);
        #[cfg(test)]
        super::vectors::record_seal(&self.ck, &self.h);
        Ok(())
    }

    /// The inverse of [`Self::seal`], for a plaintext that is a `Vec` or an array of the right length.
    pub(super) fn open<Plain: TryFrom<Vec<u8>>>(
        &mut self,
        sealed: &[u8],
    ) -> Result<Plain, Refused> {
        let mut plain = sealed.to_vec();
        self.take_k()?.open(0, &self.h, &mut plain)?;
        self.hash(sealed);
        plain.truncate(sealed.len() - TAG_LEN);
        plain.try_into().map_err(|_| Refused)
    }

    /// What a suite that signs has `role` sign: `"pqwg v1 " ‖ role ‖ id_i ‖ id_r ‖ h`.
    pub(super) fn to_be_signed(&self, role: &str, id_i: Fingerprint, id_r: Fingerprint) -> Vec<u8> {
        [b"pqwg v1 ", role.as_bytes(), id_i.as_bytes(), id_r.as_bytes(), &self.h].concat()
    }

    /// The initiator's sending key, the responder's, and `xk`.
    pub(super) fn split(self) -> [Secret; 3] {
        crypto::kdf3(&self.ck, &[])
    }

    fn take_k(&mut self) -> Result<Cipher, Refused> {
        // Used where it lies: moving it out would leave an unwiped copy behind.
        let cipher = match self.k.as_ref().ok_or(Refused)? {
            MessageKey::Known(k) => Cipher::new(k),
            MessageKey::AfterCk(kdf) => Cipher::new(&kdf.block(&*self.ck, &[], 2)),
        };
        self.k = None;
        cipher
    }
}
