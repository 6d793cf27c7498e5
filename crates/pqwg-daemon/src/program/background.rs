//! Going to the background, so that the caller's wait ends when the daemon is ready or has failed.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::process::ExitCode;

use nix::sys::wait::waitpid;
use nix::unistd;

use crate::sys;

pub(super) enum Side {
    /// The daemon is ready, or has said why not.
    Parent(ExitCode),
    Child(Parent),
}

/// The process that waits for us.
pub(super) struct Parent(PipeWriter);

pub(super) fn fork() -> io::Result<Side> {
    let (mut reader, writer) = io::pipe()?;
    let Some(child) = sys::fork()? else {
        unistd::setsid()?;
        return Ok(Side::Child(Parent(writer)));
    };
    drop(writer);
    if reader.read_exact(&mut [0]).is_ok() {
        return Ok(Side::Parent(ExitCode::SUCCESS));
    }
    waitpid(child, None)?;
    Ok(Side::Parent(ExitCode::FAILURE))
}

impl Parent {
    /// Lets go of the caller's terminal, pipes and folder, and tells it that all is well.
    pub(super) fn release(mut self) -> io::Result<()> {
        std::env::set_current_dir("/")?;
        let null = File::options().read(true).write(true).open("/dev/null")?;
        unistd::dup2_stdin(&null)?;
        unistd::dup2_stdout(&null)?;
        unistd::dup2_stderr(&null)?;
        self.0.write_all(&[0])
    }
}
