//! What a server grants a peer: the options that `peer add` and `peer set` share.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use pqwg_config::PeerStatus;
use pqwg_config::config::{Cause, Config, Key, PeerConfig, value};
use pqwg_config::text::Lines;
use pqwg_edit::{Document, Place};
use pqwg_proto::IpNet;

use super::server::{Server, label};
use super::{addresses, retired};
use crate::{init, output};

const MAX_OVERLAP_WARNINGS: usize = 10;

#[derive(clap::Args)]
pub(super) struct Terms {
    /// The peer's addresses in the tunnel [default for a new peer: the next free ones]
    #[arg(long, value_delimiter = ',', value_parser = address, help_heading = "Network")]
    address: Vec<IpAddr>,
    /// Networks behind the peer for the server to reach (site to site), or `none`
    #[arg(long, value_name = "PREFIX,...", value_parser = subnets, help_heading = "Network")]
    subnets: Vec<Subnets>,
    /// Make it a member of the mesh, whose members reach each other directly where they can
    #[arg(long, help_heading = "Network")]
    pub(super) mesh: bool,
    /// All that the peer may open through the server, as in 10.7.0.1:443/tcp; or `none`, or `any`
    #[arg(long, value_name = "LIST", help_heading = "Limits")]
    may_reach: Vec<String>,
    /// When the peer is cut off: a date (at its end, in UTC), an RFC 3339 time, or `never`
    #[arg(long, value_name = "WHEN", help_heading = "Limits")]
    expires: Option<String>,
}

#[derive(Clone)]
struct Subnets(Vec<IpNet>);

/// New lines for some of a peer's settings. No lines remove the setting.
#[derive(Default)]
pub(super) struct Edits(Vec<(Key, Lines)>);

/// Whose addresses are being planned.
#[derive(Clone, Copy)]
pub(super) enum Holder<'a> {
    New,
    /// It keeps all that it has.
    Upgraded(&'a PeerConfig),
    /// What is given replaces what it has.
    Changed(&'a PeerConfig),
}

impl Terms {
    /// Adds the lines that these options ask for.
    pub(super) fn write(&self, server: &Server, holder: Holder, edits: &mut Edits) -> Result<()> {
        if matches!(holder, Holder::New) || !self.address.is_empty() || !self.subnets.is_empty() {
            let mut lines = Lines::default();
            lines.put_list(Key::AllowedIPs, &self.allowed_ips(server, holder)?);
            edits.put(Key::AllowedIPs, lines)?;
        }
        if self.mesh {
            edits.put_typed(Key::Relay, "true")?;
        }
        let may_reach = Some(self.may_reach.join(", ")).filter(|_| !self.may_reach.is_empty());
        for (option, key, typed, no_limit) in [
            ("--may-reach", Key::MayReach, &may_reach, "any"),
            ("--expires", Key::Expires, &self.expires, "never"),
        ] {
            match typed {
                Some(word) if word.eq_ignore_ascii_case(no_limit) => {
                    edits.put(key, Lines::default())?
                }
                Some(text) => edits.put_typed(key, text).context(option)?,
                None => {}
            }
        }
        Ok(())
    }

    pub(super) fn has_subnets(&self) -> bool {
        self.subnets.iter().any(|it| !it.0.is_empty())
    }

    /// The addresses of a peer that has been written with these options.
    pub(super) fn addresses(&self, server: &Config, peer: &PeerConfig) -> Vec<IpNet> {
        if !self.address.is_empty() {
            return self.address.iter().copied().map(IpNet::from).collect();
        }
        let is_behind = |host: &IpNet| self.subnets.iter().any(|it| it.0.contains(host));
        addresses::of_peer(server, peer).into_iter().filter(|host| !is_behind(host)).collect()
    }

    fn allowed_ips(&self, server: &Server, holder: Holder) -> Result<Vec<IpNet>> {
        let config = &server.file.config;
        let own = &config.interface.addresses;
        for &address in &self.address {
            ensure!(
                !own.iter().any(|subnet| init::is_edge(subnet, address)),
                "--address {address} is the edge of the server's subnet; choose another"
            );
        }
        let hosts: Vec<_> = self.address.iter().copied().map(IpNet::from).collect();
        let subnets: Vec<_> = self.subnets.iter().flat_map(|it| &it.0).map(IpNet::trunc).collect();
        let (peer, mut all) = match holder {
            Holder::New => (None, Vec::new()),
            Holder::Upgraded(peer) => (Some(peer), peer.allowed_ips.clone()),
            Holder::Changed(peer) => {
                let addresses = addresses::of_peer(config, peer);
                let stays = |prefix: &&IpNet| match addresses.contains(prefix) {
                    true => hosts.is_empty(),
                    false => self.subnets.is_empty(),
                };
                (Some(peer), peer.allowed_ips.iter().filter(stays).copied().collect())
            }
        };

        let given = [&hosts[..], &subnets].concat();
        let is_new = |prefix: &&IpNet| peer.is_none_or(|peer| !peer.allowed_ips.contains(prefix));
        let unlisted = server.unlisted();
        check_new_prefixes(config, &unlisted, peer, given.iter().filter(is_new))?;
        if peer.is_none() && hosts.is_empty() {
            let routed = (config.peers.iter().flat_map(|peer| &peer.allowed_ips))
                .chain(unlisted.iter().flat_map(|peer| &peer.allowed_ips))
                .chain(&subnets);
            let retired = retired::read(server.target)?;
            all = addresses::next_free(own, &routed.copied().collect::<Vec<_>>(), &retired)?;
        }
        let mut seen = HashSet::new();
        all.splice(..0, hosts);
        all.extend(subnets);
        all.retain(|&prefix| seen.insert(prefix));
        Ok(all)
    }
}

impl Edits {
    pub(super) fn put(&mut self, setting: Key, lines: Lines) -> Result<()> {
        ensure!(!self.keys().contains(&setting), "{setting} is given twice; give it once");
        self.0.push((setting, lines));
        Ok(())
    }

    pub(super) fn put_typed(&mut self, key: Key, text: &str) -> Result<()> {
        self.put(key.setting(), Lines::typed_for_peer(key, text)?)
    }

    pub(super) fn append(&mut self, other: Self) -> Result<()> {
        other.0.into_iter().try_for_each(|(setting, lines)| self.put(setting, lines))
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.0.iter().map(|&(setting, _)| setting).collect()
    }

    /// All of them, for a new section.
    pub(super) fn into_lines(self) -> Lines {
        let mut all = Lines::default();
        self.0.into_iter().for_each(|(_, lines)| all.append(lines));
        all
    }

    pub(super) fn make(&self, document: &mut Document, index: usize) {
        for (setting, lines) in &self.0 {
            document.replace(Place::Peer(index), *setting, lines);
        }
    }
}

/// Refuses a prefix that is taken, and warns of one that overlaps a network of another peer.
fn check_new_prefixes<'a>(
    config: &Config,
    unlisted: &[&PeerStatus],
    holder: Option<&PeerConfig>,
    prefixes: impl Iterator<Item = &'a IpNet>,
) -> Result<()> {
    let own = &config.interface.addresses;
    let is_other = |peer: &&PeerConfig| holder.is_none_or(|it| it.public_key != peer.public_key);
    let mut warnings = BTreeSet::new();
    for new in prefixes {
        ensure!(
            own.iter().all(|address| IpNet::from(address.addr()) != *new),
            "{new} already belongs to the server; choose another"
        );
        for peer in unlisted.iter().filter(|peer| peer.allowed_ips.contains(new)) {
            let taken = format!("{new} already belongs to {}", peer.label());
            ensure!(!config.interface.save_config, "{taken}; choose another");
            // It may have been deleted from the file to make room.
            warnings.insert(format!("{taken}, which is not in the file, and loses it"));
        }
        for peer in config.peers.iter().filter(is_other) {
            for old in &peer.allowed_ips {
                let is_address =
                    || addresses::is_host(old) && own.iter().any(|it| it.contains(old));
                if old == new {
                    bail!("{new} already belongs to {}; choose another", label(peer));
                } else if old.contains(new) {
                    let peer = label(peer);
                    warnings
                        .insert(format!("{new} is part of {old}, so {peer} loses that traffic"));
                } else if new.contains(old) && !is_address() {
                    warnings
                        .insert(format!("{new} includes {old}, which stays with {}", label(peer)));
                }
            }
        }
    }
    warnings.iter().take(MAX_OVERLAP_WARNINGS).for_each(output::warn);
    Ok(())
}

fn address(text: &str) -> Result<IpAddr, Cause> {
    let address = init::prefix(text)?.addr();
    let is_special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
    if is_special { Err(Cause::Expected("an address that a host can have")) } else { Ok(address) }
}

fn subnets(text: &str) -> Result<Subnets, Cause> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Subnets(Vec::new()));
    }
    let list = value::list(text, value::prefix).collect::<Result<Vec<_>, _>>()?;
    if list.is_empty() { Err(Cause::Expected("prefixes, or none")) } else { Ok(Subnets(list)) }
}
