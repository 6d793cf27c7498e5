//! What a joiner and the server's keeper say to each other, and the worker between them cannot forge.

use zeroize::Zeroizing;

use super::messages::{Attempt, take};
use super::{Invitation, InvitationName, InvitationSecret};
use crate::crypto::{self, Expander, TAG_LEN, Tag};
use crate::{Fingerprint, NetworkSigner, PresharedKey, Protocol, PublicKey, Suite};

const MAX_INTERFACE_NAME: usize = 64;

/// Random bytes that a keeper draws when it starts. No claim from before holds under them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Challenge(pub [u8; 16]);

/// A joiner's request to have its key admitted. Nothing in it has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub(super) name: InvitationName,
    pub(super) attempt: Attempt,
    pub(super) body: Vec<u8>,
}

/// A keeper's decision on a [`Claim`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub(super) name: InvitationName,
    pub(super) attempt: Attempt,
    pub(super) welcome: Result<Vec<u8>, Refusal>,
}

/// Why a server has not admitted a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Refusal {
    #[error(
        "the invitation has been used by another machine; ask for a new one, and say so if that \
         was not you"
    )]
    Used = 1,
    #[error("the server cannot take this machine's key; its log says why")]
    Key = 2,
    #[error(
        "the server could not add this machine; its log says why; run this again once that is mended"
    )]
    Failure = 3,
}

/// What a joiner has learned, and the network key has vouched for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Welcome {
    /// The server's public key.
    pub server_key: PublicKey,
    /// The name of the server's interface.
    pub server_name: String,
    /// The preshared key between the two.
    pub psk: PresharedKey,
}

impl InvitationSecret {
    /// What datagrams know the invitation by.
    pub fn name(&self) -> InvitationName {
        InvitationName(*self.part(&[b"name"]))
    }

    /// The preshared key of the peer that joins with this key.
    pub fn psk(&self, joiner: Fingerprint) -> PresharedKey {
        PresharedKey::from_bytes(*self.part(&[b"psk", joiner.as_bytes()]))
    }

    pub(super) fn part<const LEN: usize>(&self, label: &[&[u8]]) -> Zeroizing<[u8; LEN]> {
        Expander::new(b"pqwg v1 joining", &[self.as_bytes()]).expand(label)
    }

    fn vouch(&self, challenge: Challenge, attempt: &Attempt, key: &[u8]) -> Tag {
        crypto::mac(&self.part::<32>(&[b"vouch"]), &[&challenge.0, attempt, key].concat())
    }
}

impl Claim {
    /// The most that [`Self::to_bytes`] gives, in any suite.
    pub const MAX_LEN: usize = 528 << 10;

    /// The invitation that it is made under.
    pub fn name(&self) -> InvitationName {
        self.name
    }

    /// Rule J4: the key, if a holder of `secret` has vouched for it under `challenge`.
    pub fn key(
        &self,
        secret: &InvitationSecret,
        suite: Suite,
        challenge: Challenge,
    ) -> Option<PublicKey> {
        let (tag, key) = self.body.split_at_checked(TAG_LEN)?;
        let is_vouched = crypto::equal(tag, &secret.vouch(challenge, &self.attempt, key));
        is_vouched.then(|| PublicKey::from_raw(suite, key))?
    }

    /// Tells the joiner, whose key is in the config by now, who the server is.
    pub fn welcome(
        &self,
        joiner: Fingerprint,
        (server_key, server_name): (&PublicKey, &str),
        signer: &NetworkSigner,
        coins: &[u8; 32],
    ) -> Verdict {
        let signed = signed(self.name, &self.attempt, joiner, server_key, server_name);
        let Some(signature) = signer.sign(&[&signed], coins) else {
            return self.refuse(Refusal::Failure);
        };
        let parts = [signer.public_key(), &signature, &server_key.to_raw(), server_name.as_bytes()];
        Verdict { name: self.name, attempt: self.attempt, welcome: Ok(parts.concat()) }
    }

    /// Tells the joiner why not.
    pub fn refuse(&self, refusal: Refusal) -> Verdict {
        Verdict { name: self.name, attempt: self.attempt, welcome: Err(refusal) }
    }

    /// For the way between two processes.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.name.0, &self.attempt, &self.body[..]].concat()
    }

    /// Reads [`Self::to_bytes`].
    pub fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let (name, attempt) = (InvitationName(take(&mut bytes)?), take(&mut bytes)?);
        Some(Self { name, attempt, body: bytes.into() })
    }

    pub(super) fn body_len(suite: Suite) -> usize {
        TAG_LEN + suite.public_key_len()
    }

    pub(super) fn body(
        secret: &InvitationSecret,
        challenge: Challenge,
        attempt: &Attempt,
        key: &PublicKey,
    ) -> Vec<u8> {
        let key = key.to_raw();
        [&secret.vouch(challenge, attempt, &key), &key[..]].concat()
    }
}

impl Verdict {
    /// For the way between two processes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (code, welcome) = match &self.welcome {
            Ok(welcome) => (0, &welcome[..]),
            Err(refusal) => (*refusal as u8, &[][..]),
        };
        [&self.name.0[..], &self.attempt, &[code], welcome].concat()
    }

    /// Reads [`Self::to_bytes`].
    pub fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let (name, attempt) = (InvitationName(take(&mut bytes)?), take(&mut bytes)?);
        let welcome = match take(&mut bytes)? {
            [0] => Ok(bytes.into()),
            [code] => Err(Refusal::of(code)),
        };
        Some(Self { name, attempt, welcome })
    }
}

impl Refusal {
    pub(super) fn of(code: u8) -> Self {
        [Self::Used, Self::Key].into_iter().find(|it| *it as u8 == code).unwrap_or(Self::Failure)
    }
}

impl Welcome {
    pub(super) fn max_len(suite: Suite) -> usize {
        let proof = NetworkSigner::PUBLIC_KEY_LEN + NetworkSigner::SIGNATURE_LEN;
        proof + suite.public_key_len() + MAX_INTERFACE_NAME
    }

    /// Rule J6.
    pub(super) fn check(
        bytes: &[u8],
        invitation: &Invitation,
        attempt: &Attempt,
        joiner: &PublicKey,
    ) -> Option<Self> {
        let Protocol::PostQuantum(suite) = joiner.protocol() else { return None };
        let (network_key, rest) = bytes.split_at_checked(NetworkSigner::PUBLIC_KEY_LEN)?;
        let (signature, rest) = rest.split_at_checked(NetworkSigner::SIGNATURE_LEN)?;
        let (key, name) = rest.split_at_checked(suite.public_key_len())?;
        let (server_key, name) = (PublicKey::from_raw(suite, key)?, str::from_utf8(name).ok()?);
        let joiner = joiner.fingerprint();
        let signed = signed(invitation.name(), attempt, joiner, &server_key, name);
        // It will name a file, and stand in a config.
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_=+.-".contains(&it));
        (is_plain && invitation.pin().verify(network_key, &[&signed], signature)).then(|| Self {
            server_key,
            server_name: name.into(),
            psk: invitation.secret.psk(joiner),
        })
    }
}

fn signed(
    name: InvitationName,
    attempt: &Attempt,
    joiner: Fingerprint,
    server_key: &PublicKey,
    server_name: &str,
) -> Vec<u8> {
    let (label, server) = (&b"pqwg v1 welcome"[..], server_key.fingerprint());
    [label, &name.0, attempt, joiner.as_bytes(), server.as_bytes(), server_name.as_bytes()].concat()
}
