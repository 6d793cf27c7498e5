//! Ciphers, narrow paths, restarts, ICMP errors and congestion marks.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use pqwg_proto::{Cipher, DropReason};

use crate::lab::{self, Host, PATIENCE, Tunnel, assert_has, eventually};

/// Makes both ends drop, without a word, IP packets over `size` bytes and all fragments.
fn narrow(tunnel: &Tunnel, size: usize) {
    for (host, wire) in [(&tunnel.server, "client"), (&tunnel.client, "server")] {
        // Segmented sends must be cut up before the filter sees them.
        host.sh(format!(
            "ethtool -K {wire} tx-udp-segmentation off
             nft -f - <<END
             table inet path {{
                 chain narrow {{
                     type filter hook prerouting priority -500
                     iifname {wire} meta length > {size} drop
                     iifname {wire} ip frag-off & 0x3fff != 0 drop
                 }}
             }}\nEND"
        ));
    }
}

#[test]
fn a_path_that_drops_large_packets_is_measured_and_carries_packets_of_any_size() {
    lab::run(&["nft", "ethtool", "ping"], || {
        for (size, headers) in [(1400, 60), (1280, 60), (1280, 80)] {
            let tunnel = Tunnel::default();
            if headers == 80 {
                tunnel.use_ipv6();
            }
            narrow(&tunnel, size);
            tunnel.up();
            let Tunnel { server, client, .. } = &tunnel;
            for (from, to, address) in [(client, server, "10.7.0.1"), (server, client, "fd07::2")] {
                let start = Instant::now();
                from.transfer(to, address, 200_000);
                println!("{size} bytes: 200 kB to {address} took {:.2?}", start.elapsed());
                let truth = size - headers;
                eventually(format!("the size is near {truth}"), || {
                    from.transfer(to, address, 10_000);
                    let found = from.peer("wg0").path_mtu.map_or(0, usize::from);
                    (truth - 16..=truth).contains(&found)
                });
            }
            eventually("TCP is told to shrink", || {
                client.transfer(server, "10.7.0.1", 10_000);
                client.sh("ip route get 10.7.0.1").contains(" mtu 1")
            });
            // Without what they have learnt, the kernels send it in one piece.
            for host in [client, server] {
                host.sh("ip route flush cache");
            }
            client.sh("ping -c 1 -W 30 -M dont -s 1392 10.7.0.1");
            assert_has(client.sh("pqwg show wg0"), "path mtu: 1");
        }
    });
}

#[test]
fn a_restarted_server_is_found_without_waiting_for_wireguards_timer() {
    lab::run(&[], || {
        let tunnel = Tunnel::connected();
        let Tunnel { server, client, .. } = &tunnel;
        let restart = |how| {
            server.sh("pqwg up wg0");
            let start = Instant::now();
            eventually("the server answers", || {
                client.try_ping("10.7.0.1", 56, Duration::from_millis(100))
            });
            println!("after a {how}: answered in {:.2?}", start.elapsed());
        };
        let has_offer = |host: &Host| host.peer("wg0").rtt_ms.is_some();

        eventually("Offers have crossed", || has_offer(client) && has_offer(server));
        server.sh("pqwg down wg0");
        eventually("the Goodbye ends the session", || client.peer("wg0").session.is_none());
        restart("clean stop");
        assert_eq!(server.drops(DropReason::UnknownIndex), 0);

        eventually("Offers have crossed", || has_offer(client) && has_offer(server));
        // With nothing unanswered, the client's silence starts after the crash.
        client.ping("10.7.0.1");
        client.settle();
        server.kill_daemon("wg0");
        let mut wire = server.capture("client");
        restart("crash");
        // How many more follow the hello depends on how soon it is answered.
        let packets = wire.take();
        let datagrams = packets.iter().filter_map(|packet| Some(packet.udp()?.2));
        let before_hello = datagrams.take_while(|datagram| datagram[0] != 0x11);
        assert_eq!(before_hello.filter(|datagram| datagram.len() == 44).count(), 3, "probes");
    });
}

#[test]
fn the_cipher_follows_the_setting_of_either_end_without_losing_a_packet() {
    lab::run(&[], || {
        let tunnel = Tunnel::connected();
        let Tunnel { server, client, .. } = &tunnel;
        let cpu = client.read("/proc/cpuinfo");
        let best = if cpu.contains(" aes") { Cipher::Aes256Gcm } else { Cipher::ChaCha20Poly1305 };
        let expect = |cipher: Cipher| {
            let uses_it = |host: &Host| host.peer("wg0").cipher == Some(cipher);
            eventually(cipher, || uses_it(server) && uses_it(client));
            let mut wire = server.capture("client");
            client.transfer(server, "10.7.0.1", 100_000);
            let packets = wire.take();
            let last = packets.iter().rev().find_map(|packet| packet.udp()).unwrap().2;
            assert_eq!(last[0], if cipher == Cipher::Aes256Gcm { 0x14 } else { 4 });
            assert_has(client.sh("pqwg show wg0 --json"), format!("\"{cipher}\""));
        };
        let pinger = client.keep_pinging("10.7.0.1");
        expect(best);
        server.add_to_interface("Cipher = ChaCha20Poly1305");
        server.sh("pqwg reload wg0");
        expect(Cipher::ChaCha20Poly1305);
        server.sh("pqwg set wg0 cipher auto");
        expect(best);
        pinger.finish();
        assert_eq!(client.peer("wg0").handshakes, 1);
    });
}

#[test]
fn an_address_that_no_peer_owns_is_unreachable_at_once() {
    lab::run(&[], || {
        let tunnel = Tunnel::connected();
        for address in ["10.7.0.9:80", "[fd07::9]:80"] {
            let connect =
                || std::net::TcpStream::connect_timeout(&address.parse().unwrap(), PATIENCE);
            assert_eq!(
                tunnel.server.enter(connect).unwrap_err().kind(),
                ErrorKind::HostUnreachable
            );
        }
    });
}

#[test]
fn a_congestion_mark_on_a_datagram_reaches_the_packet_and_dscp_stays_inside() {
    lab::run(&["nft", "ping"], || {
        // On some kernels `ip6 ecn set` does nothing, so the whole word is written.
        for (ip, mark) in [("ip", "ip ecn set ce"), ("ip6", "@nh,0,32 set 0x60300000")] {
            let tunnel = Tunnel::default();
            if ip == "ip6" {
                tunnel.use_ipv6();
            }
            tunnel.up();
            let Tunnel { server, client, .. } = &tunnel;
            client.ping("10.7.0.1");
            eventually("the Offer is held", || client.peer("wg0").rtt_ms.is_some());
            // A router that marks only what may be marked, and a host that wants only marked pings.
            server.sh(format!(
                "nft -f - <<END
                 table inet path {{
                     chain congested {{
                         type filter hook prerouting priority -500
                         iifname client udp dport 51820 {ip} dscp != 0 drop
                         iifname client {ip} ecn ect0 {mark}
                         iifname wg0 ip ecn ce ip dscp ef accept
                         iifname wg0 drop
                     }}
                 }}\nEND"
            ));
            client.sh("ping -c 1 -W 30 -Q 0xba 10.7.0.1");
            client.assert_blocked(server, "10.7.0.1");
        }
    });
}
