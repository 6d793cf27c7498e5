//! Reading, covering and uncovering /etc/resolv.conf.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::namespace;
use super::resolv_conf::{Entry, ResolvConf, Resolver};
use crate::Error;
use crate::error::Doing;
use crate::system_file::{missing_is, overwrite, write_draft};

pub(super) const PATH: &str = "/etc/resolv.conf";
const FOLDER: &str = "/etc";
const DRAFT: &str = "/etc/resolv.conf.pqwg";
/// Against a program that rewrites the file while we do.
const ATTEMPTS: usize = 3;

impl Entry {
    /// What libc would read if this were at /etc/resolv.conf.
    pub(super) fn text(&self) -> Vec<u8> {
        match self {
            Self::File(text) => text.clone(),
            _ => self.target().and_then(|path| fs::read(path).ok()).unwrap_or_default(),
        }
    }

    pub(super) fn settings(&self) -> ResolvConf {
        ResolvConf::parse(&self.text())
    }

    /// Where a link ends, or else its first step.
    pub(super) fn target(&self) -> Option<PathBuf> {
        let Self::Link(target) = self else { return None };
        let target = Path::new(FOLDER).join(target);
        Some(fs::canonicalize(&target).unwrap_or(target))
    }
}

/// The file as the host would have it without us.
pub(super) fn own() -> Entry {
    let present = read().unwrap_or(Entry::Nothing);
    present.beneath().unwrap_or(present)
}

pub(super) fn is_covered() -> bool {
    read().is_ok_and(|present| present.beneath().is_some())
}

/// The file that a container runtime or `ip netns exec` has mounted, be it behind a link.
pub(super) fn mount_point() -> Option<PathBuf> {
    fs::canonicalize(PATH).ok().filter(|path| namespace::is_mount_point(path))
}

pub(super) fn is_shared() -> bool {
    namespace::is_shared(&mount_point().unwrap_or(PATH.into()))
}

pub(super) fn check_coverable() -> Result<(), Error> {
    if mount_point().is_some() {
        return check_writable(PATH);
    }
    check_writable(FOLDER)?;
    if Path::new(PATH).is_symlink() { Ok(()) } else { check_writable(PATH) }
}

pub(super) fn check_writable(path: &str) -> Result<(), Error> {
    match access(path, AccessFlags::W_OK) {
        // The second is for a file that `chattr +i` guards.
        Err(Errno::EROFS | Errno::EPERM) => Err(Error::ReadOnlyDns(path.into())),
        _ => Ok(()),
    }
}

pub(super) fn is_settled(resolver: &Resolver) -> bool {
    read().is_ok_and(|present| wanted(&present, resolver) == present)
}

/// Leaves the host's own file in place if it meets `resolver`, and a cover if not.
pub(super) fn settle(resolver: &Resolver) -> Result<(), Error> {
    let attempts = || {
        for _ in 0..ATTEMPTS {
            let present = read()?;
            match (wanted(&present, resolver), mount_point()) {
                (wanted, _) if wanted == present => return Ok(()),
                (wanted, Some(path)) => overwrite(&path, &wanted.text())?,
                (wanted, None) => replace(&present, &wanted)?,
            }
        }
        Err(io::Error::other("another program keeps changing it"))
    };
    attempts().doing(format_args!("write {PATH}"))
}

fn wanted(present: &Entry, resolver: &Resolver) -> Entry {
    let own = present.beneath().unwrap_or_else(|| present.clone());
    let settings = own.settings();
    if resolver.is_met_by(&settings) { own } else { Entry::File(resolver.cover(&own, &settings)) }
}

fn read() -> io::Result<Entry> {
    let entry = match fs::read_link(PATH) {
        Ok(target) if mount_point().is_none() => Ok(Entry::Link(target)),
        _ => fs::read(PATH).map(Entry::File),
    };
    missing_is(Entry::Nothing, entry)
}

/// Whole or not at all, also in a power cut. A link's target is left to the program that writes it.
fn replace(present: &Entry, wanted: &Entry) -> io::Result<()> {
    missing_is((), fs::remove_file(DRAFT))?;
    match wanted {
        Entry::File(text) => write_draft(DRAFT.as_ref(), PATH.as_ref(), text)
            .inspect_err(|_| drop(fs::remove_file(DRAFT)))?,
        Entry::Link(target) => symlink(target, DRAFT)?,
        Entry::Nothing => return fs::remove_file(PATH),
    }
    // The disk may have taken a while, and what was written meanwhile must not be lost.
    let renamed = if read()? == *present { fs::rename(DRAFT, PATH) } else { Ok(()) };
    renamed.and(missing_is((), fs::remove_file(DRAFT)))
}
