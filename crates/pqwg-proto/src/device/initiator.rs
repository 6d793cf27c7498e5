//! The initiator's path, in order: make a hello, send it, take a response, try it, use the session.

use std::sync::Arc;
use std::time::Duration;

use super::Device;
use super::jobs::{Ticket, Work};
use super::queue::Task;
use super::responder::transmits;
use super::retries::Attempt;
use crate::crypto::Refused;
use crate::handshake::{Completion, Initiator, Unfinished};
use crate::indices::Slot;
use crate::paths::Way;
use crate::peer::{Demand, PeerId};
use crate::session::{Session, SessionKeys};
use crate::time::MAX_JITTER_MILLIS;
use crate::wire::{Header, Layout, Message};
use crate::{Dismissal, DropReason, Now, Protocol, Trouble};

/// Responses to one hello that may wait or be tried at once. Whoever saw the hello can forge any
/// number, so those on a path that is not the peer's get only half of the places.
const MAX_RESPONSES: usize = 8;

impl Device {
    /// Gives a queued attempt its index, timestamp and `r`, for [`Initiator::start`].
    pub(super) fn initiate_job(&mut self, now: Now, id: PeerId) -> Option<Work> {
        let index = self.unused_index(now);
        let state = self.peers.get_mut(&id)?;
        state.initiation_queued = false;
        state.retries.as_ref().filter(|retries| matches!(retries.attempt, Attempt::Queued))?;
        self.passes_gate(now, id).then_some(())?;
        let state = self.peers.get_mut(&id)?;
        state.choose_pairing();
        let ticket = Ticket { peer: id, pairing: state.pairing.clone()?, index };
        state.retries.as_mut()?.attempt = Attempt::Computing(index);
        self.data.0.indices.write().set(index, Slot::Initiation(id));
        state.last_sent_timestamp = state.last_sent_timestamp.max(self.hellos_after).next(now.unix);
        Some(Work::Initiate {
            ticket,
            timestamp: state.last_sent_timestamp,
            r: self.entropy.fresh(now),
        })
    }

    /// Sends the hello that the job made.
    pub(super) fn send_hello(
        &mut self,
        now: Now,
        ticket: &Ticket,
        started: Result<(Arc<Initiator>, Vec<u8>), Refused>,
    ) -> Result<(), DropReason> {
        let jitter =
            Duration::from_millis((self.entropy.number(now) % (MAX_JITTER_MILLIS + 1)).into());
        let state = ticket.holder(&mut self.peers)?;
        let retries = (state.retries.as_mut())
            .filter(|retries| matches!(retries.attempt, Attempt::Computing(index) if index == ticket.index))
            .ok_or(DropReason::Superseded)?;
        let (initiator, body) = started.map_err(|_| DropReason::BadHandshake)?;

        let protocol = state.peer.key.protocol();
        let header = Header {
            layout: Layout { protocol, message: Message::Hello },
            sender: ticket.index,
            receiver: 0,
        };
        let datagrams = header.frame(&body, ticket.pairing.theirs());
        retries.open_attempt(now.monotonic, jitter, protocol, ticket.index, initiator, datagrams);
        let mut connection = state.peer.connection.lock();
        connection.jitter = jitter;
        if let Some(dismissed_at) = connection.dismissed_at() {
            retries.slow_down(now.monotonic, dismissed_at);
        }
        drop(connection);
        self.outputs.extend(state.transmit_hello(&self.data.0, now.monotonic, true));
        self.run_timers(now, ticket.peer);
        Ok(())
    }

    /// Queues a whole response, to be tried.
    pub(super) fn take_response(
        &mut self,
        header: Header,
        from: Way,
        body: Vec<u8>,
    ) -> Result<(), DropReason> {
        let Some(&Slot::Initiation(peer)) = self.data.0.indices.read().get(header.receiver) else {
            return Err(DropReason::UnknownIndex);
        };
        let state = (self.peers.get_mut(&peer))
            .filter(|state| state.peer.key.protocol() == header.layout.protocol)
            .ok_or(DropReason::UnknownIndex)?;
        let paths = state.peer.connection.lock().paths.all();
        let is_from_endpoint = paths.into_iter().any(|path| path.is(from));
        let initiation = state.open_initiation(header.receiver).ok_or(DropReason::UnknownIndex)?;

        let room = if is_from_endpoint { MAX_RESPONSES } else { MAX_RESPONSES / 2 };
        let is_used_up = matches!(header.layout.protocol,
            Protocol::PostQuantum(suite) if initiation.responses_taken >= suite.response_limit());
        if is_used_up || initiation.responses_taken - initiation.responses_failed >= room {
            return Err(DropReason::Overloaded);
        }
        let task = Task::Finish { peer, header, from, body };
        match initiation.responses_taken {
            0 => self.tasks.push_under_way(task),
            _ => self.tasks.push_further_response(task)?,
        }
        initiation.responses_taken += 1;
        Ok(())
    }

    /// Gives a queued response our open initiation, for [`Initiator::finish`].
    pub(super) fn finish_job(
        &mut self,
        peer: PeerId,
        header: Header,
        from: Way,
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

    /// Rule 6: a response that failed leaves the initiation open. The first that passes ends it,
    /// and InitConf and the waiting packets go out at once.
    pub(super) fn establish(
        &mut self,
        now: Now,
        ticket: &Ticket,
        response: Header,
        from: Way,
        completion: Result<Completion, Unfinished>,
    ) -> Result<(), DropReason> {
        let id = self.next_serial();
        let state = ticket.holder(&mut self.peers)?;
        let initiation = state.open_initiation(ticket.index).ok_or(DropReason::Superseded)?;
        initiation.responses_failed += usize::from(completion.is_err());
        let peer = state.peer.clone();
        let protocol = peer.key.protocol();
        if matches!(completion, Err(Unfinished::Expired))
            // A handshake that the peer has made meanwhile is its later word.
            && let Some(retries) = state.retries.as_mut().filter(|retries| !retries.settled)
        {
            retries.close_attempt(&self.data.0);
            state.unanswered = 0;
            peer.connection.lock().take_dismissal(now.monotonic, Dismissal::Expired);
            self.run_timers(now, peer.id);
            return Ok(());
        }
        let Ok(completion) = completion else {
            // Classical WireGuard uses the psk only in its response.
            if protocol == Protocol::Classic {
                peer.connection.lock().report(Trouble::PskDiffers);
                self.run_timers(now, peer.id);
            }
            return Err(DropReason::BadHandshake);
        };
        let keys = SessionKeys::new(id, ticket.index, response.sender, true, &completion.keys)
            .map_err(|_| DropReason::BadHandshake)?;
        let keys = Arc::new(keys);

        state.retries = None;
        let mut indices = self.data.0.indices.write();
        indices.set(ticket.index, Slot::Session(peer.clone(), keys.clone()));
        let mut connection = peer.connection.lock();
        connection.demand = Demand::None;
        connection.set_ids(ticket.pairing.own(), ticket.pairing.theirs());
        let installed = connection.establish(now, Session::new(keys, now.monotonic), Some(from));
        drop(connection);
        installed.evicted.inspect(|&index| indices.free(index));
        drop(indices);

        peer.received.add(response.layout.wire_len());
        if let Some(conf) = &completion.conf {
            let layout = Layout { protocol, message: Message::Confirmation };
            let header = Header { layout, sender: ticket.index, receiver: response.sender };
            peer.sent.add(layout.wire_len());
            // Rule P2: it takes the response's path, even if the endpoint stays on a better one.
            let datagrams = header.frame(conf, ticket.pairing.theirs());
            self.outputs.extend(transmits(&self.data.0, now.monotonic, from, datagrams));
        }
        self.flush(now, &peer, true);
        self.run_timers(now, peer.id);
        Ok(())
    }
}
