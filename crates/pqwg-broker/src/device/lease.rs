//! Rule 14: when the broker last gave this device a key for a peer, and whose key that was.
//!
//! The file is overwritten in place and not synced. A write that is lost only ends a lease early.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::state;
use crate::protocol::ask::{NOBODY, PeerTag};
use crate::protocol::{Name, take};
use crate::sys;

const VERSION: u8 = 1;

pub(super) struct Lease {
    path: PathBuf,
    /// Seconds since 1970.
    renewed: i64,
    /// [`NOBODY`] if no key is known to be in use.
    pub(super) holder: PeerTag,
}

impl Lease {
    /// `None` if the device has not joined.
    pub(super) fn of(folder: &Path, peer: &Name) -> Option<Self> {
        let path = folder.join(format!("lease-{peer}"));
        let stored = fs::read(&path).ok().and_then(|bytes| {
            let mut rest = bytes.strip_prefix(&[VERSION])?;
            Some((i64::from_le_bytes(take(&mut rest)?), take(&mut rest)?))
        });
        if let Some((renewed, holder)) = stored {
            return Some(Self { path, renewed, holder });
        }
        // No key is newer than the state. That is noted now, as a request without a reply changes it too.
        let renewed = fs::metadata(folder.join(state::FILE)).ok()?.mtime();
        let lease = Self { path, renewed, holder: NOBODY };
        lease.save();
        Some(lease)
    }

    /// A clock that was set back must not stretch it, so either direction counts.
    pub(super) fn age(&self) -> u64 {
        sys::now().abs_diff(self.renewed)
    }

    pub(super) fn renew(self, holder: PeerTag) {
        Self { renewed: sys::now(), holder, ..self }.save();
    }

    fn save(&self) {
        let bytes = [&[VERSION][..], &self.renewed.to_le_bytes(), &self.holder].concat();
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.path);
        let _ = file.and_then(|mut file| file.write_all(&bytes));
    }
}
