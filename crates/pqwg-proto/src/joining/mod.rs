//! How an invited machine becomes a peer: the section "Joining" of the protocol.
//!
//! ```text
//! Joiner ── requests ─▶ a Device, which has the Doors ── Claim ───▶ its keeper, which has the secrets
//!        ◀─ answers ───                               ◀─ Verdict ──
//! ```

mod claim;
mod doors;
mod invitation;
mod joiner;
mod lobby;
mod messages;

pub use claim::{Challenge, Claim, Refusal, Verdict, Welcome};
pub(crate) use doors::Hallway;
pub use doors::{Door, Doors, InvitationName};
pub use invitation::{Invitation, InvitationError};
pub use joiner::{Failure, Joiner, Stage};
pub(crate) use lobby::Lobby;
pub(crate) use messages::{REQUEST, Request};

pub use crate::keys::InvitationSecret;
