//! The bindings' Rust side, on loopback. `mobile/check` tests them from Kotlin.

mod configs;
mod tunnels;

use crate::keys::{generate_private_key, public_key};

/// A private key and its public key.
fn key_pair() -> (String, String) {
    let private = generate_private_key(Vec::new()).unwrap();
    (private.clone(), public_key(private, None).unwrap())
}
