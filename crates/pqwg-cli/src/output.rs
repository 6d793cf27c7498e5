//! Writing to the terminal. Unlike `println!`, nothing here panics on a closed pipe.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;

use anyhow::Result;

/// The status that a shell reports for a program ended by SIGPIPE.
const EXIT_BROKEN_PIPE: u8 = 128 + 13;

/// Standard output went away, as it does under `| head`.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct OutputClosed;

/// Writes to standard output.
pub(crate) fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()).map_err(|error| {
        match error.kind() {
            io::ErrorKind::BrokenPipe => OutputClosed.into(),
            _ => anyhow::Error::new(error).context("cannot write to standard output"),
        }
    })
}

/// Writes a line to standard output.
pub(crate) fn line(text: impl Display) -> Result<()> {
    print(format!("{text}\n"))
}

/// Tells the user something on standard error, which leaves standard output to the result.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub(crate) fn warn(text: impl Display) {
    note(format_args!("pqwg: warning: {text}"));
}

pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<OutputClosed>() {
        return ExitCode::from(EXIT_BROKEN_PIPE);
    }
    note(format_args!("pqwg: {error:#}"));
    ExitCode::FAILURE
}

/// Writes secrets to standard output, with a warning if that is a file that anyone can read.
pub(crate) fn print_secret(bytes: &[u8]) -> Result<()> {
    let metadata = File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()?;
    if metadata.is_file() && metadata.mode() & 0o004 != 0 {
        warn(
            "writing a secret to a file that every user can read; `chmod 600` it, or use `umask 077`",
        );
    }
    print(bytes)
}
