//! One change on a server, and how it reaches many followers. They all run on one thread of this program.

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use pqwg_daemon::Mode;
use pqwg_daemon::config::Config;
use pqwg_daemon::uapi::Client;
use pqwg_profile::{Follower, Held};
use pqwg_proto::{
    Device, Edition, Letter, NetworkKey, Now, Output, PeerSettings, PublicKey, Reply, Suite,
};

use crate::contender::{Contender, private_key};
use crate::crowd::Crowd;
use crate::lab::Lab;

/// Keys 0 and 1 are the lab's hosts'.
const FIRST_CLIENT: u32 = 2;

#[derive(clap::Args)]
pub struct Options {
    /// How many followers there are
    #[arg(long, default_value_t = 1000)]
    followers: usize,
}

/// What a follower's daemon does, but for changing its host.
struct Keeper {
    own: Config,
    follower: Follower,
    edition: Option<Edition>,
}

pub fn run(options: &Options) -> Result<()> {
    let lab = Lab::new()?;
    println!(
        "| Followers | Change | All have it after, s | Server's CPU, s | Mean kB each | Most kB |\n|---|---|--:|--:|--:|--:|"
    );
    for is_mesh in [false, true] {
        measure(&lab, options.followers, is_mesh)?;
    }
    Ok(())
}

fn measure(lab: &Lab, count: usize, is_mesh: bool) -> Result<()> {
    let secrets = || (FIRST_CLIENT..).take(count).map(private_key);
    let keys = secrets().map(|key| key.public_key(Suite::default()));
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    let (host, server) = (&lab.hosts[1], private_key(1).public_key(Suite::default())?);
    let network = NetworkKey::from_bytes([9; 32]);
    let pin = network.signer()?.pin();
    let write = |is_changed| -> Result<_> {
        let mut text = Contender::pqwg("").interface_section(host);
        writeln!(text, "NetworkKey = {}\nAddress = 10.8.255.254/16", &*network.reveal())?;
        for (at, key) in keys.iter().enumerate() {
            let address = Ipv4Addr::from_bits(Ipv4Addr::new(10, 8, 0, 1).to_bits() + at as u32);
            writeln!(
                text,
                "[Peer]\nName = peer{at}\nPublicKey = {key}\nAllowedIPs = {address}/32"
            )?;
            text += match (is_mesh, is_changed) {
                (true, true) if at == 0 => "Relay = true\nMayReach = 10.8.0.0/16:443/tcp\n",
                (true, _) => "Relay = true\n",
                (false, true) => "ClientRoutes = 192.168.0.0/24\n",
                (false, false) => "",
            };
        }
        lab.write("server.conf", &text)
    };
    let daemon = Contender::pqwg("").start(host, &write(false)?)?;

    let keeper = |key: pqwg_proto::PrivateKey| -> Result<_> {
        let key = key.reveal();
        let text = format!(
            "[Interface]\nPrivateKey = {}\nFollow = {pin}\n[Peer]\nPublicKey = {server}\n",
            &*key
        );
        let own = Config::parse(text, "follower.conf")?;
        let follower = Follower::new(&own, None).context("the config follows nobody")?;
        Ok(Keeper { own, follower, edition: None })
    };
    let mut keepers = secrets().map(keeper).collect::<Result<Vec<_>>>()?;
    let mut spread = |crowd: &mut Crowd| {
        let before: Vec<_> = keepers.iter().map(|keeper| keeper.edition).collect();
        crowd.run(|at, device, now, output| {
            if let Output::Letter(letter) = output {
                keepers[at].take(letter, device, now, (&server, &keys))?;
            }
            Ok(keepers[at].edition != before[at])
        })
    };
    let mut crowd = host.within(|| Crowd::new(secrets(), &server, &settings(None)))?;
    spread(&mut crowd)?;

    let mut client = Client::connect(&host.interface())?;
    let request = Config::load(write(true)?)?.to_request(Mode::Sync);
    crowd.bytes.fill(0);
    let (began, cpu) = (Instant::now(), daemon.cpu_seconds()?);
    client.apply(&request)?;
    spread(&mut crowd)?;
    let (seconds, cpu) = (began.elapsed().as_secs_f64(), daemon.cpu_seconds()? - cpu);
    let mean = crowd.bytes.iter().sum::<usize>() as f64 / count as f64 / 1000.0;
    let most = crowd.bytes.iter().copied().max().unwrap_or(0) as f64 / 1000.0;
    let (who, change) =
        if is_mesh { (" in a mesh", "One member's limits") } else { ("", "A route for each") };
    println!("| {count}{who} | {change} | {seconds:.1} | {cpu:.1} | {mean:.1} | {most:.1} |");
    Ok(())
}

fn settings(edition: Option<Edition>) -> PeerSettings {
    let mut settings = PeerSettings::default();
    (settings.persistent_keepalive, settings.is_followed, settings.edition) = (25, true, edition);
    settings
}

impl Keeper {
    fn take(
        &mut self,
        letter: Letter,
        device: &mut Device,
        now: Now,
        (server, members): (&PublicKey, &[PublicKey]),
    ) -> Result<()> {
        let time = UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO).as_secs();
        match letter {
            Letter::News(edition) => self.follower.hear(edition, time),
            Letter::Answer(answer) => {
                self.follower.take(&answer)?;
                let held = self.follower.held().context("no profile is held")?;
                if held.missing_keys().is_empty() {
                    self.edition = Some(*held.head.edition);
                    device.set_peer(now, server, &settings(self.edition));
                } else {
                    // Fetching each member's key to each other's would take gigabytes, once.
                    let keys = members.iter().chain([server]).cloned();
                    let keys = keys.map(pqwg_config::profile::Text).collect();
                    let held = Some(Held { keys, ..held.clone() });
                    self.follower = Follower::new(&self.own, held).context("it follows nobody")?;
                }
            }
            _ => self.follower.miss(),
        }
        let nonce = std::array::from_fn(|_| fastrand::u8(..));
        if let Some(question) = self.follower.question(nonce, time) {
            device.post(now, Reply::Ask(question));
        }
        Ok(())
    }
}
