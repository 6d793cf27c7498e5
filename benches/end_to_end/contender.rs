//! Starts a tunnel between the lab's two hosts, with any of the implementations.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use pqwg_daemon::uapi;
use pqwg_proto::{ClassicPrivateKey, PrivateKey, Suite};

use crate::lab::{Host, Lab, PORT, Process, wait_for};

pub struct Contender {
    pub name: String,
    command: String,
    pub is_pqwg: bool,
    /// More lines for its `[Interface]`.
    settings: &'static str,
}

/// Keys are fixed: they guard nothing but a benchmark.
pub fn private_key(number: u32) -> PrivateKey {
    // All zeros would stand for no key.
    let mut seed = [1; 32];
    seed[..4].copy_from_slice(&number.to_le_bytes());
    PrivateKey::from_bytes(seed)
}

impl Contender {
    /// With the default suite.
    pub fn pqwg(flags: &str) -> Self {
        let with_flags = |words: &str| format!("{words} {flags}").trim().into();
        Self {
            name: with_flags("pqwg"),
            command: with_flags("pqwg-daemon -f"),
            is_pqwg: true,
            settings: "",
        }
    }

    pub fn pqwg_with_chacha() -> Self {
        let settings = "Cipher = chacha20poly1305\n";
        Self { name: "pqwg, ChaCha20".into(), settings, ..Self::pqwg("") }
    }

    pub fn release() -> Result<Self> {
        let folder = std::env::var("PQWG_RELEASE_DIR").context("start this with benches/run")?;
        let command = format!("{folder}/pqwg-daemon -f");
        Ok(Self { name: "release".into(), command, ..Self::pqwg("") })
    }

    pub fn others() -> [Self; 3] {
        [
            ("wireguard-go", "wireguard-go -f"),
            ("boringtun", "boringtun-cli -f --disable-drop-privileges"),
            ("gotatun", "gotatun -f --disable-drop-privileges"),
        ]
        .map(|(name, command)| Self {
            name: name.into(),
            command: command.into(),
            is_pqwg: false,
            settings: "",
        })
    }

    /// `more_peers` is added to the second host's config.
    pub fn connect(&self, lab: &Lab, more_peers: &str) -> Result<[Process; 2]> {
        let daemons = [
            self.bring_up(lab, &lab.hosts[0], &self.config(lab, 0)?)?,
            self.bring_up(lab, &lab.hosts[1], &(self.config(lab, 1)? + more_peers))?,
        ];
        lab.hosts[0].run(&format!("ping -c 1 -w 20 {}", lab.hosts[1].inner()))?;
        Ok(daemons)
    }

    /// Starts the daemon, and gives its device the host's inner address.
    pub fn bring_up(&self, lab: &Lab, host: &Host, config: &str) -> Result<Process> {
        let daemon = self.start(host, &lab.write("tunnel.conf", config)?)?;
        host.run(&format!("ip address add {}/24 dev {}", host.inner(), host.interface()))?;
        host.run(&format!("ip link set {} mtu 1420 up", host.interface()))?;
        Ok(daemon)
    }

    /// Returns once the daemon has its config.
    pub fn start(&self, host: &Host, config: &Path) -> Result<Process> {
        let (interface, config) = (host.interface(), config.display());
        let config_flag = if self.is_pqwg { format!(" --config {config}") } else { String::new() };
        let mut daemon = host.spawn(&format!("{}{config_flag} {interface}", self.command))?;
        wait_for(&format!("{} to start", self.name), || {
            std::os::unix::net::UnixStream::connect(uapi::socket_path(&interface)).is_ok()
                || daemon.has_ended()
        })?;
        ensure!(!daemon.has_ended(), "{} did not start", self.name);
        if !self.is_pqwg {
            host.run(&format!("wg setconf {interface} {config}"))?;
        }
        Ok(daemon)
    }

    pub fn config(&self, lab: &Lab, us: usize) -> Result<String> {
        Ok(self.interface_section(&lab.hosts[us]) + &self.peer_section(&lab.hosts[1 - us])?)
    }

    pub fn interface_section(&self, us: &Host) -> String {
        let private = if self.is_pqwg { key_of(us).reveal() } else { classic_key_of(us).reveal() };
        format!("[Interface]\nPrivateKey = {}\nListenPort = {PORT}\n{}", &*private, self.settings)
    }

    pub fn peer_section(&self, them: &Host) -> Result<String> {
        let public = if self.is_pqwg {
            key_of(them).public_key(Suite::default())?
        } else {
            classic_key_of(them).public_key()?
        };
        let (outer, inner) = (them.outer(), them.inner());
        Ok(format!(
            "[Peer]\nPublicKey = {public}\nAllowedIPs = {inner}/32\nEndpoint = {outer}:{PORT}\n"
        ))
    }
}

fn key_of(host: &Host) -> PrivateKey {
    private_key(host.number as u32 - 1)
}

fn classic_key_of(host: &Host) -> ClassicPrivateKey {
    ClassicPrivateKey::from_bytes([0x3f + host.number as u8; 32])
}
