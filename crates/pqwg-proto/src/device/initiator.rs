//! Sending hellos until one is answered (state rules 6 and 7).

use std::sync::Arc;
use std::time::Duration;

use super::jobs::{Ticket, Work};
use super::peers::PeerState;
use super::queue::Task;
use super::responder::transmits;
use super::{Device, Output};
use crate::crypto::{Refused, Tag};
use crate::data::Shared;
use crate::handshake::{Completion, Initiator};
use crate::indices::Slot;
use crate::peer::{Demand, PeerId};
use crate::session::{Session, SessionKeys};
use crate::time::{MAX_JITTER_MILLIS, Moment, REKEY_ATTEMPT_TIME, REKEY_TIMEOUT};
use crate::wire::{self, Header, Index, Layout, Step};
use crate::{DropReason, Endpoint, Now, Protocol, Trouble};

/// When a post-quantum hello goes out again, in milliseconds after the first time.
const REPEATS: &[u64] = &[300, 600, 1000, 1500, 2000, 3000, 4000];

/// How many hellos of a series are repeated.
const REPEATED_ATTEMPTS: u32 = 2;

/// Responses to one hello that may wait or be tried at once. Whoever saw the hello can forge any number.
const MAX_RESPONSES: usize = 8;

/// The hellos sent for one need of a session.
pub(super) struct Series {
    give_up_at: Moment,
    next_attempt_at: Moment,
    attempts: u32,
    /// The peer's own initiation succeeded. Ours may still, but is not renewed.
    pub(super) settled: bool,
    attempt: Attempt,
}

enum Attempt {
    None,
    Queued,
    Computing(Index),
    Open(Box<Initiation>),
}

pub(super) struct Initiation {
    index: Index,
    pub(super) initiator: Arc<Initiator>,
    datagrams: Vec<Vec<u8>>,
    first_sent: Moment,
    repeats: &'static [u64],
    /// Responses that wait or are being tried. All but the first wait among the strangers' hellos.
    responses: usize,
}

impl Series {
    fn new(now: Moment) -> Self {
        Self {
            give_up_at: now + REKEY_ATTEMPT_TIME,
            next_attempt_at: now,
            attempts: 0,
            settled: false,
            attempt: Attempt::None,
        }
    }

    pub(super) fn deadline(&self) -> Moment {
        let repeat = match &self.attempt {
            Attempt::Open(initiation) => initiation.next_repeat(),
            _ => None,
        };
        repeat.map_or(self.next_attempt_at, |repeat| repeat.min(self.next_attempt_at))
    }

    /// Erases the attempt's secrets and frees its index.
    fn close_attempt(&mut self, shared: &Shared) {
        match std::mem::replace(&mut self.attempt, Attempt::None) {
            Attempt::Computing(index) => shared.indices.write().free(index),
            Attempt::Open(initiation) => shared.indices.write().free(initiation.index),
            Attempt::None | Attempt::Queued => {}
        }
    }
}

impl Initiation {
    pub(super) fn mac1s(&self) -> impl Iterator<Item = Tag> {
        self.datagrams.iter().map(|datagram| wire::mac1_of(datagram))
    }

    fn next_repeat(&self) -> Option<Moment> {
        self.repeats.first().map(|&millis| self.first_sent + Duration::from_millis(millis))
    }
}

impl PeerState {
    pub(super) fn open_initiation(&mut self, index: Index) -> Option<&mut Initiation> {
        match &mut self.series.as_mut()?.attempt {
            Attempt::Open(initiation) if initiation.index == index => Some(initiation),
            _ => None,
        }
    }

    /// Ends the series, if there is one, and returns whether there was.
    pub(super) fn end_series(&mut self, shared: &Shared) -> bool {
        let Some(mut series) = self.series.take() else { return false };
        series.close_attempt(shared);
        self.peer.link.lock().demand = Demand::None;
        true
    }

    /// Starts over with a fresh hello if one was under way, because what it was made for has changed.
    pub(super) fn restart_series(&mut self, shared: &Shared) {
        if self.end_series(shared) {
            self.peer.link.lock().want_handshake();
        }
    }

    /// Sends a fresh hello at once if one was under way. The series ends when it would have,
    /// or a dead peer whose name has a new address at each lookup would never be given up.
    pub(super) fn redirect_series(&mut self, now: Moment, shared: &Shared) {
        if let Some(series) = &mut self.series {
            series.close_attempt(shared);
            (series.attempts, series.next_attempt_at) = (0, now);
        }
    }

    fn transmit_hello(
        &self,
        now: Moment,
        mut datagrams: Vec<Vec<u8>>,
    ) -> impl Iterator<Item = Output> + use<> {
        if let Some(cookie) = &self.cookie {
            datagrams.iter_mut().for_each(|datagram| cookie.stamp(now, datagram));
        }
        let to = self.peer.link.lock().endpoint;
        to.inspect(|_| self.peer.sent.add(datagrams.iter().map(Vec::len).sum()));
        to.map(|to| transmits(to, datagrams)).into_iter().flatten()
    }
}

impl Device {
    /// Starts, repeats, renews or gives up the peer's hellos, as the time demands.
    pub(super) fn advance_series(&mut self, now: Moment, id: PeerId) {
        let Some(state) = self.peers.get_mut(&id) else { return };
        let mut link = state.peer.link.lock();
        if link.demand == Demand::Wanted {
            link.demand = Demand::Running;
            state.series = Some(Series::new(now));
        }
        let can_initiate = link.endpoint.is_some() && state.pairing.is_some();
        drop(link);
        let Some(series) = &mut state.series else { return };

        if series.settled && matches!(series.attempt, Attempt::None) {
            series.next_attempt_at = now;
        }
        if now < series.next_attempt_at {
            if let Attempt::Open(initiation) = &mut series.attempt
                && initiation.next_repeat().is_some_and(|at| at <= now)
            {
                // After a stall, one repeat stands for all that were missed.
                while initiation.next_repeat().is_some_and(|at| at <= now) {
                    initiation.repeats = &initiation.repeats[1..];
                }
                let datagrams = initiation.datagrams.clone();
                self.outputs.extend(state.transmit_hello(now, datagrams));
            }
            return;
        }

        if matches!(series.attempt, Attempt::Open(_)) && !series.settled {
            state.unanswered = state.unanswered.saturating_add(1);
            state.peer.link.lock().forget_local_address();
            self.outputs.push_back(Output::Trouble(
                state.peer.key.fingerprint(),
                Trouble::NoAnswer(state.unanswered),
            ));
        }
        if series.settled || now >= series.give_up_at {
            if !series.settled {
                // Newer packets stay, and start a series of their own.
                let dropped = state.peer.link.lock().staged.drop_tried();
                self.data.count_drops(DropReason::NoSession, dropped);
            }
            state.end_series(&self.data.0);
            return;
        }
        state.peer.link.lock().staged.mark_tried();
        if !can_initiate {
            // Getting an endpoint or a key wakes the series.
            series.close_attempt(&self.data.0);
            series.next_attempt_at = series.give_up_at;
        } else {
            series.next_attempt_at = now + REKEY_TIMEOUT;
            if !matches!(series.attempt, Attempt::Queued) {
                series.close_attempt(&self.data.0);
                series.attempt = Attempt::Queued;
            }
            if !std::mem::replace(&mut state.initiation_queued, true) {
                self.tasks.push_initiation(id);
            }
        }
    }

    pub(super) fn initiate_job(&mut self, now: Now, id: PeerId) -> Option<Work> {
        let index = self.unused_index(now);
        let state = self.peers.get_mut(&id)?;
        state.initiation_queued = false;
        let series =
            state.series.as_mut().filter(|series| matches!(series.attempt, Attempt::Queued))?;
        let ticket = Ticket { peer: id, pairing: state.pairing.clone()?, index };
        series.attempt = Attempt::Computing(index);
        self.data.0.indices.write().set(index, Slot::Initiation(id));
        state.last_sent_timestamp = state.last_sent_timestamp.next(now.unix);
        Some(Work::Initiate {
            ticket,
            timestamp: state.last_sent_timestamp,
            r: self.entropy.fresh(now),
        })
    }

    pub(super) fn send_hello(
        &mut self,
        now: Now,
        ticket: &Ticket,
        started: Result<(Arc<Initiator>, Vec<u8>), Refused>,
    ) -> Result<(), DropReason> {
        let jitter =
            Duration::from_millis((self.entropy.number(now) % (MAX_JITTER_MILLIS + 1)).into());
        let state = ticket.holder(&mut self.peers)?;
        let series = (state.series.as_mut())
            .filter(|series| matches!(series.attempt, Attempt::Computing(index) if index == ticket.index))
            .ok_or(DropReason::Superseded)?;
        let (initiator, body) = started.map_err(|_| DropReason::BadHandshake)?;

        let protocol = state.peer.key.protocol();
        let header = Header {
            layout: Layout { protocol, step: Step::Hello },
            sender: ticket.index,
            receiver: 0,
        };
        let datagrams = header.frame(&body, state.peer.key.fingerprint());
        series.attempts += 1;
        series.next_attempt_at = now.monotonic + REKEY_TIMEOUT + jitter;
        series.attempt = Attempt::Open(Box::new(Initiation {
            index: ticket.index,
            initiator,
            datagrams: datagrams.clone(),
            first_sent: now.monotonic,
            repeats: if protocol.is_post_quantum() && series.attempts <= REPEATED_ATTEMPTS {
                REPEATS
            } else {
                &[]
            },
            responses: 0,
        }));
        state.peer.link.lock().jitter = jitter;
        self.outputs.extend(state.transmit_hello(now.monotonic, datagrams));
        self.look_at(now, ticket.peer);
        Ok(())
    }

    pub(super) fn take_response(
        &mut self,
        now: Moment,
        header: Header,
        from: Endpoint,
        body: Vec<u8>,
    ) -> Result<(), DropReason> {
        let Some(&Slot::Initiation(peer)) = self.data.0.indices.read().get(header.receiver) else {
            return Err(DropReason::UnknownIndex);
        };
        let initiation = (self.peers.get_mut(&peer))
            .filter(|state| state.peer.key.protocol() == header.layout.protocol)
            .and_then(|state| state.open_initiation(header.receiver))
            .ok_or(DropReason::UnknownIndex)?;
        let task = Task::Finish { peer, header, from, body };
        match initiation.responses {
            0 => self.tasks.push_under_way(task),
            1..MAX_RESPONSES => self.tasks.push_stranger(now, task)?,
            _ => return Err(DropReason::Overloaded),
        }
        initiation.responses += 1;
        Ok(())
    }

    pub(super) fn finish_job(
        &mut self,
        peer: PeerId,
        header: Header,
        from: Endpoint,
        body: Vec<u8>,
    ) -> Result<Work, DropReason> {
        let state = self.peers.get_mut(&peer).ok_or(DropReason::Superseded)?;
        let ticket = Ticket {
            peer,
            pairing: state.pairing.clone().ok_or(DropReason::Superseded)?,
            index: header.receiver,
        };
        let initiator =
            state.open_initiation(ticket.index).ok_or(DropReason::Superseded)?.initiator.clone();
        Ok(Work::Finish { ticket, initiator, header, from, body })
    }

    pub(super) fn establish(
        &mut self,
        now: Now,
        ticket: &Ticket,
        response: Header,
        from: Endpoint,
        completion: Result<Completion, Refused>,
    ) -> Result<(), DropReason> {
        let id = self.next_serial();
        let state = ticket.holder(&mut self.peers)?;
        let initiation = state.open_initiation(ticket.index).ok_or(DropReason::Superseded)?;
        initiation.responses = initiation.responses.saturating_sub(1);
        let peer = state.peer.clone();
        let protocol = peer.key.protocol();
        let Ok(completion) = completion else {
            // Classical WireGuard uses the psk only in its response.
            if protocol == Protocol::Classic {
                peer.link.lock().report(Trouble::PskDiffers);
                self.look_at(now, peer.id);
            }
            return Err(DropReason::BadHandshake);
        };
        let keys = SessionKeys::new(id, ticket.index, response.sender, &completion.keys)
            .map_err(|_| DropReason::BadHandshake)?;
        let keys = Arc::new(keys);

        state.series = None;
        let mut indices = self.data.0.indices.write();
        indices.set(ticket.index, Slot::Session(peer.clone(), keys.clone()));
        let mut link = peer.link.lock();
        link.demand = Demand::None;
        let installed = link.establish(now, Session::new(keys, now.monotonic, true), from);
        drop(link);
        installed.evicted.inspect(|&index| indices.free(index));
        drop(indices);

        peer.received.add(response.layout.wire_len());
        if let Some(conf) = &completion.conf {
            let layout = Layout { protocol, step: Step::Confirmation };
            let header = Header { layout, sender: ticket.index, receiver: response.sender };
            peer.sent.add(layout.wire_len());
            self.outputs.extend(transmits(from, header.frame(conf, peer.key.fingerprint())));
        }
        self.flush(now.monotonic, &peer, true);
        self.look_at(now, peer.id);
        Ok(())
    }
}
