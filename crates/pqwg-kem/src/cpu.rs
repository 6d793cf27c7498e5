//! Which instruction set this CPU has.

use crate::Backend;

/// An instruction set. Only [`Cpu::best`] makes a SIMD variant, so holding one proves
/// that its instructions exist.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cpu {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(Detected),
    #[cfg(target_arch = "aarch64")]
    Neon(Detected),
}

/// Cannot be made outside this module.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Detected(());

/// How a KEM picks its instruction set: [`Cpu::best`] or [`Cpu::portable`].
pub(crate) type Choose = fn() -> Cpu;

impl Cpu {
    pub(crate) fn best() -> Self {
        // PQClean's AVX2 code and ours are also compiled for these scalar extensions.
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
        {
            return Self::Avx2(Detected(()));
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            return Self::Neon(Detected(()));
        }
        Self::Portable
    }

    pub(crate) fn portable() -> Self {
        Self::Portable
    }

    pub(crate) fn backend(self) -> Backend {
        match self {
            Self::Portable => Backend::Portable,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => Backend::Avx2,
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => Backend::Neon,
        }
    }
}
