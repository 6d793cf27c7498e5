//! `pqwg down`.

use anyhow::{Result, ensure};
use pqwg_daemon::config::Config;
use pqwg_daemon::host::Host;
use pqwg_daemon::uapi::{Client, ClientError};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{daemon, hooks};
use crate::output;
use crate::target::Target;

/// What to do when SaveConfig fails.
#[derive(PartialEq, Eq)]
pub(super) enum Unsaved {
    StayUp,
    GoOn,
}

/// Stops an interface and undoes what `up` did, whether or not the daemon is alive.
pub(crate) fn down(target: &Target) -> Result<()> {
    let name = &target.name;
    let mut host = Host::lock(name)?;
    if let Err(foreign @ ClientError::Foreign(_)) =
        Client::connect(name).and_then(|mut client| client.apply(&Default::default()))
    {
        return Err(foreign.into());
    }
    let has_socket = pqwg_daemon::uapi::socket_path(name).exists();
    ensure!(host.current().is_some() || has_socket, "{name} is not up");
    // The tunnel may be carrying the very session that asked for this.
    let _ignored = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    take_down(target, &mut host, Unsaved::StayUp)
}

/// Neither a broken file nor a failed hook may keep a user from getting the network back.
pub(super) fn take_down(target: &Target, host: &mut Host, unsaved: Unsaved) -> Result<()> {
    let name = &target.name;
    let interface = Config::load(&target.path)
        .inspect_err(|error| output::warn(format_args!("skipping hooks and SaveConfig: {error}")))
        .unwrap_or_default()
        .interface;
    let run_each = |key, commands| {
        for error in hooks(name, key, commands).filter_map(Result::err) {
            output::warn(format_args!("{error:#}"));
        }
    };

    if interface.save_config
        && daemon::is_running(name)
        && let Err(error) = save(target)
    {
        if unsaved == Unsaved::StayUp {
            return Err(error.context(format!(
                "{name} stays up because SaveConfig failed; mend that, or remove the SaveConfig line"
            )));
        }
        output::warn(format_args!("SaveConfig failed: {error:#}"));
    }
    run_each("PreDown", &interface.pre_down);
    daemon::stop(name)?;
    host.clear(None)?;
    run_each("PostDown", &interface.post_down);
    output::note(format_args!("{name} is down"));
    Ok(())
}

fn save(target: &Target) -> Result<()> {
    crate::save_config(target, &Client::connect(&target.name)?.status(true)?)
}
