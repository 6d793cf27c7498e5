//! Going to the background, so that the caller's wait ends when the daemon is ready or has failed.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::parent_id;
use std::process::{self, ExitCode, Stdio};

use nix::unistd;

/// Holds the id of the process that waits, and so means nothing to the daemon's own children.
const WAITING: &str = "PQWG_WAITING_PARENT";

pub(super) enum Side {
    /// The daemon is ready, or has said why not.
    Parent(ExitCode),
    Child(Parent),
}

/// The process that waits for a zero byte on our standard output.
pub(super) struct Parent(());

/// Runs this program again, which then comes here too. Unlike a fork, that is safe among threads.
pub(super) fn detach() -> io::Result<Side> {
    if std::env::var(WAITING) == Ok(parent_id().to_string()) {
        unistd::setsid()?;
        return Ok(Side::Child(Parent(())));
    }
    let mut command = super::this_program();
    let mut child =
        command.env(WAITING, process::id().to_string()).stdout(Stdio::piped()).spawn()?;
    let is_ready = |output| BufReader::new(output).bytes().map_while(Result::ok).any(|it| it == 0);
    if child.stdout.take().is_some_and(is_ready) {
        return Ok(Side::Parent(ExitCode::SUCCESS));
    }
    child.wait()?;
    Ok(Side::Parent(ExitCode::FAILURE))
}

impl Parent {
    /// Lets go of the caller's terminal, pipes and folder, and tells it that all is well.
    pub(super) fn release(self) -> io::Result<()> {
        let mut parent = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        std::env::set_current_dir("/")?;
        let null = File::options().read(true).write(true).open("/dev/null")?;
        pqwg_log::flush();
        unistd::dup2_stdin(&null)?;
        unistd::dup2_stdout(&null)?;
        unistd::dup2_stderr(&null)?;
        parent.write_all(&[0])
    }
}
