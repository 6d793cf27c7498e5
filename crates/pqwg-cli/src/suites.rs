//! `suites`.

use anyhow::Result;
use pqwg_proto::{LongTerm, Suite};

use crate::output;

pub(crate) fn run() -> Result<()> {
    output::line(Suite::available().map(describe).collect::<Vec<_>>().join("\n\n"))
}

fn describe(suite: Suite) -> String {
    let ephemeral = suite.ephemeral_kem();
    let long_term = match suite.long_term() {
        LongTerm::Signature(scheme) => format!("{} signatures", scheme.name()),
        LongTerm::Kem(kem) => format!("{} ({})", kem.name(), kem.backend()),
    };
    let default = if suite == Suite::default() { " (default)" } else { "" };
    let hybrid = if suite.has_x25519() { ", and X25519" } else { "" };
    [
        format!("{suite}{default}"),
        format!("long-term keys: {long_term}{hybrid}"),
        format!("ephemeral keys: {} ({}){hybrid}", ephemeral.name(), ephemeral.backend()),
        format!("public key:     {} bytes", suite.public_key_len()),
        format!("InitHello:      {}", datagrams(&suite.init_hello_sizes())),
        format!("RespHello:      {}", datagrams(&suite.resp_hello_sizes())),
        format!("security:       {}", suite.caveat()),
    ]
    .join("\n  ")
}

fn datagrams(sizes: &[usize]) -> String {
    let bytes = sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(" + ");
    format!("{}, {bytes} bytes", output::count(sizes.len() as u64, "datagram"))
}
