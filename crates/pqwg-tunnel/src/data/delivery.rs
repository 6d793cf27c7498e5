//! Writes opened packets to the packet device, joined where they can be.

use std::io::IoSlice;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::sys::uio::writev;
use pqwg_proto::{DropReason, Received};

use super::Shared;
use crate::offload::{Coalesced, MAX_JOINED, VIRTIO_HEADER_LEN, coalesce};
use crate::sys::Framing;

pub(super) struct Delivery {
    /// Each packet to deliver, and where its slot starts in the buffer.
    packets: Vec<(Received, usize)>,
    joining: Joining,
}

/// What the kernel has not yet refused. It has taken joined UDP only since Linux 6.2.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Joining {
    TcpAndUdp,
    Tcp,
    Nothing,
}

impl Delivery {
    pub(super) fn new(shared: &Shared) -> Self {
        let may_join = shared.offload && shared.tun.framing == Framing::Virtio;
        let joining = if may_join { Joining::TcpAndUdp } else { Joining::Nothing };
        Self { packets: Vec::new(), joining }
    }

    /// Takes the packets that were opened in the slot at `start`.
    pub(super) fn add(&mut self, opened: &mut Vec<Received>, start: usize) {
        self.packets.extend(opened.drain(..).map(|packet| (packet, start)));
    }

    pub(super) fn finish(&mut self, shared: &Shared, buffer: &[u8]) {
        if let Some(application) = shared.application.as_ref().filter(|_| !self.packets.is_empty())
        {
            let packets =
                self.packets.iter().map(|(packet, start)| packet.bytes(&buffer[*start..]));
            (application.deliver)(&packets.collect::<Vec<_>>());
        } else {
            let mut delivered = 0;
            while delivered < self.packets.len() {
                delivered += self.deliver(shared, buffer, delivered);
            }
        }
        self.packets.clear();
    }

    /// Writes the packet at `first` with as many as can be joined to it, and returns how many that dealt with.
    fn deliver(&mut self, shared: &Shared, buffer: &[u8], first: usize) -> usize {
        let (packet, start) = &self.packets[first];
        let packets = self.packets[first..]
            .iter()
            .take_while(|(other, _)| other.lane() == packet.lane())
            .map(|(packet, start)| packet.bytes(&buffer[*start..]));
        // The kernel steers a flow's replies to the queue that it last came in on, so the peer decides it.
        let queue = &shared.tun.queues[packet.lane() % shared.tun.queues.len()];
        let joined = (self.joining != Joining::Nothing)
            .then(|| coalesce(packets.clone(), self.joining == Joining::TcpAndUdp))
            .flatten();
        let (result, count) = match &joined {
            Some(joined) => (write_joined(queue, joined, packets), joined.count),
            None => (write_one(queue, shared.tun.framing, packet.bytes(&buffer[*start..])), 1),
        };
        match (result, joined) {
            (Ok(_), _) => {}
            (Err(Errno::EINVAL), Some(joined)) => {
                self.joining = if joined.is_udp() { Joining::Tcp } else { Joining::Nothing };
                log::debug!(
                    "the kernel refused a coalesced packet; delivering such packets singly"
                );
                return 0;
            }
            (Err(_), _) => shared.data.count_drops(DropReason::DeliveryFailed, count),
        }
        count
    }
}

fn write_joined<'a>(
    queue: &OwnedFd,
    joined: &Coalesced,
    packets: impl Iterator<Item = &'a [u8]>,
) -> nix::Result<usize> {
    let mut slices = [IoSlice::new(joined.head()); 1 + MAX_JOINED];
    for (slice, packet) in slices[1..=joined.count].iter_mut().zip(packets) {
        *slice = IoSlice::new(&packet[joined.payload_start..]);
    }
    writev(queue, &slices[..=joined.count])
}

/// Delivers ICMP errors of our own making.
pub(super) fn deliver_errors(shared: &Shared, queue: usize, errors: &[Vec<u8>]) {
    match &shared.application {
        _ if errors.is_empty() => {}
        Some(application) => {
            (application.deliver)(&errors.iter().map(Vec::as_slice).collect::<Vec<_>>())
        }
        None => {
            let queue = &shared.tun.queues[queue];
            let written = errors.iter().map(|error| write_one(queue, shared.tun.framing, error));
            shared
                .data
                .count_drops(DropReason::DeliveryFailed, written.filter(Result::is_err).count());
        }
    }
}

fn write_one(queue: &OwnedFd, framing: Framing, packet: &[u8]) -> nix::Result<usize> {
    let prefix: &[u8] = match framing {
        Framing::Bare => return nix::unistd::write(queue, packet),
        Framing::Virtio => &[0; VIRTIO_HEADER_LEN],
        Framing::Family => {
            &if packet[0] >> 4 == 6 { libc::AF_INET6 } else { libc::AF_INET }.to_be_bytes()
        }
    };
    writev(queue, &[IoSlice::new(prefix), IoSlice::new(packet)])
}
