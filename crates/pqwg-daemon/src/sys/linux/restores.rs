//! Learns that this virtual machine was restored or cloned.
//!
//! The kernel reads the machine's generation id, but tells programs of a change only in its log.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const DRIVERS: [&str; 2] = ["/sys/bus/platform/drivers/vmgenid", "/sys/bus/acpi/drivers/vmgenid"];
const NOTICE: &[u8] = b"random: crng reseeded due to virtual machine fork\n";

pub(crate) struct Restores(AsyncFd<File>);

impl Restores {
    /// `None` on a machine without a generation id, which the kernel's log need not wake. It may take CAP_SYSLOG.
    pub(crate) fn open() -> Option<Self> {
        let mut entries = DRIVERS.into_iter().flat_map(fs::read_dir).flatten().flatten();
        entries.find(|entry| entry.file_name() != "module" && entry.path().is_symlink())?;
        let open = || {
            let mut log =
                File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")?;
            // An old notice would cost only a handshake.
            let _ = log.seek(SeekFrom::End(0));
            // SAFETY: a file owns one descriptor, and nothing here replaces it.
            io::Result::Ok(Self(unsafe {
                AsyncFd::register_with_interest(log, Interest::READABLE)
            }?))
        };
        let explain = |error: &_| {
            log::info!("only the clock will show if this machine is restored: /dev/kmsg: {error}");
        };
        open().inspect_err(explain).ok()
    }

    /// Waits for the next one. Returns false if no more can be learned.
    pub(crate) async fn next(&self) -> bool {
        let mut record = vec![0; 8192];
        loop {
            match self.0.async_io(Interest::READABLE, |mut log| log.read(&mut record)).await {
                Ok(len) if is_notice(&record[..len]) => return true,
                Ok(1..) => {}
                // Records were overwritten before we read them.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                Ok(0) | Err(_) => return false,
            }
        }
    }
}

/// A record is some numbers, a semicolon and the text. Other texts may quote what the network sent.
fn is_notice(record: &[u8]) -> bool {
    record.splitn(2, |&byte| byte == b';').nth(1).is_some_and(|text| text.starts_with(NOTICE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_only_quotes_the_notice_is_none() {
        assert!(is_notice(b"5,812,9001,-;random: crng reseeded due to virtual machine fork\n"));
        assert!(!is_notice(
            b"5,812,9001,-;name=;random: crng reseeded due to virtual machine fork\n"
        ));
    }
}
