//! The simulator's checks of joining, with the fuzzer writing the script and the forgeries.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| pqwg_sim::simulate_joining(script));
