//! Bounded reading that leaves no copy of a secret in freed memory.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::str::FromStr;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use pqwg_proto::KeyError;
use zeroize::Zeroizing;

use super::{Cause, Error, value};

/// The most bytes in a config file.
pub(crate) const MAX_FILE: usize = 256 << 20;

/// The most bytes in a line of a config, and in a key file.
pub(crate) const MAX_LINE: usize = 2 << 20;

const BLOCK: usize = 16 << 10;
const FIFO_WRITER_WAIT_MILLIS: u16 = 2000;

/// Bytes that are wiped when dropped, and when growth moves them.
#[derive(Default)]
pub struct SecretBuffer(Zeroizing<Vec<u8>>);

impl SecretBuffer {
    /// Appends `bytes`.
    pub fn push(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        let needed = self.0.len() + bytes.len();
        if needed > self.0.capacity() {
            let mut larger = Vec::with_capacity(needed.max(2 * self.0.capacity()).max(512));
            larger.extend_from_slice(&self.0);
            self.0 = Zeroizing::new(larger);
        }
        self.0.extend_from_slice(bytes);
    }

    /// Appends formatted text, which cannot fail. This is what `write!` calls.
    pub fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) {
        let _ = io::Write::write_fmt(self, text);
    }

    /// The same bytes, not copied, for a buffer that was given only text.
    pub(crate) fn into_text(mut self) -> Zeroizing<String> {
        Zeroizing::new(String::from_utf8(std::mem::take(&mut *self.0)).unwrap_or_default())
    }
}

impl Deref for SecretBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for SecretBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl io::Write for SecretBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Cuts a stream into lines that may hold secrets. The reading is left to the caller.
pub struct LineBuffer {
    block: Zeroizing<Vec<u8>>,
    unread: std::ops::Range<usize>,
    line: SecretBuffer,
    is_cut: bool,
    /// Whether `line` has been handed out.
    is_over: bool,
}

impl Default for LineBuffer {
    fn default() -> Self {
        let block = Zeroizing::new(vec![0; BLOCK]);
        Self { block, unread: 0..0, line: SecretBuffer::default(), is_cut: false, is_over: false }
    }
}

impl LineBuffer {
    /// Moves on to the next line. If that is not whole yet, read into [`Self::space`] and call again.
    pub fn advance(&mut self) -> bool {
        if self.is_over {
            self.line.0.clear();
            self.is_cut = false;
        }
        let unread = &self.block[self.unread.clone()];
        let end = unread.iter().position(|&byte| byte == b'\n');
        // A byte beyond the limit is room for a carriage return, and makes a decoder refuse the line.
        let (len, room) = (end.unwrap_or(unread.len()), MAX_LINE + 1 - self.line.len());
        self.line.push(&unread[..len.min(room)]);
        self.is_cut |= len > room;
        self.unread.start += len;
        self.is_over = end.is_some();
        if self.is_over {
            self.line.push("\n");
            self.unread.start += 1;
        }
        self.is_over
    }

    /// Where to read to. [`Self::filled`] then takes the number of bytes.
    pub fn space(&mut self) -> &mut [u8] {
        &mut self.block
    }

    /// Takes what was read.
    pub fn filled(&mut self, len: usize) {
        self.unread = 0..len;
    }

    /// Gives the present line away.
    pub fn take(&mut self) -> SecretBuffer {
        std::mem::take(&mut self.line)
    }
}

/// Lines of at most 2 MiB, from a source that blocks.
pub struct LineReader<R>(R, LineBuffer);

impl<R: Read> LineReader<R> {
    /// Reads nothing yet.
    pub fn new(source: R) -> Self {
        Self(source, LineBuffer::default())
    }

    /// The next line, with its line feed if it has one.
    pub fn next_line(&mut self) -> Result<Option<&[u8]>, Cause> {
        let Self(source, buffer) = self;
        while !buffer.advance() && !buffer.is_cut {
            let len = read_some(source, buffer.space())?;
            buffer.filled(len);
            if len == 0 {
                buffer.is_over = true;
                break;
            }
        }
        if buffer.is_cut {
            return Err(Cause::LineTooLong);
        }
        Ok(Some(&*buffer.line).filter(|line| !line.is_empty()))
    }
}

/// Hands `take` each line of the config `path`, with its number.
pub(crate) fn each_line(
    source: impl Read,
    path: &Path,
    mut take: impl FnMut(usize, &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut lines, mut size, mut number) = (LineReader::new(source), 0, 0);
    loop {
        number += 1;
        let line = match lines.next_line() {
            Ok(Some(line)) => line,
            Ok(None) => return Ok(()),
            Err(cause @ Cause::Read(_)) => return Err(Error::in_file(path, cause)),
            Err(cause) => return Err(Error { line: Some(number), ..Error::in_file(path, cause) }),
        };
        size += line.len();
        if size > MAX_FILE {
            return Err(Error::in_file(path, Cause::FileTooLarge(MAX_FILE)));
        }
        take(number, line)?;
    }
}

pub(crate) fn open_config(path: &Path) -> Result<File, Error> {
    open(path, MAX_FILE).map_err(|cause| Error::in_file(path, cause))
}

/// Reads a whole config file, for editing.
pub fn read_text(path: &Path) -> Result<SecretBuffer, Error> {
    read_all(open_config(path)?, MAX_FILE).map_err(|cause| Error::in_file(path, cause))
}

/// Reads the one key in a file or pipe. The error leaves out the path, which may be a misplaced secret.
pub fn read_secret_file<T: FromStr<Err = KeyError>>(path: &Path) -> Result<T, Cause> {
    read_key(open_key_file(path)?)
}

/// Reads one key, which may be wrapped over lines and have `#` comments around it.
pub fn read_key<T: FromStr<Err = KeyError>>(source: impl Read) -> Result<T, Cause> {
    value::key(&read_key_text(source)?)
}

pub(crate) fn open_key_file(path: &Path) -> Result<File, Cause> {
    open(path, MAX_LINE)
}

/// What a key file holds, without its comments and spaces.
pub(crate) fn read_key_text(source: impl Read) -> Result<Zeroizing<String>, Cause> {
    let bytes = read_all(source, MAX_LINE)?;
    let text = str::from_utf8(&bytes).map_err(|_| Cause::NotText)?;
    if text.contains('\0') {
        return Err(Cause::NotText);
    }
    let mut key = Zeroizing::new(String::with_capacity(text.len()));
    let content = text.lines().filter_map(|line| line.split('#').next());
    key.extend(content.flat_map(|line| line.split(value::is_space)));
    Ok(key)
}

/// Opens a file, refusing at once one known to exceed `limit`, and never waiting for long on a FIFO
/// that nobody writes to.
fn open(path: &Path, limit: usize) -> Result<File, Cause> {
    let open = || -> io::Result<_> {
        let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let file = File::options().read(true).custom_flags(flags.bits()).open(path)?;
        let metadata = file.metadata()?;
        if metadata.file_type().is_fifo() {
            poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], FIFO_WRITER_WAIT_MILLIS)?;
        }
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
        Ok((file, metadata.len()))
    };
    match open().map_err(Cause::Read)? {
        (_, len) if len > limit as u64 => Err(Cause::FileTooLarge(limit)),
        (file, _) => Ok(file),
    }
}

pub(super) fn is_readable_by_others(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o004 != 0)
}

fn read_all(mut source: impl Read, limit: usize) -> Result<SecretBuffer, Cause> {
    let mut all = SecretBuffer::default();
    let mut block = Zeroizing::new(vec![0; BLOCK]);
    loop {
        match read_some(&mut source, &mut block)? {
            0 => return Ok(all),
            len if all.len() + len > limit => return Err(Cause::FileTooLarge(limit)),
            len => all.push(&block[..len]),
        }
    }
}

fn read_some(source: &mut impl Read, block: &mut [u8]) -> Result<usize, Cause> {
    loop {
        match source.read(block) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map_err(Cause::Read),
        }
    }
}
