//! `migrate`: a WireGuard config, made ready to move one peer at a time.

mod device;
mod names;

use std::path::Path;

use anyhow::Result;
use pqwg_config::config::{self, Config, Key, Options};
use pqwg_config::text::Lines;
use pqwg_edit::{Document, Place};

use crate::{keys, output};

pub(crate) fn run(path: &Path, new_keys: Option<&Path>) -> Result<()> {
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
    if let Some(new_keys) = new_keys {
        device::take_keys(&mut document, &config, new_keys)?;
        return output::print_secret(&document.finish());
    }

    let mut added = Lines::default();
    if config.interface.private_key.is_none() {
        added.put_secret(Key::PrivateKey, keys::new_private_key()?.reveal());
    }
    let classical =
        config.peers.iter().filter(|peer| !peer.public_key.protocol().is_post_quantum());
    let classical = classical.count();
    let interface = &config.interface;
    let hook_may_set_key = interface.private_key.is_none() && !interface.post_up.is_empty();
    let has_classical_keys = classical > 0 || interface.classic_private_key.is_some();
    if interface.allow_classic == Some(true) || has_classical_keys || hook_may_set_key {
        added.put(Key::AllowClassic, true);
    }
    document.replace(Place::Interface, Key::AllowClassic, &added);

    names::add(&mut document, &text, &config);

    output::print_secret(&document.finish())?;
    output::note(format_args!(
        "Still classical: {}. `pqwg peer add` on a peer's name upgrades it.",
        output::count(classical as u64, "peer")
    ));
    Ok(())
}
