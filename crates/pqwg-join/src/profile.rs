//! A handshake and a profile, by a tunnel that lasts only for that.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use pqwg_config::Mode;
use pqwg_config::config::Config;
use pqwg_profile::{Follower, Held};
use pqwg_proto::{Letter, Reply};
use pqwg_tunnel::Tunnel;

use crate::{Error, Hooks, random, unix_time};

/// Rule F6.
const PACE: Duration = Duration::from_millis(250);
/// A hello's timestamp moves in steps of 17 ms, and the next tunnel's must be above this one's.
const TIMESTAMP_STEP: Duration = Duration::from_millis(20);

pub(crate) fn fetch(
    own: &Config,
    held: Option<Held>,
    hooks: &Hooks,
    patience: Duration,
) -> Result<Held, Error> {
    let (post, letters) = mpsc::channel();
    let tunnel = hooks.builder().post(move |letter| drop(post.send(letter))).start()?;
    let mut config = own.following(held.as_ref());
    config.peers.retain(|peer| peer.is_followed.is_some());
    tunnel.apply(config.to_request(Mode::Sync))?;
    let follower = Follower::new(own, held);
    let mut follower = follower.ok_or(Error::NoProfile("its key cannot be followed".into()))?;
    let (mut end, mut has_come) = (Instant::now() + patience, false);
    // A member whose key has not come by the end is added when the tunnel runs.
    while !has_come || follower.held().is_some_and(|held| !held.missing_keys().is_empty()) {
        if let Some(question) = follower.question(random()?, unix_time().as_secs()) {
            tunnel.post(Reply::Ask(question));
        }
        match letters.recv_timeout(end.saturating_duration_since(Instant::now())) {
            Ok(Letter::Answer(answer)) => match (has_come, follower.take(&answer)) {
                (false, Ok(())) => (end, has_come) = (Instant::now() + patience, true),
                (true, Ok(())) => {}
                (false, Err(cause)) => {
                    return Err(Error::NoProfile(format!("its profile is refused: {cause}")));
                }
                (true, Err(_)) => break,
            },
            Ok(Letter::NoAnswer) if Instant::now() < end => {
                follower.miss();
                thread::sleep(PACE);
            }
            Ok(Letter::NoAnswer) | Err(_) => break,
            Ok(_) => {}
        }
    }
    let held = follower.held().filter(|_| has_come).cloned();
    let held = held.ok_or_else(|| Error::NoProfile(cause(&tunnel)))?;
    drop(tunnel);
    thread::sleep(TIMESTAMP_STEP);
    Ok(held)
}

fn cause(tunnel: &Tunnel) -> String {
    let server = tunnel.status().ok().and_then(|status| status.peers.into_iter().next());
    match server.filter(|server| server.handshakes == 0).map(|server| server.problem) {
        Some(Some(problem)) => format!("no handshake succeeds: {problem}"),
        Some(None) => "no handshake succeeds".into(),
        None => "it sends no profile, and its log may say why".into(),
    }
}
