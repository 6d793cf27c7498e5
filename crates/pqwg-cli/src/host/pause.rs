//! `pqwg pause`, and the process that ends it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use pqwg_config::words::span;
use pqwg_config::{PeerChange, Request};
use pqwg_control::Client;
use pqwg_host::Host;

use super::refuse_personal;
use crate::output;

const LONGEST: Duration = Duration::from_secs(3600);
const ASK_AGAIN: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A running interface
    #[arg(value_name = "NAME")]
    interface: String,
    /// How long at most, such as 90s or 10m
    #[arg(value_name = "TIME", default_value = "5m", value_parser = time)]
    limit: Duration,
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim().to_ascii_lowercase().as_str() {
        "s" | "sec" | "seconds" => Some(1),
        "m" | "min" | "minute" | "minutes" => Some(60),
        "h" | "hour" => Some(3600),
        _ => None,
    };
    let seconds =
        number.parse::<u32>().ok().zip(unit).map(|(number, unit)| u64::from(number) * unit);
    (seconds.map(Duration::from_secs).filter(|limit| !limit.is_zero() && *limit <= LONGEST))
        .ok_or("expected a time with its unit, from 1s to 1h, such as 5m")
}

pub(crate) fn pause(Args { interface: name, limit }: &Args) -> Result<()> {
    refuse_personal(name)?;
    let handshakes = handshakes(&mut Client::connect(name)?)?;
    let mut host = Host::lock(name)?;
    // It outlives the daemon, so that not even a crash leaves the host open. It waits for our lock.
    Command::new(std::env::current_exe().context("cannot find this program's file")?)
        .args(["resume", "--handshakes", &handshakes.to_string(), "--", name])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot start the process that ends the pause")?;
    host.pause(*limit)?;
    output::note(format_args!(
        "{name} is paused: traffic leaves unprotected until its next handshake, or for {}",
        span(limit.as_secs())
    ));
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct ResumeArgs {
    /// How many handshakes there had been when the pause began
    #[arg(long)]
    handshakes: u64,
    interface: String,
}

/// The hidden `pqwg resume`. It waits until the tunnel works, the daemon dies or the time is up.
pub(crate) fn resume(args: &ResumeArgs) -> Result<()> {
    let name = &args.interface;
    drop(Host::lock(name)?);
    let is_due = || pqwg_host::pause_left(name).is_none_or(|left| left.is_zero());
    let _daemon_is_gone =
        Client::connect(name).map_err(Into::into).and_then(|mut client| -> Result<()> {
            while !is_due() && handshakes(&mut client)? == args.handshakes {
                // Nothing is routed into the tunnel that would make it try.
                call_peers(&mut client)?;
                sleep(ASK_AGAIN);
            }
            Ok(())
        });
    Ok(Host::lock(name)?.resume()?)
}

fn handshakes(client: &mut Client) -> Result<u64> {
    Ok(client.status(false)?.peers.iter().map(|peer| peer.handshakes).sum())
}

fn call_peers(client: &mut Client) -> Result<()> {
    let peers = client.status(false)?.peers.into_iter();
    let callable = peers.filter(|it| it.configured_endpoint.is_some() || !it.fallback.is_empty());
    let mut request = Request::default();
    request.peers.extend(callable.map(|peer| {
        let mut change = PeerChange::new(peer.fingerprint);
        (change.update_only, change.probe) = (true, true);
        change
    }));
    Ok(client.apply(&request)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_unit_and_has_a_limit() {
        let seconds = |text| time(text).ok().map(|limit| limit.as_secs());
        assert_eq!(["90s", "5m", "5 Min", "1h"].map(seconds), [90, 300, 300, 3600].map(Some));
        assert_eq!(["5", "0s", "61m", "m", "-1s", "1.5m"].map(seconds), [None; 6]);
    }
}
