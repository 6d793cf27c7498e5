//! `show`: running interfaces, for people and for scripts.

mod fields;
mod host;
mod human;
pub(crate) mod json;
mod watch;

use std::env;
use std::io::{self, IsTerminal};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use pqwg_config::Status;
use pqwg_control::{Client, ClientError};

use crate::host::refuse_blocked;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An interface, `all`, or `interfaces` for their names
    #[arg(value_name = "IFACE", default_value = "all")]
    interface: String,
    /// Print only this, tab-separated
    field: Option<fields::Field>,
    /// Print JSON, which holds no secrets
    #[arg(long, conflicts_with = "field")]
    json: bool,
    /// Show only this peer: its name, fingerprint or public key
    #[arg(long, value_name = "PEER")]
    peer: Option<String>,
    /// Keep a table of the peers up to date, with their rates; q quits
    #[arg(long, conflicts_with_all = ["field", "json"])]
    watch: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if args.watch || args.peer.is_some() {
        return show_peers(args);
    }
    let all = matches!(args.interface.as_str(), "all" | "interfaces");
    ensure!(args.interface != "interfaces" || args.field.is_none(), "`interfaces` takes no field");
    let (mut running, failure) = if all {
        every_interface()?
    } else {
        refuse_blocked(&args.interface)?;
        (vec![(args.interface.clone(), Client::connect(&args.interface)?.status(false)?)], None)
    };
    running.iter_mut().for_each(|(_, status)| status.add_rules_of_groups());

    if args.interface == "interfaces" {
        let names = running.iter().map(|(name, _)| name.as_str());
        if args.json {
            output::line(names.collect::<serde_json::Value>())?;
        } else if !running.is_empty() {
            output::line(output::join(names, " "))?;
        }
    } else if args.json {
        let objects: Vec<_> =
            running.iter().map(|(name, status)| json::render(name, status)).collect();
        match (all, objects.as_slice()) {
            (false, [object]) => output::line(format_args!("{object:#}"))?,
            _ => output::line(format_args!("{:#}", serde_json::Value::from(objects)))?,
        }
    } else {
        for (index, (name, status)) in running.iter().enumerate() {
            match args.field {
                Some(field) => output::print(fields::render(field, all.then_some(name), status)?)?,
                None if index > 0 => output::line("").and_then(|()| print(name, status))?,
                None => print(name, status)?,
            }
            if args.field.is_none() {
                pqwg_host::forwarding_faults(name, status).iter().for_each(output::warn);
            }
        }
    }
    match failure {
        Some(error) => bail!(error),
        None if all => pqwg_host::interfaces().iter().try_for_each(|name| refuse_blocked(name)),
        None => Ok(()),
    }
}

fn show_peers(args: &Args) -> Result<()> {
    let name = match args.interface.as_str() {
        "interfaces" => bail!("`interfaces` takes neither --peer nor --watch"),
        "all" => only_interface()?,
        name => name.into(),
    };
    refuse_blocked(&name)?;
    let mut status = Client::connect(&name)?.status(false)?;
    keep_only(&name, args.peer.as_deref(), &mut status)?;
    if args.watch {
        return watch::run(&name, args.peer.as_deref(), status.peers);
    }
    status.peers.iter().try_for_each(|peer| match args.field {
        Some(field) => output::print(fields::render(
            field,
            (args.interface == "all").then_some(&name),
            &status,
        )?),
        None if args.json => output::line(format_args!("{:#}", json::peer(peer))),
        None => output::print(view().render_peer(peer)),
    })
}

fn only_interface() -> Result<String> {
    match every_interface()? {
        (_, Some(error)) => bail!(error),
        (running, None) => match running.as_slice() {
            [] => bail!("no interface is running"),
            [(name, _)] => Ok(name.clone()),
            _ => {
                bail!("name one interface: {}", output::join(running.iter().map(|it| &it.0), ", "))
            }
        },
    }
}

fn keep_only(interface: &str, peer: Option<&str>, status: &mut Status) -> Result<()> {
    let Some(wanted) = peer else { return Ok(()) };
    let is_meant = pqwg_fleet::matcher(wanted);
    status.peers.retain(|peer| is_meant(&peer.name, peer.fingerprint));
    ensure!(!status.peers.is_empty(), "{interface} has no peer {wanted:?}");
    Ok(())
}

/// Prints one interface for people.
pub(crate) fn print(name: &str, status: &Status) -> Result<()> {
    output::print(view().render(name, status, pqwg_host::report(name).as_ref()))
}

fn view() -> human::View {
    human::View {
        now: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        colour: has_colour(),
        reveal: env::var_os("WG_HIDE_KEYS").is_some_and(|value| value == "never"),
    }
}

fn has_colour() -> bool {
    io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

type Running = Vec<(String, Status)>;

/// Every interface that answers, and the first failure. Dead and foreign sockets are none.
fn every_interface() -> Result<(Running, Option<ClientError>)> {
    let names = pqwg_control::interfaces()
        .with_context(|| format!("cannot list {}", pqwg_control::run_dir().display()))?;
    let (mut running, mut failure) = (Vec::new(), None);
    for name in names {
        match Client::connect(&name).and_then(|mut client| client.status(false)) {
            Ok(status) => running.push((name, status)),
            Err(ClientError::NotRunning(_) | ClientError::Foreign(_)) => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Ok((running, failure))
}
