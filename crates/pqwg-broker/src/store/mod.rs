//! The broker's folder: a SQLite database, and the list of revoked devices.

mod admin;
mod backup;
mod revocations;
mod serving;

use std::cell::Cell;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pqwg_noise::PrivateKey;
use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Params, Row, Transaction, TransactionBehavior,
};

pub use admin::{Device, LogLine};
pub use revocations::Revocation;
pub(crate) use serving::{Caller, Known};

use crate::ledger::{Edition, Ledger};
use crate::protocol::pair::Pair;
use crate::protocol::{Endpoint, Id, Pin, Secret, hash, join};
use crate::sys;

const FILE: &str = "broker.db";
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"pqwb");
const VERSION: i32 = 1;
const LOG_LINES: i64 = 1_000_000;
/// For this long, a line of the log takes in the refusals that repeat it.
const MERGE_SECONDS: i64 = 3600;
/// How long to wait for another command's transaction.
const PATIENCE: Duration = Duration::from_secs(30);
/// The source that the log gives for an operator's command.
const LOCAL: &str = "-";

pub struct Store {
    db: Connection,
    ledger: Ledger,
    /// The last that the database has taken in.
    followed: Cell<Option<Edition>>,
}

impl Store {
    /// Makes a broker in a folder that exists.
    pub fn init(folder: &Path, endpoint: &Endpoint, period_seconds: u32) -> Result<()> {
        let _lock = lock(folder)?;
        ensure!(!folder.join(FILE).exists(), "{} already holds a broker", folder.display());
        let (seed, secret) = (Secret::new(sys::random()), Secret::new(sys::random()));
        let pin = hash(&PrivateKey::from_seed(&join::noise()?, &seed)?.public_key().to_bytes());
        Ledger::create(folder)?.add_owner(&revocations::owner(&pin))?;
        sys::replace(folder, FILE, |_, path| {
            let db = connect(path)?;
            db.execute_batch("PRAGMA journal_mode = MEMORY; BEGIN")?;
            db.execute_batch(include_str!("schema.sql"))?;
            db.pragma_update(None, "application_id", APPLICATION_ID)?;
            db.pragma_update(None, "user_version", VERSION)?;
            db.execute(
                "INSERT INTO broker VALUES (?, ?, ?, ?, 0, ?, ?)",
                (endpoint.as_str(), *seed, pin, period_seconds, sys::now(), *secret),
            )?;
            Ok(db.execute_batch("COMMIT; PRAGMA journal_mode = WAL")?)
        })
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let exists =
            path.try_exists().with_context(|| format!("cannot open {}", path.display()))?;
        ensure!(
            exists,
            "{} holds no broker; `pqwg-broker init` makes a new one, and `restore` brings one back",
            folder.display()
        );
        let open = || Self::open_file(folder, &path).and_then(|it| it.view(|| Ok(())).map(|()| it));
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    fn open_file(folder: &Path, path: &Path) -> Result<Self> {
        let db = connect(path)?;
        let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        ensure!(pragma("application_id")? == APPLICATION_ID, "it is not a broker's database");
        let version = pragma("user_version")?;
        ensure!(version == VERSION, "it has version {version}, and needs a newer pqwg-broker");
        Ok(Self { db, ledger: Ledger::of(folder), followed: Cell::new(None) })
    }

    /// Runs `work` so that all of its changes are on disk when this returns, or none is.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (result, commit) = self.attempt(work)?;
        commit.map(|()| result)
    }

    /// Runs `work`, which only reads. It sees every revocation, even while the disk is too full to store one.
    pub fn view<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        Ok(self.attempt(work)?.0)
    }

    /// Returns what `work` gave, and how the commit went.
    fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, Result<()>)> {
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let edition = self.ledger.edition();
        if edition.is_none() || edition != self.followed.get() {
            self.follow_ledger()?;
        }
        let result = work()?;
        let commit = transaction.commit().map(|()| self.followed.set(edition));
        Ok((result, commit.map_err(Into::into)))
    }

    /// Overwrites the database's old pages and empties the write-ahead log, which hold old keys.
    /// While another program reads, that is left for next time.
    pub fn forget_old_pages(&self) -> Result<()> {
        self.db.busy_timeout(Duration::from_millis(50))?;
        let result = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        self.db.busy_timeout(PATIENCE)?;
        Ok(result?)
    }

    /// The seed of the broker's key pair, and the pin.
    pub(crate) fn identity(&self) -> Result<(Secret, Pin)> {
        self.one("SELECT seed, pin FROM broker", (), |row| Ok((secret(row, 0)?, row.get(1)?)))
    }

    /// Rule 5. The ratchet stays, since a refusal is sealed with it.
    fn shut_out(&self, number: i64, id: Option<Id>, standing: &str) -> Result<()> {
        self.set_standing(number, standing)?;
        self.erase_invitation(number)?;
        let query = "UPDATE pairs SET keys = zeroblob(?2) WHERE ?1 IN (low, high)";
        self.run(query, (id, Pair::LEN as i64))
    }

    fn set_standing(&self, number: i64, standing: &str) -> Result<()> {
        self.run("UPDATE devices SET standing = ? WHERE number = ?", (standing, number))
    }

    /// Rule 11.
    fn erase_invitation(&self, number: i64) -> Result<()> {
        let query = "UPDATE secrets SET psk = ?1, claim = ?1, master = ?1 WHERE number = ?2";
        self.run(query, ([0u8; 32], number))
    }

    fn log(&self, source: &str, name: &str, event: &str) -> Result<()> {
        let query = "INSERT INTO log (time, source, name, event) VALUES (?, ?, ?, ?)";
        self.run(query, (sys::now(), source, name, event))?;
        self.run("DELETE FROM log WHERE line <= ?", [self.db.last_insert_rowid() - LOG_LINES])
    }

    /// Rule 13. The caller picks its address and the name it asks for, so `reason` has neither.
    fn log_refusal(
        &self,
        caller: i64,
        reason: &str,
        source: &str,
        name: &str,
        event: &str,
    ) -> Result<()> {
        let query = "UPDATE log SET repeats = repeats + 1 WHERE abs(? - time) < ?
                     AND line = (SELECT max(line) FROM log WHERE caller = ? AND reason = ?)";
        self.run(query, (sys::now(), MERGE_SECONDS, caller, reason))?;
        if self.db.changes() > 0 {
            return Ok(());
        }
        self.log(source, name, event)?;
        let query = "UPDATE log SET caller = ?, reason = ? WHERE line = ?";
        self.run(query, (caller, reason, self.db.last_insert_rowid()))
    }

    fn run(&self, query: &str, params: impl Params) -> Result<()> {
        self.db.prepare_cached(query)?.execute(params)?;
        Ok(())
    }

    fn find<T>(
        &self,
        query: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.db.prepare_cached(query)?.query_row(params, read).optional()?)
    }

    fn one<T>(
        &self,
        query: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.find(query, params, read)?.context("the database lacks a row")
    }
}

/// Keeps `serve`, `init` and `restore` from each other.
pub(crate) fn lock(folder: &Path) -> Result<File> {
    let file = File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("a broker is running in {}", folder.display()),
        result => Ok(result.map(|()| file)?),
    }
}

fn connect(path: &Path) -> Result<Connection> {
    // SQLite would take a relative path that starts with `file:` for a URI.
    let db = Connection::open_with_flags(
        std::path::absolute(path)?,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    db.busy_timeout(PATIENCE)?;
    db.set_prepared_statement_cache_capacity(32);
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
         PRAGMA temp_store = MEMORY; PRAGMA trusted_schema = OFF; PRAGMA cache_size = -16384",
    )?;
    Ok(db)
}

fn secret(row: &Row, column: usize) -> rusqlite::Result<Secret> {
    row.get(column).map(Secret::new)
}
