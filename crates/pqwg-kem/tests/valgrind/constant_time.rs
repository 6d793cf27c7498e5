//! Runs our own KEM code on secrets that memcheck takes for undefined, so that it reports
//! every branch and address that depends on them. `.ci/constant-time` drives it.
//!
//! With the argument `branch` or `address` it plants that leak, which memcheck must then find.

use std::hint::black_box;

use pqwg_kem::{Error, Kem};

/// Kyber512 is libcrux's but for the choice of its rejection secret.
const OURS: [&str; 3] = ["Dagger", "tweaked Kyber512", "Kyber512"];

fn main() -> Result<(), Error> {
    let plant = std::env::args().nth(1);
    for kem in pqwg_kem::every_backend() {
        if OURS.contains(&kem.name()) {
            exercise(kem, plant.as_deref())?;
            println!("{} on {}", kem.name(), kem.backend());
        }
    }
    Ok(())
}

fn exercise(kem: &dyn Kem, plant: Option<&str>) -> Result<(), Error> {
    let mut seed: [u8; 64] = std::array::from_fn(|i| i as u8);
    let mut coins = [0x5a; 32];
    // libcrux's key generation branches on the public matrix seed, which it derives from the
    // first half. There only z is marked.
    let first_secret_byte = if kem.name() == "Kyber512" { 32 } else { 0 };
    memcheck::mark_secret(&mut seed[first_secret_byte..]);
    memcheck::mark_secret(&mut coins);

    let (mut public, secret) = kem.generate(&seed)?;
    memcheck::mark_public(&mut public);

    // The ciphertext is left marked: decapsulation must not depend on that either.
    let mut ciphertext = vec![0; kem.ciphertext_len()];
    let mut sent = kem.parse_public_key(&public)?.encapsulate(&coins, &mut ciphertext)?;
    let mut received = secret.decapsulate(&ciphertext)?;

    // From a public ciphertext, so that the marks on this result came through the secret key.
    let from_key = secret.decapsulate(&vec![0x33; kem.ciphertext_len()])?;
    for byte in [sent[0], from_key[0]] {
        match plant {
            Some("branch") => planted_branch(byte),
            Some("address") => planted_address(byte),
            _ => {}
        }
    }

    memcheck::mark_public(&mut *sent);
    memcheck::mark_public(&mut *received);
    assert_eq!(sent, received);
    Ok(())
}

#[inline(never)]
fn planted_branch(secret: u8) {
    if secret & 1 == 1 {
        black_box(());
    }
}

#[inline(never)]
fn planted_address(secret: u8) {
    black_box(black_box(&[0u8; 256])[usize::from(secret)]);
}

/// The client requests of valgrind/memcheck.h, on x86-64.
#[allow(unsafe_code)]
mod memcheck {
    const MAKE_MEM_UNDEFINED: usize = 0x4d43_0001;
    const MAKE_MEM_DEFINED: usize = 0x4d43_0002;

    pub fn mark_secret(bytes: &mut [u8]) {
        request(MAKE_MEM_UNDEFINED, bytes);
    }

    pub fn mark_public(bytes: &mut [u8]) {
        request(MAKE_MEM_DEFINED, bytes);
    }

    #[cfg(target_arch = "x86_64")]
    fn request(code: usize, bytes: &mut [u8]) {
        let arguments = [code, bytes.as_mut_ptr().expose_provenance(), bytes.len(), 0, 0, 0];
        // SAFETY: the rotations add up to two full turns and the exchange is with itself, so a CPU
        // changes only flags. Valgrind also reads `arguments` and writes rdx.
        unsafe {
            std::arch::asm!(
                "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
                in("rax") arguments.as_ptr(),
                inout("rdx") 0usize => _,
            );
        }
    }

    /// Marks nothing, so the planted leaks go unseen and the check fails.
    #[cfg(not(target_arch = "x86_64"))]
    fn request(_: usize, _: &mut [u8]) {}
}
