//! The control plane: configuration, handshake state and timers, owned by one task.

mod admission;
mod confirmation;
mod expiry;
mod gate;
mod history;
mod initiator;
mod jobs;
mod joins;
mod jumps;
mod kept;
mod notes;
mod own_keys;
mod pairings;
mod paths;
mod peers;
mod profiles;
mod queue;
mod responder;
mod retries;
mod succession;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::task::Waker;
use std::time::Duration;

pub use history::PeerHistory;
pub use jobs::{Job, Outcome};
pub use peers::{PeerInfo, PeerSettings, Psk};

use self::gate::Gate;
use self::jumps::Jump;
use self::kept::KeptResponses;
use self::own_keys::OwnKeys;
use self::peers::PeerState;
use self::profiles::Desk;
use self::queue::TaskQueue;
use crate::cookie::CookieIssuer;
use crate::data::Shared;
use crate::entropy::Entropy;
use crate::inbox::{Mail, QUEUE_CAPACITY};
use crate::joining::Lobby;
use crate::notes::Features;
use crate::peer::PeerId;
use crate::rate_limit::RateLimiter;
use crate::reassembly::Reassembly;
use crate::time::{Moment, Timestamp};
use crate::wire::Index;
use crate::{DataPlane, DropReason, Fingerprint, Now, Transmit, Trouble};

/// One interface: its keys, its peers and their handshakes.
///
/// After any call on it, when its waker is called, and at [`Self::deadline`], call [`Self::poll`]
/// until that returns `None`, and [`Self::poll_job`] whenever there is a thread free for a job.
pub struct Device {
    data: DataPlane,
    entropy: Entropy,
    own: OwnKeys,
    /// What our Offers name. `None` turns notes off.
    features: Option<Features>,

    peers: BTreeMap<PeerId, Box<PeerState>>,
    peer_ids: BTreeMap<Fingerprint, PeerId>,
    /// The peers that have a previous key, by that key.
    previous_ids: BTreeMap<Fingerprint, PeerId>,
    /// The routes, by their peer.
    allowed_ips: BTreeSet<(PeerId, ipnet::IpNet)>,
    /// The source of peer and session ids.
    serial: u64,
    /// When each peer next has a timer due.
    timers: BTreeSet<(Moment, PeerId)>,
    /// The history of peers that may yet be added.
    absent: BTreeMap<Fingerprint, PeerHistory>,
    hellos_after: Timestamp,
    jump: Option<Jump>,

    desk: Desk,
    followed: Option<PeerId>,
    last_question: Option<u32>,
    /// That of the peer that we follow, or last followed.
    vouches_until: Option<Duration>,
    /// The same by the monotonic clock, which nobody can set back.
    vouching_ends_at: Option<Moment>,
    gate: Gate,

    loaded_until: Moment,
    cookies: CookieIssuer,
    rate_limiter: RateLimiter,
    hello_pieces: Reassembly,
    response_pieces: Reassembly,
    tasks: TaskQueue,
    kept_responses: KeptResponses,
    strangers: VecDeque<(Fingerprint, SocketAddr)>,
    own_addresses: Vec<SocketAddr>,
    lobby: Lobby,

    outputs: VecDeque<Output>,
}

/// What a [`Device`] asks of its caller, or tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// Send this datagram.
    Transmit(Transmit),
    /// A handshake with this peer completed.
    Established(Fingerprint),
    /// This peer had a live session, and has none now.
    Disconnected(Fingerprint),
    /// Something keeps this peer from connecting.
    Trouble(Fingerprint, Trouble),
    /// This peer was heard on another kind of path, or on another of its configured ones.
    PathChanged(Fingerprint),
    /// Better paths to this peer are being tried, so it is a good time to look its names up again.
    Searching(Fingerprint),
    /// This peer has expired, and is cut off.
    Expired(Fingerprint),
    /// Our server's word for this peer has run out, so it is cut off as if it had expired.
    Unvouched(Fingerprint),
    /// This peer had expired, and may connect again.
    Readmitted(Fingerprint),
    /// The wall clock has jumped, so every session is being renewed.
    ClockJumped,
    /// A new key for another program, which this peer publishes too. See [`PeerSettings::exports`].
    Exported(Fingerprint, crate::PresharedKey),
    /// Give this to the keeper, whose replies go to [`Device::post`].
    Letter(crate::Letter),
    /// This peer's [`PeerHistory::holds`] has changed.
    Holds(Fingerprint),
}

/// How full each table is that the network can fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Occupancy {
    /// Handshake datagrams that wait for [`Device::poll`].
    pub inbox: usize,
    /// Messages that lack a piece.
    pub partial_messages: usize,
    /// Work that waits for [`Device::poll_job`].
    pub tasks: usize,
    /// Answered handshakes that await confirmation.
    pub pending: usize,
    /// Indices in use, for initiations, pending entries and sessions.
    pub indices: usize,
    /// Sources whose rate is being limited.
    pub rate_limited_sources: usize,
    /// Bytes of packets that wait for a session.
    pub staged_bytes: usize,
    /// Bytes of packets that lack a Part.
    pub unjoined_bytes: usize,
    /// Bytes in the fair queues, with their overhead.
    pub queued_bytes: usize,
    /// Bytes set aside for the claims and welcomes of those who join.
    pub joining_bytes: usize,
    /// Bytes of answers that followers have yet to pull.
    pub answer_bytes: usize,
}

impl Device {
    /// An interface without keys or peers. `entropy` should return fresh bytes from the system's generator.
    pub fn new(entropy: impl FnMut() -> [u8; 32] + Send + 'static) -> Self {
        Self {
            data: DataPlane::new(),
            entropy: Entropy::new(Box::new(entropy)),
            own: OwnKeys::default(),
            features: Some(Self::default_features()),
            peers: BTreeMap::new(),
            peer_ids: BTreeMap::new(),
            previous_ids: BTreeMap::new(),
            allowed_ips: BTreeSet::new(),
            serial: 0,
            timers: BTreeSet::new(),
            absent: BTreeMap::new(),
            hellos_after: Timestamp::default(),
            jump: None,
            desk: Desk::default(),
            followed: None,
            last_question: None,
            vouches_until: None,
            vouching_ends_at: None,
            gate: Gate::default(),
            loaded_until: Moment::ZERO,
            cookies: CookieIssuer::default(),
            rate_limiter: RateLimiter::default(),
            hello_pieces: Reassembly::default(),
            response_pieces: Reassembly::default(),
            tasks: TaskQueue::default(),
            kept_responses: KeptResponses::default(),
            strangers: VecDeque::new(),
            own_addresses: Vec::new(),
            lobby: Lobby::default(),
            outputs: VecDeque::new(),
        }
    }

    /// The half that carries packets.
    pub fn data_plane(&self) -> &DataPlane {
        &self.data
    }

    /// Sets what the data plane calls when it has work for [`Self::poll`]. A caller that polls
    /// after each use of the data plane needs none.
    pub fn set_waker(&mut self, waker: Waker) {
        self.shared().inbox.lock().waker = Some(waker);
    }

    /// Runs timers and takes handshake datagrams until there is an output or nothing left to do.
    pub fn poll(&mut self, now: Now) -> Option<Output> {
        self.follow_clock(now);
        self.expire_tables(now.monotonic);
        let mut datagrams = 0;
        while self.outputs.is_empty() {
            if let Some(&(_, id)) = self.timers.first().filter(|(at, _)| *at <= now.monotonic) {
                self.run_timers(now, id);
                continue;
            }
            if self.gate.deadline().is_some_and(|at| at <= now.monotonic) {
                self.run_gate(now);
                continue;
            }
            // Other threads may refill the inbox as fast as it drains, and jobs need their turn.
            if datagrams > 2 * QUEUE_CAPACITY {
                let waker = self.shared().inbox.lock().waker.clone();
                waker.inspect(Waker::wake_by_ref);
                return None;
            }
            let mail = self.shared().inbox.lock().pop()?;
            match mail {
                Mail::Peer(id) => self.run_timers(now, id),
                Mail::Hello(from, datagram) | Mail::Reply(_, from, datagram) => {
                    datagrams += 1;
                    let admitted = self.admit(now, from, &datagram);
                    self.count(admitted);
                }
                Mail::Join(path, request) => {
                    datagrams += 1;
                    self.take_join_request(now, path, &request);
                }
            }
        }
        self.outputs.pop_front()
    }

    /// When, on the monotonic clock, [`Self::poll`] next has a timer to run. An idle interface has none.
    pub fn deadline(&self) -> Option<Duration> {
        let pending = self.shared().indices.read().pending_deadline();
        let peers = self.timers.first().map(|&(at, _)| at);
        [peers, self.hello_pieces.deadline(), self.response_pieces.deadline(), pending]
            .into_iter()
            .flatten()
            .chain(self.gate.deadline())
            .min()
    }

    /// The latest few unknown fingerprints that sent a hello, with their sources. Anyone can claim any.
    #[doc(hidden)]
    pub fn strangers(&self) -> impl Iterator<Item = (Fingerprint, SocketAddr)> {
        self.strangers.iter().copied()
    }

    /// How full the bounded tables are.
    #[doc(hidden)]
    pub fn occupancy(&self) -> Occupancy {
        let inbox = self.shared().inbox.lock().datagrams();
        let queued_bytes = self.shared().to_peers.bytes() + self.shared().from_peers.bytes();
        let indices = self.shared().indices.read();
        Occupancy {
            inbox,
            queued_bytes,
            joining_bytes: self.lobby.bytes(),
            answer_bytes: self.desk.held_bytes,
            partial_messages: self.hello_pieces.len() + self.response_pieces.len(),
            tasks: self.tasks.len(),
            pending: indices.pending_len(),
            indices: indices.len(),
            rate_limited_sources: self.rate_limiter.len(),
            staged_bytes: self.shared().staging.used(),
            unjoined_bytes: self.shared().wholes.lock().bytes(),
        }
    }

    fn shared(&self) -> &Shared {
        &self.data.0
    }

    fn count(&self, result: Result<(), DropReason>) {
        if let Err(reason) = result {
            self.data.count_drops(reason, 1);
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn unused_index(&mut self, now: Now) -> Index {
        loop {
            let index = self.entropy.number(now);
            if self.shared().indices.read().get(index).is_none() {
                return index;
            }
        }
    }

    fn expire_tables(&mut self, now: Moment) {
        self.hello_pieces.expire(now);
        self.response_pieces.expire(now);
        let pending_deadline = self.shared().indices.read().pending_deadline();
        if pending_deadline.is_some_and(|deadline| deadline <= now) {
            self.shared().indices.write().expire_pending(now);
        }
    }
}

impl Drop for Device {
    /// A data plane that outlives its device must not keep the keys alive.
    fn drop(&mut self) {
        while let Some((&fingerprint, _)) = self.peer_ids.first_key_value() {
            self.remove_peer(fingerprint);
        }
    }
}
