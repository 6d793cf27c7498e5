//! The lab's own tools tell the truth.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::signal::{Signal, kill};

use super::{Host, Tunnel, run, wire, worker_of};

#[test]
fn hosts_are_apart_until_wired_and_a_capture_sees_the_wire() {
    run(&[], || {
        let (a, b) = (Host::new("east"), Host::new("west"));
        a.write("/etc/pqwg/note", "");
        assert!(!b.exists("/etc/pqwg/note"));

        wire(&a, "192.0.2.1/24 2001:db8::1/64", &b, "192.0.2.2/24 2001:db8::2/64");
        let mut capture = b.capture("east");
        a.ping("192.0.2.2");
        a.keep_pinging("2001:db8::2").finish();
        assert_eq!(capture.take().iter().filter(|packet| packet.protocol == 1).count(), 2);
        assert_eq!(a.transfer(&b, "192.0.2.2", 1 << 20).to_string(), "192.0.2.1");
    });
}

#[test]
fn a_packet_is_blocked_only_if_it_never_arrives() {
    run(&["nft"], || {
        let Tunnel { server, client, .. } = &Tunnel::connected();
        let arrivals = || {
            let pings = ["10.7.0.1", "fd07::1"].map(|to| client.ping_arrives(server, to, 56));
            (pings, ["10.7.0.1:22", "[fd07::1]:22"].map(|to| client.syn_arrives(server, to)))
        };
        let drop_in = |hook, rule| {
            server.sh(format!(
                "nft 'flush ruleset; table inet t {{ chain c {{ type filter hook {hook} priority 0; {rule} drop; }}; }}'"
            ))
        };
        drop_in("output", "oifname wg0");
        assert_eq!(arrivals(), ([true; 2], [true; 2]), "only the answers are dropped");
        drop_in("input", "iifname wg0");
        assert_eq!(arrivals(), ([false; 2], [false; 2]));

        let elsewhere = AssertUnwindSafe(|| client.assert_blocked(server, "10.7.0.9"));
        assert!(catch_unwind(elsewhere).is_err(), "a wrong address passes for a block");
    });
}

#[test]
fn a_daemon_that_gets_no_time_does_not_pass_for_a_block() {
    run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::connected();
        let worker = worker_of(server.daemon_pid("wg0"));
        kill(worker, Signal::SIGSTOP).unwrap();
        let _later = server.spawn(format!("sleep 2; kill -CONT {worker}"));
        assert!(client.ping_arrives(server, "10.7.0.1", 56));
    });
}
