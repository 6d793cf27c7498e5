//! Ending an interface, and tidying up after a daemon that died.

use pqwg_config::Request;
use pqwg_config::config::InterfaceConfig;
use pqwg_control::{Client, ClientError};

use super::{daemon, hooks, warn_of_kill_switch};
use crate::footprint::Footprint;
use crate::{Error, Host, is_running};

impl Host {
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
    pub fn down(&mut self, file: &InterfaceConfig) -> Result<(), Error> {
        let name = &self.name.clone();
        let run_each = |key, commands| {
            hooks(name, key, commands).filter_map(Result::err).for_each(|e| log::warn!("{e}"));
        };
        run_each("PreDown", &file.pre_down);
        daemon::stop(name)?;
        self.clear(None)?;
        run_each("PostDown", &file.post_down);
        Ok(())
    }

    /// If the daemon is gone, undoes the routing and DNS that lead nowhere. A kill switch stays on.
    pub fn recover(&mut self) -> Result<(), Error> {
        if is_running(&self.name) {
            return Ok(());
        }
        let kill_switch = self.current.as_ref().and_then(Footprint::kill_switch);
        if kill_switch.is_some() {
            warn_of_kill_switch(&self.name);
        }
        daemon::stop(&self.name)?;
        // Hooks may have made a kill switch of their own, so undoing them is left to `down`.
        self.clear(kill_switch.or_else(|| self.current.as_ref().map(Footprint::notes)))
    }
}
