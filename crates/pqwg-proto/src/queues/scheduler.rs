//! Which peer's packets go next, and whose are dropped when memory runs out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Direction;
use super::flow::{Cargo, FlowId};
use super::lane::Lane;
use super::pace::Pace;
use super::turns::Turns;
use crate::drops::DropCounters;
use crate::peer::{PeerId, SharedPeer};
use crate::time::Moment;

/// The memory of all peers together.
const MAX_BYTES: usize = 3 << 20;

/// What one segmented send holds.
const LONGEST_TURN: usize = 60 << 10;

/// Bytes released before the caller's other work gets a look. More than it takes in meanwhile.
const LONGEST_RELEASE: usize = 512 << 10;

/// How soon a path that had no room is asked again.
const RETRY: Duration = Duration::from_millis(1);

/// What a packet gains on its way: our header and tag, and UDP, IPv6 and Ethernet headers.
const WIRE_OVERHEAD: usize = 32 + 8 + 40 + 14;

/// What lies behind a queue.
pub(crate) trait Exit {
    fn room(&mut self, peer: &SharedPeer) -> Room;
    fn pass(&mut self, peer: &Arc<SharedPeer>, cargo: Cargo);
    /// When this returns, nothing that comes later can overtake what has passed.
    fn flush(&mut self);
}

pub(crate) enum Room {
    /// At least one byte.
    Bytes(usize),
    /// None on a path that is this peer's alone.
    NoneForPeer,
    /// None on the path that peers share.
    NoneForAll,
}

pub(super) struct Scheduler {
    direction: Direction,
    lanes: Turns<Lane>,
    /// Peers that are out of line until their rate allows more.
    resting: BTreeSet<(Moment, PeerId)>,
    /// Peers that are out of line until their own path has room.
    stalled: Vec<PeerId>,
    /// Peers whose last packet has gone.
    pub(super) finished: Vec<Arc<SharedPeer>>,
}

pub(super) fn on_the_wire(bytes: usize, packets: usize) -> usize {
    bytes + packets * WIRE_OVERHEAD
}

impl Scheduler {
    pub(super) fn new(direction: Direction) -> Self {
        let (resting, stalled, finished) = Default::default();
        Self { direction, lanes: Turns::new(), resting, stalled, finished }
    }

    /// Returns whether the peer is new in line.
    pub(super) fn push(
        &mut self,
        now: Moment,
        peer: &Arc<SharedPeer>,
        flow: FlowId,
        cargo: impl IntoIterator<Item = Cargo>,
        drops: &DropCounters,
    ) -> bool {
        let is_new = self.lanes.join(peer.id, || Lane::new(now, peer.clone()));
        self.lanes.edit(peer.id, |lane| lane.push(now, flow, cargo));
        while self.lanes.size() > MAX_BYTES
            && let Some((id, lane)) = self.lanes.largest()
        {
            if lane.is_empty() {
                // Under the lock, all that it passed on has gone.
                self.direction.share(&lane.peer).is_waiting.store(false, SeqCst);
                self.forget(id);
            } else {
                self.lanes.edit(id, |lane| lane.shorten(drops));
            }
        }
        is_new
    }

    /// Gives turns while there is room. If peers are left in line, returns when to go on.
    pub(super) fn release(
        &mut self,
        now: Moment,
        common_pace: &Pace,
        exit: &mut impl Exit,
        drops: &DropCounters,
    ) -> Option<Moment> {
        self.stalled.drain(..).for_each(|id| self.lanes.step_in(id));
        while let Some(&(_, id)) = self.resting.first().filter(|(until, _)| *until <= now) {
            self.resting.pop_first();
            self.lanes.step_in(id);
        }
        let mut released = 0;
        loop {
            let (id, lane) = self.lanes.first()?;
            if lane.is_empty() {
                self.finished.extend(self.lanes.remove(id).map(|lane| lane.peer));
                continue;
            }
            if released >= LONGEST_RELEASE {
                return Some(now);
            }
            let peer = lane.peer.clone();
            let own_pace = &self.direction.share(&peer).pace;
            let allowance = match (own_pace.allowance(now), common_pace.allowance(now)) {
                (Ok(own), Ok(common)) => own.min(common),
                (Ok(_), Err(until)) => return Some(until),
                (Err(until), _) => {
                    self.resting.insert((until, id));
                    self.lanes.step_out();
                    continue;
                }
            };
            let budget = match exit.room(&peer) {
                Room::Bytes(room) => room.min(allowance).min(LONGEST_TURN),
                Room::NoneForAll => return Some(now + RETRY),
                Room::NoneForPeer => {
                    self.stalled.push(id);
                    self.lanes.step_out();
                    continue;
                }
            };
            let serve =
                |lane: &mut Lane| lane.serve(now, budget, drops, |to, it| exit.pass(to, it));
            let (bytes, packets) = self.lanes.edit(id, serve)?;
            own_pace.charge(now, bytes);
            common_pace.charge(now, on_the_wire(bytes, packets));
            self.lanes.end_turn(on_the_wire(bytes, packets));
            released += on_the_wire(bytes, packets);
        }
    }

    /// When the first peer that is out of line may be back.
    pub(super) fn next_return(&self, now: Moment) -> Option<Moment> {
        let rested = self.resting.first().map(|&(until, _)| until);
        rested.into_iter().chain(self.stalled.first().map(|_| now + RETRY)).min()
    }

    /// Its place among the resting and the stalled goes by itself.
    pub(super) fn forget(&mut self, peer: PeerId) {
        self.lanes.remove(peer);
    }

    pub(super) fn bytes(&self) -> usize {
        self.lanes.size()
    }
}
