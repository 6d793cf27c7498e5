//! Any text as a state file, which is also what a worker that has been taken over can send.
#![no_main]

use pqwg_config::History;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (history, _) =
        History::decode(&format!("pqwg-state 1\n{}", String::from_utf8_lossy(bytes)));
    assert_eq!(History::decode(&history.to_string()), (history, false));
});
