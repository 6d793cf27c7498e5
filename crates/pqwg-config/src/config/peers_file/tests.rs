use std::fs;
use std::net::IpAddr;

use pqwg_proto::{PrivateKey, PublicKey, Suite};

use super::*;
use crate::PeerStatus;
use crate::config::Options;
use crate::words::join;

const ADDRESS: &str = "Address = 10.7.0.2/24, fd07::2/64";
const BOB: &str = "Name = bob\nAllowedIPs = 10.7.0.3\nVia = hub";

fn key(seed: u8) -> PublicKey {
    PrivateKey::from_bytes([seed; 32]).public_key(Suite::default()).unwrap()
}

fn peer(seed: u8, lines: &str) -> String {
    format!("[Peer]\nPublicKey = {}\n{lines}\n", key(seed))
}

fn hub(prefixes: &str) -> String {
    peer(2, &format!("Name = hub\nAllowedIPs = {prefixes}"))
}

/// We have key 1, and `own` follows it.
fn load_with(own: &str, shared: &str, options: Options) -> Result<Config, Error> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mesh.peers"), shared).unwrap();
    let secret = PrivateKey::from_bytes([1; 32]).reveal();
    let own = format!("[Interface]\nPrivateKey = {}\nPeersFile = mesh.peers\n{own}", *secret);
    Config::parse_with(own, folder.path().join("wg0.conf"), options)
}

fn load(own: &str, shared: &str) -> Config {
    load_with(own, shared, Options::default()).unwrap()
}

/// Peer 3, on a member that has this section for it.
fn bob(section: &str, shared: &str) -> Option<PeerStatus> {
    let config = load(&format!("{ADDRESS}\n{}{}", hub("10.7.0.0/24"), peer(3, section)), shared);
    config.check().unwrap();
    let mut peers = config.to_status().peers;
    assert_eq!(peers[0].label(), "hub");
    peers.retain(|peer| peer.fingerprint == key(3).fingerprint());
    assert_eq!(peers.is_empty(), config.warnings.iter().any(|it| it.message.contains("left out")));
    peers.pop()
}

/// The name of the peer that gets packets for `address`, or `-`.
fn route(config: &Config, address: &str) -> String {
    let address: IpAddr = address.parse().unwrap();
    let peers = config.to_status().peers;
    let all = peers.iter().flat_map(|peer| peer.allowed_ips.iter().map(move |it| (it, peer)));
    let best = all.filter(|(it, _)| it.contains(&address)).max_by_key(|(it, _)| it.prefix_len());
    best.map_or("-".into(), |(_, peer)| peer.label())
}

#[test]
fn our_own_entry_and_a_clashing_name_are_left_out() {
    let shared = peer(1, "Name = us\nAllowedIPs = 192.168.1.0/24") + &peer(3, "Name = hub");
    let config = load(&hub("10.7.0.0/24"), &shared);
    let found: Vec<_> = config.peers.iter().map(|it| (it.name.as_deref(), it.is_shared)).collect();
    assert_eq!(found, [(Some("hub"), false), (None, true)]);
    assert!(config.warnings[0].to_string().contains("mesh.peers:5: this peer goes without"));
}

#[test]
fn a_section_in_both_files_is_one_peer_with_the_stricter_limits() {
    let own = "Endpoint = 192.0.2.3:1\nAllowedIPs = 10.7.0.3, 192.168.3.0/24\nExpires = 2031-01-01";
    let shared =
        format!("{BOB}\nEndpoint = 192.0.2.9:9\nAllowedIPs = fd07::3\nExpires = 2030-01-01");
    let found = bob(own, &peer(3, &shared)).unwrap();
    assert_eq!((found.label(), found.via.unwrap()), ("bob".into(), "hub".into()));
    assert_eq!(found.configured_endpoint.unwrap().to_string(), "192.0.2.3:1");
    assert_eq!(join(&found.allowed_ips, " "), "10.7.0.3/32 192.168.3.0/24 fd07::3/128");
    assert_eq!(found.expires.unwrap().to_string(), "2030-01-01");

    for (one, other, expected) in [
        ("any", "10.7.0.2:22/tcp", "10.7.0.2/32:22/tcp"),
        ("routes", "10.0.0.0/8:1-99/tcp", "10.7.0.0/24:1-99/tcp"),
        ("10.7.0.2:20-30/udp, 10.7.0.2/icmp", "10.7.0.0/24:25-99/udp", "10.7.0.2/32:25-30/udp"),
        ("10.7.0.2:22/tcp", "10.7.0.2:23/tcp, 10.7.0.9, 10.7.0.2:22/udp", "none"),
        ("none", "10.7.0.2", "none"),
    ] {
        for (own, shared) in [(one, other), (other, one)] {
            let shared = peer(3, &format!("{BOB}\nMayReach = {shared}"));
            let found = bob(&format!("MayReach = {own}"), &shared).unwrap();
            assert_eq!(join(found.may_reach, " "), expected);
        }
    }
}

#[test]
fn a_member_goes_with_its_entry_whatever_the_config_says_of_it() {
    let carol = peer(4, "AllowedIPs = 10.7.0.4\nVia = hub");
    for section in [
        "Endpoint = 192.0.2.3:1",
        "AllowedIPs = 10.7.0.3\nEndpoint = 192.0.2.3:1",
        "AllowedIPs = 192.168.3.0/24\nVia = hub",
        BOB,
    ] {
        assert!(bob(section, &peer(3, BOB)).is_some());
        // The last is bob with a new key.
        for shared in [&*carol, "# nobody\n", &peer(5, BOB)] {
            assert_eq!(bob(section, shared), None, "{section}");
        }
    }
    assert!(bob("AllowedIPs = 192.168.3.0/24", &carol).is_some());
    assert!(bob("AllowedIPs = 10.7.0.3", &peer(4, "AllowedIPs = 10.7.0.4")).is_some());
}

#[test]
fn it_takes_neither_a_configured_peer_s_addresses_nor_name_servers_nor_the_full_tunnel() {
    let (full, split) = ("0.0.0.0/0, ::/0", "10.7.0.0/24, fd07::/64, 192.168.10.0/24");
    for (hubs, bobs, kept, given) in [
        (full, "10.7.0.1, 0.0.0.0/1, 128.0.0.0/1, 10.7.0.3", "10.7.0.1 8.8.8.8", "10.7.0.3"),
        (full, "fd07::1, ::/1, 2000::/3, fd07::3", "fd07::1 2001:db8::1", "fd07::3"),
        (full, "8.8.8.0/24, 192.168.5.0/24", "8.8.8.8 192.168.5.53", "192.168.5.52 192.168.5.255"),
        ("0.0.0.0/1, 128.0.0.0/1", "0.0.0.0/2, 10.0.0.0/8", "8.8.8.8 10.7.0.1", "10.7.0.3"),
        (split, "192.168.10.0/25, 192.168.10.0/24", "192.168.10.1", ""),
        (split, "10.7.0.0/25, 10.0.0.0/8", "10.7.0.1 10.7.0.200", "10.7.0.3 10.9.0.1"),
        (split, "192.168.0.0/16", "192.168.10.1", "192.168.5.52 192.168.11.1"),
        ("10.7.0.0/24, 10.7.0.9", "10.7.0.1, 10.7.0.9", "10.7.0.9", "10.7.0.1"),
    ] {
        let own = format!("{ADDRESS}\nDNS = 192.168.5.53\n{}", hub(hubs));
        let config = load(&own, &peer(3, &format!("Name = bob\nAllowedIPs = {bobs}")));
        for (addresses, name) in [(kept, "hub"), (given, "bob")] {
            for address in addresses.split_whitespace() {
                assert_eq!(route(&config, address), name, "{address} with {bobs}");
            }
        }
        assert_ne!(route(&config, "192.168.5.53"), "bob");
        assert!(config.warnings[0].message.contains("cannot take"), "{bobs}");
    }

    let greedy = peer(3, "Name = bob\nAllowedIPs = 0.0.0.0/1, 10.7.0.1, 10.7.0.3, 203.0.113.0/24");
    let routes = |own: &str| {
        let config = load(own, &greedy);
        ["8.8.8.8", "10.7.0.1", "10.7.0.3", "203.0.113.1"].map(|it| route(&config, it)).join(" ")
    };
    for address in [ADDRESS, "Address = 10.7.0.2/32", ""] {
        assert_eq!(routes(&format!("{address}\n{}", hub(split))), "- hub bob bob");
    }
    // The config itself may give anything, and one without peers leaves all to the file.
    assert_eq!(routes(&(hub(split) + &peer(3, "AllowedIPs = 0.0.0.0/1"))), "bob hub bob bob");
    assert_eq!(routes("DNS = 10.7.0.1"), "bob bob bob bob");
}

#[test]
fn it_can_name_no_command_file_secret_or_setting_of_the_interface() {
    let psk = "PresharedKey = AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI=";
    for (shared, expected) in [
        (peer(3, psk), "mesh.peers:3: PresharedKey: a PeersFile"),
        (peer(3, "PresharedKeyFile = /a"), "mesh.peers:3: PresharedKeyFile: a PeersFile"),
        (peer(3, "PresharedKeyCommand = id"), "mesh.peers:3: PresharedKeyCommand: a PeersFile"),
        (peer(3, "ExportKeyFile = /a"), "mesh.peers:3: ExportKeyFile: a PeersFile"),
        (peer(3, "ExportKeyCommand = id"), "mesh.peers:3: ExportKeyCommand: a PeersFile"),
        (peer(3, "PublicKeyFile = /a"), "mesh.peers:3: PublicKeyFile: a PeersFile"),
        (peer(3, "[Interface]\nMTU = 1300"), "mesh.peers:3: a PeersFile"),
        (peer(3, "PeersFile = mesh.peers"), "belongs under [Interface]"),
        (format!("[Peer]\n{}", psk.replace("Preshared", "Public")), "classical"),
        (String::new(), "mesh.peers: there is no"),
    ] {
        let message = load_with("", &shared, Options::default()).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let sealed = load_with("", &peer(3, ""), Options::default().refuse_key_files()).unwrap_err();
    assert!(matches!(sealed.cause, Cause::KeyFilesRefused));
}
