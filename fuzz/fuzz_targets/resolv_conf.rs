//! Any bytes as the host's /etc/resolv.conf, the path that it links to, or a listing by `resolvectl`.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pqwg_host::fuzz::resolv_conf(bytes));
