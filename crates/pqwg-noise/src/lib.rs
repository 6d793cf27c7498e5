//! Noise, PQNoise and hybrid handshakes, for programs that need a secure channel.
//!
//! Nothing here does I/O or reads randomness. The caller carries the messages, whole and in order.
//!
//! ```
//! use pqwg_noise::kem::ML_KEM_768;
//! use pqwg_noise::{Pattern, PrivateKey, Protocol};
//!
//! fn random() -> [u8; 32] {
//!     let mut bytes = [0; 32];
//!     getrandom::fill(&mut bytes).expect("the system has no randomness");
//!     bytes
//! }
//!
//! let protocol = Protocol::hybrid(Pattern::NK, ML_KEM_768, ML_KEM_768);
//! let key = PrivateKey::from_seed(&protocol, &random())?;
//! let mut client = protocol.initiator().remote_key(key.public_key()).start(random)?;
//! let mut server = protocol.responder().local_key(&key).start(random)?;
//!
//! server.read(&client.write(b"")?)?;
//! client.read(&server.write(b"")?)?;
//!
//! let (mut client, mut server) = (client.finish()?, server.finish()?);
//! assert_eq!(server.open(&client.seal(b"hello")?)?, b"hello");
//! # Ok::<(), pqwg_noise::Error>(())
//! ```

mod builder;
mod error;
mod handshake;
mod keys;
mod pattern;
#[cfg_attr(feature = "asm", path = "primitives/aws_lc.rs")]
#[cfg_attr(not(feature = "asm"), path = "primitives/portable.rs")]
mod primitives;
mod protocol;
mod symmetric;
mod transport;

pub use builder::Builder;
pub use error::Error;
pub use handshake::{Handshake, Turn};
pub use keys::{PrivateKey, PublicKey};
pub use pattern::Pattern;
pub use pqwg_kem as kem;
pub use protocol::Protocol;
pub use transport::Transport;

/// The most bytes that a Noise message may have.
const MAX_MESSAGE_LEN: usize = 65535;

/// The bytes that encryption adds.
const TAG_LEN: usize = 16;

const DH_LEN: usize = 32;

type Secret = zeroize::Zeroizing<[u8; 32]>;

/// The README's example must compile.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}
