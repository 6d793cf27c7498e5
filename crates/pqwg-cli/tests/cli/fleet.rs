//! `peer list`, `set`, `reissue` and `roster`, and the options for scripts, with no interface running.

use pqwg_config::config::Config;
use serde_json::{Value, json};

use crate::files::{assert_linked, listed, server};
use crate::{Sandbox, assert_has, success};

impl Sandbox {
    /// Makes the server `vpn` one whose members need a roster.
    pub fn without_network_key(self) -> Self {
        self.write("vpn.conf", self.read("vpn.conf").replace("NetworkKey", "# NetworkKey"));
        self
    }

    /// What a command that must succeed says on standard error.
    #[track_caller]
    pub fn says(&self, words: &str) -> String {
        let output = self.feed(words, "");
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        success(output);
        said
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        self.ok(words).parse().unwrap()
    }
}

#[test]
fn ensure_changes_only_what_is_asked_and_never_a_key() {
    let sandbox = server("--allow-classic");
    let add = "peer add vpn a --ensure -o a.conf";
    assert_eq!(
        sandbox.ok(&format!("{add} --expires 2099-01-31 --dns 10.7.0.1 --may-reach any")),
        "changed\n"
    );
    let files = || (sandbox.read("vpn.conf"), sandbox.read("a.conf"));
    let before = files();
    for words in [
        add,
        &format!("{add} --expires 2099-01-31 --dns 10.7.0.1 --address 10.7.0.2 --may-reach any"),
        "init vpn --ensure --endpoint vpn.example.com --allow-classic --port 51820",
        "peer remove vpn nobody --ensure",
    ] {
        assert_eq!((&*sandbox.ok(words), &*sandbox.says(words)), ("unchanged\n", ""), "{words}");
    }
    for (words, cause) in [
        (&*format!("{add} --suite mlkem768"), "other keys"),
        (&format!("{add} --classic"), "other keys"),
        (&format!("{add} --expires="), "--expires"),
        (&format!("{add} --expires 01/02/2027"), "--expires: expected a date"),
        ("init vpn --ensure --port 443", "lacks `ListenPort = 443`"),
        ("init vpn --ensure --endpoint other.example", "other.example"),
    ] {
        assert_has(&sandbox.fails(words), cause);
    }
    assert_eq!(files(), before);
    assert_eq!(sandbox.ok(&format!("{add} --expires never")), "changed\n");
    assert_eq!(files(), (before.0.replace("Expires = 2099-01-31\n", ""), before.1));
}

#[test]
fn set_rewrites_only_its_own_lines() {
    let sandbox = server("");
    sandbox.ok("peer add vpn a --subnets 192.168.2.0/24");
    sandbox.ok("peer add vpn b");
    let before =
        sandbox.read("vpn.conf").replace("Name = a\n", "name=a\n# Ann\n").replace('\n', "\r\n");
    sandbox.write("vpn.conf", &before);
    assert_eq!(sandbox.ok("peer set vpn a --name a --subnets 192.168.2.0/24"), "unchanged\n");
    for (words, cause) in [
        ("--name b", "same name"),
        ("--address 10.7.0.3", "already belongs to b"),
        ("RekeyAfter=5", "RekeyAfter: expected seconds"),
        ("RekeyAfer=60", "did you mean RekeyAfter"),
        ("Name=x\nPostUp=id", "one line"),
        ("--keepalive 70000", "--keepalive: expected off"),
        ("--endpoint a.example", "--endpoint: expected host:port"),
        ("Name=x#y", "without `#`"),
        ("PostUp=id", "belongs under [Interface]"),
        ("--name c Name=d", "given twice"),
        ("--unset PublicKey", "can do without"),
    ] {
        assert_has(&sandbox.fails(&format!("peer set vpn a {words}")), cause);
    }
    assert_eq!(sandbox.read("vpn.conf"), before);

    sandbox.ok("peer set vpn a --address 10.7.0.9 --may-reach 10.7.0.1:443/tcp");
    let after =
        before.replace("10.7.0.2", "10.7.0.9").replacen("= routes", "= 10.7.0.1:443/tcp", 1);
    assert_eq!(sandbox.read("vpn.conf"), after);
    assert_eq!(sandbox.json("peer add vpn c --json")["addresses"], json!(["10.7.0.4"]));
}

#[test]
fn reissue_keeps_all_but_the_keys() {
    let sandbox = server("");
    let options = "--full-tunnel --dns 9.9.9.9 --keepalive 9 --expires 2099-01-31 --suite mlkem768";
    sandbox.ok(&format!("peer add vpn a {options} -o old.conf"));
    sandbox.ok("peer add vpn b");
    let before = sandbox.read("vpn.conf");
    let anew = sandbox.ok("peer reissue vpn a --keep-key");
    assert!(anew.lines().skip(2).eq(sandbox.read("old.conf").lines().skip(2)), "{anew}");
    assert_eq!(sandbox.read("vpn.conf"), before);

    sandbox.ok("peer reissue vpn a -o new.conf");
    assert_linked(&sandbox.config("vpn.conf"), 0, &sandbox.config("new.conf"));
    let changed = |old: &str, new: &str| {
        assert_eq!(old.lines().count(), new.lines().count());
        let pairs = old.lines().zip(new.lines()).filter(|(old, new)| old != new);
        pairs.map(|(old, _)| old.split(' ').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(changed(&before, &sandbox.read("vpn.conf")), ["PublicKey", "PresharedKey"]);
    assert_eq!(
        changed(&sandbox.read("old.conf"), &sandbox.read("new.conf")),
        ["PrivateKey", "PresharedKey"]
    );
    assert_has(&sandbox.fails("peer reissue vpn a --classic"), "post-quantum");
    assert_has(&sandbox.fails("peer reissue vpn a --keep-key --psk"), "cannot be used with");
}

#[test]
fn list_and_check_tell_of_limits_and_json_holds_a_secret_only_as_the_config() {
    let sandbox = server("");
    let added = sandbox.json("peer add vpn gone --expires 2001-01-31 --json");
    let client = Config::parse(added["config"].as_str().unwrap(), "").unwrap();
    assert_linked(&sandbox.config("vpn.conf"), 0, &client);
    let added =
        sandbox.ok("peer add vpn guest --may-reach none --expires 2099-01-31 --json -o g.conf");
    assert!(
        added.contains(r#""config_file": "g.conf""#) && !added.contains("pqwg-secret"),
        "{added}"
    );

    let table = sandbox.ok("peer list vpn");
    assert_has(&table, "gone   10.7.0.2/32  mlkem768-x25519  10.7.0.0/24  2001-01-31 (expired ");
    assert_has(&table, "guest  10.7.0.3/32  mlkem768-x25519  none         2099-01-31\n");
    let peers = sandbox.json("peer list vpn --json");
    assert_eq!([&peers[0]["expired"], &peers[1]["expired"]], [true, false]);
    let warnings = sandbox.says("check vpn");
    assert!(warnings.contains("peer gone expired") && !warnings.contains("guest"), "{warnings}");
    assert_eq!(sandbox.json("peer remove vpn gone --json")["changed"], true);
}

#[test]
fn a_network_that_overlaps_another_peer_s_is_named() {
    let sandbox = server("");
    assert!(!sandbox.says("peer add vpn shop --subnets 192.168.2.0/24").contains("warning"));
    for (words, warning) in [
        ("add vpn a --subnets 192.168.2.128/25", "is part of 192.168.2.0/24, so shop loses"),
        ("add vpn b --address 192.168.2.9", "is part of 192.168.2.0/24, so shop loses"),
        ("set vpn a --subnets 192.168.0.0/16", "includes 192.168.2.0/24, which stays with shop"),
    ] {
        assert_has(&sandbox.says(&format!("peer {words}")), warning);
    }
}

#[test]
fn one_roster_serves_every_member_of_a_mesh() {
    let sandbox = server("").without_network_key();
    sandbox.ok("peer add vpn a --mesh --suite mlkem768 -o a.conf");
    sandbox.write(
        "vpn.conf",
        sandbox.read("vpn.conf").replace("ListenPort", "Table = off\nListenPort"),
    );
    sandbox.ok(
        "peer add vpn b --mesh --subnets 192.168.2.0/24,0.0.0.0/0 --expires 2099-01-31 -o b.conf",
    );
    sandbox.ok("peer add vpn outsider");
    assert_has(&sandbox.fails("peer add vpn c --mesh --suite mlkem768-x25519"), "one suite");
    assert_has(&sandbox.fails("peer add vpn vpn --mesh"), "know the hub as vpn");
    assert_has(&sandbox.fails("check a.conf"), "vpn.peers: PeersFile: cannot read");
    sandbox.write("vpn.peers", sandbox.ok("peer roster vpn"));

    let (hub, a, b) =
        (sandbox.config("vpn.conf"), sandbox.config("a.conf"), sandbox.config("b.conf"));
    assert_eq!(Vec::from_iter(hub.peers.iter().map(|it| it.relay)), [Some(true), Some(true), None]);
    for (member, other) in [(&a, &hub.peers[1]), (&b, &hub.peers[0])] {
        let [to_hub, to_other] = &member.peers[..] else { panic!("{:?}", member.peers) };
        assert_eq!((&to_other.public_key, to_other.expires), (&other.public_key, other.expires));
        assert_eq!((&to_other.via, to_hub.persistent_keepalive), (&to_hub.name, Some(25)));
    }
    assert_eq!(listed(&a.peers[1].allowed_ips), "10.7.0.3/32 192.168.2.0/24");

    // A hub that reads its own roster must not let a removed member back in.
    sandbox.write(
        "vpn.conf",
        sandbox.read("vpn.conf").replace("ListenPort", "PeersFile = vpn.peers\nListenPort"),
    );
    assert_has(&sandbox.fails("peer remove vpn a"), "would let it in");
}

#[test]
fn pubkey_and_strip_read_a_config_however_its_name_is_spelled() {
    let sandbox = server("--allow-classic");
    let phone = sandbox.ok("peer add vpn phone --classic");
    let laptop = sandbox.ok("peer add vpn laptop");
    assert_has(&phone, &format!("PublicKey = {}", sandbox.ok("pubkey --config vpn --classic")));
    sandbox.write("VPN.CONF", sandbox.read("vpn.conf"));
    assert_has(&laptop, &format!("PublicKey = {}", sandbox.ok("pubkey --config VPN.CONF")));

    let stripped = Config::parse(sandbox.ok("strip vpn"), "").unwrap();
    assert_eq!(stripped.interface.addresses, []);
    assert_eq!(stripped.to_status(), sandbox.config("vpn.conf").to_status());
}

#[test]
fn a_device_with_other_peers_keeps_its_classical_key_for_them() {
    let sandbox = server("");
    sandbox.ok("peer add vpn laptop --dns 10.7.0.1 -o new.conf");
    let key = |byte| pqwg_proto::PublicKey::classic([byte; 32]);
    let old = format!(
        "[Interface]\nPrivateKey = {}\nAddress = 10.7.0.2/24\n[Peer]\nPublicKey = {}\n\
         [Peer]\nPublicKey = {}\nEndpoint = vpn.example.com:51820\nAllowedIPs = 0.0.0.0/0\n",
        key(1),
        key(2),
        key(3)
    );
    sandbox.write("old.conf", &old);
    sandbox.write("wg0.conf", sandbox.ok("migrate old.conf --keys new.conf"));
    let (device, new) = (sandbox.config("wg0.conf"), sandbox.config("new.conf"));
    assert!(device.interface.classic_private_key.is_some() && device.peers[0].public_key == key(2));
    assert_eq!(
        (&device.interface.private_key, &device.interface.dns),
        (&new.interface.private_key, &new.interface.dns)
    );
    assert_eq!(
        (&device.peers[1].public_key, &device.peers[1].psk),
        (&new.peers[0].public_key, &new.peers[0].psk)
    );
    assert_eq!(listed(&device.peers[1].allowed_ips), "0.0.0.0/0");

    sandbox.write("old.conf", old.replace("vpn.example.com", "192.0.2.1"));
    assert_has(&sandbox.fails("migrate old.conf --keys new.conf"), "Put `Name = vpn`");
    assert_has(&sandbox.fails("migrate new.conf --keys old.conf"), "not a config from");
}

#[test]
fn ensure_does_not_upgrade_a_classical_peer() {
    let sandbox = server("--allow-classic");
    sandbox.ok("peer add vpn phone --classic");
    let before = sandbox.read("vpn.conf");
    assert_has(&sandbox.fails("peer add vpn phone --ensure"), "phone is a classical peer");
    assert_eq!(sandbox.ok("peer add vpn phone --ensure --classic"), "unchanged\n");
    assert_eq!(sandbox.read("vpn.conf"), before);
}

#[test]
fn finishing_a_rotation_deletes_the_old_key_file_or_says_where_the_key_remains() {
    for (other, is_link, warning) in [
        ("# key\nPrivateKeyFile = another.key", false, None),
        ("PrivateKeyFile = ./key", false, Some("other.conf names")),
        ("PostUp = wg set %i private-key key", false, Some("other.conf names")),
        ("PrivatKeyFile = key", false, Some("other.conf names")),
        ("", true, Some("real; only the link is deleted")),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write(if is_link { "real" } else { "key" }, sandbox.ok("genkey"));
        if is_link {
            std::os::unix::fs::symlink("real", sandbox.path("key")).unwrap();
        }
        sandbox.write("vpn.conf", "[Interface]\nPrivateKeyFile = key\n");
        sandbox.write("other.conf", format!("[Interface]\n{other}\n"));
        let new = sandbox.ok("rotate vpn");
        let said = sandbox.says("rotate vpn --finish");
        assert_eq!(sandbox.ok("pubkey --config vpn"), new);
        assert_eq!(sandbox.path("key").exists(), warning.is_some() && !is_link, "{other}");
        assert_eq!(said.contains("is still in"), warning.is_some(), "{said}");
        assert_has(&said, warning.unwrap_or("no longer has its previous key"));
    }
}

#[test]
fn a_client_gets_the_addresses_that_were_given_and_none_of_a_host_behind_it() {
    for (options, addresses, is_site) in [
        ("--address 10.7.0.5,fd99::5", "10.7.0.5/32, fd99::5/128", false),
        ("--address 10.9.0.5 --subnets 192.168.1.7/32", "10.9.0.5/32", true),
        ("--subnets 10.7.0.99/32", "10.7.0.2/32", true),
    ] {
        let sandbox = Sandbox::new();
        sandbox.ok("init vpn --endpoint vpn.example.com --address 10.7.0.1/24");
        let config = sandbox.ok(&format!("peer add vpn a {options}"));
        assert_has(&config, &format!("Address = {addresses}\n"));
        assert_eq!(config.contains("PersistentKeepalive = 25"), is_site, "{options}");
    }
}

#[test]
fn pubkey_of_a_config_is_in_the_suite_that_its_peers_use() {
    let sandbox = Sandbox::new();
    sandbox.ok("init vpn --endpoint vpn.example.com");
    let config = sandbox.ok("peer add vpn a --suite mlkem768");
    assert_has(&config, &format!("PublicKey = {}", sandbox.ok("pubkey --config vpn")));
}

#[test]
fn paths_that_the_daemon_would_refuse_are_neither_written_nor_called_valid() {
    let sandbox = server("--allow-classic");
    for peer in ["a", "hub", "phone --classic"] {
        sandbox.ok(&format!("peer add vpn {peer}"));
    }
    let before = sandbox.read("vpn.conf");
    let nine = format!("a Fallback={}", ["a.example:1"; 9].join(","));
    for (words, cause) in [
        ("a Via=typo", "peer a has a Via"),
        ("a Via=a", "peer a has a Via"),
        ("a Via=phone", "peer a has a Via"),
        ("phone Via=hub", "peer phone is classical"),
        (&nine, "more than 8"),
    ] {
        assert_has(&sandbox.fails(&format!("peer set vpn {words}")), cause);
    }
    assert_eq!(sandbox.read("vpn.conf"), before);
    sandbox.ok("peer set vpn a Via=hub");
    assert_has(&sandbox.fails("peer remove vpn hub"), "peer a has a Via");
    sandbox.write("vpn.conf", sandbox.read("vpn.conf").replace("Name = hub", "Name = other"));
    assert_has(&sandbox.fails("check vpn"), "peer a has a Via");
    assert_has(&sandbox.fails("init six --endpoint 2001:db8::1 --websocket 0.0.0.0:80"), "[::]:80");
}
