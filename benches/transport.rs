//! Sealing and opening batches, with routing, counters, the replay window and the source check.

mod common;

use criterion::{BatchSize, Criterion, Throughput};
use pqwg_proto::{Arrival, Link, Packet, Path, Protocol, Suite, TRANSPORT_OVERHEAD};

use common::{Pair, address, packet};

/// As many packets of full size as one segmented send holds.
const BATCH: usize = 45;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut pair = Pair::new(Protocol::PostQuantum(Suite::default()));
    pair.connect();
    let mut group = criterion.benchmark_group("transport");
    for len in [64, 1420] {
        let (packet, datagram_len) = (packet(len), len + TRANSPORT_OVERHEAD);
        let mut buffer = vec![0; BATCH * datagram_len];
        group.throughput(Throughput::Bytes((BATCH * len) as u64));
        group.bench_function(format!("seal/{len}"), |bencher| {
            bencher.iter(|| seal(&pair, &packet, &mut buffer))
        });

        let mut packets = Vec::new();
        let sealed = || {
            let mut buffer = buffer.clone();
            seal(&pair, &packet, &mut buffer);
            buffer
        };
        let mut open = |buffer: &mut Vec<u8>| {
            pair.devices[1].data_plane().open(
                pair.now,
                Arrival::new(address(0).into(), datagram_len),
                buffer,
                &mut packets,
            );
            assert_eq!(packets.drain(..).len(), BATCH);
        };
        group.bench_function(format!("open/{len}"), |bencher| {
            bencher.iter_batched_ref(sealed, &mut open, BatchSize::PerIteration)
        });
    }
    group.finish();
    criterion.final_summary();
}

fn seal(pair: &Pair, packet: &[u8], buffer: &mut [u8]) {
    let mut rest = Rest(buffer);
    assert_eq!(pair.devices[0].data_plane().send(pair.now, &Repeated(packet), &mut rest), Ok(()));
    assert!(rest.0.is_empty());
}

/// A batch of like packets, as segmentation offload gives it.
struct Repeated<'a>(&'a [u8]);

/// What is left of the buffer that datagrams are sealed in.
struct Rest<'a>(&'a mut [u8]);

impl Packet for Repeated<'_> {
    fn bytes(&self) -> &[u8] {
        self.0
    }

    fn segments(&self) -> usize {
        BATCH
    }
}

impl Link for Rest<'_> {
    fn push(&mut self, _: Path, _: u8, len: usize, seal: impl FnOnce(&mut [u8]) -> bool) {
        assert!(self.0.split_off_mut(..len).is_some_and(seal));
    }

    fn reject(&mut self, _: Vec<u8>) {}
}
