//! What a reload would do.

use std::collections::BTreeSet;
use std::path::Path;

use pqwg_config::change::{Difference, State};
use pqwg_config::config::{Config, Forward};
use pqwg_config::names::NamedHost;
use pqwg_config::words::join;
use pqwg_config::{Mode, Status};
use pqwg_control::{Client, ClientError};

use super::reload::{HOOKS_CHANGED, with_running_keys};
use super::require_key;
use crate::footprint::{Item, MAIN_TABLE, Plan, Protection, Stage};
use crate::needs::Needs;
use crate::{Error, Host};

/// The state before and after a reload that has not been made.
#[derive(Debug)]
#[non_exhaustive]
pub struct Preview {
    /// The daemon's state now.
    pub running: Status,
    /// The settings that it would have.
    pub wanted: Status,
    /// How the two differ.
    pub differences: Vec<Difference>,
    /// What the host would lose, in words.
    pub removed: Vec<String>,
    /// What the host would gain, in words.
    pub added: Vec<String>,
    /// What it could not change, in words.
    pub unapplied: Option<&'static str>,
}

impl Host {
    /// Makes the checks of [`Self::reload`] that need no change, and says what it would do.
    pub fn preview(&self, config: &Config, path: &Path) -> Result<Preview, Error> {
        let mut client = Client::connect(&self.name)?;
        require_key(config, path)?;
        let running = client.status(false)?;
        let mut request = with_running_keys(config.to_request(Mode::Sync), config, &mut client)?;
        let (mut before, mut after) = Default::default();
        if let Some(current) = &self.current {
            let needs = self.wish(config, path)?.needs;
            before = words(current.needs.as_ref(), &current.plan);
            after = words(Some(&needs), &current.plan.next(&needs, Stage::Run)?);
            let (baseline, _) = self.journal.baseline().unwrap_or_default().reloaded(config);
            if baseline.has_hook_changes() {
                baseline.keep_hook_changes(&mut request, &running);
            }
        }
        let only_in = |one: &BTreeSet<String>, other| one.difference(other).cloned().collect();
        let (removed, added) = (only_in(&before, &after), only_in(&after, &before));
        let mut state = State::of(&running);
        let change = state.plan(request).map_err(|refusal| ClientError::Refused {
            errno: refusal.errno(),
            message: refusal.to_string(),
        })?;
        state.commit(&change);
        let (wanted, differences) = (state.to_status(), change.differences());
        let unapplied = self.has_other_hooks(config).then_some(HOOKS_CHANGED);
        Ok(Preview { running, wanted, differences, removed, added, unapplied })
    }
}

/// Leaves out what only follows from the rest, such as policy rules.
fn words(needs: Option<&Needs>, plan: &Plan) -> BTreeSet<String> {
    let is_usual = |table| table == MAIN_TABLE || plan.numbers.is_some_and(|it| it.table == table);
    let describe = |item: &Item| match item {
        Item::DeviceUp { mtu } => vec![format!("MTU {mtu}")],
        Item::Address(address) => vec![format!("address {address}")],
        Item::Route { table, prefix } if is_usual(*table) => vec![format!("route {prefix}")],
        Item::Steer { prefix, .. } => vec![format!("route {prefix}")],
        Item::Route { table, prefix } => vec![format!("route {prefix} in table {table}")],
        Item::Names(hosts) => {
            let line =
                |it: &NamedHost| format!("name {} for {}", it.name, join(&it.addresses, ", "));
            hosts.iter().map(line).collect()
        }
        Item::Dns(dns) => {
            let servers = dns.servers.iter().map(|server| format!("name server {server}"));
            servers.chain(dns.search.iter().map(|it| format!("search domain {it}"))).collect()
        }
        _ => Vec::new(),
    };
    let mut words: BTreeSet<_> = plan.items.iter().flat_map(describe).collect();
    words.extend(match plan.effect.protection {
        Protection::None => None,
        Protection::Routed => Some("kill switch (auto)".into()),
        Protection::All => Some("kill switch".into()),
    });
    for needs in needs.iter() {
        let allowed = needs.allowed.iter().filter(|_| plan.effect.protection != Protection::None);
        words.extend(allowed.map(|prefix| format!("kill switch exception {prefix}")));
        words.extend(
            (needs.forward != Forward::Off).then(|| format!("forwarding ({})", needs.forward)),
        );
    }
    words
}
