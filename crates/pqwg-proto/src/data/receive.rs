//! From datagrams to packets: authenticate here, then [commit](super::commit), then [admit](super::admit).

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use super::received::{Arrival, Received};
use super::{DataPlane, Shared};
use crate::crypto::TAG_LEN;
use crate::indices::Slot;
use crate::notes::Kind;
use crate::paths::Way;
use crate::peer::{PeerId, SharedPeer};
use crate::session::SessionKeys;
use crate::time::REJECT_AFTER_MESSAGES;
use crate::wire::{Datagram, Index, TRANSPORT_HEADER_LEN, TRANSPORT_OVERHEAD};
use crate::{Cipher, DropReason, Now};

/// The work on datagrams that came together.
pub(super) struct Reception<'a> {
    pub(super) shared: &'a Shared,
    pub(super) now: Now,
    pub(super) way: Way,
    pub(super) outer_ecn: u8,
    pub(super) buffer: &'a mut [u8],
    run: Option<(Run, Vec<Authentic>)>,
    /// Of the latest fresh datagram.
    sender: Option<PeerId>,
}

/// Consecutive datagrams of one session, which share one look-up and one lock.
pub(super) struct Run {
    pub(super) peer: Arc<SharedPeer>,
    pub(super) keys: Arc<SessionKeys>,
    pub(super) may_roam: bool,
    pub(super) allowed_source: Option<IpAddr>,
}

/// A datagram whose tag is right. It may yet be a replay.
pub(super) struct Authentic {
    pub(super) counter: u64,
    pub(super) plaintext: Range<usize>,
}

impl DataPlane {
    /// Takes datagrams from one source and opens them in place. End each batch of these with [`Self::flush`].
    ///
    /// Appends the packets to deliver to `packets`; the rest of `buffer` is left undefined.
    /// Handshake datagrams and notes go to the [`Device`](crate::Device), whose waker is called.
    /// If a fresh transport packet was among them, returns a number that stands for its sender.
    pub fn open(
        &self,
        now: Now,
        arrival: Arrival,
        buffer: &mut [u8],
        packets: &mut Vec<Received>,
    ) -> Option<usize> {
        let (len, step) = (buffer.len(), arrival.segment_len);
        if len == 0 || step == 0 {
            self.0.drops.add(DropReason::Malformed, 1);
            return None;
        }
        let datagrams = (0..len).step_by(step).map(|start| start..start + step.min(len - start));
        let reception = Reception::new(&self.0, now, arrival.way(), arrival.ecn, buffer);
        reception.take_all(datagrams, packets).map(|peer| peer as usize)
    }
}

impl<'a> Reception<'a> {
    pub(super) fn new(
        shared: &'a Shared,
        now: Now,
        way: Way,
        outer_ecn: u8,
        buffer: &'a mut [u8],
    ) -> Self {
        Self { shared, now, way, outer_ecn, buffer, run: None, sender: None }
    }

    pub(super) fn take_all(
        mut self,
        datagrams: impl Iterator<Item = Range<usize>>,
        packets: &mut Vec<Received>,
    ) -> Option<PeerId> {
        for datagram in datagrams {
            let taken = self.take(datagram, packets);
            self.counted(taken);
        }
        self.finish_run(packets);
        self.sender
    }

    pub(super) fn counted<T>(&self, result: Result<T, DropReason>) -> Option<T> {
        result.inspect_err(|&reason| self.shared.drops.add(reason, 1)).ok()
    }

    fn take(
        &mut self,
        datagram: Range<usize>,
        packets: &mut Vec<Received>,
    ) -> Result<(), DropReason> {
        let Datagram::Transport { cipher, receiver, counter } =
            Datagram::parse(&self.buffer[datagram.clone()])?
        else {
            // Packets before an InitConf must not find their session evicted by it.
            self.finish_run(packets);
            let datagram = &self.buffer[datagram];
            return self.shared.screen(self.now, self.way, Datagram::parse(datagram)?, datagram);
        };
        if self.run.as_ref().is_some_and(|(run, _)| run.keys.local_index != receiver) {
            self.finish_run(packets);
        }
        self.authenticate(cipher, receiver, counter, datagram)
    }

    /// Opens a datagram in place, and adds it to the run, which it may start.
    fn authenticate(
        &mut self,
        cipher: Cipher,
        index: Index,
        counter: u64,
        datagram: Range<usize>,
    ) -> Result<(), DropReason> {
        if counter >= REJECT_AFTER_MESSAGES {
            return Err(DropReason::Expired);
        }
        let sealed = datagram.start + TRANSPORT_HEADER_LEN..datagram.end;
        let authentic = Authentic { counter, plaintext: sealed.start..sealed.end - TAG_LEN };
        let mut open = |keys: &SessionKeys| {
            let opened = keys.open(cipher, counter, &mut self.buffer[sealed.clone()]);
            opened.map(drop).map_err(|_| DropReason::BadTag)
        };
        if let Some((run, datagrams)) = &mut self.run {
            return open(&run.keys).map(|()| datagrams.push(authentic));
        }
        let (peer, keys, may_roam) = match self.shared.slot(index, self.way)? {
            Slot::Initiation(_) => return Err(DropReason::UnknownIndex),
            Slot::Session(peer, keys) => open(&keys).map(|()| (peer, keys, true))?,
            Slot::Pending(entry) => {
                // Rule C2: these keys have offered no AES, so type 0x14 confirms nothing.
                let keys = entry.session_keys()?;
                open(&keys)?;
                // Rule N6: a Probe may have overtaken InitConf on a path that works only one way.
                let kind = Kind::of(&self.buffer[authentic.plaintext.clone()]);
                let from = Some(self.way).filter(|_| !kind.is_some_and(Kind::only_measures));
                // Rule 4: the first valid transport packet confirms.
                // If another thread confirmed first, the packet goes through that session's window.
                let is_current = self.shared.confirm(self.now, from, &entry, keys.clone());
                (entry.peer.clone(), keys, is_current != Ok(false))
            }
        };
        let mut datagrams = Vec::with_capacity((self.buffer.len() / datagram.len()).min(64));
        datagrams.push(authentic);
        self.run = Some((Run { peer, keys, may_roam, allowed_source: None }, datagrams));
        Ok(())
    }

    /// Lets the run take effect, and appends the packets to deliver.
    fn finish_run(&mut self, packets: &mut Vec<Received>) {
        let Some((mut run, datagrams)) = self.run.take() else { return };
        if let Some(reason) = self.shared.cut_off(self.now, &run.peer) {
            return self.shared.drops.add(reason, datagrams.len());
        }
        let commit = |connection: &mut _| self.commit(&run, datagrams, connection);
        if let Some(payloads) = self.shared.with_connection(&run.peer, commit) {
            self.sender = Some(run.peer.id);
            self.admit(&mut run, payloads, packets);
        }
    }
}

impl Authentic {
    pub(super) fn datagram_len(&self) -> usize {
        self.plaintext.len() + TRANSPORT_OVERHEAD
    }
}
