//! What `pqwg up` does to the host: addresses, routes, policy rules, firewall and DNS.
//!
//! ```text
//! Needs + a survey of the host ── plan ──▶ Footprint ─┐
//!                              journal ──▶ Footprint ─┴─ steps ──▶ apply
//! ```
//!
//! `up`, `reload`, `down` and every rollback are the same move from one footprint to another. The
//! journal names each item before the host is touched, so whoever comes next can finish the undoing.
//!
//! Start at [`Host`]. Warnings, and the name of any wait that lasts, go to the `log` crate.
#![forbid(unsafe_code)]

mod error;
mod footprint;
mod forwarding;
mod host;
mod journal;
mod lifecycle;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(target_os = "macos", test))]
#[cfg_attr(not(target_os = "macos"), allow(dead_code))]
mod macos;
mod names;
mod needs;
mod tool;
mod wait;

use std::io;

pub use error::Error;
pub use forwarding::{forwarding_faults, forwarding_lacks};
pub use host::Host;
pub use lifecycle::{
    Preview, baseline, check, check_change, config_path, connect_to_new_daemon, interfaces,
    is_blocked, is_running,
};
#[cfg(target_os = "linux")]
use linux as system;
#[cfg(target_os = "linux")]
pub use linux::Netlink;
#[cfg(target_os = "macos")]
use macos as system;
pub use names::{Lookups, upstream_resolvers};
use needs::Needs;
pub use system::{daemon_pid, device};

/// The parsers, for the fuzz targets. Each panics if what it checks does not hold.
#[cfg(feature = "fuzz")]
pub mod fuzz {
    pub use crate::journal::check_any_text as journal;
    #[cfg(target_os = "linux")]
    pub use crate::linux::dns::{
        check_any_question as question, check_any_resolv_conf as resolv_conf,
    };
}

/// In the daemon: starts a thread that repairs what other programs undo, and sleeps until they do.
pub fn watch(name: &str) -> io::Result<()> {
    let name = name.to_owned();
    let watcher = move || {
        if let Err(error) = system::watch(&name) {
            log::error!("no longer watching the host's routing: {error}");
        }
    };
    std::thread::Builder::new().name("host".into()).spawn(watcher).map(drop)
}

/// Gives /etc/resolv.conf back if it still names the servers of an interface that a reboot has ended.
pub fn recover_dns() -> Result<(), Error> {
    #[cfg(target_os = "linux")]
    linux::dns::recover()?;
    Ok(())
}

/// In the daemon, once it has stopped: undoes now what a reboot would not.
pub fn before_exit(name: &str) -> Result<(), Error> {
    // Whoever holds the lock is stopping us, and does the rest.
    if system::OUTLASTS_REBOOT
        && let Some(mut host) = Host::try_lock(name)?
    {
        host.recover()?;
    }
    Ok(())
}
