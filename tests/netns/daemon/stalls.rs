//! What goes on working when something else has stopped.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;

use nix::sys::signal::{Signal, kill};

use crate::lab::{self, Host, Keys, Tunnel, assert_has, eventually};

/// Makes `pipe`, which has a reader and takes no more.
fn full_pipe(host: &Host) -> File {
    host.sh("mkfifo pipe");
    let mut options = File::options();
    options.read(true).write(true).custom_flags(nix::libc::O_NONBLOCK);
    let mut pipe = host.enter(|| options.open("pipe")).unwrap();
    while pipe.write(&[b'\n'; 4096]).is_ok() {}
    pipe
}

/// Has the daemon log 9,000 lines, of more than 60 bytes each. With 500 peers, 444 KiB may wait.
fn fill_log(host: &Host) {
    let peers = (0..500).map(|_| format!("[Peer]\nPublicKey = {}\n", Keys::classic().public));
    host.write(
        "many.conf",
        "[Interface]\nAllowClassic = true\n".to_owned() + &peers.collect::<String>(),
    );
    host.sh("for i in $(seq 9); do pqwg addconf wg0 many.conf; pqwg syncconf wg0 /etc/pqwg/wg0.conf; done");
}

#[test]
fn a_log_that_nobody_reads_loses_lines_and_counts_them() {
    lab::run(&[], || {
        let tunnel = Tunnel::default();
        let Tunnel { server, client, .. } = &tunnel;
        server.add_to_interface("AllowClassic = true");
        let mut pipe = full_pipe(server);
        let _server = server.start(1, "2> pipe");
        fill_log(server);
        let _client = client.start(2, "");
        client.ping("10.7.0.1");
        let dropped = || server.status("wg0").dropped_log_lines;
        eventually("lines are dropped", || dropped() > 0);
        assert_has(server.sh("pqwg show wg0"), "dropped log lines: ");

        let mut log = Vec::new();
        eventually("the log tells of its gap", || {
            let _ = pipe.read_to_end(&mut log);
            String::from_utf8_lossy(&log).contains(&format!("lost {} of its lines", dropped()))
        });
    });
}

#[test]
fn every_program_serves_and_stops_though_its_log_is_a_full_pipe() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.sh("pqwg up wg0");
        let _pipe = full_pipe(client);
        for command in ["daemon -f --config /etc/pqwg/wg0.conf wg0", "up -f wg0", "proxy wg0"] {
            let mut process = client.spawn(format!("exec pqwg {command} 2> pipe"));
            eventually("the server answers", || client.try_sh("pqwg health wg0").status.success());
            if command.starts_with("up") {
                // This waits its turn. A signal before the end of `up` would make that fail.
                client.sh("pqwg up --ensure wg0");
            }
            kill(process.pid(), Signal::SIGTERM).unwrap();
            assert!(process.wait().success(), "{command}");
        }
    });
}

#[test]
fn a_syslog_that_has_stalled_stops_nothing() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.sh("mkdir dev; mount --rbind /dev dev; mount -t tmpfs none /dev; ln -s $PWD/dev/null $PWD/dev/net /dev");
        let _syslog = server.enter(|| UnixDatagram::bind("/dev/log")).unwrap();
        server.add_to_interface("AllowClassic = true");
        server.sh("pqwg up wg0");
        fill_log(server);
        eventually("lines are dropped", || server.status("wg0").dropped_log_lines > 0);
        client.sh("pqwg up wg0");
        client.ping("10.7.0.1");
        server.sh("pqwg down wg0");
    });
}

#[test]
fn health_names_a_stopped_worker_and_down_still_ends_it() {
    lab::run(&[], || {
        let Tunnel { client, server: _server, .. } = &Tunnel::connected();
        let worker = lab::worker_of(client.daemon_pid("wg0"));
        kill(worker, Signal::SIGSTOP).unwrap();
        for command in ["health wg0 --timeout 2", "show wg0"] {
            let error = client.fails(format!("pqwg {command}"));
            assert_has(&error, format!("its worker is stopped; `kill -CONT {worker}`"));
        }
        // Where /proc does not tell why, the timeout still holds.
        let blind = "unshare -m sh -c 'mount -t tmpfs none /proc; pqwg health wg0 --timeout 2'";
        assert_has(client.fails(blind), "no answer in 2 s");
        kill(worker, Signal::SIGCONT).unwrap();
        client.sh("pqwg health wg0 --timeout 30");

        kill(worker, Signal::SIGSTOP).unwrap();
        client.sh("pqwg down wg0");
        client.fails("ip link show wg0");
    });
}
