//! A WireGuard config, made ready to move one peer at a time; and a device's, given new keys.

mod device;
mod names;

pub use device::take_from_server;
use pqwg_config::config::{Config, Key};
use pqwg_config::text::Lines;
use pqwg_edit::{Document, Place};

use crate::{Result, keys};

/// Adds a post-quantum key, `AllowClassic` and names to `document`, which is `text` and says `config`.
pub fn from_wireguard(document: &mut Document, text: &[u8], config: &Config) -> Result<()> {
    let (interface, mut added) = (&config.interface, Lines::default());
    if interface.private_key.is_none() {
        added.put_secret(Key::PrivateKey, keys::new_private_key()?.reveal());
    }
    let hook_may_set_key = interface.private_key.is_none() && !interface.post_up.is_empty();
    let has_classical_keys =
        interface.classic_private_key.is_some() || !config.peers.iter().all(keys::is_post_quantum);
    if interface.allow_classic == Some(true) || has_classical_keys || hook_may_set_key {
        added.put(Key::AllowClassic, true);
    }
    document.replace(Place::Interface, Key::AllowClassic, &added);
    names::add(document, text, config);
    Ok(())
}
