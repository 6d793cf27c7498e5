//! The keys of a link between a server and a client.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use pqwg_config::PskSource;
use pqwg_config::config::{self, Config, Key, PeerConfig, value};
use pqwg_config::files::folder_of;
use pqwg_config::text::Lines;
use pqwg_edit::{Document, NewFiles, Place};
use pqwg_proto::{Protocol, PublicKey, Suite};
use zeroize::Zeroizing;

use super::server::{Server, label};
use crate::target::Target;
use crate::{keys, output};

/// A public key beyond this many bytes goes in a file of its own.
const LARGEST_INLINE_KEY: usize = 16 << 10;

#[derive(clap::Args)]
pub(super) struct KeyOptions {
    /// The client's own public key; its config then holds no private key
    #[arg(long, value_name = "KEY|FILE", help_heading = "Keys")]
    public_key: Option<String>,
    /// The suite of the new keys [default: the peer's or the mesh's, or mlkem768-x25519]
    #[arg(long, value_name = "NAME", value_parser = keys::suite_parser(), help_heading = "Keys")]
    #[arg(conflicts_with_all = ["public_key", "classic"])]
    suite: Option<Suite>,
    /// Make a standard WireGuard peer, such as a phone, which is not post-quantum
    #[arg(long, help_heading = "Keys")]
    pub(super) classic: bool,
    /// Make a preshared key even with --public-key
    #[arg(long, help_heading = "Keys")]
    psk: bool,
    /// Make no preshared key
    #[arg(long, conflicts_with = "psk", help_heading = "Keys")]
    no_psk: bool,
}

/// A client's new keys.
pub(super) struct Credentials {
    /// `None` if the client brought its own key.
    pub(super) secret: Option<Zeroizing<String>>,
    pub(super) key: PublicKey,
    pub(super) has_psk: bool,
}

impl KeyOptions {
    /// Makes or reads the client's key. Where no option speaks, it has `protocol`, and a
    /// preshared key if `has_psk` says so or else if its config holds a secret anyway.
    pub(super) fn credentials(
        &self,
        protocol: Protocol,
        has_psk: Option<bool>,
    ) -> Result<Credentials> {
        let (secret, key) = match (self.own_key(protocol)?, self.protocol().unwrap_or(protocol)) {
            (Some(key), _) => (None, key),
            (None, protocol) => new_keys(protocol).map(|(secret, key)| (Some(secret), key))?,
        };
        let has_psk = self.wants_psk().or(has_psk).unwrap_or(secret.is_some());
        Ok(Credentials { secret, key, has_psk })
    }

    /// Whether `peer` has the keys that these options ask for.
    pub(super) fn are_met_by(&self, peer: &PeerConfig) -> Result<bool> {
        let protocol = peer.public_key.protocol();
        Ok(self.own_key(protocol)?.is_none_or(|key| key == peer.public_key)
            && self.protocol().is_none_or(|wanted| wanted == protocol)
            && self.wants_psk().is_none_or(|wanted| wanted == has_psk(peer)))
    }

    fn protocol(&self) -> Option<Protocol> {
        if self.classic { Some(Protocol::Classic) } else { self.suite.map(Protocol::PostQuantum) }
    }

    fn wants_psk(&self) -> Option<bool> {
        (self.psk || self.no_psk).then_some(self.psk)
    }

    fn own_key(&self, expected: Protocol) -> Result<Option<PublicKey>> {
        let Some(typed) = &self.public_key else { return Ok(None) };
        let is_key_text = typed.contains(':') || typed.ends_with('=');
        let key: PublicKey = match Path::new(typed) {
            path if path.exists() || !is_key_text => config::read_secret_file(path),
            _ => value::key(typed),
        }
        .context("--public-key")?;
        match (key.protocol().is_post_quantum(), self.classic) {
            (true, true) => bail!("--public-key: this key is post-quantum; leave out --classic"),
            (false, false) if expected.is_post_quantum() => bail!(
                "--public-key: a 44-character value is a fingerprint or a classical key; give the whole \
                 output of `pqwg pubkey`, or add --classic for a peer that is not post-quantum"
            ),
            _ => Ok(Some(key)),
        }
    }
}

pub(super) fn has_psk(peer: &PeerConfig) -> bool {
    peer.psk.as_ref().is_some_and(|source| *source != PskSource::None)
}

pub(super) fn has_outside_psk(peer: &PeerConfig) -> bool {
    matches!(peer.psk, Some(PskSource::File(_) | PskSource::Command(_)))
}

pub(super) fn check_allowed(config: &Config, protocol: Protocol) -> Result<()> {
    ensure!(
        protocol.is_post_quantum() || config.interface.allow_classic == Some(true),
        "this server takes only post-quantum peers; to allow classical ones, put \
         `AllowClassic = true` under its [Interface]"
    );
    Ok(())
}

/// The server's public key in `protocol`, giving the server a private key if this is its first use.
pub(super) fn server_key(
    config: &Config,
    protocol: Protocol,
    document: &mut Document,
) -> Result<PublicKey> {
    let interface = &config.interface;
    match (protocol, &interface.private_key, &interface.classic_private_key) {
        (Protocol::PostQuantum(suite), Some(key), _) => return Ok(key.public_key(suite)?),
        (Protocol::Classic, _, Some(key)) => return Ok(key.public_key()?),
        _ => {}
    }
    // Peers of this kind already rely on some key, which a hook must be setting.
    let mut kinds = config.peers.iter().map(|peer| peer.public_key.protocol().is_post_quantum());
    ensure!(
        !kinds.any(|kind| kind == protocol.is_post_quantum()),
        "the server's config lacks the private key that its peers use; add PrivateKey or PrivateKeyFile"
    );
    let ((secret, public), mut added) = (new_keys(protocol)?, Lines::default());
    added.put_secret(Key::PrivateKey, secret);
    document.add(Place::Interface, &added);
    Ok(public)
}

/// The line that gives the server a client's key.
pub(super) fn key_line(target: &Target, key: &PublicKey, files: &mut NewFiles) -> Result<Lines> {
    let mut line = Lines::default();
    if is_large(key) {
        let relative = key_file(&target.name, key);
        files.ensure(&folder_of(&target.path).join(&relative), format!("{key}\n").as_bytes())?;
        line.put_path(Key::PublicKeyFile, &relative)?;
    } else {
        line.put(Key::PublicKey, key);
    }
    Ok(line)
}

/// A key that leaves the config must not come back by way of the `PeersFile`.
pub(super) fn refuse_if_still_shared(edited: &Config, old: &PeerConfig) -> Result<()> {
    ensure!(
        edited.peers.iter().all(|peer| peer.public_key != old.public_key),
        "the PeersFile has the key of {} too, and would let it in; take it out there first",
        label(old)
    );
    Ok(())
}

/// Tidies up after a key has left the config.
pub(super) fn forget(server: &Server, old: &PeerConfig) {
    // Only a key file that `peer add` made is ours to delete.
    let Target { name, path, .. } = server.target;
    let own_file = folder_of(path).join(key_file(name, &old.public_key));
    if old.public_key_file.as_ref() == Some(&own_file) {
        let _ = fs::remove_file(&own_file);
        let _ = fs::remove_dir(folder_of(&own_file));
    }
    let fingerprint = old.public_key.fingerprint().to_string();
    if server.file.config.interface.post_up.iter().any(|hook| hook.contains(&fingerprint)) {
        output::warn(format_args!(
            "a PostUp hook names the old key of {}, and may add it again at the next `up`",
            label(old)
        ));
    }
    if old.export_key_file.is_some() || old.export_key_command.is_some() {
        output::warn(format_args!(
            "the last key that was exported for {} still works; revoke it where it is used",
            label(old)
        ));
    }
}

pub(super) fn is_large(key: &PublicKey) -> bool {
    matches!(key.protocol(), Protocol::PostQuantum(suite) if suite.public_key_len() > LARGEST_INLINE_KEY)
}

pub(super) fn key_file_name(key: &PublicKey) -> String {
    let fingerprint = key.fingerprint();
    let hex = fingerprint.as_bytes().iter().take(12).map(|byte| format!("{byte:02x}"));
    format!("{}.pub", hex.collect::<String>())
}

/// Where a large key is kept, from the config's folder. The peer's name never becomes a path.
fn key_file(interface: &str, key: &PublicKey) -> PathBuf {
    Path::new(&format!("{interface}.keys")).join(key_file_name(key))
}

fn new_keys(protocol: Protocol) -> Result<(Zeroizing<String>, PublicKey)> {
    let (secret, public) = match protocol {
        Protocol::PostQuantum(suite) => {
            keys::new_private_key().map(|it| (it.reveal(), it.public_key(suite)))?
        }
        Protocol::Classic => keys::new_classic_key().map(|it| (it.reveal(), it.public_key()))?,
    };
    Ok((secret, public?))
}
