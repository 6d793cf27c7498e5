//! The state file, wrong clocks, and machines that are restored.

use std::fs::File;
use std::io::Write;
use std::time::UNIX_EPOCH;

use nix::sys::signal::Signal;
use pqwg_config::Problem;
use pqwg_proto::DropReason;

use super::DAEMON;
use crate::lab::{self, Host, Keys, Process, Tunnel, assert_has, eventually};

const STATE: &str = "/var/lib/pqwg/wg0.state";

/// Starts a daemon whose wall clock is off by so much.
fn start_with_clock(host: &Host, number: u8, error: &str) -> Process {
    let daemon = host.spawn(format!("exec faketime --exclude-monotonic -f {error} {DAEMON}"));
    eventually("the daemon listens", || host.is_running("wg0"));
    host.raise(number);
    daemon
}

fn stop(host: &Host) {
    host.sh(format!("kill {}", host.daemon_pid("wg0")));
    eventually("the daemon is gone", || !host.is_running("wg0"));
}

fn wait_until_saved(host: &Host, part: &str) {
    eventually("it is saved", || host.exists(STATE) && host.read(STATE).contains(part));
}

#[test]
fn who_was_seen_on_which_key_outlasts_a_crash_and_a_stop() {
    lab::run(&[], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, server_keys, client_keys } = &tunnel;
        let seen = || {
            let peer = server.peer("wg0");
            (peer.handshakes, peer.last_seen, peer.uses_current_key, peer.uses_previous_key)
        };
        let _daemons = tunnel.start("", "");
        let time = server.peer("wg0").latest_handshake.map(|time| time.as_secs());
        wait_until_saved(server, &format!("seen {} ", client_keys.fingerprint));
        assert_eq!(server.sh(format!("stat -c %a /var/lib/pqwg {STATE}")), "700\n600");
        server.kill_daemon("wg0");
        stop(client);

        let new = Keys::default();
        server.edit(
            "wg0",
            "PrivateKey",
            &format!("PrivateKey = {}\nPreviousPrivateKey", new.private),
        );
        let _server = server.start(1, "");
        assert_eq!(seen(), (0, time, false, true));
        assert_has(server.sh("pqwg show wg0"), "last seen: ");

        client.edit("wg0", &server_keys.public, &new.public);
        let _client = client.start(2, "");
        client.ping("10.7.0.1");
        stop(client);
        let time = server.peer("wg0").latest_handshake.map(|time| time.as_secs());
        stop(server);
        let _server = server.start(1, "");
        assert_eq!(seen(), (0, time, true, false));
    });
}

#[test]
fn a_state_file_that_is_damaged_or_cannot_be_written_is_named_and_stops_nothing() {
    lab::run(&[], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        server.write(STATE, b"\xff\0junk");
        client.sh("mount -t tmpfs -o ro none /var/lib");
        for mut daemon in tunnel.start("2> log", "2> log") {
            daemon.signal(Signal::SIGTERM);
            assert!(daemon.wait().success());
        }
        assert_has(server.read("log"), format!("{STATE} is damaged"));
        assert_has(server.read(STATE), "\nseen ");
        assert_eq!(client.read("log").matches(&format!("cannot write {STATE}")).count(), 1);
    });
}

#[test]
fn a_server_that_starts_with_its_clock_back_lets_no_expired_peer_in() {
    lab::run(&["faketime"], || {
        for is_edited_while_down in [false, true] {
            let tunnel = Tunnel::default();
            let Tunnel { server, client, .. } = &tunnel;
            let _daemons = tunnel.start("", "");
            let yesterday = UNIX_EPOCH.elapsed().unwrap().as_secs() - 86_400;
            let yesterday = server.sh(format!("date -u -d @{yesterday} +%FT%TZ"));
            server.append(&format!("Expires = {yesterday}"));
            if is_edited_while_down {
                stop(server);
            } else {
                server.sh("pqwg syncconf wg0 /etc/pqwg/wg0.conf");
                wait_until_saved(server, "\nexpired ");
                server.kill_daemon("wg0");
            }
            stop(client);

            // The second start has only what the first one saved.
            let _first = start_with_clock(server, 1, "-30d");
            stop(server);
            let _daemons = [start_with_clock(server, 1, "-30d"), client.start(2, "")];
            server.sh("pqwg setconf wg0 /etc/pqwg/wg0.conf");
            client.nudge("10.7.0.1");
            eventually("its hello is refused", || server.drops(DropReason::PeerExpired) > 0);
            let peer = server.peer("wg0");
            assert_eq!((peer.handshakes, peer.problem), (0, Some(Problem::Expired)));

            server.sh("pqwg set wg0 peer client expires 2999-01-01");
            client.reach("10.7.0.1");
        }
    });
}

#[test]
fn a_client_connects_after_its_clock_was_ahead_or_went_back() {
    lab::run(&["faketime"], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        let _server = server.start(1, "");
        let connect = |error| {
            let _client = start_with_clock(client, 2, error);
            client.reach("10.7.0.1");
            stop(client);
        };
        connect("+1y");
        // So the server alone must cope.
        client.sh(format!("rm {STATE}"));
        connect("+0");
        connect("-30d");
        connect("-60d");
        assert_eq!(server.drops(DropReason::OldTimestamp), 0);
    });
}

#[test]
fn sessions_are_renewed_when_the_kernel_says_that_the_machine_was_restored() {
    lab::run(&[], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        let driver = "/sys/bus/platform/drivers/vmgenid";
        server.sh(format!("mkdir -p {driver}; ln -s / {driver}/VMGENCTR:00"));
        server.sh("mkfifo kmsg; mount --bind kmsg /dev/kmsg");
        let mut log = server.enter(|| File::options().read(true).write(true).open("kmsg")).unwrap();
        let _daemons = tunnel.start("", "");
        assert_eq!(client.peer("wg0").handshakes, 1);
        log.write_all(b"5,1,2,-;random: crng reseeded due to virtual machine fork\n").unwrap();
        eventually("the server calls", || client.peer("wg0").handshakes == 2);
        client.ping("10.7.0.1");
    });
}
