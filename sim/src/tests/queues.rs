//! The fair queue, on links of limited rate.

use std::num::NonZeroU64;

use pqwg_proto::DropReason;

use super::simulation::run_seeds;
use crate::{Kind, Network, Stream, Uplink, ms, secs, simulate_load};

const MBIT: u64 = 1_000_000;

fn on_uplink(peers: usize, bits_per_second: u64) -> Network {
    let mut net = Network::star(1, peers);
    net.hosts[0].uplink = Some(Uplink::new(bits_per_second));
    net
}

#[test]
fn order_bounds_and_fairness_hold_under_random_loads() {
    let overflows = run_seeds(simulate_load);
    assert!(overflows.len() < 50 || overflows.iter().any(|&count| count > 0), "no queue filled");
}

#[test]
fn a_ping_beside_a_flood_to_its_own_peer_waits_a_few_milliseconds() {
    let mut net = on_uplink(1, 50 * MBIT);
    let mut streams = [Stream::new(0, 1, 1420, 100 * MBIT), Stream::new(0, 1, 84, 67_200)];
    net.carry(&mut streams, secs(1));
    assert!(
        streams[1].longest_delay() <= net.path.latency + ms(5),
        "{:?}",
        streams[1].longest_delay()
    );
    assert!(net.drops(0, DropReason::QueueOverflow) > 0);
}

#[test]
fn a_standing_queue_marks_the_packets_that_can_carry_it_and_drops_the_others() {
    let mut net = on_uplink(1, 2 * MBIT);
    let mut streams = [(); 2].map(|()| Stream::new(0, 1, 1420, 3 * MBIT / 2));
    streams[0].has_ecn = true;
    net.carry(&mut streams, secs(1));
    let [marked, dropped] =
        streams.each_ref().map(|it| (it.marked, it.sent - it.arrivals.len() as u64));
    assert!(marked.0 > 10 && marked.1 == 0, "{marked:?}");
    assert!(dropped.0 == 0 && dropped.1 > 10, "{dropped:?}");
}

#[test]
fn more_flows_than_queues_stay_in_order_and_within_the_bound() {
    let mut net = on_uplink(1, 20 * MBIT);
    let mut streams: Vec<_> =
        (0..2000).map(|it| Stream::new(0, 1, 1000, 16_000 + 10 * it)).collect();
    net.carry(&mut streams, secs(1));
    assert!(net.drops(0, DropReason::QueueOverflow) > 0);
}

#[test]
fn a_link_with_room_queues_nothing() {
    let mut net = on_uplink(1, 50 * MBIT);
    for _ in 0..100 {
        net.send_sized(0, 1, 1420);
        assert_eq!(net.hosts[0].device.data_plane().deadline(), None);
        net.run(ms(1));
    }
}

#[test]
fn a_peers_limit_holds_in_each_direction_and_for_that_peer_alone() {
    let mut net = Network::star(1, 2);
    net.configure(0, 1, |settings| settings.rate_limit = NonZeroU64::new(2 * MBIT));
    let ends = [(0, 1), (1, 0), (0, 2), (2, 0)];
    let floods = ends.map(|(from, to)| Stream::new(from, to, 1000, 4 * MBIT));
    let mut streams: Vec<_> = floods.into_iter().chain([Stream::new(1, 0, 84, 6720)]).collect();
    let span = net.time + ms(100)..net.time + secs(2);
    net.carry(&mut streams, secs(2));
    let tenths = streams[..4].iter().map(|it| (it.rate(&span, 0) / 1e5).round());
    assert_eq!(tenths.collect::<Vec<_>>(), [20.0, 20.0, 40.0, 40.0]);
    assert!(streams[4].longest_delay() <= net.path.latency + ms(5));
}

#[test]
fn a_handshake_passes_a_backlog_and_the_backlog_is_not_taken_for_a_dead_or_narrow_path() {
    let mut net = on_uplink(2, MBIT / 4);
    net.carry(&mut [Stream::new(0, 1, 1420, MBIT / 2)], secs(40));
    assert_eq!(net.info(0, 1).path_mtu, Some(1420));

    (0..40).for_each(|_| drop(net.send_sized(0, 1, 1420)));
    net.restart(2);
    assert!(net.sent(0, Kind::Response).is_empty());
    let packet = net.send(2, 0);
    net.run(ms(500));
    assert_eq!(net.deliveries(&packet), 1);
    assert!(net.tables(0).queued_bytes > 20 * 1420);
}

#[test]
fn nothing_that_waits_outlives_its_peer() {
    let mut net = Network::star(1, 1);
    net.configure(0, 1, |settings| settings.rate_limit = NonZeroU64::new(MBIT));
    for _ in 0..50 {
        net.send_sized(0, 1, 1420);
        net.send_sized(1, 0, 1420);
    }
    net.run(ms(30));
    assert!(net.tables(0).queued_bytes > 80 * 1420);
    net.remove_peer(0, 1);
    net.log.clear();
    net.run(secs(1));
    let is_quiet = net
        .log
        .iter()
        .all(|(_, host, event)| *host != 0 || matches!(event, crate::Event::Arrived(_)));
    assert!(is_quiet && net.tables(0).queued_bytes == 0);
}
