//! `pqwg`: keys, configs and interfaces from the command line.

mod keys;
mod output;
#[allow(dead_code)]
mod target;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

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
    },
    /// Print the fingerprint of the public key on standard input
    Fingerprint,
    // Interfaces and the host

    // Running interfaces

    // Config files
}

fn run(command: Command) -> Result<()> {
    match command {
        // Keys
        Command::Genkey { classic } => keys::genkey(classic),
        Command::Genpsk => keys::genpsk(),
        Command::Pubkey { suite } => keys::pubkey(suite),
        Command::Fingerprint => keys::fingerprint(),
        // Interfaces and the host

        // Running interfaces

        // Config files
    }
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => output::report(&error),
    }
}
