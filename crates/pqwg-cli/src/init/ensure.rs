//! `init --ensure` for a config that exists.

use anyhow::{Result, bail};
use pqwg_config::PublicEndpoint;
use pqwg_config::config::{Config, Forward, Key};
use pqwg_edit::{ConfigFile, Document, Place, Turn};
use pqwg_fleet::Server;

use super::Args;
use crate::output;

/// Succeeds if the file has every line that the options ask for. `wanted` is what a new one would say.
pub(super) fn compare(args: &Args, wanted: &[u8]) -> Result<()> {
    let path = &args.target.path;
    let server = Server::new(&args.target.name, ConfigFile::read(&Turn::take_to_apply(path)?)?)?;
    let (found, asked) = (&server.config().interface, Config::parse(wanted, path)?.interface);
    let old = server.file.document()?.lines(Place::Interface);
    let new = Document::new(wanted)?.lines(Place::Interface);
    let at_port = |entry: &PublicEndpoint| entry.with_port(found.listen_port);
    let is_public = |entry| found.public_endpoint.iter().any(|it| at_port(it) == at_port(entry));

    let is_asked_for = |&key: &Key| match key {
        Key::PrivateKey | Key::NetworkKey => false,
        // An older file says it in hooks.
        Key::Forward => found.forward != Some(Forward::Nat),
        Key::PublicEndpoint => !asked.public_endpoint.iter().all(is_public),
        Key::ListenPort => args.port.is_some(),
        Key::Address => !args.address.is_empty(),
        _ => true,
    };
    let mut missing = new.settings().into_iter().filter(is_asked_for).flat_map(|key| {
        let missing = new.values(key).filter(|&value| !old.values(key).any(|it| it == value));
        missing.map(|value| format!("{key} = {value}")).collect::<Vec<_>>()
    });
    if let Some(line) = missing.next() {
        bail!(
            "{} exists but lacks `{line}`, and `init` never changes a file; edit it",
            path.display()
        );
    }
    output::line("unchanged")
}
