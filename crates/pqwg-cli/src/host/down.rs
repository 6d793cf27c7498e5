//! `pqwg down`.

use anyhow::{Result, ensure};
use pqwg_config::config::{Config, InterfaceConfig};
use pqwg_control::Client;
use pqwg_edit::Turn;
use pqwg_host::{Host, Leave};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Interface, refuse_personal, say_whether, turn_as_started};
use crate::output;
use crate::target::{Target, has_same_key};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Succeed if it is down already, and print "changed" or "unchanged"
    #[arg(long)]
    ensure: bool,
    /// For systemd, which tidies up a moment after a stop, when a new `up` may have come
    #[arg(long, hide = true)]
    unless_running: bool,
    #[command(flatten)]
    interface: Interface,
}

/// What to do when SaveConfig fails.
#[derive(PartialEq, Eq)]
pub(super) enum Unsaved {
    StayUp,
    GoOn,
}

/// Stops an interface and undoes what `up` did, whether or not the daemon is alive.
pub(crate) fn down(args: &Args) -> Result<()> {
    let target = &args.interface.target;
    refuse_personal(&target.name)?;
    let (target, turn) = &turn_as_started(target, Turn::take_to_apply)?;
    let mut host = Host::lock_for_down(&target.name)?;
    if args.unless_running && pqwg_host::is_running(&target.name) {
        return Ok(());
    }
    let is_needed = host.needs_down()?;
    if !is_needed {
        pqwg_host::recover_dns()?;
    }
    ensure!(is_needed || args.ensure, "{} is not up", target.name);
    if is_needed {
        // The tunnel may be carrying the very session that asked for this.
        let _ignored = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        take_down(target, turn, &mut host, Unsaved::StayUp, Leave::Nothing)?;
    }
    if args.ensure { say_whether(is_needed) } else { Ok(()) }
}

/// The hidden `pqwg recover`, which runs at boot.
pub(crate) fn recover() -> Result<()> {
    pqwg_host::recover_dns()?;
    let results: Vec<_> =
        pqwg_host::interfaces().iter().map(|name| Host::lock(name)?.recover()).collect();
    Ok(results.into_iter().collect::<Result<(), _>>()?)
}

/// A broken file must not keep a user from getting the network back.
pub(super) fn take_down(
    target: &Target,
    turn: &Turn,
    host: &mut Host,
    unsaved: Unsaved,
    leave: Leave,
) -> Result<()> {
    let name = &target.name;
    let interface = Config::load(&target.path)
        .inspect_err(|error| output::warn(format_args!("skipping hooks and SaveConfig: {error}")))
        .unwrap_or_default()
        .interface;
    if interface.save_config
        && pqwg_host::is_running(name)
        && let Err(error) = save(target, turn, &interface)
    {
        if unsaved == Unsaved::StayUp {
            return Err(error.context(format!(
                "{name} stays up because SaveConfig failed; mend that, or remove the SaveConfig line"
            )));
        }
        output::warn(format_args!("SaveConfig failed: {error:#}"));
    }
    host.down(&interface, leave)?;
    output::note(format_args!("{name} is down"));
    Ok(())
}

fn save(target: &Target, turn: &Turn, file: &InterfaceConfig) -> Result<()> {
    let status = Client::connect(&target.name)?.status(false)?;
    // An `up` that was cut short leaves an empty daemon, and saving that would empty the file.
    if status.identities.is_empty() {
        output::warn(format_args!("not saving {}, which has no private key", target.name));
        return Ok(());
    }
    ensure!(
        has_same_key(&status, file),
        "it has another private key than {}, which would be lost",
        target.path.display()
    );
    crate::save_config(target, turn, &status)
}
