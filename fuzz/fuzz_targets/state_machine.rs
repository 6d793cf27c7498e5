//! The simulator, with the fuzzer writing its script.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    pqwg_sim::simulate(script);
});
