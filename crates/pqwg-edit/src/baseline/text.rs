//! A baseline as it is stored:
//!
//! ```text
//! pqwg-baseline 1
//! section OWNER KEY:DIGEST...
//! hook OWNER DIGEST added|removed|set KEY...
//! ```
//!
//! `OWNER` is `interface` or a peer's fingerprint.

use pqwg_config::change::Change;
use pqwg_config::config::{Key, Section};

use super::{Baseline, Digest, Digests, HookChange, Owner};

const HEADER: &str = "pqwg-baseline 1";
const INTERFACE: &str = "interface";

impl Baseline {
    /// The text to store.
    pub fn encode(&self) -> String {
        let name = |owner: &Owner| owner.map_or(INTERFACE.into(), |peer| peer.to_string());
        let mut text = String::from(HEADER);
        for (owner, digests) in &self.sections {
            text += &format!("\nsection {}", name(owner));
            text.extend(digests.0.iter().map(|(key, digest)| format!(" {key}:{digest:x}")));
        }
        for HookChange { hook, owner, change } in &self.by_hooks {
            text += &format!("\nhook {} {hook:x} ", name(owner));
            match change {
                Change::Added => text += "added",
                Change::Removed => text += "removed",
                Change::Settings(keys) => {
                    text += "set";
                    text.extend(keys.iter().map(|key| format!(" {key}")));
                }
            }
        }
        text + "\n"
    }

    /// `None` for a text that this version did not write.
    pub fn decode(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        lines.next().filter(|line| *line == HEADER)?;
        let mut baseline = Self::default();
        for line in lines {
            let mut words = line.split(' ');
            let (kind, owner) = (words.next()?, words.next()?);
            let owner = if owner == INTERFACE { None } else { Some(owner.parse().ok()?) };
            let section = if owner.is_none() { Section::Interface } else { Section::Peer };
            let key = |name| key(name).map(|key| key.within(section));
            match kind {
                "section" => {
                    let digests = words.map(|word| {
                        let (name, hex) = word.split_once(':')?;
                        key(name).zip(digest(hex))
                    });
                    baseline.sections.insert(owner, Digests(digests.collect::<Option<_>>()?));
                }
                "hook" => {
                    let hook = digest(words.next()?)?;
                    let change = match words.next()? {
                        "added" => Change::Added,
                        "removed" => Change::Removed,
                        "set" => Change::Settings(words.map(key).collect::<Option<_>>()?),
                        _ => return None,
                    };
                    baseline.by_hooks.push(HookChange { hook, owner, change });
                }
                _ => return None,
            }
        }
        Some(baseline)
    }
}

fn key(name: &str) -> Option<Key> {
    Key::find(name).ok().filter(|key| key.to_string() == name)
}

fn digest(hex: &str) -> Option<Digest> {
    Digest::from_str_radix(hex, 16).ok()
}
