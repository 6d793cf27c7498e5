//! A snapshot of a running interface.

use std::time::Duration;

use pqwg_proto::{DropReason, PresharedKey, PublicKey};

use crate::config::{Cause, Key};
use crate::settings::table::*;
use crate::{Mode, PeerChange, PskSource, Request, words};

interface_table!(status_struct Status {
    /// An interface's settings, counters and peers.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Status {
        /// Our own fingerprint in the default suite and in each protocol in use.
        pub identities: Vec<(Protocol, Fingerprint)>,
        /// Drops since the start, for each reason that has any.
        pub drops: Vec<(DropReason, u64)>,
        /// The latest few unknown fingerprints that tried to connect, and from where. Anyone can claim any.
        pub strangers: Vec<(Fingerprint, SocketAddr)>,
        /// The peers, oldest first.
        pub peers: Vec<PeerStatus>,
    }
});

peer_table!(status_struct PeerStatus {
    /// One peer's settings and state.
    #[derive(Clone, Debug, PartialEq)]
    pub struct PeerStatus(
        /// The peer.
        pub fingerprint: Fingerprint,
        /// The handshake that its key calls for.
        pub protocol: Protocol,
    ) {
        /// Its whole key, which the control socket sends only on request.
        pub public_key: Option<PublicKey>,
        /// Where its preshared key comes from.
        pub psk_source: PskSource,
        /// The preshared key in use.
        pub psk: Option<PresharedKey>,
        /// Its prefixes.
        pub allowed_ips: Vec<IpNet>,
        /// Unix time of the latest handshake.
        pub latest_handshake: Option<Duration>,
        /// The most specific thing known to be wrong since the latest handshake.
        pub problem: Option<Problem>,
    }
});

/// Why a peer does not connect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The interface has no private key of the peer's kind.
    #[error("this interface has no private key of the peer's kind")]
    NoPrivateKey,
    /// The preshared key's file or command has not yet given a key.
    #[error("no preshared key yet from its file or command")]
    PskAwaited,
    /// The peer's handshake carries another preshared key.
    #[error("psk differs: give both ends the same PresharedKey, or none")]
    PskDiffers,
    /// The peer's handshake is older than its last one.
    #[error("peer's clock went back: set its clock, or set CheckTimestamp = false for it here")]
    ClockWentBack,
    /// The endpoint's host name does not resolve, for this reason.
    #[error("name unresolved: {0}")]
    Unresolved(String),
    /// The endpoint is routed into the tunnel.
    #[error("the endpoint is routed into this tunnel: give it a route of its own, or set FwMark")]
    RoutingLoop,
    /// This many handshakes in a row went unanswered.
    #[error(
        "no answer to {0} attempts: check the endpoint, firewalls, and `pqwg show` at the other end"
    )]
    NoAnswer(u32),
    /// This host refuses to send to any of its addresses, for this reason.
    #[error("cannot send: {0}")]
    Unreachable(String),
    /// There is nowhere to send a handshake, and our own port is a random one.
    #[error("no endpoint: give it an Endpoint, or this interface a ListenPort for it to call")]
    NoEndpoint,
    /// The time in its `Expires` has come.
    #[error("expired: it is cut off until its Expires is moved or removed")]
    Expired,
    /// It is a member of our server's mesh, and `FollowTimeout` has passed.
    #[error("no word from the server within FollowTimeout: it is cut off until a profile comes")]
    Unvouched,
    /// The peer has said that our key has expired there.
    #[error("it says that our key has expired: ask its operator for a later Expires")]
    OurKeyExpired,
    /// The peer has said that it has removed us.
    #[error("it says that it has removed us: ask its operator to let us in again")]
    OurKeyRemoved,
}

impl PeerStatus {
    /// A peer with default settings, to which nothing has happened.
    pub fn new(fingerprint: Fingerprint, protocol: Protocol) -> Self {
        Self::blank(fingerprint, protocol)
    }

    /// What to call it in a message: its name, or else its fingerprint.
    pub fn label(&self) -> String {
        words::label(&self.name, self.fingerprint)
    }

    /// Keeps these settings, and takes all that has happened to the peer from `running`.
    #[doc(hidden)]
    pub fn take_state_from(&mut self, running: &Self) {
        let settings = std::mem::replace(self, running.clone());
        self.copy_settings_from(&settings);
        self.psk_source = settings.psk_source;
        self.allowed_ips = settings.allowed_ips;
        self.configured_endpoint = settings.configured_endpoint;
    }
}

impl Status {
    /// Why nothing goes through the exit that was chosen.
    pub fn exit_problem(&self) -> Option<String> {
        let exit = self.exit.as_ref()?;
        let is_it = |peer: &&PeerStatus| peer.allowed_ips.iter().any(|it| it.prefix_len() == 0);
        let cause = match (&self.exit_fault, self.peers.iter().find(is_it)) {
            (Some(fault), _) => fault.clone(),
            (None, Some(peer)) => peer.problem.as_ref()?.to_string(),
            (None, None) => "it is no longer a peer".into(),
        };
        Some(format!("traffic to the internet is stopped at the exit {exit}: {cause}"))
    }

    /// The groups and their members.
    #[doc(hidden)]
    pub fn policy(&self) -> pqwg_proto::Policy {
        let peers = self.peers.iter().map(|it| (&*it.may_reach, &*it.groups, &it.allowed_ips));
        pqwg_proto::Policy::new(&self.groups).with_members(peers)
    }

    /// For people: makes each peer's `may_reach` all that it may reach, with its groups' rules.
    #[doc(hidden)]
    pub fn add_rules_of_groups(&mut self) {
        let policy = pqwg_proto::Policy::new(&self.groups);
        for peer in self.peers.iter_mut().filter(|peer| policy.limits(&peer.groups)) {
            let all = policy.may_reach(&peer.may_reach, &peer.groups);
            peer.may_reach = all.map(|rules| rules.entries()).unwrap_or_default();
        }
    }

    /// The request that gives an interface these settings and peers, and no others.
    pub(crate) fn to_request(&self) -> Request {
        let peers = self.peers.iter().map(PeerChange::keeping);
        let peers = peers.map(|change| PeerChange { update_only: false, ..change }).collect();
        let mut request = Request { mode: Mode::Sync, peers, ..Request::default() };
        Key::ALL.iter().for_each(|&(key, ..)| request.copy_setting(key, self));
        request
    }
}

impl Default for Status {
    fn default() -> Self {
        Self::blank()
    }
}
