//! The tables that all interfaces share. They are in the run folder, so gone after a reboot.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Doing;
use crate::journal::{self, Journal, Lock};
use crate::{Error, system};

/// Too long to be an interface's name.
const NAME: &str = "dns-of-every-interface";

#[derive(Serialize, Deserialize)]
enum Stored<T> {
    #[serde(rename = "pqwg dns 1")]
    First(T),
}

/// The sole right to change the tables and the host's DNS. It is taken after an interface's.
pub(super) fn lock() -> Result<Lock, Error> {
    Journal::of(NAME).lock()
}

pub(super) fn path(table: &str) -> PathBuf {
    system::journal_dir().join(NAME).with_extension(table)
}

pub(super) fn read<T: DeserializeOwned + Default>(table: &str) -> Result<T, Error> {
    let path = path(table);
    let Some(file) = journal::open(&path)? else { return Ok(T::default()) };
    let stored = serde_json::from_reader(BufReader::new(file)).map_err(io::Error::from);
    let Stored::First(rows) = stored.doing(format_args!("read {}", path.display()))?;
    Ok(rows)
}

pub(super) fn write<K, V>(table: &str, rows: &BTreeMap<K, V>) -> Result<(), Error>
where
    BTreeMap<K, V>: Serialize + DeserializeOwned + PartialEq,
{
    let path = path(table);
    if rows.is_empty() {
        return journal::delete(&path);
    }
    // Each write wakes the daemons, so a repair that fails would otherwise call for the next.
    if read::<BTreeMap<K, V>>(table)? == *rows {
        return Ok(());
    }
    let text = serde_json::to_string(&Stored::First(rows)).map_err(io::Error::from);
    journal::replace(&path, &text.doing(format_args!("write {}", path.display()))?)
}
