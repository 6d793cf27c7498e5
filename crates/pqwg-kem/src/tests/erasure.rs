//! Reads dead stack and freed heap through /proc/self/mem, to see what stays behind.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;

use libcrux_ml_kem::mlkem768::portable::unpacked;

use super::label;
use crate::every_backend;
use crate::wipe::Wiped;

const PAINT: u8 = 0xc3;
/// No operation may need more stack than this.
const PAINTED: usize = 256 << 10;
/// The frames above the scrubbed ones, which hold public values.
const WRAPPER_FRAMES: usize = 6 << 10;
/// What the scrubbing itself leaves at its far end: return addresses.
const SCRUBBER_FRAMES: usize = 512;

/// Made beforehand, so that looking disturbs neither stack nor heap.
struct Probe {
    memory: File,
    seen: Vec<u8>,
}

impl Probe {
    fn new(len: usize) -> Self {
        let memory = File::open("/proc/self/mem").unwrap();
        Self { memory, seen: vec![0; len] }
    }

    fn read(&mut self, address: usize) -> &[u8] {
        self.memory.read_exact_at(&mut self.seen, address as u64).unwrap();
        &self.seen
    }
}

/// The stack that `operation` used, deepest byte first.
fn stack_after<R>(operation: impl FnOnce() -> R) -> (R, Vec<u8>) {
    #[inline(never)]
    fn paint() -> usize {
        let stack = [PAINT; PAINTED];
        black_box(&stack).as_ptr().addr()
    }

    /// Starts below the frames that `Probe::read` will overwrite.
    #[inline(never)]
    fn run<R>(operation: impl FnOnce() -> R) -> R {
        let gap = [PAINT; 1024];
        black_box(&gap);
        let result = operation();
        black_box(&gap);
        result
    }

    let mut probe = Probe::new(PAINTED);
    let bottom = paint();
    let result = run(operation);
    let stack = probe.read(bottom);
    let deepest = stack.iter().position(|&byte| byte != PAINT).unwrap();
    assert!(deepest > 4096, "more than {PAINTED} bytes of stack were used");
    (result, stack[deepest..].to_vec())
}

/// How far down the deepest unscrubbed byte lies, if that is below the wrappers.
fn residue(stack: &[u8]) -> Option<usize> {
    let scrubbed = stack.get(SCRUBBER_FRAMES..stack.len().saturating_sub(WRAPPER_FRAMES))?;
    let position = scrubbed.iter().position(|&byte| byte != 0 && byte != PAINT)?;
    Some(stack.len() - SCRUBBER_FRAMES - position)
}

fn contains(memory: &[u8], secret: &[u8]) -> bool {
    secret.chunks(16).any(|part| memory.windows(16).any(|window| window == part))
}

#[test]
fn no_operation_leaves_its_work_on_the_stack() {
    let mut rng = fastrand::Rng::with_seed(6);
    let mut faults = Vec::new();
    for kem in every_backend() {
        let seed = super::random(&mut rng, kem.seed_len());
        let coins: [u8; 32] = std::array::from_fn(|_| rng.u8(..));
        let mut ciphertext = vec![0; kem.ciphertext_len()];

        let ((public, secret), generate) = stack_after(|| kem.generate(&seed).unwrap());
        let public = kem.parse_public_key(&public).unwrap();
        let (_, encapsulate) = stack_after(|| public.encapsulate(&coins, &mut ciphertext));
        let (_, decapsulate) = stack_after(|| secret.decapsulate(&ciphertext));

        let stacks =
            [("generate", generate), ("encapsulate", encapsulate), ("decapsulate", decapsulate)];
        for (operation, stack) in stacks {
            if let Some(depth) = residue(&stack) {
                faults.push(format!("{}: {operation} reaches {depth} bytes down", label(kem)));
            }
            // Only the seed's end is secret in every KEM.
            if contains(&stack, &seed[seed.len() - 32..]) || contains(&stack, &coins) {
                faults.push(format!("{}: {operation} leaves its input", label(kem)));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_stack_check_sees_what_bare_libcrux_leaves() {
    let seed = std::array::from_fn(|i| i as u8);
    let (_, stack) = stack_after(|| Box::new(unpacked::generate_key_pair(seed)));
    assert!(residue(&stack).is_some());
    assert!(contains(&stack, &seed[32..]));
}

/// The share of the 16-byte pieces at `address` that are unchanged once `owner` is dropped.
fn share_surviving<T>(owner: T, address: usize, len: usize) -> f64 {
    let (mut before, mut after) = (Probe::new(len), Probe::new(len));
    before.read(address);
    drop(owner);
    let pieces = before.seen.chunks(16).zip(after.read(address).chunks(16));
    let kept = pieces.filter(|(before, after)| before == after && *after != [0; 16]);
    kept.count() as f64 / (len / 16) as f64
}

fn extent<T: ?Sized>(value: &T) -> (usize, usize) {
    (std::ptr::from_ref(value).addr(), size_of_val(value))
}

#[test]
fn a_wiped_key_is_gone_from_the_heap_and_a_bare_one_is_not() {
    let bare = Box::new(unpacked::generate_key_pair([7; 64]));
    let (address, len) = extent(&*bare);
    assert!(share_surviving(black_box(bare), address, len) > 0.9);

    let mut wiped = Wiped::default();
    unpacked::generate_key_pair_mut([7; 64], &mut wiped);
    let (address, len) = extent(&*wiped);
    assert_eq!(share_surviving(wiped, address, len), 0.0);
}

#[cfg(all(feature = "mceliece", target_arch = "x86_64"))]
#[test]
fn pqcleans_mceliece_key_is_gone_from_the_heap() {
    let key = crate::mceliece::pqclean::SecretKey::boxed(&[7; 13608]).unwrap();
    let (address, len) = extent(&*key);
    assert_eq!(share_surviving(key, address, len), 0.0);
}
