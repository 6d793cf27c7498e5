//! Notes: what two post-quantum peers tell each other inside a session (rules N1 to N8).
//!
//! Each file here is a state machine that knows nothing of keys, locks or the others.
//! `peer/notes.rs` feeds them, and `device/notes.rs` sends what they ask for.

mod adoption;
mod codec;
mod comparison;
mod fetch;
mod offers;
pub(crate) mod parts;
mod path_size;
pub(crate) mod probes;
mod service;
mod silence;

pub(crate) use adoption::Adoption;
pub(crate) use codec::{Addresses, Features, Kind, Note, Offer, Part, Piece, PieceNumbers};
pub use comparison::Standing;
pub(crate) use comparison::{Comparison, Statement};
pub(crate) use fetch::Fetch;
pub(crate) use offers::Offers;
pub(crate) use path_size::{PathLimit, PathSize, SizeProbe};
pub(crate) use probes::{Probes, Purpose};
pub(crate) use service::Service;
pub(crate) use silence::{Silence, SilenceStep};
