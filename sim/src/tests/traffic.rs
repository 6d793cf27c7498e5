//! The replay window, roaming and cryptokey routing.

use pqwg_proto::{Arrival, DropReason, Outgoing, Path, Trouble};

use super::*;
use crate::{Host, packet};

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn allow(net: &mut Network, host: HostId, peer: HostId, prefix: &str) {
    let owner = net.info(host, peer).key.fingerprint();
    net.hosts[host].device.set_allowed_ip(prefix.parse().unwrap(), Some(owner));
}

/// Uses up counters of host 0's session, as that many lost packets would.
fn skip_counters(net: &mut Network, count: usize) {
    let plane = net.hosts[0].device.data_plane();
    assert!(plane.seal_unchecked(net.now(0), Host::tunnel_address(1), count, &[]).is_some());
}

#[test]
fn a_packet_8000_late_is_accepted_once() {
    tell(both_kinds(), |net, _| {
        assert!(net.ping(0, 1));
        skip_counters(net, u32::MAX as usize - 100);
        net.cut();
        let (late, datagram) = (net.send(0, 1), net.sent(0, Kind::Data).pop().unwrap());
        net.mend();
        skip_counters(net, 8000);
        assert!(net.ping(0, 1));
        net.replay(&[datagram.clone(), datagram]);
        assert_eq!((net.deliveries(&late), net.drops(1, DropReason::Replay)), (1, 1));
    });
}

#[test]
fn two_to_the_sixty_messages_start_a_rekey() {
    tell_without_notes(|net, _| {
        assert!(net.ping(1, 0));
        skip_counters(net, (1 << 60) - 2);
        assert!(net.ping(0, 1) && net.handshakes() == [1, 1]);
        assert!(net.ping(0, 1) && net.handshakes() == [2, 2]);
    });
}

#[test]
fn the_last_counter_is_used_and_none_after_it() {
    tell_without_notes(|net, _| {
        assert!(net.ping(1, 0));
        net.lose_all(&[Kind::Hello]);
        let limit = u64::MAX - (1 << 13);
        skip_counters(net, limit as usize - 1);
        assert!(net.ping(0, 1) && !net.ping(0, 1));
        assert_eq!(
            net.sent(0, Kind::Data).iter().map(Datagram::counter).collect::<Vec<_>>(),
            [limit - 1]
        );
    });
}

#[test]
fn roaming_follows_any_fresh_packet_across_address_families() {
    tell_without_notes(|net, _| {
        assert!(net.ping(0, 1));
        net.hosts[0].address = "[2001:db8::1]:7".parse().unwrap();
        assert!(net.ping(0, 1) && net.ping(1, 0));

        net.hosts[0].address = "198.51.100.1:8".parse().unwrap();
        net.run(secs(11));
        assert_eq!(net.sent(0, Kind::Keepalive).len(), 1);
        assert!(net.ping(1, 0));
        assert_eq!(net.handshakes(), [1, 1]);
    });
}

#[test]
fn replays_cookies_and_junk_move_no_endpoint() {
    tell(both_kinds(), |net, _| {
        let hello = net.intercept_hello(0, 1);
        net.hosts[1].threads = 0;
        net.replay(&hello);
        net.run(ms(21));
        net.replay(&hello);
        net.replay_from(STRANGER, &net.sent(1, Kind::Cookie));
        assert_eq!(net.info(0, 1).endpoint, Some(net.hosts[1].address));

        net.mend();
        net.hosts[1].threads = 1;
        net.poll(1);
        net.run(secs(11));
        assert!(net.ping(0, 1) && net.ping(1, 0));
        let all = net.transmissions(0).chain(net.transmissions(1));
        let mut recording: Vec<_> = all.map(|(_, it)| it.clone()).collect();
        net.replay_from(STRANGER, &recording);
        recording.iter_mut().for_each(|datagram| datagram.bytes[9] ^= 1);
        net.replay_from(STRANGER, &recording);
        assert_eq!(net.info(0, 1).endpoint, Some(net.hosts[1].address));
        assert_eq!(net.info(1, 0).endpoint, Some(net.hosts[0].address));
    });
}

#[test]
fn replies_leave_from_the_address_contacted_until_the_peer_falls_silent() {
    let net = &mut Network::pair(default_suite());
    assert!(net.ping(0, 1));
    net.cut();
    let request = net.send(0, 1);
    let Datagram { from, mut bytes, .. } = net.sent(0, Kind::Data).pop().unwrap();
    let (plane, local) = (net.hosts[1].device.data_plane().clone(), Some(ip("192.0.2.99")));
    plane.open(
        net.now(1),
        Arrival::new(Path::Udp { remote: from, local }, 1500),
        &mut bytes,
        &mut Vec::new(),
    );
    let reply = [&request[..12], &request[16..20], &request[12..16], &request[20..]].concat();
    for expected in [local, None] {
        let mut outgoing = Outgoing::default();
        plane.send(net.now(1), &reply, &mut outgoing).unwrap();
        assert_eq!(outgoing.transmits[0].path, Path::Udp { remote: from, local: expected });
        net.poll(1);
        net.run(secs(16));
    }
}

#[test]
fn a_peer_cannot_send_from_a_longer_prefix_of_another() {
    for (wide, narrow, own, others, destination) in [
        ("10.1.0.0/24", "10.1.0.7/32", "10.1.0.6", "10.1.0.7", "10.0.0.1"),
        ("fd00::/64", "fd00::7/128", "fd00::6", "fd00::7", "fd01::1"),
    ] {
        let net = &mut Network::new(1, 3);
        [0, 2].into_iter().for_each(|peer| net.connect(1, peer, default_suite()));
        allow(net, 0, 1, "::/0");
        allow(net, 1, 0, wide);
        allow(net, 1, 2, narrow);
        let packets = [own, others].map(|source| net.send_as(0, ip(source), ip(destination)));
        net.run(secs(1));
        assert_eq!(packets.map(|packet| net.deliveries(&packet)), [1, 0]);
        assert_eq!(net.drops(1, DropReason::WrongSource), 1);
    }
}

#[test]
fn one_batch_may_mix_sessions_handshakes_replays_and_junk() {
    let net = &mut Network::new(1, 3);
    [0, 2].into_iter().for_each(|peer| net.connect(1, peer, default_suite()));
    net.lose_all(&[Kind::Conf, Kind::Note, Kind::Data]);
    // An MTU of 28 leaves the packets unpadded, which makes their datagrams as long as an InitConf.
    net.hosts.iter().for_each(|host| host.device.data_plane().set_mtu(28));
    let packets = [0, 2, 0].map(|host| net.send_sized(host, 1, 28));
    net.offer(0, &packets[1]);
    net.run(ms(100));
    let (ours, theirs) = (net.sent(0, Kind::Data), net.sent(2, Kind::Data));
    let (conf, mut junk) = (net.sent(2, Kind::Conf), ours[1].clone());
    junk.bytes[30] ^= 1;

    let batch = [&junk, &ours[0], &conf[0], &theirs[0], &ours[0], &junk, &ours[1], &ours[2]];
    let mut buffer: Vec<_> = batch.iter().flat_map(|it| it.bytes.clone()).collect();
    let mut received = Vec::new();
    let plane = net.hosts[1].device.data_plane();
    plane.open(net.now(1), Arrival::new(STRANGER.into(), 60), &mut buffer, &mut received);
    assert_eq!(received.iter().map(|it| it.bytes(&buffer)).collect::<Vec<_>>(), packets);
    let reasons = [DropReason::BadTag, DropReason::Replay, DropReason::WrongSource];
    assert_eq!(reasons.map(|reason| net.drops(1, reason)), [2, 1, 1]);
}

/// The packet that the system makes of a datagram between two IPv4 addresses.
pub(super) fn wrap(datagram: &Datagram) -> Vec<u8> {
    let mut packet = packet(datagram.from.ip(), datagram.to.ip().to_canonical(), 0);
    packet[2..4].copy_from_slice(&(28 + datagram.bytes.len() as u16).to_be_bytes());
    packet[9] = 17;
    packet[20..22].copy_from_slice(&datagram.from.port().to_be_bytes());
    packet[22..24].copy_from_slice(&datagram.to.port().to_be_bytes());
    packet[24..26].copy_from_slice(&(8 + datagram.bytes.len() as u16).to_be_bytes());
    [&packet[..28], &datagram.bytes].concat()
}

#[test]
fn an_endpoint_routed_into_its_own_tunnel_is_reported_and_makes_no_storm() {
    for endpoint in ["192.0.2.2:51820", "[::ffff:192.0.2.2]:51820"] {
        let net = &mut Network::pair(default_suite());
        net.hosts[1].address = endpoint.parse().unwrap();
        net.set_endpoint(0, 1);
        allow(net, 0, 1, "0.0.0.0/0");
        assert!(net.ping(0, 1));
        net.cut();
        net.log.clear();
        net.send(0, 1);
        let looped = wrap(&net.sent(0, Kind::Data)[0]);
        (0..3).for_each(|_| net.offer(0, &looped));
        net.run(secs(1));
        assert_eq!((net.transmissions(0).count(), net.drops(0, DropReason::RoutingLoop)), (1, 3));
        let warning = Event::Trouble(Trouble::RoutingLoop);
        assert_eq!(net.log.iter().filter(|(.., event)| *event == warning).count(), 1);
    }
}

#[test]
fn peers_routed_through_each_other_make_no_storm_but_one_may_carry_the_other() {
    let net = &mut Network::new(1, 3);
    for peer in [1, 2] {
        net.connect(0, peer, default_suite());
        assert!(net.ping(0, peer));
    }
    for (carrier, peer) in [(1, 2), (2, 1)] {
        allow(net, 0, carrier, &format!("{}/32", net.hosts[peer].address.ip()));
    }
    net.cut();
    // Sends a packet to host 1, and routes so many of the resulting datagrams back in.
    let datagrams_made = |net: &mut Network, laps: usize| {
        net.log.clear();
        net.send(0, 1);
        for lap in 0..laps {
            let Some(datagram) = net.sent(0, Kind::Data).get(lap).map(wrap) else { break };
            net.offer(0, &datagram);
        }
        net.sent(0, Kind::Data).len()
    };
    assert_eq!([1, 1].map(|laps| datagrams_made(net, laps)), [2, 2]);
    assert_eq!(net.drops(0, DropReason::RoutingLoop), 0);

    assert!((0..3).all(|_| datagrams_made(net, 20) <= 2));
    assert_eq!(net.drops(0, DropReason::RoutingLoop), 3);

    datagrams_made(net, 1);
    assert_eq!([1, 1].map(|laps| datagrams_made(net, laps)), [2, 2]);
}

#[test]
fn packets_that_wait_for_an_endpoint_leave_once_a_keepalive_brings_one() {
    tell_without_notes(|net, protocol| {
        assert!(net.ping(0, 1));
        let (now, peer) = (net.now(0), net.hosts[1].public_key(protocol).fingerprint());
        net.hosts[0].device.set_endpoint(now, peer, None);
        let packet = net.send(0, 1);
        net.run(secs(9));
        assert_eq!(net.deliveries(&packet), 0);
        net.run(secs(2));
        assert_eq!(net.deliveries(&packet), 1);
        assert_eq!(net.chat(secs(200), secs(1)), 0);
    });
}
