//! Joins that are cut short. PQWG_JOINS sets their number, and PQWG_TEST_SEED varies them.

use std::time::Instant;
use std::{env, thread};

use nix::sys::signal::{Signal, kill};

use super::{CONFIG, join, started};
use crate::lab::{self, eventually, worker_of};

/// Pairs of hosts that work at once, since a lossy round mostly waits for timers.
const LANES: u64 = 4;

#[test]
fn a_join_that_is_killed_at_either_end_can_be_run_again_and_ends_as_one_peer() {
    lab::run(&["nft"], || {
        let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
        let (seed, rounds) =
            (number("PQWG_TEST_SEED").unwrap_or(1), number("PQWG_JOINS").unwrap_or(20));
        let lanes = (0..LANES).map(|lane| {
            let rng = fastrand::Rng::with_seed(seed * LANES + lane);
            thread::spawn(move || join_and_kill(rng, rounds.div_ceil(LANES)))
        });
        let lanes: Vec<_> =
            Vec::from_iter(lanes).into_iter().map(|it| it.join().unwrap()).collect();
        let cuts = [0, 1, 2, 3].map(|stage| lanes.iter().map(|cuts| cuts[stage]).sum::<u32>());
        println!("cut before the key, the admission and the config, and later: {cuts:?}");
    });
}

/// Counts the kills before the key is stored, before it is admitted, before the config is written, and after.
fn join_and_kill(mut rng: fastrand::Rng, rounds: u64) -> [u32; 4] {
    let (server, laptop) = started();
    let end_round = || {
        laptop.sh("pqwg down vpn; rm /etc/pqwg/vpn.conf /etc/pqwg/vpn.profile");
        server.sh("pqwg peer remove vpn laptop");
    };
    // The kills are spread over the time that a join takes here.
    let (line, start) = (server.sh("pqwg invite vpn laptop"), Instant::now());
    laptop.sh(join(&line, ""));
    let usual = start.elapsed();
    end_round();

    let mut cuts = [0; 4];
    for round in 0..rounds {
        let loss = [0, 0, 5, 20][rng.usize(..4)];
        let rule = format!("meta l4proto udp numgen random mod 100 < {loss} drop");
        let rule = if loss == 0 { "" } else { &rule };
        server.sh(format!(
            "nft 'table inet loss; delete table inet loss; table inet loss {{
                     chain in {{ type filter hook input priority 0; {rule}
                     }}
                     chain out {{ type filter hook postrouting priority 0; {rule}
                     }}
                 }}'"
        ));
        let line = server.sh("pqwg invite vpn laptop");
        let supervisor = server.daemon_pid("vpn");
        let victims = [None, Some(supervisor), Some(worker_of(supervisor))];
        let victim = victims[rng.usize(..3)];
        let mut first = laptop.spawn(format!("PQWG_INVITATION='{line}' exec pqwg join >log 2>&1"));
        thread::sleep(usual.mul_f64(rng.f64().powi(2) * if loss == 0 { 1.0 } else { 3.0 }));
        victim.inspect(|&victim| kill(victim, Signal::SIGKILL).unwrap());
        if victim.is_none() || rng.u8(..4) > 0 {
            first.signal(Signal::SIGKILL);
        }
        let stages = [
            !laptop.sh("ls -A /etc/pqwg").is_empty(),
            server.read(CONFIG).contains("PublicKey"),
            laptop.exists(CONFIG),
        ];
        cuts[stages.iter().filter(|&&it| it).count()] += 1;
        if victim.is_some() {
            eventually("the daemon is gone", || !server.is_running("vpn"));
            server.sh("pqwg up vpn");
        }

        if !first.wait().success() {
            laptop.sh(join(&line, ""));
        }
        server.sh("nft delete table inet loss");
        laptop.reach("10.7.0.1");
        let peers = server.status("vpn").peers.into_iter().map(|peer| peer.fingerprint.to_string());
        let own = laptop.sh("pqwg pubkey --config vpn | pqwg fingerprint");
        assert_eq!(Vec::from_iter(peers), [own], "round {round}");
        assert_eq!(server.read(CONFIG).matches("[Peer]").count(), 1, "round {round}");
        end_round();
        assert_eq!(laptop.sh("ls -A /etc/pqwg"), "", "round {round}");
    }
    cuts
}
