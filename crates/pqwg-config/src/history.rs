//! The state file: what the daemon knows of an interface that must outlast a restart. It holds no secret.
//!
//! ```text
//! pqwg-state 1
//! latest TIME
//! hello TIME
//! seen PEER TIME OWN
//! expired PEER TIME
//! holds PEER EDITION
//! ```
//!
//! Times are Unix seconds, and `PEER` and `OWN` fingerprints. Each line stands alone, so damage costs
//! only the lines that it touches.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use nix::unistd::geteuid;
use pqwg_proto::{Fingerprint, PeerHistory, PrivateKey, Protocol, Standing};

use crate::{MAX_PEERS, Problem, Status};

const HEADER: &str = "pqwg-state 1";
const FOLDER: &str = if cfg!(target_os = "macos") { "/var/db/pqwg" } else { "/var/lib/pqwg" };

/// The contents of a state file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// What the clock showed when this was written.
    pub latest: u64,
    /// The latest time that a hello of ours has borne.
    pub hello: u64,
    /// The peers of which anything is known.
    pub peers: BTreeMap<Fingerprint, PeerHistory>,
}

impl History {
    /// More than the three longest lines for each peer.
    pub const MAX_BYTES: usize = 320 * MAX_PEERS;

    /// Where an interface's file is, if it has one. Interfaces of one name that have run folders of
    /// their own must not share it, so it follows `PQWG_RUN_DIR`.
    pub fn path(interface: &str) -> Option<PathBuf> {
        let mut moved = ["PQWG_STATE_DIR", "PQWG_RUN_DIR"].into_iter().filter_map(env::var_os);
        let default = geteuid().is_root().then(|| FOLDER.into());
        let folder = moved.find(|folder| !folder.is_empty()).or(default)?;
        (folder != "off").then(|| Path::new(&folder).join(format!("{interface}.state")))
    }

    /// What an interface's daemon last wrote. Where that cannot be read, nothing is known.
    pub fn of(interface: &str) -> Self {
        Self::path(interface).and_then(|path| Self::load(&path).ok()).unwrap_or_default().0
    }

    /// Reads a file as [`Self::decode`] does. A missing one is empty and whole.
    pub fn load(path: &Path) -> io::Result<(Self, bool)> {
        let mut bytes = Vec::new();
        match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Default::default()),
            file => file?.take(Self::MAX_BYTES as u64).read_to_end(&mut bytes)?,
        };
        Ok(Self::decode(&String::from_utf8_lossy(&bytes)))
    }

    /// Returns all that can be read, and whether anything could not.
    pub fn decode(text: &str) -> (Self, bool) {
        let (mut state, mut lines) = (Self::default(), text.split_inclusive('\n'));
        if lines.next().map(str::trim_end) != Some(HEADER) {
            return (state, true);
        }
        // A line without its end may have lost digits.
        let unread = lines.filter(|line| !line.ends_with('\n') || state.take(line).is_none());
        let is_damaged = unread.count() > 0;
        (state, is_damaged)
    }

    fn take(&mut self, line: &str) -> Option<()> {
        match line.split_whitespace().take(5).collect::<Vec<_>>()[..] {
            ["latest", time] => self.latest = seconds(time)?,
            ["hello", time] => self.hello = seconds(time)?,
            ["seen", peer, time, own] => {
                let seen = (seconds(time)?, own.parse().ok()?);
                self.peer(peer)?.seen = Some(seen);
            }
            ["expired", peer, time] => {
                let expires = seconds(time)?;
                self.peer(peer)?.expired = Some(expires);
            }
            ["holds", peer, edition] => {
                let edition = edition.parse().ok()?;
                self.peer(peer)?.holds = Some(edition);
            }
            _ => return None,
        }
        Some(())
    }

    fn peer(&mut self, fingerprint: &str) -> Option<&mut PeerHistory> {
        let peer = fingerprint.parse().ok()?;
        let has_room = self.peers.len() < MAX_PEERS || self.peers.contains_key(&peer);
        has_room.then(|| self.peers.entry(peer).or_default())
    }

    /// What to recall of each peer. No expiry before `latest` lets one in, though it was set since.
    pub fn recalled(&self) -> impl Iterator<Item = (Fingerprint, PeerHistory)> {
        self.peers.iter().map(|(&peer, &history)| {
            (peer, PeerHistory { expired: history.expired.or(Some(self.latest)), ..history })
        })
    }

    /// Gives the status of a config that is not running what its daemon would report at its start.
    pub fn fill(&self, status: &mut Status) {
        let (recalled, mut own) = (BTreeMap::from_iter(self.recalled()), BTreeMap::new());
        for peer in &mut status.peers {
            let Some(history) = recalled.get(&peer.fingerprint) else { continue };
            let expires = peer.expires.map(|expires| expires.unix().as_secs());
            if expires.is_some() && expires <= history.expired {
                peer.problem = Some(Problem::Expired);
            }
            peer.follower = history.holds.map(|_| Standing::Unknown);
            let Some((time, known_as)) = history.seen else { continue };
            let keys = own.entry(peer.protocol.name()).or_insert_with(|| match peer.protocol {
                Protocol::PostQuantum(suite) => {
                    let derive = |key: &PrivateKey| key.public_key(suite).ok();
                    [&status.private_key, &status.previous_private_key]
                        .map(|key| key.as_ref().and_then(derive))
                }
                _ => {
                    [status.classic_private_key.as_ref().and_then(|it| it.public_key().ok()), None]
                }
            });
            peer.last_seen = Some(time);
            [peer.uses_current_key, peer.uses_previous_key] = keys
                .each_ref()
                .map(|key| key.as_ref().is_some_and(|it| it.fingerprint() == known_as));
        }
    }
}

/// No time is past the year 9999, so that sums of them are safe.
fn seconds(text: &str) -> Option<u64> {
    text.parse().ok().filter(|&seconds| seconds <= 253_402_300_800)
}

/// The file's text.
impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER}\nlatest {}\nhello {}", self.latest, self.hello)?;
        for (peer, history) in &self.peers {
            if let Some((time, own)) = history.seen {
                writeln!(f, "seen {peer} {time} {own}")?;
            }
            if let Some(time) = history.expired {
                writeln!(f, "expired {peer} {time}")?;
            }
            if let Some(edition) = history.holds {
                writeln!(f, "holds {peer} {edition}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use pqwg_proto::Suite;

    use super::*;
    use crate::PeerStatus;

    const VERSION_1: &str = "pqwg-state 1\nlatest 1800000300\nhello 1800000100\n\
        seen AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE= 1800000000 AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI=\n\
        expired AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE= 1800000200\n";
    const HOLDS: &str =
        "holds AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE= AwMDAwMDAwMDAwMDAwMDAw==\n";

    fn id(byte: u8) -> Fingerprint {
        Fingerprint::from_bytes([byte; 32])
    }

    #[test]
    fn version_1_has_this_text() {
        let history = PeerHistory {
            seen: Some((1_800_000_000, id(2))),
            expired: Some(1_800_000_200),
            holds: None,
        };
        let state = History {
            latest: 1_800_000_300,
            hello: 1_800_000_100,
            peers: [(id(1), history)].into(),
        };
        assert_eq!(state.to_string(), VERSION_1);
        assert_eq!(History::decode(VERSION_1), (state, false));
    }

    #[test]
    fn a_followers_edition_has_a_line_of_its_own() {
        let text = [VERSION_1, HOLDS].concat();
        let (state, is_damaged) = History::decode(&text);
        assert_eq!(state.peers[&id(1)].holds, Some(pqwg_proto::Edition([3; 16])));
        assert_eq!((state.to_string(), is_damaged), (text, false));
    }

    #[test]
    fn damage_costs_only_its_own_line_and_a_cut_number_is_never_believed() {
        let (state, is_damaged) = History::decode(&VERSION_1.replace("seen A", "seen \0"));
        let history = PeerHistory { seen: None, expired: Some(1_800_000_200), holds: None };
        assert_eq!((state.latest, state.peers[&id(1)], is_damaged), (1_800_000_300, history, true));

        let (state, is_damaged) = History::decode(&VERSION_1[..VERSION_1.len() - 3]);
        assert_eq!((state.peers[&id(1)].expired, is_damaged), (None, true));
        for other in ["", &VERSION_1.replace("state 1", "state 2")] {
            assert_eq!(History::decode(other), (History::default(), true));
        }
    }

    #[test]
    fn a_stopped_interface_tells_who_was_seen_on_which_key() {
        let keys = [1, 2, 3].map(|byte| PrivateKey::from_bytes([byte; 32]));
        let (mut state, mut status) = (History::default(), Status::default());
        status.private_key = Some(keys[0].clone());
        status.previous_private_key = Some(keys[1].clone());
        let protocol = Protocol::PostQuantum(Suite::default());
        status.peers = (0..4).map(|peer| PeerStatus::new(id(peer), protocol)).collect();
        for (peer, key) in (0..).zip(&keys) {
            let own = key.public_key(Suite::default()).unwrap().fingerprint();
            state
                .peers
                .insert(id(peer), PeerHistory { seen: Some((7, own)), ..Default::default() });
        }
        state.fill(&mut status);
        let found =
            status.peers.iter().map(|it| (it.last_seen, it.uses_current_key, it.uses_previous_key));
        let expected = [
            (Some(7), true, false),
            (Some(7), false, true),
            (Some(7), false, false),
            (None, false, false),
        ];
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}
