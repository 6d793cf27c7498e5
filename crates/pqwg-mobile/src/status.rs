//! A tunnel's state, as an app shows it.

use std::collections::HashMap;

/// A snapshot of a tunnel.
#[derive(Clone, Debug, uniffi::Record)]
pub struct TunnelStatus {
    /// The local UDP port.
    pub listen_port: u16,
    /// The peers.
    pub peers: Vec<PeerStatus>,
    /// Dropped packets since the start, for each reason that has any.
    pub drops: HashMap<String, u64>,
    /// Why the chosen exit does not work.
    pub exit_problem: Option<String>,
}

/// One peer's state.
#[derive(Clone, Debug, uniffi::Record)]
pub struct PeerStatus {
    /// The fingerprint of its key.
    pub fingerprint: String,
    /// Its `Name`.
    pub name: Option<String>,
    /// The handshake that its key calls for.
    pub suite: String,
    /// Whether that is post-quantum.
    pub is_post_quantum: bool,
    /// Whether there is a session. An idle tunnel has none, and no problem either.
    pub has_session: bool,
    /// Why it does not connect, if that is known.
    pub problem: Option<Problem>,
    /// Where packets go now.
    pub endpoint: Option<String>,
    /// `udp`, `websocket` or `relay`.
    pub path: Option<String>,
    /// Why the path is not UDP.
    pub path_reason: Option<String>,
    /// Why a WebSocket last failed to open.
    pub websocket_warning: Option<String>,
    /// The Unix time of the latest handshake, in seconds.
    pub latest_handshake: Option<u64>,
    /// Handshakes completed.
    pub handshakes: u64,
    /// The round trip in milliseconds.
    pub rtt_ms: Option<u32>,
    /// Bytes sent.
    pub sent_bytes: u64,
    /// Bytes received.
    pub received_bytes: u64,
    /// The rekey period that we ask for, in seconds. The peer may ask for less.
    pub rekey_after: u16,
    /// Seconds between keepalives now; 0 is off.
    pub keepalive: u16,
}

/// Why a peer does not connect.
#[derive(Clone, Debug, uniffi::Record)]
pub struct Problem {
    /// For the app to act on, or to translate.
    pub kind: ProblemKind,
    /// The words of `pqwg show`.
    pub reason: String,
}

/// The kinds of problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, uniffi::Enum)]
#[non_exhaustive]
pub enum ProblemKind {
    /// There is no private key of the peer's kind.
    NoPrivateKey,
    /// The two ends have different preshared keys.
    PskDiffers,
    /// The peer's clock went back.
    ClockWentBack,
    /// The endpoint's name does not resolve.
    Unresolved,
    /// The endpoint is routed into the tunnel, so `protect` did not work.
    RoutingLoop,
    /// Handshakes go unanswered, or cannot be sent.
    NoAnswer,
    /// The peer has no endpoint.
    NoEndpoint,
    /// The time in its `Expires` has come.
    Expired,
    /// The peer says that our key has expired there.
    OurKeyExpired,
    /// The peer says that it has removed us.
    OurKeyRemoved,
    /// See the reason.
    Other,
}

impl From<pqwg_config::Status> for TunnelStatus {
    fn from(status: pqwg_config::Status) -> Self {
        Self {
            listen_port: status.listen_port,
            exit_problem: status.exit_problem(),
            drops: status.drops.iter().map(|&(why, count)| (why.name().into(), count)).collect(),
            peers: status.peers.into_iter().map(PeerStatus::from).collect(),
        }
    }
}

impl From<pqwg_config::PeerStatus> for PeerStatus {
    fn from(peer: pqwg_config::PeerStatus) -> Self {
        Self {
            fingerprint: peer.fingerprint.to_string(),
            name: peer.name,
            suite: peer.protocol.name().into(),
            is_post_quantum: peer.protocol.is_post_quantum(),
            has_session: peer.session.is_some(),
            problem: peer.problem.map(Problem::from),
            endpoint: peer.endpoint.map(|address| address.to_string()),
            path: peer.path,
            path_reason: peer.path_reason,
            websocket_warning: peer.websocket_warning,
            latest_handshake: peer.latest_handshake.map(|time| time.as_secs()),
            handshakes: peer.handshakes,
            rtt_ms: peer.rtt_ms,
            sent_bytes: peer.sent_bytes,
            received_bytes: peer.received_bytes,
            rekey_after: peer.rekey_after.as_secs(),
            keepalive: peer.persistent_keepalive,
        }
    }
}

impl From<pqwg_config::Problem> for Problem {
    fn from(problem: pqwg_config::Problem) -> Self {
        use pqwg_config::Problem as Known;
        let kind = match problem {
            Known::NoPrivateKey => ProblemKind::NoPrivateKey,
            Known::PskDiffers => ProblemKind::PskDiffers,
            Known::ClockWentBack => ProblemKind::ClockWentBack,
            Known::Unresolved(_) => ProblemKind::Unresolved,
            Known::RoutingLoop => ProblemKind::RoutingLoop,
            Known::NoAnswer(_) | Known::Unreachable(_) => ProblemKind::NoAnswer,
            Known::NoEndpoint => ProblemKind::NoEndpoint,
            Known::Expired => ProblemKind::Expired,
            Known::OurKeyExpired => ProblemKind::OurKeyExpired,
            Known::OurKeyRemoved => ProblemKind::OurKeyRemoved,
            _ => ProblemKind::Other,
        };
        Self { kind, reason: problem.to_string() }
    }
}
