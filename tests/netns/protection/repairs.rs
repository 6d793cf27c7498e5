//! What another program removes comes back.

use super::{FULL, Hotel, INSIDE, WEB};
use crate::lab::{self, assert_has, eventually, thread_status};
use crate::up_down::snapshot;

pub const DELETE_RULES: &str = "for f in -4 -6; do ip $f rule | sed -n 's/^\\(1[0-9][0-9][0-9]\\):.*/rule del pref \\1/p' | ip $f -force -batch - || true; done";

#[test]
fn each_part_comes_back_and_is_logged() {
    lab::run(&["nft"], || {
        let hotel = Hotel::new(FULL);
        let client = &hotel.client;
        client.add_to_interface("Forward = nat");
        let _service = client.spawn("exec pqwg up -f wg0 2> log");
        eventually("it is up", || client.try_sh("grep 'is up' log").status.success());
        let sorted = || {
            let mut lines = Vec::from_iter(snapshot(client).lines().map(String::from));
            lines.sort();
            lines
        };
        let planned = sorted();
        for damage in [
            DELETE_RULES,
            "ip route flush table 51820; ip -6 route flush table 51820",
            "nft flush ruleset",
            "nft flush chain inet pqwg-wg0 kill-switch",
            "ip link set wg0 down",
            "ip link set wg0 down; ip link set wg0 up",
            "ip link set wg0 mtu 1000",
            "ip address flush dev wg0",
            "echo 0 > /proc/sys/net/ipv4/conf/all/src_valid_mark",
            "echo 0 > /proc/sys/net/ipv4/conf/wg0/forwarding",
        ] {
            client.sh(damage);
            eventually(format_args!("`{damage}` is undone"), || sorted() == planned);
        }
        assert_eq!(hotel.sources_seen(), INSIDE);
        for kind in ["policy rules", "routes", "firewall rules", "addresses", "sysctls"] {
            assert_has(client.sh("grep restored log"), kind);
        }
    });
}

#[test]
fn ipv6_that_is_turned_on_later_goes_into_the_tunnel() {
    lab::run(&["nft"], || {
        let Hotel { client, web, .. } = &Hotel::new(FULL);
        client.edit("wg0", ", fd07::2/128", "");
        client.sysctl("net/ipv6/conf/all/disable_ipv6", "1");
        client.sh("pqwg up wg0; pqwg health wg0");
        client.sysctl("net/ipv6/conf/all/disable_ipv6", "0");
        client.sh("ip address add fd01::2/64 dev router nodad; ip route add default via fd01::1");
        client.assert_blocked(web, WEB[1]);
        let route = || client.try_sh(format!("ip route get {}", WEB[1])).stdout;
        eventually("IPv6 is routed", || route().contains("dev wg0"));
    });
}

#[test]
fn a_rule_ahead_of_ours_is_overtaken() {
    lab::run(&["nft"], || {
        let hotel = Hotel::connected(FULL);
        for priority in [1994, 100] {
            hotel.client.sh(format!("ip rule add pref {priority} lookup main"));
            let route = || hotel.client.sh("ip route get 8.8.8.8");
            eventually("ours are first", || route().contains("dev wg0"));
        }
        assert_eq!(hotel.sources_seen(), INSIDE);
    });
}

#[test]
fn a_program_that_keeps_undoing_is_named_and_logged_once_and_then_the_daemon_sleeps() {
    lab::run(&["nft"], || {
        let Hotel { client, .. } = &Hotel::new(FULL);
        let _service = client.spawn("exec pqwg up -f wg0 2> log");
        eventually("it is up", || client.try_sh("grep 'is up' log").status.success());
        let rival = client.spawn("while sleep 0.05; do ip route flush table 51820; done");
        eventually("show names it", || {
            client.sh("pqwg show wg0").contains("keeps changing our routes")
        });
        assert_has(client.try_sh("pqwg health wg0").stdout, "host: FAILED");
        drop(rival);
        eventually("it is well", || client.try_sh("pqwg health wg0").status.success());
        assert_eq!(client.sh("grep -c 'keeps changing' log"), "1");

        let pid = client.daemon_pid("wg0");
        eventually("no thread wakes for three seconds", || {
            let before = thread_status(pid, "voluntary_ctxt_switches");
            std::thread::sleep(std::time::Duration::from_secs(3));
            before == thread_status(pid, "voluntary_ctxt_switches")
        });
    });
}

#[test]
fn what_cannot_be_repaired_fails_health_until_it_can() {
    lab::run(&["nft", "mount"], || {
        let Hotel { client, .. } = &Hotel::connected(FULL);
        client.sh("nft=$(command -v nft); cp $nft ./real; mount --bind /bin/false $nft; ./real flush ruleset");
        eventually("health fails", || {
            client.try_sh("pqwg health wg0").stdout.contains("host: FAILED")
        });
        assert_has(client.sh("pqwg show wg0"), "problem: cannot keep the host as planned");
        client.sh("umount $(command -v nft)");
        eventually("health is well", || client.try_sh("pqwg health wg0").status.success());
    });
}

#[test]
fn what_hooks_do_to_the_device_stays_and_changed_hooks_are_named() {
    lab::run(&["nft", "unshare"], || {
        let Hotel { client, .. } = &Hotel::new("10.7.0.0/24");
        client.add_to_interface("PostUp = ip link set %i mtu 1300");
        client.sh("pqwg up wg0; pqwg reload wg0");
        assert_has(client.sh("ip link show wg0"), "mtu 1300");
        assert_eq!(client.sh("pqwg reload --dry-run wg0"), "unchanged");

        let elsewhere = lab::Host::new("elsewhere");
        client.edit("wg0", "mtu 1300", &format!("netns {}\nTable = off", elsewhere.net_path()));
        assert_has(client.sh("pqwg reload --dry-run wg0"), "needs down and up");
        assert_has(client.sh("pqwg reload wg0 2>&1"), "needs down and up");
        client.sh("pqwg down wg0; pqwg up wg0");
        client.append("PersistentKeepalive = 17");
        client.sh("pqwg reload wg0");
        assert_eq!(client.peer("wg0").persistent_keepalive, 17);
        elsewhere.sh("ip link show wg0");
        client.sh("pqwg down wg0");
    });
}
