//! The daemon's flags and variables. An empty variable counts as unset.

use std::os::fd::RawFd;
use std::path::PathBuf;

use log::LevelFilter;
use pqwg_tunnel::parts::MAX_THREADS;

/// Run a post-quantum WireGuard interface
///
/// Makes the interface and serves its control socket, and leaves addresses and routes to others.
/// It exits on SIGINT or SIGTERM, and when the interface or the socket is deleted.
#[derive(Debug, clap::Parser)]
#[command(name = "pqwg-daemon", version)]
#[non_exhaustive]
pub struct Args {
    /// Stay in the foreground, and log to standard error instead of syslog
    #[arg(short, long, env = "WG_PROCESS_FOREGROUND", value_parser = switch)]
    pub foreground: bool,

    /// Take keys and peers from this file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Also speak standard WireGuard, which is not post-quantum, to peers with classical keys
    #[arg(long, env = "PQWG_ALLOW_CLASSIC", value_parser = switch)]
    pub allow_classic: bool,

    /// Handle packets as this user [default: the file's, or pqwg if that exists, or an unused id]
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,

    /// Threads that carry packets [default: half of the cores, from 1 to 4]
    #[arg(long, value_name = "N", env = "PQWG_THREADS", value_parser = thread_count)]
    pub threads: Option<usize>,

    /// Use this open descriptor as the packet device instead of making one
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(RawFd).range(3..))]
    pub tun_fd: Option<RawFd>,

    /// Move one packet per system call, without segmentation offloads
    #[arg(long)]
    pub no_offload: bool,

    /// The interface's first MTU [default: the file's, or 1420]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(68..))]
    pub mtu: Option<u16>,

    /// What to log: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "PQWG_LOG", default_value = "info", value_parser = level)]
    pub log: LevelFilter,

    /// The interface's name
    #[arg(value_name = "IFACE", value_parser = interface_name)]
    pub interface: String,

    #[arg(skip)]
    pub(super) keys_only: bool,
}

impl Args {
    /// For a daemon that only exports keys: in the foreground, with no device, and as any user.
    pub fn for_exchange(name: String, config: PathBuf, log: LevelFilter) -> Self {
        Self {
            foreground: true,
            config: Some(config),
            allow_classic: false,
            user: None,
            threads: Some(1),
            tun_fd: None,
            no_offload: true,
            mtu: None,
            log,
            interface: name,
            keys_only: true,
        }
    }
}

fn switch(text: &str) -> Result<bool, &'static str> {
    match &*text.to_ascii_lowercase() {
        "1" | "true" | "t" | "yes" | "y" | "on" => Ok(true),
        "0" | "false" | "f" | "no" | "n" | "off" | "" => Ok(false),
        _ => Err("expected 1 or 0"),
    }
}

/// 0 stands for the default.
fn thread_count(text: &str) -> Result<usize, String> {
    match text.parse() {
        Ok(count @ 1..=MAX_THREADS) => Ok(count),
        _ if text.is_empty() => Ok(0),
        _ => Err(format!("expected a number from 1 to {MAX_THREADS}")),
    }
}

fn level(text: &str) -> Result<LevelFilter, &'static str> {
    let text = if text.is_empty() { "info" } else { text };
    text.parse().or(Err("expected off, error, warn, info or debug"))
}

fn interface_name(name: &str) -> Result<String, pqwg_control::BadInterfaceName> {
    pqwg_control::validate_interface_name(name).map(|()| name.into())
}
