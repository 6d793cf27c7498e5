//! Any text as a journal, of either format, or as the baseline that is kept beside it.
#![no_main]

use pqwg_edit::Baseline;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    pqwg_host::fuzz::journal(&text);
    if let Some(baseline) = Baseline::decode(&format!("pqwg-baseline 1\n{text}")) {
        assert_eq!(Baseline::decode(&baseline.encode()), Some(baseline));
    }
});
