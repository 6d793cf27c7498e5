//! Any bytes as the host's /etc/hosts.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pqwg_host::fuzz::hosts_file(bytes));
