//! The file that says what an interface may have left on the host.

mod baseline;
mod files;
mod format;
mod lock;
#[cfg(test)]
mod tests;
mod version_1;

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub(crate) use files::{delete, open, replace};
use format::Part;
pub(crate) use lock::{Errand, Lock};

use crate::error::Doing;
use crate::footprint::Footprint;
use crate::{Error, system};

/// Each format has a name of its own. A release's `up -f` may still be running, and when it stops,
/// it deletes a journal of its name that it cannot read, with nothing undone.
const OWN: &str = "journal-2";
/// That of pqwg 0.2.0.
const VERSION_1: &str = "pqwg-journal";
/// That of pqwg 0.1.0. 0.2.0 kept one beside its own.
const UNVERSIONED: &str = "journal";
/// The first of these that exists is the one that counts.
const KINDS: [&str; 3] = [OWN, VERSION_1, UNVERSIONED];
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
        let names: BTreeSet<_> = (entries.map(|entry| entry.path()))
            .filter(|path| path.extension().is_some_and(|kind| KINDS.iter().any(|it| kind == *it)))
            .filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned()))
            .collect();
        names.into_iter().collect()
    }

    /// The names and plans of all other interfaces, less their routes.
    #[cfg(target_os = "linux")]
    pub(crate) fn neighbours(&self) -> Vec<(String, crate::footprint::Plan)> {
        let others = Self::names().into_iter().filter(|name| *name != self.name);
        others
            .filter_map(|name| Self::of(&name).read_head().ok()?.map(|it| (name, it.plan)))
            .collect()
    }

    /// The file that is read.
    pub(crate) fn file(&self) -> PathBuf {
        let mut paths = KINDS.into_iter().map(|kind| self.path(kind));
        paths.find(|path| path.symlink_metadata().is_ok()).unwrap_or_else(|| self.path(OWN))
    }

    pub(crate) fn read(&self) -> Result<Option<Footprint>, Error> {
        self.read_part(Part::Whole)
    }

    /// As quick with a million prefixes as with none, since it leaves them and their routes out.
    pub(crate) fn read_head(&self) -> Result<Option<Footprint>, Error> {
        self.read_part(Part::Head)
    }

    fn read_part(&self, part: Part) -> Result<Option<Footprint>, Error> {
        let path = self.file();
        let Some(file) = files::open(&path)? else { return Ok(None) };
        // A line that cannot be read is as damaged as one that makes no sense.
        let lines = BufReader::new(file).lines().map(Result::unwrap_or_default);
        let footprint = if path != self.path(UNVERSIONED) {
            format::decode(&self.name, lines, part)
        } else {
            version_1::decode_unversioned(&self.name, lines)
        };
        footprint.map(Some).map_err(|fault| fault.in_file(path))
    }

    pub(crate) fn write(&self, footprint: &Footprint) -> Result<(), Error> {
        files::replace(&self.path(OWN), &format::encode(footprint).doing("write a journal")?)?;
        [UNVERSIONED, VERSION_1].iter().try_for_each(|kind| files::delete(&self.path(kind)))
    }

    pub(crate) fn remove(&self) -> Result<(), Error> {
        [SOURCE, baseline::BASELINE, files::DRAFT, UNVERSIONED, VERSION_1, OWN]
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

    pub(crate) fn path(&self, kind: &str) -> PathBuf {
        self.folder.join(format!("{}.{kind}", self.name))
    }
}

/// Whatever a format accepts means the same once it has been written and read again.
#[cfg(feature = "fuzz")]
pub fn check_any_text(text: &str) {
    let read = |text: &str| format::decode("wg0", text.lines().map(String::from), Part::Whole);
    let unversioned = version_1::decode_unversioned("wg0", text.lines().map(String::from));
    for footprint in [read(text), unversioned].into_iter().flatten() {
        assert_eq!(read(&format::encode(&footprint).unwrap_or_default()), Ok(footprint));
    }
}
