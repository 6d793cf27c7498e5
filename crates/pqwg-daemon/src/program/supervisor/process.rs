//! The worker as a process: starting it, writing to it, and ending it.

use std::env;
use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::net;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::reply::Forged;
use crate::program::channel::{Malformed, Order};
use crate::program::{this_program, worker};
use crate::sys;

/// How long the worker may take to end, once told to and again once killed.
pub(super) const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// The worker gets only variables that say how a program is loaded. Others may hold a key command's secrets.
const LOADER_VARIABLES: [&str; 3] = ["LD_", "DYLD_", "FAKETIME"];

const SUSPECT: &str = "that is a bug or an attack, so please report it";

/// Why the daemon ends, when the worker is to blame.
#[derive(Debug, thiserror::Error)]
pub(in crate::program) enum WorkerFailure {
    #[error("cannot start the worker: {0}")]
    Start(io::Error),
    #[error("the worker made a forbidden system call{} and was stopped; {SUSPECT}", .0.map(|call| format!(", number {call},")).unwrap_or_default())]
    Forbidden(Option<u32>),
    #[error("the worker sent {0}, and was stopped; {SUSPECT}")]
    Malformed(#[from] Malformed),
    #[error("the worker sent {0}, and was stopped; {SUSPECT}")]
    Forged(#[from] Forged),
    #[error("the worker died ({0})")]
    Died(ExitStatus),
    #[error("the worker did not stop, and was killed")]
    Stuck,
}

pub(super) struct WorkerProcess {
    child: Child,
    /// On Linux, closing this kills the worker.
    lifeline: PipeWriter,
}

impl WorkerProcess {
    /// Returns it with the channel, which is its standard input.
    pub(super) fn spawn() -> io::Result<(Self, UnixStream)> {
        let ((channel, theirs), (tied, lifeline)) = (pair()?, io::pipe()?);
        let variables = env::vars_os().filter(|(name, _)| {
            LOADER_VARIABLES.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
        });
        let mut command = Command::from(this_program());
        command.arg0(worker::NAME).env_clear().envs(variables);
        #[cfg(all(feature = "testing", target_os = "linux"))]
        command.envs(env::var_os(worker::TRESPASS).map(|deed| (worker::TRESPASS, deed)));
        // A session's signals, such as Ctrl-C, are for the supervisor to act on.
        command.process_group(0).stdin(theirs).stdout(tied).stderr(Stdio::null());
        Ok((Self { child: command.spawn()?, lifeline }, channel))
    }

    /// Waits for a worker that has closed the channel.
    pub(super) async fn wait(&mut self) -> Result<(), WorkerFailure> {
        match timeout(EXIT_PATIENCE, self.child.wait()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) if status.signal() == Some(libc::SIGSYS) => {
                Err(WorkerFailure::Forbidden(None))
            }
            Ok(Ok(status)) => Err(WorkerFailure::Died(status)),
            _ => Err(WorkerFailure::Stuck),
        }
    }

    /// When this returns, the device and the port are free.
    pub(super) async fn kill(mut self) {
        drop(self.lifeline);
        let _ = self.child.start_kill();
        let _ = timeout(EXIT_PATIENCE, self.child.wait()).await;
    }
}

/// A connection: our end, and one to give to the worker.
pub(super) fn pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

/// The only writer of the channel, so that no frame is cut short or mixed with another.
pub(super) async fn write_orders(
    channel: OwnedWriteHalf,
    mut receipts: UnixStream,
    mut orders: mpsc::Receiver<(Order, Vec<OwnedFd>)>,
) -> io::Result<()> {
    let channel = channel.as_ref();
    while let Some((order, descriptors)) = orders.recv().await {
        let (frame, mut sent) = (order.encode(), 0);
        while sent < frame.len() {
            let descriptors = if sent == 0 { &descriptors[..] } else { &[] };
            let send = || sys::send(channel, &frame[sent..], descriptors);
            sent += channel.async_io(Interest::WRITABLE, send).await?;
        }
        // macOS flushes a socket that only a message in flight refers to, so ours stay open until then.
        if order.needs_receipt() {
            receipts.read_u8().await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_descriptor_stays_open_until_the_worker_confirms_it() {
        let runtime = pqwg_tunnel::parts::runtime().unwrap();
        runtime.block_on(async {
            let ((channel, worker), (receipts, confirmer)) = (pair().unwrap(), pair().unwrap());
            let (mut other_end, sent) = net::UnixStream::pair().unwrap();
            let (orders, unsent) = mpsc::channel(1);
            assert!(orders.try_send((Order::Serve, vec![sent.into()])).is_ok());
            drop(orders);
            let writer = tokio::spawn(write_orders(channel.into_split().1, receipts, unsent));

            let take = move || sys::receive(&worker, &mut [0; 3], &mut Vec::new());
            tokio::task::spawn_blocking(take).await.unwrap().unwrap();
            other_end.set_nonblocking(true).unwrap();
            assert_eq!(other_end.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);

            net::UnixStream::from(confirmer).write_all(&[0]).unwrap();
            writer.await.unwrap().unwrap();
            assert_eq!(other_end.read(&mut [0]).unwrap(), 0);
        });
    }
}
