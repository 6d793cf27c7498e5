//! A server, and the rules for adding, changing and removing its peers.

use std::collections::HashSet;

use pqwg_config::config::{Config, Key, PeerConfig, value};
use pqwg_config::text::Lines;
use pqwg_config::{PeerStatus, PublicEndpoint, Status};
use pqwg_edit::{ConfigFile, Document, NewFiles, Place};
use pqwg_proto::{Fingerprint, IpNet, Pin, Protocol, PublicKey, Suite};

use crate::keys::{self, KeyChoice, Keys};
use crate::{Edit, Error, Result, Terms, addresses, comments, groups, roster};

/// A server whose config nobody else is changing or applying.
pub struct Server {
    /// The interface's name.
    pub name: String,
    /// Its config.
    pub file: ConfigFile,
    /// The interface, if it is up.
    pub running: Option<Status>,
    /// The networks on the links of the host where it is up, which no peer may take.
    pub local_networks: Vec<IpNet>,
}

impl Server {
    /// A server that is down, until `running` says otherwise.
    pub fn new(name: &str, mut file: ConfigFile) -> Result<Self> {
        file.amend(comments::to_settings)?;
        Ok(Self { name: name.into(), file, running: None, local_networks: Vec::new() })
    }

    /// What its file says.
    pub fn config(&self) -> &Config {
        &self.file.config
    }

    /// The pin that its followers need. If it has no `NetworkKey`, one goes into the file with the next write.
    pub fn give_network_key(&mut self) -> Result<Pin> {
        if self.config().interface.save_config {
            refuse!(
                "{}; remove it from {}",
                crate::profile::NOT_WITH_SAVE_CONFIG,
                self.file.path().display()
            );
        }
        let key =
            self.config().interface.network_key.clone().map_or_else(keys::new_network_key, Ok)?;
        self.file.amend(|document, config| {
            if config.interface.network_key.is_none() {
                let mut line = Lines::default();
                line.put_secret(Key::NetworkKey, key.reveal());
                document.add(Place::Interface, &line);
            }
            Ok::<_, Error>(())
        })?;
        Ok(key.signer()?.pin())
    }

    /// The position of the peer with this name, fingerprint or public key, if it is ours to change.
    pub fn find(&self, wanted: &str) -> Result<Option<usize>> {
        let (is_wanted, peers) = (matcher(wanted), &self.config().peers);
        let has = |peer: &PeerConfig| keys::of(peer).any(|key| is_wanted(&peer.name, key));
        match peers.iter().position(has) {
            Some(index) if peers[index].is_shared => match peers[index].is_vouched {
                Some(_) => refuse!("{wanted} comes from the profile; change it on the server"),
                None => refuse!(
                    "{wanted} comes from the PeersFile; change it there, and run `pqwg reload`"
                ),
            },
            index => Ok(index),
        }
    }

    /// Like [`Self::find`], for a peer that must be there.
    pub fn require(&self, wanted: &str) -> Result<usize> {
        self.refuse_invited(wanted)?;
        let lacks = || format!("{} has no peer {wanted:?}", self.file.path().display());
        self.find(wanted)?.ok_or_else(|| Error::Refused(lacks()))
    }

    /// Adds a client. A classical peer of that name is given its next key instead.
    pub fn add(&self, name: &str, choice: &KeyChoice, mut terms: Terms) -> Result<Edit<'_>> {
        self.refuse_invited(name)?;
        let (config, index) = (self.config(), self.find(name)?);
        let is_member = terms.get(Key::Relay).is_some_and(|lines| !lines.is_empty());
        let of_mesh = roster::members(config).next().filter(|_| is_member);
        let usual = Protocol::PostQuantum(Suite::default());
        let mut keys = choice.keys(of_mesh.map_or(usual, |it| it.public_key.protocol()), None)?;
        match index.map(|index| &config.peers[index]) {
            None => terms.set(Key::Name, name)?,
            Some(old)
                if !keys::is_post_quantum(old) && keys.public.protocol().is_post_quantum() =>
            {
                if is_member {
                    refuse!(
                        "{name} stays classical until its new key connects; leave out --mesh, and \
                         then run `pqwg peer set --mesh`"
                    );
                }
                keys.is_next = true;
            }
            Some(_) => refuse!(
                "there is already a peer named {name}; choose another name, or use `pqwg peer reissue`"
            ),
        }
        self.edit(index, Some(keys), terms)
    }

    /// Changes a peer's settings.
    pub fn set(&self, index: usize, terms: Terms) -> Result<Edit<'_>> {
        self.edit(Some(index), None, terms)
    }

    /// Gives a peer new keys, which end its old ones at once.
    pub fn reissue(&self, index: usize, choice: &KeyChoice, mut terms: Terms) -> Result<Edit<'_>> {
        let peer = &self.config().peers[index];
        // Whoever holds it could take the peer over again.
        peer.invitation.iter().try_for_each(|_| terms.unset(Key::Invitation))?;
        if choice.protocol == Some(Protocol::Classic) && keys::is_post_quantum(peer) {
            refuse!("this peer is post-quantum; to make it classical, remove it and add it anew");
        }
        let keys = choice.keys(peer.public_key.protocol(), Some(keys::has_psk(peer)))?;
        self.edit(Some(index), Some(keys), terms)
    }

    /// Lets a next key that has connected take the place of its peer's present one, if any has.
    pub fn promote(&self) -> Result<Option<Edit<'_>>> {
        let running = self.running.iter().flat_map(|status| &status.peers);
        let seen: HashSet<_> =
            running.filter(|peer| peer.last_seen.is_some()).map(|peer| peer.fingerprint).collect();
        let promoted = self.config().peers.iter().enumerate().find_map(|(index, peer)| {
            let public = peer.successor()?.public_key;
            let keys = Keys { secret: None, public, psk: peer.next_psk.clone(), is_next: false };
            seen.contains(&keys.public.fingerprint()).then_some((index, keys))
        });
        promoted
            .map(|(index, keys)| self.edit(Some(index), Some(keys), Terms::default()))
            .transpose()
    }

    /// Removes a peer from the file and the interface, whichever has it, or withdraws its invitation.
    pub fn remove(&self, wanted: &str) -> Result<Edit<'_>> {
        let (mut document, index) = (self.file.document()?, self.find(wanted)?);
        index.into_iter().for_each(|index| document.remove_peer(index));
        let invited = self.find_invited(wanted);
        invited.into_iter().for_each(|index| document.remove(Place::Invited(index)));
        let mut edit = Edit::new(self, index, document)?;
        edit.is_of_invitation = invited.is_some();
        if index.is_none() {
            // It may have been deleted by hand, or added by `pqwg set`, and still have access.
            let is_wanted = matcher(wanted);
            let mut running = self.running.iter().flat_map(|status| &status.peers);
            edit.unlisted = running.find(|peer| is_wanted(&peer.name, peer.fingerprint));
            let is_renamed = |peer: &&PeerConfig| {
                edit.unlisted.is_some_and(|it| it.fingerprint == peer.public_key.fingerprint())
            };
            if let Some(peer) = self.config().peers.iter().find(is_renamed) {
                refuse!("the file now calls this peer {}; use that name", peer.label());
            }
        }
        edit.checked()
    }

    /// Whether the interface has heard this peer follow it.
    pub fn is_followed_by(&self, peer: &PeerConfig) -> bool {
        let mut running = self.running.iter().flat_map(|status| &status.peers);
        running.any(|it| it.fingerprint == peer.public_key.fingerprint() && it.follower.is_some())
    }

    /// What is left to do once a member has changed, unless all members are known to follow.
    pub fn roster_reminder(&self) -> Option<String> {
        let running = self.running.iter().flat_map(|status| &status.peers);
        let followers: HashSet<_> =
            running.filter(|peer| peer.follower.is_some()).map(|peer| peer.fingerprint).collect();
        let mut members = roster::members(self.config());
        (!members.all(|peer| followers.contains(&peer.public_key.fingerprint())))
            .then(|| roster::reminder(&self.name))
    }

    /// The interface's peers that the file lacks, such as those that a hook has added.
    pub(crate) fn unlisted(&self) -> Vec<&PeerStatus> {
        let Some(running) = &self.running else { return Vec::new() };
        let listed: HashSet<_> = self.config().peers.iter().flat_map(keys::of).collect();
        running.peers.iter().filter(|peer| !listed.contains(&peer.fingerprint)).collect()
    }

    /// Every change to a section but its removal. `index` is `None` for a new one.
    pub(crate) fn edit(
        &self,
        index: Option<usize>,
        keys: Option<Keys>,
        mut terms: Terms,
    ) -> Result<Edit<'_>> {
        let (mut document, mut files) = (self.file.document()?, NewFiles::default());
        let old = index.map(|index| &self.config().peers[index]);
        let had = index.map(|index| document.lines(Place::Peer(index))).unwrap_or_default();
        groups::write(self.config(), (old, &had), &mut terms)?;
        if let Some(keys) = &keys {
            keys.write(self, old, &mut terms, &mut document, &mut files)?;
        }
        addresses::write(self, old, &mut terms)?;
        self.write_endpoint(&mut terms, &mut document)?;

        let position = index.unwrap_or(document.peers());
        match index {
            None => document.add_peer(&terms.section()),
            Some(index) => terms.settings.iter().for_each(|(setting, lines)| {
                document.replace(Place::Peer(index), *setting, lines);
            }),
        }
        let mut edit = Edit::new(self, index, document)?;
        edit.new = Some(edit.config().peers[position].clone());
        edit.asked = terms.settings.iter().map(|(setting, _)| *setting).collect();
        let differs = |(setting, lines): &&(Key, Lines)| had.only(*setting) != *lines;
        edit.changed = terms.settings.iter().filter(differs).map(|(setting, _)| *setting).collect();
        (edit.keys, edit.files, edit.section) = (keys, files, terms.section());
        edit.checked()
    }

    /// The first endpoint that a server is told of is its own. Only a client that is given another
    /// records it, so all the rest follow when the server moves.
    pub(crate) fn write_endpoint(&self, terms: &mut Terms, document: &mut Document) -> Result<()> {
        let Some(given) = terms.endpoint.take() else { return Ok(()) };
        let interface = &self.config().interface;
        let at_port = |entry: &PublicEndpoint| entry.with_port(interface.listen_port);
        let public = interface.public_endpoint.iter().find(|entry| entry.is_udp());
        if public.is_none() {
            let mut line = Lines::default();
            line.put(Key::PublicEndpoint, &given);
            document.add(Place::Interface, &line);
        }
        let is_own = public.is_some_and(|public| at_port(public) != at_port(&given));
        terms.put_list(Key::ClientEndpoint, Some(given).filter(|_| is_own).as_slice())
    }
}

/// Each peer and each invited one, with its place in the file if it has one there.
pub(crate) fn sections(config: &Config) -> impl Iterator<Item = (Place, &PeerConfig)> {
    (0..).map(Place::Peer).zip(&config.peers).chain((0..).map(Place::Invited).zip(&config.invited))
}

/// Tells whether a peer's name or fingerprint is the one that the user means.
pub fn matcher(wanted: &str) -> impl Fn(&Option<String>, Fingerprint) -> bool + use<> {
    let name = value::name(wanted).ok();
    let id = value::key::<PublicKey>(wanted).ok().map(|key| key.fingerprint());
    move |other, fingerprint| name.is_some() && *other == name || Some(fingerprint) == id
}
