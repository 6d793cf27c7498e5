use super::*;

/// RFC 1071 word by word, to check the fast sum against.
fn slow_sum(bytes: &[u8]) -> u16 {
    let words =
        bytes.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0)));
    words.fold(0, |sum, word| ((sum + word) & 0xffff) + ((sum + word) >> 16)) as u16
}

/// Builds packets field by field, without the code under test.
#[derive(Clone, Copy)]
struct Flow {
    is_v6: bool,
    is_tcp: bool,
}

const FLOWS: [Flow; 4] = [
    Flow { is_v6: false, is_tcp: true },
    Flow { is_v6: true, is_tcp: true },
    Flow { is_v6: false, is_tcp: false },
    Flow { is_v6: true, is_tcp: false },
];

impl Flow {
    fn packet(self, id: u16, sequence: u32, flags: u8, payload: &[u8]) -> Vec<u8> {
        let (protocol, checksum_at) = if self.is_tcp { (6, 16) } else { (17, 6) };
        let mut segment = vec![0x12, 0x34, 0x00, 0x50];
        if self.is_tcp {
            segment.extend(sequence.to_be_bytes());
            segment.extend([0, 0, 0, 9, 0x60, flags, 0xff, 0xff, 0, 0, 0, 0, 1, 1, 1, 1]);
        } else {
            segment.extend((8 + payload.len() as u16).to_be_bytes());
            segment.extend([0, 0]);
        }
        segment.extend(payload);
        let len = segment.len() as u16;
        let addresses: Vec<u8> = (1..=if self.is_v6 { 32 } else { 8 }).collect();
        let field =
            !slow_sum(&[&addresses[..], &[0, protocol], &len.to_be_bytes(), &segment].concat());
        put16(&mut segment, checksum_at, if field == 0 && !self.is_tcp { 0xffff } else { field });
        let mut header = if self.is_v6 {
            [&[0x60, 0, 0, 0][..], &len.to_be_bytes(), &[protocol, 64], &addresses].concat()
        } else {
            [
                &[0x45, 0][..],
                &(20 + len).to_be_bytes(),
                &id.to_be_bytes(),
                &[0, 0, 64, protocol, 0, 0],
                &addresses,
            ]
            .concat()
        };
        if !self.is_v6 {
            let field = !slow_sum(&header);
            put16(&mut header, 10, field);
        }
        [header, segment].concat()
    }

    /// `payload` in packets of `size`, with identification and sequence number wrapping round.
    fn train(self, payload: &[u8], size: usize) -> Vec<Vec<u8>> {
        let last = payload.len().div_ceil(size) - 1;
        let packet = |(n, chunk)| {
            let sequence = (u32::MAX - 100).wrapping_add((n * size) as u32);
            self.packet(
                0xfffe_u16.wrapping_add(n as u16),
                sequence,
                if n == last { ACK | PSH } else { ACK },
                chunk,
            )
        };
        payload.chunks(size).enumerate().map(packet).collect()
    }

    fn frame(self, packet: &[u8], gso_size: u16) -> Vec<u8> {
        let gso_type = match (self.is_tcp, self.is_v6) {
            (true, false) => GSO_TCP_V4,
            (true, true) => GSO_TCP_V6,
            (false, _) => GSO_UDP,
        };
        let lying_hdr_len = 9999;
        let fields = [
            lying_hdr_len,
            gso_size,
            if self.is_v6 { 40 } else { 20 },
            if self.is_tcp { 16 } else { 6 },
        ];
        [&[NEEDS_CHECKSUM, gso_type][..], fields.map(u16::to_ne_bytes).as_flattened(), packet]
            .concat()
    }
}

fn split(frame: &[u8]) -> Option<Vec<Vec<u8>>> {
    let segments = Segments::parse(frame)?;
    let write = |number| {
        let mut packet = vec![0; segments.len(number)];
        segments.write(number, &mut packet);
        packet
    };
    Some((0..segments.count()).map(write).collect())
}

fn join(packets: &[Vec<u8>]) -> Option<(usize, Vec<u8>)> {
    let joined = coalesce(packets.iter().map(Vec::as_slice), true)?;
    let mut frame = joined.head().to_vec();
    packets[..joined.count].iter().for_each(|packet| frame.extend(&packet[joined.payload_start..]));
    Some((joined.count, frame))
}

fn random_bytes(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| rng.u8(..)).take(len).collect()
}

#[test]
fn the_fast_sum_is_that_of_rfc_1071() {
    assert_eq!(checksum::sum(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]), 0xddf2);
    assert_eq!(checksum::sum(&[0xff; 65_535]), u64::from(slow_sum(&[0xff; 65_535])));
    let mut rng = fastrand::Rng::with_seed(1);
    for len in (0..300).chain(1350..1500) {
        let bytes = random_bytes(&mut rng, len);
        let sums = [checksum::sum(&bytes), checksum::portable_sum(&bytes)];
        assert_eq!(sums, [u64::from(slow_sum(&bytes)); 2]);
    }
}

#[test]
fn splitting_yields_the_packets_that_a_kernel_would_and_coalescing_undoes_it() {
    let mut rng = fastrand::Rng::with_seed(2);
    for flow in FLOWS.into_iter().cycle().take(60) {
        let size = rng.usize(1..1000);
        let len = rng.usize(size + 1..=64 * size);
        let payload = random_bytes(&mut rng, len);
        let train = flow.train(&payload, size);
        let whole = flow.packet(0xfffe, u32::MAX - 100, ACK | PSH, &payload);
        assert_eq!(split(&flow.frame(&whole, size as u16)).unwrap(), train);

        let (count, frame) = join(&train).unwrap();
        assert_eq!(count, train.len());
        assert_eq!(split(&frame).unwrap(), train);
    }
}

#[test]
fn cwr_stays_on_the_first_segment_and_fin_on_the_last() {
    let flow = FLOWS[0];
    let packets = split(&flow.frame(&flow.packet(0, 0, ACK | CWR | FIN, &[7; 30]), 10)).unwrap();
    assert_eq!(
        packets.iter().map(|packet| packet[33]).collect::<Vec<_>>(),
        [ACK | CWR, ACK, ACK | FIN]
    );
}

#[test]
fn a_packet_without_gso_gets_its_checksum_finished() {
    for flow in FLOWS {
        let packet = flow.packet(1, 1, ACK, b"odd");
        let start = fixed_header_len(&packet).unwrap();
        let shape =
            Shape::new(&packet, if flow.is_tcp { Transport::Tcp } else { Transport::Udp }, start)
                .unwrap();
        let mut partial = packet.clone();
        put16(
            &mut partial,
            shape.checksum_at(),
            checksum::fold(shape.address_sum(&packet) + (packet.len() - start) as u64),
        );
        let mut frame = flow.frame(&partial, 0);
        frame[1] = GSO_NONE;
        assert_eq!(split(&frame).unwrap(), [packet]);
    }
}

#[test]
fn a_packet_damaged_anywhere_is_never_joined() {
    for flow in FLOWS {
        let train = flow.train(&[5; 24], 8);
        for (victim, joined) in [(0, None), (1, None), (2, Some(2))] {
            for at in 0..train[victim].len() {
                let mut damaged = train.clone();
                damaged[victim][at] ^= 0x04;
                assert_eq!(
                    join(&damaged).map(|(count, _)| count),
                    joined,
                    "byte {at} of packet {victim}"
                );
            }
        }
    }
}

#[test]
fn joining_stops_at_a_gap_a_push_a_short_packet_and_the_size_limits() {
    let tcp = FLOWS[0];
    let count = |packets: &[Vec<u8>]| join(packets).map_or(1, |(count, _)| count);
    let packet = |id, sequence, flags, len| tcp.packet(id, sequence, flags, &vec![0; len]);
    assert_eq!(count(&[packet(0, 0, ACK, 10), packet(1, 10, ACK, 10), packet(2, 21, ACK, 10)]), 2);
    assert_eq!(
        count(&[packet(0, 0, ACK, 10), packet(1, 10, ACK | PSH, 10), packet(2, 20, ACK, 10)]),
        2
    );
    assert_eq!(count(&[packet(0, 0, ACK, 10), packet(1, 10, ACK, 5), packet(2, 15, ACK, 5)]), 2);
    assert_eq!(count(&[packet(0, 0, ACK, 10), packet(1, 10, ACK, 11)]), 1);
    assert_eq!(count(&[packet(0, 0, ACK, 10), packet(1, 10, ACK | FIN, 10)]), 1);
    assert_eq!(count(&[packet(0, 0, ACK, 0), packet(1, 0, ACK, 0)]), 1);
    assert_eq!(count(&tcp.train(&[0; 1000], 10)), 64);
    assert_eq!(count(&tcp.train(&vec![0; 80_000], 2000)), 32);
    assert!(coalesce(FLOWS[2].train(&[0; 20], 10).iter().map(Vec::as_slice), false).is_none());
}

#[test]
fn frames_that_contradict_their_header_are_refused() {
    for flow in FLOWS {
        let packet = flow.packet(0, 0, ACK, &[]);
        assert!(split(&flow.frame(&packet, 0)).is_none());
        let frame = flow.frame(&packet, 100);
        assert!((0..frame.len()).all(|len| split(&frame[..len]).is_none()));
    }
}
