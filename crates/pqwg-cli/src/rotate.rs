//! `pqwg rotate`: a new private key, while the old one still answers.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pqwg_config::{PeerStatus, Request, Status};
use pqwg_control::{Client, ClientError};
use pqwg_edit::{ConfigFile, Turn};
use pqwg_proto::PrivateKey;

use crate::target::Target;
use crate::{host, keys, output};

/// The most peers that a message names.
const NAMED: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The interface or its config
    #[arg(value_name = "NAME|FILE")]
    target: Target,
    /// Erase the previous key, once no peer uses it
    #[arg(long)]
    finish: bool,
    /// Finish even if that cuts peers off
    #[arg(long, requires = "finish")]
    force: bool,
}

/// The file is changed first, so that no key is ever in use that a restart would lose.
pub(crate) fn run(args: &Args) -> Result<()> {
    let target = &host::as_started(&args.target);
    let file = ConfigFile::read(&Turn::take(&target.path)?)?;
    let running = match Client::connect(&target.name).and_then(|mut client| client.status(false)) {
        Err(ClientError::NotRunning(_)) => None,
        status => Some(status?),
    };
    if let Some(running) = &running {
        ensure!(
            running.private_key == file.config.interface.private_key,
            "the running {} has another private key than {}; run `pqwg reload` first",
            target.name,
            target.path.display()
        );
    }
    match args.finish {
        false => start(target, &file, running.is_some()),
        true => finish(target, &file, running.as_ref(), args.force),
    }
}

fn start(target: &Target, file: &ConfigFile, is_up: bool) -> Result<()> {
    let (name, interface) = (&target.name, &file.config.interface);
    ensure!(
        interface.previous_private_key.is_none(),
        "a rotation of {name} is under way: `pqwg pubkey --config {name}` prints its new key, and \
         `pqwg rotate {name} --finish` ends it"
    );
    let new = keys::new_private_key()?;
    let public = new.public_key(keys::common_suite(&file.config))?;
    let [a, b, c, d, ..] = *public.fingerprint().as_bytes();
    let key_file = format!("{name}-{:08x}.key", u32::from_be_bytes([a, b, c, d]));
    file.start_rotation(&new, Path::new(&key_file))?;
    if is_up {
        set_keys(name, Some(new), interface.private_key.clone())?;
    }
    output::note(format_args!(
        "{name} has a new key, and the previous one still answers. Give each peer this PublicKey; \
         `pqwg show {name}` tells who has yet to use it. Then run `pqwg rotate {name} --finish`."
    ));
    output::line(public)
}

fn finish(target: &Target, file: &ConfigFile, running: Option<&Status>, force: bool) -> Result<()> {
    let (name, interface) = (&target.name, &file.config.interface);
    let answers = running.is_some_and(|status| status.previous_private_key.is_some());
    ensure!(answers || interface.previous_private_key.is_some(), "{name} has no previous key");

    let peers = running.map_or_else(|| file.config.to_status().peers, |it| it.peers.clone());
    let behind = names(&peers, |peer| peer.uses_previous_key);
    ensure!(
        behind.is_empty() || force,
        "that would cut off {behind}, last seen on the previous key; give them the new one, or add --force"
    );
    let key_file = file.finish_rotation()?;
    // A second run would not know of the key file, so neither failure may prevent the other step.
    let deleted = key_file.map_or(Ok(()), |path| delete_key_file(file, &path));
    if running.is_some() {
        set_keys(name, interface.private_key.clone(), None)?;
    }
    deleted?;

    let unseen = names(&peers, |peer| peer.protocol.is_post_quantum() && peer.handshakes == 0);
    if !unseen.is_empty() {
        output::warn(format_args!(
            "not seen on either key, and need the new one to connect: {unseen}"
        ));
    }
    output::note(format_args!("{name} no longer has its previous key."));
    Ok(())
}

fn delete_key_file(config: &ConfigFile, path: &Path) -> Result<()> {
    let remains = |path: &Path| format!("the previous key is still in {}", path.display());
    if config.is_named_in_folder(path) {
        output::warn(format_args!("{}, which a config in this folder names", remains(path)));
        return Ok(());
    }
    let linked = path.canonicalize().ok().filter(|_| path.is_symlink());
    fs::remove_file(path).with_context(|| remains(path))?;
    linked.inspect(|it| output::warn(format_args!("{}; only the link is deleted", remains(it))));
    Ok(())
}

fn set_keys(name: &str, key: Option<PrivateKey>, previous: Option<PrivateKey>) -> Result<()> {
    let mut request = Request::default();
    (request.private_key, request.previous_private_key) = (Some(key), Some(previous));
    Client::connect(name).and_then(|mut client| client.apply(&request)).context(
        "the file is changed, but the running interface is not; `pqwg reload` or a restart applies it",
    )
}

fn names(peers: &[PeerStatus], is_meant: impl Fn(&PeerStatus) -> bool) -> String {
    let mut meant = peers.iter().filter(|peer| is_meant(peer));
    let named = output::join(meant.by_ref().take(NAMED).map(PeerStatus::label), ", ");
    match meant.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
