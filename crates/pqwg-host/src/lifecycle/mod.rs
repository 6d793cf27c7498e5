//! An interface's life: `check`, `up`, `reload` and `down`, without their arguments and words.

mod daemon;
mod down;
mod preview;
mod reload;
mod up;

use std::path::{Path, PathBuf};

pub use daemon::{connect_to_new_daemon, is_running};
use pqwg_config::config::{Config, InterfaceConfig};
use pqwg_config::{Mode, Request};
use pqwg_control::{Client, ClientError};
use pqwg_edit::Baseline;
pub use preview::Preview;

use crate::footprint::Footprint;
use crate::journal::Journal;
use crate::needs::Needs;
use crate::{Error, device, names, system, tool};

/// Makes every check that `up` makes of the config at `path`, and changes nothing.
pub fn check(name: &str, config: &Config, path: &Path) -> Result<(), Error> {
    require_key(config, path)?;
    // It may be the WireGuard interface that this config is about to replace.
    if has_foreign_device(name) {
        log::warn!("{}", Error::ForeignDevice(name.to_owned()));
    }
    // Without root the journal is unreadable, and a fresh start is the best guess.
    let current = Journal::of(name).read().unwrap_or_default();
    plan(name, config, path, &current.unwrap_or_default()).map(drop)
}

/// Refuses a config whose addresses and routes the interface, if `up` started it, could not be given.
pub fn check_change(name: &str, config: &Config, path: &Path) -> Result<(), Error> {
    match Journal::of(name).read() {
        Ok(Some(current)) => plan(name, config, path, &current).map(drop),
        _ => Ok(()),
    }
}

/// The file that the interface runs from, if `up` started it.
pub fn config_path(name: &str) -> Option<PathBuf> {
    Journal::of(name).config()
}

/// What the interface's config said when it was last applied, if `up` started it.
pub fn baseline(name: &str) -> Option<Baseline> {
    Journal::of(name).baseline()
}

/// The interfaces that `up` has started and `down` has not ended, whether or not their daemons live.
pub fn interfaces() -> Vec<String> {
    Journal::names()
}

/// Whether the interface's daemon is gone and its kill switch is still on.
pub fn is_blocked(name: &str) -> bool {
    let footprint = Journal::of(name).read_without_routes().ok().flatten();
    footprint.is_some_and(|footprint| footprint.kill_switch().is_some()) && !is_running(name)
}

/// Works out what the host needs for `config`, or why it cannot have it. Changes nothing.
fn plan(name: &str, config: &Config, path: &Path, current: &Footprint) -> Result<Footprint, Error> {
    if (config.interface.kill_switch != pqwg_config::config::KillSwitch::On)
        && !config.interface.kill_switch_allow.is_empty()
    {
        log::warn!("{}: KillSwitchAllow does nothing without KillSwitch = true", path.display());
    }
    let planned = || {
        let found = names::resolve(name, config, current)?;
        let footprint = system::plan(&Needs::new(name, config, &found.addresses), current)?;
        Ok(Footprint {
            automatic_mtu: config.interface.mtu.is_none(),
            resolved: found.carriers,
            unresolved: found.unresolved,
            name_servers: found.name_servers,
            ..footprint
        })
    };
    planned().map_err(|error: Error| error.within(path.display()))
}

fn has_key(file: &InterfaceConfig) -> bool {
    file.private_key.is_some() || file.classic_private_key.is_some()
}

fn require_key(config: &Config, path: &Path) -> Result<(), Error> {
    let file = &config.interface;
    let hook_may_set_it = !file.pre_up.is_empty() || !file.post_up.is_empty();
    if has_key(file) || hook_may_set_it { Ok(()) } else { Err(Error::NoKey.within(path.display())) }
}

fn has_foreign_device(name: &str) -> bool {
    matches!(Client::connect(name), Err(ClientError::NotRunning(_))) && device(name).is_some()
}

fn request(config: &Config, footprint: &Footprint) -> Request {
    let mut request = config.to_request(Mode::Sync);
    request.automatic_fwmark = Some(footprint.automatic_mark.unwrap_or(0));
    request
}

/// Runs the hooks of one key as wg-quick does, each when its result is asked for.
fn hooks(name: &str, key: &str, commands: &[String]) -> impl Iterator<Item = Result<(), Error>> {
    commands.iter().zip(1..).map(move |(command, number)| {
        let device = device(name).unwrap_or_else(|| name.to_owned());
        let script = command.replace("%i", &device).replace("%I", name);
        // wg-quick's hooks see its variables, and this is the one that they use.
        tool::shell(format!("{key} number {number}"), &format!("INTERFACE={name}; {script}"))
    })
}

fn warn_of_kill_switch(name: &str) {
    log::warn!("the kill switch of {name} stays on until `pqwg down`");
}
