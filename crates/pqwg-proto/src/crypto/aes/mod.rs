//! AES-256-GCM, where the CPU has it. In software it would be slow, and leak by timing.

#[cfg_attr(feature = "asm", path = "hardware.rs")]
#[cfg_attr(not(feature = "asm"), path = "absent.rs")]
mod backend;
#[cfg(all(feature = "asm", not(target_os = "android")))]
mod fastest_key;
#[cfg(all(feature = "asm", any(target_arch = "x86_64", target_os = "android")))]
mod ring_key;

pub(crate) use backend::{AesGcm, is_in_hardware};

/// A key, and the mask for its nonces.
pub(crate) const MATERIAL_LEN: usize = 44;
