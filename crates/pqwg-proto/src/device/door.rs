//! Decides whether a datagram with a good mac1 may cost memory or a KEM operation (state rule 1).

use std::time::Duration;

use super::{Device, Output};
use crate::cookie::Cookie;
use crate::indices::Slot;
use crate::time::Moment;
use crate::wire::{Datagram, Index, Piece, Step};
use crate::{DropReason, Endpoint, Now, Protocol, Transmit, pending};

/// A queue this slow is load.
const MAX_DELAY: Duration = Duration::from_millis(20);

/// How long load is remembered, since asking for cookies is itself what makes it go away.
const LOAD_MEMORY: Duration = Duration::from_secs(1);

impl Device {
    pub(super) fn admit(
        &mut self,
        now: Now,
        from: Endpoint,
        datagram: &[u8],
    ) -> Result<(), DropReason> {
        let piece = match Datagram::parse(datagram)? {
            Datagram::Handshake(piece) => piece,
            Datagram::CookieReply { receiver, nonce, sealed } => {
                return self.take_cookie(now.monotonic, receiver, nonce, sealed);
            }
            Datagram::Transport { .. } => return Err(DropReason::Malformed),
        };
        let is_hello = piece.header.layout.step == Step::Hello;
        if is_hello && self.is_under_load(now.monotonic) {
            self.check_source(now, from, &piece)?;
        }
        match self.reassembly.add(now.monotonic, from.remote, &piece) {
            Some(body) if is_hello => self.take_hello(now.monotonic, piece.header, from, body),
            Some(body) => self.take_response(now.monotonic, piece.header, from, body),
            None => Ok(()),
        }
    }

    fn is_under_load(&mut self, now: Moment) -> bool {
        if self.tasks.delay(now) > MAX_DELAY
            || self.reassembly.is_half_full()
            || self.shared().indices.read().pending_len() >= pending::CAPACITY / 2
        {
            self.loaded_until = now + LOAD_MEMORY;
        }
        now < self.loaded_until
    }

    fn check_source(&mut self, now: Now, from: Endpoint, piece: &Piece) -> Result<(), DropReason> {
        let layout = piece.header.layout;
        let own =
            self.identities.get(&layout.protocol).ok_or(DropReason::Superseded)?.fingerprint();
        if let Err(reply) = self.cookies.check(now, &mut self.entropy, own, piece, from.remote) {
            self.outputs
                .extend(reply.map(|datagram| Output::Transmit(Transmit { to: from, datagram })));
            return Err(DropReason::CookieNeeded);
        }
        let allowed = self.rate_limiter.allow(now.monotonic, from.remote.ip(), layout.pieces());
        allowed.then_some(()).ok_or(DropReason::RateLimited)
    }

    fn take_cookie(
        &mut self,
        now: Moment,
        index: Index,
        nonce: &[u8; 24],
        sealed: &[u8; 32],
    ) -> Result<(), DropReason> {
        let slot = self.shared().indices.read().get(index).cloned();
        let (id, response_mac1) = match slot {
            Some(Slot::Initiation(id)) => (id, None),
            Some(Slot::Pending(entry)) if entry.peer.key.protocol() == Protocol::Classic => {
                (entry.peer.id, Some(entry.mac1))
            }
            _ => return Err(DropReason::UnknownIndex),
        };
        let state = self.peers.get_mut(&id).ok_or(DropReason::UnknownIndex)?;
        let issuer = state.peer.key.fingerprint();
        let open = |mac1| Cookie::open(now, issuer, &mac1, nonce, sealed).ok();
        let cookie = match response_mac1 {
            Some(mac1) => open(mac1),
            None => state
                .open_initiation(index)
                .and_then(|initiation| initiation.mac1s().find_map(open)),
        };
        state.cookie = Some(cookie.ok_or(DropReason::BadHandshake)?);
        Ok(())
    }
}
