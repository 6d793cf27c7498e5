//! The file `revoked`, in a broker's folder and in a device's. It only grows, and no backup replaces it.
//!
//! Each line starts with 32 hex digits that stand for a device or an invitation. The rest is for
//! people. Version 2, which only a broker has, adds a line that says whose list it is.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::protocol::Id;
use crate::sys;

const FILE: &str = "revoked";
const TITLE: &str = "# Revoked devices, version 1";
const OWNER: &str = "# From here on version 2, of the broker ";

pub(crate) struct Ledger(PathBuf);

pub(crate) struct Entries {
    pub(crate) revoked: BTreeSet<Id>,
    /// None in version 1. Several, if lists were joined.
    pub(crate) owners: Vec<Id>,
}

/// Differs once the file has changed.
pub(crate) type Edition = (u64, u64, i64, i64);

impl Ledger {
    pub(crate) fn of(folder: &Path) -> Self {
        Self(folder.join(FILE))
    }

    /// Keeps one that is there.
    pub(crate) fn create(folder: &Path) -> Result<Self> {
        if !folder.join(FILE).exists() {
            sys::replace(folder, FILE, |file, _| Ok(file.write_all(TITLE.as_bytes())?))?;
        }
        Ok(Self::of(folder))
    }

    pub(crate) fn edition(&self) -> Option<Edition> {
        let file = fs::metadata(&self.0).ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }

    pub(crate) fn read(&self) -> Result<Entries> {
        let bytes = fs::read(&self.0).with_context(|| {
            format!(
                "cannot read the list of revoked devices, {self}; put its newest copy there, \
                 or an empty file if nothing was ever revoked"
            )
        })?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines();
        let id = |line: &str| -> Option<Id> {
            let word = line.split_whitespace().next()?;
            base16ct::mixed::decode(word, &mut [0; 16]).ok()?.try_into().ok()
        };
        Ok(Entries {
            revoked: lines.clone().filter_map(id).collect(),
            owners: lines.filter_map(|line| id(line.strip_prefix(OWNER)?)).collect(),
        })
    }

    pub(crate) fn add(&self, id: &Id, name: &str) -> Result<()> {
        self.append(&line(id, name))
    }

    pub(crate) fn add_owner(&self, broker: &Id) -> Result<()> {
        self.append(&format!("{OWNER}{:032x}", u128::from_be_bytes(*broker)))
    }

    /// The caller keeps other writers out. After an error the line does not count.
    fn append(&self, line: &str) -> Result<()> {
        let append = || -> io::Result<()> {
            let mut file = File::options().append(true).open(&self.0)?;
            let len = file.metadata()?.len();
            // The line break comes first, so that a line that a crash cut short spoils no other.
            let result = file.write_all(format!("\n{line}").as_bytes());
            result.and_then(|()| file.sync_data()).inspect_err(|_| _ = file.set_len(len))
        };
        append().with_context(|| format!("cannot write {self}"))
    }
}

pub(crate) fn line(id: &Id, name: &str) -> String {
    format!("{:032x} {name}", u128::from_be_bytes(*id))
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
