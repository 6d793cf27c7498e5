//! Carries out a request: first all that can fail, and then all that cannot.

use std::collections::BTreeSet;
use std::sync::Arc;

use pqwg_config::change::{PeerPlan, Plan};
use pqwg_config::{CipherChoice, EndpointSpec, InterfaceSetup, PeerSetup, Rate, Request};
use pqwg_proto::{Fingerprint, Now};

use super::export::Withdrawals;
use super::paths::PeerPaths;
use super::peer::Peer;
use super::psk::PskFeed;
use super::{Control, audit};
use crate::{Error, sys};

impl Control {
    /// Replies once the request is in force, also in the VPNs to which keys are exported.
    pub(super) fn answer(
        &mut self,
        request: Request,
        reply: impl FnOnce(Result<(), Error>) + Send + 'static,
    ) {
        match self.apply(request) {
            Ok(withdrawals) => withdrawals.then(reply),
            Err(error) => reply(Err(error)),
        }
    }

    fn apply(&mut self, mut request: Request) -> Result<Withdrawals, Error> {
        let probed = request.peers.iter().filter(|change| change.probe);
        let mut probed: Vec<_> = probed.map(|change| change.fingerprint).collect();
        self.drop_echoed_endpoints(&mut request);
        let plan = self.state.plan(request)?;
        let new = &plan.interface;
        self.move_websocket_listener(new, |this| this.move_listeners(new))?;

        // Prefixes change hands in an order that gives each packet its old peer or its new one. But a
        // peer that starts afresh loses its prefixes for a moment, so packets must wait for that.
        let starts_afresh = plan.peers.values().any(|peer| peer.is_replaced)
            || new.private_key != self.state.interface.private_key
            || new.classic_private_key != self.state.interface.classic_private_key;
        let brake = self.workers.brake();
        let pause = starts_afresh.then(|| brake.hold()).transpose().map_err(Error::System)?;

        audit::log(&plan);
        plan.dropped().for_each(|peer| self.end_and_forget_connection(peer.fingerprint, "removed"));
        for (&id, _) in plan.peers.iter().filter(|(_, peer)| peer.is_replaced) {
            self.end_and_forget_connection(id, "replaced");
        }
        probed.extend(self.successors(&plan));
        self.state.commit(&plan);
        let (now, withdrawals) = (sys::now(), self.end_exports(&plan));
        self.device.allow_aes(now, new.cipher == CipherChoice::Auto);
        self.device.data_plane().set_rate_limit(new.rate_limit.map(Rate::bits_per_second));
        let (key, previous) = (new.private_key.as_ref(), new.previous_private_key.as_ref());
        self.device.set_private_keys(now, key, previous);
        self.device.set_classic_private_key(now, new.classic_private_key.as_ref());
        if plan.outdates(&self.policy) {
            self.renew_policy(now, &plan);
        }
        plan.staying().for_each(|(new, peer)| self.set_peer(now, new.clone(), peer, &withdrawals));
        plan.prefixes.iter().for_each(|it| self.device.set_allowed_ip(it.prefix, it.to));
        let revoked = plan.revoked();
        for id in plan.dropped().map(|peer| peer.fingerprint) {
            if revoked.contains(&id) {
                self.device.revoke_peer(now, id);
            } else {
                self.device.remove_peer(id);
            }
            self.set_websockets(id, &[]);
            self.peers.remove(&id);
        }
        self.set_hubs(now, self.state.hubs().collect());
        drop(pause);
        probed.into_iter().for_each(|peer| self.device.probe(now, peer));
        self.log_port();
        Ok(withdrawals)
    }

    /// A change to a group or its members also concerns the peers that `plan` does not name.
    fn renew_policy(&mut self, now: Now, plan: &Plan) {
        self.policy = self.state.policy();
        for (_, peer) in self.peers.iter_mut().filter(|(id, _)| !plan.peers.contains_key(id)) {
            let rules = self.policy.may_reach(&peer.configured.may_reach, &peer.configured.groups);
            if peer.may_reach != rules {
                peer.may_reach = rules;
                peer.update(&mut self.device, now);
            }
        }
    }

    /// `wg` hands back the address that it was shown. That must not take the place of the host name,
    /// or of the first among several paths, that led to it.
    fn drop_echoed_endpoints(&self, request: &mut Request) {
        for change in request.peers.iter_mut().filter(|_| request.is_from_wg) {
            let id = change.fingerprint;
            if self.state.peer(id).is_some_and(|peer| peer.finds_its_address()) {
                let shown = self.device.peer(sys::now(), id).and_then(|info| info.endpoint);
                change
                    .endpoint
                    .take_if(|it| Some(&*it) == shown.map(EndpointSpec::Address).as_ref());
            }
        }
    }

    /// New peers at the endpoint of a connected one that goes: the same machine, with a rotated key.
    /// It cannot know that we have moved until it gets a handshake.
    fn successors(&self, plan: &Plan) -> Vec<Fingerprint> {
        let endpoint = |peer: &PeerSetup| peer.endpoint.as_ref().map(EndpointSpec::to_string);
        let connected = plan.dropped().filter(|peer| {
            let info = self.device.peer(sys::now(), peer.fingerprint);
            info.is_some_and(|info| info.session_age.is_some())
        });
        let left: BTreeSet<_> = connected.filter_map(|peer| endpoint(peer)).collect();
        let added = plan.peers.values().filter(|peer| peer.old.is_none() && !left.is_empty());
        (added.filter_map(|peer| peer.new.as_ref()))
            .filter(|peer| endpoint(peer).is_some_and(|it| left.contains(&it)))
            .map(|peer| peer.fingerprint)
            .collect()
    }

    /// The random port that a tunnel starts on is of no interest until there is a key to use it with.
    fn log_port(&mut self) {
        let port = self.sockets.port();
        let matters =
            self.state.interface.listen_port != 0 || self.device.public_keys().next().is_some();
        if matters && self.logged_port.replace(port) != Some(port) {
            log::info!("listening on UDP port {port}");
        }
    }

    /// Changes the port, the mark and the metrics address, all or none.
    fn move_listeners(&mut self, new: &InterfaceSetup) -> Result<(), Error> {
        let (old, port) = (&self.state.interface, new.listen_port);
        let keeps_port = port == self.sockets.port()
            || (port == 0 && (old.listen_port == 0 || !self.owns_socket));
        let sockets = match (keeps_port, self.owns_socket) {
            (true, _) => None,
            (false, true) => Some(self.bind(port)?),
            (false, false) => return Err(Error::PortIsFixed),
        };
        let present_mark = if sockets.is_some() { 0 } else { old.mark() };
        let (moves_metrics, old_metrics) =
            (new.metrics_listen != old.metrics_listen, old.metrics_listen);
        let mut result = if moves_metrics {
            self.metrics.listen(&*self.privileged, new.metrics_listen)
        } else {
            Ok(())
        };
        if result.is_ok() && new.mark() != present_mark {
            let sockets = sockets.as_ref().unwrap_or(&self.sockets).all();
            result = self.privileged.mark(sockets, new.mark()).map_err(Error::Mark);
        }
        if result.is_err()
            && moves_metrics
            && let Err(error) = self.metrics.listen(&*self.privileged, old_metrics)
        {
            self.state.interface.metrics_listen = None;
            log::warn!("{error}");
        }
        result?;
        sockets.map_or(Ok(()), |sockets| self.use_sockets(sockets))
    }

    fn set_peer(
        &mut self,
        now: Now,
        configured: Arc<PeerSetup>,
        plan: &PeerPlan,
        withdrawals: &Withdrawals,
    ) {
        let id = configured.fingerprint;
        let former = plan.predecessor.as_ref().map(|former| former.fingerprint);
        let mut old = self.peers.remove(&former.unwrap_or(id));
        // Even a replaced peer still has the key that was last exported.
        let exporter = old.as_mut().and_then(|old| old.exporter.take()).map(|it| *it);
        let exporter = self.exporter_for(&configured, exporter, withdrawals).map(Box::new);
        if plan.is_replaced {
            self.device.restart_peer(now, id);
            self.set_websockets(id, &[]);
        }
        let may_reach = self.policy.may_reach(&configured.may_reach, &configured.groups);
        let paths = PeerPaths::default();
        let mut peer = Box::new(Peer { configured, may_reach, paths, psk_feed: None, exporter });
        let mut former_endpoint = Some(Vec::new());
        if let Some(old) = old.filter(|_| !plan.is_replaced) {
            let endpoint = old.configured.endpoint.as_ref();
            let is_new = plan.resets_endpoint || endpoint != peer.configured.endpoint.as_ref();
            former_endpoint = is_new.then(|| old.paths.addresses(endpoint));
            peer.paths = old.paths;
            peer.psk_feed = old.psk_feed.filter(|_| old.configured.psk == peer.configured.psk);
        }
        // Errands are granted by fingerprint, so a successor asks for them anew.
        let inherited = peer.psk_feed.take_if(|_| former.is_some()).and_then(|feed| feed.key);
        peer.psk_feed = peer.psk_feed.take().or_else(|| {
            let (handle, privileged) = (self.handle.clone(), self.privileged.clone());
            let mut feed = PskFeed::start(&peer.configured, handle, privileged)?;
            feed.key = inherited;
            Some(Box::new(feed))
        });
        if let Some((former, key)) = former.zip(peer.configured.public_key()) {
            self.device.succeed_peer(now, former, &key, &peer.settings());
            self.websockets.hand_over(former, id);
            self.connections.hand_over(former, id);
            if let Some(hub) = self.hubs.remove(&former) {
                self.hubs.insert(id, hub);
            }
        }
        peer.update(&mut self.device, now);
        self.set_paths(now, &mut peer, former_endpoint);
        self.peers.insert(id, peer);
    }
}
