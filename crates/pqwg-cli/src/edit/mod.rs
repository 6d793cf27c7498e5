//! Changing config files without disturbing what people wrote in them.

pub(crate) mod document;
pub(crate) mod file;
pub(crate) mod save;
pub(crate) mod settings;
