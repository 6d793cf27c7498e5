//! One pair of transport keys and what has been sent and received under them.

use std::sync::Arc;
use std::time::Duration;

use crate::crypto::{Cipher, Refused, TAG_LEN};
use crate::handshake::TransportKeys;
use crate::replay::ReplayWindow;
use crate::time::{Moment, REKEY_TIMEOUT};
use crate::wire::{self, Index, TRANSPORT_HEADER_LEN};

/// Names a session, and the pending entry before it. Unlike an index it is never used again.
pub(crate) type SessionId = u64;

/// The part of a session that workers use without a lock.
pub(crate) struct SessionKeys {
    pub(crate) id: SessionId,
    pub(crate) local_index: Index,
    remote_index: Index,
    send: Cipher,
    receive: Cipher,
}

pub(crate) struct Session {
    pub(crate) keys: Arc<SessionKeys>,
    /// When the response was made or accepted.
    pub(crate) born: Moment,
    pub(crate) initiated: bool,
    /// Whether it falls to us to start the next handshake.
    pub(crate) leads_rekey: bool,
    pub(crate) next_counter: u64,
    pub(crate) last_received: Option<Moment>,
    pub(crate) replay: ReplayWindow,
}

impl SessionKeys {
    pub(crate) fn new(
        id: SessionId,
        local_index: Index,
        remote_index: Index,
        keys: &TransportKeys,
    ) -> Result<Self, Refused> {
        Ok(Self {
            id,
            local_index,
            remote_index,
            send: Cipher::new(&keys.send)?,
            receive: Cipher::new(&keys.receive)?,
        })
    }

    /// Pads and seals the packet that follows the header's room in `buffer`; returns the datagram's length.
    pub(crate) fn seal(
        &self,
        counter: u64,
        buffer: &mut [u8],
        packet_len: usize,
        mtu: usize,
    ) -> Result<usize, Refused> {
        let len = sealed_len(packet_len, mtu);
        let (header, rest) = buffer
            .get_mut(..len)
            .and_then(|datagram| datagram.split_first_chunk_mut())
            .ok_or(Refused)?;
        let (padded, tag) = rest.split_last_chunk_mut().ok_or(Refused)?;
        padded[packet_len..].fill(0);
        *header = wire::transport_header(self.remote_index, counter);
        *tag = self.send.seal(counter, &[], padded)?;
        Ok(len)
    }

    /// Opens a datagram in place; returns its padded packet.
    pub(crate) fn open<'a>(
        &self,
        counter: u64,
        datagram: &'a mut [u8],
    ) -> Result<&'a [u8], Refused> {
        let sealed = datagram.get_mut(TRANSPORT_HEADER_LEN..).ok_or(Refused)?;
        self.receive.open(counter, &[], sealed)?;
        Ok(&sealed[..sealed.len() - TAG_LEN])
    }
}

impl Session {
    pub(crate) fn new(keys: Arc<SessionKeys>, born: Moment, initiated: bool) -> Box<Self> {
        Box::new(Self {
            keys,
            born,
            initiated,
            leads_rekey: initiated,
            next_counter: 0,
            last_received: None,
            replay: ReplayWindow::new(),
        })
    }

    pub(crate) fn age(&self, now: Moment) -> Duration {
        now.saturating_sub(self.born)
    }

    /// Whether the two came of both sides initiating at once.
    pub(crate) fn crossed(&self, other: &Self) -> bool {
        self.initiated != other.initiated && self.born.abs_diff(other.born) < REKEY_TIMEOUT
    }
}

/// The datagram that carries a packet: padded to a multiple of 16 bytes, but never from within the MTU to beyond it.
pub(crate) fn sealed_len(packet_len: usize, mtu: usize) -> usize {
    let padded = packet_len.next_multiple_of(16);
    wire::TRANSPORT_OVERHEAD + if packet_len <= mtu { padded.min(mtu) } else { padded }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_rounds_up_to_sixteen_within_the_mtu() {
        for (packet, padded) in
            [(0, 0), (1, 16), (16, 16), (1408, 1408), (1409, 1420), (1420, 1420), (1421, 1424)]
        {
            assert_eq!(sealed_len(packet, 1420), padded + 32);
        }
    }
}
