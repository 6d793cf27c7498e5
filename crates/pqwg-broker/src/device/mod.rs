//! `join` and `key`: a device and its folder.

mod exchange;
mod lease;
mod line;
mod state;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use zeroize::Zeroizing;

pub use exchange::{ask, obtain};
use lease::Lease;
pub use state::State;
use state::StateFile;

use crate::ledger::Ledger;
use crate::protocol::ask::{NOBODY, Refusal, Reply};
use crate::protocol::{Endpoint, Invitation, Name, Secret};
use crate::sys;

/// J1's random bytes, after a byte for the version.
const CLAIM_FILE: &str = "joining";

/// Why there is no key, and the last one must not be used any more.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the peer is revoked, as {0} remembers")]
    Remembered(String),
    #[error("the name has passed to another device, whose key comes next time")]
    Replaced,
    #[error("the last key has lapsed, as none has come for {}: {:#}", humantime::format_duration(*.0), .1)]
    Lapsed(Duration, anyhow::Error),
}

/// Joins, or finishes a join with the same invitation that was cut short. Returns the device's name.
pub fn join(folder: &Path, invitation: &Invitation) -> Result<Name> {
    let _lock = lock(folder)?;
    let path = folder.join(state::FILE);
    if !path.exists() {
        Ledger::create(folder)?;
        let state = obtain(invitation, &invitation.claim(&saved_random(folder)?))?;
        StateFile::create(folder, &state)?;
    }
    let (file, mut state) = StateFile::open(folder)?;
    ensure!(
        state.invitation == invitation.credentials().id,
        "this device has joined as {}; to join anew, remove {} first",
        state.name,
        path.display()
    );
    sys::remove(&folder.join(CLAIM_FILE))?;
    // J7: this closes the invitation.
    match ask(&mut state, &invitation.endpoint, None, |state| file.save(state))?.key {
        Ok(_) | Err(Refusal::UnknownPeer) => Ok(state.name),
        Err(refusal) => Err(refusal.into()),
    }
}

/// The key that we share with `peer`. Any error is an outage, which the last key outlasts by `lapse`.
pub fn key(
    folder: &Path,
    peer: &Name,
    endpoint: Option<Endpoint>,
    lapse: Duration,
) -> Result<Result<Secret, Denial>> {
    if Lease::of(folder, peer).is_none_or(|lease| lease.age() < lapse.as_secs()) {
        return fetch(folder, peer, endpoint);
    }
    // The denial must be out before a tunnel gives up on us, though the lock or a lookup may hang.
    let (folder, peer, (sender, answer)) = (folder.to_owned(), peer.clone(), mpsc::channel());
    thread::spawn(move || sender.send(fetch(&folder, &peer, endpoint)));
    let answer = answer.recv_timeout(exchange::ASK_TIME).context("no answer from the broker");
    Ok(answer.flatten().unwrap_or_else(|outage| Err(Denial::Lapsed(lapse, outage))))
}

fn fetch(folder: &Path, peer: &Name, endpoint: Option<Endpoint>) -> Result<Result<Secret, Denial>> {
    let _lock = lock(folder)?;
    let (file, mut state) = StateFile::open(folder)?;
    let endpoint = endpoint.unwrap_or_else(|| state.endpoint.clone());
    let Reply { peer: tag, former, key } =
        ask(&mut state, &endpoint, Some(peer), |state| file.save(state))?;

    // Rule 6: a broker that was rolled back cannot make us forget a revocation.
    let ledger = Ledger::of(folder);
    let remembered = ledger.read().map(|entries| entries.revoked);
    if let Ok(remembered) = &remembered {
        let is_shut_out = matches!(key, Err(Refusal::PeerRevoked | Refusal::PeerCopied));
        let told = former.iter().chain(is_shut_out.then_some(&tag));
        for tag in told.filter(|&tag| *tag != NOBODY && !remembered.contains(tag)) {
            ledger.add(tag, peer.as_str()).unwrap_or_else(|error| sys::say(format!("{error:#}")));
        }
    }
    let lease = Lease::of(folder, peer).context("the device's state is gone")?;
    let key = match key {
        Err(refusal) => Err(refusal.into()),
        Ok(_) if remembered?.contains(&tag) => Err(Denial::Remembered(ledger.to_string())),
        // Only a refusal ends the sessions and exported keys of the name's last holder.
        Ok(_) if ![NOBODY, tag].contains(&lease.holder) => Err(Denial::Replaced),
        Ok(key) => Ok(key),
    };
    lease.renew(if key.is_ok() { tag } else { NOBODY });
    Ok(key)
}

/// Rule 1.
fn lock(folder: &Path) -> Result<File> {
    let locked = File::open(folder).and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("cannot lock {}", folder.display()))
}

fn saved_random(folder: &Path) -> Result<Secret> {
    let path = folder.join(CLAIM_FILE);
    if !path.exists() {
        let bytes = Zeroizing::new([&[1][..], &sys::random::<32>()].concat());
        sys::replace(folder, CLAIM_FILE, |file, _| Ok(file.write_all(&bytes)?))?;
    }
    let bytes = Zeroizing::new(fs::read(&path)?);
    let random = bytes.strip_prefix(&[1]).and_then(|rest| <[u8; 32]>::try_from(rest).ok());
    random.map(Secret::new).with_context(|| format!("{} is damaged; remove it", path.display()))
}
