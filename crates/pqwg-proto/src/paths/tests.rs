//! The choice of path, alone. The simulator has it among real cores.

use std::net::SocketAddr;
use std::time::Duration;

use super::*;

const RTT: Duration = Duration::from_millis(100);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn address(number: u8) -> SocketAddr {
    ([192, 0, 2, number], 1).into()
}

fn udp(number: u8) -> Way {
    Way::udp(address(number))
}

fn websocket() -> Way {
    Path::WebSocket(WebSocketId(1)).into()
}

fn relay() -> Way {
    Way::relay(1)
}

fn full(path: Way) -> PathProbe {
    PathProbe { path, is_small: false }
}

fn small(path: Way) -> PathProbe {
    PathProbe { path, is_small: true }
}

/// A peer that was heard on `current` at time zero.
fn on(current: Way, known: &[Way]) -> Paths {
    let mut paths = Paths::default();
    paths.set_known(ms(0), known.to_vec());
    paths.heard(ms(0), current, RTT);
    steps(&mut paths, 0);
    paths
}

/// All that it asks for from `now` on if nothing answers, each with its time.
fn steps(paths: &mut Paths, mut now: u64) -> Vec<(u64, Step)> {
    let mut steps = Vec::new();
    while let Some(at) = paths.deadline() {
        now = now.max(at.as_millis() as u64);
        let due = paths.poll(ms(now), Context { rtt: RTT, hub_echoed_at: None });
        steps.extend(due.into_iter().map(|step| (now, step)));
    }
    steps
}

fn probes(paths: &mut Paths, now: u64) -> Vec<(u64, PathProbe)> {
    let probe = |(at, step)| if let Step::Probe(probe) = step { Some((at, probe)) } else { None };
    steps(paths, now).into_iter().filter_map(probe).collect()
}

#[test]
fn a_path_that_is_no_worse_is_taken_at_once_and_a_worse_one_after_a_quiet_second() {
    let ranked = [udp(1), websocket(), relay()];
    for (rank, &current) in ranked.iter().enumerate() {
        for (other_rank, &other) in [udp(2), websocket(), relay()].iter().enumerate() {
            let mut paths = on(current, &[]);
            paths.heard(ms(1099), other, RTT);
            assert_eq!(paths.current(), Some(if other_rank <= rank { other } else { current }));
            paths.heard(ms(1100), other, RTT);
            assert_eq!(paths.current(), Some(other));
        }
    }
}

#[test]
fn an_echo_keeps_the_current_path_alive_and_a_probe_does_not() {
    for (came, expected) in
        [(Paths::echo_came as fn(&mut _, _, _), udp(1)), (Paths::probe_came, relay())]
    {
        let mut paths = on(udp(1), &[]);
        came(&mut paths, ms(1000), udp(1));
        came(&mut paths, ms(1000), udp(2));
        paths.heard(ms(2000), relay(), RTT);
        assert_eq!(paths.current(), Some(expected));
    }
}

#[test]
fn only_better_paths_are_probed_and_an_echo_moves_and_tells_the_peer() {
    let mut paths = on(websocket(), &[udp(1), websocket(), relay()]);
    paths.data_flows(ms(9999));
    assert_eq!(paths.deadline(), None);
    paths.data_flows(ms(10_000));
    assert_eq!(probes(&mut paths, 10_000), [10_000, 10_450, 10_900].map(|at| (at, full(udp(1)))));
    paths.echoed(ms(11_000), full(udp(1)), true);
    assert_eq!(steps(&mut paths, 0), [(0, Step::Moved), (0, Step::Keepalive(udp(1)))]);
    paths.data_flows(ms(1_000_000));
    assert_eq!((paths.current(), paths.deadline()), (Some(udp(1)), None));
}

#[test]
fn after_silence_the_first_path_to_echo_wins_unless_the_current_one_came_back() {
    for came_back in [false, true] {
        let mut paths = on(udp(1), &[udp(1), udp(2), relay()]);
        paths.fell_silent(ms(3000));
        assert_eq!(
            probes(&mut paths, 0)[..3],
            [udp(1), udp(2), relay()].map(|it| (3000, full(it)))
        );
        if came_back {
            assert!(!paths.heard_again(ms(5000), udp(1)));
            paths.heard(ms(5000), udp(1), RTT);
        }
        paths.echoed(ms(5001), full(relay()), true);
        assert_eq!(paths.current(), Some(if came_back { udp(1) } else { relay() }));
    }
}

#[test]
fn after_silence_an_echo_vouches_for_the_path_of_its_probe_and_not_for_its_own() {
    for probed in [udp(1), udp(2)] {
        let mut paths = on(udp(1), &[udp(1), udp(2)]);
        paths.fell_silent(ms(3000));
        paths.echo_came(ms(3100), udp(1));
        paths.echoed(ms(3100), full(probed), true);
        assert_eq!(paths.current(), Some(probed));
        assert_eq!(probes(&mut paths, 3100), []);
    }
}

#[test]
fn a_peer_with_one_path_is_never_probed_by_this_machine() {
    let mut paths = on(udp(1), &[udp(1)]);
    paths.data_flows(ms(20_000));
    paths.probe_came(ms(20_000), udp(1));
    paths.probe_came(ms(20_300), udp(1));
    paths.fell_silent(ms(23_000));
    paths.addresses_came(ms(23_000), true, [address(9)].into_iter());
    assert_eq!(paths.deadline(), None);
}

#[test]
fn a_server_remembers_the_worse_path_that_its_client_left_until_it_closes() {
    let mut paths = on(websocket(), &[]);
    paths.heard(ms(1), udp(1), RTT);
    assert_eq!(paths.all(), [udp(1), websocket()]);
    paths.forget(ms(2), websocket());
    assert_eq!(paths.all(), [udp(1)]);
}

#[test]
fn addresses_are_sent_when_the_hub_has_echoed_or_after_a_second() {
    let mut paths = on(relay(), &[relay()]);
    paths.data_flows(ms(0));
    let announce = Step::Announce { wants_answer: true };
    assert_eq!(steps(&mut paths, 0), [(0, Step::Searching), (0, Step::AskHub), (1000, announce)]);

    paths.addresses_came(ms(2000), true, [].into_iter());
    let mut poll =
        |now, echoed| paths.poll(ms(now), Context { rtt: RTT, hub_echoed_at: Some(ms(echoed)) });
    assert_eq!([poll(2000, 5), poll(2025, 5)], [vec![Step::AskHub], vec![]]);
    assert_eq!(poll(2050, 2040), [Step::Announce { wants_answer: false }]);
}

#[test]
fn the_source_of_a_probe_is_probed_only_within_two_seconds_of_addresses() {
    let mut paths = on(relay(), &[relay()]);
    paths.probe_came(ms(0), udp(1));
    paths.addresses_came(ms(1000), false, [].into_iter());
    paths.probe_came(ms(2500), udp(2));
    paths.probe_came(ms(3000), udp(3));
    assert_eq!(probes(&mut paths, 0), [2500, 2900].map(|at| (at, small(udp(2)))));
}

#[test]
fn an_address_that_answers_must_carry_a_full_probe_and_one_end_tries_first() {
    for (leads, first_at) in [(true, 100), (false, 900)] {
        let mut paths = on(relay(), &[relay()]);
        paths.echoed(ms(100), small(udp(1)), leads);
        paths.echoed(ms(100), small(udp(2)), leads);
        assert_eq!(probes(&mut paths, 0), [0, 450, 900].map(|at| (first_at + at, full(udp(1)))));
        assert_eq!(paths.all(), [relay()]);
    }
}

#[test]
fn a_late_packet_does_not_bring_back_the_source_that_a_route_change_ended() {
    let to_old = Way { local: Some(address(7).ip()), ..udp(1) };
    let source = |paths: &Paths| paths.current().unwrap().local;
    for (known, after_late_packet) in [(&[udp(1)][..], None), (&[], to_old.local)] {
        let mut paths = on(to_old, known);
        assert!(paths.network_changed(|_| true));
        paths.heard(ms(5000), to_old, RTT);
        assert_eq!(source(&paths), after_late_packet);
        paths.heard(ms(6000), to_old, RTT);
        assert_eq!(source(&paths), to_old.local);
    }
}
