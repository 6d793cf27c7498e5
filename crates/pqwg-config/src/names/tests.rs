use pqwg_proto::PublicKey;

use super::*;
use crate::words::join;

/// The names on a server `vpn` with these peers, which have 10.7.0.2 and on.
fn names(interface: &str, peers: &[&str]) -> Vec<String> {
    let mut text = format!("[Interface]\nAllowClassic = true\n{interface}\n");
    for (lines, number) in peers.iter().zip(2..) {
        let key = PublicKey::classic([number; 32]);
        let addresses = format!("fd07::{number}, 10.7.0.{number}, 192.168.{number}.0/24");
        text += &format!("[Peer]\nPublicKey = {key}\nAllowedIPs = {addresses}\n{lines}\n");
    }
    let hosts = Config::parse(text, "").unwrap().named_hosts("vpn").into_iter();
    let line = |host: NamedHost| {
        let short = host.short_name.unwrap_or("-".into());
        format!("{} {short} {}", host.name, join(&host.addresses, " "))
    };
    hosts.map(line).collect()
}

#[test]
fn a_named_peer_has_its_own_addresses_of_the_families_that_we_have() {
    let peers = ["Name = NAS", ""];
    assert_eq!(
        names("Address = fd07::1/64, 10.7.0.1/24\nDomain = Corp.Example.", &peers),
        ["vpn.corp.example vpn 10.7.0.1 fd07::1", "nas.corp.example nas 10.7.0.2 fd07::2"]
    );
    assert_eq!(names("Address = fd07::1/64\nDomain = a.b", &peers)[1], "nas.a.b nas fd07::2");
}

#[test]
fn only_a_server_has_names_unasked() {
    let server = format!("Address = 10.7.0.1/24\nNetworkKey = pqwg-network:{}=", "A".repeat(43));
    assert_eq!(names(&server, &["Name = nas"])[1], "nas.vpn.internal nas 10.7.0.2");
    assert_eq!(names(&format!("{server}\nDomain = off"), &["Name = nas"]), [""; 0]);
    assert_eq!(names("Address = 10.7.0.1/24", &["Name = nas"]), [""; 0]);
}

#[test]
fn any_name_gets_a_safe_label_and_the_first_keeps_the_plain_one() {
    let mut labeller = Labeller::default();
    for ((name, label), number) in [
        ("Büro 2", "buro-2"),
        ("buro-2", "ip-10-7-0-1-buro-2"),
        ("example.com", "example-com"),
        ("localhost", "ip-10-7-0-3-localhost"),
        ("ip6-loopback", "ip-10-7-0-4-ip6-loopback"),
        ("WPAD", "ip-10-7-0-5-wpad"),
        ("2130706433", "ip-10-7-0-6-2130706433"),
        ("0x7f000001", "ip-10-7-0-7-0x7f000001"),
        ("東京", "ip-10-7-0-8"),
        ("_gateway", "gateway"),
        ("xn--bcher-kva", "xn-bcher-kva"),
        ("-Ann's  Straße!", "anns-strasse"),
        ("Cafe\u{301}", "cafe"),
        (&"a".repeat(64), &"a".repeat(63)),
    ]
    .into_iter()
    .zip(0..)
    {
        assert_eq!(labeller.label(name, [10, 7, 0, number].into()).as_deref(), Some(label));
    }
}

#[test]
fn the_way_to_a_peer_is_never_shadowed() {
    let peers = [
        "Name = office\nEndpoint = Office:1",
        "Name = web\nFallback = wss://web.example.com/a",
        "Name = nas",
        "Name = proxy",
    ];
    assert_eq!(
        names("Address = 10.7.0.1/24\nDomain = example.com\nHttpProxy = http://proxy:1", &peers)
            [1..],
        [
            "office.example.com - 10.7.0.2",
            "nas.example.com nas 10.7.0.4",
            "proxy.example.com - 10.7.0.5"
        ]
    );
}

#[test]
fn a_domain_is_nothing_but_a_domain() {
    let long = format!("{0}.{0}.{0}", "a".repeat(63));
    for text in
        ["", "com", ".a", "a..b", "-a.b", "a b.c", "a.b\n", "ü.de", "10.7.0", "a.localhost", &long]
    {
        assert!(text.parse::<Domain>().is_err(), "{text}");
    }
    for (text, is_private) in
        [("a.internal", true), ("internal.com", false), ("a.xinternal", false)]
    {
        assert_eq!(text.parse::<Domain>().unwrap().consent().is_none(), is_private);
    }
}
