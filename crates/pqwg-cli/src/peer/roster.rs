//! A mesh as its hub knows it, and `peer roster`.

use anyhow::{Result, bail, ensure};
use pqwg_config::config::{Config, Key, PeerConfig, SecretBuffer, Section};
use pqwg_config::text::Lines;

use super::server::{Server, label};
use crate::target::Target;
use crate::{host, output};

pub(super) fn run(target: &Target) -> Result<()> {
    let config = host::as_started(target).load()?;
    let mut text = SecretBuffer::default();
    writeln!(
        text,
        "# The members of the mesh {}, from `pqwg peer roster`. No secret is in here.",
        target.name
    );
    for member in members(&config) {
        let mut status = member.to_status();
        // The hub's way out to the world must not become everybody's.
        status.allowed_ips.retain(|prefix| prefix.prefix_len() != 0);
        let settings = Lines::of_peer(&status);
        let mut lines = settings.only(Key::Name);
        lines.put(Key::PublicKey, &member.public_key);
        lines.append(settings.only(Key::AllowedIPs));
        lines.put(Key::Via, &target.name);
        // The hub cannot see inside what it relays, so each member keeps to the limits itself.
        [Key::MayReach, Key::Expires].into_iter().for_each(|key| lines.append(settings.only(key)));
        lines.write_section(&mut text, Section::Peer);
    }
    output::print(&text)
}

pub(super) fn is_member(peer: &PeerConfig) -> bool {
    peer.relay == Some(true)
}

pub(super) fn members(config: &Config) -> impl Iterator<Item = &PeerConfig> {
    config.peers.iter().filter(|peer| is_member(peer))
}

/// What members call the file, beside their configs.
pub(super) fn file_name(hub: &Target) -> String {
    format!("{}.peers", hub.name)
}

pub(super) fn reminder(hub: &Target) -> String {
    format!(
        "Give every member of the mesh the output of `pqwg peer roster` as {}, beside its config, \
         and reload there.",
        file_name(hub)
    )
}

/// Refuses a member that the others could not talk to.
pub(super) fn check_member(server: &Server, edited: &Config, peer: &PeerConfig) -> Result<()> {
    if !is_member(peer) {
        return Ok(());
    }
    let (protocol, hub) = (peer.public_key.protocol(), &server.target.name);
    ensure!(protocol.is_post_quantum(), "a classical peer cannot be in a mesh");
    ensure!(peer.name.as_ref() != Some(hub), "members know the hub as {hub}; choose another name");
    if let Some(other) = members(edited).find(|it| it.public_key.protocol() != protocol) {
        let suite = other.public_key.protocol();
        bail!("all members of a mesh need one suite, and {} has {suite}", label(other));
    }
    Ok(())
}
