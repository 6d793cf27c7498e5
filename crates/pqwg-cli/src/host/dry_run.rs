//! `pqwg reload --dry-run`.

use std::collections::{HashMap, HashSet};
use std::iter::successors;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use pqwg_config::change::{Change, Difference};
use pqwg_config::config::Key;
use pqwg_config::{PeerStatus, Status};
use pqwg_control::Client;
use pqwg_host::{Host, Preview};
use pqwg_proto::IpNet;

use super::as_started;
use crate::output;
use crate::target::Target;

/// Says what a reload would change and whom it would cut off. It prints no value of a setting.
pub(super) fn dry_run(target: &Target) -> Result<()> {
    Client::connect(&target.name)?;
    let (host, target) = (Host::lock(&target.name)?, as_started(target));
    let config = target.load()?;
    let Preview { mut running, mut wanted, differences, removed, added, unapplied, .. } =
        host.preview(&config, &target.path)?;
    drop(host);

    let mut lines: Vec<_> = differences.iter().map(describe).collect();
    lines.extend(removed.iter().map(|item| format!("- {item}")));
    lines.extend(added.iter().map(|item| format!("+ {item}")));
    lines.extend(unapplied.map(|what| format!("~ hooks: {what}")));
    [&mut running, &mut wanted].into_iter().for_each(Status::add_rules_of_groups);
    lines.extend(cut_off(&running, &wanted, &differences));
    output::line(if lines.is_empty() { "unchanged".into() } else { lines.join("\n") })
}

fn describe(difference: &Difference) -> String {
    let subject = difference.subject();
    match &difference.change {
        Change::Added => format!("+ {subject}"),
        Change::Removed => format!("- {subject}"),
        Change::Settings(keys) => format!("~ {subject}: {}", output::join(keys, ", ")),
    }
}

fn cut_off(running: &Status, wanted: &Status, changes: &[Difference]) -> Vec<String> {
    let after: HashMap<_, _> = wanted.peers.iter().map(|peer| (peer.fingerprint, peer)).collect();
    let keys: HashMap<_, _> = (changes.iter())
        .filter_map(|it| match &it.change {
            Change::Settings(keys) => Some((it.peer, keys.as_slice())),
            _ => None,
        })
        .collect();
    let shrunk = shrunk_prefixes(running, wanted);
    let line = |old: &PeerStatus| {
        let changes = |key| {
            [None, Some(old.fingerprint)]
                .iter()
                .filter_map(|of| keys.get(of))
                .any(|it| it.contains(&key))
        };
        let reasons = match after.get(&old.fingerprint) {
            Some(new) => reasons((running, old), (wanted, new), changes, &shrunk),
            None => vec!["it is removed".into()],
        };
        let label = old.label();
        let state = if old.session.is_some() { "connected" } else { "not connected" };
        (!reasons.is_empty())
            .then(|| format!("! {label} ({state}) is cut off: {}", reasons.join("; ")))
    };
    running.peers.iter().filter_map(line).collect()
}

/// The prefixes of which a part would go to another peer.
fn shrunk_prefixes(running: &Status, wanted: &Status) -> HashSet<IpNet> {
    let owned = |status: &Status| -> HashMap<_, _> {
        let peers = status.peers.iter();
        peers.flat_map(|it| it.allowed_ips.iter().map(|&prefix| (prefix, it.fingerprint))).collect()
    };
    let before = owned(running);
    let taken_from = |(prefix, owner)| {
        let around =
            successors(Some(prefix), IpNet::supernet).find(|it| before.contains_key(it))?;
        (before[&around] != owner).then_some(around)
    };
    owned(wanted).into_iter().filter_map(taken_from).collect()
}

/// Why a peer that stays would lose some or all of its traffic, if its own config stays as it is.
fn reasons(
    (running, old): (&Status, &PeerStatus),
    (wanted, new): (&Status, &PeerStatus),
    changes: impl Fn(Key) -> bool,
    shrunk: &HashSet<IpNet>,
) -> Vec<String> {
    let loses_our_key = if old.protocol.is_post_quantum() {
        let in_use = if old.uses_previous_key {
            &running.previous_private_key
        } else {
            &running.private_key
        };
        in_use.is_some() && ![&wanted.private_key, &wanted.previous_private_key].contains(&in_use)
    } else {
        running.classic_private_key.is_some()
            && running.classic_private_key != wanted.classic_private_key
    };
    let calls_us = new.configured_endpoint.is_none() && new.fallback.is_empty();
    let is_on_websocket = old.path.as_deref() == Some("websocket");
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let has_expired = |peer: &PeerStatus| peer.expires.is_some_and(|end| end.unix() <= now);
    let stays = |rule| new.may_reach.iter().any(|it| it.covers(rule));
    let loses_rule = old.may_reach.is_empty() || !old.may_reach.iter().all(stays);
    let causes = [
        (has_expired(new) && !has_expired(old), "its Expires has passed"),
        (loses_rule && !new.may_reach.is_empty(), "it keeps only what its new MayReach allows"),
        (loses_our_key, "it needs our new public key"),
        (changes(Key::PresharedKey), "it needs the new preshared key for its next handshake"),
        (calls_us && changes(Key::ListenPort), "it needs our new port"),
        (calls_us && is_on_websocket && changes(Key::WebSocketListen), "its WebSocket closes"),
        (old.relay && !new.relay, "we stop relaying for it"),
    ];
    let mut reasons: Vec<_> = causes.iter().filter(|it| it.0).map(|it| it.1.to_owned()).collect();

    let kept: HashSet<_> = IpNet::aggregate(&new.allowed_ips).into_iter().collect();
    let is_lost = |&&prefix: &&IpNet| {
        shrunk.contains(&prefix)
            || !successors(Some(prefix), IpNet::supernet).any(|wider| kept.contains(&wider))
    };
    let lost = output::join(old.allowed_ips.iter().filter(is_lost), ", ");
    reasons.extend((!lost.is_empty()).then(|| format!("it loses all or part of {lost}")));
    reasons
}
