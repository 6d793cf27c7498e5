//! `pqwg demo`: two real daemons, a real handshake, and traffic that is checked and timed.
//!
//! Nothing here has a name that outlives it. The namespaces are anonymous, keys travel over the
//! control sockets, and each daemon ends, and tidies up, when its pipe from us closes.

mod loopback;
#[cfg(target_os = "linux")]
mod namespaces;
mod packet;
mod tap;

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use loopback::Loopback;
use pqwg_config::{EndpointSpec, PeerChange, PrefixChange, Request};
use pqwg_control::Client;
use pqwg_proto::{PrivateKey, PublicKey, Suite};
use tap::Tap;

use crate::host::daemon;
use crate::output;

const MTU: usize = 1420;
const PINGS: u16 = 5;
const TRANSFER_TIME: Duration = Duration::from_millis(1500);
/// Long enough for a lost handshake to be tried again.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
enum Side {
    Server,
    Client,
}

impl Side {
    fn name(self) -> &'static str {
        ["server", "client"][self as usize]
    }

    /// The address inside the tunnel.
    fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 7, 0, 1 + self as u8)
    }
}

/// Where the two daemons run, and how traffic gets in and out of them.
trait Stage {
    /// What the transfer is made of.
    fn transport(&self) -> &'static str;
    fn spawn(&self, side: Side, daemon: &mut Command) -> Result<Child>;
    /// Readies a side's device, now that its daemon has made it.
    fn raise(&self, side: Side) -> Result<()>;
    /// A socket on the server's host, outside the tunnel.
    fn outer_socket(&self) -> Result<UdpSocket>;
    /// Pings the server from the client.
    fn ping(&self, sequence: u16) -> Result<()>;
    /// Sends to the server for `TRANSFER_TIME`, and counts the bytes, each of which it has checked.
    fn transfer(&self) -> Result<usize>;
}

/// One end of the tunnel.
struct Node {
    child: Child,
    control: Client,
}

pub(crate) fn demo(suite: Suite) -> Result<()> {
    output::line(format_args!("pqwg demo: {suite}"))?;
    let stage = set_stage()?;
    let run_dir = tempfile::Builder::new().prefix("pqwg-demo.").tempdir()?;
    let mut server = Node::start(&*stage, Side::Server, run_dir.path())?;
    let mut client = Node::start(&*stage, Side::Client, run_dir.path())?;

    let (server_key, server_public) = key_pair(suite)?;
    let (client_key, client_public) = key_pair(suite)?;
    server.configure(server_key, Side::Client, &client_public)?;
    client.configure(client_key, Side::Server, &server_public)?;
    let tap_socket = stage.outer_socket()?;
    let endpoint =
        SocketAddr::new(tap_socket.local_addr()?.ip(), server.control.status(false)?.listen_port);

    // The handshake goes by way of a relay that measures it, and everything else goes direct.
    client.point_at(&server_public, tap_socket.local_addr()?)?;
    let tap = Tap::start(tap_socket, endpoint)?;
    let start = Instant::now();
    stage.ping(0).context("the first ping got no answer")?;
    let handshake = tap.finish()?;
    client.point_at(&server_public, endpoint)?;
    row("handshake", format_args!("{}, set off by the first ping", millis(handshake.end - start)))?;
    for (message, sizes) in handshake.messages {
        row("", format_args!("{message:<12} {sizes} bytes"))?;
    }

    let time_ping = |sequence| timed(|| stage.ping(sequence)).map(|((), time)| time);
    let mut times =
        (1..=PINGS).map(time_ping).collect::<Result<Vec<_>>>().context("a ping got no answer")?;
    times.sort();
    row(
        "ping",
        format_args!("{PINGS} of {PINGS} answered, median {}", millis(times[times.len() / 2])),
    )?;

    let (bytes, time) = timed(|| stage.transfer()).context("the transfer failed")?;
    let (megabytes, seconds) = (bytes as f64 / 1e6, time.as_secs_f64());
    row(
        "transfer",
        format_args!(
            "{megabytes:.0} MB of {} in {seconds:.1} s, every byte checked",
            stage.transport()
        ),
    )?;
    let caveat = if cfg!(debug_assertions) { " (a debug build; --release is faster)" } else { "" };
    row("throughput", format_args!("{:.0} Mbit/s{caveat}", megabytes * 8.0 / seconds))?;

    output::line("\n$ pqwg show client")?;
    crate::show::print(Side::Client.name(), &client.control.status(false)?)
}

fn set_stage() -> Result<Box<dyn Stage>> {
    #[cfg(target_os = "linux")]
    let reason = match namespaces::Namespaces::new() {
        Ok(stage) => {
            output::line("Two daemons in two network namespaces, each with a TUN device.\n")?;
            return Ok(Box::new(stage));
        }
        Err(reason) => reason,
    };
    #[cfg(not(target_os = "linux"))]
    let reason = "this system has no network namespaces";
    output::line("Two daemons over loopback UDP, with socket pairs in place of TUN devices,")?;
    output::line(format_args!("since {reason}.\n"))?;
    Ok(Box::new(Loopback::new()?))
}

impl Node {
    fn start(stage: &dyn Stage, side: Side, run_dir: &Path) -> Result<Self> {
        let mut command = daemon::command()?;
        command.args(["-f", "--tethered", "--mtu", &MTU.to_string(), side.name()]);
        command.env("PQWG_RUN_DIR", run_dir).env("PQWG_STATE_DIR", "off").env("PQWG_LOG", "error");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = stage.spawn(side, &mut command)?;
        let socket = run_dir.join(side.name()).with_extension("sock");
        let control = pqwg_host::connect_to_new_daemon(&mut child, &socket).with_context(|| {
            let mut log = String::new();
            let _ =
                (child.kill(), child.stderr.take().map(|mut pipe| pipe.read_to_string(&mut log)));
            log.trim().to_owned()
        })?;
        let node = Self { child, control };
        stage.raise(side).map(|()| node)
    }

    fn configure(&mut self, key: PrivateKey, other: Side, other_key: &PublicKey) -> Result<()> {
        let mut peer = PeerChange::from(other_key.clone());
        peer.name = Some(Some(other.name().into()));
        peer.allowed_ips.push(PrefixChange::Add(IpAddr::from(other.address()).into()));
        let mut request = Request::default();
        request.private_key = Some(Some(key));
        request.peers.push(peer);
        Ok(self.control.apply(&request)?)
    }

    fn point_at(&mut self, peer: &PublicKey, endpoint: SocketAddr) -> Result<()> {
        let mut change = PeerChange::new(peer.fingerprint());
        change.endpoint = Some(EndpointSpec::Address(endpoint));
        let mut request = Request::default();
        request.peers.push(change);
        Ok(self.control.apply(&request)?)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // `wait` first closes the tether.
        let _ = self.child.wait();
    }
}

fn key_pair(suite: Suite) -> Result<(PrivateKey, PublicKey)> {
    let private = pqwg_fleet::keys::new_private_key()?;
    let public = private.public_key(suite)?;
    Ok((private, public))
}

/// Bytes that both ends know. The length is prime, so data that slips by whole packets shows.
fn pattern() -> Vec<u8> {
    let mut bytes = vec![0; 1_048_573];
    fastrand::fill(&mut bytes);
    bytes
}

fn timed<T>(action: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((action()?, start.elapsed()))
}

fn millis(time: Duration) -> String {
    format!("{:.2} ms", time.as_secs_f64() * 1e3)
}

fn row(label: &str, text: impl std::fmt::Display) -> Result<()> {
    output::line(format_args!("  {label:<11} {text}"))
}
