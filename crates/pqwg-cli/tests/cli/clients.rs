//! What a server records of its clients, and what reaches their configs.

use std::fs;

use pqwg_config::config::{Config, KillSwitch};

use crate::files::{assert_linked, listed, server};
use crate::{Sandbox, assert_has};

/// A client's config without its keys.
fn settings(config: &str) -> String {
    let lines = config.lines().filter(|line| line.contains(" = ") && !line.contains("Key"));
    lines.collect::<Vec<_>>().join("; ")
}

/// A server as 0.2.0 wrote it, with these comments at its top and in the sections of `a` and `b`.
fn with_comments([top, a, b]: [&str; 3]) -> Sandbox {
    let sandbox = server("");
    sandbox.ok("peer add vpn a");
    sandbox.ok("peer add vpn b");
    let text = sandbox.read("vpn.conf");
    let is_new = |line: &&str| {
        ["PublicEndpoint", "Client", "MayReach"].iter().any(|it| line.starts_with(it))
    };
    let text: String = text.split_inclusive('\n').filter(|line| !is_new(line)).collect();
    let text = text.replace("Name = a", &format!("{a}\nName = a"));
    sandbox.write(
        "vpn.conf",
        format!("{top}\n{}", text.replace("Name = b", &format!("{b}\nName = b"))),
    );
    sandbox
}

#[test]
fn the_comments_of_earlier_releases_mean_the_same_and_become_settings() {
    let sandbox = with_comments([
        "# Clients connect to: vpn.example.com\n# Clients fall back to: wss://vpn.example.com/t",
        "# Client options: --endpoint lan.example:9 --full-tunnel --dns 9.9.9.9,corp.example --keepalive 9",
        "# Client options: --endpoint vpn.example.com --routes 192.168.1.0/24,fd01::/64",
    ]);
    let before = format!("\u{feff}{}", sandbox.read("vpn.conf")).replace('\n', "\r\n");
    sandbox.write("vpn.conf", &before);
    let expected = [
        "Address = 10.7.0.2/32; DNS = 9.9.9.9, corp.example; Name = vpn; Endpoint = lan.example:9; \
         Fallback = wss://vpn.example.com/t; AllowedIPs = 0.0.0.0/0, ::/0; PersistentKeepalive = 9",
        "Address = 10.7.0.3/32; Name = vpn; Endpoint = vpn.example.com:51820; \
         Fallback = wss://vpn.example.com/t; AllowedIPs = 10.7.0.0/24, 192.168.1.0/24, fd01::/64",
    ];
    let issued =
        || ["a", "b"].map(|it| settings(&sandbox.ok(&format!("peer reissue vpn {it} --keep-key"))));
    assert_eq!(issued(), expected);
    for words in
        ["init vpn --endpoint vpn.example.com", "peer add vpn a --address 10.7.0.2 --full-tunnel"]
    {
        assert_eq!(sandbox.ok(&format!("{words} --ensure")), "unchanged\n");
    }
    assert_eq!(sandbox.read("vpn.conf"), before);

    sandbox.ok("peer add vpn c");
    let text = sandbox.read("vpn.conf");
    assert!(!text.contains('#') && text.starts_with("\u{feff}[Interface]\r\n"), "{text}");
    assert_eq!(issued(), expected);
    let is_limited =
        sandbox.config("vpn.conf").peers.into_iter().map(|it| !it.may_reach.is_empty());
    assert_eq!(Vec::from_iter(is_limited), [false, false, true]);
}

#[test]
fn a_comment_that_cannot_be_read_stops_a_new_config_but_no_revocation() {
    let sandbox =
        with_comments(["# Clients connect to: a.example", "# Client options: --ful-tunnel", ""]);
    assert_has(&sandbox.fails("peer reissue vpn a"), "`# Client options:` comment");
    sandbox.ok("peer reissue vpn b");
    sandbox.ok("peer remove vpn a");
}

#[test]
fn clients_follow_the_server_s_endpoint_unless_they_were_given_another() {
    let told = "# Client options: --endpoint old.example";
    for sandbox in [with_comments(["", told, told]), with_comments(["", "", ""])] {
        sandbox.ok("peer add vpn c --endpoint old.example");
        sandbox.ok("peer add vpn lan --endpoint 192.168.1.1");
        let moved = sandbox.read("vpn.conf").replace(
            "PublicEndpoint = old.example",
            "PublicEndpoint = new.example:443, new.example",
        );
        sandbox.write("vpn.conf", moved);
        for (peer, endpoint) in
            [("a", "new.example:443"), ("c", "new.example:443"), ("lan", "192.168.1.1:51820")]
        {
            let expected = format!("Endpoint = {endpoint}\nFallback = new.example:51820\n");
            assert_has(&sandbox.ok(&format!("peer reissue vpn {peer}")), &expected);
        }
    }
}

#[test]
fn an_address_that_was_never_recorded_is_not_guessed() {
    let sandbox = with_comments(["# Clients connect to: a.example", "", ""]);
    let text = sandbox.read("vpn.conf").replace("10.7.0.2/32", "10.7.0.2/32, 10.7.0.99/32");
    sandbox.write("vpn.conf", text.replace("10.7.0.3/32", "192.168.1.7/32, 10.7.0.3/32"));
    assert_has(&sandbox.ok("peer reissue vpn b"), "Address = 10.7.0.3/32\n");
    assert_has(&sandbox.fails("peer reissue vpn a"), "ClientAddress=");
    sandbox.ok("peer set vpn a ClientAddress=10.7.0.99");
    assert_has(&sandbox.ok("peer reissue vpn a"), "Address = 10.7.0.99/32\n");

    sandbox.ok("peer set vpn b --subnets 10.7.0.50/32");
    assert_has(&sandbox.ok("peer reissue vpn b"), "Address = 10.7.0.3/32\n");
    sandbox.ok("peer set vpn b AllowedIPs=10.7.0.4");
    assert_has(&sandbox.ok("peer reissue vpn b"), "Address = 10.7.0.4/32\n");
}

#[test]
fn the_server_s_changes_reach_a_device_and_what_its_user_added_stays() {
    let sandbox = server("");
    let config = sandbox.ok("peer add vpn a --routes 192.168.1.0/24 --dns 192.168.1.53");
    let added = "KillSwitch = true\nKillSwitchAllow = 192.168.7.0/24\nMTU = 1300\n";
    sandbox.write("a.conf", config.replace("[Interface]\n", &format!("[Interface]\n{added}")));
    let deliver = |options: &str| {
        sandbox.write("new.conf", sandbox.ok(format!("peer reissue vpn a {options}").trim()));
        let said = sandbox.says("migrate a.conf --keys new.conf --in-place");
        let device = sandbox.config("a.conf");
        assert_linked(&sandbox.config("vpn.conf"), 0, &device);
        assert_eq!(
            (device.interface.kill_switch, device.interface.mtu),
            (KillSwitch::On, Some(1300))
        );
        (listed(&device.peers[0].allowed_ips), device.interface.dns[0].to_string(), said)
    };
    let (routes, dns, said) = deliver("--keep-key --routes 192.168.2.0/24 --dns 192.168.2.53");
    assert_eq!((&*routes, &*dns), ("10.7.0.0/24 192.168.2.0/24", "192.168.2.53"));
    assert_has(&said, "Took the server's DNS, AllowedIPs");
    assert_eq!(sandbox.config("vpn.conf").peers[0].may_reach[1].to_string(), "192.168.2.0/24");

    // New keys never take a device's traffic out of the tunnel.
    sandbox.write(
        "a.conf",
        sandbox.read("a.conf").replace("10.7.0.0/24, 192.168.2.0/24", "0.0.0.0/0"),
    );
    let (routes, _, said) = deliver("");
    assert_eq!(routes, "0.0.0.0/0");
    assert_has(&said, "keeps its own AllowedIPs");
    assert_eq!(deliver("--keep-key").0, "10.7.0.0/24 192.168.2.0/24");

    // What the server takes away goes, with new keys too; what it adds arrives beside the device's own.
    assert_eq!(deliver("--routes 192.168.3.0/24").0, "10.7.0.0/24 192.168.3.0/24");
    assert_eq!(deliver("--keep-key --routes none").0, "10.7.0.0/24");
    sandbox
        .write("a.conf", sandbox.read("a.conf").replace("10.7.0.0/24", "10.7.0.0/24, 10.9.0.0/16"));
    assert_eq!(deliver("--routes 192.168.4.0/24").0, "10.7.0.0/24 10.9.0.0/16 192.168.4.0/24");
    sandbox.write("new.conf", sandbox.ok("peer reissue vpn a --dns none"));
    assert_linked(&sandbox.config("vpn.conf"), 0, &sandbox.config("new.conf"));
    sandbox.ok("migrate a.conf --keys new.conf --in-place");
    assert!(!sandbox.read("a.conf").contains("DNS"));
}

#[test]
fn a_new_peer_may_reach_what_it_is_given_routes_to() {
    for (options, expected) in [
        ("", "10.7.0.0/24"),
        (" --routes 192.168.1.0/24", "10.7.0.0/24 192.168.1.0/24"),
        (" --may-reach routes,192.0.2.1/icmp", "192.0.2.1/32/icmp 10.7.0.0/24"),
        (" --may-reach any", ""),
        (" --full-tunnel --dns 9.9.9.9", ""),
    ] {
        let sandbox = server("");
        sandbox.ok(&format!("peer add vpn a{options}"));
        let rules = &sandbox.config("vpn.conf").peers[0].may_reach;
        assert_eq!(pqwg_config::words::join(rules, " "), expected);
    }

    // The roster gives a member routes to the other members' networks.
    let sandbox = server("");
    sandbox.ok("peer add vpn a --mesh");
    sandbox.ok("peer add vpn b --mesh --subnets 192.168.2.0/24");
    let roster = Config::parse(sandbox.ok("peer roster vpn"), "").unwrap();
    assert_eq!(
        pqwg_config::words::join(&roster.peers[0].may_reach, " "),
        "10.7.0.0/24 192.168.2.0/24"
    );
}

#[test]
fn a_name_server_that_the_peer_may_not_reach_is_named_with_the_rule_that_it_needs() {
    for (options, is_denied) in [
        ("--dns 10.7.0.1 --may-reach 10.7.0.1:443/tcp", true),
        ("--dns 10.7.0.1 --may-reach 10.7.0.1:53/udp", false),
        ("--dns 10.7.0.1", false),
        ("--dns 9.9.9.9 --may-reach none", false),
    ] {
        let sandbox = server("");
        for said in [sandbox.says(&format!("peer add vpn a {options}")), sandbox.says("check vpn")]
        {
            assert_eq!(said.contains("add 10.7.0.1:53/udp to its MayReach"), is_denied, "{said}");
            assert_eq!(said.contains("warning"), is_denied, "{said}");
        }
    }
}

#[test]
fn a_server_s_own_way_to_the_internet_is_given_to_no_peer() {
    let sandbox = server("");
    sandbox.ok("peer add vpn a -o a.conf");
    let before = sandbox.read("vpn.conf");
    for words in [
        "set vpn a --subnets 0.0.0.0/0",
        "set vpn a --subnets 0.0.0.0/1,128.0.0.0/1",
        "set vpn a --subnets 192.168.2.0/24,2000::/3",
        "set vpn a AllowedIPs=10.7.0.2,::/0",
        "add vpn b --subnets 0.0.0.0/0",
        "add vpn a --ensure --subnets 8.0.0.0/7",
    ] {
        assert_has(&sandbox.fails(&format!("peer {words}")), "`Table = off`");
    }
    assert_eq!(sandbox.read("vpn.conf"), before);
    sandbox.ok("peer set vpn a --subnets 172.16.0.0/12,fc00::/7");
    sandbox.ok("peer set a.conf vpn AllowedIPs=0.0.0.0/0");
    sandbox.write("vpn.conf", before.replace("ListenPort", "Table = off\nListenPort"));
    sandbox.ok("peer set vpn a --subnets 0.0.0.0/0");
}

#[test]
fn no_copy_of_an_erased_key_stays_whatever_was_cut_short() {
    let sandbox = Sandbox::new();
    let old = sandbox.ok("genkey");
    sandbox.write("key", &old);
    sandbox.write("vpn.conf", "[Interface]\nPrivateKeyFile = key\n");
    sandbox.ok("rotate vpn");
    let rotating = sandbox.read("vpn.conf");
    let holders = || {
        let entries = fs::read_dir(sandbox.path("")).unwrap().flatten();
        entries
            .filter(|it| fs::read_to_string(it.path()).is_ok_and(|text| text.contains(old.trim())))
            .count()
    };
    // Drafts as this release and the earlier ones name them.
    for draft in [".vpn.conf.draft-Ab12Cd", ".pqwg-Ab12Cd"] {
        sandbox.write(draft, format!("[Interface]\nPrivateKey = {old}"));
    }
    sandbox.write(".pqwg-others", "of another config");
    assert_eq!(holders(), 3);
    sandbox.ok("rotate vpn --finish");
    assert_eq!((holders(), sandbox.path(".pqwg-others").exists()), (0, true));

    // A finish that was killed before it replaced the config, and one just after.
    for config in [rotating, sandbox.read("vpn.conf")] {
        sandbox.write("key", &old);
        sandbox.write("vpn.conf", config);
        std::os::unix::fs::symlink(sandbox.path("key"), sandbox.path(".vpn.conf.erase")).unwrap();
        sandbox.ok("rotate vpn --finish");
        assert_eq!(holders(), 0);
    }
    assert_has(&sandbox.fails("rotate vpn --finish"), "has no previous key");
}

#[test]
fn a_rotation_is_not_finished_while_a_peer_has_never_been_seen() {
    let sandbox = server("--allow-classic");
    for peer in ["laptop", "phone --classic"] {
        sandbox.ok(&format!("peer add vpn {peer}"));
    }
    sandbox.ok("rotate vpn");
    assert_has(
        &sandbox.fails("rotate vpn --finish"),
        "cut off laptop, not yet seen on the new key;",
    );
    assert_has(
        &sandbox.says("rotate vpn --finish --force"),
        "need the new key to connect: laptop\n",
    );
}

#[test]
fn a_member_is_told_a_hub_s_address_that_is_not_the_first() {
    let sandbox = server("--address 10.7.0.254/24,fd07::1/64");
    let routes = "AllowedIPs = 10.7.0.0/24, fd07::/64";
    let sandbox = sandbox.without_network_key();
    assert_has(&sandbox.ok("peer add vpn a --mesh"), &format!("{routes}, 10.7.0.254/32\n"));
    assert_has(&sandbox.ok("peer add vpn b"), &format!("{routes}\n"));
}

/// A folder with the files that a release wrote.
fn written_by(release: &str) -> Sandbox {
    let folder = format!("{}/../../tests/release/written/{release}", env!("CARGO_MANIFEST_DIR"));
    let sandbox = Sandbox::new();
    for file in fs::read_dir(folder).unwrap().flatten().filter(|it| it.path().is_file()) {
        fs::copy(file.path(), sandbox.path("").join(file.file_name())).unwrap();
    }
    sandbox
}

#[test]
fn a_server_of_either_release_leaves_its_clients_what_that_release_gave_them() {
    let sandbox = written_by("0.2.0");
    sandbox.ok("peer remove server signer");
    assert!(!sandbox.read("server.conf").contains("# Client"));
    for name in ["laptop", "shop", "own", "phone", "guest", "fixed"] {
        let issued = sandbox.ok(&format!("peer reissue server {name}"));
        assert_eq!(settings(&issued), settings(&sandbox.read(&format!("{name}.conf"))), "{name}");
    }
    assert_has(&sandbox.fails("peer reissue server branch"), "ClientAddress=");

    // This one recorded no routes, so only the device knows them.
    let sandbox = written_by("0.1.0");
    for name in ["laptop", "shop"] {
        sandbox.write("new.conf", sandbox.ok(&format!("peer reissue server {name}")));
        let device = sandbox.ok(&format!("migrate {name}.conf --keys new.conf"));
        assert_eq!(settings(&device), settings(&sandbox.read(&format!("{name}.conf"))), "{name}");
    }
}
