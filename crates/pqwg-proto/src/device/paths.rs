//! The calls that set a peer's paths, and the sending of what their choice asks for.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::{Device, Output};
use crate::data::Sealer;
use crate::notes::{Addresses, Features, Note, PathLimit};
use crate::paths::{MAX_ADDRESSES, PathKind, PathProbe, SMALL_PROBE_LEN, Step, Way, may_be_probed};
use crate::peer::{Connection, PeerId, Permit, SharedPeer};
use crate::time::Moment;
use crate::{Detour, Fingerprint, Now, Path, WebSocketId};

/// The most configured paths that are used, per peer.
const MAX_PATHS: usize = 40;

/// A dead peer's name may have a new address at each lookup, so that wakes it only this often.
const WAKE_INTERVAL: Duration = Duration::from_secs(3600);

impl Device {
    /// Sets every way to a peer that its config names, in the order in which to try them.
    ///
    /// A path that works stays in use, unless it was in the old list and is not in this one.
    pub fn set_paths(&mut self, now: Now, peer: Fingerprint, paths: &[Path]) {
        self.edit_known_paths(now, peer, |known| {
            known.retain(|path| path.kind() == PathKind::Relay);
            known.splice(..0, paths.iter().take(MAX_PATHS).map(|&spec| spec.into()));
        });
    }

    /// Names the peer that relays to `peer`. Both must be there, and be post-quantum.
    /// It lasts until either is removed.
    pub fn set_via(&mut self, now: Now, peer: Fingerprint, hub: Option<Fingerprint>) {
        let find = |fingerprint| {
            let peer = self.state(fingerprint).map(|state| state.peer.clone());
            peer.filter(|peer| peer.key.protocol().is_post_quantum())
        };
        let Some(shared) = find(peer) else { return };
        let hub = hub.filter(|&hub| hub != peer).and_then(find);
        if let Some(state) = hub.as_ref().and_then(|hub| self.peers.get_mut(&hub.id)) {
            state.was_hub = true;
        }
        let relay = hub.as_ref().map(|_| Way::relay(shared.id));
        self.shared().relays.write().set_hub(&shared, hub);
        self.edit_known_paths(now, peer, |known| {
            known.retain(|path| path.kind() != PathKind::Relay);
            known.extend(relay);
        });
    }

    /// Sets where this host's UDP port may be reached. Only peers with a relay are told.
    pub fn set_own_addresses(&mut self, addresses: &[SocketAddr]) {
        self.own_addresses = addresses.iter().copied().filter(|&it| may_be_probed(it)).collect();
    }

    /// Says that the routes to some addresses may have changed. For the peers that this concerns,
    /// the system chooses our source address again, and what has failed is tried again soon.
    pub fn network_changed(&mut self, is_rerouted: impl Fn(IpAddr) -> bool) {
        for state in self.peers.values() {
            self.shared().with_connection(&state.peer, |connection| {
                if connection.paths.network_changed(&is_rerouted) {
                    connection.stop_resting();
                }
            });
        }
    }

    /// After a move to another network, shows a connected peer our new address, and starts a
    /// handshake that is under way afresh. An idle peer is sent nothing.
    pub fn show_new_address(&mut self, now: Now, peer: Fingerprint) {
        let Some(state) = self.peer_ids.get(&peer).and_then(|id| self.peers.get_mut(id)) else {
            return;
        };
        state.redirect_retries(now.monotonic, &self.data.0);
        let (id, mut connection) = (state.peer.id, state.peer.connection.lock());
        if connection.live_session(now.monotonic).is_some() {
            connection.probe_now(now.monotonic);
        }
        drop(connection);
        self.run_timers(now, id);
    }

    /// Says that a connection has ended. It looks at every peer.
    pub fn websocket_closed(&mut self, now: Now, id: WebSocketId) {
        let path = Path::WebSocket(id).into();
        for peer in self.shared_peers() {
            let mut connection = peer.connection.lock();
            let was_in_use = connection.path().is_some_and(|current| current.is(path));
            if !connection.paths.is_known(path) {
                connection.change_paths(|paths| paths.forget(now.monotonic, path));
            } else if was_in_use && connection.live_session(now.monotonic).is_some() {
                // The peer cannot reach us until we dial again, and any datagram does that.
                connection.probe_now(now.monotonic);
            }
            drop(connection);
            if was_in_use {
                self.run_timers(now, peer.id);
            }
        }
    }

    /// The WebSockets on which sessions send now. It looks at every peer.
    #[doc(hidden)]
    pub fn websockets_in_use(&self) -> BTreeSet<WebSocketId> {
        let in_use = |connection: &Connection| {
            connection.sessions.current.as_ref().and(connection.path()?.websocket())
        };
        self.peers.values().filter_map(|state| in_use(&state.peer.connection.lock())).collect()
    }

    /// Takes a peer that is about to go out of all relaying.
    pub(super) fn forget_relaying(&self, peer: &Arc<SharedPeer>, was_hub: bool) {
        let mut relays = self.shared().relays.write();
        relays.set_hub(peer, None);
        relays.set_member(peer, false);
        let orphans = if was_hub { relays.reached_through(peer.id) } else { Vec::new() };
        let orphans: Vec<_> = orphans.into_iter().filter_map(|it| self.state(it)).collect();
        orphans.iter().for_each(|state| relays.set_hub(&state.peer, None));
        drop(relays);
        for state in orphans {
            state.peer.connection.lock().change_paths(|paths| {
                let known = paths.known().iter().filter(|path| path.kind() != PathKind::Relay);
                paths.set_known(Moment::ZERO, known.copied().collect());
            });
        }
    }

    /// Why a peer's relay cannot work, if it has one.
    pub(super) fn obstacle_at_hub(&self, now: Moment, peer: PeerId) -> Option<Detour> {
        self.shared()
            .hub_of(peer)?
            .connection
            .lock()
            .obstacle_to_relaying(now, Some(Features::RELAY))
    }

    /// Does what the peer's choice of path asks for.
    pub(super) fn take_path_steps(&mut self, now: Now, peer: &SharedPeer) {
        if peer.connection.lock().paths.deadline().is_none_or(|at| at > now.monotonic) {
            return;
        }
        let hub = self.shared().hub_of(peer.id);
        let seen =
            hub.as_ref().and_then(|hub| hub.connection.lock().notes.seen.as_deref().copied());
        let steps = peer.connection.lock().due_path_steps(now.monotonic, seen.map(|it| it.at));
        for step in steps {
            match step {
                Step::Probe(probe) => self.send_path_probe(now, peer, probe),
                Step::Keepalive(path) => {
                    let permit = peer.connection.lock().permit_on(now.monotonic, path);
                    self.send_sealed(peer, permit, None);
                }
                Step::AskHub => {
                    if let Some(hub) = &hub {
                        self.shared().with_connection(hub, |it| it.notes.ask_how_we_are_seen());
                    }
                }
                Step::Announce { wants_answer } => {
                    let source = hub.as_ref().and_then(|hub| hub.connection.lock().path()?.local);
                    let addresses =
                        self.best_addresses(now, seen.and_then(|it| it.address), source);
                    self.send_addresses(now, peer, wants_answer, addresses);
                }
                Step::Moved => self.outputs.push_back(Output::PathChanged(peer.key.fingerprint())),
                Step::Searching => {
                    self.outputs.push_back(Output::Searching(peer.key.fingerprint()));
                }
            }
        }
    }

    fn send_path_probe(&mut self, now: Now, peer: &SharedPeer, probe: PathProbe) {
        if probe.is_small && !self.may_probe(probe.path.remote) {
            return;
        }
        let id = u64::from_le_bytes(self.entropy.keyed(now));
        let len = match probe.path.kind() {
            _ if probe.is_small => SMALL_PROBE_LEN,
            PathKind::Udp => PathLimit::ASSUMED.room(),
            _ => 0,
        };
        let permit = peer.connection.lock().permit_probe(now.monotonic, id, probe);
        self.send_sealed(peer, permit, Some(Note::Probe { id, len }));
    }

    /// Rule P6: first the address that the hub sees, and the one that we reach it from, which is that of
    /// our LAN. A host with many links has more than a note holds, so the others take turns.
    fn best_addresses(
        &mut self,
        now: Now,
        seen_as: Option<SocketAddr>,
        source: Option<IpAddr>,
    ) -> Vec<SocketAddr> {
        let port = self.own_addresses.first().map(SocketAddr::port);
        let source = source.map(|it| it.to_canonical()).zip(port).map(SocketAddr::from);
        let mut others = self.own_addresses.clone();
        let turn = (self.entropy.number(now) as usize).checked_rem(others.len());
        others.rotate_left(turn.unwrap_or(0));
        let mut best = Vec::new();
        for address in seen_as.into_iter().chain(source).chain(others) {
            if best.len() < MAX_ADDRESSES && !best.contains(&address) {
                best.push(address);
            }
        }
        best
    }

    fn send_addresses(
        &mut self,
        now: Now,
        peer: &SharedPeer,
        wants_answer: bool,
        addresses: Vec<SocketAddr>,
    ) {
        let bytes = Addresses::pack(addresses.into_iter());
        let mut connection = peer.connection.lock();
        let permit = connection.path().and_then(|path| connection.permit_on(now.monotonic, path));
        drop(connection);
        let note = Note::Addresses { wants_answer, addresses: Addresses(&bytes) };
        self.send_sealed(peer, permit, Some(note));
    }

    /// Sends a note, or else a keepalive.
    fn send_sealed(&mut self, peer: &SharedPeer, permit: Option<Permit>, note: Option<Note>) {
        let Some(mut sealer) = permit.map(|it| Sealer::new(&self.data.0, peer, it)) else { return };
        let transmits = match note {
            Some(note) => sealer.send_note(note),
            None => sealer.seal_parts(&[]),
        };
        self.outputs.extend(transmits.into_iter().map(Output::Transmit));
    }

    /// Rule P6: a peer must not reach what lies behind our other peers. Only the host knows whether
    /// an address in their allowed IPs is routed there, so the data plane drops the probes that are.
    /// It can do so only if it knows our port.
    fn may_probe(&self, address: SocketAddr) -> bool {
        !self.own_addresses.contains(&address)
            && (self.shared().local_port() != 0
                || !self.data.has_route(address.ip().to_canonical()))
    }

    fn edit_known_paths(&mut self, now: Now, peer: Fingerprint, edit: impl FnOnce(&mut Vec<Way>)) {
        let Some(state) = self.peer_ids.get(&peer).and_then(|id| self.peers.get_mut(id)) else {
            return;
        };
        let mut connection = state.peer.connection.lock();
        let (old, mut known) = (connection.path(), connection.paths.known().to_vec());
        edit(&mut known);
        if known == connection.paths.known() {
            return;
        }
        connection.notes.forget_path_probes();
        let has_new = connection.change_paths(|paths| paths.set_known(now.monotonic, known));
        let has_moved = connection.path() != old;
        if !connection.is_resting {
            if has_moved {
                connection.endpoint_was_set(now.monotonic);
            }
            drop(connection);
            if has_new || has_moved {
                state.redirect_retries(now.monotonic, &self.data.0);
            }
        } else {
            if has_new && now.monotonic >= state.may_wake_at {
                state.may_wake_at = now.monotonic + WAKE_INTERVAL;
                connection.stop_resting();
            }
            drop(connection);
        }
        let id = state.peer.id;
        self.run_timers(now, id);
    }

    fn shared_peers(&self) -> Vec<Arc<SharedPeer>> {
        self.peers.values().map(|state| state.peer.clone()).collect()
    }
}
