//! Limits each proven source address to 20 handshakes a second while under load.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::time::Moment;

const HANDSHAKE_COST: Duration = Duration::from_millis(50);
const BURST: Duration = HANDSHAKE_COST.saturating_mul(5);
const CAPACITY: usize = 8192;

/// For each source, the moment by which it will have paid for all that it was allowed.
#[derive(Default)]
pub(crate) struct RateLimiter {
    paid_up: BTreeMap<IpAddr, Moment>,
    next_sweep: Moment,
}

impl RateLimiter {
    /// Charges for one of the `pieces` datagrams of a hello.
    pub(crate) fn allow(&mut self, now: Moment, source: IpAddr, pieces: usize) -> bool {
        if now >= self.next_sweep {
            self.paid_up.retain(|_, paid_up| *paid_up > now);
            self.next_sweep = now + BURST;
        }
        let source = pqwg_shares::party(source);
        let paid_up = match self.paid_up.get(&source) {
            Some(&paid_up) => paid_up.max(now),
            None if self.paid_up.len() < CAPACITY => now,
            None => return false,
        } + HANDSHAKE_COST / pieces as u32;
        let allowed = paid_up <= now + BURST;
        if allowed {
            self.paid_up.insert(source, paid_up);
        }
        allowed
    }

    pub(crate) fn len(&self) -> usize {
        self.paid_up.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(limiter: &mut RateLimiter, millis: u64, source: &str, pieces: usize) -> usize {
        (0..100)
            .filter(|_| {
                limiter.allow(Duration::from_millis(millis), source.parse().unwrap(), pieces)
            })
            .count()
    }

    #[test]
    fn a_source_gets_a_burst_of_five_and_then_one_per_50_ms() {
        let mut limiter = RateLimiter::default();
        assert_eq!(allowed(&mut limiter, 0, "192.0.2.1", 1), 5);
        assert_eq!(allowed(&mut limiter, 49, "192.0.2.1", 1), 0);
        assert_eq!(allowed(&mut limiter, 50, "192.0.2.1", 1), 1);
        assert_eq!(allowed(&mut limiter, 50, "192.0.2.2", 3), 15);
    }

    #[test]
    fn an_ipv6_subnet_is_one_source() {
        let mut limiter = RateLimiter::default();
        assert_eq!(allowed(&mut limiter, 0, "2001:db8::1", 1), 5);
        assert_eq!(allowed(&mut limiter, 0, "2001:db8::2", 1), 0);
        assert_eq!(allowed(&mut limiter, 0, "2001:db8:0:1::1", 1), 5);
    }

    #[test]
    fn the_table_is_bounded_and_empties_again() {
        let mut limiter = RateLimiter::default();
        let admitted = (0..20_000_u32)
            .filter(|n| limiter.allow(Duration::ZERO, n.to_be_bytes().into(), 1))
            .count();
        assert_eq!(admitted, CAPACITY);
        assert_eq!(allowed(&mut limiter, 250, "192.0.2.1", 1), 5);
        assert_eq!(limiter.len(), 1);
    }
}
