//! Every KEM operation on every backend of this CPU, as `kem/NAME/BACKEND/OPERATION`.
//!
//! `ephemeral` is all four operations in turn: what a handshake pays for a key that it uses once.
//! pq-mceliece picks its own instructions, so McEliece's `portable` rows hold what they say only
//! with `PQ_MCELIECE_DISABLE_SIMD=1`.

use std::hint::black_box;
use std::time::Duration;

use criterion::Criterion;
use pqwg_kem::{Error, Kem, SharedSecret};

fn main() -> Result<(), Error> {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
        .sample_size(20)
        .configure_from_args();
    for kem in pqwg_kem::every_backend() {
        operations(&mut criterion, kem)?;
    }
    #[cfg(target_arch = "x86_64")]
    saber(&mut criterion);
    criterion.final_summary();
    Ok(())
}

fn operations(criterion: &mut Criterion, kem: &dyn Kem) -> Result<(), Error> {
    let seed = vec![1; kem.seed_len()];
    let (encoded, secret) = kem.generate(&seed)?;
    let public = kem.parse_public_key(&encoded)?;
    let mut ciphertext = vec![0; kem.ciphertext_len()];
    public.encapsulate(&[0; 32], &mut ciphertext)?;

    // McEliece redraws its error vector a number of times that depends on the coins.
    let mut counter = 0u64;
    let mut fresh_coins = || {
        let mut coins = [0; 32];
        counter += 1;
        coins[..8].copy_from_slice(&counter.to_le_bytes());
        coins
    };

    let mut group = criterion.benchmark_group(format!("kem/{}/{}", kem.name(), kem.backend()));
    group.bench_function("generate", |b| b.iter(|| kem.generate(black_box(&seed))));
    group.bench_function("parse", |b| b.iter(|| kem.parse_public_key(black_box(&encoded))));
    group.bench_function("encapsulate", |b| {
        b.iter(|| public.encapsulate(&fresh_coins(), &mut ciphertext));
    });
    group.bench_function("decapsulate", |b| b.iter(|| secret.decapsulate(black_box(&ciphertext))));
    group.bench_function("ephemeral", |b| {
        b.iter(|| -> Result<SharedSecret, Error> {
            let (encoded, secret) = kem.generate(black_box(&seed))?;
            kem.parse_public_key(&encoded)?.encapsulate(&fresh_coins(), &mut ciphertext)?;
            secret.decapsulate(&ciphertext)
        });
    });
    group.finish();
    Ok(())
}

/// Dagger's yardstick. Its `encapsulate` includes what ours does in `parse`.
#[cfg(target_arch = "x86_64")]
fn saber(criterion: &mut Criterion) {
    use pqcrypto_saber::saber::{decapsulate, encapsulate, keypair};

    if !is_x86_feature_detected!("avx2") {
        return;
    }
    let (public, secret) = keypair();
    let (_, ciphertext) = encapsulate(&public);

    let mut group = criterion.benchmark_group("kem/pqcrypto-saber/AVX2");
    group.bench_function("generate", |b| b.iter(keypair));
    group.bench_function("encapsulate", |b| b.iter(|| encapsulate(&public)));
    group.bench_function("decapsulate", |b| b.iter(|| decapsulate(&ciphertext, &secret)));
    group.bench_function("ephemeral", |b| {
        b.iter(|| {
            let (public, secret) = keypair();
            decapsulate(&encapsulate(&public).1, &secret)
        });
    });
    group.finish();
}
