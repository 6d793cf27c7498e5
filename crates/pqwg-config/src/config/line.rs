//! The syntax of one line.

use std::fmt;

use super::value::is_space;
use super::{Cause, Key};
use crate::settings::Kind;

/// What a line of a config says. It has no `Debug`, since a value may be a secret.
#[derive(Clone, Copy)]
pub enum Line<'a> {
    /// Nothing but space or a comment.
    Blank,
    /// A section's header.
    Header(Section),
    /// `Key = value`, the value being without its comment and surrounding space.
    Setting(Key, &'a str),
}

/// A kind of section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// `[Interface]`
    Interface,
    /// `[Peer]`
    Peer,
    /// `[Group]`
    Group,
}

impl<'a> Line<'a> {
    /// Parses a line, with or without its ending. A comment may be in any encoding.
    pub fn parse(line: &'a [u8]) -> Result<Self, Cause> {
        let line = line.trim_ascii_end();
        if line.contains(&0) {
            return Err(Cause::NotText);
        }
        // A lone carriage return would let a comment swallow what looks like further lines.
        if line.contains(&b'\r') {
            return Err(Cause::ControlCharacter);
        }
        let content = text(line.split(|&byte| byte == b'#').next().unwrap_or_default())?;
        if content.is_empty() {
            return Ok(Self::Blank);
        }
        if content.starts_with('[') {
            return [
                ("[Interface]", Section::Interface),
                ("[Peer]", Section::Peer),
                ("[Group]", Section::Group),
            ]
            .into_iter()
            .find_map(|(name, section)| spells(content, name).then_some(Self::Header(section)))
            .ok_or(Cause::UnknownSection);
        }
        let (name, mut value) = content.split_once('=').ok_or(Cause::Syntax)?;
        let key = Key::find(name)?;
        // What is not UTF-8 after a `#` can only be a comment.
        if key.is_command() && str::from_utf8(line).is_ok() {
            value = text(line)?.split_once('=').ok_or(Cause::Syntax)?.1;
        }
        if key == Key::HttpProxy && is_cut_in_a_password(line) {
            return Err(Cause::Expected(
                "%23 in place of a password's `#`, which starts a comment",
            ));
        }
        Ok(Self::Setting(key, value.trim_matches(is_space)))
    }
}

impl Key {
    /// The key that stands for this one's setting, which a few keys share: `PresharedKey` for
    /// `PresharedKeyFile`, for example.
    pub fn setting(self) -> Self {
        match self {
            Self::PublicKeyFile => Self::PublicKey,
            Self::PresharedKeyFile | Self::PresharedKeyCommand => Self::PresharedKey,
            _ => self.first_of_entry(),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        Self::ALL[self.within(Section::Peer) as usize].1
    }

    /// What this key's name means in a section. Only `RateLimit` has a meaning in each, and
    /// [`Self::find`] gives the peer's.
    pub fn within(self, section: Section) -> Self {
        match (self, section) {
            (Self::RateLimit, Section::Interface) => Self::UplinkRateLimit,
            (Self::UplinkRateLimit, Section::Peer) => Self::RateLimit,
            _ => self,
        }
    }

    /// The section that it belongs in.
    pub fn section(self) -> Section {
        Self::ALL[self as usize].2
    }

    /// Whether a `[Group]` takes it too.
    pub fn is_for_groups(self) -> bool {
        use Key::{ClientDNS, ClientRoutes, MayReach, Name, RateLimit};
        matches!(self, Name | MayReach | ClientRoutes | ClientDNS | RateLimit)
    }

    /// The key that `typed` spells, in any letter case and spacing.
    pub fn find(typed: &str) -> Result<Self, Cause> {
        const LONGEST_TYPO: usize = 32;
        if let Some(&(key, ..)) = Self::ALL.iter().find(|(key, ..)| spells(typed, key.name())) {
            return Ok(key.within(Section::Peer));
        }
        // Probably the tail of a wrapped key, whose padding looks like an assignment.
        if typed.trim().len() > LONGEST_TYPO {
            return Err(Cause::Syntax);
        }
        let typed = typed.trim().to_ascii_lowercase();
        let distance = |key: &Self| strsim::osa_distance(&typed, &key.name().to_ascii_lowercase());
        let nearest = Self::ALL.iter().map(|&(key, ..)| key).min_by_key(distance);
        Err(Cause::UnknownKey(nearest.filter(|key| distance(key) <= key.name().len().div_ceil(4))))
    }

    /// Whether the value goes to a shell, so that `#` is part of it.
    pub fn is_command(self) -> bool {
        self.kind() == Kind::Command
    }
}

fn is_cut_in_a_password(line: &[u8]) -> bool {
    let mut words = line.split(u8::is_ascii_whitespace);
    let word = words.find(|word| word.contains(&b'#')).filter(|word| !word.starts_with(b"#"));
    word.is_some_and(|word| word.iter().skip_while(|&&byte| byte != b'#').any(|&byte| byte == b'@'))
}

fn text(bytes: &[u8]) -> Result<&str, Cause> {
    let text = str::from_utf8(bytes).map_err(|_| Cause::NotText)?.trim_matches(is_space);
    if text.contains(|c: char| c.is_control() && c != '\t') {
        return Err(Cause::ControlCharacter);
    }
    Ok(text)
}

/// Whether `typed` is `name` in any letter case and spacing.
fn spells(typed: &str, name: &str) -> bool {
    let lower = |c: char| c.to_ascii_lowercase();
    typed.chars().filter(|&c| !is_space(c)).map(lower).eq(name.chars().map(lower))
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self:?}]")
    }
}
