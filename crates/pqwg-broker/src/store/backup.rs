//! `backup` and `restore`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{FILE, LOCAL, Store, lock};
use crate::protocol::Pin;
use crate::sys;

impl Store {
    /// Writes the database as it is at one moment. The broker may be running.
    pub fn back_up(mut self, file: &mut File) -> Result<()> {
        file.write_all(&self.db.serialize(rusqlite::MAIN_DB)?)?;
        Ok(file.sync_all()?)
    }

    /// Replaces the database, and leaves the list of revoked devices in force. Returns where the
    /// replaced database is, if there was one.
    pub fn restore(folder: &Path, backup: &mut File) -> Result<Option<PathBuf>> {
        let _lock = lock(folder)?;
        let present = Self::open_file(folder, &folder.join(FILE)).and_then(Self::retire).ok();
        // A restore that was killed leaves its draft's log.
        remove_log(folder, &format!("{FILE}.new"))?;
        let mut kept = None;
        sys::replace(folder, FILE, |draft, path| {
            io::copy(backup, draft)?;
            let prepare = || Self::open_file(folder, path)?.resume(present);
            prepare().context("cannot use the backup")?;
            kept = set_aside(folder).context("cannot keep the database that is there")?;
            Ok(())
        })?;
        Ok(kept)
    }

    /// Has the list take in all that this database knows, and returns its pin.
    fn retire(self) -> Result<Pin> {
        let _ = self.view(|| Ok(()));
        Ok(self.identity()?.1)
    }

    /// `present` is the pin of the database that this one is to replace, if that can be read.
    fn resume(self, present: Option<Pin>) -> Result<()> {
        let check: String = self.one("PRAGMA quick_check(1)", (), |row| row.get(0))?;
        ensure!(check == "ok", "it is damaged: {check}");
        let (_, pin) = self.identity()?;
        ensure!(
            present.is_none_or(|present| present == pin),
            "it is of another broker than the one in this folder; restore it to a new folder, \
             which holds only the newest copy of its file `revoked`, and do not run `init` there"
        );
        self.check_ledger_is_newer()?;
        self.transaction(|| {
            // An open invitation may have been used or revoked since.
            let query = "SELECT number FROM devices WHERE standing = 'invited'";
            let mut open = self.db.prepare(query)?;
            let open: Vec<i64> = open.query_map((), |row| row.get(0))?.collect::<Result<_, _>>()?;
            open.into_iter().try_for_each(|number| self.shut_out(number, None, "revoked"))?;
            // No key that the backup holds is given out again.
            self.run("DELETE FROM pairs", ())?;
            self.begin_period()?;
            self.log(LOCAL, LOCAL, "a backup is restored")
        })?;
        // Only the main file is renamed, so a failure to move the changes there must not pass unseen.
        Ok(self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }
}

/// Gives the database a second name, so that the folder is never without one.
fn set_aside(folder: &Path) -> io::Result<Option<PathBuf>> {
    let mut name = String::new();
    for number in 1.. {
        name = format!("{FILE}.replaced-{number}");
        match fs::hard_link(folder.join(FILE), folder.join(&name)) {
            Ok(()) => break,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return remove_log(folder, FILE).map(|()| None);
            }
            Err(error) => return Err(error),
        }
    }
    // Only a damaged database still has a write-ahead log. It would be played into the new one.
    let log = folder.join(format!("{FILE}-wal"));
    if log.exists() {
        fs::rename(log, folder.join(format!("{name}-wal")))?;
    }
    remove_log(folder, FILE).map(|()| Some(folder.join(name)))
}

fn remove_log(folder: &Path, database: &str) -> io::Result<()> {
    ["wal", "shm"]
        .iter()
        .try_for_each(|suffix| sys::remove(&folder.join(format!("{database}-{suffix}"))))
}
