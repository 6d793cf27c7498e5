//! Turns an answered handshake into a session, once the initiator has shown that it has the keys.
//!
//! This runs on the thread that received the datagram, so that the data right behind it finds its session.

use std::sync::Arc;

use crate::data::Shared;
use crate::inbox::Mail;
use crate::indices::Slot;
use crate::paths::Way;
use crate::pending::Pending;
use crate::session::{Session, SessionKeys};
use crate::wire::{Layout, Message, Piece};
use crate::{DropReason, Now, crypto};

impl Shared {
    pub(super) fn take_init_conf(
        &self,
        now: Now,
        from: Way,
        piece: &Piece,
    ) -> Result<(), DropReason> {
        let Slot::Pending(entry) = self.slot(piece.header.receiver, from)? else {
            return Err(DropReason::UnknownIndex);
        };
        let valid = piece.header.layout.protocol == entry.peer.key.protocol()
            && piece.header.sender == entry.remote_index
            && entry.completion.conf.as_ref().is_some_and(|conf| crypto::equal(conf, piece.body()));
        if !valid {
            return Err(DropReason::BadHandshake);
        }
        self.confirm(now, Some(from), &entry, entry.session_keys()?)?;
        entry.peer.received.add(piece.header.layout.wire_len());
        Ok(())
    }

    /// Rule 4: a valid InitConf, or a transport packet that opened under `keys`, installs the
    /// session, once. Returns whether it became the current one.
    pub(crate) fn confirm(
        &self,
        now: Now,
        from: Option<Way>,
        entry: &Pending,
        keys: Arc<SessionKeys>,
    ) -> Result<bool, DropReason> {
        let Pending { peer, local_index, .. } = entry;
        let mut session = Session::new(keys.clone(), entry.born);
        // The initiator confirms the session that it has just begun to send on.
        session.last_received = Some(now.monotonic);

        // This lock is held to the end, so that of two confirmations only one finds the entry.
        let mut indices = self.indices.write();
        if !indices.is_pending(*local_index, entry.id) {
            return Err(DropReason::UnknownIndex);
        }
        let mut connection = peer.connection.lock();
        if now.monotonic >= entry.expires().min(entry.born + connection.period().expiry()) {
            return Err(DropReason::Expired);
        }
        connection.set_ids(entry.own, entry.theirs);
        let installed = connection.establish(now, session, from);
        let protocol = peer.key.protocol();
        if protocol.is_post_quantum() {
            connection.timestamps.spend(entry.timestamp, now.unix);
        }
        let wake = connection.needs_wakeup();
        drop(connection);
        indices.set(*local_index, Slot::Session(peer.clone(), keys));
        indices.void_pending(peer.id, entry.id);
        installed.evicted.inspect(|&index| indices.free(index));
        drop(indices);

        peer.received.add(Layout { protocol, message: Message::Hello }.wire_len());
        peer.sent.add(Layout { protocol, message: Message::Response }.wire_len());
        if wake {
            self.post(Mail::Peer(peer.id));
        }
        Ok(installed.is_current)
    }
}

impl Pending {
    /// The keys under which a transport packet must open to confirm this entry.
    pub(crate) fn session_keys(&self) -> Result<Arc<SessionKeys>, DropReason> {
        let keys = SessionKeys::new(
            self.id,
            self.local_index,
            self.remote_index,
            false,
            &self.completion.keys,
        );
        keys.map(Arc::new).map_err(|_| DropReason::BadHandshake)
    }
}
