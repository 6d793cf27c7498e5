//! The journal's format: a line with the version, two lines of JSON, and a third if there are names.
//!
//! The second has what can be a million entries long, so that most readers can stop before it.

use std::path::PathBuf;

use super::version_1;
use crate::Error;
use crate::footprint::{Footprint, Item, Plan};
use crate::prefixes::Prefixes;

const MAGIC: &str = "pqwg-journal ";
const VERSION: u32 = 2;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// Counted from 1.
    Line(usize),
    Version(u32),
}

impl Fault {
    pub(super) fn in_file(self, path: PathBuf) -> Error {
        match self {
            Self::Line(line) => Error::Journal { path, line },
            Self::Version(version) => Error::JournalVersion { path, version },
        }
    }
}

/// How much of a journal to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    /// All but the prefixes, their routes and the names.
    Head,
    Whole,
}

pub(super) fn encode(footprint: &Footprint) -> serde_json::Result<String> {
    let Footprint { needs, plan, notes } = footprint;
    let (routes, items): (Vec<_>, Vec<_>) = plan.items.iter().partition(|item| item.is_numerous());
    let items = items.into_iter().cloned().collect();
    let plan = Plan { items, effect: plan.effect.clone(), ..*plan };
    let head =
        serde_json::to_string(&Footprint { needs: needs.clone(), plan, notes: notes.clone() })?;
    let tail = serde_json::to_string(&(needs.as_ref().map(|needs| &needs.prefixes), routes))?;
    let names = needs.as_ref().map(|needs| &needs.named_hosts).filter(|it| !it.is_empty());
    let names = names.map(serde_json::to_string).transpose()?.map(|line| line + "\n");
    Ok(format!("{MAGIC}{VERSION}\n{head}\n{tail}\n{}", names.unwrap_or_default()))
}

pub(super) fn decode(
    name: &str,
    mut lines: impl Iterator<Item = String>,
    part: Part,
) -> Result<Footprint, Fault> {
    match lines.next().and_then(|line| line.strip_prefix(MAGIC)?.parse().ok()) {
        Some(VERSION) => {}
        Some(1) => return version_1::decode(name, lines),
        Some(other) => return Err(Fault::Version(other)),
        None => return Err(Fault::Line(1)),
    }
    let mut next = || lines.next().unwrap_or_default();
    let mut footprint: Footprint = serde_json::from_str(&next()).map_err(|_| Fault::Line(2))?;
    if part == Part::Whole {
        let (prefixes, routes): (Option<Prefixes>, Vec<Item>) =
            serde_json::from_str(&next()).map_err(|_| Fault::Line(3))?;
        footprint.plan.items.append(&mut routes.into_iter().collect());
        if let Some((needs, prefixes)) = footprint.needs.as_mut().zip(prefixes) {
            needs.prefixes = prefixes.iter().collect();
        }
        if let Some((needs, line)) = footprint.needs.as_mut().zip(lines.next()) {
            needs.named_hosts = serde_json::from_str(&line).map_err(|_| Fault::Line(4))?;
        }
    }
    Ok(footprint)
}
