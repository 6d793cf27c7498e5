//! Rules P5 and P6: relaying through a hub, and going direct. Hosts 1 and 2 are the members.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use pqwg_proto::{Detour, DropReason, Path, PathKind};

use super::default_suite;
use crate::datagram::SMALL_PROBE_LEN;
use crate::{Datagram, HUB, HostId, Kind, Nat, Network, Stream, ms, secs};

const RELAY: u8 = 6;
const RELAYED: u8 = 7;
const ADDRESSES: u8 = 8;

fn behind_nats(is_random: bool) -> Network {
    let mut net = Network::mesh(1);
    net.put_behind(1, Nat::new(1, is_random));
    net.put_behind(2, Nat::new(2, is_random));
    net.join_mesh();
    net.run(secs(1));
    net
}

fn note(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[1, kind][..], &(body.len() as u16).to_le_bytes(), body].concat()
}

fn victim(number: u8) -> SocketAddr {
    ([203, 0, 113, number], 7).into()
}

impl Network {
    /// Full-size packets both ways, ten times a second. Returns how many were lost.
    fn members_chat(&mut self, duration: Duration) -> usize {
        let (end, mut packets) = (self.time + duration, Vec::new());
        while self.time < end {
            packets.extend([self.send_sized(1, 2, 1420), self.send_sized(2, 1, 1420)]);
            self.run(ms(100));
        }
        self.missing(&packets)
    }

    fn members_paths(&self) -> [PathKind; 2] {
        [self.info(1, 2).path.unwrap(), self.info(2, 1).path.unwrap()]
    }

    fn id(&self, host: HostId) -> [u8; 32] {
        *self.hosts[host].public_key(default_suite()).fingerprint().as_bytes()
    }

    /// Has `from` send a Relay or Relayed note that names `named`.
    fn send_wrapped(
        &mut self,
        (from, to): (HostId, HostId),
        kind: u8,
        named: HostId,
        datagram: &[u8],
    ) {
        let note = note(kind, &[&self.id(named), datagram].concat());
        self.offer_plaintext(from, to, &note);
    }

    fn name_addresses(&mut self, from: HostId, to: HostId, addresses: &[SocketAddr]) {
        let bytes = addresses.iter().flat_map(|address| {
            let ip = match address {
                SocketAddr::V4(address) => address.ip().to_ipv6_mapped(),
                SocketAddr::V6(address) => *address.ip(),
            };
            [&ip.octets()[..], &address.port().to_le_bytes()].concat()
        });
        let body: Vec<_> = [0].into_iter().chain(bytes).collect();
        self.offer_plaintext(from, to, &note(ADDRESSES, &body));
    }

    fn offer_plaintext(&mut self, from: HostId, to: HostId, plaintext: &[u8]) {
        assert!(self.send_plaintext(from, to, plaintext));
        self.run(ms(50));
    }

    /// What a host has sent to anyone but the hub.
    fn strays(&self, host: HostId) -> Vec<(Duration, &Datagram)> {
        self.transmissions(host).filter(|(_, it)| it.to != self.hosts[HUB].address).collect()
    }
}

/// Members that are relayed for good, and have just finished looking for a direct path.
fn relayed() -> Network {
    let mut net = behind_nats(true);
    net.members_chat(secs(1));
    net.run(secs(8));
    net.log.clear();
    net
}

#[test]
fn members_behind_nats_talk_at_once_and_are_soon_direct_with_no_loss() {
    let mut net = behind_nats(false);
    net.path.max_len = Some(1472);
    assert_eq!(net.members_chat(secs(2)), 0);
    assert_eq!(net.members_paths(), [PathKind::Udp; 2]);
    assert_eq!(net.info(1, 2).endpoint.unwrap().ip(), Nat::new(2, false).public);

    let hub = net.hosts[HUB].address;
    net.lose = Box::new(move |datagram| datagram.to == hub);
    assert_eq!(net.members_chat(secs(400)), 0);
}

#[test]
fn members_on_one_lan_use_it() {
    let mut net = Network::mesh(1);
    [1, 2].into_iter().for_each(|member| net.put_behind(member, Nat::new(1, true)));
    net.join_mesh();
    net.members_chat(secs(2));
    assert_eq!(net.info(1, 2).endpoint, Some(net.hosts[2].address));
}

#[test]
fn behind_random_nats_they_stay_relayed_and_lose_nothing_even_on_the_narrowest_path() {
    let mut net = behind_nats(true);
    net.path.max_len = Some(1232);
    assert_eq!(net.members_chat(secs(400)), 0);
    assert_eq!(net.members_paths(), [PathKind::Relay; 2]);
    assert_eq!(net.info(1, 2).detour, Some(Detour::NoDirectPath));
    assert!(net.info(1, 2).handshakes >= 4);
}

#[test]
fn when_the_direct_path_dies_they_fall_back_within_four_seconds() {
    let mut net = behind_nats(false);
    net.members_chat(secs(5));
    let hub = net.hosts[HUB].address;
    net.lose = Box::new(move |datagram| datagram.to != hub && datagram.from != hub);
    assert!(net.members_chat(secs(4)) > 0);
    assert_eq!((net.members_chat(secs(60)), net.members_paths()), (0, [PathKind::Relay; 2]));
}

#[test]
fn a_member_may_reach_its_hub_by_websocket() {
    let mut net = behind_nats(false);
    net.set_paths(1, HUB, &[Network::websocket_to(HUB)], None);
    let own = Nat::new(1, false).public;
    net.lose = Box::new(move |datagram| datagram.from.ip() == own || datagram.to.ip() == own);
    net.members_chat(secs(5));
    assert_eq!((net.members_chat(secs(20)), net.members_paths()), (0, [PathKind::Relay; 2]));
}

#[test]
fn keepalives_to_a_dead_hub_and_to_a_member_behind_it_cost_one_hello_in_thirty_seconds() {
    let mut net = relayed();
    net.cut();
    net.configure(1, 2, |settings| settings.persistent_keepalive = 25);
    net.run(secs(600));
    net.log.clear();
    net.run(secs(3000));
    assert!((98..=100).contains(&net.attempts(1).len()), "{:?}", net.attempts(1));
}

#[test]
fn a_goodbye_goes_by_relay_too() {
    let mut net = relayed();
    net.stop(1);
    net.run(ms(100));
    assert_eq!(net.info(2, 1).session_age, None);
}

#[test]
fn the_hub_relays_only_while_both_are_marked() {
    for unmarked in [1, 2] {
        let mut net = relayed();
        assert!(net.ping(1, 2));
        net.configure(HUB, unmarked, |settings| settings.relay = false);
        net.run(ms(100));
        assert_eq!(net.info(unmarked, 3 - unmarked).detour, Some(Detour::HubRefuses));
        assert!(!net.ping(1, 2) && !net.ping(2, 1));

        // A member that ignores the hub's Offer gets no further.
        let refused = net.drops(HUB, DropReason::RelayRefused);
        net.send_wrapped((unmarked, HUB), RELAY, 3 - unmarked, &[0; 32]);
        assert_eq!(net.drops(HUB, DropReason::RelayRefused), refused + 1);
        net.configure(HUB, unmarked, |settings| settings.relay = true);
        net.run(ms(100));
        assert!(net.ping(1, 2));
    }
}

#[test]
fn a_relayed_note_is_taken_only_from_the_hub_that_the_config_names() {
    let mut net = relayed();
    net.set_paths(2, 1, &[], None);
    assert!(!net.ping(1, 2));
    assert_eq!(net.drops(2, DropReason::RelayUnexpected), 1);

    let mut net = behind_nats(false);
    net.members_chat(secs(3));
    net.send_wrapped((1, 2), RELAYED, 1, &[0; 32]);
    assert_eq!(net.drops(2, DropReason::RelayUnexpected), 1);
}

#[test]
fn removing_the_hub_ends_the_relay() {
    let mut net = relayed();
    net.remove_peer(1, HUB);
    assert_eq!(net.info(1, 2).path, None);
    assert!(!net.ping(1, 2) && net.transmissions(1).next().is_none());
}

#[test]
fn relay_notes_never_travel_by_relay() {
    let mut net = relayed();
    for (kind, count) in [(RELAY, 1), (RELAYED, 2)] {
        net.send_wrapped((1, 2), kind, 1, &[0; 32]);
        assert_eq!(net.drops(2, DropReason::RelayRefused), count);
    }
    // Two peers that name each other as hubs.
    net.cut();
    net.set_paths(1, HUB, &[], Some(2));
    net.log.clear();
    net.send(1, 2);
    net.run(secs(5));
    assert_eq!(net.transmissions(1).count(), 0);
}

#[test]
fn what_a_member_relays_must_be_its_own() {
    let mut net = relayed();
    // Host 1 has got hold of a packet and a hello from the hub to host 2.
    net.cut();
    let packet = net.send(HUB, 2);
    let data = net.sent(HUB, Kind::Data).remove(0);
    net.run(secs(4));
    let hello = net.sent(HUB, Kind::Hello)[..2].to_vec();
    net.mend();
    net.log.clear();
    let pending = net.tables(2).pending;
    for datagram in hello.iter().chain([&data]) {
        let note = note(RELAY, &[&net.id(2), &datagram.bytes[..]].concat());
        assert!(net.send_plaintext(1, HUB, &note));
    }
    net.run(ms(30));
    let drops = [DropReason::RelayUnexpected, DropReason::UnknownIndex].map(|it| net.drops(2, it));
    assert_eq!((drops, net.tables(2).pending, net.deliveries(&packet)), ([1, 1], pending, 0));
    net.inject(&data);
    assert_eq!(net.deliveries(&packet), 1);
}

#[test]
fn a_pair_that_floods_the_hub_loses_only_its_own_packets() {
    let mut net = relayed();
    net.hosts[HUB].uplink = Some(crate::Uplink::new(4_000_000));
    // Relayed data does not wait for the control plane.
    net.hosts[HUB].slowness = secs(100);
    let mut streams = [Stream::new(1, 2, 1000, 40_000_000), Stream::new(2, 1, 84, 6720)];
    let span = net.time + ms(100)..net.time + secs(1);
    net.carry(&mut streams, secs(1));
    assert!(net.drops(HUB, DropReason::RelayBusy) > 200 && streams[0].rate(&span, 0) > 3e6);
    assert!(streams[1].longest_delay() <= 2 * net.path.latency + ms(20));
}

#[test]
fn what_a_hub_relays_counts_against_the_rate_limit_of_either_end() {
    for limited in [1, 2] {
        let mut net = relayed();
        net.configure(HUB, limited, |settings| settings.rate_limit = 1_000_000.try_into().ok());
        let (mut streams, start) = ([Stream::new(1, 2, 1000, 3_000_000)], net.time);
        net.carry(&mut streams, secs(1));
        // The hub counts the notes, which are 76 bytes longer.
        let rate = streams[0].rate(&(start + ms(100)..start + secs(1)), 76);
        assert!((0.97e6..1.03e6).contains(&rate), "{rate}");
    }
}

#[test]
fn a_peer_can_have_only_sixteen_addresses_probed_in_five_seconds_and_each_five_times() {
    let mut net = relayed();
    for first in (0..30).cycle().take(400) {
        net.name_addresses(1, 2, &[0, 1, 2, 3, 4, 5, 6, 7].map(|n| victim(8 * first + n)));
    }
    net.run(secs(5));
    let probes: Vec<_> = net.strays(2);
    assert!(probes.iter().all(|(_, datagram)| datagram.bytes.len() == SMALL_PROBE_LEN));
    let mut most = (0, 0);
    for &(start, _) in &probes {
        let within = probes.iter().filter(|(time, _)| (start..start + secs(5)).contains(time));
        let targets: Vec<_> = within.map(|(_, datagram)| datagram.to).collect();
        let repeats = targets.iter().filter(|&&it| it == targets[0]).count();
        most = (most.0.max(BTreeSet::from_iter(targets).len()), most.1.max(repeats));
    }
    assert_eq!(most, (16, 5));
}

#[test]
fn no_address_is_probed_that_is_special_or_ours() {
    let mut net = relayed();
    let forbidden = "203.0.113.1:0 0.0.0.0:7 [::]:7 127.0.0.9:7 [::1]:7 [::ffff:127.0.0.1]:7 \
        169.254.1.1:7 [fe80::1]:7 224.0.0.1:7 [ff02::1]:7 255.255.255.255:7";
    let forbidden = forbidden.split(' ').map(|text| text.parse().unwrap());
    for address in forbidden.chain([net.hosts[2].address]) {
        net.name_addresses(1, 2, &[address]);
    }
    assert_eq!(net.strays(2), []);
    net.name_addresses(1, 2, &[victim(1)]);
    net.run(secs(9));
    assert_eq!(net.strays(2).iter().map(|(_, it)| it.to).collect::<Vec<_>>(), [victim(1); 5]);
}

#[test]
fn a_peer_without_a_relay_here_can_have_nothing_probed() {
    let mut net = relayed();
    net.name_addresses(HUB, 2, &[victim(1)]);
    net.set_paths(2, 1, &[Path::udp(victim(2))], None);
    net.name_addresses(1, 2, &[victim(1)]);
    net.run(secs(3));
    assert!(net.strays(2).iter().all(|(_, datagram)| datagram.to != victim(1)));
}

#[test]
fn a_probe_that_the_host_routes_into_the_tunnel_goes_no_further() {
    let mut net = relayed();
    net.name_addresses(1, 2, &["10.0.0.0:7".parse().unwrap()]);
    let probe = Datagram { from: net.hosts[2].address, ..net.strays(2)[0].1.clone() };
    // Any other datagram of ours may go to a peer that is reached through another.
    let keepalive = Datagram { bytes: probe.bytes[..32].to_vec(), ..probe.clone() };
    for (datagram, count) in [(probe, 0), (keepalive, 1)] {
        net.log.clear();
        net.offer(2, &super::traffic::wrap(&datagram));
        assert_eq!(net.transmissions(2).count(), count);
    }
    assert_eq!(net.drops(2, DropReason::ProbeInTunnel), 1);
}

#[test]
fn members_whose_other_traffic_all_goes_through_the_hub_go_direct() {
    let mut net = behind_nats(false);
    for member in [1, 2] {
        let hub = net.info(member, HUB).key.fingerprint();
        net.hosts[member].device.set_allowed_ip("0.0.0.0/0".parse().unwrap(), Some(hub));
    }
    assert_eq!((net.members_chat(secs(2)), net.members_paths()), (0, [PathKind::Udp; 2]));
}

#[test]
fn members_with_more_addresses_than_a_note_holds_find_the_one_on_their_lan() {
    let mut net = Network::mesh(1);
    for member in [1, 2] {
        net.put_behind(member, Nat::new(1, true));
        let bridges = (17..37).map(|bridge| ([172, bridge, 0, 1], 51820).into());
        let all: Vec<_> = bridges.chain([net.hosts[member].address]).collect();
        net.hosts[member].device.set_own_addresses(&all);
    }
    net.join_mesh();
    net.members_chat(secs(60));
    assert_eq!(net.info(1, 2).endpoint, Some(net.hosts[2].address));
}

#[test]
fn an_idle_member_can_be_reached_one_keepalive_after_the_hub_has_crashed() {
    for idle in (0..130).step_by(13) {
        let mut net = relayed();
        net.run(secs(idle));
        net.restart(HUB);
        net.run(secs(25 + 4));
        assert!(net.ping(HUB, 1) && net.ping(HUB, 2), "after {idle} s");
    }
}
