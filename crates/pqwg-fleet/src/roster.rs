//! A mesh as its hub knows it.

use pqwg_config::config::{Config, Key, PeerConfig, SecretBuffer, Section};
use pqwg_config::text::Lines;
use pqwg_proto::MayReach;

use crate::Result;

/// The file of peers that the members of the mesh share. It holds no secret.
pub fn text(hub: &str, config: &Config) -> Result<SecretBuffer> {
    let mut text = SecretBuffer::default();
    writeln!(
        text,
        "# The members of the mesh {hub}, from `pqwg peer roster`. No secret is in here."
    );
    let all = config.peers.iter().zip(config.terms());
    for (member, terms) in all.filter(|(peer, _)| is_member(peer)) {
        let mut status = member.to_status();
        status.may_reach = terms.reach();
        status.allowed_ips = terms.prefixes;
        if let Err(cause) = MayReach::new(&status.may_reach) {
            refuse!("`routes` and @GROUP stand for too much at peer {}: {cause}", member.label());
        }
        let settings = Lines::of_peer(&status);
        let mut lines = settings.only(Key::Name);
        lines.put(Key::PublicKey, &member.public_key);
        lines.append(settings.only(Key::AllowedIPs));
        lines.put(Key::Via, hub);
        // The hub cannot see inside what it relays, so each member keeps to the limits itself.
        [Key::MayReach, Key::Expires].into_iter().for_each(|key| lines.append(settings.only(key)));
        lines.write_section(&mut text, Section::Peer);
    }
    Ok(text)
}

/// Whether the hub relays for this peer.
pub fn is_member(peer: &PeerConfig) -> bool {
    peer.relay == Some(true)
}

pub(crate) fn reminder(hub: &str) -> String {
    format!(
        "A member that does not follow this server needs the output of `pqwg peer roster` as {}, \
         beside its config, and a reload.",
        file_name(hub)
    )
}

pub(crate) fn members(config: &Config) -> impl Iterator<Item = &PeerConfig> {
    config.peers.iter().filter(|peer| is_member(peer))
}

/// What members call the file, beside their configs.
pub(crate) fn file_name(hub: &str) -> String {
    format!("{hub}.peers")
}

/// Refuses a member that the others could not talk to.
pub(crate) fn check_member(hub: &str, config: &Config, peer: &PeerConfig) -> Result<()> {
    let protocol = peer.public_key.protocol();
    if !is_member(peer) {
        return Ok(());
    }
    if !protocol.is_post_quantum() {
        refuse!("a classical peer cannot be in a mesh");
    }
    if peer.name.as_deref() == Some(hub) {
        refuse!("members know the hub as {hub}; choose another name");
    }
    if let Some(other) = members(config).find(|it| it.public_key.protocol() != protocol) {
        let suite = other.public_key.protocol();
        refuse!("all members of a mesh need one suite, and {} has {suite}", other.label());
    }
    Ok(())
}
