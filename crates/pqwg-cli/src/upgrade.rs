//! In the daemon: once a peer's `NextPublicKey` has connected, it takes the old key's place.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use pqwg_config::Request;
use pqwg_config::files::folder_of;
use pqwg_control::Client;
use pqwg_fleet::{Server, Written};

use crate::editing::Editing;

/// The least time between two looks, however often the worker claims news.
const PAUSE: Duration = Duration::from_secs(1);

/// Has a thread of its own look for such a key. It sleeps until the next call.
pub(crate) fn look(name: &str) {
    static WAKE: OnceLock<SyncSender<()>> = OnceLock::new();
    let wake = WAKE.get_or_init(|| {
        let (name, (wake, woken)) = (name.to_owned(), sync_channel(1));
        let look = move |()| {
            if let Err(error) = promote_all(&name) {
                log::warn!(
                    "cannot put a NextPublicKey in use: {error:#}; make it the peer's PublicKey, \
                     and NextPresharedKey its PresharedKey, and reload"
                );
            }
            thread::sleep(PAUSE);
        };
        let spawned = thread::Builder::new().spawn(move || woken.into_iter().for_each(look));
        _ = spawned.inspect_err(|error| log::warn!("cannot put a NextPublicKey in use: {error}"));
        wake
    });
    let _ = wake.try_send(());
}

/// Refuses an upgrade that the daemon, which gives up root's power over files, could not finish.
pub(crate) fn require_possible(server: &Server, peer: &str) -> Result<()> {
    let path = server.file.path().canonicalize()?;
    let is_ours =
        |path: &Path| path.metadata().is_ok_and(|it| it.uid() == nix::unistd::geteuid().as_raw());
    let is_watched = server.running.is_none() || pqwg_host::config_path(&server.name).is_some();
    ensure!(
        is_watched && is_ours(&path) && is_ours(folder_of(&path)),
        "the old key of {peer} can work until the new one connects only if `pqwg up` starts the \
         interface, and root owns the config and its folder; `pqwg peer reissue --suite \
         mlkem768-x25519` replaces it at once"
    );
    Ok(())
}

fn promote_all(name: &str) -> Result<()> {
    while pqwg_host::config_path(name).is_some() {
        let editing = Editing::begin(&name.parse()?)?;
        editing.require_reachable()?;
        let Some(edit) = editing.server.promote()? else { break };
        // No route changes, and what else has been typed into the file waits for a reload.
        let (Written { config, changes, .. }, mut request) = (edit.write()?, Request::default());
        request.peers = changes;
        Client::connect(name)?.apply(&request)?;
        editing.note_saved(&config)?;
    }
    Ok(())
}
