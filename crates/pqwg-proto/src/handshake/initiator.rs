//! The initiator's side of the pqwg handshake, in the order and with the steps of docs/protocol.md.
//!
//! A suite's long-term keys are a KEM's or a signature scheme's. Where a step differs, it asks the key.

use zeroize::Zeroizing;

use super::body::{self, RespHello};
use super::{Completion, Initiator, Pairing, ThirdKey, Transcript, TransportKeys, Unfinished};
use crate::Suite;
use crate::crypto::Refused;
use crate::time::Timestamp;
use crate::wire::{Index, Layout};

/// Makes the body of InitHello.
pub(super) fn start(
    suite: Suite,
    pairing: &Pairing,
    sid_i: Index,
    timestamp: Timestamp,
    r: &[u8; 32],
) -> Result<(Initiator, Vec<u8>), Refused> {
    let Pairing { local, remote, .. } = pairing;
    let (id_i, id_r) = (local.fingerprint(), remote.fingerprint());
    let coins = local.coins(r, id_r, &timestamp.0);
    let mut body = Vec::with_capacity(Layout::init_hello(suite).body_len());

    // Step 0: ck and h
    let mut transcript = Transcript::post_quantum(suite, id_r);

    // Step 1: X_i, epk and ct1
    let x_i = body::push_x25519(&mut body, suite, &coins)?;
    let (epk, esk) = suite.ephemeral_kem().generate(&*coins.expand::<64>(&[b"ephemeral"]))?;
    body.extend(epk);
    let shk1 = remote.kem().map(|key| {
        body::push_ciphertext(
            &mut body,
            suite.static_ciphertext_len(),
            key,
            &coins.expand(&[b"static"]),
        )
    });
    let shk1 = shk1.transpose()?;

    // Step 2: absorb them
    transcript.absorb(sid_i, &body);

    // Step 3: the secrets that only the responder can recover
    if let Some(x_i) = &x_i {
        transcript.mix(&*x_i.agree(remote.x25519()?)?);
    }
    if let Some(shk1) = &shk1 {
        transcript.mix(&**shk1);
    }

    // Step 4: ltk
    transcript.seal(id_i.as_bytes(), &mut body)?;

    // Step 5: both identities
    transcript.mix([*id_i.as_bytes(), *id_r.as_bytes()].as_flattened());

    // Step 6: the long-term secrets
    if suite.has_x25519() {
        transcript.mix(pairing.static_dh()?);
    }
    transcript.mix(pairing.psk());

    // Step 7: time
    transcript.seal(&timestamp.0, &mut body)?;

    // Step 7a: sig_i
    if let Some(signer) = local.signer() {
        transcript.mix(&[]);
        let message = transcript.to_be_signed("initiator", id_i, id_r);
        transcript.seal(&signer.sign(&message, &coins.expand(&[b"signature"]))?, &mut body)?;
    }

    Ok((Initiator { transcript, ephemeral_kem: Some(esk), ephemeral_dh: x_i }, body))
}

/// Checks the body of a RespHello, and makes that of InitConf and the keys.
pub(super) fn finish(
    suite: Suite,
    initiator: &Initiator,
    pairing: &Pairing,
    sid_r: Index,
    body: &[u8],
) -> Result<Completion, Unfinished> {
    let Pairing { local, remote, .. } = pairing;
    let (id_i, id_r) = (local.fingerprint(), remote.fingerprint());
    let response = RespHello::split(suite, body)?;
    // Rule 6: a response is tried on a copy of the state, so that a forgery spoils nothing.
    let mut transcript = initiator.transcript.clone();

    // Step 8: open ct2 and ct3
    let shk2 = initiator.ephemeral_kem.as_ref().ok_or(Refused)?.decapsulate(response.ct2)?;
    let shk3 = local.kem().map(|key| key.decapsulate(response.ct3)).transpose()?;

    // Step 9: absorb them
    transcript.absorb(sid_r, response.absorbed);

    // Step 10: the ephemeral secrets, then those that only we can recover
    if let Some(x_r) = response.x_r {
        transcript.mix(&*initiator.ephemeral_dh.as_ref().ok_or(Refused)?.agree(x_r)?);
    }
    transcript.mix(&*shk2);
    if let Some(x_r) = response.x_r {
        transcript.mix(&*local.x25519()?.agree(x_r)?);
    }
    if let Some(shk3) = &shk3 {
        transcript.mix(&**shk3);
    }

    // Step 11: the psk, and check zero or sig_r
    transcript.mix_and_hash(pairing.psk());
    let check = |transcript: &mut Transcript| -> Result<(), Refused> {
        if let Some(verifier) = remote.verifier() {
            let message = transcript.to_be_signed("responder", id_i, id_r);
            verifier.verify(&message, &transcript.open::<Vec<u8>>(response.zero_or_sig_r)?)?;
        } else {
            transcript.open::<[u8; 0]>(response.zero_or_sig_r)?;
        }
        Ok(())
    };
    let mut refusal = transcript.clone();
    if check(&mut transcript).is_err() {
        // Rule 13: it may be a refusal, which gives no keys.
        refusal.absorb_refusal();
        check(&mut refusal)?;
        return Err(Unfinished::Expired);
    }

    // Step 12: conf
    let mut conf = Zeroizing::default();
    transcript.mix(&[]);
    transcript.seal(&[], &mut conf)?;

    // Step 13: the session's keys
    let [send, receive, xk] = transcript.split();
    let keys = Box::new(TransportKeys { send, receive, xk: Some(ThirdKey(xk)) });
    Ok(Completion { conf: Some(conf), keys })
}
