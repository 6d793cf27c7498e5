//! Moves a client to another random port when its server stays silent, since a NAT or a firewall
//! may drop all that comes from the old one for as long as we keep sending from it.

use std::sync::Arc;
use std::time::Duration;

use pqwg_config::Request;
use pqwg_proto::{Fingerprint, PeerInfo};

use super::Control;
use crate::data::Sockets;
use crate::{Error, sys};

/// Unanswered hellos from each port.
const TRIES: u32 = 3;

/// However many peers are silent, a port has this long to prove itself.
const PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct PortMove {
    /// Whether we began the tunnel's first handshake. If not, some config has our port in it.
    we_called_first: Option<bool>,
    not_before: Duration,
    is_wanted: bool,
}

impl PortMove {
    pub(super) fn note_handshake(&mut self, info: &PeerInfo) {
        self.we_called_first.get_or_insert(info.we_called);
    }

    /// Whether this is the request that [`Privileged::ask_for_request`](crate::parts::Privileged::ask_for_request) brings.
    pub(super) fn awaits(&self, request: &Request) -> bool {
        self.is_wanted && *request == Request::default()
    }
}

impl Control {
    pub(super) fn consider_new_port(&mut self, silent: Fingerprint, unanswered: u32) {
        let now = sys::now();
        let (Some(peer), Some(info)) = (self.peers.get(&silent), self.device.peer(now, silent))
        else {
            return;
        };
        let has_answered = info.handshakes > 0;
        // A peer that was told our port by hand would lose us, unless we go on calling it.
        let learns_our_port = has_answered || peer.configured.persistent_keepalive > 0;
        let is_due = unanswered.is_multiple_of(TRIES) && now.monotonic >= self.port_move.not_before;
        if !(is_due && self.port_is_free_to_move() && self.is_server(silent) && learns_our_port) {
            return;
        }
        self.port_move.not_before = now.monotonic + PAUSE;

        // Another server follows us within a round trip, which is worth it once for each outage.
        // A direct path to a member would be lost, while the hub that could mend it may be down.
        let is_new_outage = has_answered && unanswered == TRIES;
        let works = |id| {
            (self.device.peer(now, id))
                .is_some_and(|info| info.session_age.is_some() && info.unanswered == 0)
        };
        let can_follow = self.peers.iter().all(|(&id, peer)| {
            let peer = &peer.configured;
            let must_call_us =
                peer.endpoint.is_none() && peer.fallback.is_empty() && peer.via.is_none();
            !must_call_us && (!works(id) || (is_new_outage && self.is_server(id)))
        });
        if can_follow {
            self.port_move.is_wanted = true;
            if !self.privileged.ask_for_request() {
                let _ = self.move_port();
            }
        }
    }

    pub(super) fn move_port(&mut self) -> Result<(), Error> {
        self.port_move.is_wanted = false;
        if !self.port_is_free_to_move() {
            return Ok(());
        }
        self.bind_random_port().inspect_err(|error| log::debug!("the port stays: {error}"))?;
        // A host that is offline moves again and again, which is no news.
        self.logged_port = Some(self.sockets.port());
        log::debug!("moved to UDP port {}", self.sockets.port());
        self.own_addresses.iter().for_each(|addresses| addresses.resolve_again());
        let now = sys::now();
        self.peers.keys().for_each(|&id| self.device.show_new_address(now, id));
        Ok(())
    }

    pub(super) fn bind(&self, port: u16) -> Result<Sockets, Error> {
        (self.privileged.bind_udp(port, self.sockets.len(), self.offload))
            .and_then(Sockets::new)
            .map_err(|cause| Error::Port { port, cause })
    }

    pub(super) fn use_sockets(&mut self, sockets: Sockets) -> Result<(), Error> {
        let sockets = Arc::new(sockets);
        self.workers.replace_sockets(Some(sockets.clone())).map_err(Error::System)?;
        self.device.data_plane().set_local_port(sockets.port());
        self.sockets = sockets;
        Ok(())
    }

    fn bind_random_port(&mut self) -> Result<(), Error> {
        let (sockets, mark) = (self.bind(0)?, self.state.interface.mark());
        if mark != 0 {
            self.privileged.mark(sockets.all(), mark).map_err(Error::Mark)?;
        }
        self.use_sockets(sockets)
    }

    fn port_is_free_to_move(&self) -> bool {
        self.owns_socket
            && self.state.interface.listen_port == 0
            && self.port_move.we_called_first != Some(false)
    }

    fn is_server(&self, id: Fingerprint) -> bool {
        let peer = self.peers.get(&id).map(|peer| &peer.configured);
        peer.is_some_and(|peer| peer.endpoint.is_some() && peer.via.is_none())
    }
}
