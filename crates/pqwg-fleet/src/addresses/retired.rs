//! The addresses that peers have given up, kept in NAME.retired beside the config.
//!
//! Firewall rules and logs may still know an address as its last owner's, so it is handed out
//! again only when no fresh one is left.

use std::fs;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::PathBuf;

use pqwg_config::config::PeerConfig;
use pqwg_config::text::without_byte_order_mark;
use pqwg_config::words::join;
use pqwg_config::{MAX_PEERS, files};

use super::is_host;
use crate::{Error, Result, Server};

const HEADER: &str = "# pqwg retired addresses 1";
/// An address of each family for every peer.
const MAX_ADDRESSES: usize = 2 * MAX_PEERS;

/// The oldest comes first.
pub(super) fn read(server: &Server) -> Result<Vec<IpAddr>> {
    let path = path(server);
    let read = || -> Result<_, Box<dyn std::error::Error>> {
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            text => text?,
        };
        let mut lines = str::from_utf8(without_byte_order_mark(&text))?.lines().map(str::trim);
        if lines.next() != Some(HEADER) {
            return Err(format!("it does not start with `{HEADER}`").into());
        }
        lines.filter(|line| !line.is_empty()).map(|line| Ok(line.parse()?)).collect()
    };
    let path = path.display();
    read()
        .map_err(|cause| Error::Refused(format!("cannot read {path}; mend or delete it: {cause}")))
}

/// Remembers the addresses that a peer gives up. A failure must not hold up a revocation.
pub(crate) fn retire(server: &Server, old: Option<&PeerConfig>, new: Option<&PeerConfig>) {
    let is_freed = |host: &&_| is_host(host) && new.is_none_or(|it| !it.allowed_ips.contains(host));
    let had = old.iter().flat_map(|old| &old.allowed_ips);
    let freed: Vec<_> = had.filter(is_freed).map(|host| host.addr()).collect();
    let add = || -> Result<()> {
        let mut all = read(server)?;
        all.retain(|address| !freed.contains(address));
        all.extend(&freed);
        let lines = join(&all[all.len().saturating_sub(MAX_ADDRESSES)..], "\n");
        Ok(files::write_whole(&path(server), format!("{HEADER}\n{lines}\n").as_bytes())?)
    };
    if !freed.is_empty()
        && let Err(error) = add()
    {
        log::warn!("{error}");
    }
}

fn path(server: &Server) -> PathBuf {
    server.file.path().with_extension("retired")
}
