//! The clock, randomness and private files.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use nix::unistd::{geteuid, setgid, setuid};

/// Seconds since 1970.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs().cast_signed())
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    if let Err(error) = getrandom::fill(&mut bytes) {
        say(format_args!("the system has no randomness: {error}"));
        pqwg_log::flush();
        std::process::exit(1);
    }
    bytes
}

/// Unlike `eprintln!`, it survives a full disk or a closed pipe.
pub fn say(message: impl std::fmt::Display) {
    pqwg_log::say(format_args!("pqwg-broker: {message}"));
}

/// Makes a folder, or closes an empty one that is there, to all but its owner.
pub fn make_private_folder(path: &Path) -> Result<()> {
    let make = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        if fs::read_dir(path)?.next().is_none() {
            fs::set_permissions(path, PermissionsExt::from_mode(0o700))?;
        }
        // The parent may be closed to us, in which case we did not just add to it.
        File::open(path.join("..")).map_or(Ok(()), |parent| parent.sync_all())
    };
    make().with_context(|| format!("cannot make {}", path.display()))
}

/// Root becomes the folder's owner, so that it neither leaves files that the owner cannot open
/// nor follows the owner's links with its own rights.
pub fn become_owner(folder: &Path) -> Result<()> {
    let owner =
        fs::metadata(folder).with_context(|| format!("cannot open {}", folder.display()))?;
    if !geteuid().is_root() || owner.uid() == 0 {
        return Ok(());
    }
    let change = || {
        #[cfg(target_os = "linux")]
        nix::unistd::setgroups(&[])?;
        setgid(owner.gid().into())?;
        setuid(owner.uid().into())
    };
    change().with_context(|| format!("cannot become the owner of {}", folder.display()))
}

pub fn create_private(path: &Path) -> Result<File> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot create {}", path.display()))
}

/// Writes a file durably, whole or not at all. `fill` gets an empty private file and its path.
/// The caller holds the folder's lock.
pub fn replace(
    folder: &Path,
    name: &str,
    fill: impl FnOnce(&mut File, &Path) -> Result<()>,
) -> Result<()> {
    let (path, draft) = (folder.join(name), folder.join(format!("{name}.new")));
    let write = || -> Result<()> {
        remove(&draft)?;
        let mut file = create_private(&draft)?;
        fill(&mut file, &draft)?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    let result = write().inspect_err(|_| _ = remove(&draft));
    result.with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
