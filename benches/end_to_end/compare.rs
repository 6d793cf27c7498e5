//! Interleaved rounds of every implementation on the same namespaces, and their medians.

use std::path::PathBuf;

use anyhow::Result;

use crate::contender::Contender;
use crate::lab::{Lab, Process};
use crate::{chart, load, median};

#[derive(clap::Args)]
pub struct Options {
    /// How often each implementation is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The length of each transfer
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=60))]
    seconds: u32,
    /// Also measure pqwg with these daemon flags, such as "--threads 2"
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    also: Vec<String>,
    /// Also measure the last release of pqwg
    #[arg(long)]
    with_release: bool,
    /// Leave out the other implementations
    #[arg(long)]
    only_pqwg: bool,
    /// Leave out all other implementations but this one, such as wireguard-go
    #[arg(long, value_name = "NAME", value_parser = ["wireguard-go", "boringtun", "gotatun"])]
    beside: Option<String>,
    /// Write a chart to this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub struct Metric {
    pub title: &'static str,
    pub higher_is_better: bool,
    pub decimals: usize,
}

pub const METRICS: [Metric; 7] = [
    Metric { title: "One TCP stream, Gbit/s", higher_is_better: true, decimals: 2 },
    Metric { title: "CPU-seconds per GB, both daemons", higher_is_better: false, decimals: 2 },
    Metric {
        title: "Ping beside uploads on a 50 Mbit/s link, ms",
        higher_is_better: false,
        decimals: 1,
    },
    Metric { title: "Uploads on that link, Mbit/s", higher_is_better: true, decimals: 1 },
    Metric { title: "Idle ping, µs", higher_is_better: false, decimals: 0 },
    Metric {
        title: "64-byte UDP delivered, thousand packets/s",
        higher_is_better: true,
        decimals: 0,
    },
    Metric { title: "Peak memory under load, MiB", higher_is_better: false, decimals: 1 },
];

pub type Figures = [f64; METRICS.len()];

pub fn run(options: &Options) -> Result<()> {
    let mut contenders = vec![Contender::pqwg(""), Contender::pqwg_with_chacha()];
    contenders.extend(options.also.iter().map(|flags| Contender::pqwg(flags)));
    contenders.extend(options.with_release.then(Contender::release).transpose()?);
    let ours = contenders.len();
    let is_wanted = |other: &Contender| options.beside.as_ref().is_none_or(|it| *it == other.name);
    contenders
        .extend(Contender::others().into_iter().filter(|it| !options.only_pqwg && is_wanted(it)));

    let lab = Lab::new()?;
    let mut samples = vec![Vec::new(); contenders.len()];
    for round in 1..=options.rounds {
        for (contender, samples) in contenders.iter().zip(&mut samples) {
            let figures = measure(&lab, contender, options.seconds)?;
            eprintln!("round {round}: {:<20} {figures:8.2?}", contender.name);
            samples.push(figures);
        }
    }
    let medians = |samples: &Vec<Figures>| {
        std::array::from_fn(|metric| {
            median(samples.iter().map(|figures| figures[metric]).collect())
        })
    };
    let results: Vec<_> = contenders
        .iter()
        .map(|contender| contender.name.as_str())
        .zip(samples.iter().map(medians))
        .collect();
    print_table(&results, ours);
    if let Some(path) = &options.svg {
        std::fs::write(path, chart::draw(&results, ours)?)?;
    }
    Ok(())
}

fn measure(lab: &Lab, contender: &Contender, seconds: u32) -> Result<Figures> {
    let daemons = contender.connect(lab, "")?;
    let cpu_seconds = || daemons.iter().map(Process::cpu_seconds).sum::<Result<f64>>();
    let ping = load::ping(lab)?;
    let before = cpu_seconds()?;
    let tcp = load::one_tcp_stream(lab, seconds)?;
    let cpu_per_gigabyte = (cpu_seconds()? - before) / (tcp.bytes / 1e9);
    let small_packets = load::small_packet_rate(lab, seconds)?;
    let [loaded_ping, uploads] =
        lab.hosts[0].slowed("wire", 50, || load::ping_beside_uploads(lab, seconds))?;
    let memory = daemons[0].peak_memory()?.together.max(daemons[1].peak_memory()?.together);
    Ok([
        tcp.gigabits_per_second(),
        cpu_per_gigabyte,
        loaded_ping,
        uploads,
        ping,
        small_packets,
        memory,
    ])
}

/// The first `ours` results are pqwg's.
fn print_table(results: &[(&str, Figures)], ours: usize) {
    let names: Vec<_> = results.iter().map(|&(name, _)| name).collect();
    println!(
        "| | {} | pqwg ÷ best other |\n|---{}|",
        names.join(" | "),
        "|--:".repeat(names.len() + 1)
    );
    for (number, Metric { title, higher_is_better, decimals }) in METRICS.into_iter().enumerate() {
        let values: Vec<_> = results.iter().map(|(_, figures)| figures[number]).collect();
        let best = values[ours..].iter().copied().reduce(if higher_is_better {
            f64::max
        } else {
            f64::min
        });
        let cells: Vec<_> = values.iter().map(|value| format!("{value:.decimals$}")).collect();
        println!(
            "| {title} | {} | {} |",
            cells.join(" | "),
            best.map(|best| format!("{:.2}", values[0] / best)).unwrap_or_default()
        );
    }
}
