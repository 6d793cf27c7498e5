//! `pqwg reload`.

use anyhow::Result;
use nix::unistd::{Uid, User};
use pqwg_config::config::Config;
use pqwg_control::Client;
use pqwg_edit::Turn;
use pqwg_host::Host;

use super::turn_as_started;
use crate::editing::require_followable;
use crate::output;
use crate::target::Target;

/// Makes a running interface match its file, or else leaves it as it was.
pub(crate) fn reload(target: &Target) -> Result<()> {
    // "Not running" says more than a failure to take the lock would.
    Client::connect(&target.name)?;
    let (target, _turn) = turn_as_started(target, Turn::take_to_apply)?;
    let mut host = Host::lock(&target.name)?;
    let config = target.load()?;
    require_followable(&config, &target.path)?;
    host.reload(&config, &target.path)?;
    mention_old_user(&target.name, &config)
}

/// A worker has given up the right to change its user.
fn mention_old_user(name: &str, config: &Config) -> Result<()> {
    let Some(wanted) = &config.interface.user else { return Ok(()) };
    let listed = wanted.parse().ok().and_then(|id| User::from_uid(Uid::from_raw(id)).ok()?);
    if let Some(running) = Client::connect(name)?.status(false)?.worker_user
        && running != *wanted
        && listed.is_none_or(|user| user.name != running)
    {
        output::warn(format_args!(
            "{name} still handles packets as {running}; a new User needs `pqwg down` and `pqwg up`"
        ));
    }
    Ok(())
}
