//! A config under its lock, and the files that are made beside it.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use super::{Baseline, Document, Error, Turn, save};
use pqwg_config::Status;
use pqwg_config::config::{self, Abridged, Config, SecretBuffer};
use pqwg_config::files::{self, WriteError, folder_of};

/// A config that no other `pqwg` edits until this is dropped.
pub struct ConfigFile {
    turn: Turn,
    /// What an edit starts from. Its public keys are stand-ins, until it is written.
    text: SecretBuffer,
    abridged: Abridged,
    /// What that text says.
    pub config: Config,
    /// Whether `text` has changes that the file lacks.
    is_ahead: bool,
}

/// An edit that has been checked, and is not yet written.
pub struct Edited<'a> {
    file: &'a ConfigFile,
    document: Document<'a>,
    /// What the file will say.
    pub config: Config,
}

impl ConfigFile {
    /// Reads the config whose turn this is.
    pub fn read(turn: &Turn) -> Result<Self, Error> {
        let mut abridged = Abridged::default();
        let text = abridged.load(turn.config())?;
        let config = abridged.parse(&*text, turn.config())?;
        abridged.remember_key_files(&config);
        Ok(Self { turn: turn.clone(), text, abridged, config, is_ahead: false })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.turn.config()
    }

    /// Starts an edit.
    pub fn document(&self) -> Result<Document<'_>, Error> {
        Document::new(&self.text)
    }

    /// Checks the text that `document` gives.
    pub fn check<'a>(&'a self, mut document: Document<'a>) -> Result<Edited<'a>, Error> {
        let text = Pieces(document.pieces().into());
        let config = self.abridged.parse(text, self.path()).map_err(Error::Spoilt)?;
        Ok(Edited { file: self, document, config })
    }

    /// `SaveConfig`: makes the running state what an edit starts from, but keeps what has been
    /// typed since `baseline`. A peer that the file lacks must have its whole key in `running`.
    pub fn take_in(&mut self, running: &Status, baseline: Option<&Baseline>) -> Result<(), Error> {
        self.amend(|document, config| {
            let warnings = save::merge(document, config, running, baseline)?;
            warnings.iter().for_each(|warning| log::warn!("{warning}"));
            Ok(())
        })
    }

    /// Changes what an edit starts from. The file gets that with the next edit that is written.
    pub fn amend<E: From<Error>>(
        &mut self,
        edit: impl FnOnce(&mut Document, &Config) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut document = self.document()?;
        edit(&mut document, &self.config)?;
        if document.is_edited() {
            let Edited { document, config, .. } = self.check(document)?;
            (self.text, self.config, self.is_ahead) = (document.finish(), config, true);
        }
        Ok(())
    }

    /// Writes what has been amended, if anything has.
    pub fn save(&self) -> Result<(), Error> {
        if self.is_ahead { self.write(&[&self.text]) } else { Ok(()) }
    }

    fn write(&self, pieces: &[&[u8]]) -> Result<(), Error> {
        let write = || -> io::Result<()> {
            let path = fs::canonicalize(self.path())?;
            let owner = fs::metadata(&path)?.uid();
            files::replace(&path, |draft| {
                if draft.metadata()?.uid() != owner {
                    fchown(&*draft, Some(owner), None)?;
                }
                self.abridged.write(pieces, draft)
            })
        };
        write().map_err(|error| WriteError(self.path().into(), error).into())
    }
}

impl Edited<'_> {
    /// Puts the new text in the file's place, keeping the owner and any symlink.
    pub fn write(mut self) -> Result<Config, Error> {
        if self.file.is_ahead || self.document.is_edited() {
            self.file.write(&self.document.pieces())?;
        }
        Ok(self.config)
    }
}

/// Reads one piece after the other. None is empty.
struct Pieces<'a>(VecDeque<&'a [u8]>);

impl Read for Pieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(piece) = self.0.front_mut() else { return Ok(0) };
        let len = piece.read(buffer)?;
        if piece.is_empty() {
            self.0.pop_front();
        }
        Ok(len)
    }
}

/// New files, which are taken away again unless the whole job succeeds.
#[derive(Default)]
pub struct NewFiles(Vec<PathBuf>);

impl NewFiles {
    /// Makes a file and its folder. It never overwrites: a file may hold the only copy of a key.
    pub fn create(&mut self, path: &Path, contents: &[u8]) -> Result<(), Error> {
        let create = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(folder_of(path))?;
            files::create(path, contents)
        };
        match create() {
            Err(_) if path.symlink_metadata().is_ok() => return Err(Error::Exists(path.into())),
            result => result.map_err(|error| WriteError(path.into(), error))?,
        }
        self.0.push(path.into());
        Ok(())
    }

    /// Like `create`, but content with a file that already says the same.
    pub fn ensure(&mut self, path: &Path, contents: &[u8]) -> Result<(), Error> {
        if path.is_file() && config::read_text(path).is_ok_and(|found| *found == *contents) {
            return Ok(());
        }
        self.create(path, contents)
    }

    /// The job has succeeded.
    pub fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        for path in &self.0 {
            let _ = fs::remove_file(path);
        }
    }
}
