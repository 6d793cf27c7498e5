//! Lifting the protection for a while, so that the user can sign in to a captive portal.

use std::time::Duration;

use crate::footprint::Stage;
use crate::{Error, Host, unix_time};

impl Host {
    /// Routes only the interface's own networks into the tunnel, and gives the host its name servers
    /// back. The daemon ends that after `limit`, unless [`Self::resume`] has.
    pub fn pause(&mut self, limit: Duration) -> Result<(), Error> {
        let needs = self.needs().filter(|_| self.is_up());
        let mut needs = needs.cloned().ok_or_else(|| Error::NotUp(self.name.clone()))?;
        let unpaused = needs.clone();
        needs.circumstances.paused_until = Some(unix_time() + limit.as_secs());
        self.converge(needs, Stage::Run).inspect_err(|_| drop(self.converge(unpaused, Stage::Run)))
    }

    /// Ends a pause, if there is one, whether or not the daemon lives.
    pub fn resume(&mut self) -> Result<(), Error> {
        let needs = self.needs().filter(|needs| needs.circumstances.paused_until.is_some());
        let Some(mut needs) = needs.cloned() else { return Ok(()) };
        needs.circumstances.paused_until = None;
        if self.is_up() { self.converge(needs, Stage::Run) } else { self.guard(needs) }
    }
}
