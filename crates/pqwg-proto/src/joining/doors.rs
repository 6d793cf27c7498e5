//! What a worker knows of the open invitations, and which requests it lets through to the lobby.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use zeroize::Zeroizing;

use super::messages::{Attempt, Request, take};
use super::{Challenge, InvitationSecret};
use crate::crypto::Secret;
use crate::{DropReason, Now, Suite};

/// Attempts whose counters are remembered. The oldest gives way.
const MAX_ATTEMPTS: usize = 4096;
const DOOR_LEN: usize = 16 + 32 + 32 + 1 + 8;

/// What datagrams know an invitation by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InvitationName(pub [u8; 16]);

/// The part of an invitation that lets a worker talk to its holder, and vouch for nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Door {
    pub(super) name: InvitationName,
    pub(super) request_key: Secret,
    pub(super) answer_key: Secret,
    pub(super) suite: Suite,
    expires: u64,
}

/// All that a keeper gives its tunnel for joining.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Doors {
    /// The keeper's challenge.
    pub challenge: Challenge,
    /// One for each invitation, spent ones too: their holders may repeat, or must be told.
    pub doors: Vec<Door>,
}

/// The checks of rules J1 and J2, for the threads that receive datagrams.
#[derive(Default)]
pub(crate) struct Hallway {
    doors: RwLock<BTreeMap<InvitationName, Door>>,
    counters: Mutex<Counters>,
}

#[derive(Default)]
struct Counters {
    /// An attempt's highest counter, and a bit for it and each of the 63 below that has come.
    seen: BTreeMap<(InvitationName, Attempt), (u32, u64)>,
    by_age: VecDeque<(InvitationName, Attempt)>,
}

impl Door {
    /// `expires` is Unix time.
    pub fn new(secret: &InvitationSecret, suite: Suite, expires: Duration) -> Self {
        let (request_key, answer_key) = (secret.part(&[b"request"]), secret.part(&[b"answer"]));
        Self { name: secret.name(), request_key, answer_key, suite, expires: expires.as_secs() }
    }
}

impl fmt::Debug for Door {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Door").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Doors {
    /// For the way between two processes.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let mut bytes = Zeroizing::new(Vec::with_capacity(16 + self.doors.len() * DOOR_LEN));
        bytes.extend(self.challenge.0);
        for door in &self.doors {
            let (suite, expires) = ([door.suite.number()], door.expires.to_le_bytes());
            for part in [&door.name.0[..], &*door.request_key, &*door.answer_key, &suite, &expires]
            {
                bytes.extend(part);
            }
        }
        bytes
    }

    /// Reads [`Self::to_bytes`].
    pub fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let challenge = Challenge(take(&mut bytes)?);
        let door = |mut bytes: &[u8]| {
            let rest = &mut bytes;
            Some(Door {
                name: InvitationName(take(rest)?),
                request_key: Secret::new(take(rest)?),
                answer_key: Secret::new(take(rest)?),
                suite: Suite::from_number(u8::from_le_bytes(take(rest)?))?,
                expires: u64::from_le_bytes(take(rest)?),
            })
        };
        Some(Self { challenge, doors: bytes.chunks(DOOR_LEN).map(door).collect::<Option<_>>()? })
    }
}

impl Hallway {
    pub(crate) fn set(&self, doors: Vec<Door>) {
        *self.doors.write() = doors.into_iter().map(|door| (door.name, door)).collect();
    }

    pub(super) fn door(&self, name: InvitationName) -> Option<Door> {
        self.doors.read().get(&name).cloned()
    }

    /// Opens a datagram of type 0x15, if it is from the holder of an invitation and is fresh.
    pub(crate) fn screen(&self, now: Now, datagram: &[u8]) -> Result<Request, DropReason> {
        // Rule J1.
        let name = Request::name_in(datagram).ok_or(DropReason::Malformed)?;
        let door = self.door(name).filter(|door| now.unix.as_secs() < door.expires);
        let request = door.and_then(|door| Request::open(&door.request_key, datagram));
        let request = request.ok_or(DropReason::NotInvited)?;
        // Rule J2.
        let is_fresh = self.counters.lock().take((name, request.attempt), request.counter);
        is_fresh.then_some(request).ok_or(DropReason::Replay)
    }
}

impl Counters {
    fn take(&mut self, attempt: (InvitationName, Attempt), counter: u32) -> bool {
        if !self.seen.contains_key(&attempt) {
            if self.by_age.len() == MAX_ATTEMPTS {
                self.by_age.pop_front().and_then(|oldest| self.seen.remove(&oldest));
            }
            self.by_age.push_back(attempt);
        }
        let (highest, bits) = self.seen.entry(attempt).or_default();
        if counter > *highest {
            (*highest, *bits) = (counter, bits.checked_shl(counter - *highest).unwrap_or(0));
        }
        let bit = 1u64.checked_shl(*highest - counter).unwrap_or(0) & !*bits;
        *bits |= bit;
        bit != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_passes_once_and_the_table_stays_within_its_bound() {
        let (mut counters, name) = (Counters::default(), InvitationName([0; 16]));
        let passed = [0, 0, 5, 3, 3, 5, 68, 5, 4, 6, u32::MAX, 68]
            .map(|counter| u8::from(counters.take((name, [0; 16]), counter)));
        assert_eq!(passed, [1, 0, 1, 1, 0, 0, 1, 0, 0, 1, 1, 0]);
        assert!((1..10_000u128).all(|attempt| counters.take((name, attempt.to_le_bytes()), 1)));
        assert_eq!((counters.seen.len(), counters.by_age.len()), (4096, 4096));
    }
}
