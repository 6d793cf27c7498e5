//! Records in the log which peers come, change and go. It names settings, and never their values.

use std::collections::BTreeSet;

use pqwg_config::PeerSetup;
use pqwg_config::config::Key;
use pqwg_config::text::as_configured;

use super::Control;
use super::plan::Plan;

/// More changes than this in one request are only counted, or a large config would flood the log.
const MAX_LINES: usize = 1000;

impl Control {
    /// Call it before the plan is carried out.
    pub(super) fn log_changes(&self, plan: &Plan) {
        if !log::log_enabled!(log::Level::Info) {
            return;
        }
        let rerouted: BTreeSet<_> = (plan.prefixes.iter())
            .map(|(prefix, new)| [self.device.allowed_ip_owner(*prefix), *new])
            .filter(|[old, new]| old != new)
            .flatten()
            .flatten()
            .collect();
        let (mut added, mut changed) = (Vec::new(), Vec::new());
        for new in plan.peers.iter().map(|planned| &planned.configured) {
            let id = new.key.fingerprint();
            match self.peers.get(&id).map(|peer| &peer.configured) {
                None => added.push(new),
                Some(old) if old != new || rerouted.contains(&id) => changed.push((old, new)),
                Some(_) => {}
            }
        }
        let removed: Vec<_> = plan.removed.iter().filter_map(|id| self.peers.get(id)).collect();

        let counts = [added.len(), changed.len(), removed.len()];
        if counts.iter().sum::<usize>() > MAX_LINES {
            let [added, changed, removed] = counts;
            return log::info!("peers: {added} added, {changed} changed, {removed} removed");
        }
        removed.iter().for_each(|peer| log::info!("peer {}: removed", label(&peer.configured)));
        added.iter().for_each(|peer| log::info!("peer {}: added", label(peer)));
        for (old, new) in changed {
            let mut keys =
                as_configured(&old.to_status()).differing(&as_configured(&new.to_status()));
            keys.extend(rerouted.contains(&new.key.fingerprint()).then_some(Key::AllowedIPs));
            if !keys.is_empty() {
                let keys: Vec<_> = keys.iter().map(Key::to_string).collect();
                log::info!("peer {}: changed {}", label(new), keys.join(", "));
            }
        }
    }
}

/// With the fingerprint, since a name may pass from one key to another.
fn label(peer: &PeerSetup) -> String {
    let id = peer.key.fingerprint();
    peer.name.as_ref().map_or_else(|| id.to_string(), |name| format!("{name} ({id})"))
}
