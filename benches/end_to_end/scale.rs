//! What many peers cost, at two sizes a factor of ten apart.

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::Result;
use base64ct::{Base64, Encoding};
use pqwg_daemon::uapi::Client;
use pqwg_daemon::{PeerChange, Request};
use pqwg_proto::{PublicKey, Suite};

use crate::contender::{Contender, private_key};
use crate::lab::{Lab, Process, wait_for};
use crate::{crowd, load, median};

/// Keys 0 and 1 are the lab's hosts'.
const FIRST_CLIENT: u32 = 2;
const ROUNDS: usize = 3;

pub fn run() -> Result<()> {
    let lab = Lab::new()?;
    let keys = keys()?;

    println!(
        "| ML-KEM peers | Load, s | Peak MiB | CPU in 5 idle s, ms | Changing one peer, µs |\n|---|---|---|---|---|"
    );
    for count in [1000, 10_000] {
        let (daemon, seconds) = start(&lab, &peers(&keys[..count])?)?;
        let (idle, change) = (idle_millis(&daemon)?, change_micros(&lab, &keys[count / 2])?);
        println!(
            "| {count} | {seconds:.2} | {:.0} | {idle:.2} | {change:.0} |",
            daemon.peak_memory()?.together
        );
    }

    let limits = "MayReach = 10.7.0.1:443/tcp, 10.7.0.1:53/udp, 192.168.0.0/24\nExpires = 2099-01-31\nAllowedIPs";
    for (title, peers) in [
        ("with rules and an expiry", peers(&keys)?.replace("AllowedIPs", limits)),
        ("in 100 groups", peers_in_groups(&keys)?),
    ] {
        let (daemon, seconds) = start(&lab, &peers)?;
        let (idle, change) = (idle_millis(&daemon)?, change_micros(&lab, &keys[5000])?);
        let peak = daemon.peak_memory()?.together;
        println!("| 10000, {title} | {seconds:.2} | {peak:.0} | {idle:.2} | {change:.0} |");
    }

    println!(
        "\n| Connecting at once | All up after, s | Daemon's CPU, s | Handshakes per CPU-second |\n|---|---|---|---|"
    );
    for count in [200, 2000] {
        let (seconds, cpu) = reconnect(&lab, &keys, count)?;
        println!("| {count} | {seconds:.2} | {cpu:.3} | {:.0} |", count as f64 / cpu);
    }

    println!("\n| McEliece peers | Load, s | Peak MiB |\n|---|---|---|");
    for count in [100, 1000] {
        let (daemon, seconds) = start(&lab, &mceliece_peers(&lab, count)?)?;
        println!("| {count} | {seconds:.2} | {:.0} |", daemon.peak_memory()?.together);
    }

    let (crowds, mut speeds) = ([String::new(), peers(&keys)?], [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for (crowd, speeds) in crowds.iter().zip(&mut speeds) {
            let _daemons = Contender::pqwg("").connect(&lab, crowd)?;
            speeds.push(load::one_tcp_stream(&lab, 4)?.gigabits_per_second());
        }
    }
    let [alone, among_many] = speeds.map(median);
    println!(
        "\nOne TCP stream: {alone:.2} Gbit/s alone, {among_many:.2} among 10000 peers ({:.2} times)",
        among_many / alone
    );
    Ok(())
}

/// Those of 10,000 clients.
pub fn keys() -> Result<Vec<PublicKey>> {
    let numbers = (FIRST_CLIENT..).take(10_000);
    Ok(numbers.map(|it| private_key(it).public_key(Suite::default())).collect::<Result<_, _>>()?)
}

/// Each peer is in two of the groups g0 to g99, which have 25 rules, two routes and a name server each.
pub fn peers_in_groups(keys: &[PublicKey]) -> Result<String> {
    let mut text = String::new();
    for n in 0..100 {
        writeln!(text, "[Group]\nName = g{n}\nClientRoutes = 172.16.{n}.0/24, 172.17.{n}.0/24")?;
        writeln!(text, "ClientDNS = 172.16.{n}.53\nMayReach = routes, internet:443/tcp")?;
        writeln!(text, "MayReach = @g{}:22/tcp, @all/icmp", (n + 1) % 100)?;
        (1..20).try_for_each(|host| writeln!(text, "MayReach = 192.168.{n}.{host}:443/tcp"))?;
    }
    for (section, n) in peers(keys)?.split("[Peer]").skip(1).zip(0..) {
        writeln!(text, "[Peer]{section}Groups = g{}, g{}", n % 100, n / 100)?;
    }
    Ok(text)
}

fn peers(keys: &[PublicKey]) -> Result<String> {
    let mut text = String::new();
    for (key, address) in keys.iter().zip(Ipv4Addr::new(10, 8, 0, 0).to_bits()..) {
        writeln!(
            text,
            "[Peer]\nPublicKey = {key}\nAllowedIPs = {}/32",
            Ipv4Addr::from_bits(address)
        )?;
    }
    Ok(text)
}

/// Any matrix is a well-formed McEliece key, and random ones cost a daemon what real ones do.
fn mceliece_peers(lab: &Lab, count: usize) -> Result<String> {
    let suite: Suite = "mceliece-dagger".parse()?;
    let (mut text, mut key) = (String::new(), vec![0; suite.public_key_len()]);
    for number in 0..count {
        fastrand::fill(&mut key);
        let file = lab.write(
            &format!("{number}.pub"),
            &format!("{suite}:{}\n", Base64::encode_string(&key)),
        )?;
        writeln!(text, "[Peer]\nPublicKeyFile = {}", file.display())?;
    }
    Ok(text)
}

/// Starts the second host's daemon, and says how long that took.
fn start(lab: &Lab, peers: &str) -> Result<(Process, f64)> {
    let pqwg = Contender::pqwg("");
    let config = lab.write("many.conf", &(pqwg.config(lab, 1)? + peers))?;
    let began = Instant::now();
    Ok((pqwg.start(&lab.hosts[1], &config)?, began.elapsed().as_secs_f64()))
}

fn idle_millis(daemon: &Process) -> Result<f64> {
    std::thread::sleep(Duration::from_secs(1));
    let before = daemon.cpu_seconds()?;
    std::thread::sleep(Duration::from_secs(5));
    Ok((daemon.cpu_seconds()? - before) * 1000.0)
}

/// The median time of a request over the control socket that gives one peer another prefix.
fn change_micros(lab: &Lab, peer: &PublicKey) -> Result<f64> {
    let mut client = Client::connect(&lab.hosts[1].interface())?;
    let time_one = |last_byte: u8| {
        let mut change = PeerChange::new(peer.fingerprint());
        change.replace_allowed_ips = true;
        change
            .allowed_ips
            .push(pqwg_daemon::PrefixChange::Add(format!("10.9.0.{last_byte}/32").parse()?));
        let mut request = Request::default();
        request.peers.push(change);
        let began = Instant::now();
        client.apply(&request)?;
        Ok(began.elapsed().as_secs_f64() * 1e6)
    };
    (0..=200).map(time_one).collect::<Result<_>>().map(median)
}

/// Seconds until a daemon with all the `keys` has sessions with `count` of them, and its CPU time for that.
fn reconnect(lab: &Lab, keys: &[PublicKey], count: usize) -> Result<(f64, f64)> {
    let (daemon, _) = start(lab, &peers(keys)?)?;
    let (host, server) = (&lab.hosts[1], private_key(1).public_key(Suite::default())?);
    let before = daemon.cpu_seconds()?;
    let began =
        host.within(|| crowd::connect((FIRST_CLIENT..).take(count).map(private_key), &server))?;
    let cpu = daemon.cpu_seconds()? - before;
    let mut client = Client::connect(&host.interface())?;
    let mut asked = Instant::now();
    wait_for("the daemon to have every session", || {
        asked = Instant::now();
        client.status(false).is_ok_and(|status| {
            status.peers.iter().filter(|peer| peer.session.is_some()).count() == count
        })
    })?;
    Ok(((asked - began).as_secs_f64(), cpu))
}
