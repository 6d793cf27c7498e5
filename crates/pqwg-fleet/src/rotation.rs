//! The edits that start and finish the rotation of an interface's private key.
//!
//! Each is one atomic replacement of the config. A key file that it names is there before, and one
//! that it no longer names goes only after, so a crash at any point leaves a config that works.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use pqwg_config::config::{self, AnyPrivateKey, Config, Key, Line, value};
use pqwg_config::files::{WriteError, folder_of, hidden_name};
use pqwg_config::text::Lines;
use pqwg_config::words::join;
use pqwg_config::{History, PeerStatus, Problem};
use pqwg_edit::{Document, NewFiles, Place};
use pqwg_proto::PrivateKey;
use zeroize::Zeroizing;

use crate::{Result, Server, keys};

/// The drafts of 0.1.0 and 0.2.0 had random names that start so, and outlived a Ctrl-C.
const OLD_DRAFT: &str = ".pqwg-";
/// The most peers that a message names.
const NAMED: usize = 20;

impl Server {
    /// Gives the config a new post-quantum key, and makes the present one the previous. If that
    /// stands in a key file, the new one gets a file too.
    pub fn start_rotation(&self) -> Result<Config> {
        let (name, folder) = (&self.name, folder_of(self.file.path()));
        if self.config().interface.previous_private_key.is_some() {
            // The last one was cut short, and has yet to reach the interface.
            if self.lacks_new_key() {
                return Ok(self.config().clone());
            }
            refuse!(
                "a rotation of {name} is under way: `pqwg pubkey --config {name}` prints its new \
                 key, and `pqwg rotate {name} --finish` ends it"
            );
        }
        let mut document = self.file.document()?;
        let (mut present, mut classical) = (None, Lines::default());
        for (key, text) in document.lines(Place::Interface).only(Key::PrivateKey).iter() {
            let private = match key {
                Key::PrivateKey => value::key(text)?,
                _ => config::read_secret_file(&value::path(text, folder)?)?,
            };
            let text = Zeroizing::new(text.to_owned());
            match private {
                AnyPrivateKey::PostQuantum(_) => present = Some((key, text)),
                AnyPrivateKey::Classic(_) => classical.put_secret(key, text),
            }
        }

        let new = keys::new_private_key()?;
        let public = new.public_key(keys::common_suite(self.config()))?;
        let (mut lines, mut files) = (Lines::default(), NewFiles::default());
        match present {
            None => {
                refuse!("the config has no post-quantum PrivateKey, so there is none to rotate")
            }
            Some((Key::PrivateKey, text)) => {
                lines.put_secret(Key::PrivateKey, new.reveal());
                lines.put_secret(Key::PreviousPrivateKey, text);
            }
            Some((_, path)) => {
                let id = base16ct::lower::encode_string(&public.fingerprint().as_bytes()[..4]);
                let key_file = PathBuf::from(format!("{name}-{id}.key"));
                let contents = Zeroizing::new([&new.reveal(), "\n"].concat());
                files.create(&folder.join(&key_file), contents.as_bytes())?;
                lines.put_path(Key::PrivateKeyFile, &key_file)?;
                lines.put_secret(Key::PreviousPrivateKeyFile, path);
            }
        }
        lines.append(classical);
        document.replace(Place::Interface, Key::PrivateKey, &lines);
        let edited = self.file.check(document)?;
        // Once the config may have been replaced, the new key must stay.
        files.keep();
        Ok(edited.write()?)
    }

    /// Whether the file or the interface has a previous key.
    pub fn is_rotating(&self) -> bool {
        self.config().interface.previous_private_key.is_some()
            || self.running.as_ref().is_some_and(|it| it.previous_private_key.is_some())
    }

    /// Takes the previous key out of the config. [`Self::erase_key_file`] does the rest.
    ///
    /// Without `force`, each peer that has not expired must have been seen on the new key.
    pub fn finish_rotation(&self, force: bool) -> Result<Config> {
        if self.lacks_new_key() {
            refuse!(
                "{0} does not answer for its new key yet; run `pqwg rotate {0}` again",
                self.name
            );
        }
        let behind = if self.is_rotating() { self.behind() } else { Vec::new() };
        let causes =
            [(true, "last seen on the previous key"), (false, "not yet seen on the new key")];
        let cut_off = causes.into_iter().filter_map(|(is_on_previous, cause)| {
            let peers = behind.iter().filter(|peer| peer.problem != Some(Problem::Expired));
            let named = names(peers.filter(|peer| peer.uses_previous_key == is_on_previous));
            (!named.is_empty()).then(|| format!("{named}, {cause}"))
        });
        let cut_off = join(cut_off, ", and ");
        if !cut_off.is_empty() && !force {
            refuse!(
                "that would cut off {cut_off}; give them the new one and let them connect, or add --force"
            );
        }
        let config = self.remove_previous_key()?;
        if !behind.is_empty() {
            log::warn!("these need the new key to connect: {}", names(behind.iter()));
        }
        Ok(config)
    }

    fn lacks_new_key(&self) -> bool {
        let key = &self.config().interface.private_key;
        key.is_some() && self.running.as_ref().is_some_and(|it| it.private_key != *key)
    }

    /// The peers, of the interface or of the file, that were not last seen on the new key.
    fn behind(&self) -> Vec<PeerStatus> {
        let mut peers = self.running.as_ref().map(|it| it.peers.clone()).unwrap_or_default();
        let running: HashSet<_> = peers.iter().map(|peer| peer.fingerprint).collect();
        let mut listed = self.config().to_status();
        listed.peers.retain(|peer| !running.contains(&peer.fingerprint));
        History::of(&self.name).fill(&mut listed);
        peers.append(&mut listed.peers);
        peers.retain(|peer| peer.protocol.is_post_quantum() && !peer.uses_current_key);
        peers
    }

    fn remove_previous_key(&self) -> Result<Config> {
        let Some(previous) = &self.config().interface.previous_private_key else {
            return Ok(self.config().clone());
        };
        let (folder, mut document) = (folder_of(self.file.path()), self.file.document()?);
        let lines = document.lines(Place::Interface).only(Key::PreviousPrivateKey);
        if let Some((Key::PreviousPrivateKeyFile, text)) = lines.iter().last() {
            let link = self.doomed_link();
            let _ = fs::remove_file(&link);
            symlink(value::path(text, folder)?, &link).map_err(|cause| WriteError(link, cause))?;
        }
        erase_old_drafts(&fs::canonicalize(self.file.path()).unwrap_or_default(), previous);
        document.replace(Place::Interface, Key::PreviousPrivateKey, &Lines::default());
        Ok(self.file.check(document)?.write()?)
    }

    /// Deletes the file of a key that has left the config, unless this config or one in `folders`
    /// names it. Tells whether there was such a file, as there is after a finish that was cut short.
    pub fn erase_key_file(&self, folders: &[PathBuf]) -> Result<bool> {
        let link = self.doomed_link();
        let Ok(path) = fs::read_link(&link) else { return Ok(false) };
        // A finish that was cut short before it replaced the config has erased nothing.
        let lines = Document::new(&config::read_text(self.file.path())?)?.lines(Place::Interface);
        if lines.values(Key::PreviousPrivateKeyFile).next().is_some() {
            return Ok(false);
        }
        let remains = |path: &Path| format!("the previous key is still in {}", path.display());
        let mut folders = folders.iter().map(PathBuf::as_path).chain([folder_of(self.file.path())]);
        if let Some(user) = folders.find_map(|folder| config_that_names(&path, folder)) {
            log::warn!("{}, which {} names", remains(&path), user.display());
        } else {
            let linked = path.canonicalize().ok().filter(|_| path.is_symlink());
            match fs::remove_file(&path) {
                Err(cause) if cause.kind() != ErrorKind::NotFound => {
                    let _ = fs::remove_file(link);
                    refuse!("{}: {cause}", remains(&path))
                }
                _ => linked.inspect(|it| log::warn!("{}; only the link is deleted", remains(it))),
            };
        }
        let _ = fs::remove_file(link);
        Ok(true)
    }

    /// A link to the key file that is to go, which outlasts the line that named it.
    fn doomed_link(&self) -> PathBuf {
        self.file.path().with_file_name(hidden_name(self.file.path(), "erase"))
    }
}

fn names<'a>(mut peers: impl Iterator<Item = &'a PeerStatus>) -> String {
    let named = join(peers.by_ref().take(NAMED).map(PeerStatus::label), ", ");
    match peers.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn erase_old_drafts(config: &Path, key: &PrivateKey) {
    let key = key.reveal();
    let holds_key = |text: &[u8]| text.windows(key.len()).any(|part| part == key.as_bytes());
    for entry in fs::read_dir(folder_of(config)).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(OLD_DRAFT)
            && config::read_text(&entry.path()).is_ok_and(|text| holds_key(&text))
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// A config in `folder` that has a use for a file, or may have: that may be the only copy of a key.
fn config_that_names(file: &Path, folder: &Path) -> Option<PathBuf> {
    let name = file.file_name()?;
    let is_config = |path: &PathBuf| {
        path.is_file() && path.extension().is_some_and(|it| it.eq_ignore_ascii_case("conf"))
    };
    let is_same = |path: PathBuf| path.canonicalize().ok() == file.canonicalize().ok();
    let names_it = |line: &[u8]| match Line::parse(line) {
        Ok(Line::Blank | Line::Header(_)) => false,
        Ok(Line::Setting(key, text)) if !key.is_command() => {
            file.exists() && value::path(text, folder).is_ok_and(is_same)
        }
        // A hook, or a line that we cannot read, may have the name anywhere.
        _ => String::from_utf8_lossy(line).contains(&*name.to_string_lossy()),
    };
    fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path()).filter(is_config).find(|path| {
        config::read_text(path).map_or(true, |text| text.split(|&byte| byte == b'\n').any(names_it))
    })
}
