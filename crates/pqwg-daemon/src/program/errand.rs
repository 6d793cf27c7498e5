//! What the worker cannot do for itself.
//!
//! The worker never sends an errand, only its ticket. The supervisor works out from the operator's
//! own requests which errands there are, and so a ticket can stand for nothing else.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::path::PathBuf;

use pqwg_config::{EndpointSpec, FallbackSpec, PskSource, WebSocketUrl};
use pqwg_proto::Fingerprint;

use super::channel::Ticket;

/// One call of [`pqwg_tunnel::Privileged`], with its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the trait documents each")]
pub enum Errand {
    BindUdp(u16),
    Mark(u32),
    ListenTcp(SocketAddr),
    ListenWebSocket(SocketAddr, u32),
    ConnectWebSocket(Fingerprint, WebSocketUrl),
    TlsRoots(Fingerprint),
    ReadKeyFile(Fingerprint, PathBuf),
    RunKeyCommand(Fingerprint, String),
    WriteExportedKey(Fingerprint, PathBuf),
    RunExportCommand(Fingerprint, String),
    Resolve(Fingerprint, String, u16),
    OwnAddresses,
    EmptyRequest,
}

impl Errand {
    /// The same in both processes. It need not be hard to guess, since it only picks among what is granted.
    pub fn ticket(&self) -> Ticket {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        Ticket(hasher.finish())
    }

    pub(super) fn for_psk(peer: Fingerprint, source: &PskSource) -> Option<Self> {
        match source {
            PskSource::File(path) => Some(Self::ReadKeyFile(peer, path.clone())),
            PskSource::Command(command) => Some(Self::RunKeyCommand(peer, command.clone())),
            _ => None,
        }
    }

    pub(super) fn for_endpoint(peer: Fingerprint, endpoint: &EndpointSpec) -> Option<Self> {
        match endpoint {
            EndpointSpec::Host { name, port } => Some(Self::Resolve(peer, name.clone(), *port)),
            EndpointSpec::Address(_) => None,
        }
    }

    pub(super) fn for_fallback(peer: Fingerprint, fallback: &FallbackSpec) -> Vec<Self> {
        match fallback {
            FallbackSpec::Udp(endpoint) => Vec::from_iter(Self::for_endpoint(peer, endpoint)),
            FallbackSpec::WebSocket(url) => {
                let roots = url.is_secure().then_some(Self::TlsRoots(peer));
                roots.into_iter().chain([Self::ConnectWebSocket(peer, url.clone())]).collect()
            }
            _ => Vec::new(),
        }
    }
}
