//! Any text as an invitation, and around a real one.
#![no_main]

use std::time::Duration;

use pqwg_proto::joining::{Claim, Doors, Invitation, InvitationSecret, Verdict};
use pqwg_proto::{Pin, Suite};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(invitation) = text.parse::<Invitation>() {
        assert_eq!(invitation.reveal().parse(), Ok(invitation));
    }
    let (pin, secret) = (Pin::from_bytes([1; 32]), InvitationSecret::from_bytes([2; 32]));
    let endpoints = text.split(',').map(String::from).collect();
    if let Ok(invitation) =
        Invitation::new(endpoints, Suite::default(), pin, Duration::ZERO, secret)
        && text.len() < Invitation::MAX_TEXT / 4
    {
        assert_eq!(format!("{text} {} {text}", *invitation.reveal()).parse(), Ok(invitation));
    }
    assert!(Claim::from_bytes(bytes).is_none_or(|claim| claim.to_bytes() == bytes));
    let _ = (Doors::from_bytes(bytes), Verdict::from_bytes(bytes));
});
