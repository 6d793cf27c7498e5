//! Ending an interface, and tidying up after a daemon that died.

use nix::sys::signal::{Signal, kill};
use pqwg_config::Request;
use pqwg_config::config::InterfaceConfig;
use pqwg_control::{Client, ClientError};

use super::{daemon, hooks, warn_if_blocked};
use crate::footprint::{Item, Protection};
use crate::{Error, Host, is_running, system};

/// What stays of an interface once its daemon has been stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leave {
    /// The host is as it was before `up`.
    Nothing,
    /// Its kill switch, for a restart.
    Protection,
}

pub(super) fn run_hooks(name: &str, key: &str, commands: &[String]) {
    hooks(name, key, commands).filter_map(Result::err).for_each(|error| log::warn!("{error}"));
}

impl Host {
    /// [`Self::lock`], also where the daemon was stopped in the middle of a repair.
    pub fn lock_for_down(name: &str) -> Result<Self, Error> {
        if let Some(pid) = daemon::pid(name) {
            let _ = kill(pid, Signal::SIGCONT);
        }
        Self::lock(name)
    }

    /// Whether `down` has anything to do. It refuses a daemon of another WireGuard or another user.
    pub fn needs_down(&self) -> Result<bool, Error> {
        if self.current.is_some() {
            return Ok(true);
        }
        if !pqwg_control::socket_path(&self.name).exists() {
            return Ok(false);
        }
        // `up` did not start this, but any pqwg daemon may be stopped.
        match Client::connect(&self.name).and_then(|mut client| client.apply(&Request::default())) {
            Err(ClientError::NotRunning(_) | ClientError::Broken(..)) | Ok(()) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    /// Stops the daemon, if it lives, and undoes what `up` did.
    ///
    /// A failed hook is only a warning: it must not keep a user from getting the network back.
    pub fn down(&mut self, file: &InterfaceConfig, leave: Leave) -> Result<(), Error> {
        let name = &self.name.clone();
        let has_run_hooks = self.current.as_ref().is_none_or(|it| it.notes.has_run_hooks);
        let run_each =
            |key, commands| run_hooks(name, key, if has_run_hooks { commands } else { &[] });
        run_each("PreDown", &file.pre_down[..]);
        daemon::stop(name)?;
        self.drop_nat_hooks_table(file);
        match self.needs().filter(|_| leave == Leave::Protection).cloned() {
            Some(needs) => self.guard(needs)?,
            None => self.clear()?,
        }
        run_each("PostDown", &file.post_down[..]);
        self.note(|notes| notes.has_run_hooks = false)
    }

    /// If the daemon is gone, undoes the routing and forwarding that lead nowhere. Its protection stays.
    ///
    /// Hooks may have made a kill switch of their own, so undoing them is left to `down`.
    pub fn recover(&mut self) -> Result<(), Error> {
        if is_running(&self.name) {
            return Ok(());
        }
        daemon::stop(&self.name)?;
        match self.current.as_ref().map(|it| (it.needs.clone(), it.plan.effect.protection)) {
            Some(_) if self.has_ended_by_reboot()? => self.clear()?,
            Some((Some(needs), _)) => self.guard(needs)?,
            Some((None, Protection::None)) => self.clear()?,
            _ => {}
        }
        warn_if_blocked(&self.name);
        Ok(())
    }

    /// A journal that outlasts a reboot must not bring back a protection that the reboot has ended.
    fn has_ended_by_reboot(&self) -> Result<bool, Error> {
        let Some(current) = self.current.as_ref().filter(|_| system::OUTLASTS_REBOOT) else {
            return Ok(false);
        };
        let guards = current.plan.items.iter().filter(|it| matches!(it, Item::Unreachable { .. }));
        let count = guards.clone().count();
        Ok(count > 0 && system::lost(&self.name, guards.collect())?.len() == count)
    }

    /// Takes over the tables that the hooks of `init --nat` made under an earlier release. Those
    /// hooks are now read as `Forward`, so their `PostDown` no longer runs.
    pub(super) fn drop_nat_hooks_table(&mut self, file: &InterfaceConfig) {
        let is_plain = self.name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let older = self
            .current
            .as_mut()
            .filter(|it| it.needs.is_none() && file.forward.is_some() && is_plain);
        if let Some(older) = older {
            let tables = ["inet", "ip", "ip6"].map(|family| format!("{family} nat-{}", self.name));
            older
                .plan
                .items
                .extend(tables.map(|table| Item::Firewall { table, chains: String::new() }));
        }
    }
}
