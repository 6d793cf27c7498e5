//! Writing a file in /etc that other programs read at any moment.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

/// Writes the file that is to be renamed over `path`, with the same mode and owner.
pub(crate) fn write_draft(draft: &Path, path: &Path, text: &[u8]) -> io::Result<()> {
    let mut draft = File::create_new(draft)?;
    let old = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file);
    draft.set_permissions(Permissions::from_mode(old.as_ref().map_or(0o644, MetadataExt::mode)))?;
    if let Some(old) = old {
        // The daemon may not give a file away, and the text matters more than the owner.
        let _ = fchown(&draft, Some(old.uid()), Some(old.gid()));
    }
    draft.write_all(text)?;
    draft.sync_all()
}

/// A mount point cannot be renamed over. It is never cut short meanwhile: libc would read it so,
/// and a crash would lose the host's own lines. Its size changes only by blank lines.
pub(crate) fn overwrite(path: &Path, text: &[u8]) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    let (old, new) = (file.metadata()?.len(), text.len() as u64);
    let blank = |lines: u64| vec![b'\n'; lines as usize];
    file.write_all_at(&blank(new.saturating_sub(old)), old)?;
    file.sync_data()?;
    file.write_all_at(&[text, &blank(old.saturating_sub(new))].concat(), 0)?;
    file.sync_data()?;
    file.set_len(new)
}

pub(crate) fn missing_is<T>(default: T, result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(default),
        result => result,
    }
}
