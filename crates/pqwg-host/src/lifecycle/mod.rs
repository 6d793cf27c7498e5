//! An interface's life: `check`, `up`, `reload`, `pause` and `down`, without their arguments and words.

mod daemon;
mod down;
mod pause;
mod preview;
mod reload;
mod up;
mod wish;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use daemon::{connect_to_new_daemon, is_running};
pub use down::Leave;
use pqwg_config::config::{Config, InterfaceConfig};
use pqwg_config::{Mode, Request, Status};
use pqwg_control::{Client, ClientError};
use pqwg_edit::{Baseline, ConfigFile};
pub use preview::Preview;
use wish::Wish;

use crate::footprint::{Plan, Stage};
use crate::journal::Journal;
use crate::{Error, Host, device, tool};

/// Makes every check that `up` makes of the config at `path`, and changes nothing.
pub fn check(name: &str, config: &Config, path: &Path) -> Result<(), Error> {
    // It may be the WireGuard interface that this config is about to replace.
    if has_foreign_device(name) {
        log::warn!("{}", Error::ForeignDevice(name.to_owned()));
    }
    // Without root the journal is unreadable, and a fresh start is the best guess.
    let current = Journal::of(name).read().ok().flatten().unwrap_or_default();
    let mut wish = Wish::new(name, config, path, &current)?;
    wish.find_peers(config, &current);
    let warnings = current.plan.next(&wish.needs, Stage::Run)?.effect.warnings;
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Ok(())
}

/// The file that the interface runs from, if `up` started it.
pub fn config_path(name: &str) -> Option<PathBuf> {
    Journal::of(name).config()
}

/// What the interface's config said when it was last applied, if `up` started it.
pub fn baseline(name: &str) -> Option<Baseline> {
    Journal::of(name).baseline()
}

/// Merges the running state into a file's text. Whole keys are fetched only if that lacks a peer.
pub fn take_in_running(name: &str, file: &mut ConfigFile, status: &Status) -> Result<(), Error> {
    let known: HashSet<_> =
        file.config.peers.iter().map(|it| it.public_key.fingerprint()).collect();
    let lacks_keys = status.peers.iter().any(|peer| !known.contains(&peer.fingerprint));
    let whole = lacks_keys.then(|| Client::connect(name)?.status(true)).transpose()?;
    Ok(file.take_in(whole.as_ref().unwrap_or(status), baseline(name).as_ref())?)
}

/// The interfaces that `up` has started and `down` has not ended, whether or not their daemons live.
pub fn interfaces() -> Vec<String> {
    Journal::names()
}

impl Host {
    /// Whether an `up` has run to its end, whatever has become of its daemon.
    pub(crate) fn is_set_up(&self) -> bool {
        self.current.as_ref().is_some_and(|it| it.is_running() && !it.notes.is_starting)
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.current.as_ref().map(|it| it.plan.effect.warnings.clone()).unwrap_or_default()
    }

    pub(crate) fn warn_of_all_but(&self, known: &[String]) {
        let news = self.warnings().into_iter().filter(|warning| !known.contains(warning));
        news.for_each(|warning| log::warn!("{warning}"));
    }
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

fn request(config: &Config, plan: &Plan) -> Request {
    let mut request = config.to_request(Mode::Sync);
    request.automatic_fwmark = Some(automatic_mark(config, plan));
    request
}

/// The mark that the plan has picked for want of a FwMark, or 0.
fn automatic_mark(config: &Config, plan: &Plan) -> u32 {
    let picked = plan.numbers.filter(|_| config.interface.fwmark.unwrap_or(0) == 0);
    picked.map_or(0, |numbers| numbers.mark)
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

fn warn_if_blocked(name: &str) {
    if crate::is_blocked(name) {
        log::warn!("the kill switch of {name} stays on until `pqwg down`");
    }
}
