//! Giving a client its keys and its config, for `peer add` and `peer reissue`.

use anyhow::{Result, bail, ensure};
use pqwg_config::config::{Key, PeerConfig};
use pqwg_config::text::Lines;
use pqwg_edit::NewFiles;
use pqwg_proto::{IpNet, Protocol};

use super::client::{Client, ClientOptions, Delivery, REMARK};
use super::credentials::{self, Credentials, has_outside_psk};
use super::server::{Done, Server, Touched, label};
use super::terms::{Edits, Terms};
use super::{addresses, roster};
use crate::{keys, output};

pub(super) enum Subject {
    /// A new peer, whose section starts with these lines.
    New(Lines),
    /// The peer at this position.
    At(usize),
}

pub(super) struct Issue<'a> {
    pub(super) subject: Subject,
    /// `None` keeps the keys.
    pub(super) credentials: Option<Credentials>,
    /// Further settings on the server's side.
    pub(super) edits: Edits,
    /// What a new peer was given. AllowedIPs alone does not tell its addresses from hosts behind it.
    pub(super) terms: Option<&'a Terms>,
    pub(super) client: &'a ClientOptions,
    pub(super) delivery: &'a Delivery,
    pub(super) as_json: bool,
}

impl Issue<'_> {
    pub(super) fn run(self, server: &Server) -> Result<Done> {
        let (mut document, mut files) = (server.file.document()?, NewFiles::default());
        let (index, old) = match self.subject {
            Subject::New(_) => (document.peers(), None),
            Subject::At(index) => (index, Some(&server.peers()[index])),
        };
        let new_key = self.credentials.as_ref().map(|new| &new.key);
        let Some(key) = new_key.or(old.map(|peer| &peer.public_key)) else {
            bail!("a new peer needs a key")
        };
        let server_key =
            credentials::server_key(&server.file.config, key.protocol(), &mut document)?;
        ensure!(
            server_key != *key,
            "--public-key: this is the server's own key; give the client's"
        );

        let mut edits = Edits::default();
        if let Some(new) = &self.credentials {
            write_keys(server, new, old, &mut edits, &mut files)?;
        }
        edits.append(self.edits)?;
        let options = match self.subject {
            Subject::New(mut lines) => {
                lines.append(edits.into_lines());
                document.add_peer_with_remark(REMARK, &self.client.to_string(), &lines);
                self.client.clone()
            }
            Subject::At(_) => {
                edits.make(&mut document, index);
                self.client.remember(&mut document, index)?
            }
        };
        let is_edited = document.is_edited();
        let edited = server.check(document)?;
        let peer = edited.config.peers[index].clone();
        roster::check_member(server, &edited.config, &peer)?;
        let replaced = old.filter(|_| new_key.is_some());
        replaced
            .iter()
            .try_for_each(|old| credentials::refuse_if_still_shared(&edited.config, old))?;

        // The client's config goes out first: it is the only copy of the client's key.
        let secret = self.credentials.as_ref().and_then(|new| new.secret.as_ref());
        let addresses = &match self.terms {
            Some(terms) => terms.addresses(&edited.config, &peer),
            None => addresses::of_peer(&edited.config, &peer),
        };
        let client = Client {
            server,
            server_key: &server_key,
            peer: &peer,
            addresses,
            is_site: self
                .terms
                .map_or(peer.allowed_ips.len() > addresses.len(), Terms::has_subnets),
            secret,
            options: &options,
        };
        let mut result = server.describe(&peer);
        result["addresses"] = addresses.iter().map(|it| it.addr().to_string()).collect();
        result["changed"] = is_edited.into();
        let (result, next_steps) =
            client.deliver(self.delivery, self.as_json, result, &mut files)?;
        let written = is_edited.then(|| server.write(edited)).transpose()?;
        files.keep();
        replaced.iter().for_each(|old| credentials::forget(server, old));
        if options.needs_forwarding() {
            let interface = &server.file.config.interface;
            pqwg_host::forwarding_lacks(&server.target.name, interface)
                .iter()
                .for_each(output::warn);
        }
        crate::host::warn_of_expiry(&peer);

        let keys = replaced.map(|old| &old.public_key).into_iter().chain(new_key);
        Ok(Done {
            written,
            touched: keys.map(|key| Touched::Peer(key.fingerprint())).collect(),
            note: summary(server, old, &peer, addresses) + &next_steps,
            result,
        })
    }
}

fn write_keys(
    server: &Server,
    new: &Credentials,
    old: Option<&PeerConfig>,
    edits: &mut Edits,
    files: &mut NewFiles,
) -> Result<()> {
    let fingerprint = new.key.fingerprint();
    if let Some(peer) = server.peers().iter().find(|it| it.public_key.fingerprint() == fingerprint)
    {
        bail!("the peer at line {} already has this key; give each client its own", peer.line);
    }
    edits.put(Key::PublicKey, credentials::key_line(server.target, &new.key, files)?)?;
    if !old.is_some_and(has_outside_psk) {
        let mut line = Lines::default();
        if new.has_psk {
            line.put_secret(Key::PresharedKey, keys::new_psk()?.reveal());
        }
        edits.put(Key::PresharedKey, line)?;
    }
    Ok(())
}

fn summary(
    server: &Server,
    old: Option<&PeerConfig>,
    new: &PeerConfig,
    addresses: &[IpNet],
) -> String {
    let addresses = output::join(addresses.iter().map(IpNet::addr), ", ");
    let protocol = new.public_key.protocol();
    let kind =
        if protocol == Protocol::Classic { "classical, not post-quantum" } else { protocol.name() };
    let (peer, path) =
        (format!("{} ({addresses}; {kind})", label(new)), server.target.path.display());
    match old.map(|old| &old.public_key) {
        None => format!("Added {peer} to {path}."),
        Some(key) if *key == new.public_key => format!("{peer} keeps its keys."),
        Some(key) if key.protocol().is_post_quantum() == protocol.is_post_quantum() => {
            format!("Gave {peer} new keys in {path}. Its old config no longer connects.")
        }
        Some(_) => format!(
            "Upgraded {peer} in {path}. Its old config no longer connects; on the device, \
             `pqwg migrate OLD --keys NEW` keeps that config's own settings."
        ),
    }
}
