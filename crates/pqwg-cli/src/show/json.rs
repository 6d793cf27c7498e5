//! `--json`. It holds no secret, and no command, which may contain one.

use pqwg_config::{PeerStatus, PskSource, Status};
use serde_json::{Map, Value, json};

pub(super) fn render(name: &str, status: &Status) -> Value {
    let identities = status.identities.iter().map(|(protocol, fingerprint)| {
        json!({
            "suite": protocol.name(),
            "post_quantum": protocol.is_post_quantum(),
            "fingerprint": fingerprint.to_string(),
        })
    });
    let drops = status.drops.iter().map(|(reason, count)| (reason.name().into(), json!(count)));
    let strangers = status.strangers.iter().map(|(fingerprint, source)| {
        json!({ "fingerprint": fingerprint.to_string(), "source": source.to_string() })
    });
    let object = json!({
        "name": name,
        "http_proxy": status.http_proxy.to_string(),
        "identities": identities.collect::<Value>(),
        "exit_problem": status.exit_problem(),
        "drops": drops.collect::<Map<_, _>>(),
        "host": pqwg_host::report(name).as_ref().map(super::host::json),
        "strangers": strangers.collect::<Value>(),
        "peers": status.peers.iter().map(peer).collect::<Value>(),
    });
    with_members(object, status.members())
}

pub(crate) fn peer(peer: &PeerStatus) -> Value {
    let psk_source = match peer.psk_source {
        PskSource::None => "none",
        PskSource::File(_) => "file",
        PskSource::Command(_) => "command",
        _ => "key",
    };
    let problem = peer.problem.as_ref();
    let object = json!({
        "fingerprint": peer.fingerprint.to_string(),
        "suite": peer.protocol.name(),
        "post_quantum": peer.protocol.is_post_quantum(),
        "problem": problem.map(|it| json!({ "kind": it.name(), "message": it.to_string() })),
        "psk_source": psk_source,
        "allowed_ips": peer.allowed_ips.iter().map(ToString::to_string).collect::<Value>(),
        "latest_handshake": peer.latest_handshake.unwrap_or_default().as_secs(),
    });
    with_members(object, peer.members())
}

fn with_members(mut object: Value, members: Vec<(&str, Value)>) -> Value {
    members.into_iter().for_each(|(name, member)| object[name] = member);
    object
}
