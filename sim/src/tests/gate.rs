//! What members ask of their server before they trust each other: rules K7 and K8. Host 0 is the server.

use std::net::SocketAddr;
use std::time::Duration;

use pqwg_proto::Letter;

use super::carrying::{edition, star};
use super::default_suite;
use crate::{HostId, Kind, Network, ms, secs};

/// Only host 1 has a gate: the others stand for members that may have been removed.
fn mesh() -> Network {
    let mut net = star(1, 3);
    for other in [2, 3] {
        net.connect(1, other, default_suite());
        net.configure(1, other, |it| it.is_vouched = true);
    }
    net
}

impl Network {
    fn time_to_deliver(&mut self, from: HostId, to: HostId) -> Duration {
        let (start, packet) = (self.time, self.send(from, to));
        while self.deliveries(&packet) == 0 {
            assert!(self.step(start + secs(100)), "it never came");
        }
        self.time - start
    }

    fn cut_server_off(&mut self) {
        let server = self.hosts[0].address;
        self.lose = Box::new(move |it| it.from == server || it.to == server);
    }
}

#[test]
fn a_member_that_was_off_or_asleep_hears_of_a_removal_before_it_lets_anyone_in() {
    for (from, to, was_asleep) in [(1, 2, false), (2, 1, false), (1, 2, true), (2, 1, true)] {
        let mut net = mesh();
        if was_asleep {
            assert!(net.ping(1, 0));
            net.hosts[1].asleep_until = net.time + secs(60);
        }
        net.publish(2);
        net.run(secs(60));
        net.log.clear();
        let (revoked, kept) = (net.send(from, to), net.send(3, 1));
        net.run(secs(2));
        assert_eq!(net.letters(1), [Letter::News(edition(2))]);
        // One request makes both changes, in this order.
        let (now, id, host) = (net.now(1), net.fingerprint(2), &mut net.hosts[1]);
        let mut server = host.peers[&0].clone();
        server.settings.edition = Some(edition(2));
        host.device.set_peer(now, &server.key, &server.settings);
        host.device.remove_peer(id);
        net.poll(1);
        net.run(ms(50));
        let other = net.hosts[2].address;
        assert!(net.transmissions(1).all(|(_, datagram)| datagram.to != other));
        assert_eq!([net.deliveries(&revoked), net.deliveries(&kept)], [0, 1]);
    }
}

#[test]
fn a_current_member_waits_only_for_the_servers_word() {
    let mut net = mesh();
    // Two round trips to the server, and then one and a half to the member.
    assert_eq!(net.time_to_deliver(1, 2), ms(70));
    assert_eq!(net.time_to_deliver(3, 1), ms(30));
    net.run(secs(20));
    net.restart(3);
    assert_eq!(net.time_to_deliver(3, 1), ms(30));
    net.assert_falls_silent();
}

#[test]
fn a_server_that_has_lost_the_session_is_called_again_before_the_gate_gives_way() {
    let mut net = mesh();
    assert!(net.ping(1, 0));
    net.run(secs(20));
    net.restart(0);
    net.publish(2);
    let packet = net.send(2, 1);
    net.run(secs(10));
    assert!(net.letters(1).contains(&Letter::News(edition(2))) && net.deliveries(&packet) == 0);
}

#[test]
fn a_server_that_is_away_costs_three_seconds_once_and_again_only_after_a_sleep() {
    let mut net = mesh();
    net.cut_server_off();
    net.configure(1, 0, |it| it.persistent_keepalive = 25);
    assert_eq!(net.time_to_deliver(2, 1), ms(3030));
    net.run(secs(1000));
    assert_eq!(net.time_to_deliver(1, 3), ms(30));

    net.time += secs(1000);
    assert_eq!(net.time_to_deliver(1, 2), ms(3030));
}

#[test]
fn a_profile_that_never_comes_costs_thirty_seconds_and_no_packet_of_a_live_session() {
    let mut net = mesh();
    assert!(net.ping(1, 2));
    let mut packets = Vec::new();
    for second in 0..400 {
        net.publish(2 + (second / 20) as u8);
        packets.extend([net.send(1, 2), net.send(2, 1)]);
        net.run(secs(1));
    }
    assert!(net.missing(&packets) == 0 && net.info(1, 2).handshakes > 3);

    let mut net = mesh();
    net.publish(2);
    assert!((secs(30)..secs(31)).contains(&net.time_to_deliver(1, 2)));
    assert!(net.time_to_deliver(3, 1) < ms(100));
}

#[test]
fn while_members_talk_a_change_reaches_them_at_once() {
    let mut net = mesh();
    assert!(net.ping(1, 0));
    net.run(secs(100));
    for number in 2..100 {
        net.send(1, 2);
        net.run(secs(4));
        net.log.clear();
        net.publish(number);
        net.run(ms(50));
        assert!(net.letters(1).contains(&Letter::News(edition(number))), "at {:?}", net.time);
        net.configure(1, 0, |it| it.edition = Some(edition(number)));
    }
    net.assert_falls_silent();
}

#[test]
fn members_are_cut_off_when_the_servers_word_runs_out_and_only_a_new_word_lets_them_in() {
    let mut net = mesh();
    let until = net.now(1).unix + secs(60);
    net.configure(1, 0, |it| it.vouches_until = Some(until));
    net.run(secs(59));
    assert!(net.ping(1, 2) && !net.info(1, 2).is_unvouched);
    net.run(secs(1));
    for clock_goes_back in [secs(0), secs(3600)] {
        net.hosts[1].epoch -= clock_goes_back;
        net.log.clear();
        net.send(1, 2);
        net.send(3, 1);
        assert!(!net.ping(2, 1) && net.info(1, 2).is_unvouched && net.ping(0, 1) | net.ping(1, 0));
        let server = net.hosts[0].address;
        assert!(net.transmissions(1).all(|(_, datagram)| datagram.to == server));
        assert!(!net.sent(3, Kind::Hello).is_empty());
    }
    let until = net.now(1).unix + secs(60);
    net.configure(1, 0, |it| it.vouches_until = Some(until));
    net.run(secs(20));
    assert!(net.ping(2, 1) && !net.info(1, 2).is_unvouched);

    // Whoever blocks the server may also set the clock back in time.
    net.hosts[1].epoch -= secs(3600);
    net.run(secs(40));
    assert!(net.info(1, 2).is_unvouched);
}

#[test]
fn changes_that_come_faster_than_profiles_hold_nobody_up_for_long() {
    let mut net = mesh();
    let packets = [net.send(1, 2), net.send(3, 1)];
    for number in 2..6 {
        assert_eq!(net.missing(&packets), if number < 4 { 2 } else { 0 });
        net.publish(number);
        net.run(ms(100));
        net.configure(1, 0, |it| it.edition = Some(edition(number - 1)));
        net.run(ms(100));
    }
}

#[test]
fn a_server_that_only_its_last_path_reaches_is_waited_for() {
    let mut net = mesh();
    let dead = (1..=4).map(|port| (net.hosts[0].address.ip(), port).into());
    let paths = dead.chain([net.hosts[0].address]).map(|it: SocketAddr| it.into()).collect();
    let server = net.hosts[1].peers.get_mut(&0).unwrap();
    (server.endpoint, server.paths) = (None, paths);
    net.restart(1);
    net.publish(2);
    let packet = net.send(2, 1);
    net.run(secs(3));
    assert_eq!(net.letters(1), []);
    net.run(secs(10));
    assert!(net.letters(1) == [Letter::News(edition(2))] && net.deliveries(&packet) == 0);
}

#[test]
fn an_idle_member_whose_word_has_run_out_calls_the_server_when_another_is_wanted() {
    for (from, to) in [(1, 2), (2, 1)] {
        let mut net = mesh();
        let until = net.now(1).unix + secs(60);
        net.configure(1, 0, |it| it.vouches_until = Some(until));
        net.assert_falls_silent();
        assert_eq!(net.letters(1), []);
        assert!(!net.ping(from, to));
        assert_eq!(net.letters(1), [Letter::News(edition(1))]);
    }
}
