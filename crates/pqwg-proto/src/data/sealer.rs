//! Seals packets under counters that were reserved for them.

use super::icmp::Complaint;
use super::link::{Link, Packet, copy_segment, push_all};
use super::{Shared, ecn};
use crate::notes::{Kind, Note, parts};
use crate::peer::{Permit, SharedPeer};
use crate::wire::{TRANSPORT_HEADER_LEN, TRANSPORT_OVERHEAD};
use crate::{DropReason, Now, Transmit, session};

/// Seals a batch of packets for one peer, each under a counter of its own, without a lock.
pub(crate) struct Sealer<'a> {
    shared: &'a Shared,
    peer: &'a SharedPeer,
    permit: Permit,
    mtu: usize,
    /// The longest plaintext that the path carries.
    room: usize,
    sealed_bytes: usize,
}

impl<'a> Sealer<'a> {
    pub(crate) fn new(shared: &'a Shared, peer: &'a SharedPeer, permit: Permit) -> Self {
        let room = permit.path_limit.map_or(usize::MAX, |limit| limit.room());
        Self { shared, peer, permit, mtu: shared.mtu(), room, sealed_bytes: 0 }
    }

    /// Seals each segment in the link's buffer, unless it needs Parts or a relay.
    pub(super) fn send(mut self, now: Now, packet: &(impl Packet + ?Sized), link: &mut impl Link) {
        let path = self.permit.to.path();
        // RFC 6040: no ECN for a peer that may not carry congestion marks inward.
        let has_ecn = self.permit.peer_sends_offers && path.is_some();
        let ecn = if has_ecn { ecn::of(packet.bytes()) } else { 0 };
        for number in 0..packet.segments() {
            let len = packet.segment_len(number);
            if let Some(path) = path.filter(|_| len <= self.room) {
                link.push(path, ecn, self.sealed_len(len), |datagram| {
                    packet.write_segment(number, &mut datagram[TRANSPORT_HEADER_LEN..][..len]);
                    self.seal_into(datagram, len).is_some()
                });
                continue;
            }
            let segment = copy_segment(packet, number);
            push_all(link, ecn, self.seal_parts(&segment));
            if number == 0
                && let Some(error) = self.too_big(now, &segment)
            {
                link.reject(error);
            }
        }
    }

    /// The length of the datagram that will carry a packet.
    fn sealed_len(&self, packet_len: usize) -> usize {
        // Rule S2: padding stops at the path's size.
        let padded = session::padded_len(packet_len, self.mtu);
        TRANSPORT_OVERHEAD + padded.min(self.room).max(packet_len)
    }

    /// Seals a packet in as many datagrams as the path needs, each with where it goes.
    pub(crate) fn seal_parts(&mut self, packet: &[u8]) -> Vec<Transmit> {
        let datagrams = if packet.len() <= self.room {
            self.seal_copy(packet).map(|datagram| vec![datagram])
        } else {
            let number = self.permit.next_whole;
            self.permit.next_whole = number.wrapping_add(1);
            parts::cut(number, packet, self.room)
                .and_then(|parts| parts.map(|part| self.seal_note(Note::Part(part))).collect())
        };
        if datagrams.is_none() {
            self.shared.drops.add(DropReason::BadPacket, 1);
        }
        self.shared.transmits(self.permit.issued_at, self.permit.to, datagrams.unwrap_or_default())
    }

    /// The ICMP error to deliver if a packet does not fit, so that its sender sends
    /// smaller ones. `None` if the sender cannot, or too many errors have gone out.
    fn too_big(&self, now: Now, packet: &[u8]) -> Option<Vec<u8>> {
        // Rule S3: only once the search is over, since senders remember a size.
        self.permit.path_limit.filter(|limit| limit.is_settled)?;
        self.shared.icmp.error(now.monotonic, Complaint::TooBig { mtu: self.room }, packet)
    }

    pub(crate) fn send_note(&mut self, note: Note) -> Vec<Transmit> {
        let datagram = self.seal_note(note);
        self.shared.transmits(self.permit.issued_at, self.permit.to, datagram)
    }

    fn seal_copy(&mut self, packet: &[u8]) -> Option<Vec<u8>> {
        self.seal_copy_as(packet, self.sealed_len(packet.len()))
    }

    fn seal_note(&mut self, note: Note) -> Option<Vec<u8>> {
        let plaintext = note.to_bytes();
        match note.kind() {
            Kind::PROBE => self.seal_copy_as(&plaintext, plaintext.len() + TRANSPORT_OVERHEAD),
            _ => self.seal_copy(&plaintext),
        }
    }

    fn seal_copy_as(&mut self, plaintext: &[u8], datagram_len: usize) -> Option<Vec<u8>> {
        let mut datagram = vec![0; datagram_len];
        datagram[TRANSPORT_HEADER_LEN..][..plaintext.len()].copy_from_slice(plaintext);
        self.seal_into(&mut datagram, plaintext.len())?;
        Some(datagram)
    }

    fn seal_into(&mut self, datagram: &mut [u8], plaintext_len: usize) -> Option<()> {
        let Permit { keys, counters, cipher, .. } = &mut self.permit;
        keys.seal(*cipher, counters.next()?, datagram, plaintext_len).ok()?;
        self.sealed_bytes += datagram.len();
        Some(())
    }
}

impl Drop for Sealer<'_> {
    fn drop(&mut self) {
        self.peer.sent.add(self.sealed_bytes);
    }
}
