//! A rate limit.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::nanos;
use crate::time::Moment;

/// How much unused time is made up for, in nanoseconds. A thread may wake that late.
const CREDIT: u64 = 10_000_000;
const BIT_NANOS_PER_BYTE: u128 = 8_000_000_000;

/// Only the holder of the queue's lock asks and charges it.
#[derive(Default)]
pub(crate) struct Pace {
    /// Zero is no limit.
    bits_per_second: AtomicU64,
    /// When all that has passed is paid for.
    paid_at: AtomicU64,
}

impl Pace {
    pub(crate) fn set(&self, bits_per_second: Option<NonZeroU64>) {
        self.bits_per_second.store(bits_per_second.map_or(0, u64::from), Relaxed);
    }

    pub(super) fn is_limited(&self) -> bool {
        self.rate().is_some()
    }

    /// The bytes that may pass now, which the last packet may exceed, or else when some may.
    pub(super) fn allowance(&self, now: Moment) -> Result<usize, Moment> {
        let Some(rate) = self.rate() else { return Ok(usize::MAX) };
        let start = self.start(now);
        let unused = nanos(now).checked_sub(start).ok_or(Duration::from_nanos(start))?;
        Ok((u128::from(unused) * rate / BIT_NANOS_PER_BYTE + 1).try_into().unwrap_or(usize::MAX))
    }

    pub(super) fn charge(&self, now: Moment, bytes: usize) {
        if let Some(rate) = self.rate() {
            let cost = (bytes as u128 * BIT_NANOS_PER_BYTE / rate) as u64;
            self.paid_at.store(self.start(now).saturating_add(cost), Relaxed);
        }
    }

    fn start(&self, now: Moment) -> u64 {
        self.paid_at.load(Relaxed).max(nanos(now).saturating_sub(CREDIT))
    }

    fn rate(&self) -> Option<u128> {
        Some(self.bits_per_second.load(Relaxed).into()).filter(|&rate| rate > 0)
    }
}
