//! What is asked for one peer.

use std::net::IpAddr;

use pqwg_config::PublicEndpoint;
use pqwg_config::config::Key;
use pqwg_config::text::Lines;
use pqwg_proto::IpNet;

use crate::Result;

/// Both families, even if the tunnel has one: the other must not leak around it.
pub(crate) const EVERYTHING: &str = "0.0.0.0/0, ::/0";

/// What a peer is to be given. Whatever is left out stays as it is.
#[derive(Default)]
pub struct Terms {
    /// Its own addresses. Without any, a new peer gets the next free ones.
    pub addresses: Vec<IpAddr>,
    /// The networks behind it.
    pub subnets: Option<Vec<IpNet>>,
    /// Where it reaches the server.
    pub endpoint: Option<PublicEndpoint>,
    pub(crate) is_full_tunnel: bool,
    /// New lines for its section. No lines remove a setting.
    pub(crate) settings: Vec<(Key, Lines)>,
}

impl Terms {
    /// Asks for a line of its section, with a value that a user has typed.
    pub fn set(&mut self, key: Key, text: &str) -> Result<()> {
        self.put(key.setting(), Lines::typed_for_peer(key, text)?)
    }

    /// Asks for all of its traffic to go through the server.
    pub fn set_full_tunnel(&mut self) -> Result<()> {
        self.is_full_tunnel = true;
        self.set(Key::ClientRoutes, EVERYTHING)
    }

    /// Asks for a setting to go.
    pub fn unset(&mut self, key: Key) -> Result<()> {
        self.put(key.setting(), Lines::default())
    }

    /// Whether nothing is asked.
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
            && self.addresses.is_empty()
            && self.subnets.is_none()
            && self.endpoint.is_none()
    }

    pub(crate) fn get(&self, setting: Key) -> Option<&Lines> {
        self.settings.iter().find(|(key, _)| *key == setting).map(|(_, lines)| lines)
    }

    pub(crate) fn put(&mut self, setting: Key, lines: Lines) -> Result<()> {
        if self.get(setting).is_some() {
            refuse!("{setting} is given twice; give it once");
        }
        self.settings.push((setting, lines));
        Ok(())
    }

    pub(crate) fn put_list(&mut self, key: Key, entries: &[impl std::fmt::Display]) -> Result<()> {
        let mut lines = Lines::default();
        lines.put_list(key, entries);
        self.put(key, lines)
    }

    /// The lines of a new section, with what names the peer first.
    pub(crate) fn section(&self) -> Lines {
        const FIRST: [Key; 4] = [Key::Name, Key::PublicKey, Key::PresharedKey, Key::AllowedIPs];
        let rest = self.settings.iter().map(|(key, _)| *key).filter(|key| !FIRST.contains(key));
        let mut all = Lines::default();
        for lines in FIRST.into_iter().chain(rest).filter_map(|key| self.get(key)) {
            all.append(lines.clone());
        }
        all
    }
}
