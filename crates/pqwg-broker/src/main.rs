//! `pqwg-broker`: arguments in, words out.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use base64ct::{Base64, Encoding};
use clap::Parser;
use nix::sys::resource::{Resource, setrlimit};
use pqwg_broker::protocol::{Endpoint, Invitation, Name};
use pqwg_broker::store::{Device, LogLine, Revocation, Store};
use pqwg_broker::{device, server, sys};
use zeroize::Zeroizing;

/// Rule 9: starts a random key that stands for a refusal. The tunnel knows it too.
const REFUSED: &str = "KeyRefused++";
const LONGEST_INVITATION: usize = 4096;

/// A symmetric key service for pqwg, WireGuard and IPsec
///
/// Two devices that have joined get the same key from it, new in each period. See the README of pqwg-broker.
#[derive(Parser)]
#[command(name = "pqwg-broker", version)]
enum Command {
    /// Make a broker
    Init {
        /// The broker's folder
        dir: PathBuf,
        /// Where devices will reach it, over TCP
        #[arg(long, value_name = "HOST:PORT")]
        endpoint: Endpoint,
        /// How long a key lasts
        #[arg(long, value_name = "TIME", default_value = "10m", value_parser = seconds)]
        period: u32,
    },
    /// Run the broker, in the foreground
    Serve {
        /// The broker's folder
        dir: PathBuf,
        /// The address and TCP port to listen on
        #[arg(long, value_name = "ADDR", default_value = "[::]:51830")]
        listen: SocketAddr,
    },
    /// Print a secret invitation, with which one device can join
    Invite {
        /// The broker's folder
        dir: PathBuf,
        /// The name by which other devices will ask for this one
        name: Name,
        /// How long it can be used
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = seconds)]
        expires: u32,
    },
    /// List devices and invitations
    List {
        /// The broker's folder
        dir: PathBuf,
    },
    /// Refuse a device or an invitation from now on
    Revoke {
        /// The broker's folder
        dir: PathBuf,
        /// The device or invitation
        name: Name,
    },
    /// Show who asked for what
    Log {
        /// The broker's folder
        dir: PathBuf,
        /// Show only what this device did
        name: Option<Name>,
        /// How many of the newest lines to show
        #[arg(long, value_name = "COUNT", default_value_t = 100)]
        lines: u32,
    },
    /// Copy the database to a new file, which is as secret as the broker
    Backup {
        /// The broker's folder
        dir: PathBuf,
        /// The file to make
        file: PathBuf,
    },
    /// Replace a stopped broker's database by a backup of its own. Revocations stay in force
    Restore {
        /// The broker's folder, with the newest copy of its file `revoked`
        dir: PathBuf,
        /// What `backup` made
        file: PathBuf,
    },
    /// Join a broker, with the invitation on standard input
    Join {
        /// This device's folder
        state_dir: PathBuf,
    },
    /// Print the key that this device shares with another, for PresharedKeyCommand
    ///
    /// Without an answer it prints nothing and fails, so a tunnel keeps its last key. If the broker
    /// refuses, it prints a random key that starts with KeyRefused++ and succeeds, so the last key is replaced.
    /// It does the same once it has had no answer for the time of --lapse.
    Key {
        /// This device's folder
        state_dir: PathBuf,
        /// The other device
        peer_name: Name,
        /// Where the broker is, if it has moved since the invitation
        #[arg(long, value_name = "HOST:PORT")]
        endpoint: Option<Endpoint>,
        /// How long the last key stays in use without word from the broker
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = seconds)]
        lapse: u32,
    },
}

fn main() -> ExitCode {
    let result = run(Command::parse());
    if let Err(error) = &result
        && error.downcast_ref().is_none_or(|error: &ClosedOutput| !error.is_broken_pipe())
    {
        sys::say(format_args!("{error:#}"));
    }
    pqwg_log::flush();
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(command: Command) -> Result<()> {
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    match command {
        Command::Init { dir, endpoint, period } => {
            sys::make_private_folder(&dir)?;
            sys::become_owner(&dir)?;
            Store::init(&dir, &endpoint, period)
        }
        Command::Serve { dir, listen } => server::serve(&dir, listen),
        Command::Invite { dir, name, expires } => {
            let store = open(&dir)?;
            let invitation = store.transaction(|| store.invite(&name, expires))?;
            let lost = || format!("the invitation is lost; revoke {name}, and invite it again");
            print(invitation.to_text().as_str()).with_context(lost)
        }
        Command::List { dir } => {
            let store = open(&dir)?;
            list(&store.view(|| store.list())?)
        }
        Command::Revoke { dir, name } => {
            let revocation = open(&dir).and_then(|store| store.revoke(&name));
            let revocation = revocation.with_context(|| format!("cannot revoke {name}"))?;
            if let Revocation::Listed(error) = &revocation {
                sys::say(format_args!(
                    "only the list of revoked devices was written, and the broker answers nobody \
                     until its database can follow: {error:#}"
                ));
            }
            let tense =
                if matches!(revocation, Revocation::Repeated) { "was already" } else { "is" };
            confirm(format_args!("{name} {tense} revoked"))
        }
        Command::Log { dir, name, lines } => {
            let lines = open(&dir)?.read_log(name.as_ref(), lines)?;
            lines.iter().try_for_each(|LogLine { time, source, name, event, repeats }| {
                let more = match repeats {
                    0 => String::new(),
                    _ => format!(" (refused {} times within an hour)", repeats + 1),
                };
                print(format_args!("{} {source} {name} {event}{more}", date(Some(*time))))
            })
        }
        Command::Backup { dir, file } => {
            let mut output = sys::create_private(&file)?;
            let result = open(&dir).and_then(|store| store.back_up(&mut output));
            // Half a backup must not pass for one. By now we may lack the right to remove it.
            result.inspect_err(|_| _ = (output.set_len(0), sys::remove(&file)))
        }
        Command::Restore { dir, file } => {
            let mut backup =
                File::open(&file).with_context(|| format!("cannot open {}", file.display()))?;
            sys::become_owner(&dir)?;
            if let Some(kept) = Store::restore(&dir, &mut backup)? {
                let kept = kept.display();
                sys::say(format_args!(
                    "the replaced database is {kept}; delete it once all is well"
                ));
            }
            confirm(
                "restored; open invitations are revoked, and devices that joined since must join again",
            )
        }
        Command::Join { state_dir } => {
            let invitation = read_invitation()?;
            sys::make_private_folder(&state_dir)?;
            sys::become_owner(&state_dir)?;
            confirm(format_args!("joined as {}", device::join(&state_dir, &invitation)?))
        }
        Command::Key { state_dir, peer_name, endpoint, lapse } => {
            sys::become_owner(&state_dir)?;
            match device::key(&state_dir, &peer_name, endpoint, Duration::from_secs(lapse.into()))?
            {
                Ok(key) => print(Zeroizing::new(Base64::encode_string(&*key)).as_str()),
                Err(refusal) => {
                    sys::say(format_args!("refused the key for {peer_name}: {refusal}"));
                    print(format_args!("{REFUSED}{}", Base64::encode_string(&sys::random::<23>())))
                }
            }
        }
    }
}

fn open(folder: &Path) -> Result<Store> {
    sys::become_owner(folder)?;
    Store::open(folder)
}

fn read_invitation() -> Result<Invitation> {
    if io::stdin().is_terminal() {
        sys::say("paste the invitation, then press Enter and Ctrl-D");
    }
    let mut text = Zeroizing::new(Vec::with_capacity(2 * LONGEST_INVITATION));
    io::stdin().take(LONGEST_INVITATION as u64 + 1).read_to_end(&mut text)?;
    ensure!(text.len() <= LONGEST_INVITATION, "standard input is too long to be an invitation");
    Ok(Invitation::from_text(&String::from_utf8_lossy(&text))?)
}

fn list(devices: &[Device]) -> Result<()> {
    let width = devices.iter().map(|device| device.name.len()).fold(4, usize::max);
    print(format_args!("{:width$}  {:8}  {:20}  EXPIRES", "NAME", "STANDING", "LAST SEEN"))?;
    devices.iter().try_for_each(|Device { name, standing, expires, last_seen }| {
        let (last_seen, expires) = (date(*last_seen), date(*expires));
        print(format_args!("{name:width$}  {standing:8}  {last_seen:20}  {expires}"))
    })
}

fn date(time: Option<i64>) -> String {
    let time = time.map(|time| SystemTime::UNIX_EPOCH + Duration::from_secs(time.unsigned_abs()));
    time.map_or("-".into(), |time| humantime::format_rfc3339_seconds(time).to_string())
}

fn seconds(text: &str) -> Result<u32> {
    let seconds = humantime::parse_duration(text)?.as_secs();
    ensure!((1..=366 * 86_400).contains(&seconds), "it must be between a second and a year");
    Ok(seconds.try_into()?)
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write to standard output")]
struct ClosedOutput(#[source] io::Error);

impl ClosedOutput {
    fn is_broken_pipe(&self) -> bool {
        self.0.kind() == io::ErrorKind::BrokenPipe
    }
}

/// Tells of a change that is made, so it must not fail.
fn confirm(line: impl std::fmt::Display) -> Result<()> {
    print(&line).unwrap_or_else(|_| sys::say(line));
    Ok(())
}

fn print(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}").map_err(ClosedOutput)?)
}
