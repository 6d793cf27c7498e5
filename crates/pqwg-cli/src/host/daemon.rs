//! The daemon inside this executable.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs, io, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pqwg_daemon::program;

use crate::output;

/// `pqwg-daemon`'s arguments, and one for the demo.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    #[command(flatten)]
    program: program::Args,
    /// Exit when standard input closes, and then delete the run folder if it is empty
    #[arg(long)]
    tethered: bool,
}

/// The hidden `pqwg daemon`.
pub(crate) fn run(args: Args) -> ExitCode {
    let name = args.program.interface.clone();
    let mut has_served = false;
    let code = program::run(args.program, || {
        has_served = true;
        if args.tethered {
            thread::spawn(|| {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                let _ = kill(Pid::this(), Signal::SIGTERM);
            });
        } else if let Err(error) = pqwg_host::watch(&name) {
            output::warn(format_args!("cannot watch the host's routing: {error}"));
        }
    });
    if args.tethered {
        let _ = fs::remove_dir(pqwg_control::run_dir());
    } else if has_served && let Err(error) = pqwg_host::before_exit(&name) {
        log::warn!("{error}");
    }
    code
}

/// A daemon of our own executable, out of reach of the terminal's Ctrl-C.
pub(crate) fn command() -> Result<Command> {
    let mut command = Command::new(env::current_exe().context("cannot find this program's file")?);
    command.arg("daemon").stdin(Stdio::null()).process_group(0);
    command.env_remove("NOTIFY_SOCKET").env_remove("WG_PROCESS_FOREGROUND");
    command.env_remove(crate::join::VARIABLE);
    // The daemon changes its working folder.
    if let Some(Ok(file)) = env::var_os("SSL_CERT_FILE").map(std::path::absolute) {
        command.env("SSL_CERT_FILE", file);
    }
    Ok(command)
}
