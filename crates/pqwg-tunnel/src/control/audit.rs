//! Records in the log which peers come, change and go. It names settings, and never their values.

use pqwg_config::change::{Change, Difference, Plan};
use pqwg_config::config::Key;

/// More changes than this in one request are only counted, or a large config would flood the log.
const MAX_LINES: usize = 1000;

pub(super) fn log(plan: &Plan) {
    if !log::log_enabled!(log::Level::Info) {
        return;
    }
    let mut all = plan.differences();
    if all.iter().any(|it| it.peer.is_none() && it.change.sets(Key::Groups)) {
        log::info!("groups: changed");
    }
    all.retain(|it| it.peer.is_some());
    if all.len() > MAX_LINES {
        let count = |change| all.iter().filter(|it| it.change == change).count();
        let (added, removed) = (count(Change::Added), count(Change::Removed));
        let changed = all.len() - added - removed;
        return log::info!("peers: {added} added, {changed} changed, {removed} removed");
    }
    // A name may pass from one key to another, so removals come first, and each line has both.
    all.sort_by_key(|it| it.change != Change::Removed);
    for Difference { peer, name, change, .. } in all {
        let Some(id) = peer else { continue };
        let label = name.map_or_else(|| id.to_string(), |name| format!("{name} ({id})"));
        match change {
            Change::Added => log::info!("peer {label}: added"),
            Change::Removed => log::info!("peer {label}: removed"),
            Change::Settings(keys) => {
                let keys: Vec<_> = keys.iter().map(ToString::to_string).collect();
                log::info!("peer {label}: changed {}", keys.join(", "));
            }
        }
    }
}
