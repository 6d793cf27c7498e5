//! Traffic from the first host to the second, through the tunnel.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::lab::{Lab, wait_for};
use crate::median;
use crate::traffic::Streams;

/// How long streams get to fill a queue before they are measured.
pub const SETTLING: Duration = Duration::from_secs(2);

pub struct Received {
    pub bytes: f64,
    pub seconds: f64,
}

impl Received {
    pub fn gigabits_per_second(&self) -> f64 {
        self.bytes * 8e-9 / self.seconds
    }
}

pub fn one_tcp_stream(lab: &Lab, seconds: u32) -> Result<Received> {
    iperf(lab, &format!("-t {seconds}"))
}

/// Leaves out its first three seconds.
pub fn settled_tcp_stream(lab: &Lab, seconds: u32) -> Result<Received> {
    iperf(lab, &format!("-t {seconds} --omit 3"))
}

/// Thousands of 64-byte UDP payloads that reach the application per second, when sent as fast as possible.
pub fn small_packet_rate(lab: &Lab, seconds: u32) -> Result<f64> {
    let received = iperf(lab, &format!("-t {seconds} -u -b 0 -l 64"))?;
    Ok(received.bytes / 64.0 / received.seconds / 1000.0)
}

/// The median round trip in microseconds, with 20 ms between pings. Below 10 ms, ping spins
/// on a core instead of sleeping, and the scheduler's reaction to that is what gets measured.
pub fn ping(lab: &Lab) -> Result<f64> {
    median_ping(lab, 100)
}

pub fn median_ping(lab: &Lab, count: u32) -> Result<f64> {
    median_of_pings(lab, &format!("-c {count} -w 20"))
}

/// The median round trip in milliseconds beside four CUBIC uploads, and their Mbit/s together.
pub fn ping_beside_uploads(lab: &Lab, seconds: u32) -> Result<[f64; 2]> {
    let [from, to] = &lab.hosts;
    let uploads = Streams::start(from, to, &to.inner(), 4)?;
    thread::sleep(SETTLING);
    let start = uploads.progress();
    let micros = median_of_pings(lab, &format!("-w {seconds}"))?;
    Ok([micros / 1000.0, uploads.megabits_since(start)?])
}

fn median_of_pings(lab: &Lab, limit: &str) -> Result<f64> {
    let output = lab.hosts[0].run(&format!("ping {limit} -i 0.02 {}", lab.hosts[1].inner()))?;
    let millis = |word: &str| word.strip_prefix("time=")?.parse::<f64>().ok();
    let times: Vec<_> = output.split_whitespace().filter_map(millis).collect();
    ensure!(!times.is_empty(), "no ping was answered");
    Ok(median(times) * 1000.0)
}

fn iperf(lab: &Lab, flags: &str) -> Result<Received> {
    let [client, server] = &lab.hosts;
    let _server = server.spawn("iperf3 -s -1")?;
    wait_for("iperf3 to listen", || {
        server.run("ss -Hlnt sport 5201").is_ok_and(|sockets| !sockets.is_empty())
    })?;
    let report: Value = serde_json::from_str(
        &client.run(&format!("timeout 120 iperf3 -J -c {} {flags}", server.inner()))?,
    )?;
    let field = |name| {
        report["end"]["sum_received"][name]
            .as_f64()
            .with_context(|| format!("iperf3 failed: {}", report["error"]))
    };
    Ok(Received { bytes: field("bytes")?, seconds: field("seconds")? })
}
