//! Files that hold secrets: private from the start, and written whole or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// A file that was not written, and why.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}", .0.display())]
pub struct WriteError(pub PathBuf, #[source] pub io::Error);

/// Makes or replaces a private file, whole or not at all.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result<(), WriteError> {
    let write =
        || -> io::Result<_> { Ok(draft(path, |file| file.write_all(contents))?.persist(path)?) };
    write().map(drop).map_err(|error| WriteError(path.into(), error))
}

/// The folder that holds a file, which for a bare name is `.`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A synced file of mode 0600 beside `path`.
pub fn draft(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::with_prefix_in(".pqwg-", folder_of(path))?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    Ok(draft)
}
