//! Starting an interface.

use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use pqwg_config::Request;
use pqwg_config::config::Config;
use pqwg_edit::Baseline;

use super::reload::with_running_keys;
use super::{daemon, has_foreign_device, hooks, plan, request, require_key, warn_of_kill_switch};
use crate::error::Doing;
use crate::footprint::Footprint;
use crate::journal::Errand;
use crate::{Error, Host, is_running, names, wait};

/// How long the device of a daemon that was just killed may take to go.
const DEVICE_LIMIT: Duration = Duration::from_secs(1);

impl Host {
    /// Whether an `up` has run to its end, and its daemon lives.
    pub fn is_up(&self) -> bool {
        self.current.as_ref().is_some_and(|current| !current.is_starting) && is_running(&self.name)
    }

    /// Starts `daemon`, and sets the host up for the config at `path`. A failure undoes itself.
    ///
    /// `is_interrupted` is asked between the steps.
    pub fn up(
        &mut self,
        config: &Config,
        path: &Path,
        daemon: Command,
        is_interrupted: impl FnMut() -> bool,
    ) -> Result<Child, Error> {
        let name = &self.name.clone();
        require_key(config, path)?;
        self.make_way()?;

        // A daemon that died leaves routing and DNS that lead nowhere, and perhaps a kill switch.
        let notes = self.current.as_ref().map(Footprint::notes).unwrap_or_default();
        let kill_switch = self.current.as_ref().and_then(Footprint::kill_switch);
        self.clear(kill_switch.clone())?;
        let footprint = plan(name, config, path, kill_switch.as_ref().unwrap_or(&notes))?;

        self.start(config, path, footprint, daemon, is_interrupted).map_err(|error| {
            match daemon::stop(name).and_then(|()| self.clear(kill_switch.clone())) {
                Err(also) => log::warn!("{also}"),
                Ok(()) if kill_switch.is_some() => warn_of_kill_switch(name),
                Ok(()) => {}
            }
            error.within(format_args!("{name} is not up"))
        })
    }

    fn make_way(&self) -> Result<(), Error> {
        let name = &self.name;
        if self.current.as_ref().is_some_and(|current| current.is_starting) {
            // The last `up` was killed halfway.
            daemon::stop(name)?;
        }
        if is_running(name) {
            return Err(Error::UpAlready(name.clone()));
        }
        let limit = if self.current.is_some() { DEVICE_LIMIT } else { Duration::ZERO };
        wait::until("the old device to go", limit, || Ok((!has_foreign_device(name)).then_some(())))
            .map_err(|_| Error::ForeignDevice(name.clone()))
    }

    fn start(
        &mut self,
        config: &Config,
        path: &Path,
        footprint: Footprint,
        mut daemon: Command,
        mut is_interrupted: impl FnMut() -> bool,
    ) -> Result<Child, Error> {
        let name = &self.name.clone();
        let mut go_on = || if is_interrupted() { Err(Error::Interrupted) } else { Ok(()) };
        let starting = Footprint { is_starting: true, ..footprint };
        let items = self.current.as_ref().map(|kept| kept.items.clone()).unwrap_or_default();
        self.record(Footprint { items, ..starting.notes() })?;
        self.journal.link_config(path)?;

        let errand = self.journal.begin(Errand::Daemon, "")?;
        let mut child = daemon.stdin(errand.stdin()?).spawn().doing("start the daemon")?;
        let mut client =
            daemon::connect_to_new_daemon(&mut child, &pqwg_control::socket_path(name))?;
        drop(errand);
        go_on()?;
        hooks(name, "PreUp", &config.interface.pre_up)
            .try_for_each(|ran| ran.and_then(|()| go_on()))?;
        let mut request = with_running_keys(request(config, &starting), config, &mut client)?;
        // Metrics may be served on the tunnel's own address, which is not there yet.
        let mut metrics = Request::default();
        metrics.metrics_listen = request.metrics_listen.take();
        client.apply(&request)?;
        names::seed(&mut client, config, &starting.resolved)?;
        self.converge(starting.clone())?;
        client.apply(&metrics)?;
        go_on()?;
        self.journal.write_baseline(&post_up(name, config, go_on)?)?;
        self.record(Footprint { is_starting: false, ..starting })?;
        Ok(child)
    }
}

/// Runs the `PostUp` hooks, and notes what each changes on the interface for a reload to keep.
fn post_up(
    name: &str,
    config: &Config,
    mut go_on: impl FnMut() -> Result<(), Error>,
) -> Result<Baseline, Error> {
    let (mut baseline, commands) = (Baseline::of(config), &config.interface.post_up);
    if commands.is_empty() {
        return Ok(baseline);
    }
    let status = || pqwg_control::Client::connect(name)?.status(false);
    let mut before = status()?;
    for (command, ran) in commands.iter().zip(hooks(name, "PostUp", commands)) {
        ran.and_then(|()| go_on())?;
        // Failing here would skip the `PostDown` that undoes a hook which has done its work.
        match status() {
            Ok(after) => {
                baseline.note_hook(command, &before, &after);
                before = after;
            }
            Err(error) => log::warn!("a reload may undo what PostUp has set: {error}"),
        }
    }
    Ok(baseline)
}
