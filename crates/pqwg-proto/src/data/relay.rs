//! Rule P5: datagrams that travel inside notes, to a hub and on from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::link::{Link, push_all};
use super::receive::Reception;
use super::{Received, Sealer, Shared};
use crate::notes::{Features, Note};
use crate::paths::{Carrier, Way};
use crate::peer::{PeerId, SharedPeer};
use crate::queues::{Cargo, FlowId};
use crate::time::Moment;
use crate::{DropReason, Fingerprint, Now, PublicKey, Transmit};

/// Who relays for whom, as the config says. It is empty on most interfaces.
#[derive(Default)]
pub(crate) struct Relays {
    /// For each peer with a `Via`, its `id` and its hub.
    hubs: BTreeMap<PeerId, (Fingerprint, Arc<SharedPeer>)>,
    /// The same peers, by `id`.
    origins: BTreeMap<Fingerprint, PeerId>,
    /// The peers between which we relay.
    members: BTreeMap<Fingerprint, Arc<SharedPeer>>,
}

impl Relays {
    fn hub(&self, peer: PeerId) -> Option<&Arc<SharedPeer>> {
        self.hubs.get(&peer).map(|(_, hub)| hub)
    }

    fn is_member(&self, peer: &SharedPeer) -> bool {
        self.members.get(&peer.key.fingerprint()).is_some_and(|member| member.id == peer.id)
    }

    pub(crate) fn reached_through(&self, hub: PeerId) -> Vec<Fingerprint> {
        self.hubs.values().filter(|(_, it)| it.id == hub).map(|&(peer, _)| peer).collect()
    }

    pub(crate) fn set_hub(&mut self, peer: &SharedPeer, hub: Option<Arc<SharedPeer>>) {
        let fingerprint = peer.key.fingerprint();
        if let Some(hub) = hub {
            self.hubs.insert(peer.id, (fingerprint, hub));
            self.origins.insert(fingerprint, peer.id);
        } else {
            self.hubs.remove(&peer.id);
            self.origins.remove(&fingerprint);
        }
    }

    /// Rule 15: gives a peer a new key, under this table's lock so that no note finds it missing.
    pub(crate) fn rename(&mut self, peer: &Arc<SharedPeer>, key: &PublicKey) {
        let (hub, is_member) = (self.hub(peer.id).cloned(), self.is_member(peer));
        self.set_hub(peer, None);
        self.set_member(peer, false);
        peer.key.set(key);
        self.set_hub(peer, hub);
        self.set_member(peer, is_member);
    }

    pub(crate) fn set_member(&mut self, peer: &Arc<SharedPeer>, is_member: bool) {
        if is_member {
            self.members.insert(peer.key.fingerprint(), peer.clone());
        } else {
            self.members.remove(&peer.key.fingerprint());
        }
    }
}

impl Shared {
    pub(crate) fn hub_of(&self, peer: PeerId) -> Option<Arc<SharedPeer>> {
        self.relays.read().hub(peer).cloned()
    }

    /// What to send so that `datagrams` take a path. Call it with no lock held.
    pub(crate) fn transmits(
        &self,
        now: Moment,
        path: Way,
        datagrams: impl IntoIterator<Item = Vec<u8>>,
    ) -> Vec<Transmit> {
        let Carrier::Relay(peer) = path.carrier else {
            let transmit = |datagram| Some(Transmit { path: path.path()?, datagram });
            return datagrams.into_iter().filter_map(transmit).collect();
        };
        let route = self.relays.read().hubs.get(&peer).cloned();
        let wrap = |datagram: Vec<u8>| {
            let (destination, hub) = route.as_ref().ok_or(DropReason::RelayDown)?;
            let note = Note::Relay { destination: *destination, datagram: &datagram };
            self.send_wrapped(now, hub, &note.to_bytes(), Some(Features::RELAY))
        };
        let counted = |result: Result<_, _>| result.inspect_err(|&it| self.drops.add(it, 1)).ok();
        datagrams.into_iter().map(wrap).filter_map(counted).flatten().collect()
    }

    /// Seals a Relay or Relayed note for the next hop.
    fn send_wrapped(
        &self,
        now: Moment,
        hop: &SharedPeer,
        note: &[u8],
        needs: Option<Features>,
    ) -> Result<Vec<Transmit>, DropReason> {
        if note.len() > Note::MAX_LEN {
            return Err(DropReason::BadPacket);
        }
        let permit = self.with_connection(hop, |it| it.reserve_relay(now, note.len(), needs))?;
        Ok(Sealer::new(self, hop, permit).seal_parts(note))
    }

    /// Acts on a fresh Relay or Relayed note that `sender` sent on `path`.
    /// Appends the packets that it holds for us.
    pub(super) fn take_wrapped(
        &self,
        now: Now,
        (sender, path): (&Arc<SharedPeer>, Way),
        note: &[u8],
        packets: &mut Vec<Received>,
    ) -> Result<(), DropReason> {
        match Note::parse(note)? {
            _ if matches!(path.carrier, Carrier::Relay(_)) => Err(DropReason::RelayRefused),
            Note::Relay { destination, datagram } => {
                self.pass_on(now, sender, destination, datagram)
            }
            Note::Relayed { origin, datagram } => {
                let origin = {
                    let relays = self.relays.read();
                    let is_via_sender =
                        |&it: &_| relays.hub(it).is_some_and(|it| it.id == sender.id);
                    let origin = relays.origins.get(&origin).copied();
                    origin.filter(is_via_sender).ok_or(DropReason::RelayUnexpected)?
                };
                let (mut datagram, first) = (datagram.to_vec(), packets.len());
                let whole = std::iter::once(0..datagram.len());
                Reception::new(self, now, Way::relay(origin), 0, &mut datagram)
                    .take_all(whole, packets);
                packets[first..].iter_mut().for_each(|packet| packet.take_out_of(&datagram));
                Ok(())
            }
            _ => Err(DropReason::BadPacket),
        }
    }

    /// A note counts against the rates of both ends, and always waits its turn, so that the drops
    /// fall on the pair that floods.
    fn pass_on(
        &self,
        now: Now,
        sender: &Arc<SharedPeer>,
        destination: Fingerprint,
        datagram: &[u8],
    ) -> Result<(), DropReason> {
        let destination = {
            let relays = self.relays.read();
            let is_allowed = |it: &Arc<SharedPeer>| it.id != sender.id && relays.is_member(sender);
            relays.members.get(&destination).cloned().filter(is_allowed)
        };
        let destination = destination.ok_or(DropReason::RelayRefused)?;
        let note = Note::Relayed { origin: sender.key.fingerprint(), datagram }.to_bytes();
        if self.from_peers.is_clear_for(sender) {
            self.queue_relayed(now, [sender, &destination], note);
        } else {
            let flow = FlowId::of_relayed(&destination, &note);
            let cargo = [Cargo::Relayed(note, destination)];
            self.from_peers.push(now.monotonic, sender, flow, cargo, &self.drops);
        }
        Ok(())
    }

    pub(super) fn queue_relayed(
        &self,
        now: Now,
        [origin, destination]: [&Arc<SharedPeer>; 2],
        note: Vec<u8>,
    ) {
        let flow = FlowId::of_relayed(origin, &note);
        let cargo = [Cargo::Relayed(note, origin.clone())];
        self.to_peers.push(now.monotonic, destination, flow, cargo, &self.drops);
    }

    /// Sends on a note that waited in the queue, if both ends are still relayed for.
    pub(super) fn send_relayed(
        &self,
        now: Now,
        pair @ [_, destination]: [&SharedPeer; 2],
        note: &[u8],
        link: &mut impl Link,
    ) {
        let is_member =
            |peer| self.cut_off(now, peer).is_none() && self.relays.read().is_member(peer);
        if !pair.into_iter().all(is_member) {
            return self.drops.add(DropReason::RelayRefused, 1);
        }
        match self.send_wrapped(now.monotonic, destination, note, None) {
            Ok(transmits) => push_all(link, 0, transmits),
            Err(reason) => self.drops.add(reason, 1),
        }
    }
}
