//! Repeats the study of hybrid Noise by Renckens, Rønne, Großschädl and Ryan.
//!
//! Given a file's name, it prints the tables of studies/noise.md and draws the plot there.
//! Given `--kernel`, it checks a few points against real TCP, which takes Linux and root.

#[cfg(target_os = "linux")]
mod kernel;
#[path = "../plot/mod.rs"]
mod plot;
mod tcp;

use std::error::Error;
use std::time::{Duration, Instant};

use pqwg_noise::kem::KYBER_512;
use pqwg_noise::{Handshake, Pattern, PrivateKey, Protocol};

use tcp::Path;

const HANDSHAKES: usize = 1000;
const PATTERNS: [Pattern; 4] = [Pattern::NN, Pattern::NK, Pattern::NX, Pattern::XX];
const FORMS: [&str; 3] = ["classical", "post-quantum", "hybrid"];
const PATHS: [Path; 3] = [
    Path { round_trip: 0.01, bits_a_second: 1e9 },
    Path { round_trip: 0.1, bits_a_second: 1e7 },
    Path { round_trip: 0.2, bits_a_second: 1e7 },
];
const MOST_LOSS: u8 = 20;
const PERCENTILES: [usize; 3] = [50, 75, 95];

type Result<T> = std::result::Result<T, Box<dyn Error>>;
/// Seconds, for each of [`PERCENTILES`].
type Point = [f64; 3];

struct Case {
    pattern: Pattern,
    form: usize,
    protocol: Protocol,
    keys: [PrivateKey; 2],
}

fn main() -> Result<()> {
    let argument =
        std::env::args_os().nth(1).ok_or("name the SVG file to write, or give --kernel")?;
    let cases =
        PATTERNS.into_iter().flat_map(|pattern| [0, 1, 2].map(|form| Case::new(pattern, form)));
    let cases = cases.collect::<Result<Vec<_>>>()?.leak();
    if argument == "--kernel" {
        return check_against_kernel(cases);
    }
    // By case, path and loss.
    let curves = |case: &Case| {
        PATHS.map(|path| Vec::from_iter((0..=MOST_LOSS).map(|loss| case.model(path, loss))))
    };
    let results: Vec<_> = cases.iter().map(curves).collect();

    println!(
        "| Pattern | Form | Bytes | Initiator's CPU, ms | Median at 100 ms rises at |\n|---|---|---|--:|--:|"
    );
    for (case, [_, curve, _]) in cases.iter().zip(&results) {
        let lens: Vec<_> = case.protocol.message_lens().map(|len| len.to_string()).collect();
        let rise = curve.iter().position(|point| point[0] > 1.05 * curve[0][0]);
        let rise = rise.map_or(format!("over {MOST_LOSS}%"), |loss| format!("{loss}%"));
        let cpu = 1e3 * case.initiators_cpu()?;
        println!("{} {} | {cpu:.2} | {rise} |", case.heading(), lens.join(" + "));
    }
    for (column, Path { round_trip, bits_a_second }) in PATHS.iter().enumerate() {
        println!(
            "\n### Round trip of {} ms, at {} Mbit/s\n",
            round_trip * 1e3,
            bits_a_second / 1e6
        );
        println!("| Pattern | Form | 0% | 5% | 10% | 15% | 20% |\n|---|---|{}", "--:|".repeat(5));
        for (case, curves) in cases.iter().zip(&results) {
            println!(
                "{}{}",
                case.heading(),
                String::from_iter(curves[column].iter().step_by(5).map(cell))
            );
        }
    }

    let mut panels = Vec::new();
    for (pattern, forms) in PATTERNS.iter().zip(results.chunks(FORMS.len())) {
        for (statistic, percent) in PERCENTILES.iter().enumerate() {
            let line = |[_, curve, _]: &[Vec<Point>; 3]| {
                (0..).zip(curve.iter().map(|point| point[statistic])).collect()
            };
            let title = format!("{pattern:?}, {percent}th percentile, RTT 100 ms");
            panels.push(plot::Panel { title, lines: forms.iter().map(line).collect() });
        }
    }
    Ok(std::fs::write(argument, plot::draw("packet", &panels, &FORMS.map(String::from))?)?)
}

#[cfg(target_os = "linux")]
fn check_against_kernel(cases: &'static [Case]) -> Result<()> {
    println!("| Pattern | Form | Round trip | Loss | Model | Kernel |\n|---|---|--:|--:|--:|--:|");
    for (case, path, loss) in
        [(11, 1, 0), (0, 0, 10), (1, 1, 10), (1, 1, 20), (10, 1, 5), (10, 1, 15), (5, 2, 10)]
    {
        let (case, path) = (&cases[case], PATHS[path]);
        let real = percentiles(kernel::measure(case, path, f64::from(loss) / 100.0)?);
        let cells = [case.model(path, loss), real].each_ref().map(cell).concat();
        println!("{} {} ms | {loss}% |{cells}", case.heading(), path.round_trip * 1e3);
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn check_against_kernel(_: &[Case]) -> Result<()> {
    Err("--kernel needs Linux's network namespaces".into())
}

fn cell(point: &Point) -> String {
    format!(" {} |", point.map(|seconds| format!("{:.0}", seconds * 1e3)).join(" / "))
}

fn percentiles(mut times: Vec<f64>) -> Point {
    times.sort_by(f64::total_cmp);
    PERCENTILES.map(|percent| times[(times.len() * percent).div_ceil(100) - 1])
}

impl Case {
    fn new(pattern: Pattern, form: usize) -> Result<Self> {
        let protocol = match form {
            0 => Protocol::classical(pattern),
            1 => Protocol::post_quantum(pattern, KYBER_512, KYBER_512),
            _ => Protocol::hybrid(pattern, KYBER_512, KYBER_512),
        };
        let key = |byte| PrivateKey::from_seed(&protocol, &[byte; 32]);
        Ok(Self { pattern, form, keys: [key(1)?, key(2)?], protocol })
    }

    fn heading(&self) -> String {
        format!("| {:?} | {} |", self.pattern, FORMS[self.form])
    }

    fn start(&self, side: usize) -> std::result::Result<Handshake<'_>, pqwg_noise::Error> {
        let (initiator, responder) = (self.protocol.initiator(), self.protocol.responder());
        let builder = match (side, self.pattern) {
            (0, Pattern::NK) => initiator.remote_key(self.keys[1].public_key()),
            (0, Pattern::XX) => initiator.local_key(&self.keys[0]),
            (0, _) => initiator,
            (_, Pattern::NN) => responder,
            _ => responder.local_key(&self.keys[1]),
        };
        builder.start(|| std::array::from_fn(|_| fastrand::u8(..)))
    }

    fn model(&self, path: Path, loss: u8) -> Point {
        let messages: Vec<_> = self.protocol.message_lens().collect();
        let mut rng = fastrand::Rng::with_seed(loss.into());
        let mut is_lost = || rng.u8(..100) < loss;
        percentiles((0..HANDSHAKES).map(|_| tcp::exchange(path, &messages, &mut is_lost)).collect())
    }

    /// The median, in seconds, of the time spent in the initiator's calls.
    fn initiators_cpu(&self) -> Result<f64> {
        let once = |_| -> Result<f64> {
            let (mut responder, mut responders_time) = (self.start(1)?, Duration::ZERO);
            let start = Instant::now();
            let mut initiator = self.start(0)?;
            let count = self.protocol.message_lens().count();
            for number in (0..count).step_by(2) {
                let (message, pause) = (initiator.write(&[])?, Instant::now());
                responder.read(&message)?;
                let reply = (number + 1 < count).then(|| responder.write(&[])).transpose()?;
                responders_time += pause.elapsed();
                reply.map(|reply| initiator.read(&reply)).transpose()?;
            }
            initiator.finish()?;
            Ok((start.elapsed() - responders_time).as_secs_f64())
        };
        Ok(percentiles((0..HANDSHAKES).map(once).collect::<Result<_>>()?)[0])
    }
}
