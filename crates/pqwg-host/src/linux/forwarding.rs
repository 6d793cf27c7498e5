//! What /proc says of forwarding.

use std::fs;

use super::{device, sysctl};

/// Whether packets from the interface are forwarded.
pub(crate) fn is_forwarding(name: &str, ipv6: bool) -> bool {
    let device = device(name).unwrap_or_else(|| "default".into());
    let is_on = |key: String| sysctl::read(&key).is_some_and(|value| value != 0);
    match ipv6 {
        true => {
            is_on("ipv6/conf/all/forwarding".into())
                || is_on(format!("ipv6/conf/{device}/force_forwarding"))
        }
        false => is_on(format!("ipv4/conf/{device}/forwarding")),
    }
}

/// A host that does not forward counts a packet for someone else as wrongly addressed.
pub(crate) fn has_refused_to_forward(name: &str, ipv6: bool) -> bool {
    let is_counted = || {
        if ipv6 {
            let text = fs::read_to_string(format!("/proc/net/dev_snmp6/{name}")).ok()?;
            return Some(
                text.lines().find_map(|l| l.strip_prefix("Ip6InAddrErrors"))?.trim() != "0",
            );
        }
        let text = fs::read_to_string("/proc/net/snmp").ok()?;
        let mut lines = text.lines().map(str::split_whitespace);
        let mut counters = lines.next()?.zip(lines.next()?);
        Some(counters.find(|&(label, _)| label == "InAddrErrors")?.1 != "0")
    };
    device(name).is_some() && is_counted() == Some(true)
}
