//! What the data plane hands to the control plane.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

use pqwg_shares::Shares;

use crate::joining::Request;
use crate::paths::Way;
use crate::peer::PeerId;
use crate::wire::Index;
use crate::{DropReason, Path};

/// Datagrams in each of the two queues.
pub(crate) const QUEUE_CAPACITY: usize = 2048;
const MAX_JOINS: usize = 512;

/// Hellos and replies wait apart and take turns, so that a flood of one kind does not starve the other.
#[derive(Default)]
pub(crate) struct Inbox {
    /// Holds each peer at most once; see `Connection::needs_wakeup`.
    peers: VecDeque<PeerId>,
    hellos: VecDeque<Mail>,
    /// By order of arrival.
    replies: BTreeMap<u64, (ReplyTo, Mail)>,
    reply_shares: Shares<ReplyTo>,
    /// These come last, so that no holder of an invitation can delay a handshake.
    joins: VecDeque<Mail>,
    arrivals: u64,
    is_turn_of_hellos: bool,
    pub(crate) waker: Option<Waker>,
}

pub(crate) enum Mail {
    Peer(PeerId),
    Hello(Way, Vec<u8>),
    Reply(ReplyTo, Way, Vec<u8>),
    Join(Path, Request),
}

/// The kind of a reply, and the live index that it names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReplyTo {
    Response(Index),
    Cookie(Index),
}

impl Inbox {
    /// Returns the waker to call, after unlocking, if the control plane may be asleep.
    /// An error means that a datagram was dropped: this one, or one that made room for it.
    pub(crate) fn push(&mut self, mail: Mail) -> Result<Option<Waker>, DropReason> {
        let was_empty = self.peers.is_empty() && self.datagrams() == 0;
        match mail {
            Mail::Peer(id) => self.peers.push_back(id),
            Mail::Hello(..) if self.hellos.len() < QUEUE_CAPACITY => self.hellos.push_back(mail),
            Mail::Join(..) if self.joins.len() < MAX_JOINS => self.joins.push_back(mail),
            Mail::Hello(..) | Mail::Join(..) => return Err(DropReason::Overloaded),
            Mail::Reply(to, ..) => {
                self.arrivals += 1;
                self.replies.insert(self.arrivals, (to, mail));
                self.reply_shares.insert(to, self.arrivals);
                if self.replies.len() > QUEUE_CAPACITY {
                    self.reply_shares.oldest_of_largest().and_then(|it| self.take_reply(it));
                    return Err(DropReason::Overloaded);
                }
            }
        }
        Ok(self.waker.as_ref().filter(|_| was_empty).cloned())
    }

    pub(crate) fn pop(&mut self) -> Option<Mail> {
        if let Some(id) = self.peers.pop_front() {
            return Some(Mail::Peer(id));
        }
        let reply = self.replies.keys().next().copied();
        let reply = reply.filter(|_| !self.is_turn_of_hellos || self.hellos.is_empty());
        self.is_turn_of_hellos = reply.is_some();
        match reply {
            Some(arrival) => self.take_reply(arrival),
            None => self.hellos.pop_front().or_else(|| self.joins.pop_front()),
        }
    }

    pub(crate) fn datagrams(&self) -> usize {
        self.replies.len() + self.hellos.len() + self.joins.len()
    }

    fn take_reply(&mut self, arrival: u64) -> Option<Mail> {
        let (to, mail) = self.replies.remove(&arrival)?;
        self.reply_shares.remove(to, arrival);
        Some(mail)
    }
}
