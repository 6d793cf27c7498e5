//! The waiting packets of one flow, in their order.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::codel::Codel;
use super::turns::Size;
use crate::DropReason;
use crate::data::ecn;
use crate::drops::DropCounters;
use crate::ip::{TCP, UDP};
use crate::notes::Note;
use crate::peer::SharedPeer;
use crate::time::Moment;
use crate::wire::Datagram;

/// The memory that a packet and a flow are charged beside their bytes.
const PACKET_OVERHEAD: usize = 128;
const FLOW_OVERHEAD: usize = 512;

/// CoDel takes long to catch up with a sender that ignores it.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// What waits.
pub(crate) enum Cargo {
    Packet(Vec<u8>),
    /// A Relayed note, and the other end of its pair.
    Relayed(Vec<u8>, Arc<SharedPeer>),
}

/// The same for all packets that must stay in order.
#[derive(Clone, Copy)]
pub(crate) struct FlowId(pub(super) u64);

#[derive(Default)]
pub(super) struct Flow {
    waiting: VecDeque<(Moment, Cargo)>,
    bytes: usize,
    codel: Codel,
}

impl Cargo {
    pub(crate) fn len(&self) -> usize {
        let (Self::Packet(bytes) | Self::Relayed(bytes, _)) = self;
        bytes.len()
    }

    /// A hub's operator wants to know what it drops for others apart from its own packets.
    pub(super) fn lose(self, reason: DropReason, drops: &DropCounters) {
        drops
            .add(if matches!(self, Self::Relayed(..)) { DropReason::RelayBusy } else { reason }, 1);
    }

    /// Marks it as having met congestion, if it can carry that.
    fn mark(&mut self) -> bool {
        let Self::Packet(packet) = self else { return false };
        ecn::decapsulate(ecn::CE, packet).is_ok()
    }
}

impl FlowId {
    /// By addresses, protocol and ports. The fragments of a packet go without ports, and so together.
    pub(crate) fn of_packet(packet: &[u8]) -> Self {
        let (addresses, protocol, payload) = match *packet {
            [first @ 0x40..=0x4f, _, _, _, _, _, high, low, _, protocol, ..] => {
                let is_whole = u16::from_be_bytes([high, low]) & 0x3fff == 0;
                let payload = packet.get(usize::from(first & 0xf) * 4..).filter(|_| is_whole);
                (packet.get(12..20), protocol, payload)
            }
            [_, _, _, _, _, _, protocol, ..] => (packet.get(8..40), protocol, packet.get(40..)),
            _ => (None, 0, None),
        };
        let ports = payload.filter(|_| matches!(protocol, TCP | UDP)).and_then(|it| it.get(..4));
        Self::of((addresses, protocol, ports))
    }

    /// A hub sees only the pair, and whether a datagram belongs to a handshake.
    pub(crate) fn of_relayed(other_end: &SharedPeer, note: &[u8]) -> Self {
        let is_data = |note| matches!(note, Note::Relayed { datagram, .. } if Datagram::is_transport(datagram));
        Self::of((other_end.id, Note::parse(note).is_ok_and(is_data)))
    }

    fn of(key: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl Flow {
    pub(super) fn push(&mut self, now: Moment, cargo: Cargo) {
        self.bytes += cargo.len();
        self.waiting.push_back((now, cargo));
    }

    /// The next packet that CoDel lets go.
    pub(super) fn pop(&mut self, now: Moment, drops: &DropCounters) -> Option<Cargo> {
        loop {
            let (since, mut cargo) = self.take_oldest()?;
            let waited = now.saturating_sub(since);
            let is_signalled = self.codel.signals(now, waited, self.waiting.is_empty());
            if waited <= LONGEST_WAIT && (!is_signalled || cargo.mark()) {
                return Some(cargo);
            }
            cargo.lose(DropReason::QueueDelay, drops);
        }
    }

    pub(super) fn take_oldest(&mut self) -> Option<(Moment, Cargo)> {
        let oldest = self.waiting.pop_front()?;
        self.bytes -= oldest.1.len();
        // Or a flow that was once long would hold more than it is charged.
        if self.waiting.capacity() > 3 * self.len() + 4 {
            self.waiting.shrink_to(self.len() * 3 / 2);
        }
        Some(oldest)
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }
}

impl Size for Box<Flow> {
    fn size(&self) -> usize {
        FLOW_OVERHEAD + self.bytes + self.len() * PACKET_OVERHEAD
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ip::build;

    #[test]
    fn ports_tell_flows_apart_but_not_the_fragments_of_a_packet() {
        for [from, to] in [["10.0.0.1", "10.0.0.2"], ["fd00::1", "fd00::2"]] {
            let udp = |port, data| {
                let header = [0, port, 0, 53, 0, 9];
                build(from.parse().unwrap(), to.parse().unwrap(), UDP, &header, &[data]).unwrap()
            };
            let [one, same, other] = [udp(1, 0), udp(1, 1), udp(2, 0)];
            let id = |packet: &[u8]| FlowId::of_packet(packet).0;
            assert!(id(&one) == id(&same) && id(&one) != id(&other));

            let (mut first, mut later) = (one, other);
            [first[6], later[6], later[7]] = if first[0] == 0x45 { [0x20, 0, 1] } else { [44; 3] };
            assert_eq!(id(&first), id(&later));
        }
    }
}
