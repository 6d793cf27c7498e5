//! `set`, `setconf`, `addconf`, `syncconf` and `showconf`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use pqwg_config::config::{self, AnyPrivateKey, Cause, Config, Options, value};
use pqwg_config::{Mode, PeerChange, PrefixChange, PskSource, Request, SetWord, Status, text};
use pqwg_control::Client;
use pqwg_proto::{KeyError, PublicKey};

use crate::output;
use crate::target::Target;

const PEER_GRAMMAR: &str = "
`peer PEER` starts those of a peer, given by name, fingerprint, public key or @KEYFILE:
  remove
  endpoint HOST:PORT
  allowed-ips PREFIX,...        replaces them all; +PREFIX adds one and -PREFIX removes one
  preshared-key FILE            read now
  preshared-key-file FILE       read by the daemon whenever it changes
  preshared-key-command COMMAND
";

fn grammar() -> String {
    let list = |words: Vec<SetWord>| {
        output::join(words.iter().map(|it| format!("  {} {}\n", it.word, it.value)), "")
    };
    format!(
        "Settings of the interface come first:\n{}{PEER_GRAMMAR}{}\n\
         An empty value, or an empty key file, removes a setting that need not be there, unless it is a limit.",
        list(Request::set_words()),
        list(PeerChange::set_words())
    )
}

#[derive(clap::Args)]
#[command(after_help = grammar())]
pub(crate) struct Args {
    /// A running interface
    #[arg(value_name = "IFACE")]
    interface: String,
    /// Settings and their values, as listed below
    #[arg(value_name = "SETTING", required = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct ConfArgs {
    /// A running interface
    #[arg(value_name = "IFACE")]
    interface: String,
    /// A config; its addresses, routes, DNS and hooks are checked but not applied
    file: PathBuf,
}

pub(crate) fn set(args: &Args) -> Result<()> {
    let mut request = parse(args)?;
    // No rules of its own would leave a peer with those of its groups.
    let lifted = request.peers.iter_mut().filter_map(|peer| peer.may_reach.as_mut());
    let lifted: Vec<_> = lifted.filter(|rules| rules.is_empty()).collect();
    if !lifted.is_empty() && !Client::connect(&args.interface)?.status(false)?.groups.is_empty() {
        lifted.into_iter().for_each(|rules| rules.push(pqwg_proto::Reach::ANY));
    }
    apply(&args.interface, &request)
}

pub(crate) fn apply_file(args: &ConfArgs, mode: Mode) -> Result<()> {
    let status = Client::connect(&args.interface)?.status(false)?;
    let config =
        Config::load_with(&args.file, Options::default().allow_classic(status.allow_classic))?;
    let post_quantum: HashSet<_> = (status.peers.iter())
        .filter_map(|peer| peer.protocol.is_post_quantum().then_some(peer.fingerprint))
        .collect();
    for peer in &config.peers {
        let key = &peer.public_key;
        ensure!(
            key.protocol().is_post_quantum() || !post_quantum.contains(&key.fingerprint()),
            "{}:{}: this peer's PublicKey is the fingerprint of a post-quantum peer; give its whole \
             key, as `pqwg showconf` prints it",
            args.file.display(),
            peer.line
        );
    }
    config.warnings.iter().for_each(output::warn);
    let mut request = config.to_request(mode);
    if let Some(groups) = request.groups.as_mut().filter(|_| mode == Mode::Merge) {
        // The others stay, and so do the rules of one for which the file gives none.
        groups.retain(|it| {
            !it.may_reach.is_empty() || status.groups.iter().all(|old| old.name != it.name)
        });
        let given: HashSet<_> = groups.iter().map(|group| group.name).collect();
        groups.extend(status.groups.into_iter().filter(|old| !given.contains(&old.name)));
    }
    apply(&args.interface, &request)
}

pub(crate) fn showconf(interface: &str) -> Result<()> {
    output::print_secret(&text::render(&Client::connect(interface)?.status(true)?)?)
}

pub(crate) fn strip(target: &Target) -> Result<()> {
    output::print_secret(&text::render(&target.load()?.to_status())?)
}

/// Connects anew: reading a key may have waited for a passphrase, longer than a daemon waits.
fn apply(interface: &str, request: &Request) -> Result<()> {
    Client::connect(interface)?.apply(request).with_context(|| format!("cannot change {interface}"))
}

fn parse(args: &Args) -> Result<Request> {
    let mut request = Request::default();
    let mut status = None;
    let mut words = args.words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let mut text = || words.next().context("a value must follow");
        match (word, request.peers.last_mut()) {
            ("peer", _) => {
                text().and_then(|peer| find_peer(peer, &args.interface, &mut status)).map(|peer| {
                    request.peers.push(peer);
                })
            }
            (_, Some(peer)) => set_peer(peer, word, text),
            (_, None) => set_interface(&mut request, word, text),
        }
        .with_context(|| word.to_owned())?;
    }
    Ok(request)
}

fn set_interface<'a>(
    request: &mut Request,
    word: &str,
    mut text: impl FnMut() -> Result<&'a str>,
) -> Result<()> {
    match word {
        "private-key" => match key_in_file(text()?)? {
            Some(AnyPrivateKey::PostQuantum(key)) => request.private_key = Some(Some(key)),
            Some(AnyPrivateKey::Classic(key)) => request.classic_private_key = Some(Some(key)),
            None => (request.private_key, request.classic_private_key) = (Some(None), Some(None)),
        },
        _ => {
            let unknown = "not a setting of the interface; see `pqwg set --help`";
            ensure!(Request::set_words().iter().any(|known| known.word == word), unknown);
            request.set(word, text()?).context(unknown)??;
        }
    }
    Ok(())
}

fn set_peer<'a>(
    peer: &mut PeerChange,
    word: &str,
    mut text: impl FnMut() -> Result<&'a str>,
) -> Result<()> {
    match word {
        "remove" => peer.remove = true,
        "endpoint" => peer.endpoint = Some(value::endpoint(text()?)?),
        "allowed-ips" => set_allowed_ips(peer, text()?)?,
        "preshared-key" => {
            peer.psk = Some(key_in_file(text()?)?.map_or(PskSource::None, value::psk))
        }
        "preshared-key-file" => peer.psk = Some(PskSource::File(absolute(text()?)?)),
        "preshared-key-command" => peer.psk = Some(PskSource::Command(value::command(text()?)?)),
        _ => {
            let unknown = "not a setting of a peer; see `pqwg set --help`";
            ensure!(PeerChange::set_words().iter().any(|known| known.word == word), unknown);
            peer.set(word, text()?).context(unknown)??;
        }
    }
    Ok(())
}

/// As in `wg`, one signed entry makes the whole list an edit rather than a replacement.
fn set_allowed_ips(peer: &mut PeerChange, text: &str) -> Result<()> {
    peer.replace_allowed_ips |= !text.contains(['+', '-']);
    let entry = |entry: &str| {
        let typed = value::prefix(entry.strip_prefix(['+', '-']).unwrap_or(entry))?;
        let prefix = typed.trunc();
        if prefix != typed {
            output::warn(format_args!("{typed} has host bits set, and means {prefix}"));
        }
        Ok(if entry.starts_with('-') {
            PrefixChange::Remove(prefix)
        } else {
            PrefixChange::Add(prefix)
        })
    };
    for change in value::list(text, entry) {
        peer.allowed_ips.push(change?);
    }
    Ok(())
}

/// Only a name needs the status, whose size grows with the number of peers.
fn find_peer(word: &str, interface: &str, status: &mut Option<Status>) -> Result<PeerChange> {
    let typed = value::key::<PublicKey>(word);
    if let Ok(key) = typed {
        return Ok(by_key(key));
    }
    let status = match status {
        Some(status) => status,
        None => status.insert(Client::connect(interface)?.status(false)?),
    };
    if let Ok(name) = value::name(word)
        && let Some(peer) = status.peers.iter().find(|peer| peer.name.as_ref() == Some(&name))
    {
        let mut change = PeerChange::new(peer.fingerprint);
        // Should the peer go meanwhile, its fingerprint must not be taken for a classical key.
        change.update_only = true;
        return Ok(change);
    }
    match (word.strip_prefix('@'), typed) {
        (Some(file), _) => {
            let path = absolute(file)?;
            let mut change = by_key(config::read_secret_file(&path).context(file.to_owned())?);
            // A pipe is no place to find the key again.
            let is_kept = change.public_key.is_some() && path.is_file();
            change.public_key_file = is_kept.then_some(Some(path));
            Ok(change)
        }
        (None, Err(cause)) if word.contains(':') || word.ends_with('=') => bail!(cause),
        (None, _) => bail!("no peer is named {word:?}; `pqwg show` lists them"),
    }
}

/// Whether 44 characters are a fingerprint or a classical key is for the daemon to say.
fn by_key(key: PublicKey) -> PeerChange {
    if key.protocol().is_post_quantum() { key.into() } else { PeerChange::new(key.fingerprint()) }
}

/// `None` for an empty file, which is how `wg` removes a key.
fn key_in_file<T: FromStr<Err = KeyError>>(path: &str) -> Result<Option<T>> {
    match config::read_secret_file(&absolute(path)?) {
        Err(Cause::Key(KeyError::Empty)) => Ok(None),
        key => key.map(Some).with_context(|| path.to_owned()),
    }
}

fn absolute(path: &str) -> Result<PathBuf, Cause> {
    value::path(path, Path::new(""))
}
