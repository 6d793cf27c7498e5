//! `pqwg`: keys, configs and interfaces from the command line.

mod demo;
mod editing;
mod exchange;
mod exit;
mod generate;
mod health;
mod host;
mod init;
mod join;
mod keys;
mod migrate;
mod output;
mod peer;
#[cfg(feature = "proxy")]
mod proxy;
mod rotate;
mod set;
mod show;
mod suites;
mod target;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use pqwg_config::Mode;

use crate::target::{Target, save_config};

/// A post-quantum WireGuard.
#[derive(Parser)]
#[command(name = "pqwg", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    // Keys
    /// Print a new private key
    Genkey {
        /// Make a standard WireGuard key, which is not post-quantum
        #[arg(long)]
        classic: bool,
    },
    /// Print a new preshared key
    Genpsk,
    /// Print the public key of the private key on standard input
    Pubkey {
        /// The suite of the public key; both ends must use the same [default: mlkem768-x25519]
        #[arg(long, value_name = "NAME", value_parser = keys::suite_parser())]
        suite: Option<pqwg_proto::Suite>,
        /// Take the private key from this interface's config instead
        #[arg(long, value_name = "NAME|FILE")]
        config: Option<Target>,
        /// With --config, print the classical key of a config that has both kinds
        #[arg(long, requires = "config", conflicts_with = "suite")]
        classic: bool,
    },
    /// Print the fingerprint of the public key on standard input
    Fingerprint,
    /// List the suites, with their sizes, caveats and the code in use on this CPU
    Suites,

    // Interfaces and the host
    /// Run a tunnel between two daemons on this machine, measure it, and leave nothing behind
    Demo {
        /// The suite to use [default: mlkem768-x25519]
        #[arg(long, value_name = "NAME", value_parser = keys::suite_parser())]
        suite: Option<pqwg_proto::Suite>,
    },
    /// Join a server with its invitation: make a key, write the config, and connect
    Join(join::Args),
    /// Start an interface, with its addresses, routes, DNS and firewall
    Up(host::UpArgs),
    /// Stop an interface and undo what `up` did, even after the daemon was killed
    Down(host::DownArgs),
    /// Make a running interface match its config, keeping unchanged sessions
    Reload(host::ReloadArgs),
    /// Send this host's traffic through a member of its mesh, or list those that offer it
    Exit(exit::Args),
    /// Lift the protection to sign in to a captive portal, until the tunnel connects
    Pause(host::PauseArgs),
    /// Tidy up after daemons that died, and restore DNS after a power cut
    Recover,
    /// Say what `up` would refuse, and change nothing
    Check(host::Interface),
    /// Run a tunnel as a SOCKS5 or HTTP proxy, or behind forwarded ports, without root
    #[cfg(feature = "proxy")]
    Proxy(proxy::Args),
    /// Agree on keys for another VPN, such as WireGuard or IPsec, without a device or root
    Exchange(exchange::Args),
    #[command(hide = true)]
    Daemon(host::daemon::Args),
    /// Put a config's protection in place, with no daemon
    #[command(hide = true)]
    Protect(host::Interface),
    /// Wait for the end of a pause, and restore the protection
    #[command(hide = true)]
    Resume(host::ResumeArgs),

    // Running interfaces
    /// Show running interfaces and their peers, and why a peer does not connect
    Show(show::Args),
    /// Ask the peers now, and exit with 0 only if all answer
    Health(health::Args),
    /// Print a running interface's settings as a config
    Showconf {
        /// A running interface
        #[arg(value_name = "IFACE")]
        interface: String,
    },
    /// Change a running interface's settings and peers
    Set(set::Args),
    /// Replace a running interface's settings and peers with a file's, ending every session
    Setconf(set::ConfArgs),
    /// Add a file's settings and peers to a running interface
    Addconf(set::ConfArgs),
    /// Make a running interface match a file, disturbing no unchanged session
    Syncconf(set::ConfArgs),

    // Config files
    /// Write a new server's config
    Init(init::Args),
    /// Print a line with which a machine can join this server
    Invite(Box<peer::invite::Args>),
    /// Add, list, change or remove a server's clients
    #[command(subcommand)]
    Peer(peer::Command),
    /// Give many clients their rules, routes, DNS and rate at once
    #[command(subcommand)]
    Group(peer::group::Command),
    /// Print the value that clients give to `Follow`; a server without a NetworkKey gets one
    Pin(host::Interface),
    /// Give an interface a new private key while the old one still answers, and print the public key
    Rotate(rotate::Args),
    /// Print a WireGuard config as a pqwg one, with the same peers and a new post-quantum key
    Migrate(migrate::Args),
    /// Print the part of a config that `setconf` and `syncconf` apply
    Strip(host::Interface),
    /// Write man pages and shell completions
    #[command(hide = true)]
    Generate {
        /// Where the folders man, bash, zsh and fish go
        dir: PathBuf,
    },
}

impl Command {
    fn has_own_log(&self) -> bool {
        match self {
            Self::Daemon(_) | Self::Exchange(_) => true,
            #[cfg(feature = "proxy")]
            Self::Proxy(_) => true,
            _ => false,
        }
    }
}

fn run(command: Command) -> Result<ExitCode> {
    if !command.has_own_log() {
        output::show_logged_warnings();
    }
    match command {
        // Keys
        Command::Genkey { classic } => keys::genkey(classic),
        Command::Genpsk => keys::genpsk(),
        Command::Pubkey { suite, config, classic } => {
            keys::pubkey(suite, config.as_ref().map(host::as_started).as_ref(), classic)
        }
        Command::Fingerprint => keys::fingerprint(),
        Command::Suites => suites::run(),

        // Interfaces and the host
        Command::Demo { suite } => demo::demo(suite.unwrap_or_default()),
        Command::Join(args) => join::run(&args),
        Command::Up(args) => host::up(&args),
        Command::Down(args) => host::down(&args),
        Command::Reload(args) => host::run_reload(&args),
        Command::Exit(args) => exit::run(&args),
        Command::Check(interface) => host::check(&interface.target),
        #[cfg(feature = "proxy")]
        Command::Proxy(args) => proxy::run(args),
        Command::Daemon(args) => return Ok(host::daemon::run(args)),
        Command::Exchange(args) => return Ok(exchange::run(args)),
        Command::Recover => host::recover(),
        Command::Protect(it) => host::protect(&it.target),
        Command::Pause(args) => host::pause(&args),
        Command::Resume(args) => host::resume(&args),

        // Running interfaces
        Command::Show(args) => show::run(&args),
        Command::Health(args) => return Ok(health::run(&args)),
        Command::Showconf { interface } => set::showconf(&interface),
        Command::Set(args) => set::set(&args),
        Command::Setconf(args) => set::apply_file(&args, Mode::ReplacePeers),
        Command::Addconf(args) => set::apply_file(&args, Mode::Merge),
        Command::Syncconf(args) => set::apply_file(&args, Mode::Sync),

        // Config files
        Command::Init(args) => init::run(&args),
        Command::Invite(args) => peer::invite::run(&args),
        Command::Peer(command) => peer::run(&command),
        Command::Group(command) => peer::group::run(&command),
        Command::Pin(interface) => keys::pin(&interface.target),
        Command::Rotate(args) => rotate::run(&args),
        Command::Migrate(args) => migrate::run(&args),
        Command::Strip(interface) => set::strip(&host::as_started(&interface.target)),
        Command::Generate { dir } => generate::run(&dir),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    if let Some(code) = pqwg_daemon::program::run_if_worker() {
        return code;
    }
    let code = match Cli::try_parse().map(|cli| run(cli.command)) {
        Ok(Ok(code)) => output::unless_error_was_logged(code),
        Ok(Err(error)) => output::report(&error),
        Err(usage) => output::report_usage(&usage),
    };
    pqwg_log::flush();
    code
}
