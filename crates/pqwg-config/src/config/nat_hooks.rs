//! Reads the hooks that `init --nat` wrote before there was `Forward` as `Forward = nat`.
//!
//! They made the host a router for anyone. The file may have been renamed or given other addresses
//! since, so a hook is known by its own text alone. One that was edited is the user's, and stays.

use super::{Forward, InterfaceConfig};

const SWITCHES: [&str; 2] = ["ipv4/ip_forward", "ipv6/conf/all/forwarding"];
const MASQUERADE: &str = r#" oifname != "%i" masquerade; "#;

pub(super) fn migrate(interface: &mut InterfaceConfig) {
    let deletions: Vec<_> = interface.post_up.iter().filter_map(|hook| deletion(hook)).collect();
    if deletions.is_empty() {
        return;
    }
    interface.post_up.retain(|hook| deletion(hook).is_none() && !turns_forwarding_on(hook));
    interface.post_down.retain(|hook| !deletions.contains(hook));
    interface.forward.get_or_insert(Forward::Nat);
}

fn turns_forwarding_on(hook: &str) -> bool {
    let text =
        |switch| format!("grep -q 1 /proc/sys/net/{switch} || echo 1 > /proc/sys/net/{switch}");
    SWITCHES.iter().any(|switch| hook == text(switch))
}

/// The `PostDown` that goes with `hook`, if that is one of the masquerading ones.
fn deletion(hook: &str) -> Option<String> {
    let (head, rules) = hook.split_once(" { chain out { type nat hook postrouting priority ")?;
    let rules = rules.strip_suffix(&format!(r#"iifname "%i"{MASQUERADE}}}; }}'"#))?;
    let (_, table) = head.rsplit_once("table ")?;
    let (family, _) = table.split_once(" nat-").filter(|(_, name)| !name.contains([' ', ';']))?;
    if family == "inet" {
        return (head == format!("nft 'table {table}") && rules == "srcnat; ")
            .then(|| format!("nft delete table {table}"));
    }
    let is_own_network = |source: &str| {
        matches!(source.split(' ').collect::<Vec<_>>()[..],
            [first, "saddr", _, second, "saddr", "!=", _] if first == family && second == family)
    };
    let delete = format!("nft 'add table {table}; delete table {table}");
    (head == format!("{delete}; table {table}")
        && rules.strip_prefix("100; ")?.split_terminator(MASQUERADE).all(is_own_network))
    .then(|| delete + "'")
}

#[cfg(test)]
mod tests {
    use crate::config::{Config, Forward, InterfaceConfig};

    const FIRST: &str = r#"
PostUp = grep -q 1 /proc/sys/net/ipv4/ip_forward || echo 1 > /proc/sys/net/ipv4/ip_forward
PostUp = nft 'table inet nat-vpn { chain out { type nat hook postrouting priority srcnat; iifname "%i" oifname != "%i" masquerade; }; }'
PostDown = nft delete table inet nat-vpn
"#;
    const SECOND: &str = r#"
PostUp = grep -q 1 /proc/sys/net/ipv6/conf/all/forwarding || echo 1 > /proc/sys/net/ipv6/conf/all/forwarding
PostUp = nft 'add table ip6 nat-vpn; delete table ip6 nat-vpn; table ip6 nat-vpn { chain out { type nat hook postrouting priority 100; ip6 saddr fd07::/64 ip6 saddr != fd07::1 oifname != "%i" masquerade; iifname "%i" oifname != "%i" masquerade; }; }'
PostDown = nft 'add table ip6 nat-vpn; delete table ip6 nat-vpn'
"#;

    fn read(lines: &str) -> InterfaceConfig {
        Config::parse(format!("[Interface]\n{lines}"), "renamed.conf").unwrap().interface
    }

    #[test]
    fn the_hooks_of_both_releases_mean_nat_and_other_hooks_stay() {
        for hooks in [FIRST, SECOND, &SECOND.replace('\n', "\r\n")] {
            let interface = read(&format!("{hooks}PostUp = echo up\nPostDown = echo down"));
            assert_eq!(interface.forward, Some(Forward::Nat));
            assert_eq!([interface.post_up, interface.post_down], [["echo up"], ["echo down"]]);
        }
    }

    #[test]
    fn a_forward_line_wins_over_the_hooks() {
        let interface = read(&format!("{SECOND}Forward = Route"));
        assert_eq!((interface.forward, interface.post_up.len()), (Some(Forward::Route), 0));
    }

    #[test]
    fn edited_hooks_are_the_users() {
        for (old, new) in [("ip6 saddr fd07::/64", "tcp dport 80"), ("100;", "90;")] {
            let interface = read(&SECOND.replace(old, new));
            assert_eq!((interface.forward, interface.post_up.len()), (None, 2));
        }
    }
}
