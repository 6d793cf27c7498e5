//! Cuts what the kernel hands us into the packets that it stands for.

use super::{
    CWR, FIN, GSO_ECN, GSO_NONE, GSO_TCP_V4, GSO_TCP_V6, GSO_UDP, IPV6_HEADER_LEN, NEEDS_CHECKSUM,
    PSH, Shape, TCP_FLAGS, Transport, VIRTIO_HEADER_LEN, checksum, get16, get32, put16,
};

/// The packets in one read from a TUN device.
pub struct Segments<'a> {
    packet: &'a [u8],
    work: Work,
}

enum Work {
    None,
    /// The field at `at` holds a partial sum, to which everything from `start` must be added.
    Checksum {
        start: usize,
        at: usize,
    },
    Cut {
        shape: Shape,
        payload_len: usize,
        sums: Sums,
    },
}

/// What all segments' checksums have in common. A segment's own fields are added as numbers,
/// since reading back what was just written stalls the CPU.
#[derive(Clone, Copy)]
struct Sums {
    ipv4: u64,
    transport: u64,
}

impl pqwg_proto::Packet for Segments<'_> {
    fn bytes(&self) -> &[u8] {
        self.packet
    }

    fn segments(&self) -> usize {
        self.count()
    }

    fn segment_len(&self, number: usize) -> usize {
        self.len(number)
    }

    fn write_segment(&self, number: usize, out: &mut [u8]) {
        self.write(number, out);
    }
}

impl<'a> Segments<'a> {
    /// One packet that needs no work.
    pub fn whole(packet: &'a [u8]) -> Self {
        Self { packet, work: Work::None }
    }

    /// A packet behind its virtio header. `None` if the two do not fit each other.
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let (header, packet) = frame.split_first_chunk::<VIRTIO_HEADER_LEN>()?;
        // `hdr_len`, at 2, is only a hint: for forwarded packets it may cover the whole of the first segment.
        let [gso_size, start, offset] =
            [4, 6, 8].map(|at| usize::from(u16::from_ne_bytes([header[at], header[at + 1]])));
        let needs_checksum = header[0] & NEEDS_CHECKSUM != 0;
        let transport = match header[1] & !GSO_ECN {
            GSO_NONE if !needs_checksum => return Some(Self::whole(packet)),
            GSO_NONE => {
                let at = start + offset;
                return (at + 2 <= packet.len())
                    .then_some(Self { packet, work: Work::Checksum { start, at } });
            }
            GSO_TCP_V4 | GSO_TCP_V6 => Transport::Tcp,
            GSO_UDP => Transport::Udp,
            _ => return None,
        };
        let start = if needs_checksum { start } else { super::fixed_header_len(packet)? };
        let shape = Shape::new(packet, transport, start).filter(|_| gso_size > 0)?;
        let address_sum = if shape.is_v6 && start > IPV6_HEADER_LEN {
            // A routing header may hide the final destination, but the kernel's partial sum has it.
            u64::from(get16(packet, shape.checksum_at()))
                + u64::from(!((packet.len() - start) as u16))
        } else {
            shape.address_sum(packet)
        };
        let own_fields: &[_] = if transport == Transport::Tcp { &[4, 6, 12, 16] } else { &[4, 6] };
        let sums = Sums {
            ipv4: sum_without(&packet[..start], &[2, 4, 10]),
            transport: address_sum + sum_without(&packet[start..shape.payload_start], own_fields),
        };
        Some(Self { packet, work: Work::Cut { shape, payload_len: gso_size, sums } })
    }

    /// The packet as it was read, whose addresses all segments share.
    pub fn packet(&self) -> &'a [u8] {
        self.packet
    }

    /// How many packets there are: at least one.
    pub fn count(&self) -> usize {
        match self.work {
            Work::Cut { shape, payload_len, .. } => {
                (self.packet.len() - shape.payload_start).div_ceil(payload_len).max(1)
            }
            _ => 1,
        }
    }

    /// The length of packet `number`.
    pub fn len(&self, number: usize) -> usize {
        match self.work {
            Work::Cut { shape, payload_len, .. } => {
                (self.packet.len() - number * payload_len).min(shape.payload_start + payload_len)
            }
            _ => self.packet.len(),
        }
    }

    /// Writes packet `number`, complete with checksums, to the start of `out`.
    pub fn write(&self, number: usize, out: &mut [u8]) {
        let out = &mut out[..self.len(number)];
        match self.work {
            Work::None => out.copy_from_slice(self.packet),
            Work::Checksum { start, at } => {
                out.copy_from_slice(self.packet);
                put16(
                    out,
                    at,
                    checksum::finish(checksum::sum(&self.packet[start..]), at - start == 6),
                );
            }
            Work::Cut { shape, payload_len, sums } => {
                self.cut(shape, number, number * payload_len, sums, out)
            }
        }
    }

    fn cut(&self, shape: Shape, number: usize, offset: usize, sums: Sums, out: &mut [u8]) {
        let (headers, payload) = self.packet.split_at(shape.payload_start);
        let payload = &payload[offset..][..out.len() - headers.len()];
        out[..headers.len()].copy_from_slice(headers);
        out[headers.len()..].copy_from_slice(payload);

        let (len, start) = (out.len() as u16, shape.transport_start);
        if shape.is_v6 {
            put16(out, 4, len - IPV6_HEADER_LEN as u16);
        } else {
            let id = get16(headers, 4).wrapping_add(number as u16);
            put16(out, 2, len);
            put16(out, 4, id);
            put16(out, 10, !checksum::fold(sums.ipv4 + u64::from(len) + u64::from(id)));
        }
        let segment_len = len - start as u16;
        let own_sum = if shape.transport == Transport::Tcp {
            let sequence = get32(headers, start + 4).wrapping_add(offset as u32);
            let mut flags = headers[start + TCP_FLAGS];
            if number > 0 {
                flags &= !CWR;
            }
            if offset + out.len() < self.packet.len() {
                flags &= !(FIN | PSH);
            }
            out[start + 4..][..4].copy_from_slice(&sequence.to_be_bytes());
            out[start + TCP_FLAGS] = flags;
            u64::from(sequence) + u64::from(u16::from_be_bytes([headers[start + 12], flags]))
        } else {
            put16(out, start + 4, segment_len);
            segment_len.into()
        };
        let sum = sums.transport + u64::from(segment_len) + own_sum + checksum::sum(payload);
        put16(out, shape.checksum_at(), checksum::finish(sum, shape.transport == Transport::Udp));
    }
}

/// The sum of a header but for the words at `fields`.
fn sum_without(header: &[u8], fields: &[usize]) -> u64 {
    checksum::sum(header) + fields.iter().map(|&at| u64::from(!get16(header, at))).sum::<u64>()
}
