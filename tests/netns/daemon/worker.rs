//! The worker: how it is confined, and how it and its supervisor end together.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::DAEMON;
use crate::lab::{self, Host, Tunnel, assert_has, eventually, thread_status, worker_of};

const NO_CAPABILITY: &str = "0000000000000000";

#[track_caller]
fn assert_on_every_thread(worker: Pid, field: &str, expected: &str) {
    let values = thread_status(worker, field);
    assert!(values.len() >= 4, "{field}: {values:?}");
    assert!(values.iter().all(|value| value == expected), "{field}: {values:?}");
}

#[track_caller]
fn assert_confined_as(worker: Pid, id: u32) {
    for field in ["Uid", "Gid"] {
        assert_on_every_thread(worker, field, &format!("{id}\t{id}\t{id}\t{id}"));
    }
    for field in ["CapEff", "CapPrm", "CapInh", "CapAmb"] {
        assert_on_every_thread(worker, field, NO_CAPABILITY);
    }
    assert_on_every_thread(worker, "NoNewPrivs", "1");
    assert_on_every_thread(worker, "Seccomp", "2");
}

fn descriptors(pid: Pid) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    entries.flat_map(|it| fs::read_link(it.path())).map(|it| it.display().to_string()).collect()
}

fn has_ended(pid: Pid) -> bool {
    !fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| !it.contains("(zombie)"))
}

fn list_users(host: &Host, users: &[(&str, u32)]) {
    let line = |(name, id): &(&str, u32)| format!("{name}:x:{id}:{id}::/:/bin/false\n");
    host.write("/etc/passwd", users.iter().map(line).collect::<String>());
}

#[test]
fn every_thread_that_handles_packets_has_no_root_id_no_capability_and_a_filter() {
    lab::run(&["root"], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        list_users(server, &[("nobody", 65_534), ("pqwg", 321)]);
        list_users(client, &[("nobody", 65_534)]);
        server.sh("pqwg up wg0");
        let daemon =
            client.spawn(format!("exec env TOKEN=hidden {DAEMON} --threads 4 7</etc/hosts"));
        eventually("the daemon listens", || client.is_running("wg0"));
        client.raise(2);
        client.ping("10.7.0.1");
        assert_confined_as(worker_of(server.daemon_pid("wg0")), 321);
        let (supervisor, worker) = (daemon.pid(), worker_of(daemon.pid()));
        assert_confined_as(worker, client.status("wg0").worker_user.unwrap().parse().unwrap());
        assert_on_every_thread(worker, "CapBnd", NO_CAPABILITY);
        assert_on_every_thread(worker, "Groups", "");

        // Only the worker has the device, and only the supervisor has what its parent left it.
        let has = |pid, path: &str| descriptors(pid).iter().any(|it| it.ends_with(path));
        let has_token = |pid| client.read(format!("/proc/{pid}/environ")).contains("TOKEN=hidden");
        let holdings = |pid| [has(pid, "/tun"), has(pid, "/hosts"), has_token(pid)];
        assert_eq!([supervisor, worker].map(holdings), [[false, true, true], [true, false, false]]);
    });
}

#[test]
fn by_default_the_worker_has_an_id_that_no_user_group_or_process_has() {
    lab::run(&["root", "setpriv"], || {
        let host = Host::new("host");
        let taken = (60_706..61_180).map(|id| ("taken", id));
        list_users(&host, &taken.chain([("nobody", 65_534)]).collect::<Vec<_>>());
        host.write("/etc/group", "taken:x:61180:\n");
        let other = host.spawn("exec setpriv --reuid=61181 sleep 300");
        eventually("it has its id", || thread_status(other.pid(), "Uid")[0].starts_with("61181"));
        let names = ["wg0", "wg1", "wg2"];
        let daemons = names.map(|name| host.daemon(name, ""));
        let mut users = names.map(|name| host.status(name)).map(|status| {
            (status.worker_user.unwrap(), status.worker_lacks.contains(&"own_user".into()))
        });
        users.sort();
        let expected = [("61182", false), ("61183", false), ("nobody", true)];
        assert_eq!(users, expected.map(|(user, is_shared)| (user.to_owned(), is_shared)));

        let signal = |daemon: usize| {
            format!("setpriv --reuid=65534 sh -c 'kill -0 {}'", worker_of(daemons[daemon].pid()))
        };
        assert_has(host.fails(signal(0)), "not permitted");
        host.sh(signal(2));
    });
}

#[test]
fn a_user_that_is_asked_for_is_had_or_the_start_fails() {
    lab::run(&["root", "setpriv"], || {
        let Tunnel { server, .. } = &Tunnel::default();
        list_users(server, &[("pqwg", 321), ("vpn", 654)]);
        for (user, id) in [("vpn", 654), ("987", 987)] {
            let mut daemon = server.start(1, &format!("--user {user}"));
            assert_confined_as(worker_of(daemon.pid()), id);
            daemon.signal(Signal::SIGTERM);
            assert!(daemon.wait().success());
        }
        server.add_to_interface("User = vpn");
        let mut daemon = server.start(1, "");
        assert_confined_as(worker_of(daemon.pid()), 654);
        daemon.signal(Signal::SIGTERM);
        assert!(daemon.wait().success());
        server.sh("pqwg up wg0");
        assert_confined_as(worker_of(server.daemon_pid("wg0")), 654);
        assert_has(server.sh("pqwg show wg0"), "worker user: vpn\n");
        assert!(!server.sh("pqwg reload wg0 2>&1").contains("still"));
        server.edit("wg0", "User = vpn", "User = pqwg");
        assert_has(server.sh("pqwg reload wg0 2>&1"), "still handles packets as vpn");
        server.sh("pqwg down wg0");

        assert_has(server.fails(format!("{DAEMON} --user vnp")), "there is no user \"vnp\"");
        let script = format!("setpriv --bounding-set=-setuid {DAEMON} --user vpn");
        assert_has(server.fails(script), "cannot handle packets as the user \"vpn\"");
    });
}

#[test]
fn where_nobody_is_unmapped_it_says_so_once_and_takes_the_rest() {
    lab::run(&[], || {
        let host = Host::new("container");
        let script = "exec unshare --map-root-user --net pqwg daemon -f wg0 2> log";
        let daemon = host.spawn(script);
        eventually("the daemon listens", || host.is_running("wg0"));
        host.sh("pqwg set wg0 listen-port 4000");
        assert_on_every_thread(worker_of(daemon.pid()), "CapPrm", NO_CAPABILITY);
        assert_on_every_thread(worker_of(daemon.pid()), "Seccomp", "2");
        let log = host.read("log");
        assert_eq!(log.matches("runs as root, without a user of its own").count(), 1, "{log}");
        assert_has(host.sh("pqwg show wg0"), "worker lacks: own user");
    });
}

/// A daemon for which the kernel seems to answer one system call with an error.
fn daemon_with_failing(call: &str, error: &str) -> String {
    format!("strace -f -o /dev/null -e trace={call} -e inject={call}:error={error} {DAEMON}")
}

#[test]
fn a_safeguard_that_the_kernel_lacks_is_logged_once_and_shown_and_the_tunnel_works() {
    lab::run(&["strace"], || {
        for (call, lack) in [("landlock_create_ruleset", "landlock"), ("seccomp", "seccomp")] {
            let Tunnel { server, client, .. } = &Tunnel::default();
            server.sh("pqwg up wg0");
            let lacks = |host: &Host| host.status("wg0").worker_lacks.contains(&lack.into());
            let _daemon =
                client.spawn(format!("exec {} 2> log", daemon_with_failing(call, "ENOSYS")));
            eventually("the daemon listens", || client.is_running("wg0"));
            client.raise(2);
            client.ping("10.7.0.1");
            assert!(lacks(client));
            let log = client.read("log").to_lowercase();
            assert_eq!(log.matches(lack).count(), 1, "{log}");
            // The kernel under the test may have no Landlock.
            assert!(lack == "landlock" || !lacks(server));
        }
    });
}

#[test]
fn a_safeguard_that_is_offered_and_then_fails_stops_the_start() {
    lab::run(&["root", "strace"], || {
        let Tunnel { server, .. } = &Tunnel::default();
        server.sh("pqwg up wg0");
        let has_landlock = server.status("wg0").worker_lacks.is_empty();
        server.sh("pqwg down wg0");
        let landlock = has_landlock.then_some("landlock_restrict_self");
        for call in ["setgroups", "setresuid"].into_iter().chain(landlock) {
            let log = server.fails(daemon_with_failing(call, "EPERM"));
            assert_has(log, "cannot confine the worker");
            assert_eq!(server.sh("ls /run/wireguard; ip -brief link show type tun"), "");
        }
    });
}

#[test]
fn a_user_without_any_privilege_runs_a_confined_tunnel_on_a_descriptor() {
    lab::run(&["root", "setpriv"], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.sh("pqwg up wg0");
        client.sh(
            "install -d -o 321 /run/wireguard; install -o 321 /etc/pqwg/wg0.conf /run/own.conf",
        );
        let (device, ours) = UnixDatagram::pair().unwrap();
        let mut daemon = Command::new("sh");
        let user = "setpriv --reuid=321 --regid=321 --clear-groups";
        daemon.args([
            "-c",
            &format!("{user} /run/bin/pqwg daemon --config /run/own.conf --tun-fd 3 wg0 3<&0"),
        ]);
        assert!(client.enter(|| daemon.stdin(OwnedFd::from(device)).status()).unwrap().success());

        // An echo request from 10.7.0.2 to 10.7.0.1.
        let header = [0x45, 0, 0, 28, 0, 0, 0, 0, 64, 1, 0x66, 0xd1, 10, 7, 0, 2, 10, 7, 0, 1];
        ours.send(&[&header[..], &[8, 0, 0xf7, 0xff, 0, 0, 0, 0]].concat()).unwrap();
        let mut reply = [0; 28];
        ours.set_read_timeout(Some(lab::PATIENCE)).unwrap();
        ours.recv(&mut reply).unwrap();
        assert_eq!(reply[12..21], [10, 7, 0, 1, 10, 7, 0, 2, 0]);
        assert_confined_as(worker_of(client.daemon_pid("wg0")), 321);
    });
}

#[test]
fn the_worker_can_open_no_file_run_no_program_and_change_no_route() {
    if env::var_os("PQWG_TEST_BINARY").is_some() {
        return eprintln!("SKIPPED: only a test build's worker can be told to trespass");
    }
    lab::run(&[], || {
        let host = Host::new("host");
        let daemon = |deed| format!("env PQWG_TEST_TRESPASS={deed} pqwg daemon -f wg0");
        for (deed, call) in [
            ("run", None),
            ("route", Some(nix::libc::SYS_socket)),
            ("fastopen", Some(nix::libc::SYS_sendto)),
        ] {
            let log = host.fails(daemon(deed));
            assert_has(&log, format!("unconfined: {deed} succeeded"));
            assert!(!log.contains(" confined: "), "{log}");
            assert_has(&log, "the worker made a forbidden system call");
            call.inspect(|call| assert_has(&log, format!("number {call},")));
        }
        assert_eq!(host.sh("ip route show type blackhole"), "blackhole 198.51.100.1");

        let _daemon = host.spawn(format!("exec {} 2> log", daemon("open")));
        eventually("the daemon listens", || host.is_running("wg0"));
        assert_has(host.read("log"), "unconfined: open succeeded");
        assert_has(host.read("log"), " confined: open failed: Permission denied");
    });
}

#[test]
fn when_either_process_dies_the_other_ends_even_if_it_was_stopped() {
    lab::run(&[], || {
        let Tunnel { server, .. } = &Tunnel::default();
        let mut daemon = server.start(1, "2> log");
        kill(worker_of(daemon.pid()), Signal::SIGKILL).unwrap();
        assert_eq!(daemon.wait().code(), Some(1));
        assert_has(server.read("log"), "the worker died (signal: 9");
        assert_eq!(server.sh("ls /run/wireguard"), "");

        for signal in [Signal::SIGKILL, Signal::SIGTERM] {
            let mut daemon = server.start(1, "");
            let worker = worker_of(daemon.pid());
            kill(worker, Signal::SIGSTOP).unwrap();
            assert!(!has_ended(worker));
            daemon.signal(signal);
            assert_eq!(daemon.wait().success(), signal == Signal::SIGTERM);
            eventually("the worker has ended", || has_ended(worker));
        }
    });
}

#[test]
fn the_death_of_the_worker_fails_the_service_and_leaves_the_kill_switch() {
    lab::run(&["nft"], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        tunnel.route_everything();
        client.add_to_interface("KillSwitch = true");
        server.sh("pqwg up wg0");
        let mut service = client.spawn("exec pqwg up -f wg0 2> log");
        eventually("it is up", || client.exists("log") && client.read("log").contains("is up"));
        client.ping("10.7.0.1");
        kill(worker_of(client.daemon_pid("wg0")), Signal::SIGKILL).unwrap();
        assert!(!service.wait().success());
        client.assert_blocked(server, "192.0.2.1");
        client.sh("pqwg down wg0");
        client.reach("192.0.2.1");
    });
}

#[test]
fn a_zone_given_by_name_is_looked_up_for_the_worker() {
    lab::run(&[], || {
        let Tunnel { client, server: _server, server_keys, .. } = &Tunnel::connected();
        let id: pqwg_proto::PublicKey = server_keys.public.parse().unwrap();
        let id: String = id.fingerprint().as_bytes().map(|byte| format!("{byte:02x}")).concat();
        let is_taken = |line: &str| {
            let mut socket =
                client.enter(|| UnixStream::connect("/run/wireguard/wg0.sock")).unwrap();
            write!(socket, "set=1\npublic_key={id}\n{line}\n\n").unwrap();
            BufReader::new(socket).lines().next().unwrap().unwrap() == "errno=0"
        };
        for key in ["endpoint", "fallback"] {
            assert!(!is_taken(&format!("{key}=[fe80::1%none]:1")));
            assert!(!is_taken(&format!("{key}=[fe80::1%a://b]:1")));
            assert!(is_taken(&format!("{key}=[fe80::1%lo]:1")));
        }
        let peer = client.peer("wg0");
        assert_eq!(peer.configured_endpoint.unwrap().to_string(), "[fe80::1%1]:1");
        assert_eq!(peer.fallback[0].to_string(), "[fe80::1%1]:1");
        assert!(is_taken("fallback=ws://192.0.2.1/a%20b"));
    });
}
