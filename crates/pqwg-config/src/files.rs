//! Files that hold secrets: private from the start, and written whole or not at all.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::sys::signal::{SigSet, SigmaskHow};
use tempfile::{NamedTempFile, PersistError};

/// Random characters follow.
const DRAFT: &str = "draft-";

/// A file that was not written, and why.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}", .0.display())]
pub struct WriteError(pub PathBuf, #[source] pub io::Error);

/// Makes or replaces a private file.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result<(), WriteError> {
    replace(path, |file| file.write_all(contents)).map_err(|error| WriteError(path.into(), error))
}

/// Makes or replaces a private file with what `fill` writes.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    by_draft(path, fill, |draft| draft.persist(path))
}

/// Makes a private file, unless there is one.
pub fn create(path: &Path, contents: &[u8]) -> io::Result<()> {
    by_draft(path, |file| file.write_all(contents), |draft| draft.persist_noclobber(path))
}

/// Deletes what a killed writer of `path` has left. A living one then fails, and spoils nothing.
pub fn remove_drafts(path: &Path) {
    let prefix = hidden_name(path, DRAFT);
    for entry in fs::read_dir(folder_of(path)).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_encoded_bytes()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// The folder that holds a file, which for a bare name is `.`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `.NAME.ending`, for a file that belongs beside the one at `path`.
pub fn hidden_name(path: &Path, ending: &str) -> OsString {
    let name = path.file_name().unwrap_or_default();
    OsString::from_iter([".".as_ref(), name, ".".as_ref(), ending.as_ref()])
}

/// A draft is a second copy of the secrets, so a signal that can wait does so until it is gone.
fn by_draft(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
    persist: impl FnOnce(NamedTempFile) -> Result<File, PersistError>,
) -> io::Result<()> {
    let write = || {
        remove_drafts(path);
        let mut draft = NamedTempFile::with_prefix_in(hidden_name(path, DRAFT), folder_of(path))?;
        fill(draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        persist(draft)?;
        // A folder that may be written but not read cannot be synced.
        File::open(folder_of(path)).map_or(Ok(()), |folder| folder.sync_all())
    };
    let unblocked = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let written = write();
    unblocked.thread_set_mask()?;
    written
}
