//! The responder's side of the pqwg handshake, in the order and with the steps of docs/protocol.md.
//!
//! A suite's long-term keys are a KEM's or a signature scheme's. Where a step differs, it asks the key.

use zeroize::Zeroizing;

use super::body::{self, InitHello};
use super::{Answer, Claim, Completion, Hello, Pairing, ThirdKey, Transcript, TransportKeys};
use crate::crypto::Refused;
use crate::keys::Identity;
use crate::time::Timestamp;
use crate::wire::{Index, Layout};
use crate::{Fingerprint, Suite};

/// Reads the body of an InitHello as far as `id_i`, which tells whose keys to go on with.
pub(super) fn identify(
    suite: Suite,
    local: &Identity,
    sid_i: Index,
    body: Vec<u8>,
) -> Result<Claim, Refused> {
    let hello = InitHello::split(suite, &body)?;

    // Step 0: ck and h
    let mut transcript = Transcript::post_quantum(suite, local.fingerprint());

    // Step 1: open ct1
    let shk1 = local.kem().map(|key| key.decapsulate(hello.ct1)).transpose()?;

    // Step 2: absorb X_i, epk and ct1
    transcript.absorb(sid_i, hello.absorbed);

    // Step 3: the secrets that only we can recover
    if let Some(x_i) = hello.x_i {
        transcript.mix(&*local.x25519()?.agree(x_i)?);
    }
    if let Some(shk1) = &shk1 {
        transcript.mix(&**shk1);
    }

    // Step 4: open ltk
    let id_i = Fingerprint::from_bytes(transcript.open(hello.ltk)?);

    Ok(Claim { transcript, peer: id_i, body })
}

/// Reads on to the timestamp, with the keys of the peer that it names.
pub(super) fn verify<'a>(
    suite: Suite,
    claim: &'a Claim,
    pairing: &Pairing,
) -> Result<Hello<'a>, Refused> {
    let (id_i, id_r) = (pairing.remote.fingerprint(), pairing.local.fingerprint());
    let hello = InitHello::split(suite, &claim.body)?;
    let mut transcript = claim.transcript.clone();

    // Step 5: both identities
    transcript.mix([*id_i.as_bytes(), *id_r.as_bytes()].as_flattened());

    // Step 6: the long-term secrets
    if suite.has_x25519() {
        transcript.mix(pairing.static_dh()?);
    }
    transcript.mix(pairing.psk());

    // Step 7: open time
    let timestamp = Timestamp(transcript.open(hello.time)?);

    Ok(Hello { transcript, timestamp, body: &claim.body })
}

/// Makes the body of RespHello. The signature is checked only now, so that a replay with an old
/// timestamp does not cost that too.
pub(super) fn respond(
    suite: Suite,
    hello: Hello,
    pairing: &Pairing,
    sid_r: Index,
    r: &[u8; 32],
    is_refusal: bool,
) -> Result<(Transcript, Vec<u8>), Refused> {
    let Pairing { local, remote, .. } = pairing;
    let (mut transcript, hello) = (hello.transcript, InitHello::split(suite, hello.body)?);
    let (id_i, id_r) = (remote.fingerprint(), local.fingerprint());
    let mut body = Vec::with_capacity(Layout::resp_hello(suite).body_len());

    // Step 7a: check sig_i
    if let Some(verifier) = remote.verifier() {
        transcript.mix(&[]);
        let message = transcript.to_be_signed("initiator", id_i, id_r);
        verifier.verify(&message, &transcript.open::<Vec<u8>>(hello.sig_i)?)?;
    }

    // Step 8: X_r, ct2 and ct3
    let coins = local.coins(r, id_i, transcript.h());
    let epk = suite.ephemeral_kem().parse_public_key(hello.epk)?;
    let x_r = body::push_x25519(&mut body, suite, &coins)?;
    let ephemeral_coins = coins.expand(&[b"ephemeral"]);
    let shk2 = body::push_ciphertext(
        &mut body,
        suite.ephemeral_kem().ciphertext_len(),
        &*epk,
        &ephemeral_coins,
    )?;
    let shk3 = remote.kem().map(|key| {
        body::push_ciphertext(
            &mut body,
            suite.static_ciphertext_len(),
            key,
            &coins.expand(&[b"static"]),
        )
    });
    let shk3 = shk3.transpose()?;

    // Step 9: absorb them
    transcript.absorb(sid_r, &body);

    // Step 10: the ephemeral secrets, then those that only the initiator can recover
    if let Some(x_r) = &x_r {
        transcript.mix(&*x_r.agree(hello.x_i.ok_or(Refused)?)?);
    }
    transcript.mix(&*shk2);
    if let Some(x_r) = &x_r {
        transcript.mix(&*x_r.agree(remote.x25519()?)?);
    }
    if let Some(shk3) = &shk3 {
        transcript.mix(&**shk3);
    }

    // Step 11: the psk, and zero or sig_r
    transcript.mix_and_hash(pairing.psk());
    if is_refusal {
        transcript.absorb_refusal();
    }
    if let Some(signer) = local.signer() {
        let message = transcript.to_be_signed("responder", id_i, id_r);
        transcript.seal(&signer.sign(&message, &coins.expand(&[b"signature"]))?, &mut body)?;
    } else {
        transcript.seal(&[], &mut body)?;
    }
    Ok((transcript, body))
}

/// Adds to a RespHello the InitConf to expect, and the keys.
pub(super) fn complete((mut transcript, body): (Transcript, Vec<u8>)) -> Result<Answer, Refused> {
    // Step 12: the conf that InitConf must carry
    let mut conf = Zeroizing::default();
    transcript.mix(&[]);
    transcript.seal(&[], &mut conf)?;

    // Step 13: the session's keys
    let [receive, send, xk] = transcript.split();
    let keys = Box::new(TransportKeys { send, receive, xk: Some(ThirdKey(xk)) });
    Ok(Answer { body, completion: Completion { conf: Some(conf), keys } })
}
