//! `init`, `peer` and `migrate`, with no interface running.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use pqwg_config::config::{Config, Options};
use pqwg_proto::{IpNet, Protocol, PublicKey};

use crate::{Sandbox, assert_has, success};

const WG0: &str = "\
# Office
[Interface]
PrivateKey = dwdtCnMYpX08FsFyUbJmRd9ML4frwJkqsXf7pR25LCo=
Address = 10.0.0.1/24
ListenPort = 4500

### Client alice
[Peer]
PublicKey = AwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwM= # since March
PresharedKey = BAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQ=
AllowedIPs = 10.0.0.9/32, 192.168.9.0/24

[Peer]
# PrivateKey = BgYGBgYGBgYGBgYGBgYGBgYGBgYGBgYGBgYGBgYGBgY=
PublicKey = BQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQU=
AllowedIPs = 10.0.0.3/32
";

pub fn server(options: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.ok(format!("init vpn --endpoint vpn.example.com {options}").trim());
    sandbox
}

pub fn listed(prefixes: &[IpNet]) -> String {
    prefixes.iter().map(IpNet::to_string).collect::<Vec<_>>().join(" ")
}

fn public_key(config: &Config, protocol: Protocol) -> PublicKey {
    match protocol {
        Protocol::PostQuantum(suite) => {
            config.interface.private_key.as_ref().unwrap().public_key(suite)
        }
        Protocol::Classic => config.interface.classic_private_key.as_ref().unwrap().public_key(),
    }
    .unwrap()
}

#[track_caller]
pub fn assert_linked(server: &Config, peer: usize, client: &Config) {
    let (here, there) = (&server.peers[peer], &client.peers[0]);
    let protocol = here.public_key.protocol();
    assert_eq!(here.public_key, public_key(client, protocol));
    assert_eq!(there.public_key, public_key(server, protocol));
    assert_eq!(here.psk, there.psk);
    assert!(client.interface.addresses.iter().all(|address| here.allowed_ips.contains(address)));
}

#[test]
fn a_new_client_and_its_server_agree() {
    let sandbox = server("--address 10.7.0.1/24,fd07::1/64 --port 443");
    sandbox.ok("peer add vpn laptop --full-tunnel --dns 10.7.0.1,corp.example -o laptop.conf");
    let (server, client) = (sandbox.config("vpn.conf"), sandbox.config("laptop.conf"));
    assert_linked(&server, 0, &client);
    assert!(server.peers[0].psk.is_some());
    assert_eq!(listed(&client.interface.addresses), "10.7.0.2/32 fd07::2/128");
    assert_eq!(listed(&client.peers[0].allowed_ips), "0.0.0.0/0 ::/0");
    assert_eq!(client.interface.dns_search, ["corp.example"]);
    assert_eq!(client.peers[0].endpoint.as_ref().unwrap().to_string(), "vpn.example.com:443");
    for file in ["vpn.conf", "laptop.conf"] {
        assert_eq!(fs::metadata(sandbox.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_site_gets_routes_both_ways_and_a_keepalive() {
    let sandbox = server("");
    let site = sandbox.ok("peer add vpn shop --subnets 192.168.2.0/24 --routes 192.168.1.0/24");
    let site = &Config::parse(site, "").unwrap().peers[0];
    assert_eq!(listed(&site.allowed_ips), "10.7.0.0/24 192.168.1.0/24");
    assert_eq!(site.persistent_keepalive, Some(25));
    assert_eq!(
        listed(&sandbox.config("vpn.conf").peers[0].allowed_ips),
        "10.7.0.2/32 192.168.2.0/24"
    );
}

#[test]
fn with_the_client_s_own_key_no_secret_travels() {
    let sandbox = server("");
    sandbox.write("vpn.key", sandbox.ok("genkey"));
    sandbox.write(
        "own.pub",
        success(sandbox.feed("pubkey --suite mlkem768", sandbox.read("vpn.key"))),
    );
    let client = sandbox.ok("peer add vpn laptop --public-key own.pub");
    assert!(!client.contains("pqwg-secret") && !client.contains("Preshared"), "{client}");
    sandbox.write("laptop.conf", client);
    assert_linked(&sandbox.config("vpn.conf"), 0, &sandbox.config("laptop.conf"));
}

#[cfg(feature = "mceliece")]
#[test]
fn mceliece_keys_live_in_files_that_go_with_their_peer() {
    let sandbox = server("");
    fs::create_dir(sandbox.path("out")).unwrap();
    sandbox.ok("peer add vpn ../big --suite mceliece-dagger -o out/big.conf");
    assert_linked(&sandbox.config("vpn.conf"), 0, &sandbox.config("out/big.conf"));
    assert!(sandbox.read("vpn.conf").len() + sandbox.read("out/big.conf").len() < 1000);
    assert_eq!(fs::read_dir(sandbox.path("vpn.keys")).unwrap().count(), 1);
    sandbox.ok("peer remove vpn ../big");
    assert!(!sandbox.path("vpn.keys").exists());
}

#[test]
fn edits_keep_comments_line_endings_and_symlinks() {
    let sandbox = server("");
    let original = format!("\u{feff}{}# the end\n", sandbox.read("vpn.conf")).replace('\n', "\r\n");
    sandbox.write("real", &original);
    fs::remove_file(sandbox.path("vpn.conf")).unwrap();
    symlink("real", sandbox.path("vpn.conf")).unwrap();

    sandbox.ok("peer add vpn a");
    sandbox.ok("peer add vpn b");
    let edited = sandbox.read("real");
    assert!(edited.starts_with(&original) && edited.len() > original.len());
    assert_eq!(edited.matches('\n').count(), edited.matches("\r\n").count());

    sandbox.ok("peer remove vpn a");
    assert_has(&sandbox.ok("peer add vpn c"), "Address = 10.7.0.4/32");
    let fingerprint = sandbox.config("vpn.conf").peers[0].public_key.fingerprint();
    sandbox.ok(&format!("peer remove vpn {fingerprint}"));
    sandbox.ok("peer remove vpn c");
    assert_eq!(sandbox.read("real"), original);
}

#[test]
fn edits_at_once_lose_nothing() {
    let sandbox = server("");
    let start = |number| {
        let mut command = sandbox.command(&format!("peer add vpn client{number}"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for child in (0..12).map(start).collect::<Vec<_>>() {
        success(child.wait_with_output().unwrap());
    }
    let peers = sandbox.config("vpn.conf").peers;
    assert_eq!(peers.iter().map(|peer| peer.allowed_ips[0]).collect::<HashSet<_>>().len(), 12);
}

#[test]
fn clients_follow_a_changed_listen_port_unless_the_endpoint_had_its_own() {
    for (typed, expected) in [
        ("vpn.example.com", "vpn.example.com:4444"),
        ("2001:db8::1", "[2001:db8::1]:4444"),
        ("vpn.example.com:51820", "vpn.example.com:51820"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.ok(&format!("init vpn --endpoint {typed}"));
        sandbox.write("vpn.conf", sandbox.read("vpn.conf").replace("= 51820", "= 4444"));
        assert_has(&sandbox.ok("peer add vpn laptop"), &format!("Endpoint = {expected}\n"));
    }
}

#[test]
fn what_would_fail_later_is_mentioned_at_once() {
    let sandbox = server("");
    let said = |words: &str| String::from_utf8(sandbox.feed(words, "").stderr).unwrap();
    assert_has(&said("peer add vpn a -o my-old-work-laptop.conf"), "Rename it");
    assert!(!said("peer add vpn b -o laptop.conf").contains("Rename it"));
    sandbox.write("wg0.conf", WG0.replace("[Interface]", "[Interface]\nSaveConfig = true"));
    assert_has(&said("migrate wg0.conf"), "wg-quick save");
}

#[test]
fn a_refused_change_leaves_every_file_as_it_was() {
    let sandbox = server("--address 10.7.0.1/30");
    sandbox.ok("peer add vpn taken -o taken.conf");
    let before = (sandbox.read("vpn.conf"), sandbox.read("taken.conf"));
    let fingerprint = sandbox.config("vpn.conf").peers[0].public_key.fingerprint();
    for (words, cause) in [
        ("init vpn", "already exists"),
        ("init vpn --address 10.7.0.1/24 --ensure", "lacks `Address = 10.7.0.1/24`"),
        ("init ../etc/x", "INTERFACE.conf"),
        ("init other --address 10.0.0.0/24", "edge of a subnet"),
        ("peer add vpn taken", "already a peer named taken"),
        ("peer add vpn new", "no address is free in 10.7.0.0/30"),
        ("peer add vpn new --address 10.7.0.2", "already belongs"),
        ("peer add vpn new --address 10.9.0.1 -o taken.conf", "already exists"),
        ("peer add vpn new --address 10.9.0.1 --endpoint a\nb;", "--endpoint"),
        ("peer add vpn new --address 10.9.0.1 -o typo/new.conf", "there is no folder typo"),
        ("init typo/new.conf", "there is no folder"),
        ("peer add vpn new --address 10.7.0.3", "edge of the server's subnet"),
        ("peer add vpn new --address 224.0.0.1", "that a host can have"),
        ("peer add vpn a\u{2060}b", "invisible"),
        ("peer add vpn new --classic", "AllowClassic = true"),
        (&format!("peer add vpn new --public-key {fingerprint}"), "fingerprint"),
        ("peer add vpn a\nPostUp=id", "name"),
        ("peer add vpn a#b", "name"),
        ("peer remove vpn nobody", "no peer"),
        ("peer add absent new", "absent.conf"),
    ] {
        assert_has(&sandbox.fails(words), cause);
    }
    assert_eq!((sandbox.read("vpn.conf"), sandbox.read("taken.conf")), before);
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn a_client_whose_config_cannot_be_written_is_not_added() {
    let sandbox = server("");
    let full = fs::File::create("/dev/full").unwrap();
    crate::failure(sandbox.command("peer add vpn laptop").stdout(full).output().unwrap());
    assert_eq!(sandbox.config("vpn.conf").peers, []);
}

#[test]
fn a_phone_gets_a_config_with_only_stock_keys() {
    let sandbox = server("--allow-classic");
    let code = sandbox.ok("peer add vpn phone --classic --qr -o phone.conf");
    assert_has(&code, "█▀▀▀▀▀█");
    let text = sandbox.read("phone.conf");
    let keys: Vec<_> = text.lines().filter_map(|line| Some(line.split_once(" = ")?.0)).collect();
    assert_eq!(
        keys,
        ["PrivateKey", "Address", "PublicKey", "PresharedKey", "Endpoint", "AllowedIPs"]
    );
    let phone = Config::parse_with(text, "", Options::default().allow_classic(true)).unwrap();
    assert_linked(&sandbox.config("vpn.conf"), 0, &phone);
}

#[test]
fn migration_only_adds_lines_and_only_once() {
    let sandbox = Sandbox::new();
    sandbox.write("old.conf", WG0.trim_end());
    sandbox.write("wg0.conf", sandbox.ok("migrate old.conf"));
    let text = sandbox.read("wg0.conf");
    let is_added = |line: &&str| {
        ["Name", "AllowClassic", "PrivateKey = pqwg"].iter().any(|it| line.starts_with(it))
    };
    assert!(text.lines().filter(|line| !is_added(line)).eq(WG0.lines()), "{text}");
    let config = sandbox.config("wg0.conf");
    assert!(config.interface.private_key.is_some());
    assert!(config.peers.iter().map(|peer| peer.name.as_deref().unwrap()).eq(["alice", "peer1"]));
    assert_eq!(sandbox.ok("migrate wg0.conf"), text);
}

#[test]
fn migration_numbers_only_the_peers_that_have_no_name() {
    let sandbox = Sandbox::new();
    let captions = ["Name: Ann Lee", "", "Client bob", "Client bob", "Client: cy (7)", ""];
    let peers = (1..).zip(captions).map(|(byte, caption)| {
        format!("\n# {caption}\n[Peer]\nPublicKey = {}\n", PublicKey::classic([byte; 32]))
    });
    sandbox.write(
        "old.conf",
        format!("[Interface]\nAllowClassic = false\n{}", String::from_iter(peers)),
    );
    sandbox.write("wg0.conf", sandbox.ok("migrate old.conf"));
    let names = sandbox.config("wg0.conf").peers.into_iter().map(|peer| peer.name.unwrap());
    assert_eq!(Vec::from_iter(names), ["Ann Lee", "peer1", "bob", "bob-2", "cy", "peer2"]);
}

#[test]
fn check_refuses_a_user_that_the_host_lacks() {
    let sandbox = server("--port 1");
    let text = sandbox.read("vpn.conf");
    sandbox.write("vpn.conf", format!("{text}User = root\n"));
    sandbox.ok("check vpn");
    sandbox.write("vpn.conf", format!("{text}User = no-such-user\n"));
    assert_has(&sandbox.fails("check vpn"), "there is no user \"no-such-user\"");
}

#[test]
fn an_exchange_takes_a_file_of_any_name() {
    let sandbox = server("--port 1");
    sandbox.ok("peer add vpn ann --endpoint a.example");
    for name in ["keys.cfg", "./keys-for-the-branch-office.conf"] {
        sandbox.write(name, sandbox.read("vpn.conf"));
        assert_has(&sandbox.fails(&format!("exchange {name}")), "no peer has an ExportKeyFile");
    }
}

#[test]
fn an_upgraded_peer_keeps_its_addresses_and_comments() {
    let sandbox = Sandbox::new();
    sandbox.write("old.conf", WG0);
    sandbox.write("wg0.conf", sandbox.ok("migrate old.conf"));
    let before = sandbox.config("wg0.conf");
    assert_has(&sandbox.fails("peer add wg0 alice"), "--endpoint");
    sandbox.ok("peer add wg0 alice --endpoint 2001:db8::1 -o alice.conf");

    let (mut server, client) = (sandbox.config("wg0.conf"), sandbox.config("alice.conf"));
    let (alice, old) = (&mut server.peers[0], &before.peers[0]);
    assert_eq!((&alice.public_key, &alice.psk), (&old.public_key, &old.psk));
    let next = alice.successor().unwrap();
    (alice.public_key, alice.psk) = (next.public_key, next.psk);
    assert_linked(&server, 0, &client);
    assert!(server.peers[0].public_key.protocol().is_post_quantum());
    assert_ne!(server.peers[0].psk, before.peers[0].psk);
    assert_eq!(server.peers[0].allowed_ips, before.peers[0].allowed_ips);
    assert_eq!(server.peers[1].public_key, before.peers[1].public_key);
    assert_eq!(listed(&client.interface.addresses), "10.0.0.9/32");
    assert_has(&sandbox.read("alice.conf"), "Endpoint = [2001:db8::1]:4500");
    assert_eq!(client.peers[0].persistent_keepalive, Some(25));
    assert_has(&sandbox.read("wg0.conf"), "# since March");
    assert_has(&sandbox.fails("peer add wg0 alice --classic"), "already a peer");
}

#[test]
fn a_lock_on_the_folder_holds_up_no_removal() {
    let sandbox = Sandbox::new();
    sandbox.ok("init vpn --endpoint vpn.example.com");
    sandbox.ok("peer add vpn laptop");
    let folder = fs::File::open(sandbox.path("")).unwrap();
    folder.lock().unwrap();
    sandbox.ok("peer remove vpn laptop");
    assert!(sandbox.config("vpn.conf").peers.is_empty());
}

#[test]
fn init_gives_its_websocket_to_pqwg_clients_and_refuses_one_that_none_could_reach() {
    let sandbox = server("--websocket [::]:8080 --allow-classic");
    assert_has(&sandbox.ok("peer add vpn a"), "Fallback = ws://vpn.example.com:8080/\n");
    assert!(!sandbox.ok("peer add vpn b --classic").contains("Fallback"));
    assert!(!server("").ok("peer add vpn a").contains("Fallback"));
    for (options, hint) in [
        ("--endpoint a.example --websocket 127.0.0.1:80", "give --websocket-url"),
        ("--endpoint a.example --websocket 0.0.0.0:0", "not 0"),
        ("--websocket 0.0.0.0:80", "needs --endpoint"),
    ] {
        assert_has(&sandbox.fails(&format!("init other {options}")), hint);
    }
}
