//! Delay, loss and fairness while a link is full, beside wireguard-go.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::contender::Contender;
use crate::lab::{Host, Lab, PORT, Process};
use crate::link::{Link, Quality};
use crate::load::{self, SETTLING};
use crate::median;
use crate::traffic::{self, Streams};

#[derive(clap::Args)]
pub struct Options {
    /// How often each is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The length of each measurement, after its load has settled
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=60))]
    seconds: u32,
    /// Measure only these loads
    #[arg(long, value_name = "LOAD", value_delimiter = ',')]
    only: Vec<Load>,
    /// Leave out wireguard-go
    #[arg(long)]
    only_pqwg: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Load {
    Own5,
    Own50,
    Own500,
    Router,
    FullSpeed,
    Flood,
    Shares,
    PeerLimit,
    LongLink,
}

/// The rate of the link, wherever a load does not name another.
const MEGABITS: u32 = 50;

struct Sample {
    figures: [f64; 2],
    /// Of the larger end, with its processes summed.
    peak_mebibytes: f64,
}

impl Load {
    /// Its title, and those of its two figures.
    fn titles(self) -> (&'static str, [&'static str; 2]) {
        let beside = ["Ping, ms", "Uploads, Mbit/s"];
        match self {
            Self::Own5 => ("Four uploads on our own 5 Mbit/s link", beside),
            Self::Own50 => ("The same at 50 Mbit/s", beside),
            Self::Own500 => ("The same at 500 Mbit/s", beside),
            Self::Router => ("50 Mbit/s one router away, `RateLimit = 45mbit`", beside),
            Self::FullSpeed => ("Four uploads at full speed", beside),
            Self::Flood => (
                "A flood to one peer, on our own 50 Mbit/s link",
                ["Pings lost by another, %", "The flood, Mbit/s"],
            ),
            Self::Shares => (
                "Streams to two peers on that link",
                ["The peer with 1, Mbit/s", "The peer with 16, Mbit/s"],
            ),
            Self::PeerLimit => {
                ("A peer with `RateLimit = 40mbit`", ["To it, Mbit/s", "From it, Mbit/s"])
            }
            Self::LongLink => {
                ("One stream over 100 ms and 200 Mbit/s", ["Stream, Mbit/s", "Ping, ms"])
            }
        }
    }

    fn measure(self, contender: &Contender, seconds: u32) -> Result<Sample> {
        match self {
            Self::Own5 => own_link(contender, Some(5), seconds),
            Self::Own50 => own_link(contender, Some(MEGABITS), seconds),
            Self::Own500 => own_link(contender, Some(500), seconds),
            Self::FullSpeed => own_link(contender, None, seconds),
            Self::Router => behind_a_router(contender, seconds),
            Self::Flood => two_peers(contender, seconds, pings_beside_a_flood),
            Self::Shares => two_peers(contender, seconds, shares),
            Self::PeerLimit => limited_peer(contender, seconds),
            Self::LongLink => long_link(contender, seconds),
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let all = <Load as clap::ValueEnum>::value_variants();
    let loads = if options.only.is_empty() { all } else { &options.only };
    let [wireguard_go, ..] = Contender::others();
    let contenders = [Contender::pqwg(""), wireguard_go];
    let mut samples: Vec<_> = loads.iter().map(|_| [Vec::new(), Vec::new()]).collect();
    let mut failures = 0;
    for round in 1..=options.rounds {
        for (&load, samples) in loads.iter().zip(&mut samples) {
            let has_rival = !options.only_pqwg && !matches!(load, Load::PeerLimit);
            for (contender, samples) in
                contenders.iter().zip(samples).take(1 + usize::from(has_rival))
            {
                eprint!("round {round}: {:<48} {:<12} ", load.titles().0, contender.name);
                // One failure should not cost the other figures of a long run.
                match load.measure(contender, options.seconds) {
                    Ok(sample) => {
                        eprintln!("{:8.2?} {:5.1} MiB", sample.figures, sample.peak_mebibytes);
                        samples.push(sample);
                    }
                    Err(error) => {
                        eprintln!("{error:#}");
                        failures += 1;
                    }
                }
            }
        }
    }
    print_table(loads, &samples);
    ensure!(failures == 0, "{failures} measurements failed, and are missing from the table");
    Ok(())
}

fn print_table(loads: &[Load], samples: &[[Vec<Sample>; 2]]) {
    let cell = |value: Option<f64>, decimals: usize| {
        value.filter(|it| it.is_finite()).map(|it| format!("{it:.decimals$}")).unwrap_or_default()
    };
    println!(
        "| Load | | pqwg | wireguard-go | Ratio | pqwg's peak, MiB |\n|---|---|--:|--:|--:|--:|"
    );
    for (load, samples) in loads.iter().zip(samples) {
        let (title, figures) = load.titles();
        let peak = samples[0].iter().map(|it| it.peak_mebibytes).reduce(f64::max);
        for (row, (title, peak)) in [(title, peak), ("", None)].into_iter().enumerate() {
            let [ours, theirs] = samples.each_ref().map(|rounds| {
                (!rounds.is_empty())
                    .then(|| median(rounds.iter().map(|it| it.figures[row]).collect()))
            });
            let ratio = ours.zip(theirs).map(|(ours, theirs)| ours / theirs);
            let cells = [cell(ours, 1), cell(theirs, 1), cell(ratio, 3), cell(peak, 1)];
            println!("| {title} | {} | {} |", figures[row], cells.join(" | "));
        }
    }
}

impl Sample {
    fn new(figures: [f64; 2], daemons: &[Process]) -> Result<Self> {
        let mut peaks = daemons.iter().map(Process::peak_memory);
        let peak_mebibytes = peaks.try_fold(0.0, |most, it| it.map(|it| it.summed.max(most)))?;
        Ok(Self { figures, peak_mebibytes })
    }
}

fn own_link(contender: &Contender, megabits: Option<u32>, seconds: u32) -> Result<Sample> {
    let lab = Lab::new()?;
    let daemons = contender.connect(&lab, "")?;
    let measure = || load::ping_beside_uploads(&lab, seconds);
    let figures = match megabits {
        Some(megabits) => lab.hosts[0].slowed("wire", megabits, measure)?,
        None => measure()?,
    };
    Sample::new(figures, &daemons)
}

fn behind_a_router(contender: &Contender, seconds: u32) -> Result<Sample> {
    let (lab, router) = Lab::with_router()?;
    router.turn_on("ipv4/ip_forward")?;
    let [near, far] = &lab.hosts;
    let limit = if contender.is_pqwg { "RateLimit = 45mbit\n" } else { "" };
    let config = contender.interface_section(near) + limit + &contender.peer_section(far)?;
    let daemons = [
        contender.bring_up(&lab, near, &config)?,
        contender.bring_up(&lab, far, &contender.config(&lab, 1)?)?,
    ];
    let figures = router.slowed("to2", MEGABITS, || load::ping_beside_uploads(&lab, seconds))?;
    Sample::new(figures, &daemons)
}

/// `measure` is given a hub whose own link is slow, and its two peers.
fn two_peers(
    contender: &Contender,
    seconds: u32,
    measure: fn([&Host; 3], u32) -> Result<[f64; 2]>,
) -> Result<Sample> {
    let (lab, router) = Lab::with_router()?;
    router.turn_on("ipv4/ip_forward")?;
    let ([hub, one], other) = (&lab.hosts, &Host::behind(&router, 3)?);
    let config = contender.config(&lab, 0)? + &contender.peer_section(other)?;
    let mut daemons = vec![contender.bring_up(&lab, hub, &config)?];
    for peer in [one, other] {
        let config = contender.interface_section(peer) + &contender.peer_section(hub)?;
        daemons.push(contender.bring_up(&lab, peer, &config)?);
        hub.run(&format!("ping -c 1 -w 20 {}", peer.inner()))?;
    }
    Sample::new(hub.slowed("wire", MEGABITS, || measure([hub, one, other], seconds))?, &daemons)
}

fn pings_beside_a_flood([hub, flooded, other]: [&Host; 3], seconds: u32) -> Result<[f64; 2]> {
    let flood = traffic::flood(hub, flooded, 300.0)?;
    thread::sleep(SETTLING / 2);
    let (start, count) = (flood.progress(), 80 * seconds);
    let output = hub.run(&format!("ping -c {count} -i 0.012 -W 2 {}", other.inner()))?;
    let lost = 1.0 - output.matches("time=").count() as f64 / f64::from(count);
    Ok([100.0 * lost, flood.megabits_since(start)?])
}

fn shares([hub, modest, greedy]: [&Host; 3], seconds: u32) -> Result<[f64; 2]> {
    let one = Streams::start(hub, modest, &modest.inner(), 1)?;
    let many = Streams::start(hub, greedy, &greedy.inner(), 16)?;
    thread::sleep(SETTLING);
    let start = many.progress();
    Ok([one.megabits(Duration::ZERO, length(seconds))?, many.megabits_since(start)?])
}

fn limited_peer(contender: &Contender, seconds: u32) -> Result<Sample> {
    let lab = Lab::new()?;
    let daemons = contender.connect(&lab, "RateLimit = 40mbit\n")?;
    let [peer, hub] = &lab.hosts;
    let rate = |from, to: &Host| {
        Streams::start(from, to, &to.inner(), 1)?.megabits(SETTLING / 2, length(seconds))
    };
    Sample::new([rate(hub, peer)?, rate(peer, hub)?], &daemons)
}

fn long_link(contender: &Contender, seconds: u32) -> Result<Sample> {
    let lab = Lab::new()?;
    let [near, far] = &lab.hosts;
    let endpoint = format!("{}:{PORT}", far.outer());
    let link = Link::new(far, endpoint.parse()?, Quality { bits_a_second: 200e6, loss: 0.0 }, 0)?;
    let by_the_link = contender.config(&lab, 0)?.replace(&endpoint, &link.address.to_string());
    let daemons = [
        contender.bring_up(&lab, near, &by_the_link)?,
        contender.bring_up(&lab, far, &contender.config(&lab, 1)?.replace("Endpoint", "#"))?,
    ];
    let stream = Streams::start(near, far, &far.inner(), 1)?;
    thread::sleep(2 * SETTLING);
    let start = stream.progress();
    let ping = load::median_ping(&lab, 45 * seconds)? / 1000.0;
    Sample::new([stream.megabits_since(start)?, ping], &daemons)
}

fn length(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}
