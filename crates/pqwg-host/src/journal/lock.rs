//! Who may work on an interface: one command at a time, and the programs that it has started.

use std::fs::{self, File, TryLockError};
use std::io::Seek;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use super::{Journal, files};
use crate::error::Doing;
use crate::{Error, is_running, wait};

const LOCK_LIMIT: Duration = Duration::from_secs(60);
const ERRAND_LIMIT: Duration = Duration::from_secs(30);

/// Held until dropped, or until the process dies.
pub(crate) struct Lock {
    _file: File,
    path: PathBuf,
    journal: PathBuf,
}

/// A program that goes on changing the host if the command that started it is killed.
///
/// It gets a locked file as its standard input. The next command waits for that lock, so a `down`
/// cannot finish before a daemon or a firewall table that is still on its way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Errand {
    /// Until its control socket is there.
    Daemon,
    Tool,
}

/// Dropped when the errand is done.
pub(crate) struct Underway {
    file: File,
    path: PathBuf,
}

impl Journal {
    pub(crate) fn lock(&self) -> Result<Lock, Error> {
        let what = format!("another pqwg command that is working on {}", self.name);
        wait::until(what, LOCK_LIMIT, || self.try_lock()).map_err(|error| match error {
            Error::TimedOut { .. } => Error::Busy(self.name.clone()),
            other => other,
        })
    }

    /// The sole right to plan and change the host. It is taken after an interface's lock.
    pub(crate) fn lock_all() -> Result<Lock, Error> {
        // No interface's name has a space.
        Self::of("all interfaces").lock()
    }

    pub(crate) fn try_lock(&self) -> Result<Option<Lock>, Error> {
        files::prepare_folder(&self.folder)?;
        let path = self.path("lock");
        let file = files::open_or_create(&path)?;
        // The last holder may have deleted the file after we opened it.
        let is_held = takes_lock(&file, &path)? && is_at(&file, &path);
        Ok(is_held.then(|| Lock { _file: file, path, journal: self.path(super::OWN) }))
    }

    /// `input` is what the program will read.
    pub(crate) fn begin(&self, errand: Errand, input: &str) -> Result<Underway, Error> {
        let path = self.errand_path(errand);
        let mut file = files::create(&path, input)?;
        file.rewind().and_then(|()| file.lock()).doing(format_args!("lock {}", path.display()))?;
        Ok(Underway { file, path })
    }

    /// Waits for what a killed command left running.
    pub(crate) fn wait_for_errands(&self) -> Result<(), Error> {
        pqwg_control::check_run_dir(&pqwg_control::run_dir())
            .doing(format_args!("use {}", pqwg_control::run_dir().display()))?;
        for errand in [Errand::Daemon, Errand::Tool] {
            let path = self.errand_path(errand);
            let Some(file) = files::open(&path)? else { continue };
            let what = format!("a program that an interrupted command started for {}", self.name);
            let waited = wait::until(what, ERRAND_LIMIT, || {
                let has_arrived = errand == Errand::Daemon && is_running(&self.name);
                Ok((has_arrived || takes_lock(&file, &path)?).then_some(()))
            });
            // One that hangs must not keep the user from getting the network back.
            if let Err(error) = waited {
                log::warn!("{error}");
            }
            files::delete(&path)?;
        }
        Ok(())
    }

    fn errand_path(&self, errand: Errand) -> PathBuf {
        self.path(if errand == Errand::Daemon { "starting" } else { "changing" })
    }
}

impl Underway {
    pub(crate) fn stdin(&self) -> Result<Stdio, Error> {
        Ok(self.file.try_clone().doing(format_args!("open {}", self.path.display()))?.into())
    }
}

impl Drop for Underway {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if !self.journal.exists() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn takes_lock(file: &File, path: &Path) -> Result<bool, Error> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => {
            Err(cause).doing(format_args!("lock {}", path.display()))
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.symlink_metadata()), (Ok(a), Ok(b)) if a.ino() == b.ino())
}
