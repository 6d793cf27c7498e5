//! One table of settings, from which their parsing, printing, comparing and control-socket form follow.

#[macro_use]
mod expand;
mod field;
mod form;
mod slot;
#[macro_use]
pub(crate) mod table;
#[cfg(test)]
mod tests;

pub(crate) use form::Kind;
pub(crate) use slot::Slot;

/// The most entries in all the lists of a config or a message, besides allowed prefixes.
pub(crate) const MAX_ENTRIES_IN_ALL: usize = 2 << 20;

/// A setting as `pqwg set` takes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetWord {
    /// The word that names it.
    pub word: String,
    /// What must follow, as a help text puts it.
    pub value: String,
}
