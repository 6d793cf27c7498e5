//! The file that says what an interface may have left on the host.
//!
//! During an upgrade, a daemon or a command of pqwg 0.1.0 may work on the same interface. It knows
//! only NAME.journal, so a copy in its format is kept there. When that copy is no longer the one
//! that we wrote, 0.1.0 has been at work since, and its word counts.

mod baseline;
mod files;
mod format;
mod lock;
mod old_format;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub(crate) use files::{delete, open, replace};
pub(crate) use lock::{Errand, Lock};

use crate::error::Doing;
use crate::footprint::{Dns, DnsManager, Footprint, Item};
use crate::{Error, system};

const OWN: &str = "pqwg-journal";
const COPY: &str = "journal";
/// A link to the config file.
const SOURCE: &str = "source";

pub(crate) struct Journal {
    folder: PathBuf,
    name: String,
}

impl Journal {
    pub(crate) fn of(name: &str) -> Self {
        Self { folder: system::journal_dir(), name: name.to_owned() }
    }

    /// The interfaces that have a journal, sorted.
    pub(crate) fn names() -> Vec<String> {
        let entries = fs::read_dir(system::journal_dir()).into_iter().flatten().flatten();
        let mut names: Vec<_> = (entries.map(|entry| entry.path()))
            .filter(|path| path.extension().is_some_and(|extension| extension == COPY))
            .filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned()))
            .collect();
        names.sort();
        names
    }

    /// The footprints of all other interfaces, less their routes.
    #[cfg(target_os = "linux")]
    pub(crate) fn neighbours(&self) -> Vec<Footprint> {
        let others = Self::names().into_iter().filter(|name| *name != self.name);
        others.filter_map(|name| Self::of(&name).read_without_routes().ok().flatten()).collect()
    }

    /// Deleting this file makes every version forget the interface.
    pub(crate) fn copy_path(&self) -> PathBuf {
        self.path(COPY)
    }

    pub(crate) fn read(&self) -> Result<Option<Footprint>, Error> {
        self.read_while(|_| true)
    }

    /// As quick with a million routes as with none, since both formats put them last.
    pub(crate) fn read_without_routes(&self) -> Result<Option<Footprint>, Error> {
        self.read_while(|line| !line.starts_with("route "))
    }

    fn read_while(&self, is_wanted: fn(&str) -> bool) -> Result<Option<Footprint>, Error> {
        let (own_path, copy_path) = (self.path(OWN), self.path(COPY));
        let Some(copy) = text_of(&copy_path, is_wanted)? else {
            // 0.1.0 has taken the interface down, but only as far as it understood it.
            let own = text_of(&own_path, is_wanted).ok().flatten();
            let items = unknown_to_old(own.and_then(|text| format::decode(&text).ok())).collect();
            return Ok(Some(Footprint { items, ..Footprint::default() })
                .filter(|left| !left.items.is_empty()));
        };
        let own = text_of(&own_path, is_wanted)?.map(|text| format::decode(&text));
        let own = own.transpose().map_err(|fault| fault.in_file(own_path))?;
        if own.as_ref().is_some_and(|own| old_format::encode(own) == copy) {
            return Ok(own);
        }
        let mut footprint = old_format::decode(&copy).map_err(|fault| fault.in_file(copy_path))?;
        footprint.items.extend(unknown_to_old(own));
        Ok(Some(footprint))
    }

    /// A crash between the two files leaves the old copy in force, and the host is still as it says.
    pub(crate) fn write(&self, footprint: &Footprint) -> Result<(), Error> {
        files::replace(&self.path(OWN), &format::encode(footprint))?;
        files::replace(&self.path(COPY), &old_format::encode(footprint))
    }

    pub(crate) fn remove(&self) -> Result<(), Error> {
        [SOURCE, baseline::BASELINE, files::DRAFT, OWN, COPY]
            .iter()
            .try_for_each(|kind| files::delete(&self.path(kind)))
    }

    pub(crate) fn link_config(&self, config: &Path) -> Result<(), Error> {
        let link = self.path(SOURCE);
        files::delete(&link)?;
        symlink(config, &link).doing(format_args!("write {}", link.display()))
    }

    /// That file's hooks will run as us, so nobody else may have been able to place the link.
    pub(crate) fn config(&self) -> Option<PathBuf> {
        let link = self.path(SOURCE);
        let is_ours = files::is_ours(&fs::metadata(&self.folder).ok()?)
            && files::is_ours(&link.symlink_metadata().ok()?);
        fs::read_link(link).ok().filter(|config| is_ours && config.exists())
    }

    fn path(&self, kind: &str) -> PathBuf {
        self.folder.join(format!("{}.{kind}", self.name))
    }
}

fn unknown_to_old(own: Option<Footprint>) -> impl Iterator<Item = Item> {
    own.into_iter().flat_map(|own| own.items).filter(|item| {
        matches!(
            item,
            Item::Beside { .. }
                | Item::Unreachable { .. }
                | Item::Dns(Dns { manager: DnsManager::File, .. })
        )
    })
}

fn text_of(path: &Path, is_wanted: fn(&str) -> bool) -> Result<Option<String>, Error> {
    let Some(file) = files::open(path)? else { return Ok(None) };
    let mut text = String::new();
    for line in BufReader::new(file).lines() {
        let line = line.doing(format_args!("read {}", path.display()))?;
        if !is_wanted(&line) {
            break;
        }
        text.extend([line.as_str(), "\n"]);
    }
    Ok(Some(text))
}

/// Whatever either format accepts means the same once it has been written and read again.
#[cfg(feature = "fuzz")]
pub fn check_any_text(text: &str) {
    for footprint in [format::decode(text), old_format::decode(text)].into_iter().flatten() {
        assert!(old_format::decode(&old_format::encode(&footprint)).is_ok());
        assert_eq!(format::decode(&format::encode(&footprint)), Ok(footprint));
    }
}
