//! Peers, numbers and lists put in words.

use std::fmt::Display;

use pqwg_proto::Fingerprint;

/// What messages call a peer: its name, or else its fingerprint.
pub fn label(name: &Option<String>, peer: Fingerprint) -> String {
    name.clone().unwrap_or_else(|| peer.to_string())
}

/// `1 peer`, `2 peers`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `2 days, 1 minute`.
pub fn span(seconds: u64) -> String {
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    let parts = [
        (hours / 24, "day"),
        (hours % 24, "hour"),
        (minutes % 60, "minute"),
        (seconds % 60, "second"),
    ];
    let parts = parts.into_iter().filter(|part| part.0 != 0);
    parts.map(|(number, unit)| count(number, unit)).collect::<Vec<_>>().join(", ")
}

/// `a, b`.
pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
