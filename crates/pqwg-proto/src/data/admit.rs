//! Decides which packets of a fresh run are delivered, and when.

use std::net::IpAddr;

use super::commit::Payload;
use super::icmp::Complaint;
use super::receive::{Reception, Run};
use super::{Received, Shared, ecn};
use crate::DropReason;
use crate::access::Verdict;
use crate::ip::IpPacket;
use crate::notes::Kind;
use crate::queues::{Cargo, FlowId};

impl Reception<'_> {
    /// Each step takes locks of its own, so call this with none held.
    pub(super) fn admit(
        &mut self,
        run: &mut Run,
        payloads: Vec<Payload>,
        packets: &mut Vec<Received>,
    ) {
        // What a hub has relayed is judged in a reception of its own, as its origin's.
        let (first, mut relayed) = (packets.len(), Vec::new());
        for payload in payloads {
            let packet = self.unpack(run, payload, &mut relayed);
            packets.extend(self.counted(packet).flatten());
        }
        if packets.len() > first {
            self.keep_allowed(run, packets, first);
        }
        if !self.shared.from_peers.is_clear_for(&run.peer) {
            for packet in packets.drain(first..) {
                self.shared.hold(self.now, &run.peer, packet.bytes(self.buffer));
            }
        }
        packets.append(&mut relayed);
    }

    fn unpack(
        &mut self,
        run: &mut Run,
        payload: Payload,
        relayed: &mut Vec<Received>,
    ) -> Result<Option<Received>, DropReason> {
        let (shared, now, sender) = (self.shared, self.now, (&run.peer, self.way));
        match payload {
            Payload::Packet(range) => {
                let len = run.accept(shared, self.outer_ecn, &mut self.buffer[range.clone()])?;
                Ok(Some(Received::in_buffer(run.peer.id, range.start..range.start + len)))
            }
            Payload::Wrapped(note) => {
                shared.take_wrapped(now, sender, &self.buffer[note], relayed).map(|()| None)
            }
            // Rule S4: a whole is a relay note, or else gets the checks of any packet.
            Payload::Whole { bytes, .. } if Kind::of(&bytes).is_some() => {
                shared.take_wrapped(now, sender, &bytes, relayed).map(|()| None)
            }
            Payload::Whole { mut bytes, outer_ecn } => {
                let len = run.accept(shared, outer_ecn, &mut bytes)?;
                bytes.truncate(len);
                Ok(Some(Received::owned(run.peer.id, bytes)))
            }
        }
    }

    /// Comes after the replay window, so that a replay neither counts as a denial nor keeps a flow open.
    fn keep_allowed(&self, run: &Run, packets: &mut Vec<Received>, first: usize) {
        let (now, mut refusals) = (self.now.monotonic, Vec::new());
        run.peer.limits.with_filter(|filter| {
            let is_denied = |packet: &mut Received| {
                let is_peers = |address| run.owns(self.shared, address);
                let verdict = filter.receives(now, packet.bytes(self.buffer), is_peers);
                self.shared
                    .drops
                    .add(DropReason::Denied, (!matches!(verdict, Verdict::Pass)).into());
                match verdict {
                    Verdict::Pass => false,
                    Verdict::Deny => {
                        let error =
                            || Complaint::Prohibited.error(packet.bytes(self.buffer), || true);
                        refusals.extend(filter.refusal(now, error));
                        true
                    }
                    Verdict::Ask(question) => {
                        *packet = Received::owned(run.peer.id, question);
                        false
                    }
                }
            };
            packets.extract_if(first.., is_denied).for_each(drop);
        });
        for error in refusals {
            let (flow, cargo) = (FlowId::of_packet(&error), Cargo::Packet(error));
            self.shared.to_peers.push(now, &run.peer, flow, [cargo], &self.shared.drops);
        }
    }
}

impl Run {
    /// Checks a packet's form and source, and gives it the outer header's congestion mark.
    /// Returns its length without padding.
    fn accept(
        &mut self,
        shared: &Shared,
        outer_ecn: u8,
        padded: &mut [u8],
    ) -> Result<usize, DropReason> {
        let IpPacket { source, len, .. } = IpPacket::parse(padded)?;
        if len > padded.len() {
            return Err(DropReason::BadPacket);
        }
        if self.allowed_source != Some(source) && !self.owns(shared, source) {
            // Every host sends some of these by itself, and they mean no mistake.
            if !matches!(source, IpAddr::V6(it) if it.is_unicast_link_local() || it.is_unspecified())
            {
                *self.peer.wrong_source.lock() = Some(source);
            }
            return Err(DropReason::WrongSource);
        }
        self.allowed_source = Some(source);
        ecn::decapsulate(outer_ecn, padded)?;
        Ok(len)
    }

    fn owns(&self, shared: &Shared, address: IpAddr) -> bool {
        shared.routes.read().lookup(address).is_some_and(|owner| owner.id == self.peer.id)
    }
}
