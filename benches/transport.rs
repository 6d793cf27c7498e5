//! Sealing and opening batches, with routing, counters, the replay window and the source check.

mod common;

use criterion::{BatchSize, Criterion, Throughput};
use pqwg_proto::{Arrival, Protocol, Suite, TRANSPORT_HEADER_LEN, TRANSPORT_OVERHEAD};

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
    let route = pair.devices[0].data_plane().route(packet);
    let Some(mut sealer) = route.iter().find_map(|route| route.reserve_for(pair.now, BATCH, 0))
    else {
        unreachable!("there is no session")
    };
    for datagram in buffer.chunks_mut(sealer.sealed_len(packet.len())) {
        datagram[TRANSPORT_HEADER_LEN..][..packet.len()].copy_from_slice(packet);
        assert!(sealer.seal(datagram, packet.len()).is_some());
    }
}
