//! The stack against itself, in virtual time. `tests/netns/proxy` tests it against Linux.

use std::cell::Cell;
use std::io::ErrorKind;
use std::task::{Poll, Waker};
use std::time::Duration;

use smoltcp::wire::{TcpControl, TcpRepr, checksum};

use super::exercise::{Link, PORT, Plan, Program, World, follow_script};
use super::memory::SHARED;
use super::packet::{Content, parse};
use super::{Batch, Seats};

const ENDLESS: Plan = Plan { sends: usize::MAX, waits: false, pauses_at: None };
const SILENT: Plan = Plan { sends: 0, waits: true, pauses_at: None };

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn sends(sends: usize) -> Plan {
    Plan { sends, ..Plan::default() }
}

fn clean() -> Link<'static> {
    Box::new(|_, _, _| vec![Duration::from_millis(5)])
}

/// 100 ms there and back, at 20 Mbit/s, with `queue` of room at the bottleneck. It counts what overflows.
fn narrow(loss: f64, queue: Duration, overflows: &Cell<usize>) -> Link<'_> {
    let (mut random, mut free_at) = (fastrand::Rng::with_seed(5), [Duration::ZERO; 2]);
    Box::new(move |side, now, packet| {
        // Without some jitter, whoever sends first in each millisecond would never lose a packet.
        if free_at[side] > now + queue + Duration::from_micros(random.u64(..3000)) {
            overflows.set(overflows.get() + packet.len());
            return vec![];
        }
        free_at[side] = free_at[side].max(now) + Duration::from_nanos(400 * packet.len() as u64);
        let delay = free_at[side] - now + Duration::from_millis(50);
        if random.f64() < loss { vec![] } else { vec![delay] }
    })
}

fn megabits(bytes: usize, span: u64) -> f64 {
    bytes as f64 * 8e-6 / span as f64
}

fn outcomes(world: &World) -> [Option<Result<(), ErrorKind>>; 2] {
    [0, 1].map(|side| world.programs[side].first().and_then(|program| program.outcome))
}

/// Rewrites the headers of what passes.
fn edit(packet: &mut Vec<u8>, edit: impl FnOnce(&mut TcpRepr)) {
    let Some((flow, Content::Tcp(mut segment))) = parse(packet) else { return };
    let (payload, mut batch) = (std::mem::take(&mut segment.payload), Batch::default());
    edit(&mut segment);
    let flow = super::Flow { local: flow.remote, remote: flow.local };
    batch.tcp_with(flow, &segment, payload.len(), |out| out.copy_from_slice(payload));
    *packet = batch.packets().flatten().copied().collect();
}

#[test]
fn an_answer_follows_a_half_close_in_both_families() {
    for is_v6 in [false, true] {
        let mut world = World::new(is_v6, clean());
        world.answer = Some(Plan { sends: 3_000_000, ..SILENT });
        world.call(sends(1_000_000));
        world.run(seconds(5));
        assert_eq!([0, 1].map(|side| world.programs[side][0].received), [3_000_000, 1_000_000]);
        assert!(outcomes(&world) == [Some(Ok(())); 2] && world.is_clean());
    }
}

#[test]
fn streams_survive_any_loss_delay_and_repetition_and_forgeries_do_no_harm() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut script = vec![0; random.usize(..600)];
        random.fill(&mut script);
        follow_script(&script);
    }
}

#[test]
fn a_long_lossy_link_is_kept_busy() {
    let overflows = Cell::new(0);
    let mut world = World::new(false, narrow(0.01, Duration::from_millis(100), &overflows));
    world.answer = Some(SILENT);
    world.call(ENDLESS);
    world.run(seconds(30));
    // Slowing down at each loss would give about 1.3.
    let rate = megabits(world.programs[1][0].received, 30);
    assert!(rate > 15.0, "{rate}");
}

#[test]
fn senders_share_a_link_and_do_not_flood_its_short_queue() {
    let overflows = Cell::new(0);
    let mut world = World::new(false, narrow(0.0, Duration::from_millis(20), &overflows));
    world.answer = Some(SILENT);
    for _ in 0..3 {
        world.call(ENDLESS);
        world.run(seconds(3));
    }
    let before: Vec<_> = world.programs[1].iter().map(|it| it.received).collect();
    overflows.set(0);
    world.run(seconds(30));
    let rates =
        world.programs[1].iter().zip(before).map(|(it, before)| megabits(it.received - before, 30));
    let (rates, wasted): (Vec<_>, _) = (rates.collect(), megabits(overflows.get(), 30));
    assert!(rates.iter().sum::<f64>() > 16.0 && rates.iter().all(|&rate| rate > 1.5), "{rates:?}");
    assert!(wasted < 2.0, "{wasted}");
}

#[test]
fn an_end_without_sack_or_window_scaling_is_served() {
    let mut random = fastrand::Rng::with_seed(3);
    let link = move |_, _, packet: &mut Vec<u8>| {
        edit(packet, |segment| {
            assert_eq!(segment.sack_ranges, [None; 3]);
            (segment.sack_permitted, segment.window_scale, segment.max_seg_size) =
                (false, None, None);
        });
        assert!(packet.len() <= 576);
        if random.f64() < 0.02 { vec![] } else { vec![Duration::from_millis(5)] }
    };
    let mut world = World::new(false, Box::new(link));
    world.answer = Some(sends(500_000));
    world.call(sends(500_000));
    world.run(seconds(30));
    assert_eq!(outcomes(&world), [Some(Ok(())); 2]);
}

#[test]
fn a_reader_that_pauses_for_an_hour_gets_it_all_though_its_window_update_is_lost() {
    let is_cut = Cell::new(false);
    let link = |_, _, _: &mut _| if is_cut.get() { vec![] } else { vec![Duration::from_millis(5)] };
    let mut world = World::new(false, Box::new(link));
    world.answer = Some(Plan { pauses_at: Some(0), ..SILENT });
    world.call(sends(5_000_000));
    world.run(seconds(3600));
    assert!(world.programs[0][0].sent < 1_000_000);
    world.programs[1][0].plan.pauses_at = None;
    is_cut.set(true);
    world.run(seconds(1));
    is_cut.set(false);
    world.run(seconds(65));
    assert_eq!((world.programs[1][0].received, outcomes(&world)), (5_000_000, [Some(Ok(())); 2]));
}

#[test]
fn stalled_connections_stay_within_the_memory_and_starve_no_other() {
    let mut world = World::new(false, clean());
    world.answer = Some(Plan { pauses_at: Some(0), ..SILENT });
    (0..300).for_each(|_| assert!(world.call(ENDLESS)));
    world.run(seconds(3));
    // The sender must keep what was on its way when the windows shrank.
    let [sent, received] = world.stacks.each_ref().map(|stack| stack.pool.used());
    assert!(sent <= SHARED, "{sent}");
    assert!((SHARED * 4 / 10..SHARED * 6 / 10).contains(&received), "{received}");
    world.answer = Some(sends(200_000));
    world.call(sends(200_000));
    world.run(seconds(3));
    assert_eq!(world.programs[0][300].outcome, Some(Ok(())));
}

#[test]
fn paused_streams_do_not_slow_the_next_on_a_long_path() {
    let link = |_, _, _: &mut _| vec![Duration::from_millis(20)];
    let mut world = World::new(false, Box::new(link));
    let next_stream = |world: &mut World| {
        let start = world.now;
        world.answer = Some(SILENT);
        world.call(sends(10_000_000));
        while world.programs[0].last().unwrap().outcome.is_none() {
            world.run(Duration::from_millis(40));
        }
        assert_eq!(world.programs[1].last().unwrap().received, 10_000_000);
        world.now - start
    };
    let alone = next_stream(&mut world);
    // Each pauses at full speed, and they then pause in numbers.
    for (count, pauses_at) in [(1, 4_000_000); 17].into_iter().chain([(1000, 0)]) {
        world.answer = Some(Plan { pauses_at: Some(pauses_at), ..SILENT });
        (0..count).for_each(|_| assert!(world.call(ENDLESS)));
        world.run(seconds(2));
    }
    assert!(world.stacks.iter().all(|stack| stack.pool.used() > SHARED * 4 / 10));
    let beside = next_stream(&mut world);
    assert!(beside < alone * 3 / 2, "{beside:?} against {alone:?}");
}

#[test]
fn a_refusal_a_reset_and_silence_are_told_apart() {
    let mut world = World::new(false, clean());
    world.answer = None;
    world.call(ENDLESS);
    world.run(seconds(1));
    assert!(outcomes(&world)[0] == Some(Err(ErrorKind::ConnectionRefused)) && world.is_clean());

    let mut world = World::new(false, clean());
    world.answer = Some(SILENT);
    world.call(SILENT);
    world.run(seconds(3600));
    assert_eq!(outcomes(&world), [None; 2], "keepalives are answered");
    world.stacks[0].release(world.programs[0][0].flow);
    world.run(seconds(1));
    assert!(outcomes(&world)[1] == Some(Err(ErrorKind::ConnectionReset)) && world.is_clean());

    world.call(SILENT);
    world.run(seconds(1));
    world.link = Box::new(|_, _, _| vec![]);
    world.call(SILENT);
    for (span, expected) in [(29, [None, None]), (2, [None, Some(())]), (870, [Some(()); 2])] {
        world.run(seconds(span));
        let outcomes = [1, 2].map(|number| world.programs[0][number].outcome);
        assert_eq!(outcomes, expected.map(|it| it.map(|()| Err(ErrorKind::TimedOut))));
    }
    assert!(world.is_clean());
}

#[test]
fn a_reset_counts_only_with_the_exact_number() {
    for (error, expected) in [(1, Ok(())), (0, Err(ErrorKind::ConnectionReset))] {
        let mut count = 0;
        let link = move |side, _, packet: &mut Vec<u8>| {
            count += 1 - side;
            if (side, count) == (0, 5) {
                edit(packet, |it| {
                    (it.control, it.seq_number) = (TcpControl::Rst, it.seq_number + error)
                });
            }
            vec![Duration::from_millis(5)]
        };
        let mut world = World::new(false, Box::new(link));
        world.call(sends(100_000));
        world.run(seconds(5));
        assert_eq!(outcomes(&world)[1], Some(expected));
    }
}

#[test]
fn segments_shrink_when_a_router_says_that_they_are_too_big() {
    let refused = Cell::new(Vec::new());
    let link = |_, _, packet: &mut Vec<u8>| {
        if packet.len() > 1000 {
            refused.set(packet.clone());
            return vec![];
        }
        vec![Duration::from_millis(5)]
    };
    let mut world = World::new(false, Box::new(link));
    world.call(sends(100_000));
    world.run(seconds(1));
    assert_eq!(world.programs[1][0].received, 0);
    let mut header = vec![0x45, 0, 0, 56, 0, 0, 0, 0, 64, 1, 0, 0, 10, 0, 0, 9, 10, 0, 0, 1];
    let mut message = [&[3, 4, 0, 0, 0, 0, 0x03, 0xe8], &refused.take()[..28]].concat();
    for (part, at) in [(&mut header, 10), (&mut message, 2)] {
        let sum = !checksum::data(part);
        part[at..at + 2].copy_from_slice(&sum.to_be_bytes());
    }
    world.stacks[0].receive(world.now, &[header, message].concat());
    world.run(seconds(2));
    assert_eq!(world.programs[1][0].received, 100_000);
}

#[test]
fn a_full_stack_makes_room_at_the_cost_of_the_target_that_holds_most() {
    let mut world = World::new(false, clean());
    world.stacks[0].seats = Seats::new(10);
    world.answer = Some(Plan { pauses_at: Some(0), ..SILENT });
    let call = |world: &mut World, port, plan, count| {
        world.server.set_port(port);
        let opened = (0..count).filter(|_| world.call(plan)).count();
        world.run(seconds(1));
        opened
    };
    let reset = |world: &World| -> Vec<_> {
        let programs = world.programs[0].iter().enumerate();
        programs.filter(|(_, it)| it.outcome.is_some()).map(|(number, _)| number).collect()
    };
    // The clients of numbers 7 to 9 give up, and only those give way to their own target.
    assert_eq!([call(&mut world, PORT, SILENT, 7), call(&mut world, PORT, sends(9), 3)], [7, 3]);
    assert_eq!((call(&mut world, PORT, SILENT, 9), reset(&world)), (3, vec![7, 8, 9]));
    assert_eq!(call(&mut world, PORT + 1, SILENT, 9), 5);
    assert_eq!(reset(&world), [0, 1, 2, 3, 4, 7, 8, 9]);
    assert_eq!(world.stacks[0].sockets.len(), 10);
    let is_reset = |it: &&Program| world.stacks[1].has_failed(it.flow);
    assert_eq!(world.programs[1].iter().filter(is_reset).count(), 8);
}

#[test]
fn callers_of_one_exposed_port_keep_out_neither_those_of_another_nor_our_own_calls() {
    let mut world = World::new(false, clean());
    world.stacks[1].seats = Seats::new(10);
    world.answer = Some(SILENT);
    (0..20).for_each(|_| assert!(world.call(SILENT)));
    world.run(seconds(3));
    assert_eq!(world.programs[1].len(), 10);
    world.server.set_port(PORT + 1);
    world.call(sends(1000));
    world.run(Duration::from_millis(100));
    assert_eq!(world.programs[0][20].outcome, Some(Ok(())));
    let own = "10.0.0.1:1".parse().unwrap();
    assert!((0..5).all(|_| world.stacks[1].connect(world.now, own).is_some()));
}

#[test]
fn a_stream_that_gave_way_before_it_was_read_does_not_look_whole() {
    let mut world = World::new(false, clean());
    world.stacks[0].seats = Seats::new(2);
    world.answer = Some(sends(1000));
    (0..2).for_each(|_| assert!(world.call(Plan { pauses_at: Some(0), ..SILENT })));
    world.run(seconds(1));
    world.server.set_port(PORT + 1);
    assert!(world.call(SILENT));
    world.programs[0].iter_mut().for_each(|program| program.plan.pauses_at = None);
    world.run(seconds(1));
    let outcomes = [0, 1].map(|number| world.programs[0][number].outcome);
    assert_eq!(outcomes, [Some(Err(ErrorKind::QuotaExceeded)), Some(Ok(()))]);
}

#[test]
fn datagrams_that_nobody_reads_are_dropped_past_a_bound() {
    let mut world = World::new(true, clean());
    let [from, to] = [0, 1].map(|side| world.stacks[side].open_udp().unwrap());
    let target = format!("[fd00::2]:{to}").parse().unwrap();
    assert!(!world.stacks[0].send_udp(from, target, &[0; 1373]));
    for _ in 0..1000 {
        assert!(world.stacks[0].send_udp(from, target, &[7; 1372]));
        world.run(seconds(1));
    }
    let mut count = 0;
    while let Poll::Ready((source, payload)) = world.stacks[1].udp.poll_receive(to, Waker::noop()) {
        assert_eq!(
            (source.to_string(), payload),
            (format!("[fd00::1]:{from}"), Some(vec![7; 1372]))
        );
        count += 1;
    }
    assert_eq!(count, (512 << 10) / 1500);
}
