//! What peers cost while they do nothing.

use std::thread;
use std::time::Duration;

use pqwg_proto::{PrivateKey, Suite};

use super::with_releases;
use crate::lab::{Tunnel, eventually, mebibytes, thread_status, worker_of};

#[test]
fn ten_thousand_idle_peers_never_wake_the_worker_and_take_at_most_a_tenth_more_memory_than_before()
{
    with_releases(&["0.2.0"], &[], |release| {
        let Tunnel { server, .. } = &Tunnel::default();
        release.install(server);
        let section = |number: u16| {
            let mut seed = [7; 32];
            seed[..2].copy_from_slice(&number.to_le_bytes());
            let key = PrivateKey::from_bytes(seed).public_key(Suite::default()).unwrap();
            format!("[Peer]\nPublicKey = {key}\nAllowedIPs = fd08::{number:x}\n")
        };
        let peers: String = (0..10_000).map(section).collect();
        server.write("/etc/pqwg/peers.conf", peers);
        let [before, now] = ["released", "pqwg"].map(|program| {
            server.sh(format!("{program} up wg0"));
            let daemon = server.daemon_pid("wg0");
            let empty = mebibytes(daemon, "RssAnon");
            server.sh(format!("{program} addconf wg0 /etc/pqwg/peers.conf"));
            // Threads that have just had work may take some seconds to end.
            let wakeups = || thread_status(worker_of(daemon), "voluntary_ctxt_switches");
            eventually("no thread wakes for two seconds", || {
                let first = wakeups();
                thread::sleep(Duration::from_secs(2));
                first == wakeups()
            });
            let size = mebibytes(daemon, "RssAnon") - empty;
            server.sh(format!("{program} down wg0"));
            size
        });
        println!("MiB for the peers: {before:.1} before, {now:.1} now");
        assert!(before > 30.0 && now <= 1.1 * before);
    });
}
