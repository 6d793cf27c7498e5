//! Measures the time to connect on lossy paths. Prints the tables of studies/loss.md and draws its plot.

mod plot;

use std::error::Error;
use std::fmt;

use pqwg_proto::Protocol;
use pqwg_sim::loss::Model;
use pqwg_sim::{ms, protocols};

const TRIALS: usize = 2000;
const ROUND_TRIPS: [u64; 3] = [10, 100, 200];
const LOSSES: [u8; 5] = [0, 5, 10, 15, 20];
const STATISTICS: [(&str, usize); 2] = [("Median", 50), ("95th percentile", 95)];

/// Seconds, by round trip, loss and statistic.
type Results = [[[f64; STATISTICS.len()]; LOSSES.len()]; ROUND_TRIPS.len()];

fn main() -> Result<(), Box<dyn Error>> {
    let plot_path = std::env::args_os().nth(1).ok_or("name the SVG file to write")?;
    let results: Vec<_> = protocols().map(|protocol| (protocol, measure(protocol))).collect();
    print_tables(&results);
    Ok(std::fs::write(plot_path, plot(&results)?)?)
}

fn measure(protocol: Protocol) -> Results {
    eprintln!("measuring {protocol}");
    let mut model = Model::new(protocol);
    ROUND_TRIPS.map(|round_trip| {
        LOSSES.map(|loss| {
            let times = model.measure(ms(round_trip), f64::from(loss) / 100.0, TRIALS);
            STATISTICS.map(|(_, percent)| times.percentile(percent).as_secs_f64())
        })
    })
}

fn print_tables(results: &[(Protocol, Results)]) {
    for (column, round_trip) in ROUND_TRIPS.iter().enumerate() {
        println!("### Round trip of {round_trip} ms\n");
        println!("| Loss |{}", LOSSES.map(|loss| format!(" {loss}% |")).concat());
        println!("|---|{}", "--:|".repeat(LOSSES.len()));
        for (protocol, results) in results {
            let cells = results[column].map(|[median, tail]| format!(" {median:.2} / {tail:.2} |"));
            println!("| `{protocol}` |{}", cells.concat());
        }
        println!();
    }
}

fn plot(results: &[(Protocol, Results)]) -> Result<String, fmt::Error> {
    // Suites with equally many datagrams lose the same ones, and share a line.
    let mut groups: Vec<(String, &Results)> = Vec::new();
    for (protocol, results) in results {
        match groups.iter_mut().find(|(_, other)| *other == results) {
            Some((names, _)) => *names = format!("{names}, {protocol}"),
            None => groups.push((protocol.to_string(), results)),
        }
    }
    let mut panels = Vec::new();
    for (row, (statistic, _)) in STATISTICS.iter().enumerate() {
        for (column, round_trip) in ROUND_TRIPS.iter().enumerate() {
            let line = |(_, results): &(_, &Results)| {
                LOSSES.into_iter().zip(results[column].map(|cell| cell[row])).collect()
            };
            let title = format!("{statistic}, RTT {round_trip} ms");
            panels.push(plot::Panel { title, lines: groups.iter().map(line).collect() });
        }
    }
    let legend: Vec<_> = groups.into_iter().map(|(names, _)| names).collect();
    plot::draw("datagram", &panels, &legend)
}
