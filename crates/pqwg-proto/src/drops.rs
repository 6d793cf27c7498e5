//! Why packets are dropped, and how many.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! reasons {
    ($($variant:ident $name:literal $text:literal,)*) => {
        /// Why a datagram or packet was dropped.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
        #[non_exhaustive]
        pub enum DropReason {
            $(#[doc = $text] #[error($text)] $variant,)*
        }

        impl DropReason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// A stable name for scripts and metrics.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

reasons! {
    Malformed "malformed" "datagram of unknown type or wrong length",
    UnusedSuite "unused_suite" "handshake in a suite that no peer here uses",
    ClassicRefused "classic_refused" "classical handshake, which this interface has no key for",
    WrongKey "wrong_key" "handshake meant for another public key",
    CookieNeeded "cookie_needed" "handshake without a cookie while under load",
    RateLimited "rate_limited" "handshake beyond its source's rate while under load",
    Overloaded "overloaded" "handshake queue full",
    UnknownIndex "unknown_index" "datagram for no live session or handshake",
    BadHandshake "bad_handshake" "handshake that failed to authenticate",
    UnknownPeer "unknown_peer" "handshake from an unknown fingerprint",
    PskMismatch "psk_mismatch" "handshake with another preshared key",
    PskAwaited "psk_awaited" "handshake before the preshared key was available",
    OldTimestamp "old_timestamp" "handshake with an old timestamp",
    Superseded "superseded" "handshake overtaken by a newer one or a changed key",
    NotInvited "not_invited" "request to join under an unknown, expired or withdrawn invitation",
    BadTag "bad_tag" "data that failed to authenticate",
    Replay "replay" "data that was replayed or too late",
    Expired "expired" "data under an expired session",
    BadPacket "bad_packet" "packet that is not well-formed IP",
    WrongSource "wrong_source" "packet from outside its peer's allowed IPs",
    NoRoute "no_route" "packet to an address in no peer's allowed IPs",
    Multicast "multicast" "multicast packet that no peer takes, which is normal",
    RoutingLoop "routing_loop" "packet of the tunnel itself, routed back into it",
    ProbeInTunnel "probe_in_tunnel" "probe for a direct path that was routed into the tunnel, which is normal",
    QueueFull "queue_full" "packet pushed out while waiting for a session",
    NoSession "no_session" "packet whose handshake never completed",
    SendFailed "send_failed" "datagram that the network refused",
    DeliveryFailed "delivery_failed" "packet that the interface refused",
    Denied "denied" "packet that its peer's MayReach does not allow",
    PeerExpired "peer_expired" "handshake or packet of a peer that has expired",
    BadNote "bad_note" "note of unknown kind, too short, or out of place",
    TooManyNotes "too_many_notes" "note that came faster than it could be answered",
    BadPart "bad_part" "packet whose parts did not fit together",
    PartMissing "part_missing" "packet of which a part never came",
    Congestion "congestion" "packet that was marked for congestion and cannot carry the mark",
    RelayDown "relay_down" "datagram to relay, with no session for its next hop",
    RelayRefused "relay_refused" "datagram to relay between peers that the hub has not both marked Relay",
    RelayBusy "relay_busy" "datagram to relay, beyond its pair's share of the hub",
    RelayUnexpected "relay_unexpected" "relayed datagram from a sender that is unknown, or has no Via to that hub",
    WebSocketFull "websocket_full" "datagram that its WebSocket had no room for",
    QueueDelay "queue_delay" "packet dropped to slow a flow whose queue stands, which is normal under load",
    QueueOverflow "queue_overflow" "packet of the longest flow of the peer with most queued, when memory ran out",
    Shed "shed" "datagram of a heavy sender, dropped unopened because more came than could be opened",
}

pub(crate) struct DropCounters([AtomicU64; DropReason::ALL.len()]);

impl DropCounters {
    pub(crate) fn add(&self, reason: DropReason, count: usize) {
        if count > 0 {
            self.0[reason as usize].fetch_add(count as u64, Relaxed);
        }
    }

    pub(crate) fn get(&self, reason: DropReason) -> u64 {
        self.0[reason as usize].load(Relaxed)
    }
}

impl Default for DropCounters {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}
