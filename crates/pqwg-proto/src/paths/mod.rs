//! Which way a peer's datagrams take: by UDP, a WebSocket or a relay (rules P1 to P7).
//!
//! [`Paths`] is the state machine, and knows nothing of keys, locks or other peers.
//! `peer/paths.rs` feeds it, and `device/paths.rs` sends what it asks for.
//!
//! | Event | What follows |
//! |---|---|
//! | A packet comes on another path | It is taken if it is no worse, or the current one has gone quiet |
//! | Data flows on a poor path | Better ones are probed now and then, and the first to echo is taken |
//! | The peer falls silent | All paths are probed, and the first to echo is taken |
//! | The peer repeats a Probe, or no large datagram passes | Ours may be lost: the current path is probed, and then all |

mod backoff;
mod choice;
mod direct;
mod path;
mod search;
mod spread;
#[cfg(test)]
mod tests;
mod way;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub use path::{Path, Transmit, WebSocketId};
pub use way::{Detour, PathKind};

pub(crate) use direct::{MAX_ADDRESSES, SMALL_PROBE_LEN, may_be_probed};
pub(crate) use spread::Spread;
pub(crate) use way::{Carrier, PathProbe, Way};

use self::backoff::Backoff;
use self::direct::Direct;
use self::search::Search;
use crate::time::Moment;

/// The choice of path for one peer.
#[derive(Default)]
pub(crate) struct Paths {
    current: Option<Way>,
    /// Since when the current path is of its kind.
    since: Moment,
    /// When anything but a Probe last came on it.
    heard_at: Option<Moment>,
    health: Health,
    /// Whether a better path is known, or can be asked for.
    may_improve: bool,

    /// What the config names, in its order, and last the relay.
    known: Vec<Way>,
    /// The latest worse path that the peer has used. A server knows no other way to its client.
    spare: Option<Box<Way>>,
    /// An address that answered a small Probe.
    found: Option<Box<Way>>,
    /// An address that we have just left because it loses our datagrams, and until when that counts.
    shunned: Option<Box<(SocketAddr, Moment)>>,
    /// Our source address before the routes changed, and until when packets to it count as late.
    former_source: Option<Box<(IpAddr, Option<Moment>)>>,

    search: Option<Search>,
    backoff: Backoff,
    /// Only a peer with a relay has this.
    direct: Option<Box<Direct>>,
    probed_at: Option<Moment>,
    next_check_at: Moment,
    next_reminder_at: Moment,
    due: Vec<Step>,
}

/// What the machine must know of the rest of the connection.
#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub(crate) rtt: Duration,
    /// When the peer's hub last answered a Probe.
    pub(crate) hub_echoed_at: Option<Moment>,
}

/// What the machine asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Probe(PathProbe),
    /// Send a keepalive, so that the peer moves too.
    Keepalive(Way),
    /// Probe the hub, whose Echo has our address as others see it.
    AskHub,
    /// Send an Addresses note.
    Announce {
        wants_answer: bool,
    },
    /// Tell the caller that another path works now.
    Moved,
    /// Tell the caller that fresh addresses would help.
    Searching,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Health {
    #[default]
    Fine,
    /// Nothing comes from the peer. Any packet on the current path ends this.
    Silent,
    /// The peer's packets come, but ours do not reach it. Only an Echo ends this.
    Unheard,
}
