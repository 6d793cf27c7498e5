//! Reproduces the handshake vectors. Suites 1 to 5 come from a separate implementation of the specification.

use std::cell::RefCell;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Claim, Initiator, Pairing, TransportKeys};
use crate::keys::Identity;
use crate::notes::{Features, Note, Offer};
use crate::session::{SessionKeys, padded_len};
use crate::time::Timestamp;
use crate::wire::{Header, Layout, Message, TRANSPORT_HEADER_LEN, TRANSPORT_OVERHEAD};
use crate::{Cipher, PresharedKey, Protocol, Suite};

thread_local! {
    static SEALS: RefCell<Vec<Value>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn record_seal(ck: &[u8; 32], h: &[u8; 32]) {
    SEALS
        .with_borrow_mut(|seals| seals.push(json!({ "ck": hex::encode(ck), "h": hex::encode(h) })));
}

#[test]
fn handshake_vectors_are_reproduced() {
    reproduce(include_str!("vectors.json"), Suite::available().filter(|suite| suite.number() < 6));
}

/// This code made the file, from the inputs of suite 3's cases. So it shows only that nothing has changed since.
#[test]
fn our_own_vectors_for_suite_6_are_reproduced() {
    reproduce(include_str!("vectors-suite-6.json"), Suite::from_number(6).into_iter());
}

#[cfg(feature = "signatures")]
#[test]
fn the_signature_suites_vectors_are_reproduced() {
    let additions: Value = serde_json::from_str(include_str!("vectors-additions.json")).unwrap();
    let cases = additions["signature_suite"].as_array().unwrap();
    assert_eq!(cases.len(), 2);
    for case in cases {
        let (result, keys) = run(case["suite"].as_str().unwrap().parse().unwrap(), case);
        assert_eq!(&result, case);
        keys.iter().for_each(|keys| assert_third_key(keys, case));
        assert_offers_and_aes(&keys, case);
    }
}

/// These continue the default suite's cases.
#[test]
fn the_third_key_and_what_is_derived_from_it_are_reproduced() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("vectors.json")).unwrap();
    let cases = cases.iter().filter(|case| case["suite"] == Suite::default().name());
    let additions: Value = serde_json::from_str(include_str!("vectors-additions.json")).unwrap();
    let keys: Vec<_> = cases.map(|case| run(Suite::default(), case).1).collect();
    assert_eq!(keys.len(), 2);
    for (both, session) in keys.iter().zip(additions["sessions"].as_array().unwrap()) {
        both.iter().for_each(|keys| assert_third_key(keys, session));
        assert_offers_and_aes(both, session);
    }
}

fn assert_third_key(keys: &TransportKeys, expected: &Value) {
    let xk = keys.xk.as_ref().unwrap();
    assert_eq!(xk.0[..], bytes(&expected["xk"]));
    assert_eq!(xk.derive::<44>("aes256gcm initiator")[..], bytes(&expected["aes_initiator"]));
    assert_eq!(xk.derive::<44>("aes256gcm responder")[..], bytes(&expected["aes_responder"]));
    assert_eq!(xk.derive::<32>("export")[..], bytes(&expected["export"]));
}

/// Each suite has one case with a psk and one without.
fn reproduce(file: &str, suites: impl Iterator<Item = Suite>) {
    let cases: Vec<Value> = serde_json::from_str(file).unwrap();
    for suite in suites {
        let cases: Vec<_> = cases.iter().filter(|case| case["suite"] == suite.name()).collect();
        let lack_psk: Vec<_> = cases.iter().map(|case| case["preshared_key"].is_null()).collect();
        assert_eq!(lack_psk, [true, false], "{suite}");
        for case in cases {
            assert_eq!(&run(suite, case).0, case, "{suite}");
        }
    }
}

/// Recomputes a whole case from its inputs: keys, indices, `r`, timestamp and payload.
/// Also returns the initiator's keys and the responder's.
fn run(suite: Suite, case: &Value) -> (Value, [Box<TransportKeys>; 2]) {
    let (initiator, responder) =
        (Side::new(suite, &case["initiator"]), Side::new(suite, &case["responder"]));
    let psk: Option<PresharedKey> =
        case["preshared_key"].as_str().map(|text| text.parse().unwrap());
    let pair = |local: &Side, remote: &Side| {
        Pairing::new(local.identity.clone(), remote.identity.public.clone(), psk.as_ref()).unwrap()
    };
    let (ours, theirs) = (pair(&initiator, &responder), pair(&responder, &initiator));
    let timestamp = Timestamp(bytes(&case["timestamp"]).try_into().unwrap());

    SEALS.take();
    let (state, init_hello) =
        Initiator::start(&ours, initiator.index, timestamp, &initiator.r).unwrap();
    let claim = Claim::read(&responder.identity, initiator.index, init_hello.clone()).unwrap();
    assert_eq!(claim.peer, initiator.identity.fingerprint());
    let hello = claim.verify(&theirs).unwrap();
    assert_eq!(hello.timestamp, timestamp);
    let answer = hello.answer(&theirs, responder.index, &responder.r).unwrap();
    let seals = SEALS.take();
    let completion = state.finish(&ours, responder.index, &answer.body).unwrap();
    assert_eq!(completion.conf, answer.completion.conf);
    assert_eq!(completion.keys.send, answer.completion.keys.receive);
    assert_eq!(completion.keys.receive, answer.completion.keys.send);

    let frame = |message, from: &Side, to: &Side, body: &[u8]| {
        let layout = Layout { protocol: Protocol::PostQuantum(suite), message };
        let header = Header { layout, sender: from.index, receiver: to.index };
        header.frame(body, to.identity.fingerprint()).iter().map(hex::encode).collect::<Vec<_>>()
    };
    let mut result = case.clone();
    initiator.fill(&mut result["initiator"], &completion.keys);
    responder.fill(&mut result["responder"], &answer.completion.keys);
    let names: &[_] = match suite.sealed_signature_len() {
        None => &["ltk", "time", "zero", "conf"],
        Some(_) => &["ltk", "time", "sig_i", "sig_r", "conf"],
    };
    result["after"] = names.iter().copied().zip(seals).collect();
    result["init_hello"] = json!(frame(Message::Hello, &initiator, &responder, &init_hello));
    result["resp_hello"] = json!(frame(Message::Response, &responder, &initiator, &answer.body));
    result["init_conf"] =
        json!(frame(Message::Confirmation, &initiator, &responder, &completion.conf.unwrap()));
    // The first packets of the signature suite's cases are Offers.
    if suite.sealed_signature_len().is_none() {
        result["payload_from_initiator"] =
            first_packet(&completion.keys, responder.index, &bytes(&case["payload"]));
        result["keepalive_from_responder"] =
            first_packet(&answer.completion.keys, initiator.index, &[]);
    }
    (result, [completion.keys, answer.completion.keys])
}

struct Side {
    identity: Arc<Identity>,
    index: u32,
    r: [u8; 32],
}

impl Side {
    fn new(suite: Suite, side: &Value) -> Self {
        let seed = side["private_key"].as_str().unwrap().parse().unwrap();
        Self {
            identity: Arc::new(Identity::derive(&seed, suite).unwrap()),
            index: side["index"].as_u64().unwrap().try_into().unwrap(),
            r: bytes(&side["r"]).try_into().unwrap(),
        }
    }

    fn fill(&self, side: &mut Value, keys: &TransportKeys) {
        side["fingerprint"] = json!(self.identity.fingerprint().to_string());
        side["send_key"] = json!(hex::encode(*keys.send));
    }
}

fn first_packet(keys: &TransportKeys, receiver: u32, packet: &[u8]) -> Value {
    let session = SessionKeys::new(0, 0, receiver, true, keys).unwrap();
    transport(&session, Cipher::ChaCha20Poly1305, 0, packet)
}

fn transport(session: &SessionKeys, cipher: Cipher, counter: u64, plaintext: &[u8]) -> Value {
    let mut datagram = vec![0xff; padded_len(plaintext.len(), 1420) + TRANSPORT_OVERHEAD];
    datagram[TRANSPORT_HEADER_LEN..][..plaintext.len()].copy_from_slice(plaintext);
    session.seal(cipher, counter, &mut datagram, plaintext.len()).unwrap();
    json!(hex::encode(datagram))
}

/// An Offer each way, and then an AES packet each way.
fn assert_offers_and_aes(both: &[Box<TransportKeys>; 2], expected: &Value) {
    for (keys, side, rekey_after) in [(&both[0], "initiator", 120), (&both[1], "responder", 600)] {
        let (initiated, offer) = (side == "initiator", &expected[format!("offer_from_{side}")]);
        let receiver = u32::from_le_bytes(bytes(offer)[4..8].try_into().unwrap());
        let session = SessionKeys::new(0, 0, receiver, initiated, keys).unwrap();
        let ours = Offer { features: Features::AES_256_GCM, rekey_after };
        let note = Note::Offer { wants_answer: initiated, offer: ours }.to_bytes();
        assert_eq!(&transport(&session, Cipher::ChaCha20Poly1305, 0, &note), offer);
        if cfg!(feature = "asm") {
            session.accept_aes();
            let sealed = transport(&session, Cipher::Aes256Gcm, 1, &bytes(&expected["payload"]));
            assert_eq!(sealed, expected[format!("aes_from_{side}")]);
        }
    }
}

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}
