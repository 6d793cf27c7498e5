//! Paths that drop large datagrams, and the Parts that get through them.

use pqwg_proto::{Arrival, DropReason, Outgoing};

use super::*;
use crate::{Host, packet};

fn connected(max_len: Option<usize>) -> Network {
    let mut net = Network::pair(default_suite());
    net.path.max_len = max_len;
    assert!(net.ping(0, 1));
    net
}

/// Sends a full packet each way every 100 ms, and returns how many never arrived.
fn stream(net: &mut Network, duration: Duration) -> usize {
    net.log.clear();
    let (end, mut packets) = (net.time + duration, Vec::new());
    while net.time < end {
        packets.extend([net.send_sized(0, 1, 1420), net.send_sized(1, 0, 1420)]);
        net.run(ms(100));
    }
    net.missing(&packets)
}

fn path_mtus(net: &Network) -> [u16; 2] {
    [0, 1].map(|host| net.info(host, 1 - host).path_mtu.unwrap())
}

#[test]
fn a_narrow_path_is_found_at_once_and_then_loses_nothing_across_rekeys() {
    for (max_len, truth) in [(1372, 1340), (1252, 1220), (1232, 1200)] {
        let net = &mut connected(Some(max_len));
        assert_eq!(stream(net, secs(2)), 4);
        assert!(path_mtus(net).iter().all(|mtu| (truth - 15..=truth).contains(mtu)));
        assert_eq!((stream(net, secs(130)), net.handshakes()), (0, [2, 2]));
    }
}

#[test]
fn packets_of_every_size_pass_a_narrow_path_in_datagrams_that_fit_it() {
    let net = &mut connected(Some(1301));
    stream(net, secs(2));
    let lens = (1190..=1420).chain([2500, 9000]);
    let packets: Vec<_> = lens.map(|len| net.send_sized(0, 1, len)).collect();
    net.run(ms(100));
    assert_eq!(net.missing(&packets), 0);
}

#[test]
fn each_direction_has_its_own_size() {
    let net = &mut connected(None);
    let address = net.hosts[1].address;
    net.lose = Box::new(move |it| it.to == address && it.bytes.len() > 1232);
    stream(net, secs(2));
    assert_eq!(path_mtus(net), [1200, 1420]);
}

#[test]
fn a_path_that_narrows_is_noticed_in_seconds_and_one_that_widens_in_ten_minutes() {
    let net = &mut connected(None);
    assert_eq!(stream(net, secs(1)), 0);
    net.path.max_len = Some(1232);
    stream(net, secs(10));
    assert_eq!((stream(net, secs(1)), path_mtus(net)), (0, [1200; 2]));
    net.path.max_len = None;
    assert_eq!((stream(net, secs(610)), path_mtus(net)), (0, [1420; 2]));
}

#[test]
fn silence_brings_the_next_check_forward() {
    let net = &mut connected(None);
    stream(net, secs(1));
    net.path.max_len = Some(1232);
    net.send_sized(0, 1, 1420);
    net.run(ms(2500));
    assert_eq!(net.info(0, 1).path_mtu, Some(1200));
}

#[test]
fn roaming_to_a_wider_path_is_noticed_at_once() {
    let net = &mut connected(Some(1232));
    stream(net, secs(2));
    (net.path.max_len, net.hosts[0].address) = (None, STRANGER);
    stream(net, secs(1));
    assert_eq!(net.info(1, 0).path_mtu, Some(1420));
}

#[test]
fn random_loss_is_not_taken_for_a_narrow_path() {
    let net = &mut connected(None);
    stream(net, secs(1));
    net.path = crate::Quality { loss: 0.2, jitter: ms(10), ..net.path };
    for _ in 0..300 {
        stream(net, secs(1));
        assert_eq!(path_mtus(net), [1420; 2]);
    }
}

#[test]
fn too_big_is_said_only_once_the_search_is_over() {
    let net = &mut connected(Some(1372));
    let mut full = net.send_sized(0, 1, 1420);
    full[6] = 0x40;
    let mut told = BTreeSet::new();
    for _ in 0..200 {
        net.run(ms(10));
        let mut outgoing = Outgoing::default();
        net.hosts[0].device.data_plane().send(net.now(0), &full, &mut outgoing).unwrap();
        told.extend(outgoing.errors.iter().map(|error| u16::from_be_bytes([error[26], error[27]])));
    }
    assert!(told.into_iter().eq(net.info(0, 1).path_mtu));
}

/// The two Parts of a small packet from the address of host `source`.
fn parts(source: HostId, number: u8, tos: u8) -> (Vec<u8>, [Vec<u8>; 2]) {
    let mut whole = packet(Host::tunnel_address(source), Host::tunnel_address(1), number.into());
    whole[1] = tos;
    let part = |at: u8| {
        [&[1, 5, 26, 0, number, 0, 0, 0, at, 0, 36, 0], &whole[at.into()..][..18]].concat()
    };
    (whole.clone(), [part(18), part(0)])
}

#[test]
fn a_whole_passes_the_source_check_and_must_not_be_a_note() {
    let net = &mut connected(None);
    let [(own, first), (_, second), (_, mut third)] =
        [(0, 1), (7, 2), (0, 3)].map(|(source, number)| parts(source, number, 0));
    third[1][12..16].copy_from_slice(&[1, 4, 0, 0]);
    net.log.clear();
    [first, second, third].concat().iter().for_each(|it| assert!(net.send_plaintext(0, 1, it)));
    net.run(ms(100));
    let drops = [DropReason::WrongSource, DropReason::BadPacket].map(|it| net.drops(1, it));
    assert_eq!((net.deliveries(&own), drops), (1, [1, 1]));
}

#[test]
fn an_unfinished_whole_is_freed_by_a_timer() {
    let net = &mut connected(None);
    net.send_plaintext(0, 1, &parts(0, 1, 0).1[0]);
    for (wait, bytes) in [(1009, 36), (1, 0)] {
        net.run(ms(wait));
        assert_eq!(net.tables(1).unjoined_bytes, bytes);
    }
    assert_eq!(net.drops(1, DropReason::PartMissing), 1);
}

#[test]
fn a_congestion_mark_on_any_part_reaches_the_whole() {
    let net = &mut connected(None);
    net.cut();
    net.log.clear();
    parts(0, 1, 0b10).1.iter().for_each(|part| assert!(net.send_plaintext(0, 1, part)));
    let mut packets = Vec::new();
    for ((_, datagram), ecn) in net.transmissions(0).zip([0b11, 0b10]) {
        let mut arrival = Arrival::new(datagram.from.into(), 1500);
        arrival.ecn = ecn;
        let plane = net.hosts[1].device.data_plane();
        plane.open(net.now(1), arrival, &mut datagram.bytes.clone(), &mut packets);
    }
    assert_eq!(packets.iter().map(|it| it.bytes(&[])[1]).collect::<Vec<_>>(), [0b11]);
}
