//! `peer add`.

use anyhow::{Context, Result, ensure};
use pqwg_config::config::{Key, value};
use pqwg_config::text::Lines;
use pqwg_proto::{Protocol, Suite};

use super::client::{ClientOptions, Delivery};
use super::credentials::{KeyOptions, check_allowed};
use super::issue::{Issue, Subject};
use super::server::{self, Done, Report, Server};
use super::terms::{Edits, Holder, Terms};
use super::{roster, set};
use crate::target::Target;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server's interface or config
    #[arg(value_name = "NAME|FILE")]
    target: Target,
    /// The client's name; a classical peer of this name is upgraded and keeps its addresses
    peer: String,
    #[command(flatten)]
    delivery: Delivery,
    #[command(flatten)]
    report: Report,
    #[command(flatten)]
    keys: KeyOptions,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    client: ClientOptions,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let name = &value::name(&args.peer).context("the peer's name")?;
    server::change(&args.target, args.report, |server| {
        let Some(index) = server.find(name)? else { return add(args, server, name, None) };
        let is_classical = !server.peers()[index].public_key.protocol().is_post_quantum();
        if is_classical && !args.keys.classic {
            ensure!(
                !args.report.ensure,
                "{name} is a classical peer; add --classic to keep it so, or leave out --ensure to \
                 upgrade it, which cuts its device off until that has the new config"
            );
            return add(args, server, name, Some(index));
        }
        ensure!(
            args.report.ensure,
            "there is already a peer named {name}; choose another name, or use `pqwg peer reissue`"
        );
        bring_in_line(args, server, name, index)
    })
}

fn add(args: &Args, server: &Server, name: &str, upgraded: Option<usize>) -> Result<Done> {
    let of_mesh = roster::members(&server.file.config).next().filter(|_| args.terms.mesh);
    let protocol = of_mesh.map(|member| member.public_key.protocol());
    let protocol = protocol.unwrap_or(Protocol::PostQuantum(Suite::default()));
    let credentials = args.keys.credentials(protocol, None)?;
    check_allowed(&server.file.config, credentials.key.protocol())?;

    let mut edits = Edits::default();
    let holder = upgraded.map_or(Holder::New, |index| Holder::Upgraded(&server.peers()[index]));
    args.terms.write(server, holder, &mut edits)?;
    let mut name_line = Lines::default();
    name_line.put(Key::Name, name);
    let issue = Issue {
        subject: upgraded.map_or(Subject::New(name_line), Subject::At),
        credentials: Some(credentials),
        edits,
        terms: Some(&args.terms),
        client: &args.client,
        delivery: &args.delivery,
        as_json: args.report.json,
    };
    issue.run(server).with_context(|| format!("{name} was not added"))
}

/// `--ensure` for a peer that exists. Its keys never change here: that would cut its device off.
fn bring_in_line(args: &Args, server: &Server, name: &str, index: usize) -> Result<Done> {
    let peer = &server.peers()[index];
    ensure!(
        args.keys.are_met_by(peer)?,
        "there is already a peer named {name}, with other keys than these options ask for; \
         `pqwg peer reissue` replaces them"
    );
    let mut edits = Edits::default();
    args.terms.write(server, Holder::Changed(peer), &mut edits)?;
    set::update(server, index, &edits, Some(&args.client))
}
