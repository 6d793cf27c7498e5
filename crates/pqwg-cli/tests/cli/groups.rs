//! `[Group]` sections, `group` and `peer list --reaches`, with no interface running.

use pqwg_config::config::Config;
use pqwg_config::words::join;
use serde_json::{Value, json};

use crate::files::server;
use crate::{Sandbox, assert_has};

impl Sandbox {
    fn who_reaches(&self, destination: &str) -> String {
        let list: Value =
            self.ok(&format!("peer list vpn --json --reaches {destination}")).parse().unwrap();
        join(list.as_array().unwrap().iter().map(|peer| peer["name"].as_str().unwrap()), " ")
    }

    fn edit(&self, old: &str, new: &str) {
        let text = self.read("vpn.conf");
        assert_has(&text, old);
        self.write("vpn.conf", text.replace(old, new));
    }
}

fn company() -> Sandbox {
    let sandbox = server("");
    sandbox.ok("group set vpn servers");
    sandbox.ok("group set vpn eng --routes 10.1.0.0/16 --may-reach routes,internet:443/tcp");
    sandbox.ok(
        "group set vpn Finance --routes 10.2.0.0/16 --may-reach 10.2.0.5:443/tcp,@servers:22/tcp",
    );
    for peer in [
        "nas --group servers",
        "ann --group eng",
        "fay --group finance",
        "both --group eng,finance",
    ] {
        sandbox.ok(&format!("peer add vpn {peer}"));
    }
    sandbox.ok("peer add vpn boss --group finance --may-reach any");
    sandbox.ok("peer add vpn gone --may-reach any --expires 2001-01-31");
    sandbox
}

#[test]
fn rules_add_up_and_the_default_yields_to_them() {
    let sandbox = company();
    for (destination, expected) in [
        ("10.1.2.3", "ann both boss"),
        ("10.2.0.5:443/tcp", "fay both boss"),
        ("10.2.0.5", "fay both boss"),
        ("10.2.0.5:22/tcp", "boss"),
        ("10.7.0.2:22/tcp", "nas ann fay both boss"),
        ("10.7.0.3:22/tcp", "nas ann both boss"),
        ("9.9.9.9:443/tcp", "ann both boss"),
        ("192.168.0.1:443/tcp", "boss"),
    ] {
        assert_eq!(sandbox.who_reaches(destination), expected, "{destination}");
    }
    let table = sandbox.ok("peer list vpn");
    let row = |name| table.lines().find(|line| line.starts_with(name)).unwrap().split_whitespace();
    assert_eq!(row("fay").nth(4), Some("10.2.0.5/32:443/tcp,@servers:22/tcp"));
    assert_eq!([row("boss").nth(4), row("gone").nth(4)], [Some("any"); 2]);
    assert_has(&sandbox.fails("peer list vpn --reaches 10.1.0.0/16"), "one address");

    sandbox.ok("group set vpn all --may-reach 10.7.0.1:53/udp");
    assert_eq!(sandbox.who_reaches("10.7.0.1:53/udp"), "nas ann fay both boss");
    assert_eq!(sandbox.who_reaches("10.7.0.3:22/tcp"), "ann both boss");
}

#[test]
fn routes_and_name_servers_add_up_and_a_peer_s_own_rate_wins() {
    let sandbox = server("");
    sandbox.ok("group set vpn all --dns 10.7.0.1 --rate-limit 1mbit");
    sandbox.ok("group set vpn a --routes 10.1.0.0/16 --dns 10.7.0.1,a.example --rate-limit 30mbit");
    sandbox.ok("group set vpn b --routes 10.2.0.0/16 --rate-limit 20mbit");
    let client = sandbox.ok("peer add vpn p --group a,b --routes 10.3.0.0/16");
    assert_has(&client, "AllowedIPs = 10.1.0.0/16, 10.2.0.0/16, 10.3.0.0/16, 10.7.0.0/24\n");
    assert_has(&client, "DNS = 10.7.0.1, a.example\n");
    assert_eq!(sandbox.who_reaches("10.2.0.1"), "p");
    for (command, expected) in [
        ("check vpn", "20mbit"),
        ("peer set vpn p --group none", "1mbit"),
        ("peer set vpn p --rate-limit 1mbit", "1mbit"),
        ("group set vpn all --rate-limit 2mbit", "1mbit"),
        ("peer set vpn p --rate-limit off", "off"),
        ("peer set vpn p --unset RateLimit", "2mbit"),
    ] {
        sandbox.ok(command);
        assert_eq!(
            sandbox.config("vpn.conf").peers[0].rate_limit,
            expected.parse().ok(),
            "{command}"
        );
    }
}

#[test]
fn no_way_of_losing_a_group_widens_access() {
    // What a peer has of its own, as `peer add` writes it and as somebody may have typed it.
    for typed in ["MayReach = none\n", "MayReach = routes\n", ""] {
        for (group, command) in [
            ("f", "group remove vpn f"),
            ("f", "peer set vpn p --group none"),
            ("f", "peer set vpn p --group office"),
            ("f", "peer set vpn p --unset Groups"),
            ("all", "group remove vpn all"),
        ] {
            let sandbox = server("");
            sandbox.ok("group set vpn office --routes 10.1.0.0/16");
            sandbox.ok(&format!("group set vpn {group} --may-reach 10.7.0.1:443/tcp"));
            sandbox.ok(&format!("peer add vpn p --group {group}"));
            sandbox.edit("MayReach = none\n", typed);
            assert_eq!(["10.7.0.1", "10.7.0.9"].map(|it| sandbox.who_reaches(it)), ["p", ""]);
            assert_has(&sandbox.says(command), "reach nothing");
            assert_eq!(
                ["10.7.0.1", "10.1.0.1"].map(|it| sandbox.who_reaches(it)),
                ["", ""],
                "{command}"
            );
        }
    }

    let sandbox = server("");
    sandbox.ok("group set vpn f");
    sandbox.ok("peer add vpn p --group f --full-tunnel --dns 9.9.9.9");
    assert_eq!(sandbox.who_reaches("10.7.0.9"), "p");
    sandbox.ok("group set vpn f --may-reach internet");
    sandbox.edit("Groups = f\n", "");
    assert_eq!(sandbox.who_reaches("10.7.0.9"), "");
}

#[test]
fn a_group_that_is_unknown_or_misspelt_is_refused_and_nothing_is_written() {
    let sandbox = company();
    let text = sandbox.read("vpn.conf");
    for (command, cause) in [
        ("peer add vpn x --group engg", "no group engg"),
        ("peer set vpn ann --may-reach @engg:22/tcp", "no group engg"),
        ("group set vpn eng --may-reach @engg", "no group engg"),
        ("group set vpn eng --may-reach any,internet", "`any` alone"),
        ("group set vpn none", "a group's name"),
        ("group set vpn a#b", "a group's name"),
        ("group remove vpn engg", "no group engg"),
        ("group remove vpn servers", "group finance names @servers"),
    ] {
        assert_has(&sandbox.fails(command), cause);
        assert_eq!(sandbox.read("vpn.conf"), text);
    }
    for (old, new, cause) in [
        ("Name = eng\n", "Name = engg\n", "Groups: it names a group that does not exist"),
        ("@servers", "@server", "MayReach: it names a group that does not exist"),
        ("Name = eng\n", "Name = FINANCE\n", "two groups have the same name"),
        ("Name = eng\n", "", "has no Name"),
        ("Name = eng\n", "Name = eng\nExpires = 2099-01-31\n", "belongs under [Peer]"),
    ] {
        sandbox.write("vpn.conf", text.replace(old, new));
        assert_has(&sandbox.fails("check vpn"), cause);
    }
}

#[test]
fn edits_leave_groups_and_their_comments_whole() {
    let sandbox = company();
    sandbox.edit("Name = eng\n", "# On call.\nName = eng # since May\n");
    let text = sandbox.read("vpn.conf").replace('\n', "\r\n");
    sandbox.write("vpn.conf", &text);
    assert_eq!(sandbox.ok("group set vpn eng --routes 10.1.0.0/16"), "unchanged\n");
    for command in [
        "group set vpn new --dns 10.7.0.1",
        "peer add vpn x --group new",
        "group remove vpn new",
        "peer remove vpn x",
    ] {
        sandbox.ok(command);
    }
    assert_eq!(sandbox.ok("group remove vpn new --ensure"), "unchanged\n");
    assert_eq!(sandbox.read("vpn.conf"), text);
    assert_eq!(sandbox.ok("group set vpn eng --routes 10.4.0.0/16"), "changed\n");
    assert_eq!(sandbox.read("vpn.conf"), text.replace("10.1.0.0/16", "10.4.0.0/16"));

    let stripped = Config::parse(sandbox.ok("strip vpn"), "").unwrap();
    assert_eq!(stripped.to_status(), sandbox.config("vpn.conf").to_status());
    let groups: Value = sandbox.ok("group list vpn --json").parse().unwrap();
    assert_eq!(
        (&groups[1]["name"], &groups[1]["members"]),
        (&json!("eng"), &json!(["ann", "both"]))
    );
    assert_has(&sandbox.ok("group list vpn"), "finance  3  ");
}

#[test]
fn a_roster_has_plain_rules_and_a_member_s_own_groups_cannot_widen_them() {
    let sandbox = server("");
    sandbox.ok("group set vpn servers");
    sandbox.ok("group set vpn eng --may-reach @servers:20-30/tcp");
    let nas = sandbox.ok("peer add vpn nas --mesh --group servers");
    sandbox.ok("peer add vpn ann --mesh --group eng");
    sandbox.ok("peer add vpn bob --mesh --may-reach any");
    let roster = sandbox.ok("peer roster vpn");
    assert_has(&roster, "MayReach = 10.7.0.2/32:20-30/tcp\n");
    sandbox.write("vpn.peers", &roster);
    // A member that takes the roster, and does not follow.
    let nas = nas.replace("Follow =", "PeersFile = vpn.peers\n#") + "AllowedIPs = 10.7.0.0/24\n";
    sandbox.write("nas.conf", nas + "[Group]\nName = all\nMayReach = 10.7.0.2:22-80/tcp\n");
    let mut status = sandbox.config("nas.conf").to_status();
    status.add_rules_of_groups();
    let rules: Vec<_> = status.peers.iter().map(|peer| join(&peer.may_reach, " ")).collect();
    assert_eq!(rules, ["22-80", "22-30", "22-80"].map(|ports| format!("10.7.0.2/32:{ports}/tcp")));

    sandbox.write("vpn.peers", roster + "Groups = all\n");
    assert_has(&sandbox.fails("check nas"), "a PeersFile holds only");
}

#[test]
fn an_open_invitation_is_listed_for_what_it_would_reach_and_leaves_a_group_like_a_peer() {
    let sandbox = server("");
    sandbox.ok("group set vpn servers");
    sandbox.ok("group set vpn eng --may-reach 10.1.0.0/16");
    sandbox.ok("peer add vpn nas --group servers --may-reach none");
    sandbox.ok("invite vpn ann --group eng");
    sandbox.ok("invite vpn bob --may-reach @servers");
    assert_eq!(["10.1.0.1", "10.7.0.2"].map(|it| sandbox.who_reaches(it)), ["ann", "bob"]);
    sandbox.ok("group remove vpn eng");
    assert_eq!(["10.1.0.1", "10.7.0.2"].map(|it| sandbox.who_reaches(it)), ["", "bob"]);
}
