//! One change to a server: first to its file, and then to its interface.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use pqwg_config::config::{Config, Key, PeerConfig, value};
use pqwg_config::text::as_configured;
use pqwg_config::{PeerChange, PeerStatus, Status};
use pqwg_control::{Client, ClientError};
use pqwg_edit::{ConfigFile, Document, Edited, Turn};
use pqwg_host::Host;
use pqwg_proto::{Fingerprint, PublicKey};
use serde_json::{Value, json};

use super::{addresses, retired};
use crate::target::{Target, has_same_key, take_in_running};
use crate::{host, output};

/// A server whose file nobody else is editing.
pub(super) struct Server<'a> {
    pub(super) target: &'a Target,
    pub(super) file: ConfigFile,
    /// The interface, if it is up with this file's key.
    pub(super) running: Option<Status>,
}

/// How a command tells what it has done.
#[derive(clap::Args, Clone, Copy, Default)]
pub(super) struct Report {
    /// Succeed if all is as asked already, and print "changed" or "unchanged"
    #[arg(long)]
    pub(super) ensure: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    pub(super) json: bool,
}

/// What a command has done to the file.
pub(super) struct Done {
    /// The file as it has been written, or `None` if it already said what was asked.
    pub(super) written: Option<Config>,
    pub(super) touched: Vec<Touched>,
    /// For people, if anything changed.
    pub(super) note: String,
    /// For `--json`, or `None` if a client's config has taken standard output.
    pub(super) result: Option<Value>,
}

/// Where the interface must now match the file.
pub(super) enum Touched {
    /// The peer has come or gone.
    Peer(Fingerprint),
    Settings(Fingerprint, Vec<Key>),
}

/// Lets `edit` change the file, and then changes the interface to match.
pub(super) fn change(
    target: &Target,
    report: Report,
    edit: impl FnOnce(&Server) -> Result<Done>,
) -> Result<()> {
    let target = &host::as_started(target);
    let turn = Turn::take(&target.path)?;
    let server = Server::open(target, &turn)?;
    let Done { written, touched, note, result } = edit(&server)?;
    let is_written = written.is_some();
    if !is_written {
        // What SaveConfig has taken in is about to count as saved.
        server.file.replace(&server.file.text)?;
    }
    let config = written.unwrap_or_else(|| server.file.config.clone());
    drop(server);

    let pending = pending(target, &config, &touched, is_written);
    let has_changed = is_written || matches!(&pending, Ok(Some(changes)) if !changes.is_empty());
    if has_changed || !report.ensure {
        output::note(note);
    }
    let applied = pending.and_then(|changes| match changes {
        Some(changes) if !changes.is_empty() => {
            Ok(Host::reload_peers(&target.name, &config, &target.path, changes)?)
        }
        Some(_) if config.interface.save_config => {
            Ok(Host::lock(&target.name)?.note_saved(&config)?)
        }
        _ => Ok(()),
    });
    applied.context(
        "the file is changed, but the running interface does not match it; mend this and run `pqwg reload`",
    )?;

    let word = if has_changed { "changed" } else { "unchanged" };
    match result {
        Some(mut result) if report.json => {
            result["changed"] = has_changed.into();
            output::line(format_args!("{result:#}"))?;
        }
        Some(_) if report.ensure => output::line(word)?,
        None if report.ensure && !report.json => output::note(word),
        _ => {}
    }
    Ok(())
}

impl<'a> Server<'a> {
    fn open(target: &'a Target, turn: &Turn) -> Result<Self> {
        let mut file = ConfigFile::read(turn)?;
        let saves = file.config.interface.save_config;
        // Whatever keeps us from the interface is reported once the file is changed.
        let running =
            running_status(target).or_else(|error| if saves { Err(error) } else { Ok(None) })?;
        let running = running.filter(|status| has_same_key(status, &file.config.interface));
        // With SaveConfig the interface has a say in names and addresses.
        if let Some(status) = running.as_ref().filter(|_| saves) {
            take_in_running(target, &mut file, status)?;
        }
        Ok(Self { target, file, running })
    }

    pub(super) fn peers(&self) -> &[PeerConfig] {
        &self.file.config.peers
    }

    /// The interface's peers that the file lacks, such as those that a hook has added.
    pub(super) fn unlisted(&self) -> Vec<&PeerStatus> {
        let Some(running) = &self.running else { return Vec::new() };
        let listed: HashSet<_> =
            self.peers().iter().map(|peer| peer.public_key.fingerprint()).collect();
        running.peers.iter().filter(|peer| !listed.contains(&peer.fingerprint)).collect()
    }

    /// The position of the peer with this name, fingerprint or public key, if it is ours to change.
    pub(super) fn find(&self, wanted: &str) -> Result<Option<usize>> {
        let is_wanted = matcher(wanted);
        let mut peers = self.peers().iter();
        match peers.position(|peer| is_wanted(&peer.name, peer.public_key.fingerprint())) {
            Some(index) if self.peers()[index].is_shared => {
                bail!("{wanted} comes from the PeersFile; change it there, and run `pqwg reload`")
            }
            index => Ok(index),
        }
    }

    pub(super) fn require(&self, wanted: &str) -> Result<usize> {
        self.find(wanted)?
            .with_context(|| format!("{} has no peer {wanted:?}", self.target.path.display()))
    }

    /// Checks an edit, and that the host can have its routes.
    pub(super) fn check<'b>(&'b self, document: Document<'b>) -> Result<Edited<'b>> {
        let edited = self.file.check(document)?;
        if self.running.is_some() {
            host::check_change(self.target, &edited.config)?;
        }
        Ok(edited)
    }

    /// Writes an edit, and remembers the addresses that it frees.
    pub(super) fn write(&self, edited: Edited) -> Result<Config> {
        // A fault that the file had already must not hold up a new limit.
        if self.file.config.check().is_ok() {
            edited.config.check().context("that would spoil the config")?;
        }
        let hosts = |config: &Config| -> HashSet<_> {
            let prefixes = config.peers.iter().flat_map(|peer| &peer.allowed_ips);
            prefixes.filter(|prefix| addresses::is_host(prefix)).map(|host| host.addr()).collect()
        };
        let freed = &hosts(&self.file.config) - &hosts(&edited.config);
        // A failure here must not hold up a revocation.
        retired::add(self.target, freed)
            .unwrap_or_else(|error| output::warn(format_args!("{error:#}")));
        Ok(edited.write()?)
    }

    /// The members of `--json` that describe a peer.
    pub(super) fn describe(&self, peer: &PeerConfig) -> Value {
        let addresses = addresses::of_peer(&self.file.config, peer);
        json!({
            "name": peer.name,
            "fingerprint": peer.public_key.fingerprint().to_string(),
            "suite": peer.public_key.protocol().name(),
            "addresses": addresses.iter().map(|it| it.addr().to_string()).collect::<Value>(),
            "allowed_ips": peer.allowed_ips.iter().map(ToString::to_string).collect::<Value>(),
        })
    }
}

/// Tells whether a peer's name or fingerprint is the one that the user means.
pub(crate) fn matcher(wanted: &str) -> impl Fn(&Option<String>, Fingerprint) -> bool + use<> {
    let name = value::name(wanted).ok();
    let id = value::key::<PublicKey>(wanted).ok().map(|key| key.fingerprint());
    move |other, fingerprint| name.is_some() && *other == name || Some(fingerprint) == id
}

/// What messages call a peer.
pub(crate) fn label(peer: &PeerConfig) -> String {
    peer.name.clone().unwrap_or_else(|| peer.public_key.fingerprint().to_string())
}

pub(super) fn running_status(target: &Target) -> Result<Option<Status>> {
    match Client::connect(&target.name).and_then(|mut client| client.status(false)) {
        Err(ClientError::NotRunning(_) | ClientError::Foreign(_)) => Ok(None),
        status => Ok(Some(status?)),
    }
}

/// The changes that the interface needs, if it is up. After a write, none is left out because it
/// seems to be made: a reload of the old file may be under way.
fn pending(
    target: &Target,
    config: &Config,
    touched: &[Touched],
    is_written: bool,
) -> Result<Option<Vec<PeerChange>>> {
    let Some(status) = running_status(target)? else { return Ok(None) };
    // A `rotate` that was cut short leaves the interface on the file's previous key.
    let previous = &config.interface.previous_private_key;
    let lags = previous.is_some() && *previous == status.private_key;
    if !lags && !has_same_key(&status, &config.interface) {
        // Silence here would let a removed peer pass for a revoked one.
        output::warn(format_args!(
            "the running {} has another private key than this file, so it was left as it is; \
             `pqwg reload` applies the file to it",
            target.name
        ));
        return Ok(None);
    }
    let change = |touched: &Touched| {
        let (&Touched::Peer(id) | &Touched::Settings(id, _)) = touched;
        let wanted = config.peers.iter().find(|peer| peer.public_key.fingerprint() == id);
        let running = status.peers.iter().find(|peer| peer.fingerprint == id);
        match (wanted, running, touched) {
            (None, ..) => (is_written || running.is_some()).then(|| removal(id)),
            (Some(wanted), Some(running), Touched::Settings(_, keys)) => {
                update(&wanted.to_status(), keys, (!is_written).then_some(running))
            }
            (Some(wanted), ..) => Some(wanted.to_change()),
        }
    };
    Ok(Some(touched.iter().filter_map(change).collect()))
}

fn removal(peer: Fingerprint) -> PeerChange {
    let mut change = PeerChange::new(peer);
    change.remove = true;
    change
}

/// Asks for the settings `keys`, unless `running` has them all.
fn update(wanted: &PeerStatus, keys: &[Key], running: Option<&PeerStatus>) -> Option<PeerChange> {
    let mut differing = running.map(|it| as_configured(it).differing(&as_configured(wanted)));
    if let (Some(all), None) = (&mut differing, &wanted.configured_endpoint) {
        // Only a reload takes an endpoint away.
        all.retain(|&key| key != Key::Endpoint);
    }
    let mut change = PeerChange::new(wanted.fingerprint);
    change.update_only = true;
    keys.iter().for_each(|&key| change.copy_setting(key, wanted));
    differing.is_none_or(|all| keys.iter().any(|key| all.contains(key))).then_some(change)
}
