//! A network of hosts for one test.
//!
//! [`run`] starts the test again as the first process of new PID, mount and network namespaces, so
//! whatever it starts dies with it and nothing that it changes is seen outside. Without root it adds
//! a user namespace. Each [`Host`] then has a network stack, a /run and an /etc of its own.
//! PQWG_TEST_BINARY may hold the absolute path of another `pqwg` to test, such as a release build.

mod bare;
mod blocked;
mod capture;
mod dns;
mod hellos;
mod host;
mod name_server;
mod tests;
mod tinyproxy;
mod traffic;
mod tunnel;

use std::fmt::Display;
use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

#[allow(unused_imports, reason = "a toolbox")]
pub use {
    bare::{mebibytes, peak_mebibytes, thread_status, worker_of},
    capture::{Capture, Packet},
    hellos::hello,
    host::{Host, Outcome, Process},
    name_server::NameServer,
    tinyproxy::Tinyproxy,
    traffic::Pinger,
    tunnel::{Keys, Tunnel},
};

/// How long anything that should happen may take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

const TIME_LIMIT: Duration = Duration::from_secs(300);
const INSIDE: &str = "PQWG_TEST_INSIDE";
const FINISHED: &str = "the test ran to its end";

/// Runs `test` in namespaces of its own. `needs` lists programs besides `ip`, and `"root"` if a user
/// namespace will not do. Where that cannot be had the test says so and passes, unless CI=true.
pub fn run(needs: &[&str], test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        test();
        return println!("{FINISHED}");
    }
    let name = thread::current().name().unwrap().to_owned();
    if let Some(lack) = lack(needs) {
        assert!(env::var("CI").as_deref() != Ok("true"), "CI may not skip this test, which {lack}");
        // Straight to the descriptor, past the capture that would hide it.
        return io::stderr().write_all(format!("SKIPPED {name}: it {lack}\n").as_bytes()).unwrap();
    }

    let mut log = tempfile::tempfile().unwrap();
    let mut child = isolated(env::current_exe().unwrap())
        .args([&name, "--exact", "--nocapture", "--include-ignored"])
        .env(INSIDE, "1")
        .stdout(log.try_clone().unwrap())
        .stderr(log.try_clone().unwrap())
        .spawn()
        .unwrap();
    let start = Instant::now();
    // A long run takes what it takes.
    let is_long = ["PQWG_EVENTS", "PQWG_JOINS"].iter().any(|name| env::var_os(name).is_some());
    let limit = if is_long { 20 * TIME_LIMIT } else { TIME_LIMIT };
    while child.try_wait().unwrap().is_none() && start.elapsed() < limit {
        thread::sleep(Duration::from_millis(20));
    }
    let _ = child.kill();
    let status = child.wait().unwrap();

    let mut bytes = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut bytes)).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    print!("{text}");
    assert!(status.success() && text.contains(FINISHED), "{status} after {:.0?}", start.elapsed());
}

fn isolated(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("unshare");
    if !nix::unistd::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--pid", "--kill-child", "--mount-proc", "--net"]).arg(program);
    command.env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default()));
    command.stdin(Stdio::null());
    command
}

fn lack(needs: &[&str]) -> Option<String> {
    let works = |script: &str| {
        isolated("sh").args(["-c", script]).output().is_ok_and(|o| o.status.success())
    };
    if !works(
        "ip link add one type veth peer name two && ip tuntap add mode tun && test -d /proc/sys/net/ipv6",
    ) {
        return Some(
            "needs `unshare`, `ip`, IPv6 and the right to make namespaces and TUN devices".into(),
        );
    }
    let is_met = |need: &str| match need {
        "root" => nix::unistd::geteuid().is_root(),
        "nft" => works("nft add table inet probe"),
        program => works(&format!("command -v {program}")),
    };
    needs.iter().find(|need| !is_met(need)).map(|need| format!("needs {need}"))
}

/// Joins two hosts with a veth pair. On each, the device is named after the other host.
/// Addresses are separated by spaces.
pub fn wire(a: &Host, a_addresses: &str, b: &Host, b_addresses: &str) {
    a.sh(format!(
        "ip link add name {} type veth peer name {} netns {}",
        b.name,
        a.name,
        b.net_path()
    ));
    let ends = [(a, &b.name, a_addresses), (b, &a.name, b_addresses)];
    for (host, device, addresses) in ends {
        host.sh(format!(
            "for a in {addresses}; do ip address add $a dev {device} nodad; done; ip link set dev {device} up"
        ));
    }
    for (host, device, _) in ends {
        eventually("the wire is up", || {
            host.sh(format!("ip link show dev {device}")).contains("state UP")
        });
    }
}

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: impl Display, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Asserts that `text` has `part`, and shows both if not.
#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: impl AsRef<str>) {
    let (text, part) = (text.as_ref(), part.as_ref());
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
