//! The file that says what an interface's config held when it was last applied.

use std::io::read_to_string;

use pqwg_edit::Baseline;

use super::{Journal, files};
use crate::Error;

pub(super) const BASELINE: &str = "baseline";

impl Journal {
    /// There is none unless this version's `up` started the interface.
    pub(crate) fn baseline(&self) -> Option<Baseline> {
        Baseline::decode(&read_to_string(files::open(&self.path(BASELINE)).ok()??).ok()?)
    }

    pub(crate) fn write_baseline(&self, baseline: &Baseline) -> Result<(), Error> {
        files::replace(&self.path(BASELINE), &baseline.encode())
    }
}
