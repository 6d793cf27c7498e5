//! `up`, `down`, `reload` and `check`.

pub(crate) mod daemon;
mod down;
mod dry_run;
mod pause;
mod reload;
mod up;

use std::path::Path;

use anyhow::{Result, ensure};
pub(crate) use down::{Args as DownArgs, down, recover};
pub(crate) use pause::{Args as PauseArgs, ResumeArgs, pause, resume};
use pqwg_edit::Turn;
pub(crate) use reload::reload;
pub(crate) use up::{Args as UpArgs, protect, up, up_unless_it_is};

use crate::output;
use crate::target::Target;

/// The argument that all four commands take.
#[derive(clap::Args)]
pub(crate) struct Interface {
    /// A name, for /etc/pqwg/NAME.conf, or the path of a file called INTERFACE.conf
    #[arg(value_name = "NAME|FILE")]
    pub(crate) target: Target,
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct ReloadArgs {
    /// Print what would change and who would be cut off, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    interface: Interface,
}

pub(crate) fn run_reload(ReloadArgs { dry_run, interface }: &ReloadArgs) -> Result<()> {
    refuse_personal(&interface.target.name)?;
    if *dry_run { dry_run::dry_run(&interface.target) } else { reload(&interface.target) }
}

/// Makes every check that `up` makes, and changes nothing.
pub(crate) fn check(target: &Target) -> Result<()> {
    let config = target.load()?;
    pqwg_host::check(&target.name, &config, &target.path)?;
    config.check()?;
    config.interface.user.as_deref().map(pqwg_daemon::program::check_user).transpose()?;
    let policy = config.policy();
    config.peers.iter().for_each(|peer| pqwg_fleet::warn_of_limits(&config, &policy, peer));
    let peers = output::count(config.peers.len() as u64, "peer");
    output::line(format_args!("{} is valid, with {peers}", target.path.display()))
}

/// A bare name means the file that the interface runs from, and not a namesake in the config folder.
pub(crate) fn as_started(target: &Target) -> Target {
    let path = pqwg_host::config_path(&target.name).filter(|_| !target.is_file);
    Target { path: path.unwrap_or_else(|| target.path.clone()), ..target.clone() }
}

/// The file that a command means, and its turn. Take this before reading it, and before `Host::lock`.
pub(crate) fn turn_as_started(
    target: &Target,
    take: fn(&Path) -> Result<Turn, pqwg_edit::Error>,
) -> Result<(Target, Turn)> {
    loop {
        let started = as_started(target);
        let turn = take(&started.path)?;
        // The command that we waited for may have given the interface another file.
        if as_started(target) == started {
            return Ok((started, turn));
        }
    }
}

/// Fails if the interface's daemon has died and left its kill switch on.
pub(crate) fn refuse_blocked(name: &str) -> Result<()> {
    ensure!(
        !pqwg_host::is_blocked(name),
        "the daemon of {name} is gone, and its kill switch blocks the traffic that it carried; \
         `pqwg up {name}` restarts the tunnel, and `pqwg down {name}` lifts the switch"
    );
    Ok(())
}

/// Fails for a proxy or an exchange that runs without root. Root would not find it either.
fn refuse_personal(name: &str) -> Result<()> {
    let is_personal =
        pqwg_control::socket_path(name).parent() == pqwg_control::personal_run_dir().as_deref();
    ensure!(
        !is_personal,
        "{name} was not started by `pqwg up`; `pqwg syncconf {name} FILE` applies a changed file, \
         and Ctrl-C or SIGTERM stops it"
    );
    Ok(())
}

/// What `--ensure` prints.
fn say_whether(has_changed: bool) -> Result<()> {
    output::line(if has_changed { "changed" } else { "unchanged" })
}
