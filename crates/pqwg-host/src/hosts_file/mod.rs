//! The members' names, as lines of /etc/hosts. Every resolver reads that file first, so they need no
//! name server, and no other lookup changes its way.

mod text;

use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::utsname::uname;
use nix::unistd::{AccessFlags, access};
use pqwg_config::names::NamedHost;
#[cfg(feature = "fuzz")]
pub use text::check_any_file;

use crate::error::Doing;
use crate::footprint::Verb;
use crate::journal::Journal;
use crate::system_file::{missing_is, overwrite, write_draft};
use crate::{Error, is_running, system};

const PATH: &str = "/etc/hosts";
/// Against a program that rewrites the file while we do.
const ATTEMPTS: usize = 3;

/// The file itself, if the usual path is a link.
pub(crate) fn path() -> PathBuf {
    fs::canonicalize(PATH).unwrap_or(PATH.into())
}

/// Why there can be no names on this host, as a warning. A tunnel is of use without them.
pub(crate) fn obstacle() -> Option<String> {
    let path = path();
    let folder = path.parent().filter(|_| !system::is_mount_point(&path));
    // The second is for a file that `chattr +i` guards.
    let is_fixed =
        |path: &Path| matches!(access(path, AccessFlags::W_OK), Err(Errno::EROFS | Errno::EPERM));
    let cause = if system::is_of_another_network(&path) {
        "belongs to another network namespace; /etc/netns/NAME/hosts gives this one its own"
    } else if is_fixed(&path) || folder.is_some_and(is_fixed) {
        "is read-only"
    } else {
        return None;
    };
    Some(format!("members have no names here (`Domain = off` asks for none): {PATH} {cause}"))
}

/// Adding replaces the interface's earlier names. The caller holds the lock of all interfaces.
pub(crate) fn change(verb: Verb, interface: &str, hosts: &[NamedHost]) -> Result<(), Error> {
    if verb == Verb::Remove {
        return write(interface, &[]).doing(format_args!("write {PATH}"));
    }
    // A full disk must hold up neither a tunnel nor a revocation.
    write(interface, hosts).unwrap_or_else(|cause| log::warn!("cannot write {PATH}: {cause}"));
    Ok(())
}

/// Whether [`change`] would find nothing to add.
pub(crate) fn is_in_force(interface: &str, hosts: &[NamedHost]) -> bool {
    read(&path()).is_ok_and(|text| text::with_hosts(&text, interface, hosts, &own_name()).0 == text)
}

/// Removes the names of interfaces that have no daemon. The file outlasts a reboot, and journals do not.
pub(crate) fn recover() -> Result<(), Error> {
    let text = read(&path()).unwrap_or_default();
    let mut stale = text::owners(&text).into_iter().filter(|it| !is_running(it)).peekable();
    if stale.peek().is_none() || obstacle().is_some() {
        return Ok(());
    }
    let _others_wait = Journal::lock_all()?;
    stale.try_for_each(|interface| change(Verb::Remove, interface, &[]))
}

fn write(interface: &str, hosts: &[NamedHost]) -> io::Result<()> {
    let path = path();
    for _ in 0..ATTEMPTS {
        let present = read(&path)?;
        let (wanted, refused) = text::with_hosts(&present, interface, hosts, &own_name());
        if wanted == present {
            if let [name, others @ ..] = &refused[..] {
                let others = if others.is_empty() { "" } else { " and other names" };
                log::warn!(
                    "{PATH} already has {name}{others}; for two tunnels, give one another Domain"
                );
            }
            return Ok(());
        } else if system::is_mount_point(&path) {
            overwrite(&path, &wanted)?;
        } else {
            replace(&path, &present, &wanted)?;
        }
    }
    Err(io::Error::other("another program keeps changing it"))
}

/// Whole or not at all, also in a power cut.
fn replace(path: &Path, present: &[u8], wanted: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("pqwg");
    missing_is((), fs::remove_file(&draft))?;
    // The disk may take a while, and what is written meanwhile must not be lost.
    let renamed = write_draft(&draft, path, wanted)
        .and_then(|()| if read(path)? == present { fs::rename(&draft, path) } else { Ok(()) });
    renamed.and(missing_is((), fs::remove_file(&draft)))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    missing_is(Vec::new(), fs::read(path))
}

/// sudo, mail and many others look it up to learn who this machine is.
fn own_name() -> String {
    uname().map(|system| system.nodename().to_string_lossy().into()).unwrap_or_default()
}
