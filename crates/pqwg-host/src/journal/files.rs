//! Files in the run folder. No link is followed, and nothing that another user put there is used.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use crate::Error;
use crate::error::Doing;

pub(super) const DRAFT: &str = "draft";

/// Makes the folder if it is missing, and refuses one in which others could plant files.
pub(super) fn prepare_folder(folder: &Path) -> Result<(), Error> {
    let made = DirBuilder::new().recursive(true).mode(0o755).create(folder);
    made.and_then(|()| pqwg_control::check_run_dir(folder))
        .doing(format_args!("use {}", folder.display()))
}

/// Whether only root, or we, could have made or changed this.
pub(super) fn is_ours(file: &Metadata) -> bool {
    [0, nix::unistd::geteuid().as_raw()].contains(&file.uid())
        && (file.is_symlink() || file.mode() & 0o022 == 0)
}

/// Opens a file for reading, if it exists.
pub(crate) fn open(path: &Path) -> Result<Option<File>, Error> {
    match open_with(File::options().read(true), path) {
        Err(Error::System { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        file => file.map(Some),
    }
}

pub(super) fn open_or_create(path: &Path) -> Result<File, Error> {
    open_with(File::options().read(true).write(true).create(true), path)
}

/// Makes a new file in the place of any that is there.
pub(super) fn create(path: &Path, contents: &str) -> Result<File, Error> {
    delete(path)?;
    let mut file = open_with(File::options().read(true).write(true).create_new(true), path)?;
    file.write_all(contents.as_bytes()).doing(format_args!("write {}", path.display()))?;
    Ok(file)
}

/// Gives `path` its new contents whole or not at all.
pub(crate) fn replace(path: &Path, contents: &str) -> Result<(), Error> {
    let draft = path.with_extension(DRAFT);
    let synced = create(&draft, contents)?.sync_all();
    synced.and_then(|()| fs::rename(&draft, path)).doing(format_args!("write {}", path.display()))
}

pub(crate) fn delete(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.doing(format_args!("delete {}", path.display())),
    }
}

fn open_with(options: &mut fs::OpenOptions, path: &Path) -> Result<File, Error> {
    let action = format!("open {}", path.display());
    // Without O_NONBLOCK, opening a FIFO would wait for its other end.
    let file =
        match options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path) {
            Err(_) if path.is_symlink() => return Err(Error::Planted(path.to_owned())),
            file => file.doing(&action)?,
        };
    let found = file.metadata().doing(&action)?;
    if found.is_file() && is_ours(&found) { Ok(file) } else { Err(Error::Planted(path.to_owned())) }
}
