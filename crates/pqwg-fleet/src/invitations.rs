//! Invitations, and how one becomes a peer.
//!
//! An invitation is a line in a `[Peer]` section. Without a key that section is the peer to be, or
//! with `Ephemeral` the pattern for many. With a key it is the peer whose key will be replaced.
//! The write that admits a key also spends the use, and the line goes when the section does.

use std::time::{Duration, UNIX_EPOCH};

use pqwg_config::config::{Config, Key, PeerConfig};
use pqwg_config::text::Lines;
use pqwg_config::{Expires, Invited, MAX_FALLBACKS, PskSource};
use pqwg_edit::{NewFiles, Place};
use pqwg_proto::joining::{InvitationName, InvitationSecret, Refusal};
use pqwg_proto::{Fingerprint, Invitation, Protocol, PublicKey, Suite};

use crate::client::{NAT_KEEPALIVE, ways_to_server};
use crate::keys::{self, KeyChoice, Keys};
use crate::server::sections;
use crate::{Edit, Error, Result, Server, Terms, addresses, matcher, roster};

/// What an invitation offers, besides the peer's [`Terms`].
pub struct Offer {
    /// `None` is the peer's or the mesh's, or else the default.
    pub suite: Option<Suite>,
    /// When it ends.
    pub until: Expires,
    /// Whom it is for.
    pub kind: OfferKind,
}

/// Whom an invitation is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OfferKind {
    /// One new peer.
    New,
    /// So many peers, each of which is removed once it has fallen silent.
    Ephemeral(u32),
    /// A peer that is there, and gets a new key.
    Replacement,
}

/// Each invitation that has not expired, and the section that has it.
pub fn open(config: &Config) -> impl Iterator<Item = (Place, &PeerConfig, &Invited)> {
    all(config).filter(|(.., invited)| !has_expired(invited))
}

impl Server {
    /// Gives the server the keys that inviting takes, and drops expired invitations and any of that name.
    pub fn make_room_for_invitation(&mut self, name: &str) -> Result<()> {
        self.give_network_key()?;
        let is_namesake = matcher(name);
        self.file.amend(|document, config| {
            for (place, section, invited) in all(config) {
                let is_replaced = is_namesake(&section.name, Fingerprint::from_bytes([0; 32]));
                match place {
                    Place::Invited(_) if is_replaced || has_expired(invited) => {
                        document.remove(place)
                    }
                    _ if has_expired(invited) => {
                        document.replace(place, Key::Invitation, &Lines::default());
                    }
                    _ => {}
                }
            }
            if config.interface.private_key.is_none() {
                keys::give_server_a_key(config, Protocol::PostQuantum(Suite::default()), document)?;
            }
            Ok(())
        })
    }

    /// Makes an invitation, after [`Self::make_room_for_invitation`]. Also gives its section.
    pub fn invite(
        &self,
        name: &str,
        offer: &Offer,
        mut terms: Terms,
    ) -> Result<(Edit<'_>, PeerConfig, Invitation)> {
        let index = self.find(name)?;
        let (secret, until) = (InvitationSecret::from_bytes(*keys::random()?), offer.until);
        let suite = self.suite_for(index, offer.suite, &terms)?;
        let uses = if let OfferKind::Ephemeral(uses) = offer.kind { uses } else { 1 };
        let invited = Invited { secret: secret.clone(), suite, until, uses };
        if has_expired(&invited) {
            refuse!("an invitation that ends at {until} has expired already");
        }
        let mut edit = match (index, offer.kind) {
            (Some(index), OfferKind::Replacement) => {
                if keys::has_outside_psk(&self.config().peers[index]) {
                    refuse!(
                        "{name} has its preshared key from a file or a command, which joining \
                         cannot set up; use `pqwg peer reissue`"
                    );
                }
                terms.put(Key::Invitation, line(&invited))?;
                // Whoever took an earlier invitation, and has not connected, loses it.
                terms.unset(Key::NextPublicKey)?;
                terms.unset(Key::NextPresharedKey)?;
                self.set(index, terms)?
            }
            (Some(_), _) => refuse!(
                "there is already a peer named {name}; choose another name, or add --replace to \
                 give it a new key"
            ),
            (None, OfferKind::Replacement) => refuse!("there is no peer {name} to replace"),
            (None, kind) => self.invite_new(name, &invited, kind != OfferKind::New, terms)?,
        };
        edit.is_of_invitation = true;
        let config = edit.config();
        let section = all(config).find(|(.., it)| it.secret == secret).map(|(_, it, _)| it.clone());
        let (Some(section), Some(key)) = (section, &config.interface.network_key) else {
            refuse!("the server has no NetworkKey");
        };
        let ways = ways_to_server(config, &section)?;
        let ways = ways.iter().take(MAX_FALLBACKS).map(ToString::to_string).collect();
        let invitation = Invitation::new(ways, suite, key.signer()?.pin(), until.unix(), secret);
        Ok((edit, section, invitation.map_err(|cause| Error::Refused(cause.to_string()))?))
    }

    /// Rules J4 and J5: the edit that admits a key, which a holder of that invitation has vouched for.
    /// For a key that it has admitted before, the edit leaves the file as it is.
    pub fn admit(&self, name: InvitationName, key: PublicKey) -> Result<Result<Edit<'_>, Refusal>> {
        let (config, id) = (self.config(), key.fingerprint());
        let Some((place, section, invited)) = open(config).find(|it| it.2.secret.name() == name)
        else {
            return Ok(Err(Refusal::Used));
        };
        let psk = invited.secret.psk(id);
        let has_key = |peer: &PeerConfig| keys::of(peer).any(|it| it == id);
        let owner = config.peers.iter().position(has_key);
        let is_repeat = |&index: &usize| {
            let peer = &config.peers[index];
            let mut links = [peer.clone()].into_iter().chain(peer.successor());
            links.any(|it| it.public_key == key && it.psk == Some(PskSource::Key(psk.clone())))
        };
        let own = [&config.interface.private_key, &config.interface.previous_private_key];
        let mut own = own.into_iter().flatten().flat_map(|it| it.public_key(invited.suite));
        if let Some(index) = owner.filter(is_repeat) {
            return self.set(index, Terms::default()).map(Ok);
        } else if invited.uses == 0 {
            return Ok(Err(Refusal::Used));
        } else if owner.is_some() || own.any(|own| own == key) {
            return Ok(Err(Refusal::Key));
        }

        let is_pattern = matches!(place, Place::Invited(_)) && section.ephemeral.is_some();
        let uses = if is_pattern { invited.uses - 1 } else { 0 };
        let (spent, mut terms) = (line(&Invited { uses, ..invited.clone() }), Terms::default());
        let mut keys = Keys { secret: None, public: key, psk: Some(psk), is_next: false };
        if let Place::Peer(index) = place {
            keys.is_next = true;
            terms.put(Key::Invitation, spent)?;
            return self.edit(Some(index), Some(keys), terms).map(Ok);
        }
        let (mut document, mut files) = (self.file.document()?, NewFiles::default());
        keys.write(self, None, &mut terms, &mut document, &mut files)?;
        if section.allowed_ips.is_empty() {
            addresses::write(self, None, &mut terms)?;
        }
        document.replace(place, Key::Invitation, &spent);
        if is_pattern {
            terms.set(Key::Name, &ephemeral_name(&section.label(), id))?;
            let mut lines = terms.section();
            lines.append(document.lines(place).without(Key::Name).without(Key::Invitation));
            document.add_peer(&lines);
        } else {
            terms
                .settings
                .iter()
                .for_each(|(setting, lines)| document.replace(place, *setting, lines));
        }
        let mut edit = Edit::new(self, None, document)?;
        edit.new = edit.config().peers.iter().find(|peer| has_key(peer)).cloned();
        edit.files = files;
        edit.checked().map(Ok)
    }

    /// The position of the section without a key that has this name.
    pub fn find_invited(&self, name: &str) -> Option<usize> {
        let name = pqwg_config::config::value::name(name).ok();
        self.config().invited.iter().position(|section| section.name == name)
    }

    pub(crate) fn refuse_invited(&self, name: &str) -> Result<()> {
        if self.find_invited(name).is_some() {
            refuse!(
                "{name} has an open invitation, and has not joined; `pqwg invite` replaces that, \
                 and `pqwg peer remove` withdraws it"
            );
        }
        Ok(())
    }

    /// The section is the one that `peer add` would write, less the keys. So it has passed the same checks.
    fn invite_new(
        &self,
        name: &str,
        invited: &Invited,
        is_ephemeral: bool,
        mut terms: Terms,
    ) -> Result<Edit<'_>> {
        let mut document = self.file.document()?;
        let endpoint = &mut Terms { endpoint: terms.endpoint.clone(), ..Terms::default() };
        self.write_endpoint(endpoint, &mut document)?;
        let mut trial_name = name.to_owned();
        if is_ephemeral {
            trial_name = ephemeral_name(name, Fingerprint::from_bytes([0; 32]));
            terms.set(Key::Ephemeral, "10min")?;
            // An idle tunnel is silent, and must not pass for one that has ended.
            if terms.get(Key::ClientKeepalive).is_none() {
                terms.set(Key::ClientKeepalive, &NAT_KEEPALIVE.to_string())?;
            }
        }
        let protocol = Some(Protocol::PostQuantum(invited.suite));
        let choice = KeyChoice { protocol, has_psk: Some(false), public_key: None };
        let mut rest = self.add(&trial_name, &choice, terms)?.section;
        rest = rest.without(Key::Name).without(Key::PublicKey);
        if is_ephemeral {
            rest = rest.without(Key::AllowedIPs).without(Key::ClientAddress);
        }
        let mut section = Lines::typed_for_peer(Key::Name, name)?;
        section.append(line(invited));
        section.append(rest);
        document.add_peer(&section);
        Edit::new(self, None, document)
    }

    fn suite_for(
        &self,
        index: Option<usize>,
        asked: Option<Suite>,
        terms: &Terms,
    ) -> Result<Suite> {
        let config = self.config();
        let suite_of = |peer: &PeerConfig| match peer.public_key.protocol() {
            Protocol::PostQuantum(suite) => Some(suite),
            Protocol::Classic => None,
        };
        let old = index.map(|index| &config.peers[index]);
        let joins_mesh = terms.get(Key::Relay).is_some_and(|lines| !lines.is_empty());
        let to_be = config.invited.iter().filter(|it| roster::is_member(it));
        let to_be = to_be.filter_map(|it| Some(it.invitation.as_ref()?.suite));
        let of_mesh = roster::members(config).filter_map(suite_of).chain(to_be).next();
        match (asked, of_mesh.filter(|_| joins_mesh || old.is_some_and(roster::is_member))) {
            (Some(asked), Some(of_mesh)) if asked != of_mesh => {
                refuse!("all members of a mesh need one suite, and this one has {of_mesh}")
            }
            (asked, of_mesh) => {
                Ok(asked.or(of_mesh).or(old.and_then(suite_of)).unwrap_or_default())
            }
        }
    }
}

fn all(config: &Config) -> impl Iterator<Item = (Place, &PeerConfig, &Invited)> {
    sections(config)
        .filter_map(|(place, section)| Some((place, section, section.invitation.as_ref()?)))
}

fn has_expired(invited: &Invited) -> bool {
    UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO) >= invited.until.unix()
}

fn line(invited: &Invited) -> Lines {
    let mut line = Lines::default();
    line.put_secret(Key::Invitation, invited.reveal());
    line
}

fn ephemeral_name(pattern: &str, id: Fingerprint) -> String {
    format!("{pattern}-{}", base16ct::lower::encode_string(&id.as_bytes()[..4]))
}
