//! From the packet device to the network.

use std::io;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use pqwg_proto::{DataPlane, DropReason};

use super::Shared;
use super::outbox::Uplink;
use crate::offload::{Segments, VIRTIO_HEADER_LEN};
use crate::sys::{self, Framing};

/// Packets sent before the other direction, and the clock, get a look.
const BATCH: usize = 192;

/// Bytes taken in before the queue is served. Or large packets would overflow it though the link has room.
pub(super) const BATCH_BYTES: usize = 256 << 10;

pub(super) struct Sender<'a> {
    frame: Vec<u8>,
    queue: &'a OwnedFd,
    framing: Framing,
    data: &'a DataPlane,
}

impl<'a> Sender<'a> {
    pub(super) fn new(shared: &'a Shared, queue: usize) -> Self {
        Self {
            frame: vec![0; VIRTIO_HEADER_LEN + usize::from(u16::MAX)],
            queue: &shared.tun.queues[queue],
            framing: shared.tun.framing,
            data: &shared.data,
        }
    }

    /// Sends what the device has ready. Fails only if the device is gone.
    pub(super) fn send_batch(&mut self, uplink: &mut Uplink) -> io::Result<()> {
        let (mut packets, mut bytes, mut now) = (0, 0, None);
        while packets < BATCH && bytes < BATCH_BYTES {
            let frame = match nix::unistd::read(self.queue, &mut self.frame) {
                Ok(len) => &self.frame[..len.min(self.frame.len())],
                Err(
                    error @ (Errno::EBADF | Errno::ENXIO | Errno::ECONNRESET | Errno::ENOTCONN),
                ) => return Err(error.into()),
                Err(_) => break,
            };
            let segments = match self.framing {
                Framing::Bare => Some(Segments::whole(frame)),
                Framing::Family => frame.get(size_of::<u32>()..).map(Segments::whole),
                Framing::Virtio => Segments::parse(frame),
            };
            bytes += frame.len();
            packets += segments.as_ref().map_or(1, Segments::count);
            match segments {
                // The data plane counts what it refuses.
                Some(segments) => {
                    _ = self.data.send(*now.get_or_insert_with(sys::now), &segments, uplink);
                }
                None => self.data.count_drops(DropReason::BadPacket, 1),
            }
        }
        Ok(())
    }
}
