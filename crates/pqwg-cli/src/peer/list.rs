//! `peer list`.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use pqwg_config::config::{Config, PeerConfig};
use pqwg_config::words::span;
use pqwg_config::{Expires, Invited, PeerStatus, Status};
use pqwg_proto::{Destination, Fingerprint, Policy, Protocol};
use serde_json::Value;

use crate::editing::running_status;
use crate::target::Target;
use crate::{host, output, show};

const HEADINGS: [&str; 9] = [
    "NAME",
    "ALLOWED IPS",
    "SUITE",
    "GROUPS",
    "MAY REACH",
    "EXPIRES",
    "LATEST HANDSHAKE",
    "PROFILE",
    "NOTE",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server's interface or config
    #[arg(value_name = "NAME|FILE")]
    target: Target,
    /// List only the peers that may open this, or with no port anything at this address
    #[arg(long, value_name = "ADDRESS[:PORT/PROTOCOL]")]
    reaches: Option<Destination>,
    /// Print an array of objects, as `show --json` has them for peers
    #[arg(long)]
    json: bool,
}

/// Where a peer is written down.
#[derive(Clone, Copy)]
enum Source {
    Config,
    PeersFile,
    /// Nowhere: only the running interface has it.
    Interface,
    /// In the config, with no key yet.
    Invitation,
}

struct Entry {
    peer: PeerStatus,
    source: Source,
    has_next_key: bool,
    is_exit: bool,
    invitation: Option<Invited>,
    /// `None` while the interface is down.
    is_running: Option<bool>,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let target = host::as_started(&args.target);
    let config = target.load()?;
    let running = running_status(&target, &config).unwrap_or_else(|error| {
        output::warn(error);
        None
    });
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let wanted = args.reaches.map(|it| reaching(&config, running.as_ref(), it, now));
    let mut entries = entries(&config, running);
    if let Some((wanted, destination)) = wanted.zip(args.reaches) {
        let invited = invited_to(&config, destination, now);
        entries.retain(|it| match it.source {
            Source::Invitation => invited.contains(&it.peer.name),
            _ => wanted.contains(&it.peer.fingerprint),
        });
    }
    if args.json {
        return output::line(format_args!(
            "{:#}",
            Value::from_iter(entries.iter().map(|it| it.json(now)))
        ));
    }
    print_table(HEADINGS, entries.iter().map(|it| it.row(now)))
}

/// Leaves out the columns after the third that no row fills.
pub(super) fn print_table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    let rows = rows.map(|row| row.map(|cell| if cell.is_empty() { "-".into() } else { cell }));
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    // One long list must not push every other row's columns off the screen.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count().min(44)).max();
    let columns: Vec<_> = (0..N)
        .filter(|&column| column < 3 || rows[1..].iter().any(|row| row[column] != "-"))
        .map(|column| (column, width(column).unwrap_or_default()))
        .collect();
    let line = |row: &[String; N]| {
        let cells = columns.iter().map(|&(column, width)| format!("{:width$}", row[column]));
        output::join(cells, "  ").trim_end().to_owned()
    };
    output::line(output::join(rows.iter().map(line), "\n"))
}

/// The unexpired peers that the file lets reach `destination`, or the running interface does.
fn reaching(
    config: &Config,
    running: Option<&Status>,
    destination: Destination,
    now: Duration,
) -> HashSet<Fingerprint> {
    let lasts = |end: Option<Expires>| end.is_none_or(|end| now < end.unix());
    let written = config.peers.iter().zip(config.terms()).filter(|(peer, terms)| {
        !peer.is_dropped && lasts(peer.expires) && terms.reaches(destination)
    });
    let written: HashSet<_> = written.map(|(peer, _)| peer.public_key.fingerprint()).collect();
    let Some(status) = running else { return written };
    let policy = status.policy();
    let in_force = status.peers.iter().filter(|peer| {
        let rules = policy.may_reach(&peer.may_reach, &peer.groups);
        !peer.is_next_key && lasts(peer.expires) && rules.is_none_or(|it| it.reaches(destination))
    });
    let unwritten = Vec::from_iter(in_force.filter(|peer| !written.contains(&peer.fingerprint)));
    if let Some(peer) = unwritten.first() {
        let (peers, name) = (output::count(unwritten.len() as u64, "peer"), peer.label());
        output::warn(format_args!("only the running interface lets {peers} in, such as {name}"));
    }
    written.into_iter().chain(unwritten.iter().map(|peer| peer.fingerprint)).collect()
}

/// The names of the open invitations whose holders could join, and then reach `destination`.
fn invited_to(
    config: &Config,
    destination: Destination,
    now: Duration,
) -> HashSet<&Option<String>> {
    let policy = config.policy();
    let invited = config.invited.iter().filter(|peer| {
        let rules = policy.may_reach(&peer.may_reach, &peer.groups);
        peer.invitation.as_ref().is_some_and(|it| it.uses > 0 && now < it.until.unix())
            && peer.expires.is_none_or(|end| now < end.unix())
            && rules.is_none_or(|it| it.reaches(destination))
    });
    invited.map(|peer| &peer.name).collect()
}

/// The file's peers, with their state if they are running, and then those that only run.
fn entries(config: &Config, mut running: Option<Status>) -> Vec<Entry> {
    running.iter_mut().for_each(Status::add_rules_of_groups);
    let policy = Policy::new(&config.interface.groups);
    let all_running = || running.iter().flat_map(|status| &status.peers);
    let mut unmatched: HashMap<_, _> = all_running().map(|peer| (peer.fingerprint, peer)).collect();
    let mut entries = Vec::new();
    let as_written = |written: &PeerConfig| {
        let mut peer = written.to_status();
        let rules = policy.may_reach(&written.may_reach, &written.groups);
        peer.may_reach = rules.map(|rules| rules.entries()).unwrap_or_default();
        peer
    };
    for written in &config.peers {
        let mut peer = as_written(written);
        let state = unmatched.remove(&peer.fingerprint);
        state.into_iter().for_each(|state| peer.take_state_from(state));
        let next = written.successor().map(|next| next.public_key.fingerprint());
        next.inspect(|next| _ = unmatched.remove(next));
        let source = if written.is_shared { Source::PeersFile } else { Source::Config };
        entries.push(Entry {
            peer,
            source,
            has_next_key: next.is_some(),
            is_exit: written.is_exit,
            invitation: written.invitation.clone().filter(|it| it.uses > 0),
            is_running: running.is_some().then_some(state.is_some()),
        });
    }
    let unwritten = all_running().filter(|peer| unmatched.contains_key(&peer.fingerprint)).cloned();
    entries.extend(unwritten.map(|peer| Entry {
        peer,
        source: Source::Interface,
        has_next_key: false,
        is_exit: false,
        invitation: None,
        is_running: Some(true),
    }));
    entries.extend(config.invited.iter().filter_map(|section| {
        let (mut peer, invitation) = (as_written(section), section.invitation.clone());
        peer.protocol = Protocol::PostQuantum(invitation.as_ref()?.suite);
        let source = Source::Invitation;
        Some(Entry {
            peer,
            source,
            has_next_key: false,
            is_exit: section.is_exit,
            invitation,
            is_running: None,
        })
    }));
    entries
}

fn invitation_note(Invited { until, uses, .. }: &Invited, now: Duration) -> String {
    match uses {
        _ if until.unix() <= now => "invitation expired".into(),
        0 => "invitation used up".into(),
        1 => format!("invited until {until}"),
        _ => format!("{uses} more invited until {until}"),
    }
}

impl Entry {
    fn json(&self, now: Duration) -> Value {
        let mut object = show::json::peer(&self.peer);
        object["source"] = match self.source {
            Source::Config => "config",
            Source::PeersFile => "peers_file",
            Source::Interface => "interface",
            Source::Invitation => "invitation",
        }
        .into();
        if matches!(self.source, Source::Invitation) {
            object["fingerprint"] = Value::Null;
        }
        if let Some(Invited { until, uses, .. }) = &self.invitation {
            object["invitation"] =
                serde_json::json!({ "expires": until.to_string(), "uses": uses });
        }
        object["exit"] = self.is_exit.into();
        object["running"] = (self.is_running == Some(true)).into();
        object["expired"] = self.peer.expires.is_some_and(|end| end.unix() <= now).into();
        object
    }

    fn row(&self, now: Duration) -> [String; 9] {
        let peer = &self.peer;
        let ago = |then: Duration| match now.saturating_sub(then).as_secs() {
            0 => "now".into(),
            seconds => format!("{} ago", span(seconds).split(',').next().unwrap_or_default()),
        };
        let invited = self.invitation.as_ref().map(|it| invitation_note(it, now));
        let note = match (self.source, self.is_running) {
            (Source::Interface, _) => "running, but not in the file",
            (_, Some(false)) => "not running until `pqwg reload`",
            (Source::PeersFile, _) => "from the PeersFile",
            _ if self.has_next_key => "until its new key connects",
            (Source::Invitation, _) => invited.as_deref().unwrap_or_default(),
            _ if invited.is_some() => &format!("new key: {}", invited.unwrap_or_default()),
            (Source::Config, _) if peer.relay && self.is_exit => "mesh, exit",
            (Source::Config, _) if peer.relay => "mesh",
            (Source::Config, _) => "",
        };
        let expires = peer.expires.map(|end| match end.warning(now) {
            Some(warning) => format!("{end} ({warning})"),
            None => end.to_string(),
        });
        let handshake = peer.latest_handshake.map(ago);
        [
            peer.label(),
            output::join(&peer.allowed_ips, ","),
            peer.protocol.name().into(),
            output::join(&peer.groups, ","),
            if peer.may_reach.is_empty() {
                "any".into()
            } else {
                output::join(&peer.may_reach, ",")
            },
            expires.unwrap_or_default(),
            handshake
                .or((self.is_running == Some(true)).then(|| "never".into()))
                .unwrap_or_default(),
            peer.follower.map(|it| it.to_string()).unwrap_or_default(),
            note.into(),
        ]
    }
}
