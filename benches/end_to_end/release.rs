//! Today's daemon beside the last release's, in interleaved rounds.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use pqwg_daemon::Mode;
use pqwg_daemon::config::Config;
use pqwg_daemon::uapi::Client;

use crate::contender::Contender;
use crate::lab::{Lab, Process};
use crate::{load, median};

#[derive(clap::Args)]
pub struct Options {
    /// How often each is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The length of each transfer
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=60))]
    seconds: u32,
    /// Keep pqwg to the release's cipher
    #[arg(long)]
    chacha: bool,
}

const TITLES: [&str; 7] = [
    "One TCP stream, Gbit/s",
    "CPU-seconds per GB, both daemons",
    "64-byte UDP delivered, thousand packets/s",
    "Handshake and first ping, ms",
    "Start-up, ms",
    "Peak memory under load, MiB",
    "The same, with shared code counted for each process",
];

const HANDSHAKES: usize = 25;

pub fn run(options: &Options) -> Result<()> {
    let ours = if options.chacha { Contender::pqwg_with_chacha() } else { Contender::pqwg("") };
    let (lab, contenders) = (Lab::new()?, [ours, Contender::release()?]);
    let mut samples = [Vec::new(), Vec::new()];
    for round in 1..=options.rounds as usize {
        // Each goes first in turn.
        for side in [round % 2, 1 - round % 2] {
            let figures = measure(&lab, &contenders[side], options.seconds)?;
            eprintln!("round {round}: {:<8} {figures:8.2?}", contenders[side].name);
            samples[side].push(figures);
        }
    }

    println!(
        "| | pqwg | release | pqwg ÷ release | Lowest and highest round |\n|---|--:|--:|--:|--:|"
    );
    for (row, title) in TITLES.into_iter().enumerate() {
        let [ours, theirs] =
            samples.each_ref().map(|rounds| rounds.iter().map(|it| it[row]).collect::<Vec<_>>());
        let ratios = ours.iter().zip(&theirs).map(|(ours, theirs)| ours / theirs);
        let (low, high) = (ratios.clone().fold(f64::MAX, f64::min), ratios.fold(0.0, f64::max));
        let (ours, theirs) = (median(ours), median(theirs));
        let ratio = ours / theirs;
        println!("| {title} | {ours:.2} | {theirs:.2} | {ratio:.2} | {low:.2} to {high:.2} |");
    }
    Ok(())
}

fn measure(lab: &Lab, contender: &Contender, seconds: u32) -> Result<[f64; TITLES.len()]> {
    let start_up = start_up_millis(lab, contender)?;
    let daemons = contender.connect(lab, "")?;
    let handshake = handshake_millis(lab, contender)?;
    let cpu_seconds = || daemons.iter().map(Process::cpu_seconds).sum::<Result<f64>>();
    let before = cpu_seconds()?;
    let tcp = load::one_tcp_stream(lab, seconds)?;
    let cpu_per_gigabyte = (cpu_seconds()? - before) / (tcp.bytes / 1e9);
    let small_packets = load::small_packet_rate(lab, seconds)?;
    let [one, other] = [daemons[0].peak_memory()?, daemons[1].peak_memory()?];
    let (together, summed) = (one.together.max(other.together), one.summed.max(other.summed));
    let speed = tcp.gigabits_per_second();
    Ok([speed, cpu_per_gigabyte, small_packets, handshake, start_up, together, summed])
}

/// From starting the program until it answers on its control socket.
fn start_up_millis(lab: &Lab, contender: &Contender) -> Result<f64> {
    let (host, config) = (&lab.hosts[0], lab.write("tunnel.conf", &contender.config(lab, 0)?)?);
    let start = Instant::now();
    let _daemon = contender.start(host, &config)?;
    Client::connect(&host.interface())?.status(false)?;
    Ok(start.elapsed().as_secs_f64() * 1000.0)
}

/// The round trip of a ping that finds no session, since its peer was just replaced.
fn handshake_millis(lab: &Lab, contender: &Contender) -> Result<f64> {
    let config = Config::parse(contender.config(lab, 0)?, "tunnel.conf")?;
    let mut client = Client::connect(&lab.hosts[0].interface())?;
    let request = config.to_request(Mode::ReplacePeers);
    let sample = |_| {
        client.apply(&request)?;
        // The responder wants a newer timestamp, and timestamps are coarse.
        thread::sleep(Duration::from_millis(40));
        Ok(load::median_ping(lab, 1)? / 1000.0)
    };
    Ok(median((0..HANDSHAKES).map(sample).collect::<Result<_>>()?))
}
