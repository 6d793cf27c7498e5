//! `pqwg proxy --forward` beside onetun and wireguard-go's netstack. One pqwg daemon serves all three.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pqwg_proto::{ClassicPrivateKey, Suite};

use crate::contender::{Contender, private_key};
use crate::lab::{Lab, PORT, Process, wait_for};
use crate::link::{Link, Quality};
use crate::median;

const LISTEN: &str = "127.0.0.1:2000";
const TARGET: &str = "10.7.0.2:2000";
const BLOCK: usize = 128 << 10;

/// The classical keys of the client and the server.
const CLASSIC_KEYS: [[u8; 32]; 2] = [[0x40; 32], [0x41; 32]];

#[derive(clap::Args)]
pub struct Options {
    /// How often each is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The length of each transfer on the clean link; on the lossy one it is three times that
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=60))]
    seconds: u32,
    /// Measure only this link
    #[arg(long, value_parser = ["clean", "lossy"])]
    link: Option<String>,
    /// The congestion control of the server's kernel, which sends the downloads [default: the system's]
    #[arg(long, value_name = "NAME")]
    congestion: Option<String>,
}

#[derive(Clone, Copy)]
enum Client {
    Pqwg,
    Onetun,
    Netstack,
}

const CLIENTS: [(Client, &str); 3] =
    [(Client::Pqwg, "pqwg"), (Client::Onetun, "onetun"), (Client::Netstack, "netstack")];

#[derive(Clone, Copy)]
struct Case {
    is_lossy: bool,
    is_download: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let lab = Lab::new()?;
    println!(
        "| Mbit/s | pqwg | onetun | netstack | pqwg ÷ the better | Lowest and highest round |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let links = [("clean", false), ("lossy", true)];
    for (link, is_lossy) in
        links.into_iter().filter(|it| options.link.as_ref().is_none_or(|only| only == it.0))
    {
        for (direction, is_download) in [("download", true), ("upload", false)] {
            let mut rounds = vec![[0.0; 3]; options.rounds as usize];
            for (round, rates) in rounds.iter_mut().enumerate() {
                // Each goes first in turn.
                for side in (0..3).map(|turn| (round + turn) % 3) {
                    let ((client, name), case) = (CLIENTS[side], Case { is_lossy, is_download });
                    let [rate, cpu] = measure(&lab, client, case, options, round).context(name)?;
                    eprintln!(
                        "{link} {direction}: {name:<8} {rate:8.1} Mbit/s, {cpu:6.1} CPU-seconds per GB"
                    );
                    rates[side] = rate;
                }
            }
            let ratio = |[ours, onetun, netstack]: [f64; 3]| ours / onetun.max(netstack);
            let ratios = rounds.iter().copied().map(ratio);
            let (low, high) = (ratios.clone().fold(f64::MAX, f64::min), ratios.fold(0.0, f64::max));
            let medians = [0, 1, 2].map(|side| median(rounds.iter().map(|it| it[side]).collect()));
            let ([ours, onetun, netstack], ratio) = (medians, ratio(medians));
            println!(
                "| {link} {direction} | {ours:.1} | {onetun:.1} | {netstack:.1} | {ratio:.1} | {low:.1} to {high:.1} |"
            );
        }
    }
    Ok(())
}

/// Mbit/s at the receiver, and the client's CPU-seconds per GB.
fn measure(
    lab: &Lab,
    client: Client,
    case: Case,
    options: &Options,
    round: usize,
) -> Result<[f64; 2]> {
    let [near, far] = &lab.hosts;
    let _server = start_server(lab, client)?;
    let listener = far.within(|| Ok(TcpListener::bind(TARGET)?))?;
    if let Some(name) = &options.congestion {
        nix::sys::socket::setsockopt(
            &listener,
            nix::sys::socket::sockopt::TcpCongestion,
            &name.into(),
        )?;
    }
    let server = format!("{}:{PORT}", far.outer()).parse()?;
    let lossy = Quality { bits_a_second: 100e6, loss: 0.01 };
    let link = case.is_lossy.then(|| Link::new(far, server, lossy, round as u64)).transpose()?;
    let process = client.start(lab, link.as_ref().map_or(server, |link| link.address))?;
    wait_for("the client to listen", || {
        near.run("ss -Hlnt sport 2000").is_ok_and(|it| !it.is_empty())
    })?;

    let mut ends = [near.within(|| Ok(TcpStream::connect(LISTEN)?))?, {
        listener.set_nonblocking(true)?;
        let mut accepted = None;
        wait_for("a connection", || listener.accept().map(|(it, _)| accepted = Some(it)).is_ok())?;
        accepted.context("no connection")?
    }];
    if case.is_download {
        ends.reverse();
    }
    let span = Duration::from_secs((options.seconds * if case.is_lossy { 3 } else { 1 }).into());
    let before = process.cpu_seconds()?;
    let bytes = transfer(&ends[0], &ends[1], span)? as f64;
    Ok([bytes * 8e-6 / span.as_secs_f64(), (process.cpu_seconds()? - before) / (bytes / 1e9)])
}

/// How many bytes arrive within `span`.
fn transfer(mut from: &TcpStream, mut to: &TcpStream, span: Duration) -> io::Result<usize> {
    to.set_read_timeout(Some(Duration::from_millis(20)))?;
    thread::scope(|scope| {
        let (block, mut buffer) = (vec![7; BLOCK], vec![0; BLOCK]);
        scope.spawn(move || while from.write_all(&block).is_ok() {});
        let (start, mut bytes) = (Instant::now(), 0);
        while start.elapsed() < span {
            bytes += to.read(&mut buffer).unwrap_or(0);
        }
        // It fails only if the stream has been reset, which stops the writer as well.
        let _ = from.shutdown(Shutdown::Both);
        Ok(bytes)
    })
}

fn start_server(lab: &Lab, client: Client) -> Result<Process> {
    let (private, public) = match client {
        Client::Pqwg => (private_key(1).reveal(), private_key(0).public_key(Suite::default())?),
        _ => (classic_key(1).reveal(), classic_key(0).public_key()?),
    };
    let config = format!(
        "[Interface]\nPrivateKey = {}\nListenPort = {PORT}\nAllowClassic = true\n\
         [Peer]\nPublicKey = {public}\nAllowedIPs = 10.7.0.1/32\n",
        *private
    );
    let host = &lab.hosts[1];
    let daemon = Contender::pqwg("").start(host, &lab.write("server.conf", &config)?)?;
    host.run(&format!("ip address add {}/24 dev {}", host.inner(), host.interface()))?;
    host.run(&format!("ip link set {} mtu 1420 up", host.interface()))?;
    Ok(daemon)
}

impl Client {
    fn start(self, lab: &Lab, endpoint: SocketAddr) -> Result<Process> {
        let (host, server_key) = (&lab.hosts[0], classic_key(1).public_key()?);
        let command = match self {
            Self::Pqwg => {
                let (private, public) =
                    (private_key(0).reveal(), private_key(1).public_key(Suite::default())?);
                let config = format!(
                    "[Interface]\nPrivateKey = {}\nAddress = 10.7.0.1\n\
                     [Peer]\nPublicKey = {public}\nAllowedIPs = 10.7.0.2/32\nEndpoint = {endpoint}\n",
                    *private
                );
                let config = lab.write(&format!("{}.conf", host.interface()), &config)?;
                format!("pqwg proxy {} --forward {LISTEN}={TARGET}", config.display())
            }
            Self::Onetun => format!(
                "onetun {LISTEN}:{TARGET} --endpoint-addr {endpoint} --endpoint-public-key {server_key} \
                 --private-key {} --source-peer-ip 10.7.0.1 --log error",
                *classic_key(0).reveal()
            ),
            Self::Netstack => {
                let [private, public] =
                    [&CLASSIC_KEYS[0][..], server_key.fingerprint().as_bytes()].map(hex::encode);
                let settings = format!(
                    "private_key={private}\npublic_key={public}\nallowed_ip=10.7.0.2/32\nendpoint={endpoint}\n"
                );
                let settings = lab.write("netstack.uapi", &settings)?;
                format!("netstack-forward {} 10.7.0.1 {LISTEN} {TARGET}", settings.display())
            }
        };
        host.spawn(&command)
    }
}

fn classic_key(side: usize) -> ClassicPrivateKey {
    ClassicPrivateKey::from_bytes(CLASSIC_KEYS[side])
}
