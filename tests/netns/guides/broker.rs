//! Tunnels that take their preshared key from `pqwg-broker`.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use super::{attach, follow};
use crate::lab::{self, Host, assert_has, eventually};

pub const GUIDE: &str = include_str!("../../../crates/pqwg-broker/README.md");

/// It runs the real unit's command, as another user, and waits as for `Type=notify`.
const SYSTEMCTL: &str = r#"#!/bin/sh -e
if [ "$1" = stop ]; then
    kill "$(cat /run/broker.pid)"
    exec flock /var/lib/pqwg-broker true
fi
chown -R 65534:65534 /var/lib/pqwg-broker
: >/run/broker.log
$(sed -n 's|^ExecStart=/usr/bin/||p' /run/broker.service) >>/run/broker.log 2>&1 &
echo $! >/run/broker.pid
until grep -q listening /run/broker.log; do kill -0 $! && sleep 0.05 || exit; done
"#;

/// Cargo puts it beside `pqwg` when it builds the whole workspace.
pub fn program() -> String {
    let pqwg = env::var("PQWG_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_pqwg").into());
    Path::new(&pqwg).with_file_name("pqwg-broker").display().to_string()
}

/// Starts a broker on a new host, and joins the office and the branch to it.
pub fn start_and_join(guide: &str, internet: &Host, [office, branch]: [&Host; 2]) -> Host {
    let keys = attach("keys", internet, "192.0.2");
    for host in [&keys, office, branch] {
        host.sh(format!("mount -t tmpfs tmpfs /var/lib; ln -s '{}' /run/bin", program()));
        host.write("/etc/hosts", "192.0.2.2 keys.example.com\n203.0.113.2 office.example.com\n");
    }
    keys.write("/run/bin/systemctl", SYSTEMCTL);
    keys.write("/run/broker.service", include_str!("../../../packaging/pqwg-broker.service"));
    for heading in ["Start the broker", "Join"] {
        follow(guide, heading, &[&keys, office, branch]);
    }
    keys
}

/// The internet, the broker, the office and the branch, once the guide has connected them.
fn connect(guide: &str) -> [Host; 4] {
    let internet = Host::new("internet");
    internet.forward();
    let office = attach("office", &internet, "203.0.113");
    let branch = attach("branch", &internet, "198.51.100");
    let keys = start_and_join(guide, &internet, [&office, &branch]);
    follow(include_str!("../../../docs/site-to-site.md"), "Connect", &[&office, &branch]);
    for host in [&office, &branch] {
        host.sh("sed -i '/^\\[Peer\\]/a RekeyAfter = 30' /etc/pqwg/site.conf");
    }
    follow(guide, "Use the key", &[&keys, &office, &branch]);
    eventually("both have the key", || key(&office).is_some() && key(&office) == key(&branch));
    [internet, keys, office, branch]
}

fn key(host: &Host) -> Option<[u8; 32]> {
    host.peer("site").psk.map(|key| *key.as_bytes())
}

fn warning(host: &Host) -> String {
    host.peer("site").psk_warning.unwrap_or_default()
}

/// A tunnel asks only every 15 s, or less often.
#[track_caller]
pub fn in_the_end(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(100), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn the_broker_guide_works_as_written_and_cuts_off_a_device_that_keeps_its_key() {
    lab::run(&["root", "ping", "flock", &program()], || {
        let [_internet, keys, office, branch] = connect(GUIDE);
        assert_eq!(keys.sh("grep ^Uid /proc/$(cat /run/broker.pid)/status | cut -f 3"), "65534");
        keys.sh("systemctl stop pqwg-broker");
        in_the_end("the outage shows", || warning(&office).contains("the command failed"));
        branch.ping("10.7.0.1");
        keys.sh("systemctl start pqwg-broker");
        in_the_end("it is over", || warning(&office).is_empty());

        // The branch will not hear of it.
        branch.sh("ip route add prohibit 192.0.2.2");
        let (last_key, start) = (key(&branch), Instant::now());
        follow(GUIDE, "Revoke a device", &[&keys]);
        in_the_end("the office is refused", || warning(&office).contains("refuses"));
        println!("Cut off after {:.0?}", start.elapsed());
        branch.assert_blocked(&office, "10.7.0.1");
        office.assert_blocked(&branch, "10.7.0.2");
        assert_eq!(key(&branch), last_key);

        follow(GUIDE, "Back up and restore", &[&keys]);
        assert_has(office.sh("pqwg-broker key /var/lib/pqwg-device branch"), "KeyRefused++");
    });
}

#[test]
fn periods_lose_no_packet_with_a_wrong_clock_or_an_outage_at_one_end() {
    lab::run(&["root", "ping", "faketime", &program()], || {
        let guide = GUIDE.replace(":51830\n", ":51830 --period 5s\n").replace(
            "pqwg-broker key /var/lib/pqwg-device office",
            "faketime -f +3y pqwg-broker key /var/lib/pqwg-device office",
        );
        let [_internet, _keys, office, branch] = connect(&guide);
        let pinger = branch.keep_pinging("10.7.0.1");
        let await_new_key = || {
            let old = key(&branch);
            in_the_end("both have a new key", || {
                key(&branch) != old && key(&branch) == key(&office)
            });
        };
        await_new_key();

        branch.sh("ip route add prohibit 192.0.2.2");
        in_the_end("the branch notices", || !warning(&branch).is_empty());
        in_the_end("the office is offered a key", || key(&office) != key(&branch));
        let handshakes = office.peer("site").handshakes;
        in_the_end("it goes back, and rekeys", || office.peer("site").handshakes > handshakes);
        assert_eq!(key(&office), key(&branch));

        branch.sh("ip route del prohibit 192.0.2.2");
        await_new_key();
        pinger.finish();
    });
}
