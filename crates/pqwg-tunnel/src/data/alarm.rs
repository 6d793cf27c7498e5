//! Wakes the one worker that keeps time for the queues.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use nix::poll::PollTimeout;
use pqwg_proto::DataPlane;

use crate::sys;

pub(super) struct Alarm {
    /// When that worker will wake by itself, in milliseconds.
    set_for: AtomicU64,
    bell: PipeReader,
    ringer: PipeWriter,
}

impl Alarm {
    pub(super) fn new() -> io::Result<Self> {
        io::pipe().map(|(bell, ringer)| Self { set_for: u64::MAX.into(), bell, ringer })
    }

    /// For the timekeeper: how long it may sleep, if it also watches the [bell](Self::bell).
    pub(super) fn set(&self, data: &DataPlane) -> PollTimeout {
        // First, so that a deadline which comes after the look below rings the bell.
        self.set_for.store(u64::MAX, SeqCst);
        let Some(deadline) = data.deadline() else { return PollTimeout::NONE };
        self.set_for.fetch_min(millis(deadline), SeqCst);
        let wait = millis(deadline.saturating_sub(sys::now().monotonic));
        wait.try_into().unwrap_or(PollTimeout::MAX)
    }

    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Call only when the bell is readable.
    pub(super) fn silence(&self) {
        let _ = (&self.bell).read(&mut [0; 64]);
    }

    /// For any other thread, after it has used the data plane.
    pub(super) fn bring_forward(&self, deadline: Option<Duration>) {
        if deadline.map(millis).is_some_and(|at| self.set_for.fetch_min(at, SeqCst) > at) {
            let _ = (&self.ringer).write(&[0]);
        }
    }
}

fn millis(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000) as u64
}
