//! Rule 14: notices that the wall clock has jumped, as it does when a virtual machine is restored.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::Now;

/// More than a leap second.
const JUMP_MILLIS: u64 = 2000;
const UNSET: i64 = i64::MIN;

/// The wall clock's reading at the monotonic clock's zero. Only a jump moves it.
#[derive(Clone, Copy)]
pub(crate) struct Epoch(i64);

/// The epoch in which all live sessions were made.
pub(crate) struct SessionEpoch(AtomicI64);

impl Epoch {
    pub(crate) fn of(now: Now) -> Self {
        Self((now.unix.as_millis() as i64).wrapping_sub(now.monotonic.as_millis() as i64))
    }

    pub(crate) fn millis_from(self, other: Self) -> u64 {
        self.0.abs_diff(other.0)
    }
}

impl SessionEpoch {
    pub(crate) fn get(&self) -> Option<Epoch> {
        Some(Epoch(self.0.load(Acquire))).filter(|epoch| epoch.0 != UNSET)
    }

    /// Call it once the sessions of the last epoch are erased.
    pub(crate) fn begin(&self, now: Now) {
        self.0.store(Epoch::of(now).0, Release);
    }

    /// Asked for each batch, so that no packet is sealed between a jump and the control plane's waking.
    pub(crate) fn is_over(&self, now: Now) -> bool {
        self.get().is_some_and(|epoch| epoch.millis_from(Epoch::of(now)) > JUMP_MILLIS)
    }
}

impl Default for SessionEpoch {
    fn default() -> Self {
        Self(UNSET.into())
    }
}
