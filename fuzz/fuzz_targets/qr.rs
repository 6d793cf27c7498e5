//! Any lines as scanned codes, and any bytes as a config to split.
#![no_main]

use pqwg_fleet::qr::{self, Joiner};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut joiner = Joiner::default();
    for line in String::from_utf8_lossy(bytes).lines() {
        let _ = joiner.add(line);
        assert!(joiner.missing().count() <= 32);
    }
    let mut joiner = Joiner::default();
    let codes = qr::split(bytes).unwrap_or_default();
    let mut results: Vec<_> = codes.iter().rev().map(|code| joiner.add(code)).collect();
    if let Some(last) = results.pop() {
        assert_eq!(*last.unwrap().unwrap(), bytes);
    }
});
