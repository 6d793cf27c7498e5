//! The responder's path, in order: take a hello, learn whose it is, answer it, file the pending entry.
//! It ends in [`super::confirmation`].

use std::sync::Arc;
use std::time::Duration;

use super::jobs::{Ticket, Work};
use super::kept::{Digest, KeptResponse};
use super::queue::Task;
use super::{Device, Output};
use crate::data::Shared;
use crate::handshake::{Answer, Claim};
use crate::indices::Slot;
use crate::keys::Identity;
use crate::paths::{PathKind, Way};
use crate::peer::SpentTimestamps;
use crate::pending::Pending;
use crate::time::{Moment, Timestamp};
use crate::wire::{self, Header, Layout, Message};
use crate::{DropReason, Fingerprint, Now, Protocol, Psk, Trouble, crypto};

const STRANGERS_REMEMBERED: usize = 8;

/// A hello, as far as its answer depends on it.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) header: Header,
    from: Way,
    /// The key of ours that it is for.
    own: Fingerprint,
    digest: Digest,
}

/// The answer to a member's hello, which waits at the [gate](super::gate).
pub(super) struct HeldAnswer {
    pub(super) since: Moment,
    pub(super) ticket: Ticket,
    pub(super) origin: Origin,
    pub(super) answer: (Timestamp, Answer),
}

impl Origin {
    fn response_header(&self, ticket: &Ticket) -> Header {
        let layout = Layout { protocol: self.header.layout.protocol, message: Message::Response };
        Header { layout, sender: ticket.index, receiver: self.header.sender }
    }
}

/// Why a known peer's hello got no session.
pub(super) enum Rejection {
    Unverified,
    NotNewer(Timestamp),
    BadKeyOrSignature,
    /// Rule 13, with the body of the response that says so.
    Expired(Vec<u8>),
}

impl Device {
    /// Queues a whole hello, unless it was answered just now.
    pub(super) fn take_hello(
        &mut self,
        now: Moment,
        header: Header,
        from: Way,
        own: Fingerprint,
        body: Vec<u8>,
    ) -> Result<(), DropReason> {
        let digest = crypto::hash(&[&header.layout.prefix(0), &header.sender.to_le_bytes(), &body]);
        let origin = Origin { header, from, own, digest };
        if self.repeat_response(now, origin) {
            Ok(())
        } else {
            self.tasks.push_hello(now, Task::Identify(origin, body))
        }
    }

    /// Rule 7: a repeat of a hello gets the same response again, at no public-key cost.
    fn repeat_response(&mut self, now: Moment, origin: Origin) -> bool {
        let kept = self.kept_responses.get(now, &origin.digest);
        let is_pending = |(index, id)| self.data.0.indices.read().is_pending(index, id);
        let Some(kept) = kept.filter(|kept| is_pending(kept.entry)) else { return false };
        self.outputs.extend(transmits(&self.data.0, now, origin.from, kept.datagrams.clone()));
        true
    }

    /// Gives a queued hello our keys, for [`Claim::read`].
    pub(super) fn identify_job(
        &mut self,
        now: Moment,
        origin: Origin,
        body: Vec<u8>,
    ) -> Result<Option<Work>, DropReason> {
        // The original may have been answered while this repeat waited.
        if self.repeat_response(now, origin) {
            return Ok(None);
        }
        let identity = self.own.get(origin.header.layout.protocol, origin.own);
        let identity = identity.ok_or(DropReason::Superseded)?.clone();
        Ok(Some(Work::Identify { origin, identity, body }))
    }

    /// Finds the peer that the hello names, and gives it their keys, for [`answer`].
    pub(super) fn answer_job(
        &mut self,
        now: Now,
        origin: Origin,
        identity: &Arc<Identity>,
        claim: Box<Claim>,
    ) -> Result<Work, DropReason> {
        // The wall clock may have been stepped.
        if let Some(stale) = self
            .holder_of(claim.peer)
            .filter(|it| it.has_expired != it.peer.limits.has_expired(now))
        {
            self.run_timers(now, stale.peer.id);
        }
        // A peer is known only in the protocol of its key, so no hello can move it to another.
        let Some(state) = self
            .holder_of(claim.peer)
            .filter(|state| state.peer.key.protocol() == origin.header.layout.protocol)
        else {
            self.remember_stranger(claim.peer, origin.from);
            return Err(DropReason::UnknownPeer);
        };
        // Rule P5: a hello that came by relay must be its origin's own.
        if !origin.from.may_be_of(state.peer.id) {
            return Err(DropReason::RelayUnexpected);
        }
        // Rule 13: a classical handshake has no way to refuse. Under rule K8 no key has expired.
        let has_expired = state.has_expired;
        if state.is_unvouched {
            self.consult_server(now, state.peer.id);
            return Err(DropReason::PeerExpired);
        }
        if has_expired && !state.peer.key.protocol().is_post_quantum() {
            return Err(DropReason::PeerExpired);
        }
        if state.settings.psk == Psk::Awaited {
            return Err(DropReason::PskAwaited);
        }
        let pairing = state
            .pairings()
            .find(|pairing| {
                Arc::ptr_eq(pairing.local(), identity) && pairing.theirs() == claim.peer
            })
            .ok_or(DropReason::Superseded)?
            .clone();
        // Rule 10: without the check, any timestamp will do.
        let spent = (state.settings.check_timestamp)
            .then(|| (state.peer.connection.lock().timestamps.clone(), now.unix));
        let ticket = Ticket { peer: state.peer.id, pairing, index: self.unused_index(now) };
        Ok(Work::Answer { ticket, origin, claim, spent, has_expired, r: self.entropy.fresh(now) })
    }

    fn remember_stranger(&mut self, fingerprint: Fingerprint, from: Way) {
        if from.kind() == PathKind::Relay {
            return;
        }
        self.strangers.retain(|&(other, _)| other != fingerprint);
        self.strangers.truncate(STRANGERS_REMEMBERED - 1);
        self.strangers.push_front((fingerprint, from.remote));
    }
}

/// The job that verifies a hello and computes its answer.
pub(super) fn answer(
    ticket: &Ticket,
    claim: &Claim,
    spent: Option<&(SpentTimestamps, Duration)>,
    has_expired: bool,
    r: &[u8; 32],
) -> Result<(Timestamp, Answer), Rejection> {
    let hello = claim.verify(&ticket.pairing).map_err(|_| Rejection::Unverified)?;
    let timestamp = hello.timestamp;
    // Rule 3: the timestamp must not be one that the peer has left behind.
    if spent.is_some_and(|(spent, unix)| !spent.admits(timestamp, *unix)) {
        return Err(Rejection::NotNewer(timestamp));
    }
    if has_expired {
        let refusal = hello.refuse(&ticket.pairing, ticket.index, r);
        return Err(refusal.map_or(Rejection::BadKeyOrSignature, Rejection::Expired));
    }
    let answer = hello.answer(&ticket.pairing, ticket.index, r);
    Ok((timestamp, answer.map_err(|_| Rejection::BadKeyOrSignature)?))
}

impl Device {
    /// Takes the outcome of [`answer`].
    pub(super) fn send_answer(
        &mut self,
        now: Now,
        ticket: &Ticket,
        origin: Origin,
        answer: Result<(Timestamp, Answer), Rejection>,
    ) -> Result<(), DropReason> {
        let answer = match answer {
            Ok(answer) if !self.passes_gate(now, ticket.peer) => {
                let held = &mut ticket.holder(&mut self.peers)?.held_answer;
                // A replay must not push out a later hello.
                if held.as_ref().is_none_or(|held| held.answer.0 <= answer.0) {
                    let (since, ticket) = (now.monotonic, ticket.clone());
                    *held = Some(Box::new(HeldAnswer { since, ticket, origin, answer }));
                }
                return Ok(());
            }
            answer => answer,
        };
        let result =
            self.check_answer(now, ticket, origin, answer).and_then(|(timestamp, answer)| {
                self.file_answer(now.monotonic, ticket, origin, timestamp, answer)
            });
        self.run_timers(now, ticket.peer);
        result
    }

    /// Checks again what may have changed while the job ran, and notes what the operator should know.
    fn check_answer(
        &mut self,
        now: Now,
        ticket: &Ticket,
        origin: Origin,
        answer: Result<(Timestamp, Answer), Rejection>,
    ) -> Result<(Timestamp, Answer), DropReason> {
        let state = ticket.holder(&mut self.peers)?;
        let is_classic = state.peer.key.protocol() == Protocol::Classic;
        let mut connection = state.peer.connection.lock();
        match answer {
            // Rule 3: the timestamp again, as another hello may have been confirmed meanwhile.
            Ok((timestamp, answer))
                if connection.timestamps.admits(timestamp, now.unix)
                    || !state.settings.check_timestamp =>
            {
                // A classical hello is authentic by itself, and WireGuard answers each only once.
                if is_classic {
                    connection.timestamps.spend(timestamp, now.unix);
                }
                Ok((timestamp, answer))
            }
            Ok(_) => Err(DropReason::OldTimestamp),
            Err(Rejection::NotNewer(timestamp)) => {
                if connection.timestamps.went_back(timestamp) {
                    connection.report(Trouble::ClockWentBack);
                }
                Err(DropReason::OldTimestamp)
            }
            // Rule 13: nothing is filed, so nothing can be confirmed.
            Err(Rejection::Expired(body)) => {
                drop(connection);
                let datagrams =
                    origin.response_header(ticket).frame(&body, ticket.pairing.theirs());
                self.outputs.extend(transmits(&self.data.0, now.monotonic, origin.from, datagrams));
                Err(DropReason::PeerExpired)
            }
            Err(Rejection::Unverified) if !is_classic => {
                connection.report(Trouble::PskDiffers);
                Err(DropReason::PskMismatch)
            }
            Err(Rejection::Unverified | Rejection::BadKeyOrSignature) => {
                Err(DropReason::BadHandshake)
            }
        }
    }

    /// Rule 3: files a pending entry and answers to the hello's source. The peer does not change.
    fn file_answer(
        &mut self,
        now: Moment,
        ticket: &Ticket,
        origin: Origin,
        timestamp: Timestamp,
        answer: Answer,
    ) -> Result<(), DropReason> {
        // A repeat that was computed beside its original gets the original's answer, so that the pieces match.
        if self.repeat_response(now, origin) {
            return Ok(());
        }
        let id = self.next_serial();
        let state = ticket.holder(&mut self.peers)?;
        let header = origin.response_header(ticket);
        let mut datagrams = header.frame(&answer.body, ticket.pairing.theirs());
        let entry = Arc::new(Pending {
            id,
            peer: state.peer.clone(),
            own: ticket.pairing.own(),
            theirs: ticket.pairing.theirs(),
            local_index: header.sender,
            remote_index: header.receiver,
            born: now,
            timestamp,
            completion: answer.completion,
            mac1: wire::mac1_of(&datagrams[0]),
        });

        let mut indices = self.data.0.indices.write();
        if indices.get(ticket.index).is_some() {
            return Err(DropReason::Superseded);
        }
        indices.set(ticket.index, Slot::Pending(entry));
        drop(indices);

        if header.layout.protocol.is_post_quantum() {
            let entry = (ticket.index, id);
            let response = KeptResponse { sent: now, entry, datagrams: datagrams.clone() };
            self.kept_responses.keep(ticket.peer, origin.digest, response);
        } else if let Some(cookie) = &state.cookie {
            cookie.stamp(now, &mut datagrams[0]);
        }
        self.outputs.extend(transmits(&self.data.0, now, origin.from, datagrams));
        Ok(())
    }
}

pub(super) fn transmits(
    shared: &Shared,
    now: Moment,
    to: Way,
    datagrams: impl IntoIterator<Item = Vec<u8>>,
) -> Vec<Output> {
    shared.transmits(now, to, datagrams).into_iter().map(Output::Transmit).collect()
}
