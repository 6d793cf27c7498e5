//! Measures the time to connect on lossy paths. Prints the tables of docs/loss.md and draws its plot.

use std::error::Error;
use std::fmt::{self, Write};

use pqwg_proto::Protocol;
use pqwg_sim::loss::Model;
use pqwg_sim::{ms, protocols};

const TRIALS: usize = 2000;
const ROUND_TRIPS: [u64; 3] = [10, 100, 200];
const LOSSES: [u8; 5] = [0, 5, 10, 15, 20];
const STATISTICS: [(&str, usize); 2] = [("Median", 50), ("95th percentile", 95)];
/// Each line is thinner than the one before, so that both show where they coincide.
const PENS: [(&str, f64); 4] =
    [("#555555", 8.0), ("#e69f00", 6.0), ("#0072b2", 3.5), ("#35c98a", 1.5)];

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
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 600" font-family="sans-serif" font-size="13" text-anchor="middle">
<title>Time to connect against datagram loss</title>
<rect width="900" height="600" fill="white"/>
<text x="480" y="520">Datagrams lost, in each direction</text>
<text transform="translate(18 260) rotate(-90)">Time to connect</text>"#
    )?;
    for (row, (statistic, _)) in STATISTICS.iter().enumerate() {
        for (column, round_trip) in ROUND_TRIPS.iter().enumerate() {
            writeln!(
                svg,
                r#"<g transform="translate({} {})">"#,
                80 + 280 * column,
                35 + 245 * row
            )?;
            let title = format!("{statistic}, RTT {round_trip} ms");
            writeln!(svg, r#"<text x="110" y="-10" font-weight="bold">{title}</text>"#)?;
            let lines = groups.iter().map(|(_, results)| results[column].map(|cell| cell[row]));
            panel(&mut svg, lines)?;
            writeln!(svg, "</g>")?;
        }
    }
    for (place, ((names, _), pen)) in groups.iter().zip(pens()).enumerate() {
        let (x, y) = (80 + 420 * (place % 2), 555 + 24 * (place / 2));
        writeln!(svg, r#"<path d="M{x} {}h24" {pen}/>"#, y - 4)?;
        writeln!(svg, r#"<text x="{}" y="{y}" text-anchor="start">{names}</text>"#, x + 30)?;
    }
    Ok(svg + "</svg>\n")
}

/// Axes of 220 by 195, the vertical one logarithmic, and a line for each protocol.
fn panel(svg: &mut String, lines: impl Iterator<Item = [f64; LOSSES.len()]>) -> fmt::Result {
    let x = |loss: u8| 11 * u32::from(loss);
    let y = |seconds: f64| 75.0 - 55.0 * seconds.log10();
    for (seconds, label) in [(0.01, "10 ms"), (0.1, "100 ms"), (1.0, "1 s"), (10.0, "10 s")] {
        let y = y(seconds);
        writeln!(svg, r#"<path d="M0 {y}h220" stroke="lightgray"/>"#)?;
        writeln!(svg, r#"<text x="-6" y="{}" text-anchor="end">{label}</text>"#, y + 4.0)?;
    }
    for loss in LOSSES {
        writeln!(svg, r#"<text x="{}" y="208">{loss}%</text>"#, x(loss))?;
    }
    for (line, pen) in lines.zip(pens()) {
        let point = |(&loss, time)| format!("{},{:.1}", x(loss), y(time));
        let points: Vec<_> = LOSSES.iter().zip(line).map(point).collect();
        writeln!(svg, r#"<polyline points="{}" fill="none" {pen}/>"#, points.join(" "))?;
    }
    Ok(())
}

fn pens() -> impl Iterator<Item = String> {
    PENS.iter()
        .cycle()
        .map(|(colour, width)| format!(r#"stroke="{colour}" stroke-width="{width}""#))
}
