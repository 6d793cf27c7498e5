//! Decides whether a handshake datagram may cost memory or a public-key operation.

use std::time::Duration;

use super::Device;
use super::responder::transmits;
use crate::cookie::Cookie;
use crate::data::Shared;
use crate::inbox::{Mail, ReplyTo};
use crate::indices::Slot;
use crate::paths::Way;
use crate::time::Moment;
use crate::wire::{Datagram, Index, Message, Piece};
use crate::{DropReason, Fingerprint, Now, Protocol, pending};

/// A queue this slow is load.
const MAX_DELAY: Duration = Duration::from_millis(20);

/// How long load is remembered, since asking for cookies is itself what makes it go away.
const LOAD_MEMORY: Duration = Duration::from_secs(1);

impl Shared {
    /// Rule 1: after the length, mac1 and a live index, checked on the thread that received the
    /// datagram. What passes goes to the control plane.
    pub(crate) fn screen(
        &self,
        now: Now,
        from: Way,
        parsed: Datagram,
        datagram: &[u8],
    ) -> Result<(), DropReason> {
        let reply_to = match parsed {
            Datagram::Handshake(piece) => {
                self.check_mac1(&piece).inspect_err(|_| {
                    // A flood must not make the threads wait for each other.
                    if let Some(mut latest) = self.wrong_key_from.try_lock() {
                        *latest = from.udp_address().or(*latest);
                    }
                })?;
                let index = piece.header.receiver;
                match piece.header.layout.message {
                    Message::Hello => None,
                    Message::Response if matches!(self.slot(index, from)?, Slot::Initiation(_)) => {
                        Some(ReplyTo::Response(index))
                    }
                    Message::Response => return Err(DropReason::UnknownIndex),
                    Message::Confirmation => return self.take_init_conf(now, from, &piece),
                }
            }
            Datagram::CookieReply { receiver, .. } => match self.slot(receiver, from)? {
                Slot::Initiation(_) => Some(ReplyTo::Cookie(receiver)),
                Slot::Pending(entry) if !entry.peer.key.protocol().is_post_quantum() => {
                    Some(ReplyTo::Cookie(receiver))
                }
                Slot::Pending(_) | Slot::Session(..) => return Err(DropReason::UnknownIndex),
            },
            Datagram::JoinRequest => {
                let path = from.path().ok_or(DropReason::NotInvited)?;
                return self
                    .hallway
                    .screen(now, datagram)
                    .map(|it| self.post(Mail::Join(path, it)));
            }
            Datagram::Transport { .. } => return Err(DropReason::Malformed),
        };
        self.post(match reply_to {
            Some(to) => Mail::Reply(to, from, datagram.to_vec()),
            None => Mail::Hello(from, datagram.to_vec()),
        });
        Ok(())
    }

    /// Rule 12: mac1 tells which key of ours the piece is for.
    fn check_mac1(&self, piece: &Piece) -> Result<Fingerprint, DropReason> {
        let (protocol, keys) = (piece.header.layout.protocol, self.mac1_keys.read());
        let mut keys = keys.iter().filter(|(ours, ..)| *ours == protocol).peekable();
        let otherwise = match keys.peek() {
            Some(_) => DropReason::WrongKey,
            None if protocol == Protocol::Classic => DropReason::ClassicRefused,
            None => DropReason::UnusedSuite,
        };
        keys.find(|(.., key)| piece.has_mac1(key)).map(|&(_, own, _)| own).ok_or(otherwise)
    }
}

impl Device {
    /// Takes a datagram that passed [`Shared::screen`], and hands on the message once it is whole.
    pub(super) fn admit(&mut self, now: Now, from: Way, datagram: &[u8]) -> Result<(), DropReason> {
        let piece = match Datagram::parse(datagram)? {
            Datagram::Handshake(piece) => piece,
            Datagram::CookieReply { receiver, nonce, sealed } => {
                return self.take_cookie(now.monotonic, receiver, nonce, sealed);
            }
            Datagram::Transport { .. } | Datagram::JoinRequest => {
                return Err(DropReason::Malformed);
            }
        };
        let is_hello = piece.header.layout.message == Message::Hello;
        let own = self.addressee(&piece)?;
        if is_hello && self.is_under_load(now.monotonic) {
            self.check_source(now, from, own, &piece)?;
        }
        let table = if is_hello { &mut self.hello_pieces } else { &mut self.response_pieces };
        match table.add(now.monotonic, from, &piece) {
            Some(body) if is_hello => self.take_hello(now.monotonic, piece.header, from, own, body),
            Some(body) => self.take_response(piece.header, from, body),
            None => Ok(()),
        }
    }

    /// Only during a rotation does that take another look at mac1.
    fn addressee(&self, piece: &Piece) -> Result<Fingerprint, DropReason> {
        let mut ours = self.own.of(piece.header.layout.protocol);
        match (ours.next(), ours.next()) {
            (Some(only), None) => Ok(only.fingerprint()),
            _ => self.shared().check_mac1(piece).map_err(|_| DropReason::Superseded),
        }
    }

    /// The three signs of the section "Load".
    fn is_under_load(&mut self, now: Moment) -> bool {
        if self.tasks.delay(now) > MAX_DELAY
            || self.hello_pieces.is_flooded(now)
            || self.shared().indices.read().pending_len() >= pending::CAPACITY / 2
        {
            self.loaded_until = now + LOAD_MEMORY;
        }
        now < self.loaded_until
    }

    /// Rule 1: under load a hello needs mac2, and must be within its source's rate.
    fn check_source(
        &mut self,
        now: Now,
        from: Way,
        own: Fingerprint,
        piece: &Piece,
    ) -> Result<(), DropReason> {
        let layout = piece.header.layout;
        if let Err(reply) = self.cookies.check(now, &mut self.entropy, own, piece, from.remote) {
            self.outputs.extend(transmits(&self.data.0, now.monotonic, from, reply));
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
        // Rule 15: it comes from the key that our latest hello addressed.
        let issuer = state.pairing.as_ref().ok_or(DropReason::Superseded)?.theirs();
        let open = |mac1| Cookie::open(now, issuer, &mac1, nonce, sealed).ok();
        let cookie = match response_mac1 {
            Some(mac1) => open(mac1),
            None => state
                .open_initiation(index)
                .and_then(|initiation| initiation.mac1s().find_map(open)),
        };
        state.cookie = Some(Box::new(cookie.ok_or(DropReason::BadHandshake)?));
        // The hello goes out again at once, with mac2. But only once, however many replies come.
        if let Some(initiation) = state.open_initiation(index)
            && !std::mem::replace(&mut initiation.was_repeated_for_cookie, true)
        {
            self.outputs.extend(state.transmit_hello(&self.data.0, now, true));
        }
        Ok(())
    }
}
