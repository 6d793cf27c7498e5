//! This crate's PROTOCOL.md, without I/O. Comments carry its step and rule numbers.

pub mod ask;
mod crypto;
mod invitation;
pub mod join;
pub mod pair;
mod ratchet;
pub mod session;
mod text;

pub use crypto::{derive, hash};
pub use invitation::Invitation;
pub use ratchet::Ratchet;
pub use text::{BadText, Endpoint, Name};

pub type Secret = zeroize::Zeroizing<[u8; 32]>;

/// Names a device or an invitation.
pub type Id = [u8; 16];

/// The hash of the broker's public key.
pub type Pin = [u8; 32];

/// Takes a field off the front of a record.
pub fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
