//! UDP ports, and the datagrams that wait at them.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::task::{Poll, Waker};

const MAX_PORTS: usize = 4096;

/// Bytes that may wait at one port, and at all. Each datagram counts for `OVERHEAD` more than its length.
const MAX_AT_PORT: usize = 512 << 10;
const MAX_IN_ALL: usize = 4 << 20;
const OVERHEAD: usize = 128;

/// A datagram from this address, or else word that it has rejected one of ours.
pub(crate) type Arrival = (SocketAddr, Option<Vec<u8>>);

#[derive(Default)]
pub(crate) struct Ports {
    ports: BTreeMap<u16, Port>,
    waiting: usize,
}

#[derive(Default)]
struct Port {
    datagrams: VecDeque<Arrival>,
    waiting: usize,
    reader: Option<Waker>,
}

impl Ports {
    pub(super) fn open(&mut self, number: u16) -> bool {
        let is_free = self.ports.len() < MAX_PORTS && !self.ports.contains_key(&number);
        is_free && self.ports.insert(number, Port::default()).is_none()
    }

    pub(crate) fn close(&mut self, number: u16) {
        self.waiting -= self.ports.remove(&number).map_or(0, |port| port.waiting);
    }

    pub(super) fn deliver(&mut self, number: u16, from: SocketAddr, payload: Option<&[u8]>) {
        let cost = payload.map_or(0, <[u8]>::len) + OVERHEAD;
        if let Some(port) = self.ports.get_mut(&number)
            && port.waiting + cost <= MAX_AT_PORT
            && self.waiting + cost <= MAX_IN_ALL
        {
            (port.waiting, self.waiting) = (port.waiting + cost, self.waiting + cost);
            port.datagrams.push_back((from, payload.map(Vec::from)));
            port.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    pub(crate) fn poll_receive(&mut self, number: u16, waker: &Waker) -> Poll<Arrival> {
        let Some(port) = self.ports.get_mut(&number) else { return Poll::Pending };
        let Some((from, payload)) = port.datagrams.pop_front() else {
            port.datagrams.shrink_to(16);
            port.reader = Some(waker.clone());
            return Poll::Pending;
        };
        let cost = payload.as_ref().map_or(0, Vec::len) + OVERHEAD;
        (port.waiting, self.waiting) = (port.waiting - cost, self.waiting - cost);
        Poll::Ready((from, payload))
    }
}
