//! What stands for AES-256-GCM in a build without `asm`.

use super::MATERIAL_LEN;
use crate::crypto::{Refused, Tag};

/// This build cannot make one.
pub(crate) enum AesGcm {}

pub(crate) fn is_in_hardware() -> bool {
    false
}

impl AesGcm {
    pub(crate) fn new(_: &[u8; MATERIAL_LEN]) -> Result<Self, Refused> {
        Err(Refused)
    }

    pub(crate) fn seal(&self, _: u64, _: &mut [u8]) -> Result<Tag, Refused> {
        match *self {}
    }

    pub(crate) fn open(&self, _: u64, _: &mut [u8]) -> Result<(), Refused> {
        match *self {}
    }
}
