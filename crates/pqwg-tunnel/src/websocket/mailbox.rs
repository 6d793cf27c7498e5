//! Where any thread leaves datagrams for the task that runs a WebSocket.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use pqwg_proto::{DataPlane, DropReason, WebSocketId};
use tokio::sync::Notify;
use tungstenite::Bytes;

/// Bytes that may wait for the task to get a turn. It empties the mailbox each time.
const MAX_WHILE_OPEN: usize = 2 << 20;
/// Bytes that may wait for a connection.
const MAX_WHILE_CLOSED: usize = 32 << 10;

/// Every WebSocket that can be sent to.
#[derive(Default)]
pub(crate) struct Mailboxes {
    all: RwLock<HashMap<WebSocketId, Arc<Mailbox>>>,
    next_id: AtomicU64,
}

pub(super) struct Mailbox {
    pub(super) id: WebSocketId,
    pub(super) is_accepted: bool,
    state: Mutex<State>,
    pub(super) filled: Notify,
    pub(super) hung_up: Notify,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Bytes>,
    bytes: usize,
    /// The bytes that an open connection would take, less those posted since it said so.
    room: usize,
    is_open: bool,
    /// Whether it has opened, or heard from a peer, since the last sweep.
    is_fresh: bool,
}

impl Mailboxes {
    /// A WebSocket that is not open takes all, since only a datagram makes it dial.
    pub(crate) fn room(&self, id: WebSocketId) -> usize {
        let all = self.all.read();
        let state = all.get(&id).map(|mailbox| mailbox.state.lock());
        state.filter(|state| state.is_open).map_or(usize::MAX, |state| state.room)
    }

    /// Sends datagrams of `segment_len` bytes, and perhaps one shorter. Never waits.
    pub(crate) fn send(&self, data: &DataPlane, to: WebSocketId, bytes: &[u8], segment_len: usize) {
        let batch = Bytes::copy_from_slice(bytes);
        let letters = batch.chunks(segment_len.max(1)).map(|datagram| batch.slice_ref(datagram));
        self.post(data, to, letters);
    }

    /// Sends a datagram whatever the room, such as a handshake's.
    pub(crate) fn send_urgent(&self, data: &DataPlane, to: WebSocketId, datagram: Vec<u8>) {
        self.post(data, to, [datagram.into()].into_iter());
    }

    fn post(&self, data: &DataPlane, to: WebSocketId, letters: impl Iterator<Item = Bytes>) {
        let Some(mailbox) = self.all.read().get(&to).cloned() else {
            return data.count_drops(DropReason::SendFailed, letters.count());
        };
        let mut state = mailbox.state.lock();
        for letter in letters {
            state.bytes += letter.len();
            state.room = state.room.saturating_sub(letter.len());
            state.waiting.push_back(letter);
        }
        let (limit, reason) = if state.is_open {
            (MAX_WHILE_OPEN, DropReason::WebSocketFull)
        } else {
            (MAX_WHILE_CLOSED, DropReason::SendFailed)
        };
        while state.bytes > limit
            && state.waiting.len() > 1
            && let Some(oldest) = state.waiting.pop_front()
        {
            state.bytes -= oldest.len();
            data.count_drops(reason, 1);
        }
        drop(state);
        mailbox.filled.notify_one();
    }

    pub(super) fn add(&self, is_accepted: bool) -> Arc<Mailbox> {
        let id = WebSocketId(self.next_id.fetch_add(1, Relaxed));
        let (state, filled, hung_up) = Default::default();
        let mailbox = Arc::new(Mailbox { id, is_accepted, state, filled, hung_up });
        mailbox.set_open(is_accepted);
        self.all.write().insert(id, mailbox.clone());
        mailbox
    }

    pub(super) fn remove(&self, id: WebSocketId) {
        self.all.write().remove(&id);
    }

    pub(super) fn hang_up(&self, id: WebSocketId) {
        self.all.read().get(&id).inspect(|mailbox| mailbox.hung_up.notify_one());
    }

    /// Closes the open connections for which `is_meant` holds.
    pub(super) fn hang_up_all(&self, is_meant: impl Fn(&Mailbox) -> bool) {
        let all = self.all.read();
        let open = all.values().filter(|mailbox| mailbox.state.lock().is_open);
        open.filter(|mailbox| is_meant(mailbox)).for_each(|mailbox| mailbox.hung_up.notify_one());
    }

    /// Ends the attempts to connect that are under way.
    pub(super) fn cancel_dials(&self) {
        let all = self.all.read();
        let closed = all.values().filter(|mailbox| !mailbox.state.lock().is_open);
        closed.for_each(|mailbox| mailbox.hung_up.notify_waiters());
    }

    /// Closes the connections that are no peer's path, and on which none has spoken since the last sweep.
    pub(super) fn sweep(&self, in_use: &BTreeSet<WebSocketId>) {
        self.hang_up_all(|mailbox| {
            !std::mem::take(&mut mailbox.state.lock().is_fresh) && !in_use.contains(&mailbox.id)
        });
    }

    pub(super) fn is_any_open(&self) -> bool {
        self.all.read().values().any(|mailbox| mailbox.state.lock().is_open)
    }
}

impl Mailbox {
    pub(super) fn set_open(&self, is_open: bool) {
        let mut state = self.state.lock();
        (state.is_open, state.is_fresh) = (is_open, true);
    }

    pub(super) fn set_room(&self, bytes: usize) {
        let mut state = self.state.lock();
        state.room = bytes.saturating_sub(state.bytes);
    }

    pub(super) fn note_authentic(&self) {
        self.state.lock().is_fresh = true;
    }

    pub(super) fn take(&self) -> VecDeque<Bytes> {
        let mut state = self.state.lock();
        state.bytes = 0;
        std::mem::take(&mut state.waiting)
    }

    pub(super) async fn wait_until_filled(&self) {
        while self.state.lock().waiting.is_empty() {
            self.filled.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;

    #[test]
    fn a_sweep_closes_what_is_not_in_use_and_has_been_silent_since_the_last() {
        let mailboxes = Mailboxes::default();
        let all = [true, true, true, false].map(|is_accepted| mailboxes.add(is_accepted));
        let [used, spoken_on, _silent, _not_open] = &all;
        let sweep = || {
            mailboxes.sweep(&[used.id].into());
            all.each_ref().map(|mailbox| pin!(mailbox.hung_up.notified()).enable())
        };
        assert_eq!(sweep(), [false; 4]);
        spoken_on.note_authentic();
        assert_eq!(sweep(), [false, false, true, false]);
    }
}
