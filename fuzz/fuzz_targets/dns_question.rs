//! Any bytes as a question to the forwarder, and as what follows a sound header.
#![no_main]

const HEADER: &[u8] = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pqwg_host::fuzz::question(bytes);
    pqwg_host::fuzz::question(&[HEADER, bytes].concat());
});
