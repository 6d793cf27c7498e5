//! What goes into [`DataPlane::send`](super::DataPlane::send), and where its datagrams come out.

use crate::{Path, Transmit};

/// An IP packet. With segmentation offload it stands for several, which are cut from it.
pub trait Packet {
    /// The packet as it is, whose addresses and ports all segments share.
    fn bytes(&self) -> &[u8];

    /// How many segments there are: at least one.
    fn segments(&self) -> usize {
        1
    }

    /// The length of a segment. None is longer than the first.
    fn segment_len(&self, _number: usize) -> usize {
        self.bytes().len()
    }

    /// Fills `out`, which has that length, with a segment.
    fn write_segment(&self, _number: usize, out: &mut [u8]) {
        out.copy_from_slice(self.bytes());
    }
}

/// The caller's side of the network. No method may call the data plane, other than to count drops.
pub trait Link {
    /// How many bytes `path` takes without delay; the last datagram may exceed that. The rest waits in
    /// the fair queue. An estimate will do if it is at least `wanted`. All UDP paths share their room.
    fn room(&mut self, _path: Path, _wanted: usize) -> usize {
        usize::MAX
    }

    /// Has `seal` make a datagram of `len` bytes, and sends that if it returns true.
    /// `ecn` is for the two bits of that name in the IP header.
    fn push(&mut self, path: Path, ecn: u8, len: usize, seal: impl FnOnce(&mut [u8]) -> bool);

    /// Sends what [`Self::push`] has gathered.
    fn flush(&mut self) {}

    /// Takes an ICMP error, which is to be delivered like a packet that has arrived.
    fn reject(&mut self, error: Vec<u8>);
}

/// The simplest [`Link`]: it always has room, and keeps all for the caller to take.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outgoing {
    /// Datagrams to send.
    pub transmits: Vec<Transmit>,
    /// ICMP errors to deliver.
    pub errors: Vec<Vec<u8>>,
}

impl Packet for [u8] {
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl Packet for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl Link for Outgoing {
    fn push(&mut self, path: Path, _ecn: u8, len: usize, seal: impl FnOnce(&mut [u8]) -> bool) {
        let mut datagram = vec![0; len];
        if seal(&mut datagram) {
            self.transmits.push(Transmit { path, datagram });
        }
    }

    fn reject(&mut self, error: Vec<u8>) {
        self.errors.push(error);
    }
}

pub(super) fn copy_segment(packet: &(impl Packet + ?Sized), number: usize) -> Vec<u8> {
    let mut segment = vec![0; packet.segment_len(number)];
    packet.write_segment(number, &mut segment);
    segment
}

pub(super) fn push_all(link: &mut impl Link, ecn: u8, transmits: Vec<Transmit>) {
    for Transmit { path, datagram } in transmits {
        link.push(path, ecn, datagram.len(), |room| {
            room.copy_from_slice(&datagram);
            true
        });
    }
}
