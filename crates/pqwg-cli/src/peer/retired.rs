//! The addresses that peers have given up, kept in NAME.retired beside the config.
//!
//! Firewall rules and logs may still know an address as its last owner's, so it is handed out
//! again only when no fresh one is left.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use pqwg_config::{MAX_PEERS, files};

use crate::output;
use crate::target::Target;

const HEADER: &str = "# pqwg retired addresses 1";
/// An address of each family for every peer.
const MAX_ADDRESSES: usize = 2 * MAX_PEERS;

/// The oldest comes first.
pub(super) fn read(target: &Target) -> Result<Vec<IpAddr>> {
    let path = path(target);
    let read = || {
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            text => text?,
        };
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        ensure!(lines.next() == Some(HEADER), "it does not start with `{HEADER}`");
        lines.filter(|line| !line.is_empty()).map(|line| Ok(line.parse()?)).collect()
    };
    read().with_context(|| format!("cannot read {}; mend or delete it", path.display()))
}

pub(super) fn add(target: &Target, freed: HashSet<IpAddr>) -> Result<()> {
    if freed.is_empty() {
        return Ok(());
    }
    let mut all = read(target)?;
    all.retain(|address| !freed.contains(address));
    all.extend(freed);
    let lines = output::join(&all[all.len().saturating_sub(MAX_ADDRESSES)..], "\n");
    Ok(files::write_whole(&path(target), format!("{HEADER}\n{lines}\n").as_bytes())?)
}

fn path(target: &Target) -> PathBuf {
    target.path.with_extension("retired")
}
