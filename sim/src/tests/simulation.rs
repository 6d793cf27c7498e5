//! The simulator and the loss model, at the size that suits every test run.

use std::panic::catch_unwind;

use pqwg_proto::{Protocol, Suite};

use crate::loss::Model;
use crate::{Tally, ms, script_from_seed, simulate};

/// `PQWG_SEEDS=FIRST..END` chooses other seeds.
#[test]
fn invariants_hold_through_random_mishaps() {
    let seeds = std::env::var("PQWG_SEEDS").unwrap_or("0..100".into());
    let (first, end) = seeds.split_once("..").expect("PQWG_SEEDS is FIRST..END");
    let (mut tally, mut failed) = (Tally::default(), Vec::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        match catch_unwind(|| simulate(&script_from_seed(seed))) {
            Ok(run) => tally += run,
            Err(_) => failed.push(seed),
        }
    }
    println!("seeds {seeds}: {tally:?}");
    assert!(failed.is_empty(), "{} seeds failed: {failed:?}", failed.len());
    assert!(tally.packets > 0, "PQWG_SEEDS is empty");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let run = |seed| simulate(&script_from_seed(seed));
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn the_default_suite_connects_in_two_and_a_half_seconds_at_twenty_percent_loss() {
    let times = Model::new(Protocol::PostQuantum(Suite::default())).measure(ms(200), 0.2, 1000);
    assert!(times.percentile(95) <= ms(2500), "{:?}", times.percentile(95));
    assert!(times.percentile(95) > times.percentile(5), "the path lost nothing");
}
