//! What a request does to an interface. Nothing here does I/O.
//!
//! [`State::plan`] takes the settings as they are and a request. It gives a [`Plan`], or a
//! [`Refusal`]. The plan lists its [differences](Plan::differences), and [`State::commit`] makes it
//! the new state. A plan holds only what the request touches, so one change among many peers is cheap.
//!
//! The tunnel, its log, the supervisor's record, the dry run and the `peer` commands all go this way.
//! The rules are in `rules.rs`, and what is refused is in `checks.rs`.

mod checks;
mod common;
mod own_keys;
mod plan;
mod rules;
mod state;
mod succession;
#[cfg(test)]
mod tests;

pub use checks::Refusal;
pub(crate) use own_keys::OwnKeys;
pub use plan::{Change, Difference, Handover, PeerPlan, Plan, differences};
pub use state::State;
