//! AES-256-GCM, where the CPU has it. In software it would be slow, and leak by timing.

#[cfg_attr(feature = "asm", path = "hardware.rs")]
#[cfg_attr(not(feature = "asm"), path = "absent.rs")]
mod backend;
#[cfg(all(feature = "asm", target_arch = "x86_64"))]
mod vaes;

pub(crate) use backend::{AesGcm, is_in_hardware};

/// A key, and the mask for its nonces.
pub(crate) const MATERIAL_LEN: usize = 44;
