//! `migrate`: a WireGuard config as a pqwg one, or a device's config with new keys.

use std::path::PathBuf;

use anyhow::Result;
use pqwg_config::config::{self, Config, Key, Options};
use pqwg_edit::{ConfigFile, Document, Turn};
use pqwg_fleet::migrate::{from_wireguard, take_from_server};

use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A wg, wg-quick or pqwg config
    file: PathBuf,
    /// On a device: take the keys and the server's changes from this config, which `pqwg peer` made, and keep the rest
    #[arg(long, value_name = "NEW")]
    keys: Option<PathBuf>,
    /// Change the file, which must be a pqwg config, instead of printing the result
    #[arg(long, requires = "keys")]
    in_place: bool,
}

pub(crate) fn run(Args { file: path, keys, in_place }: &Args) -> Result<()> {
    if let Some(new) = keys.as_ref().filter(|_| *in_place) {
        let file = ConfigFile::read(&Turn::take(path)?)?;
        let mut document = file.document()?;
        let replaced = take_from_server(&mut document, &file.config, new)?;
        file.check(document)?.write()?;
        mention(&replaced);
        output::note(format_args!("Changed {}; `pqwg reload` applies it.", path.display()));
        return Ok(());
    }

    let text = config::read_text(path)?;
    let config = Config::parse_with(&text, path, Options::default().allow_classic(true))?;
    config.warnings.iter().for_each(output::warn);
    if config.interface.save_config {
        output::warn(
            "with SaveConfig, a running interface may have peers that this file lacks; \
             run `wg-quick save` first",
        );
    }
    let mut document = Document::new(&text)?;
    if let Some(new) = keys {
        mention(&take_from_server(&mut document, &config, new)?);
        return output::print_secret(&document.finish());
    }
    from_wireguard(&mut document, &text, &config)?;
    output::print_secret(&document.finish())?;
    let classical = config.peers.iter().filter(|it| !it.public_key.protocol().is_post_quantum());
    output::note(format_args!(
        "Still classical: {}. `pqwg peer add` on a peer's name upgrades it.",
        output::count(classical.count() as u64, "peer")
    ));
    Ok(())
}

fn mention(replaced: &[Key]) {
    if !replaced.is_empty() {
        output::note(format_args!("Took the server's {}.", output::join(replaced, ", ")));
    }
}
