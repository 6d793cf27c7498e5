//! Any bytes as all that arrives on a WebSocket's connection, at either end or from an HTTP proxy.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pqwg_tunnel::check_any_connection(bytes));
