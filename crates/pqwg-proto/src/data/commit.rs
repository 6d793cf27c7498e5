//! Lets a run of authentic datagrams take effect on the connection, all under its lock.

use std::ops::Range;

use super::ecn;
use super::receive::{Authentic, Reception, Run};
use crate::DropReason;
use crate::notes::{Kind, Note};
use crate::peer::{Connection, Via};

/// What a fresh datagram leaves to be done without the lock.
pub(super) enum Payload {
    /// What should be an IP packet, with its padding.
    Packet(Range<usize>),
    /// A Relay or Relayed note.
    Wrapped(Range<usize>),
    /// What a Part has finished: either of those. It has the mark of any Part that had one.
    Whole { bytes: Vec<u8>, outer_ecn: u8 },
}

/// What the fresh datagrams of a run mean for the connection.
#[derive(Default)]
struct Signs {
    data: bool,
    /// Rule N6: not only Probes and Echoes came.
    roam: bool,
    echo: bool,
    /// Rule N3: not only answers came.
    session_in_use: bool,
}

impl Reception<'_> {
    /// `None` if nothing was fresh.
    pub(super) fn commit(
        &self,
        run: &Run,
        mut datagrams: Vec<Authentic>,
        connection: &mut Connection,
    ) -> Option<Vec<Payload>> {
        self.keep_fresh(run, &mut datagrams, connection);
        if datagrams.is_empty() {
            return None;
        }
        run.peer.received.add(datagrams.iter().map(Authentic::datagram_len).sum());
        let takes_notes = connection.notes.are_on();
        let mut signs = Signs::default();
        for datagram in &datagrams {
            signs.add(&self.buffer[datagram.plaintext.clone()], takes_notes);
        }
        self.move_timers(run, &signs, connection);
        let payload = |datagram: Authentic| match Kind::of(&self.buffer[datagram.plaintext.clone()])
        {
            Some(_) if takes_notes => self.counted(self.take_note(run, datagram, connection))?,
            _ if datagram.plaintext.is_empty() => None,
            _ => Some(Payload::Packet(datagram.plaintext)),
        };
        Some(datagrams.into_iter().filter_map(payload).collect())
    }

    /// Passes the run through the session's expiry and its replay window.
    fn keep_fresh(&self, run: &Run, datagrams: &mut Vec<Authentic>, connection: &mut Connection) {
        let (count, expiry) = (datagrams.len(), connection.period().expiry());
        match connection.sessions.get_mut(run.keys.id) {
            Some(session) if session.age(self.now.monotonic) < expiry => {
                datagrams.retain(|datagram| session.replay.accept(datagram.counter));
                self.shared.drops.add(DropReason::Replay, count - datagrams.len());
            }
            _ => self.shared.drops.add(DropReason::Expired, datagrams.drain(..).len()),
        }
    }

    fn move_timers(&self, run: &Run, signs: &Signs, connection: &mut Connection) {
        let now = self.now.monotonic;
        let Some(session) = connection.sessions.get_mut(run.keys.id) else { return };
        if signs.session_in_use {
            session.last_received = Some(now);
        }
        // Rule N8: packets that a Goodbye has overtaken are delivered, but their sender is gone.
        if session.is_closed {
            return;
        }
        if signs.roam && run.may_roam {
            connection.roam(now, self.way);
        } else if signs.echo {
            connection.paths.echo_came(now, self.way);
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

    fn take_note(
        &self,
        run: &Run,
        datagram: Authentic,
        connection: &mut Connection,
    ) -> Result<Option<Payload>, DropReason> {
        let via = Via { session: run.keys.id, path: self.way };
        let note = Note::parse(&self.buffer[datagram.plaintext.clone()])?;
        connection.take_note(self.now, via, datagram.counter, note)?;
        Ok(match note {
            Note::Relay { .. } | Note::Relayed { .. } => Some(Payload::Wrapped(datagram.plaintext)),
            Note::Part(part) => {
                let (sender, is_marked) = ((run.peer.id, via.session), self.outer_ecn == ecn::CE);
                let mut wholes = self.shared.wholes.lock();
                let whole =
                    wholes.add(self.now.monotonic, sender, part, is_marked, &self.shared.drops);
                whole.map(|whole| Payload::Whole {
                    outer_ecn: if whole.met_congestion { ecn::CE } else { self.outer_ecn },
                    bytes: whole.bytes,
                })
            }
            _ => None,
        })
    }
}

impl Signs {
    fn add(&mut self, plaintext: &[u8], takes_notes: bool) {
        if let Some(kind) = Kind::of(plaintext).filter(|_| takes_notes) {
            self.data |= kind.is_data();
            self.roam |= !kind.only_measures();
            self.echo |= kind == Kind::ECHO;
            self.session_in_use |= Note::parse(plaintext).is_ok_and(|it| !it.is_answer());
        } else {
            self.data |= !plaintext.is_empty();
            (self.roam, self.session_in_use) = (true, true);
        }
    }
}
