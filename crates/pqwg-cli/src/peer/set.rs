//! `peer set`.

use anyhow::{Context, Result, ensure};
use pqwg_config::config::{Cause, Key, Section};
use pqwg_config::text::{Lines, as_configured};

use super::client::ClientOptions;
use super::roster;
use super::server::{self, Done, Report, Server, Touched, label};
use super::terms::{Edits, Holder, Terms};
use crate::target::Target;
use crate::{host, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server's interface or config
    #[arg(value_name = "NAME|FILE")]
    target: Target,
    /// The peer's name, fingerprint or public key
    peer: String,
    /// Any line of a [Peer] section but a key, such as RekeyAfter=60
    #[arg(value_name = "KEY=VALUE")]
    lines: Vec<String>,
    /// Remove these settings from the peer's section
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = removable)]
    unset: Vec<Key>,
    /// The peer's new name
    #[arg(long)]
    name: Option<String>,
    /// Where this host reaches the peer
    #[arg(long, value_name = "HOST:PORT", help_heading = "Network")]
    endpoint: Option<String>,
    /// How often this host sends the peer a keepalive, or `off`
    #[arg(long, value_name = "SECONDS", help_heading = "Network")]
    keepalive: Option<String>,
    /// Print the result as one JSON object, and not as "changed" or "unchanged"
    #[arg(long)]
    json: bool,
    /// This command always acts as the others do with --ensure
    #[arg(long, hide = true)]
    ensure: bool,
    #[command(flatten)]
    terms: Terms,
    /// Take it out of the mesh
    #[arg(long, conflicts_with = "mesh", help_heading = "Network")]
    no_mesh: bool,
}

pub(super) fn run(args: &Args) -> Result<()> {
    server::change(&args.target, Report { ensure: true, json: args.json }, |server| {
        let index = server.require(&args.peer)?;
        let mut edits = Edits::default();
        for (option, key, text) in [
            ("--name", Key::Name, &args.name),
            ("--endpoint", Key::Endpoint, &args.endpoint),
            ("--keepalive", Key::PersistentKeepalive, &args.keepalive),
        ] {
            text.iter().try_for_each(|text| edits.put_typed(key, text)).context(option)?;
        }
        args.terms.write(server, Holder::Changed(&server.peers()[index]), &mut edits)?;
        for (line, number) in args.lines.iter().zip(1..) {
            let not_a_line = || format!("setting number {number} is not KEY=VALUE");
            let (name, text) = line.split_once('=').with_context(not_a_line)?;
            let key = Key::find(name).with_context(|| format!("setting number {number}"))?;
            edits.put_typed(key, text).context(key)?;
        }
        for key in args.unset.iter().chain(args.no_mesh.then_some(&Key::Relay)) {
            edits.put(key.setting(), Lines::default())?;
        }
        ensure!(!edits.keys().is_empty(), "nothing to set; see `pqwg peer set --help`");
        update(server, index, &edits, None)
    })
}

/// Makes `edits`, unless they come to what the file says already.
pub(super) fn update(
    server: &Server,
    index: usize,
    edits: &Edits,
    client: Option<&ClientOptions>,
) -> Result<Done> {
    let (old, mut document) = (&server.peers()[index], server.file.document()?);
    client.map(|client| client.remember(&mut document, index)).transpose()?;
    let has_new_options = document.is_edited();
    edits.make(&mut document, index);
    let edited = server.file.check(document)?;
    let new = edited.config.peers[index].clone();
    let changed = as_configured(&old.to_status()).differing(&as_configured(&new.to_status()));

    let is_needed = has_new_options || !changed.is_empty();
    if is_needed {
        roster::check_member(server, &edited.config, &new)?;
        // A fault in the routes must not keep a new limit from taking hold.
        if changed.contains(&Key::AllowedIPs) && server.running.is_some() {
            host::check_change(server.target, &edited.config)?;
        }
        host::warn_of_expiry(&new);
    }
    let mut note = match changed.is_empty() {
        true => format!("Updated {}.", label(&new)),
        false => format!("Changed the {} of {}.", output::join(&changed, ", "), label(&new)),
    };
    if has_new_options || changed.iter().any(|key| matches!(key, Key::AllowedIPs | Key::Relay)) {
        note +=
            "\nIts own config may need the change too: `pqwg peer reissue --keep-key` prints it.";
    }
    if !changed.is_empty() && [old, &new].into_iter().any(roster::is_member) {
        note += &format!("\n{}", roster::reminder(server.target));
    }
    Ok(Done {
        written: is_needed.then(|| server.write(edited)).transpose()?,
        touched: vec![Touched::Settings(new.public_key.fingerprint(), edits.keys())],
        note,
        result: Some(server.describe(&new)),
    })
}

fn removable(name: &str) -> Result<Key, Cause> {
    let key = Key::find(name)?;
    let is_optional = key.section() == Section::Peer && key.setting() != Key::PublicKey;
    if is_optional {
        Ok(key)
    } else {
        Err(Cause::Expected("a setting that a [Peer] can do without"))
    }
}
