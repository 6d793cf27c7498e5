//! Turns lines into a [`Config`], in one pass.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use pqwg_proto::{Fingerprint, GroupName, IpNet, MayReach, PublicKey};

use super::repeats::Repeats;
use super::value::{self, AnyPrivateKey, DnsEntry};
use super::{
    Cause, Config, Error, Key, Line, Options, PeerConfig, Section, Warning, groups, input,
    peers_file,
};
use crate::profile::Held;
use crate::settings::{Kind, MAX_ENTRIES_IN_ALL, Slot};
use crate::{MAX_PEERS, MAX_PREFIXES, PskSource};

/// Public keys that have been read, by their stand-in or the path of their file.
pub(crate) type KnownKeys = HashMap<String, PublicKey>;

struct Parser<'a> {
    path: &'a Path,
    options: Options,
    known_keys: &'a KnownKeys,
    is_peers_file: bool,
    repeats: Repeats,
    config: Config,
    line: usize,
    section: Option<Section>,
    interface_line: Option<usize>,
    /// A group's settings are a peer's, so it is read into this too.
    peer: PeerDraft,
    groups: groups::Sections,
    /// Whether anyone can read the file, until that has been said.
    exposed: bool,
    /// The first classical key, which a later `AllowClassic` may still permit.
    first_classic: Option<(usize, Key)>,
    prefix_count: usize,
    /// The entries of all other lists.
    entry_count: usize,
    // Each maps to the header line of the peer that has it.
    keys: HashMap<Fingerprint, usize>,
    names: HashMap<String, usize>,
    prefixes: HashMap<IpNet, usize>,
}

/// The peer being read, and where some of its settings stand.
struct PeerDraft {
    config: PeerConfig,
    /// `None` while the public key in `config` is only a placeholder.
    public_key: Option<(usize, Key)>,
    name_line: usize,
    psk: Option<Key>,
}

impl Default for PeerDraft {
    fn default() -> Self {
        let config = PeerConfig::blank(PublicKey::classic([0; 32]));
        Self { config, public_key: None, name_line: 0, psk: None }
    }
}

pub(crate) fn parse(
    source: impl Read,
    path: &Path,
    options: Options,
    exposed: bool,
    known_keys: &KnownKeys,
) -> Result<Config, Error> {
    Parser { exposed, ..Parser::new(path, options, known_keys) }.read(source)
}

impl<'a> Parser<'a> {
    fn new(path: &'a Path, options: Options, known_keys: &'a KnownKeys) -> Self {
        Self {
            path,
            options,
            known_keys,
            is_peers_file: false,
            repeats: Repeats::default(),
            config: Config::default(),
            line: 0,
            section: None,
            interface_line: None,
            peer: PeerDraft::default(),
            groups: groups::Sections::default(),
            exposed: false,
            first_classic: None,
            prefix_count: 0,
            entry_count: 0,
            keys: HashMap::new(),
            names: HashMap::new(),
            prefixes: HashMap::new(),
        }
    }

    fn read(mut self, source: impl Read) -> Result<Config, Error> {
        input::each_line(source, self.path, |number, line| {
            self.line = number;
            self.take(line)
        })?;
        self.finish()
    }

    fn take(&mut self, line: &[u8]) -> Result<(), Error> {
        match Line::parse(line).map_err(|cause| self.error(self.line, None, cause))? {
            Line::Blank => Ok(()),
            Line::Header(section) => self.begin(section),
            Line::Setting(key, text) => {
                let key = self.section.map_or(key, |section| key.within(section));
                self.set(key, text).map_err(|cause| self.error(self.line, Some(key), cause))
            }
        }
    }

    fn begin(&mut self, section: Section) -> Result<(), Error> {
        self.end_section()?;
        self.section = Some(section);
        self.repeats.begin_peer();
        match section {
            Section::Interface | Section::Group if self.is_peers_file => {
                return Err(self.error(self.line, None, Cause::NotInPeersFile));
            }
            Section::Interface => self.interface_line = self.interface_line.or(Some(self.line)),
            Section::Peer if self.config.peers.len() + self.config.invited.len() == MAX_PEERS => {
                return Err(self.error(self.line, None, Cause::TooManyPeers));
            }
            Section::Peer | Section::Group => self.peer.config.line = self.line,
        }
        Ok(())
    }

    fn set(&mut self, key: Key, text: &str) -> Result<(), Cause> {
        let is_of_group = self.section == Some(Section::Group) && key.is_for_groups();
        if self.section != Some(key.section()) && !is_of_group {
            return Err(Cause::WrongSection(key.section()));
        }
        if value::is_quoted(text) && !key.is_command() {
            return Err(Cause::Quoted);
        }
        let has_password = key == Key::HttpProxy && text.contains('@');
        match if has_password { Kind::Secret } else { key.kind() } {
            kind if self.is_peers_file && kind != Kind::Text => Err(Cause::NotInPeersFile),
            Kind::Secret if std::mem::take(&mut self.exposed) => {
                self.warn(
                    self.line,
                    "every user can read this file and its secrets; `chmod 600` it",
                );
                self.store(key, text)
            }
            Kind::SecretFile => {
                let path = self.resolve(text)?;
                let file = self.open_key_file(&path)?;
                if input::is_readable_by_others(&file) {
                    self.warn(self.line, "every user can read this key file; `chmod 600` it");
                }
                let stored = input::read_key_text(file).and_then(|text| self.store(key, &text));
                stored.map_err(|cause| cause.in_key_file(&path))
            }
            Kind::Path => self.store(key, &self.resolve(text)?.to_string_lossy()),
            _ => self.store(key, text),
        }
    }

    /// By now a path is absolute, and a secret's file has given way to the secret.
    fn store(&mut self, key: Key, text: &str) -> Result<(), Cause> {
        if let Some(warning) = self.repeats.note(self.line, key, text) {
            self.warn(self.line, warning);
        }
        let (interface, peer) = (&mut self.config.interface, &mut self.peer.config);
        if key == Key::Name {
            self.peer.name_line = self.line;
        }
        peer.has_own_rate_limit |= key == Key::RateLimit;
        let rules = (key == Key::MayReach).then(|| peer.take_reach_words(text));
        let Some(text) = rules.as_ref().map_or(Some(text), Option::as_deref) else { return Ok(()) };
        match key {
            Key::PrivateKey | Key::PrivateKeyFile => self.set_private_key(key, value::key(text)?),
            Key::DNS => {
                for entry in value::list(text, value::dns_entry) {
                    match entry? {
                        DnsEntry::Server(server) => interface.dns.put_bounded(server)?,
                        DnsEntry::Search(domain) => interface.dns_search.put_bounded(domain)?,
                    }
                }
            }
            Key::PublicKey | Key::PublicKeyFile => self.set_public_key(key, text)?,
            Key::PeersFile if self.options.refuse_key_files => return Err(Cause::KeyFilesRefused),
            Key::PresharedKey => self.set_psk(key, value::psk(value::key(text)?))?,
            Key::PresharedKeyFile => self.set_psk(key, PskSource::File(text.into()))?,
            Key::PresharedKeyCommand => {
                self.set_psk(key, PskSource::Command(value::command(text)?))?;
            }
            Key::AllowedIPs => {
                for prefix in value::list(text, value::prefix) {
                    self.allow(prefix?)?;
                }
            }
            Key::FromPeersFile => peer.from_peers_file = Some(value::boolean(text)?),
            Key::Endpoint => peer.endpoint = Some(value::endpoint(text)?),
            _ => {
                let entries = interface.read(key, text).or_else(|| peer.read(key, text));
                self.entry_count += entries.ok_or(Cause::UnknownKey(None))??;
                if self.entry_count > MAX_ENTRIES_IN_ALL {
                    return Err(Cause::TooManyEntries(MAX_ENTRIES_IN_ALL));
                }
            }
        }
        Ok(())
    }

    fn set_private_key(&mut self, key: Key, private: AnyPrivateKey) {
        match private {
            AnyPrivateKey::PostQuantum(private) => {
                self.config.interface.private_key = Some(private);
            }
            AnyPrivateKey::Classic(private) => {
                self.first_classic.get_or_insert((self.line, key));
                self.config.interface.classic_private_key = Some(private);
            }
        }
    }

    fn set_public_key(&mut self, key: Key, text: &str) -> Result<(), Cause> {
        let file = (key == Key::PublicKeyFile).then(|| PathBuf::from(text));
        self.peer.config.public_key = match (self.known_keys.get(text), &file) {
            (Some(known), _) => known.clone(),
            (None, Some(path)) => {
                input::read_key(self.open_key_file(path)?).map_err(|it| it.in_key_file(path))?
            }
            (None, None) => value::key(text)?,
        };
        self.peer.config.public_key_file = file;
        self.peer.public_key = Some((self.line, key));
        Ok(())
    }

    fn set_psk(&mut self, key: Key, source: PskSource) -> Result<(), Cause> {
        self.peer.config.psk = Some(source);
        match self.peer.psk.replace(key) {
            Some(earlier) if earlier != key => Err(Cause::SecondPskSource(earlier)),
            _ => Ok(()),
        }
    }

    fn allow(&mut self, typed: IpNet) -> Result<(), Cause> {
        self.prefix_count += 1;
        if self.prefix_count > MAX_PREFIXES {
            return Err(Cause::TooManyPrefixes);
        }
        let prefix = typed.trunc();
        if prefix != typed {
            self.warn(self.line, format_args!("{typed} has host bits set, and means {prefix}"));
        }
        match self.prefixes.insert(prefix, self.peer.config.line) {
            Some(owner) if owner == self.peer.config.line => return Ok(()),
            Some(owner) => self.warn(
                self.line,
                format_args!(
                    "{prefix} can have only one peer, so the one at line {owner} loses it"
                ),
            ),
            None => {}
        }
        self.peer.config.allowed_ips.push(prefix);
        Ok(())
    }

    fn end_section(&mut self) -> Result<(), Error> {
        if self.section == Some(Section::Group) {
            let PeerDraft { config, name_line, .. } = std::mem::take(&mut self.peer);
            let name = config.name.as_deref();
            let name = name.ok_or_else(|| self.error(config.line, None, Cause::NoGroupName))?;
            let added = name.parse::<GroupName>().and_then(|name| self.groups.add(name, config));
            return added.map_err(|cause| self.error(name_line, Some(Key::Name), cause.into()));
        }
        if self.section != Some(Section::Peer) {
            return Ok(());
        }
        let PeerDraft { config: peer, public_key, name_line, .. } = std::mem::take(&mut self.peer);
        let is_invited = public_key.is_none() && peer.invitation.is_some() && peer.name.is_some();
        if !is_invited {
            self.take_keys(&peer, public_key)?;
        }
        if let Some(name) = &peer.name
            && let Some(other) = self.names.insert(name.clone(), peer.line)
        {
            return Err(self.error(name_line, Some(Key::Name), Cause::SameName(other)));
        }
        MayReach::new(&peer.may_reach)
            .map_err(|cause| self.error(peer.line, Some(Key::MayReach), cause.into()))?;
        let names_group = peer.may_reach.iter().any(|rule| rule.group().is_some());
        if self.is_peers_file
            && (names_group || !peer.groups.is_empty() || peer.ephemeral.is_some())
        {
            return Err(self.error(peer.line, None, Cause::NotInPeersFile));
        }
        let list = if is_invited { &mut self.config.invited } else { &mut self.config.peers };
        list.push(peer);
        Ok(())
    }

    fn take_keys(
        &mut self,
        peer: &PeerConfig,
        public_key: Option<(usize, Key)>,
    ) -> Result<(), Error> {
        let (key_line, key) =
            public_key.ok_or_else(|| self.error(peer.line, None, Cause::NoPublicKey))?;
        for own in [&peer.public_key].into_iter().chain(&peer.next_public_key) {
            if let Some(other) = self.keys.insert(own.fingerprint(), peer.line) {
                return Err(self.error(key_line, Some(key), Cause::SameKey(other)));
            }
        }
        if !peer.public_key.protocol().is_post_quantum() {
            self.first_classic.get_or_insert((key_line, key));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Config, Error> {
        // An empty file is more likely a failed command's output than a wish to remove every peer.
        let has_only_comments = self.is_peers_file && self.line > 0;
        if self.section.is_none() && !has_only_comments {
            return Err(Error::in_file(self.path, Cause::NoSections));
        }
        self.end_section()?;
        if let Some((line, key)) = self.first_classic {
            if self.options.allow_classic {
                self.config.interface.allow_classic.get_or_insert(true);
            } else if self.config.interface.allow_classic != Some(true) {
                let cause = match key.section() {
                    Section::Interface => Cause::ClassicPrivateKey,
                    _ => Cause::ClassicPublicKey,
                };
                return Err(self.error(line, Some(key), cause));
            }
        }
        if self.is_peers_file {
            return Ok(self.config);
        }
        super::nat_hooks::migrate(&mut self.config.interface);
        let room = MAX_ENTRIES_IN_ALL - self.entry_count;
        (std::mem::take(&mut self.groups).resolve(&mut self.config, room))
            .map_err(|(line, key, cause)| self.error(line, Some(key), cause))?;
        if let Some(path) = self.config.interface.peers_file.clone() {
            self.read_peers_file(&path)?;
        }
        if self.config.interface.follow.is_some() {
            self.read_profile()?;
        } else if self.config.interface.use_exit.is_some() {
            let error = Error::in_file(self.path, Cause::ExitWithoutFollow);
            return Err(Error { key: Some(Key::UseExit), ..error });
        }
        self.warn_of_missing_private_keys();
        Ok(self.config)
    }

    fn read_profile(&mut self) -> Result<(), Error> {
        let interface = &self.config.interface;
        let faults = [
            (self.config.followed(None).is_none(), Cause::NoServer),
            (interface.private_key.is_none(), Cause::NoOwnKey),
            (interface.save_config, Cause::FollowAndSave),
        ];
        if let Some((_, cause)) = faults.into_iter().find(|(has, _)| *has) {
            return Err(Error { key: Some(Key::Follow), ..Error::in_file(self.path, cause) });
        }
        self.config.origin = self.path.into();
        if !self.options.without_profile {
            self.config.follow(Held::load(self.path)?.as_ref());
        }
        Ok(())
    }

    fn read_peers_file(&mut self, path: &Path) -> Result<(), Error> {
        let allowed = &mut self.config.interface.allow_classic;
        let options =
            self.options.allow_classic(self.options.allow_classic || *allowed == Some(true));
        let file = input::open_config(path)
            .map_err(|error| Error { key: Some(Key::PeersFile), ..error })?;
        let parser = Parser::new(path, options, self.known_keys);
        let mut shared =
            Parser { is_peers_file: true, entry_count: self.entry_count, ..parser }.read(file)?;
        *allowed = allowed.or(shared.interface.allow_classic);
        self.config.warnings.extend(shared.warnings);
        for peer in &mut shared.peers {
            let spelled = peer.spell_out_reach(&self.config.interface);
            spelled.and_then(|()| MayReach::new(&peer.may_reach)).map_err(|cause| Error {
                path: path.into(),
                ..self.error(peer.line, Some(Key::MayReach), cause.into())
            })?;
        }
        peers_file::add(&mut self.config, shared.peers, [self.path, path])
    }

    /// Only a warning: a hook may set the key, and `addconf` needs none.
    fn warn_of_missing_private_keys(&mut self) {
        let Some(line) = self.interface_line else { return };
        let interface = &self.config.interface;
        if interface.pre_up.iter().chain(&interface.post_up).any(|it| it.contains("private-key")) {
            return;
        }
        for (post_quantum, has_key, kind, command) in [
            (true, interface.private_key.is_some(), "post-quantum", "pqwg genkey"),
            (false, interface.classic_private_key.is_some(), "classical", "pqwg genkey --classic"),
        ] {
            let mut protocols = self.config.peers.iter().map(|peer| peer.public_key.protocol());
            if !has_key && protocols.any(|protocol| protocol.is_post_quantum() == post_quantum) {
                let message = format_args!(
                    "{kind} peers cannot connect without a {kind} PrivateKey; `{command}` makes one"
                );
                self.warn(line, message);
            }
        }
    }

    fn resolve(&self, text: &str) -> Result<PathBuf, Cause> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let path = value::path(text, folder)?;
        let is_stream = ["/dev", "/dev/fd"].map(Path::new).contains(&folder)
            || self.path.metadata().is_ok_and(|metadata| !metadata.is_file());
        if is_stream && Path::new(text).is_relative() {
            return Err(Cause::Expected(
                "an absolute path, since a config from a pipe has no folder",
            ));
        }
        Ok(path)
    }

    fn open_key_file(&self, path: &Path) -> Result<File, Cause> {
        if self.options.refuse_key_files {
            return Err(Cause::KeyFilesRefused);
        }
        input::open_key_file(path).map_err(|cause| cause.in_key_file(path))
    }

    fn warn(&mut self, line: usize, message: impl std::fmt::Display) {
        self.config.warn(Warning { path: self.path.into(), line, message: message.to_string() });
    }

    fn error(&self, line: usize, key: Option<Key>, cause: Cause) -> Error {
        Error { path: self.path.into(), line: Some(line), key, cause }
    }
}
