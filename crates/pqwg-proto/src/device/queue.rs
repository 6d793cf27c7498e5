//! Handshake work that waits for a thread.
//!
//! A task holds no key of a peer's: its job gets those that are in force when it leaves the queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::responder::Origin;
use crate::DropReason;
use crate::handshake::Claim;
use crate::keys::Identity;
use crate::paths::Way;
use crate::peer::PeerId;
use crate::time::Moment;
use crate::wire::Header;

/// Of each queue that strangers can fill.
const CAPACITY: usize = 1024;

pub(super) enum Task {
    Initiate(PeerId),
    Identify(Origin, Vec<u8>),
    Answer(Origin, Arc<Identity>, Box<Claim>),
    Finish { peer: PeerId, header: Header, from: Way, body: Vec<u8> },
}

/// Handshakes under way go first, then our own initiations. What strangers can send without end
/// comes last: hellos, and responses to a hello that has had one. Those two take turns.
#[derive(Default)]
pub(super) struct TaskQueue {
    under_way: VecDeque<Task>,
    initiations: VecDeque<Task>,
    hellos: VecDeque<(Moment, Task)>,
    further_responses: VecDeque<Task>,
    is_turn_of_hellos: bool,
}

impl TaskQueue {
    pub(super) fn push_under_way(&mut self, task: Task) {
        self.under_way.push_back(task);
    }

    pub(super) fn push_initiation(&mut self, peer: PeerId) {
        self.initiations.push_back(Task::Initiate(peer));
    }

    pub(super) fn push_hello(&mut self, now: Moment, task: Task) -> Result<(), DropReason> {
        push_bounded(&mut self.hellos, (now, task))
    }

    pub(super) fn push_further_response(&mut self, task: Task) -> Result<(), DropReason> {
        push_bounded(&mut self.further_responses, task)
    }

    pub(super) fn pop(&mut self) -> Option<Task> {
        self.under_way.pop_front().or_else(|| self.initiations.pop_front()).or_else(|| {
            let takes_hello = self.further_responses.is_empty()
                || (self.is_turn_of_hellos && !self.hellos.is_empty());
            self.is_turn_of_hellos = !takes_hello;
            if takes_hello {
                self.hellos.pop_front().map(|(_, task)| task)
            } else {
                self.further_responses.pop_front()
            }
        })
    }

    /// How long the oldest hello has waited.
    pub(super) fn delay(&self, now: Moment) -> Duration {
        self.hellos.front().map_or(Duration::ZERO, |&(queued, _)| now.saturating_sub(queued))
    }

    pub(super) fn len(&self) -> usize {
        let from_strangers = self.hellos.len() + self.further_responses.len();
        self.under_way.len() + self.initiations.len() + from_strangers
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, task: T) -> Result<(), DropReason> {
    (queue.len() < CAPACITY).then(|| queue.push_back(task)).ok_or(DropReason::Overloaded)
}
