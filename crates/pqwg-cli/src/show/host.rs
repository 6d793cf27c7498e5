//! What `show` says of the host's protection and forwarding.

use pqwg_config::config::{Forward, KillSwitch};
use pqwg_config::words::{count, span};
use pqwg_host::Report;
use serde_json::{Value, json};

/// The rows for people, but for warnings and faults.
pub(super) fn rows(report: &Report) -> Vec<(&'static str, String)> {
    let blocked = report.blocked_packets.filter(|&packets| packets > 0);
    let blocked = blocked.map(|packets| format!(", has blocked {}", count(packets, "packet")));
    let state = match (report.paused_for, report.kill_switch) {
        (Some(left), _) => {
            format!("paused until a handshake, or for {}", span(left.as_secs().max(1)))
        }
        (None, KillSwitch::Off) => "off".into(),
        (None, KillSwitch::Auto) => format!("auto{}", blocked.unwrap_or_default()),
        (None, KillSwitch::On) => format!("on{}", blocked.unwrap_or_default()),
    };
    let mut rows = vec![("kill switch", state)];
    rows.extend(report.exceptions.iter().map(|it| ("beside the tunnel", it.clone())));
    rows.extend((report.forward != Forward::Off).then(|| ("forward", report.forward.to_string())));
    rows
}

pub(super) fn json(report: &Report) -> Value {
    json!({
        "kill_switch": report.kill_switch.to_string(),
        "paused_seconds": report.paused_for.map(|left| left.as_secs()),
        "blocked_packets": report.blocked_packets,
        "exceptions": report.exceptions,
        "forward": report.forward.to_string(),
        "warnings": report.warnings,
        "problem": report.fault,
    })
}
