//! The device's two exchanges with the broker.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pqwg_noise::PublicKey;
use zeroize::Zeroizing;

use super::State;
use super::line::Line;
use crate::protocol::ask::{self, Asking, Refusal, Reply};
use crate::protocol::join::{self, Closed, Grant};
use crate::protocol::session::Credentials;
use crate::protocol::{Endpoint, Invitation, Name, Ratchet, Secret, hash};
use crate::sys;

/// Less than the 10 s that a tunnel gives its key command.
pub(super) const ASK_TIME: Duration = Duration::from_secs(8);
/// More than the broker gives a join, so that one of ours that was cut off has ended by then.
const JOIN_TIME: Duration = Duration::from_secs(130);
const BUSY_PAUSE: Duration = Duration::from_millis(500);

const FORGED: &str = "its answer is not authentic";

/// K2 to K5. `save` must make the state durable.
pub fn ask(
    state: &mut State,
    endpoint: &Endpoint,
    peer: Option<&Name>,
    save: impl FnOnce(&State) -> Result<()>,
) -> Result<Reply> {
    let outage = || format!("no answer from the broker at {endpoint}");
    let (mut line, session) =
        Line::open(endpoint, &state.credentials, ASK_TIME).with_context(outage)?;
    let challenge = line.receive(ask::CHALLENGE_LEN);
    let challenge = challenge.with_context(|| outage() + ", which may not know this device")?;
    let asking = Asking::new(session, &state.ratchet, &challenge, peer);
    let mut asking = asking.context(FORGED).with_context(outage)?;

    let ratchet = asking.ratchet.take();
    let is_behind = ratchet.is_none();
    if let Some(ratchet) = ratchet {
        // Rule 2.
        state.ratchet = ratchet;
        save(state)?;
    }
    let reply = line.send(&asking.request).and_then(|()| line.receive(ask::REPLY_LEN));
    match reply.and_then(|reply| asking.finish(&reply).context(FORGED)) {
        // Rule 3: the copy is proven, whether or not our report arrived.
        Err(_) if is_behind => Ok(Refusal::Copied.into()),
        reply => reply.with_context(outage),
    }
}

/// J1 to J7, short of saving anything.
pub fn obtain(invitation: &Invitation, claim: &Secret) -> Result<State> {
    let (start, Invitation { pin, endpoint, .. }) = (Instant::now(), invitation);
    let Grant { id, master, name } = loop {
        let grant = try_to_join(invitation, claim);
        match grant.with_context(|| format!("cannot join the broker at {endpoint}"))? {
            Err(Closed::Busy) if start.elapsed() < JOIN_TIME => thread::sleep(BUSY_PAUSE),
            grant => break grant?,
        }
    };
    Ok(State {
        credentials: Credentials { id, access: ask::access_key(&master), pin: *pin },
        ratchet: Ratchet::new(&master),
        name,
        endpoint: endpoint.clone(),
        invitation: invitation.credentials().id,
    })
}

fn try_to_join(invitation: &Invitation, claim: &Secret) -> Result<Result<Grant, Closed>> {
    let (mut line, session) =
        Line::open(&invitation.endpoint, &invitation.credentials(), JOIN_TIME)?;
    let status = line.receive(join::STATUS_LEN).context("it may not know this invitation")?;
    if let Err(closed) = join::open_status(&session, &status).context(FORGED)? {
        return Ok(Err(closed));
    }
    // J3.
    let key = line.receive(join::PUBLIC_KEY_LEN)?;
    let key = join::open_public_key(&session, &key).context(FORGED)?;
    ensure!(hash(&key) == invitation.pin, "its key is not the one that the invitation pins");

    // J4.
    let (noise, prologue) = (join::noise()?, session.prologue());
    let key = PublicKey::from_bytes(&noise, &key)?;
    let mut handshake =
        noise.initiator().prologue(&*prologue).remote_key(&key).start(sys::random)?;
    handshake.set_psk(0, &invitation.psk())?;
    line.send(&handshake.write(&[])?)?;
    handshake.read(&line.receive(noise.message_lens().last().unwrap_or_default())?)?;
    let mut channel = handshake.finish()?;

    // J5.
    line.send(&channel.seal(&**claim)?)?;
    let grant = Zeroizing::new(channel.open(&line.receive(join::GRANT_LEN)?)?);
    join::read_grant(&grant).context(FORGED)
}
