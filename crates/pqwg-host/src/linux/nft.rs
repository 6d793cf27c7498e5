//! Our own nftables tables.

use std::path::PathBuf;
use std::process::Stdio;

use crate::footprint::{Item, Plan, Verb};
use crate::journal::{self, Journal};
use crate::{Error, digest, tool};

pub(super) fn ask(args: &[&str]) -> Result<String, Error> {
    tool::run("nft", args, Stdio::null())
}

/// One script is one transaction.
pub(super) fn run(name: &str, script: &str) -> Result<(), Error> {
    tool::change(name, "nft", &["-f", "-"], script).map(drop)
}

/// The program can be there and the kernel's part missing. Only root can tell.
pub(super) fn is_usable() -> bool {
    !nix::unistd::geteuid().is_root() || ask(&["list", "tables"]).is_ok()
}

/// Adding replaces a table with no gap, and keeps its count.
pub(super) fn change(verb: Verb, name: &str, table: &str, chains: &str) -> Result<(), Error> {
    let mut script = format!("add table {table}\ndelete table {table}\n");
    if verb == Verb::Remove {
        run(name, &script)?;
        return journal::delete(&seal_path(name, table));
    }
    let counter = counts(chains).then(|| count(table).unwrap_or(0));
    let counter = counter.map(|count| format!("counter blocked {{ packets {count} bytes 0 }}\n"));
    script += &format!("table {table} {{\n{}{chains}}}\n", counter.unwrap_or_default());
    run(name, &script)?;
    // A table that is gone again at once has no seal, and so is found missing.
    journal::replace(&seal_path(name, table), &seal(table, chains).unwrap_or_default())
}

/// Whether the table is as it was when we had loaded these chains.
pub(super) fn is_intact(name: &str, table: &str, chains: &str) -> bool {
    let stored = journal::open(&seal_path(name, table)).ok().flatten();
    let stored = stored.and_then(|file| std::io::read_to_string(file).ok());
    stored.is_some() && stored == seal(table, chains)
}

/// nft lists rules in other words than it takes, so only two listings can be compared.
fn seal(table: &str, chains: &str) -> Option<String> {
    let listing = ask(&["--stateless", "list", "table", table]).ok()?;
    // Another program may have emptied it between our loading and our listing.
    let has_rules =
        |text: &str| ["accept\n", "drop\n", "mark set"].iter().any(|it| text.contains(it));
    has_rules(&listing).then(|| digest(&[chains, &listing]))
}

fn seal_path(name: &str, table: &str) -> PathBuf {
    Journal::of(name).path(&format!("{}-seal", table.split(' ').next().unwrap_or_default()))
}

fn counts(chains: &str) -> bool {
    chains.contains("counter name")
}

fn count(table: &str) -> Option<u64> {
    let listing = ask(&["list", "counter", table, "blocked"]).ok()?;
    listing.split_whitespace().skip_while(|&word| word != "packets").nth(1)?.parse().ok()
}

/// How many packets the plan's firewall has kept from leaving.
pub(crate) fn blocked_packets(plan: &Plan) -> Option<u64> {
    plan.items.iter().find_map(|item| match item {
        Item::Firewall { table, chains } if counts(chains) => count(table),
        _ => None,
    })
}
