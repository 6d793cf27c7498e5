//! `group`: settings that many peers share, changed in the file and the running interface together.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use pqwg_config::config::{Config, GroupConfig, Key, PeerConfig};
use pqwg_fleet::{Terms, is_in, roster};
use pqwg_proto::{GroupName, Policy, Reach};
use serde_json::{Value, json};

use super::options::{Asks, Routing, setting, terms};
use super::report::{Outcome, Report};
use crate::editing::Editing;
use crate::target::Target;
use crate::{host, output};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a group or change it, in the config and the running interface
    Set(Box<Set>),
    /// Remove a group; members that are left without rules may reach nothing
    Remove(Subject),
    /// List the groups, with their members and settings
    List {
        /// The server's interface or config
        #[arg(value_name = "NAME|FILE")]
        target: Target,
        /// Print an array of objects
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Subject {
    /// The server's interface or config
    #[arg(value_name = "NAME|FILE")]
    target: Target,
    /// The group's name; every peer is in `all`
    group: GroupName,
    #[command(flatten)]
    report: Report,
}

#[derive(clap::Args)]
#[command(mut_arg("ensure", |it| it.hide(true)))]
#[command(mut_arg("dns", |it| it.help("The members' name servers and search domains, or `none`")))]
pub(crate) struct Set {
    #[command(flatten)]
    subject: Subject,
    /// What its members may open, as in 10.1.0.0/16,@servers:22/tcp,internet; or `routes`, `none` or `any`
    #[arg(long, value_name = "LIST", help_heading = "Limits")]
    may_reach: Vec<String>,
    /// The most that each member may send, and be sent, as in 40mbit or 5MB/s; or `off`
    #[arg(long, value_name = "RATE", help_heading = "Limits")]
    rate_limit: Option<String>,
    #[command(flatten)]
    routing: Routing,
}

impl Asks for Set {
    fn ask(&self, terms: &mut Terms) -> Result<()> {
        setting(terms, "--may-reach", Key::MayReach, &self.may_reach, None)?;
        setting(terms, "--rate-limit", Key::RateLimit, self.rate_limit.as_slice(), None)
    }
}

pub(crate) fn run(command: &Command) -> Result<()> {
    match command {
        Command::Set(args) => set(args),
        Command::Remove(subject) => remove(subject),
        Command::List { target, json } => list(&host::as_started(target).load()?, *json),
    }
}

fn set(args: &Set) -> Result<()> {
    let (terms, name) = (terms(&[args, &args.routing])?, args.subject.group);
    let editing = &Editing::begin(&args.subject.target)?;
    let edit = editing.server.set_group(name, &terms)?;
    let (config, members) = (edit.config(), members(edit.config(), name).count() as u64);
    let group = format!("group {name} ({})", output::count(members, "member"));
    let mut lines = vec![match editing.server.config().group(name) {
        None => format!("Added {group} to {}.", editing.server.file.path().display()),
        Some(_) if edit.changed.is_empty() => format!("Updated {group}."),
        Some(_) => format!("Changed the {} of {group}.", output::join(&edit.changed, ", ")),
    }];
    if edit.changed.contains(&Key::ClientRoutes) {
        let lacks = pqwg_host::forwarding_lacks(&editing.server.name, &config.interface);
        lacks.iter().for_each(output::warn);
    }
    lines.extend(left_to_do(editing, name, &edit.changed));
    let result = config.group(name).map(|group| describe(config, group));
    let report = Report { ensure: true, ..args.subject.report };
    report.tell(Outcome { lines, result }, editing.commit(edit)?)
}

fn remove(&Subject { ref target, group: name, report }: &Subject) -> Result<()> {
    let editing = &Editing::begin(target)?;
    let server = &editing.server;
    let mut running = server.running.iter().flat_map(|status| &status.groups);
    ensure!(
        report.ensure || server.config().group(name).is_some() || running.any(|it| it.name == name),
        "{} has no group {name}",
        server.file.path().display()
    );
    let edit = server.remove_group(name)?;
    let mut lines = vec![format!("Removed group {name} from {}.", server.file.path().display())];
    if let count @ 1.. = shut_out(edit.config()).saturating_sub(shut_out(server.config())) {
        let peers = output::count(count, "peer");
        lines.push(format!(
            "{peers} may now reach nothing, until `pqwg peer set` gives rules or a group."
        ));
    }
    lines.extend(left_to_do(editing, name, &[Key::MayReach]));
    report.tell(
        Outcome { lines, result: Some(json!({"name": name.to_string()})) },
        editing.commit(edit)?,
    )
}

/// How many peers may reach nothing.
fn shut_out(config: &Config) -> u64 {
    let policy = Policy::new(&config.interface.groups);
    let rules = config.peers.iter().filter_map(|it| policy.may_reach(&it.may_reach, &it.groups));
    rules.filter(|rules| rules.entries() == [Reach::NONE]).count() as u64
}

/// What the members need that do not follow this server.
fn left_to_do(editing: &Editing, name: GroupName, changed: &[Key]) -> Vec<String> {
    let members = || members(editing.server.config(), name);
    let is_theirs = changed.iter().any(|key| matches!(key, Key::ClientRoutes | Key::ClientDNS));
    let running = editing.server.running.iter().flat_map(|status| &status.peers);
    let followers: HashSet<_> =
        running.filter(|peer| peer.follower.is_some()).map(|peer| peer.fingerprint).collect();
    let follows = |peer: &PeerConfig| followers.contains(&peer.public_key.fingerprint());
    let configs = (is_theirs && !members().all(follows)).then(|| {
        "Members that do not follow this server need the change in their own configs: \
         `pqwg peer reissue --keep-key` prints one."
            .to_owned()
    });
    let is_in_roster = changed.contains(&Key::MayReach) && members().any(roster::is_member);
    configs.into_iter().chain(editing.server.roster_reminder().filter(|_| is_in_roster)).collect()
}

fn list(config: &Config, as_json: bool) -> Result<()> {
    if as_json {
        let groups = config.groups.iter().map(|group| describe(config, group));
        return output::line(format_args!("{:#}", Value::from_iter(groups)));
    }
    let row = |group: &GroupConfig| {
        [
            group.name.to_string(),
            members(config, group.name).count().to_string(),
            output::join(&group.may_reach, ","),
            output::join(&group.client_routes, ","),
            output::join(&group.client_dns, ","),
            group
                .rate_limit
                .map_or(if group.has_rate_limit { "off" } else { "" }.into(), |it| it.to_string()),
        ]
    };
    let headings = ["NAME", "MEMBERS", "MAY REACH", "ROUTES", "DNS", "RATE LIMIT"];
    super::list::print_table(headings, config.groups.iter().map(row))
}

fn members(config: &Config, name: GroupName) -> impl Iterator<Item = &PeerConfig> {
    config.peers.iter().filter(move |peer| is_in(&peer.groups, name))
}

fn describe(config: &Config, group: &GroupConfig) -> Value {
    json!({
        "name": group.name.to_string(),
        "members": members(config, group.name).map(PeerConfig::label).collect::<Value>(),
        "may_reach": group.may_reach.iter().map(ToString::to_string).collect::<Value>(),
        "routes": group.client_routes.iter().map(ToString::to_string).collect::<Value>(),
        "dns": group.client_dns,
        "rate_limit": group.rate_limit.map(|rate| rate.to_string()),
    })
}
