//! What can be wrong with a config. Of the file's text, only a key file's path is ever quoted.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use pqwg_proto::{KeyError, ReachError};

use super::{Key, Section};
use crate::{MAX_PEERS, MAX_PREFIXES};

/// Why a config was refused, and where.
#[derive(Debug)]
#[non_exhaustive]
pub struct Error {
    /// The config file.
    pub path: PathBuf,
    /// The line, from 1, unless the whole file is at fault.
    pub line: Option<usize>,
    /// The line's key.
    pub key: Option<Key>,
    /// What is wrong.
    pub cause: Cause,
}

/// Something accepted that is probably not meant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// The config file.
    pub path: PathBuf,
    /// The line, from 1.
    pub line: usize,
    /// What is odd, and what to do.
    pub message: String,
}

/// What is wrong with a file, a line or a value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Cause {
    #[error("cannot read the file: {0}")]
    Read(io::Error),
    #[error("{}: {}", .0.display(), .1)]
    InKeyFile(PathBuf, Box<Cause>),
    #[error("the file is larger than the limit of {} MiB; is it the right file?", .0 >> 20)]
    FileTooLarge(usize),
    #[error("the line is longer than the limit of 2 MiB; spread a long list over several lines")]
    LineTooLong,
    #[error("this is not UTF-8 text; save the file as plain UTF-8")]
    NotText,
    #[error("the line holds a control character; save the file as plain text with LF or CRLF")]
    ControlCharacter,
    #[error("there is no [Interface] or [Peer] section; is it the right file?")]
    NoSections,
    #[error(
        "unknown section; there are only [Interface], [Peer] and [Group], each on a line of its own"
    )]
    UnknownSection,
    #[error(
        "expected `Key = value`, a [Section] or a `#` comment; a long key must stay on one line"
    )]
    Syntax,
    #[error("unknown key; {}", suggest(*.0))]
    UnknownKey(Option<Key>),
    #[error("this key belongs under {0}")]
    WrongSection(Section),
    #[error("write the value without quotation marks")]
    Quoted,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("the value is empty; `{0}` lifts the limit")]
    EmptyLimit(&'static str),
    #[error("entry {position}: expected {expected}")]
    ExpectedInList { position: usize, expected: &'static str },
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Reach(#[from] ReachError),
    #[error("expected the path of a file, but this looks like a key itself")]
    KeyForPath,
    #[error("key files are not allowed here; give the key itself")]
    KeyFilesRefused,
    #[error("this [Peer] has no PublicKey or PublicKeyFile")]
    NoPublicKey,
    #[error("this [Group] has no Name")]
    NoGroupName,
    #[error("the peer at line {0} has the same key; give each peer its own")]
    SameKey(usize),
    #[error("the peer at line {0} has the same name; give each peer its own")]
    SameName(usize),
    #[error("a PeersFile holds only [Peer] sections, with no command, file name, secret or group")]
    NotInPeersFile,
    #[error("the first [Peer] must be the server that is followed, with a post-quantum key")]
    NoServer,
    #[error("exits come from a server's profile, so this needs Follow")]
    ExitWithoutFollow,
    #[error("this needs a post-quantum PrivateKey or PrivateKeyFile in the config")]
    NoOwnKey,
    #[error(
        "SaveConfig would write the profile into the config, where it could never change; remove it"
    )]
    FollowAndSave,
    #[error(
        "this is no profile that this version can read; delete it, and the server sends it again \
         once the interface is up"
    )]
    DamagedProfile,
    #[error("this peer already has {0}; keep one source for its preshared key")]
    SecondPskSource(Key),
    #[error(
        "this is a classical WireGuard key, which is not post-quantum; make a new one with \
         `pqwg genkey`, or keep it with `AllowClassic = true` under [Interface] (see `pqwg migrate`)"
    )]
    ClassicPrivateKey,
    #[error(
        "a 44-character value is a classical WireGuard key, which is not post-quantum, or a \
         fingerprint pasted in place of a key; give the whole output of `pqwg pubkey`, or allow \
         classical peers with `AllowClassic = true` under [Interface]"
    )]
    ClassicPublicKey,
    #[error("more than the limit of {MAX_PEERS} peers; spread them over several interfaces")]
    TooManyPeers,
    #[error("more than the limit of {MAX_PREFIXES} allowed prefixes; merge neighbouring ones")]
    TooManyPrefixes,
    #[error("more than the limit of {0} entries")]
    TooManyEntries(usize),
}

fn suggest(near: Option<Key>) -> String {
    match near {
        Some(key) => format!("did you mean {key}?"),
        None => "correct the line or make it a `#` comment".into(),
    }
}

impl Cause {
    /// Names the file, but for a part of its path that does not exist and could be a damaged key.
    pub(crate) fn in_key_file(self, path: &Path) -> Self {
        let existing = path.ancestors().find(|it| it.exists()).unwrap_or(Path::new(""));
        let rest = path.strip_prefix(existing).unwrap_or(path).to_string_lossy();
        let mut runs = rest.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
        let is_random = |run: &str| {
            run.len() >= 20 && run.matches(char::is_uppercase).count() >= (run.len() / 5).min(6)
        };
        let shown = if runs.any(is_random) { existing.join("...") } else { path.into() };
        Self::InKeyFile(shown, Box::new(self))
    }
}

impl Error {
    pub(crate) fn in_file(path: &Path, cause: Cause) -> Self {
        Self { path: path.into(), line: None, key: None, cause }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if let Some(key) = self.key {
            write!(f, ": {key}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for Error {}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.path.display(), self.line, self.message)
    }
}
