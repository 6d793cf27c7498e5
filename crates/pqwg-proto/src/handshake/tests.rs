//! What only the signatures guard: here the impostor has every other secret, so each seal opens.

use super::*;
use crate::{PrivateKey, Suite};

fn identity(suite: Suite, seed: u8) -> Identity {
    Identity::derive(&PrivateKey::from_bytes([seed; 32]), suite).unwrap()
}

/// Whether the hello is answered, and if so whether the response is accepted.
fn handshake(initiator: Identity, responder: Identity) -> Option<bool> {
    let (initiator, responder) = (Arc::new(initiator), Arc::new(responder));
    let ours = Pairing::new(initiator.clone(), responder.public.clone(), None).unwrap();
    let theirs = Pairing::new(responder.clone(), initiator.public.clone(), None).unwrap();
    let (state, hello) = Initiator::start(&ours, 1, Timestamp::default(), &[1; 32]).unwrap();
    let claim = Claim::read(&responder, 1, hello).unwrap();
    let answer = claim.verify(&theirs).unwrap().answer(&theirs, 2, &[2; 32]).ok()?;
    Some(state.finish(&ours, 2, &answer.body).is_ok())
}

#[test]
fn a_signature_by_another_key_gets_no_answer_and_no_session() {
    for suite in Suite::available().filter(|suite| suite.sealed_signature_len().is_some()) {
        let honest = |seed| identity(suite, seed);
        let impostor = |seed| honest(seed).with_signer_of(honest(9));
        assert_eq!(handshake(honest(1), honest(2)), Some(true));
        assert_eq!(handshake(impostor(1), honest(2)), None);
        assert_eq!(handshake(honest(1), impostor(2)), Some(false));
    }
}
