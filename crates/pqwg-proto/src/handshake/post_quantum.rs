//! The pqwg handshake, once for all suites. The numbers are the steps of docs/protocol.md.

use pqwg_kem::{EncapsulationKey, Kem, SharedSecret};
use zeroize::Zeroizing;

use super::{Answer, Completion, Fields, Hello, Initiator, MessageKey, Pairing, Transcript};
use crate::crypto::{DH_LEN, DhSecret, Expander, Refused};
use crate::keys::Identity;
use crate::time::Timestamp;
use crate::wire::{Index, Layout, SEALED_ID_LEN};
use crate::{Fingerprint, Suite};

pub(super) fn initiate(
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
    // 0
    let mut transcript = begin(suite, id_r);
    // 1
    let x_i = ephemeral_dh(suite, &coins, &mut body)?;
    let (epk, esk) = suite.ephemeral_kem().generate(&*coins.expand::<64>(&[b"ephemeral"]))?;
    body.extend(epk);
    let shk1 =
        encapsulate(suite.static_kem(), remote.kem()?, &coins.expand(&[b"static"]), &mut body)?;
    // 2
    transcript.absorb(sid_i, &body);
    // 3
    if let Some(x_i) = &x_i {
        transcript.mix(&*x_i.agree(remote.x25519()?)?);
    }
    let k = transcript.mix_for_key(&*shk1);
    // 4
    transcript.seal(k, id_i.as_bytes(), &mut body)?;
    // 5, 6
    let k = bind_long_term_keys(suite, &mut transcript, [id_i, id_r], pairing)?;
    // 7
    transcript.seal(k, &timestamp.0, &mut body)?;
    Ok((Initiator { transcript, ephemeral_kem: Some(esk), ephemeral_dh: x_i }, body))
}

/// The responder's steps 0 to 4, after which it knows which peer's keys to go on with.
pub(super) fn identify(
    suite: Suite,
    local: &Identity,
    sid_i: Index,
    body: &[u8],
) -> Result<(Transcript, [u8; 32]), Refused> {
    let hello = InitHello::split(suite, body)?;
    // 0
    let mut transcript = begin(suite, local.fingerprint());
    // 2
    transcript.absorb(sid_i, hello.absorbed);
    // 3
    if let Some(x_i) = hello.x_i {
        transcript.mix(&*local.x25519()?.agree(x_i)?);
    }
    let k = transcript.mix_for_key(&*local.kem()?.decapsulate(hello.ct1)?);
    // 4
    let id_i = transcript.open(k, hello.ltk)?;
    Ok((transcript, id_i))
}

pub(super) fn bind_long_term_keys(
    suite: Suite,
    transcript: &mut Transcript,
    [id_i, id_r]: [Fingerprint; 2],
    pairing: &Pairing,
) -> Result<MessageKey, Refused> {
    // 5
    transcript.mix([*id_i.as_bytes(), *id_r.as_bytes()].as_flattened());
    // 6
    if suite.has_x25519() {
        transcript.mix(pairing.static_dh()?);
    }
    Ok(transcript.mix_for_key(pairing.psk()))
}

pub(super) fn respond(
    suite: Suite,
    hello: Hello,
    pairing: &Pairing,
    sid_r: Index,
    r: &[u8; 32],
) -> Result<Answer, Refused> {
    let Pairing { local, remote, .. } = pairing;
    let (mut transcript, hello) = (hello.transcript, InitHello::split(suite, hello.body)?);
    let coins = local.coins(r, remote.fingerprint(), transcript.h());
    let mut body = Vec::with_capacity(Layout::resp_hello(suite).body_len());
    // 8
    let epk = suite.ephemeral_kem().parse_public_key(hello.epk)?;
    let x_r = ephemeral_dh(suite, &coins, &mut body)?;
    let shk2 =
        encapsulate(suite.ephemeral_kem(), &*epk, &coins.expand(&[b"ephemeral"]), &mut body)?;
    let shk3 =
        encapsulate(suite.static_kem(), remote.kem()?, &coins.expand(&[b"static"]), &mut body)?;
    // 9
    transcript.absorb(sid_r, &body);
    // 10
    if let Some(x_r) = &x_r {
        transcript.mix(&*x_r.agree(hello.x_i.ok_or(Refused)?)?);
    }
    transcript.mix(&*shk2);
    if let Some(x_r) = &x_r {
        transcript.mix(&*x_r.agree(remote.x25519()?)?);
    }
    transcript.mix(&*shk3);
    // 11
    let k = transcript.mix_and_hash(pairing.psk());
    transcript.seal(k, &[], &mut body)?;
    // 12, 13
    let conf = Some(confirmation(&mut transcript)?);
    Ok(Answer { body, completion: Completion { conf, keys: transcript.into_responder_keys() } })
}

pub(super) fn finish(
    suite: Suite,
    initiator: &Initiator,
    pairing: &Pairing,
    sid_r: Index,
    body: &[u8],
) -> Result<Completion, Refused> {
    let response = RespHello::split(suite, body)?;
    let mut transcript = initiator.transcript.clone();
    // 9
    transcript.absorb(sid_r, response.absorbed);
    // 10
    if let Some(x_r) = response.x_r {
        transcript.mix(&*initiator.ephemeral_dh.as_ref().ok_or(Refused)?.agree(x_r)?);
    }
    transcript.mix(&*initiator.ephemeral_kem.as_ref().ok_or(Refused)?.decapsulate(response.ct2)?);
    if let Some(x_r) = response.x_r {
        transcript.mix(&*pairing.local.x25519()?.agree(x_r)?);
    }
    transcript.mix(&*pairing.local.kem()?.decapsulate(response.ct3)?);
    // 11
    let k = transcript.mix_and_hash(pairing.psk());
    transcript.open::<0>(k, response.zero)?;
    // 12, 13
    let conf = Some(confirmation(&mut transcript)?);
    Ok(Completion { conf, keys: transcript.into_initiator_keys() })
}

fn begin(suite: Suite, id_r: Fingerprint) -> Transcript {
    Transcript::new(&[b"pqwg v1 ", suite.name().as_bytes()], id_r.as_bytes())
}

/// In a suite with X25519, makes the ephemeral secret and appends its public key.
fn ephemeral_dh(
    suite: Suite,
    coins: &Expander,
    body: &mut Vec<u8>,
) -> Result<Option<DhSecret>, Refused> {
    let secret =
        suite.has_x25519().then(|| DhSecret::new(&coins.expand(&[b"x25519"]))).transpose()?;
    body.extend(secret.iter().flat_map(DhSecret::public));
    Ok(secret)
}

/// Appends a ciphertext for `key` and returns its secret.
fn encapsulate(
    kem: &dyn Kem,
    key: &dyn EncapsulationKey,
    coins: &[u8; 32],
    body: &mut Vec<u8>,
) -> Result<SharedSecret, Refused> {
    let start = body.len();
    body.resize(start + kem.ciphertext_len(), 0);
    Ok(key.encapsulate(coins, &mut body[start..])?)
}

fn confirmation(transcript: &mut Transcript) -> Result<Zeroizing<Vec<u8>>, Refused> {
    let mut conf = Zeroizing::default();
    let k = transcript.mix_for_key(&[]);
    transcript.seal(k, &[], &mut conf)?;
    Ok(conf)
}

/// `[X_i] ‖ epk ‖ ct1 ‖ ltk ‖ time`
struct InitHello<'a> {
    absorbed: &'a [u8],
    x_i: Option<&'a [u8; DH_LEN]>,
    epk: &'a [u8],
    ct1: &'a [u8],
    ltk: &'a [u8],
}

impl<'a> InitHello<'a> {
    fn split(suite: Suite, body: &'a [u8]) -> Result<Self, Refused> {
        let mut fields = Fields(body);
        let x_i = suite.has_x25519().then(|| fields.point()).transpose()?;
        let epk = fields.take(suite.ephemeral_kem().public_key_len())?;
        let ct1 = fields.take(suite.static_kem().ciphertext_len())?;
        let absorbed = &body[..body.len() - fields.0.len()];
        Ok(Self { absorbed, x_i, epk, ct1, ltk: fields.take(SEALED_ID_LEN)? })
    }
}

/// `[X_r] ‖ ct2 ‖ ct3 ‖ zero`
struct RespHello<'a> {
    absorbed: &'a [u8],
    x_r: Option<&'a [u8; DH_LEN]>,
    ct2: &'a [u8],
    ct3: &'a [u8],
    zero: &'a [u8],
}

impl<'a> RespHello<'a> {
    fn split(suite: Suite, body: &'a [u8]) -> Result<Self, Refused> {
        let mut fields = Fields(body);
        let x_r = suite.has_x25519().then(|| fields.point()).transpose()?;
        let ct2 = fields.take(suite.ephemeral_kem().ciphertext_len())?;
        let ct3 = fields.take(suite.static_kem().ciphertext_len())?;
        let absorbed = &body[..body.len() - fields.0.len()];
        Ok(Self { absorbed, x_r, ct2, ct3, zero: fields.0 })
    }
}
