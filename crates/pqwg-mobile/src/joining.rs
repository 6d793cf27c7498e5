//! Invitations.

use std::sync::Arc;

use pqwg_config::config::AnyPrivateKey;
use pqwg_join::{Join, Refusal};
use zeroize::Zeroizing;

use crate::error::guard;
use crate::tunnel::TunnelOptions;
use crate::{Platform, PqwgError, keys, overview, platform};

/// An invitation that has been read, but not used. It has no `Debug`, since its line is a secret.
#[derive(uniffi::Record)]
pub struct Invitation {
    /// Its one form, whatever stood around it.
    pub line: String,
    /// The server's host.
    pub host: String,
    /// The server's endpoint and fallbacks.
    pub endpoints: Vec<String>,
    /// The hash of the server's network key.
    pub pin: String,
    /// The Unix time at which it expires, in seconds.
    pub expires: u64,
}

/// What a phone that has joined must store. It has no `Debug`, since the config holds secrets.
#[derive(uniffi::Record)]
pub struct Joined {
    /// What the server calls its interface.
    pub name: String,
    /// The config, with the private key. It agrees to what the profile asks, so ask the user first.
    pub config: String,
    /// The first profile, for `TunnelConfig.following`.
    pub profile: Vec<u8>,
}

/// Why a join failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, uniffi::Enum)]
#[non_exhaustive]
pub enum JoinFailure {
    /// Another key has used the invitation.
    Used,
    /// Its time has passed.
    Expired,
    /// The server is out of reach, or has withdrawn the invitation.
    NoAnswer,
    /// See the reason.
    Other,
}

/// Finds the invitation in a scanned or pasted text. It uses no network.
#[uniffi::export]
pub fn read_invitation(text: String) -> Result<Invitation, PqwgError> {
    guard(|| {
        let invitation = parse(text)?;
        let endpoints = invitation.endpoints();
        Ok(Invitation {
            line: invitation.reveal().as_str().into(),
            host: endpoints.first().map(|it| overview::host(it)).unwrap_or_default(),
            endpoints: endpoints.to_vec(),
            pin: invitation.pin().to_string(),
            expires: invitation.expires().as_secs(),
        })
    })
}

/// Uses an invitation, and blocks until the server has answered or has been silent for 20 s.
/// Store the key first: after a failure, only the same key can try again. Of the options, `tls_roots` applies.
#[uniffi::export]
pub fn join(
    invitation: String,
    private_key: String,
    platform: Arc<dyn Platform>,
    options: TunnelOptions,
) -> Result<Joined, PqwgError> {
    guard(|| {
        let invitation = parse(invitation)?;
        let AnyPrivateKey::PostQuantum(key) = keys::parse_private(private_key)? else {
            return Err(PqwgError::InvalidKey { reason: "a classical key cannot join".into() });
        };
        let resolver = platform.clone();
        let join = Join::new(&invitation, &key)
            .protect(move |socket| platform::protect(&*platform, socket))
            .look_up(move |host| platform::resolve(&*resolver, host));
        let joined = options.tls_roots.into_iter().fold(join, Join::tls_roots).run()?;
        let (config, profile) = (joined.config.as_str().into(), joined.profile.to_bytes());
        Ok(Joined { name: joined.server_name, config, profile })
    })
}

fn parse(text: String) -> Result<pqwg_proto::Invitation, PqwgError> {
    let parsed = Zeroizing::new(text).parse::<pqwg_proto::Invitation>();
    parsed.map_err(|error| PqwgError::InvalidCode { reason: error.to_string() })
}

impl From<pqwg_join::Error> for PqwgError {
    fn from(error: pqwg_join::Error) -> Self {
        let failure = match error {
            pqwg_join::Error::Refused(Refusal::Used) => JoinFailure::Used,
            pqwg_join::Error::Expired => JoinFailure::Expired,
            pqwg_join::Error::NoAnswer { .. } => JoinFailure::NoAnswer,
            _ => JoinFailure::Other,
        };
        Self::NotJoined { failure, reason: error.to_string() }
    }
}
