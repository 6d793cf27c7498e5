//! Time as the caller reports it, and the protocol's constants.

use std::time::Duration;

/// A reading of the caller's two clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// Time since any fixed origin. It must never go back, and must run while the machine sleeps.
    pub monotonic: Duration,
    /// Time since 1970. If it jumps against `monotonic`, by more than 2 s, all sessions are renewed.
    pub unix: Duration,
}

/// How long a session is used before it is renewed: 30 to 600 s. It expires 60 s later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RekeyAfter(u16);

/// A point on the monotonic clock.
pub(crate) type Moment = Duration;

const MIN_REKEY_AFTER: u16 = 30;

// Rule 11: WireGuard's constants. The 120 s and the 180 s are in `RekeyAfter`.
pub(crate) const REKEY_AFTER_MESSAGES: u64 = 1 << 60;
pub(crate) const REJECT_AFTER_MESSAGES: u64 = u64::MAX - (1 << 13);
pub(crate) const REKEY_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const REKEY_ATTEMPT_TIME: Duration = Duration::from_secs(90);
pub(crate) const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const MAX_JITTER_MILLIS: u32 = 333;

impl RekeyAfter {
    /// `None` unless `seconds` is from 30 to 600.
    pub fn from_secs(seconds: u16) -> Option<Self> {
        (MIN_REKEY_AFTER..=600).contains(&seconds).then_some(Self(seconds))
    }

    /// The period in seconds.
    pub fn as_secs(self) -> u16 {
        self.0
    }

    /// The smaller of this and `seconds`, but no less than 30 s.
    pub(crate) fn at_most(self, seconds: u16) -> Self {
        Self(self.0.min(seconds.max(MIN_REKEY_AFTER)))
    }

    /// The age at which sending starts a rekey.
    pub(crate) fn on_send(self) -> Duration {
        Duration::from_secs(self.0.into())
    }

    /// The age at which receiving starts a rekey.
    pub(crate) fn on_receive(self) -> Duration {
        self.expiry() - KEEPALIVE_TIMEOUT - REKEY_TIMEOUT
    }

    /// The age at which sending stops, early enough for packets in flight to arrive before expiry.
    pub(crate) fn last_send(self) -> Duration {
        self.expiry() - REKEY_TIMEOUT
    }

    pub(crate) fn expiry(self) -> Duration {
        self.on_send() + Duration::from_secs(60)
    }
}

impl Default for RekeyAfter {
    fn default() -> Self {
        Self(120)
    }
}

pub(crate) const TIMESTAMP_LEN: usize = 12;

/// TAI64N. Big-endian, so byte order is time order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(pub(crate) [u8; TIMESTAMP_LEN]);

const TAI64_EPOCH: u64 = (1 << 62) + 10;

impl Timestamp {
    pub(crate) fn at_second(unix: u64) -> Self {
        Self::new(TAI64_EPOCH.saturating_add(unix), 0)
    }

    /// In Unix time.
    pub(crate) fn second(self) -> u64 {
        let [seconds @ .., _, _, _, _] = self.0;
        u64::from_be_bytes(seconds).saturating_sub(TAI64_EPOCH)
    }

    /// The coarse time `unix`, or the least coarse time above `self` if the clock has not moved past it.
    pub(crate) fn next(self, unix: Duration) -> Self {
        const TICK: u32 = 1 << 24;
        let [s0, s1, s2, s3, s4, s5, s6, s7, n0, n1, n2, n3] = self.0;
        let seconds = u64::from_be_bytes([s0, s1, s2, s3, s4, s5, s6, s7]);
        let successor = match u32::from_be_bytes([n0, n1, n2, n3]).saturating_add(TICK) {
            nanos @ ..1_000_000_000 => (seconds, nanos),
            _ => (seconds.saturating_add(1), 0),
        };
        let clock = (TAI64_EPOCH.saturating_add(unix.as_secs()), unix.subsec_nanos() & !(TICK - 1));
        let (seconds, nanos) = clock.max(successor);
        Self::new(seconds, nanos)
    }

    fn new(seconds: u64, nanos: u32) -> Self {
        let mut bytes = [0; TIMESTAMP_LEN];
        bytes[..8].copy_from_slice(&seconds.to_be_bytes());
        bytes[8..].copy_from_slice(&nanos.to_be_bytes());
        Self(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_are_coarse() {
        let stamp = Timestamp::default().next(Duration::new(0x6b2d_b200, 0x01ff_ffff));
        assert_eq!(hex::encode(stamp.0), "400000006b2db20a01000000");
    }

    #[test]
    fn timestamps_rise_while_the_clock_stands_or_goes_back() {
        let mut last = Timestamp::default().next(Duration::from_secs(1000));
        for _ in 0..200 {
            let next = last.next(Duration::from_secs(999));
            assert!(next > last);
            assert!(next.0[8] <= 0x3b && next.0[9..] == [0; 3]);
            last = next;
        }
    }
}
