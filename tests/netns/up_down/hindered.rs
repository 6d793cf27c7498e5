//! Commands that are killed, kept waiting, or given a run folder that others have been in.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use nix::sys::signal::{Signal, kill};

use super::{road_warrior, snapshot};
use crate::lab::{self, Host, Tunnel, assert_has, eventually};

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/// Runs `command` until it says `what` it waits for, then calls `release` and lets it finish.
fn waits_by_name(host: &Host, command: &str, what: &str, release: impl FnOnce()) {
    host.write("said", "");
    let mut waiting = host.spawn(format!("exec {command} 2> said"));
    eventually("the wait is named", || host.read("said").contains(what));
    release();
    assert!(waiting.wait().success(), "{}", host.read("said"));
}

/// How many `pqwg` processes the host has.
fn processes(host: &Host) -> usize {
    let is_here = "$p/ns/net -ef /proc/self/ns/net -a $p/exe -ef /run/bin/pqwg";
    host.sh(format!("for p in /proc/[0-9]*; do if [ {is_here} ]; then echo $p; fi; done"))
        .lines()
        .count()
}

#[test]
fn nothing_stays_however_early_up_is_killed() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server, .. }, before) = road_warrior();
        assert!(processes(&server) > 0);
        // The journal's files tell how far `up` has come, on a machine of any speed.
        for file in ["lock", "journal-2", "starting", "sock", "changing"] {
            for _ in 0..4 {
                let path = format!("/run/wireguard/wg0.{file}");
                client.sh(format!(
                    "pqwg up wg0 > /dev/null 2>&1 & up=$!
                     until test -e {path} || ! test -e /proc/$up/exe; do :; done
                     kill -9 $up || true; pqwg down wg0 2>&1 | grep -e 'is down' -e 'not up'"
                ));
                eventually("no process stays", || processes(&client) == 0);
                assert_eq!(snapshot(&client), before, "{file}");
            }
        }
    });
}

#[test]
fn down_waits_for_a_program_that_a_killed_up_left_running() {
    lab::run(&["nft"], || {
        let (Tunnel { client, server: _server, .. }, before) = road_warrior();
        let nft = client.sh("command -v nft");
        client.write(
            "/run/bin/nft",
            format!(
                "#!/bin/sh\nif [ $1 = -f ] && rm slow 2> /dev/null; then until test -e go; do sleep 0.05; done; fi\n\
                 exec {nft} \"$@\"\n"
            ),
        );
        client.write("slow", "");
        let mut up = client.spawn("exec pqwg up wg0");
        eventually("nft runs", || !client.exists("slow"));
        kill(up.pid(), Signal::SIGKILL).unwrap();
        up.wait();
        waits_by_name(&client, "pqwg down wg0", "an interrupted command", || {
            client.write("go", "")
        });
        client.sh("rm /run/bin/nft");
        assert_eq!(snapshot(&client), before);
    });
}

#[test]
fn a_slow_hook_and_the_command_behind_it_say_what_they_wait_for() {
    lab::run(&[], || {
        let Tunnel { client, server: _server, .. } = Tunnel::default();
        client.add_to_interface("PostUp = until test -e go; do sleep 0.05; done");
        let mut up = client.spawn("exec pqwg up wg0 2> up-said");
        eventually("the daemon listens", || client.is_running("wg0"));
        waits_by_name(&client, "pqwg reload wg0", "waiting for another pqwg", || {
            eventually("the hook is named", || client.read("up-said").contains("PostUp number 1"));
            client.write("go", "");
        });
        assert!(up.wait().success());
    });
}

#[test]
fn a_stopped_daemon_is_named_at_once_and_the_host_is_left_alone() {
    lab::run(&[], || {
        let Tunnel { client, server: _server, .. } = Tunnel::connected();
        let (daemon, before) = (client.daemon_pid("wg0"), snapshot(&client));
        kill(daemon, Signal::SIGSTOP).unwrap();
        client.append("AllowedIPs = 10.9.0.0/16");
        for command in ["show", "reload wg0"] {
            assert_has(client.fails(format!("pqwg {command}")), format!("kill -CONT {daemon}"));
        }
        assert_eq!(snapshot(&client), before);
        kill(daemon, Signal::SIGCONT).unwrap();
        client.sh("pqwg reload wg0");
        assert_has(snapshot(&client), "10.9.0.0/16");
    });
}

#[test]
fn the_run_folder_is_closed_to_others_whatever_the_umask_and_refused_if_open() {
    lab::run(&[], || {
        let Tunnel { client, server: _server, .. } = Tunnel::default();
        client.sh("umask 0; pqwg up wg0");
        assert_eq!(client.sh("stat -c %a /run/wireguard /run/wireguard/*journal-2"), "755\n600");
        client.sh("chmod 1777 /run/wireguard");
        for command in ["up", "down", "reload", "show"] {
            assert_has(client.fails(format!("pqwg {command} wg0")), "chmod go-w");
        }
        client.sh("chmod 755 /run/wireguard; pqwg down wg0");

        client.sh("echo precious > file; ln -s $PWD/file /run/wireguard/wg0.sock; pqwg down wg0");
        client.sh("ln -s $PWD/file /run/wireguard/wg0.lock");
        assert_has(client.fails("pqwg up wg0"), "wg0.lock is a link");
        assert_eq!(client.read("file"), "precious\n");
    });
}

#[test]
fn root_trusts_no_socket_or_journal_that_another_user_left() {
    lab::run(&["root", "setpriv"], || {
        let Tunnel { client, server: _server, .. } = Tunnel::default();
        client.sh("install -d -o 65534 /run/wireguard");
        let (device, _other_end) = UnixDatagram::pair().unwrap();
        let mut daemon = Command::new("sh");
        daemon.args(["-c", &format!("{NOBODY} /run/bin/pqwg daemon --tun-fd 3 wg0 3<&0")]);
        assert!(client.enter(|| daemon.stdin(OwnedFd::from(device)).status()).unwrap().success());
        // A user who was given the folder may serve there.
        assert_has(client.sh("pqwg show wg0"), "listening port");
        client.sh("chown 0 /run/wireguard");
        assert_has(client.fails("pqwg reload wg0"), "served by user 65534");

        client.sh("install -o 65534 /dev/null /run/wireguard/wg1.journal");
        assert_has(client.fails("pqwg down wg1"), "another user could have written it");
        client.sh("chmod 1777 /run/tmp; install -d -o 65534 /run/tmp/run");
        assert_has(client.fails("PQWG_RUN_DIR=/run/tmp/run pqwg up wg0"), "user 65534 did");
    });
}
