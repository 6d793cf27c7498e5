//! From a WebSocket to the packet device.

use std::net::SocketAddr;
use std::sync::Arc;

use pqwg_proto::{Arrival, DataPlane, Received, WebSocketId};

use super::Shared;
use super::delivery::{Delivery, deliver_errors};
use super::outbox::Outbox;
use crate::sys;
use crate::websocket::Mailboxes;

pub(crate) struct Inlet {
    shared: Arc<Shared>,
    buffer: Vec<u8>,
    opened: Vec<Received>,
    delivery: Delivery,
    outbox: Outbox,
}

impl Inlet {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let (delivery, outbox) = (Delivery::new(&shared), Outbox::new(&shared));
        Self { delivery, outbox, shared, buffer: Vec::new(), opened: Vec::new() }
    }

    pub(crate) fn data_plane(&self) -> &DataPlane {
        &self.shared.data
    }

    pub(crate) fn mailboxes(&self) -> &Arc<Mailboxes> {
        &self.shared.mailboxes
    }

    /// Opens and delivers a batch of bounded size. Returns the lane of a peer that proved to be its sender.
    pub(crate) fn receive(
        &mut self,
        id: WebSocketId,
        remote: SocketAddr,
        datagrams: impl Iterator<Item: AsRef<[u8]>>,
    ) -> Option<usize> {
        // Like the workers, it stands still while the brake is held.
        let _running = self.shared.sockets.read();
        let (now, mut lane) = (sys::now(), None);
        self.buffer.clear();
        for datagram in datagrams {
            let start = self.buffer.len();
            self.buffer.extend_from_slice(datagram.as_ref());
            let slot = &mut self.buffer[start..];
            let arrival = Arrival::over_websocket(id, remote, slot.len());
            lane = self.shared.data.open(now, arrival, slot, &mut self.opened).or(lane);
            self.delivery.add(&mut self.opened, start);
        }
        self.delivery.finish(&self.shared, &self.buffer);
        lane
    }

    /// Sends what is due in the queue: what came to be relayed, or waited for a WebSocket to have room.
    pub(crate) fn send_queued(&mut self) {
        let shared = &*self.shared;
        if let Some(sockets) = shared.sockets.read().as_deref() {
            deliver_errors(shared, 0, &self.outbox.finish(shared, sockets.metered(0)));
            shared.alarm.bring_forward(shared.data.deadline());
        }
    }
}
