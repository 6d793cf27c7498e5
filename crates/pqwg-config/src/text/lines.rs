//! State written as config lines.

use std::fmt::Display;
use std::path::Path;

use pqwg_proto::{PublicKey, ReachError};
use zeroize::Zeroizing;

use super::Error;
use crate::config::{self, Cause, Config, Key, Options, SecretBuffer, Section};
use crate::settings::Kind;
use crate::{EndpointSpec, Expires, PeerStatus, PskSource, Status};

const ENTRIES_PER_LINE: usize = 32;

/// `Key = value` lines. It has no `Debug`, since a value may be a secret.
#[derive(Clone, Default, PartialEq)]
pub struct Lines(Vec<(Key, Zeroizing<String>)>);

impl Lines {
    /// One line of a peer, with a value that a user has typed on the command line.
    pub fn typed_for_peer(key: Key, text: &str) -> Result<Self, Cause> {
        if key.kind() == Kind::Secret
            || matches!(key.setting(), Key::PublicKey | Key::NextPublicKey)
        {
            return Err(Cause::Expected("a setting that is no key"));
        }
        let hides_a_part =
            text.contains(char::is_control) || text.contains('#') && !key.is_command();
        if hides_a_part || text.trim().is_empty() {
            return Err(Cause::Expected("a value on one line, without `#`"));
        }
        let mut line = Self::default();
        match key.kind() {
            Kind::Path => line.put(key, config::value::path(text, Path::new(""))?.display()),
            _ if key == Key::Expires => line.put(key, Expires::typed(text.trim())),
            _ => line.put(key, text.trim()),
        }
        let mut trial = SecretBuffer::default();
        line.write_section(&mut trial, Section::Peer);
        writeln!(trial, "PublicKey = {}", PublicKey::classic([0; 32]));
        match Config::parse_with(&trial, "", Options::default().allow_classic(true)) {
            // Only the whole config can tell which groups there are.
            Ok(_) | Err(config::Error { cause: Cause::Reach(ReachError::UnknownGroup), .. }) => {
                Ok(line)
            }
            Err(error) => Err(error.cause),
        }
    }

    /// Adds a value that has been validated, or that cannot hold a line break or `#`.
    pub fn put(&mut self, key: Key, value: impl ToString) {
        self.put_secret(key, Zeroizing::new(value.to_string()));
    }

    /// Adds the value, if there is one.
    pub fn put_some(&mut self, key: Key, value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.put(key, value));
    }

    /// Adds a value without copying it.
    pub fn put_secret(&mut self, key: Key, value: Zeroizing<String>) {
        self.0.push((key, value));
    }

    /// Adds a list, on as many lines as it needs.
    pub fn put_list(&mut self, key: Key, entries: &[impl Display]) {
        for line in entries.chunks(ENTRIES_PER_LINE) {
            self.put(key, line.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
        }
    }

    /// Adds a path, unless it would read back as another.
    pub fn put_path(&mut self, key: Key, path: &Path) -> Result<(), Error> {
        check_path(key, path).map(|()| self.put(key, path.display()))
    }

    /// Adds all of `other`.
    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The lines of one setting, under any of its keys.
    pub fn only(&self, setting: Key) -> Self {
        Self(self.0.iter().filter(|(key, _)| key.setting() == setting).cloned().collect())
    }

    /// All but the lines of one setting.
    pub fn without(mut self, setting: Key) -> Self {
        self.0.retain(|(key, _)| key.setting() != setting);
        self
    }

    /// The value of each line with this key.
    pub fn values(&self, wanted: Key) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| *key == wanted).map(|(_, value)| value.as_str())
    }

    /// The value of each line of one setting, under any of its keys.
    pub fn values_of(&self, setting: Key) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key.setting() == setting).map(|(_, it)| it.as_str())
    }

    /// The settings that have lines, in order.
    pub fn settings(&self) -> Vec<Key> {
        let mut settings = Vec::new();
        for setting in self.0.iter().map(|(key, _)| key.setting()) {
            if !settings.contains(&setting) {
                settings.push(setting);
            }
        }
        settings
    }

    /// Each line.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &str)> {
        self.0.iter().map(|(key, value)| (*key, value.as_str()))
    }

    /// Whether there are no lines.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes a whole section of a new file.
    pub fn write_section(&self, out: &mut SecretBuffer, section: Section) {
        writeln!(out, "{}{section}", if section == Section::Interface { "" } else { "\n" });
        self.write(out, "\n");
    }

    /// The settings whose lines are not the same in `other`.
    pub fn differing(&self, other: &Self) -> Vec<Key> {
        let mut settings = Vec::new();
        if self != other {
            settings = other.settings();
            settings.extend(self.settings().into_iter().filter(|&it| other.only(it).is_empty()));
            settings.retain(|&setting| self.only(setting) != other.only(setting));
        }
        settings
    }

    /// An interface's own settings. An automatic mark is none of them.
    pub fn of_interface(status: &Status) -> Self {
        let mut out = Self::default();
        status.write(&mut out);
        out = out.without(Key::Groups);
        if status.fwmark_is_automatic { out.without(Key::FwMark) } else { out }
    }

    /// A peer's settings, but for its public key.
    pub fn of_peer(peer: &PeerStatus) -> Self {
        let mut out = Self::default();
        match &peer.psk_source {
            PskSource::Key(key) => out.put_secret(Key::PresharedKey, key.reveal()),
            PskSource::File(path) => out.put(Key::PresharedKeyFile, path.display()),
            PskSource::Command(command) => out.put(Key::PresharedKeyCommand, command),
            PskSource::None => {}
        }
        let mut prefixes = peer.allowed_ips.clone();
        prefixes.sort_unstable();
        out.put_list(Key::AllowedIPs, &prefixes);
        // A name outlives the address that it has now; an address gives way to where the peer has roamed.
        // But a fallback, or an address that a relay led to, is not where it has roamed.
        let roamed = peer.endpoint.filter(|_| peer.fallback.is_empty() && peer.via.is_none());
        match (&peer.configured_endpoint, roamed) {
            (Some(EndpointSpec::Address(_)) | None, Some(roamed)) => out.put(Key::Endpoint, roamed),
            (configured, _) => out.put_some(Key::Endpoint, configured.as_ref()),
        }
        peer.write(&mut out);
        out
    }

    /// A peer's whole section: its name, its key, and the rest.
    pub fn of_whole_peer(peer: &PeerStatus) -> Result<Self, Error> {
        let key = peer.public_key.as_ref().ok_or(Error::NoWholeKey)?;
        let still_holds_key = |path: &&Path| {
            check_path(Key::PublicKeyFile, path).is_ok()
                && path.is_file()
                && config::read_secret_file::<PublicKey>(path).is_ok_and(|found| found == *key)
        };
        let settings = Self::of_peer(peer);
        let mut out = settings.only(Key::Name);
        match peer.public_key_file.as_deref().filter(still_holds_key) {
            Some(path) => out.put(Key::PublicKeyFile, path.display()),
            None => out.put(Key::PublicKey, key),
        }
        out.append(settings.without(Key::Name));
        out.put_some(Key::FromPeersFile, peer.from_peers_file.then_some(true));
        out.checked()
    }

    /// These lines, unless a path in them would read back as another.
    pub fn checked(self) -> Result<Self, Error> {
        let mut paths = self.0.iter().filter(|(key, _)| key.kind() == Kind::Path);
        paths.try_for_each(|(key, path)| check_path(*key, Path::new(path.as_str())))?;
        Ok(self)
    }

    /// Writes the lines, each with this ending.
    pub fn write(&self, out: &mut SecretBuffer, newline: &str) {
        for (key, value) in &self.0 {
            write!(out, "{key} = {}{newline}", value.as_str());
        }
    }
}

/// A peer's settings, with the endpoint that it was given and not the one that it has roamed to.
pub fn as_configured(peer: &PeerStatus) -> Lines {
    let mut lines = Lines::of_peer(peer).without(Key::Endpoint);
    lines.put_some(Key::Endpoint, peer.configured_endpoint.as_ref());
    lines
}

/// A config that loads to the state in `status`, which must hold whole keys.
pub fn render(status: &Status) -> Result<SecretBuffer, Error> {
    let mut out = SecretBuffer::default();
    Lines::of_interface(status).checked()?.write_section(&mut out, Section::Interface);
    for group in &status.groups {
        let mut lines = Lines::default();
        lines.put(Key::Name, group.name);
        lines.put_list(Key::MayReach, &group.may_reach);
        lines.write_section(&mut out, Section::Group);
    }
    for peer in &status.peers {
        Lines::of_whole_peer(peer)?.write_section(&mut out, Section::Peer);
    }
    Ok(out)
}

fn check_path(key: Key, path: &Path) -> Result<(), Error> {
    let is_special = |c: char| c == '#' || c.is_control();
    match path.to_str() {
        Some(text) if text.trim() == text && !text.contains(is_special) => Ok(()),
        _ => Err(Error::UnwritablePath(key, path.into())),
    }
}
