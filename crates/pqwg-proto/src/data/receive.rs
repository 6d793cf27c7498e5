//! From datagrams to packets and notes.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use super::received::{Arrival, Content, Received};
use super::{DataPlane, Shared, ecn};
use crate::access::{Filter, Verdict};
use crate::crypto::TAG_LEN;
use crate::indices::Slot;
use crate::ip::IpPacket;
use crate::notes::{Kind, Note};
use crate::peer::{Connection, PeerId, SharedPeer, Via};
use crate::session::SessionKeys;
use crate::time::REJECT_AFTER_MESSAGES;
use crate::wire::{Datagram, Index, TRANSPORT_HEADER_LEN};
use crate::{Cipher, DropReason, Now};

impl DataPlane {
    /// Takes datagrams from one source and opens them in place.
    ///
    /// Appends the packets to deliver to `packets`; the rest of `buffer` is left undefined.
    /// Handshake datagrams and notes go to the [`Device`](crate::Device), whose waker is called.
    /// If a fresh transport packet was among them, returns its sender's [lane](Received::lane).
    pub fn open(
        &self,
        now: Now,
        arrival: Arrival,
        buffer: &mut [u8],
        packets: &mut Vec<Received>,
    ) -> Option<usize> {
        self.0.open(now, arrival, buffer, packets).map(|peer| peer as usize)
    }
}

impl Shared {
    pub(super) fn open(
        &self,
        now: Now,
        arrival: Arrival,
        buffer: &mut [u8],
        packets: &mut Vec<Received>,
    ) -> Option<PeerId> {
        let len = buffer.len();
        if len == 0 || arrival.segment_len == 0 {
            self.drops.add(DropReason::Malformed, 1);
            return None;
        }
        let mut batch =
            Batch { shared: self, now, arrival, buffer, packets, run: None, sender: None };
        for start in (0..len).step_by(arrival.segment_len) {
            if let Err(reason) = batch.take(start..start + arrival.segment_len.min(len - start)) {
                self.drops.add(reason, 1);
            }
        }
        batch.finish_run();
        batch.sender
    }
}

struct Batch<'a> {
    shared: &'a Shared,
    now: Now,
    arrival: Arrival,
    buffer: &'a mut [u8],
    packets: &'a mut Vec<Received>,
    run: Option<Run>,
    /// Of the latest fresh packet.
    sender: Option<PeerId>,
}

/// Consecutive datagrams of one session, which share one look-up and one lock.
struct Run {
    peer: Arc<SharedPeer>,
    keys: Arc<SessionKeys>,
    /// Where its packets start in the output.
    first: usize,
    may_roam: bool,
    allowed_source: Option<IpAddr>,
}

/// What the fresh packets of a run mean for the connection.
#[derive(Default)]
struct Signs {
    bytes: usize,
    data: bool,
    notes: bool,
    /// Rule N6: not only Probes and Echoes came.
    roam: bool,
    echo: bool,
    /// Rule N3: not only answers came.
    session_in_use: bool,
}

impl Batch<'_> {
    fn take(&mut self, datagram: Range<usize>) -> Result<(), DropReason> {
        if let Datagram::Transport { cipher, receiver, counter } =
            Datagram::parse(&self.buffer[datagram.clone()])?
        {
            return self.open(cipher, receiver, counter, datagram);
        }
        // Packets before an InitConf must not find their session evicted by it.
        self.finish_run();
        let datagram = &self.buffer[datagram];
        self.shared.screen(self.now, self.arrival.path(), Datagram::parse(datagram)?, datagram)
    }

    fn open(
        &mut self,
        cipher: Cipher,
        index: Index,
        counter: u64,
        datagram: Range<usize>,
    ) -> Result<(), DropReason> {
        if counter >= REJECT_AFTER_MESSAGES {
            return Err(DropReason::Expired);
        }
        if self.run.as_ref().is_some_and(|run| run.keys.local_index != index) {
            self.finish_run();
        }
        let mut unconfirmed = None;
        let mut run = match self.run.take() {
            Some(run) => run,
            None => {
                let (peer, keys) = match self.shared.slot(index, self.arrival.path())? {
                    Slot::Session(peer, keys) => (peer, keys),
                    // Rule C2: these keys have offered no AES, so type 0x14 confirms nothing.
                    Slot::Pending(entry) => {
                        (entry.peer.clone(), unconfirmed.insert(entry).session_keys()?)
                    }
                    Slot::Initiation(_) => return Err(DropReason::UnknownIndex),
                };
                Run { peer, keys, first: self.packets.len(), may_roam: true, allowed_source: None }
            }
        };

        let sealed = datagram.start + TRANSPORT_HEADER_LEN..datagram.end;
        if run.keys.open(cipher, counter, &mut self.buffer[sealed.clone()]).is_err() {
            self.run = unconfirmed.is_none().then_some(run);
            return Err(DropReason::BadTag);
        }
        let mut range = sealed.start..sealed.end - TAG_LEN;
        let plaintext = &mut self.buffer[range.clone()];
        let kind = Kind::of(plaintext);
        if let Some(entry) = unconfirmed {
            // Rule N6: a Probe may have overtaken InitConf on a path that works only one way.
            let from = Some(self.arrival.path()).filter(|_| !kind.is_some_and(Kind::only_measures));
            // Rule 4: the first valid transport packet confirms.
            // If another thread confirmed first, the packet goes through that session's window.
            let is_current = self.shared.confirm(self.now, from, &entry, run.keys.clone());
            run.may_roam = is_current != Ok(false);
        }
        let content = match kind {
            Some(kind) => Content::Note(kind),
            None if plaintext.is_empty() => Content::Keepalive,
            None => match run.accept_packet(self.shared, self.arrival.ecn, plaintext) {
                Ok(len) => {
                    range.end = range.start + len;
                    Content::Packet
                }
                Err(reason) => Content::Fault(reason),
            },
        };
        let (peer, datagram_len) = (run.peer.id, datagram.len());
        self.packets.push(Received { range, peer, counter, datagram_len, content });
        self.run = Some(run);
        Ok(())
    }

    /// Lets the run take effect, and keeps only the packets to deliver.
    fn finish_run(&mut self) {
        let Some(mut run) = self.run.take().filter(|run| run.first < self.packets.len()) else {
            return;
        };
        let shared = self.shared;
        // Rule 13: nothing from an expired peer takes effect.
        // Rule 14: nor does anything after a jump, as the replay window may have gone back with it.
        let has_expired = run.peer.limits.has_expired(self.now);
        if has_expired || shared.epoch.is_over(self.now) {
            let reason = if has_expired { DropReason::PeerExpired } else { DropReason::Expired };
            shared.drops.add(reason, self.packets.drain(run.first..).len());
            return shared.note_expired(&run.peer);
        }
        let had_notes = shared.with_connection(&run.peer, |connection| {
            let signs = self.keep_fresh(&run, connection);
            if signs.bytes > 0 {
                self.sender = Some(run.peer.id);
                self.move_timers(&run, &signs, connection);
            }
            if signs.notes {
                self.take_notes(&run, connection);
            }
            signs.notes
        });
        if had_notes {
            self.unwrap(&mut run);
        }
        run.peer.limits.with_filter(|filter| self.deny(&run, filter));
        let undeliverable = |packet: &mut Received| {
            if let Content::Fault(reason) = packet.content {
                shared.drops.add(reason, 1);
            }
            !matches!(packet.content, Content::Packet | Content::Whole { .. })
        };
        self.packets.extract_if(run.first.., undeliverable).for_each(drop);
    }

    /// Deals with what Parts and relay notes hold, which takes other locks than the peer's.
    fn unwrap(&mut self, run: &mut Run) {
        let (shared, now, path) = (self.shared, self.now, self.arrival.path());
        let mut relayed = Vec::new();
        for packet in &mut self.packets[run.first..] {
            let result = match &mut packet.content {
                Content::Note(Kind::RELAY | Kind::RELAYED) => {
                    let note = &self.buffer[packet.range.clone()];
                    shared.take_wrapped(now, (&run.peer, path), note, &mut relayed)
                }
                // Rule S4: a whole is a relay note, or else gets the checks of any packet.
                Content::Whole { bytes, .. } if Kind::of(bytes).is_some() => shared
                    .take_wrapped(now, (&run.peer, path), bytes, &mut relayed)
                    .map(|()| packet.content = Content::Note(Kind::PART)),
                Content::Whole { bytes, met_congestion } => {
                    let outer = if *met_congestion { ecn::CE } else { self.arrival.ecn };
                    run.accept_packet(shared, outer, bytes).map(|len| bytes.truncate(len))
                }
                _ => Ok(()),
            };
            if let Err(reason) = result {
                packet.content = Content::Fault(reason);
            }
        }
        self.packets.append(&mut relayed);
    }

    /// Comes after the replay window, so that a replay neither counts as a denial nor keeps a flow open.
    fn deny(&mut self, run: &Run, filter: &mut Filter) {
        let owner = |address| self.shared.routes.read().lookup(address).map(|peer| peer.id);
        // What a hub has relayed was judged by the rules of its origin.
        for packet in self.packets[run.first..].iter_mut().filter(|it| it.peer == run.peer.id) {
            let is_peers = |address| owner(address) == Some(run.peer.id);
            if !matches!(packet.content, Content::Packet | Content::Whole { .. }) {
                continue;
            }
            match filter.receives(self.now.monotonic, packet.bytes(self.buffer), is_peers) {
                Verdict::Pass => {}
                Verdict::Deny => packet.content = Content::Fault(DropReason::Denied),
                Verdict::Ask(bytes) => {
                    self.shared.drops.add(DropReason::Denied, 1);
                    (packet.range, packet.content) =
                        (0..0, Content::Whole { bytes, met_congestion: false });
                }
            }
        }
    }

    /// Passes the run through expiry and the replay window.
    fn keep_fresh(&mut self, run: &Run, connection: &mut Connection) -> Signs {
        let (now, expiry) = (self.now.monotonic, connection.period().expiry());
        let takes_notes = connection.notes.are_on();
        let mut session =
            connection.sessions.get_mut(run.keys.id).filter(|it| it.age(now) < expiry);
        let mut signs = Signs::default();
        for packet in &mut self.packets[run.first..] {
            match session.as_mut().map(|session| session.replay.accept(packet.counter)) {
                None => packet.content = Content::Fault(DropReason::Expired),
                Some(false) => packet.content = Content::Fault(DropReason::Replay),
                Some(true) => {
                    if matches!(packet.content, Content::Note(_)) && !takes_notes {
                        packet.content = Content::Fault(DropReason::BadPacket);
                    }
                    signs.add(packet, self.buffer);
                }
            }
        }
        signs
    }

    fn move_timers(&self, run: &Run, signs: &Signs, connection: &mut Connection) {
        let now = self.now.monotonic;
        run.peer.received.add(signs.bytes);
        let Some(session) = connection.sessions.get_mut(run.keys.id) else { return };
        if signs.session_in_use {
            session.last_received = Some(now);
        }
        // Rule N8: packets that a Goodbye has overtaken are delivered, but their sender is gone.
        if session.is_closed {
            return;
        }
        if signs.roam && run.may_roam {
            connection.roam(now, self.arrival.path());
        } else if signs.echo {
            connection.paths.echo_came(now, self.arrival.path());
        }
        if signs.roam || signs.session_in_use {
            connection.authenticated_packet_received(now);
        } else {
            connection.echo_received(now);
        }
        if signs.data {
            connection.data_received(now);
        }
    }

    fn take_notes(&mut self, run: &Run, connection: &mut Connection) {
        let via = Via { session: run.keys.id, path: self.arrival.path() };
        for packet in &mut self.packets[run.first..] {
            let Content::Note(_) = packet.content else { continue };
            let note = Note::parse(&self.buffer[packet.range.clone()]);
            match note
                .and_then(|it| connection.take_note(self.now, via, packet.counter, it))
                .and(note)
            {
                Err(reason) => packet.content = Content::Fault(reason),
                Ok(Note::Part(part)) => {
                    let (now, marked) = (self.now.monotonic, self.arrival.ecn == ecn::CE);
                    let (sender, drops) = ((run.peer.id, via.session), &self.shared.drops);
                    if let Some(whole) =
                        self.shared.wholes.lock().add(now, sender, part, marked, drops)
                    {
                        let (bytes, met_congestion) = (whole.bytes, whole.met_congestion);
                        (packet.range, packet.content) =
                            (0..0, Content::Whole { bytes, met_congestion });
                    }
                }
                Ok(_) => {}
            }
        }
    }
}

impl Run {
    /// Checks a packet's form and source, and gives it the outer header's congestion mark.
    /// Returns its length without padding.
    fn accept_packet(
        &mut self,
        shared: &Shared,
        outer_ecn: u8,
        padded: &mut [u8],
    ) -> Result<usize, DropReason> {
        let IpPacket { source, len, .. } = IpPacket::parse(padded)?;
        if len > padded.len() {
            return Err(DropReason::BadPacket);
        }
        if self.allowed_source != Some(source) {
            if shared.routes.read().lookup(source).is_none_or(|owner| owner.id != self.peer.id) {
                // Every host sends some of these by itself, and they mean no mistake.
                if !matches!(source, IpAddr::V6(it) if it.is_unicast_link_local() || it.is_unspecified())
                {
                    *self.peer.wrong_source.lock() = Some(source);
                }
                return Err(DropReason::WrongSource);
            }
            self.allowed_source = Some(source);
        }
        ecn::decapsulate(outer_ecn, padded)?;
        Ok(len)
    }
}

impl Signs {
    fn add(&mut self, packet: &Received, buffer: &[u8]) {
        self.bytes += packet.datagram_len;
        if let Content::Note(kind) = packet.content {
            self.notes = true;
            self.data |= kind.is_data();
            self.roam |= !kind.only_measures();
            self.echo |= kind == Kind::ECHO;
            self.session_in_use |=
                Note::parse(&buffer[packet.range()]).is_ok_and(|it| !it.is_answer());
        } else {
            self.data |= !matches!(packet.content, Content::Keepalive);
            (self.roam, self.session_in_use) = (true, true);
        }
    }
}
