//! Settings as a running tunnel keeps them: requests change them, and its status reports them.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use pqwg_proto::PublicKey;

use crate::config::Key;
use crate::settings::table::*;
use crate::{PeerChange, PeerStatus, PskSource, Request, Status, words};

interface_table!(setup_struct InterfaceSetup => Request, Status {
    /// An interface's own settings, as configured.
    #[derive(Clone, Debug, PartialEq)]
    pub struct InterfaceSetup {
        /// The mark used while `fwmark` is 0.
        pub automatic_fwmark: u32,
        /// Whether classical peers are allowed whatever a request says.
        pub allow_classic_is_fixed: bool,
    }
});

peer_table!(setup_struct_without_name PeerOptions => PeerChange, PeerStatus {
    /// Those of a peer's settings that many peers may have in common.
    #[derive(Clone, Debug, PartialEq)]
    pub struct PeerOptions {}
});

/// A peer as configured, but for its allowed IPs. It dereferences to the rest of its settings.
#[derive(Clone, Debug, PartialEq)]
pub struct PeerSetup {
    /// The peer.
    pub fingerprint: Fingerprint,
    /// The handshake that its key calls for.
    pub protocol: Protocol,
    /// A classical key is its fingerprint, and is not kept twice.
    post_quantum_key: Option<PublicKey>,
    /// Where its preshared key comes from.
    pub psk: PskSource,
    /// Where to reach it.
    pub endpoint: Option<EndpointSpec>,
    /// A label for people, unique on the interface.
    pub name: Option<String>,
    /// Peers with the same options share one copy, so a setting costs only those that stand out by it.
    pub(crate) options: Arc<PeerOptions>,
}

impl Deref for PeerSetup {
    type Target = PeerOptions;

    fn deref(&self) -> &PeerOptions {
        &self.options
    }
}

impl DerefMut for PeerSetup {
    fn deref_mut(&mut self) -> &mut PeerOptions {
        Arc::make_mut(&mut self.options)
    }
}

impl Default for InterfaceSetup {
    fn default() -> Self {
        Self::blank()
    }
}

impl InterfaceSetup {
    /// What was chosen of the settings in a status.
    pub(crate) fn of(status: &Status) -> Self {
        let mut setup = Self::default();
        setup.copy_from(status);
        setup.allow_classic_is_fixed = status.allow_classic_is_fixed;
        if status.listen_port_is_random {
            setup.listen_port = 0;
        }
        if status.fwmark_is_automatic {
            setup.automatic_fwmark = std::mem::take(&mut setup.fwmark);
        }
        setup
    }

    /// Moves the interface's settings out of `request`.
    pub(crate) fn update(&mut self, request: &mut Request) {
        self.take_from(request);
        self.automatic_fwmark = request.automatic_fwmark.take().unwrap_or(self.automatic_fwmark);
    }

    pub(crate) fn differing(&self, other: &Self) -> Vec<Key> {
        let mut keys: Vec<_> = self.differing_entries(other).collect();
        // Both private keys are written under one name.
        keys.dedup();
        keys
    }

    /// The mark in force; 0 is none.
    pub fn mark(&self) -> u32 {
        if self.fwmark == 0 { self.automatic_fwmark } else { self.fwmark }
    }

    /// The status of an interface with these settings, to which nothing has happened.
    pub(crate) fn to_status(&self) -> Status {
        let mut status = Status::default();
        self.copy_to(&mut status);
        status.allow_classic_is_fixed = self.allow_classic_is_fixed;
        status.listen_port_is_random = self.listen_port == 0;
        status.fwmark = self.mark();
        status.fwmark_is_automatic = self.mark() != self.fwmark;
        status
    }
}

impl PeerSetup {
    fn blank(fingerprint: Fingerprint, protocol: Protocol) -> Self {
        let (post_quantum_key, psk, endpoint, name) = Default::default();
        let options = Arc::new(PeerOptions::blank());
        Self { fingerprint, protocol, post_quantum_key, psk, endpoint, name, options }
    }

    /// A peer with default settings.
    pub(crate) fn new(key: PublicKey) -> Self {
        let blank = Self::blank(key.fingerprint(), key.protocol());
        Self { post_quantum_key: key.protocol().is_post_quantum().then_some(key), ..blank }
    }

    /// Its whole key, unless this was read from a status without it.
    pub fn public_key(&self) -> Option<PublicKey> {
        match self.protocol {
            Protocol::Classic => Some(PublicKey::classic(*self.fingerprint.as_bytes())),
            Protocol::PostQuantum(_) => self.post_quantum_key.clone(),
        }
    }

    /// The settings in a status.
    pub fn of(status: &PeerStatus) -> Self {
        let mut setup = Self::blank(status.fingerprint, status.protocol);
        setup.copy_from(status);
        setup.post_quantum_key =
            status.public_key.clone().filter(|_| status.protocol.is_post_quantum());
        setup.name = status.name.clone();
        setup.psk = status.psk_source.clone();
        setup.endpoint = status.configured_endpoint.clone();
        setup
    }

    pub(crate) fn with_defaults(&self) -> Self {
        Self {
            post_quantum_key: self.post_quantum_key.clone(),
            ..Self::blank(self.fingerprint, self.protocol)
        }
    }

    /// These keys, with the other settings of `former`.
    pub(crate) fn heir_of(self, former: Option<&Self>) -> Self {
        let Some(former) = former else { return self };
        let Self { fingerprint, post_quantum_key, options, .. } = self;
        let mut heir = Self { fingerprint, post_quantum_key, ..former.clone() };
        heir.public_key_file = options.public_key_file.clone();
        heir.previous_key = options.previous_key.clone();
        heir
    }

    /// Moves the settings out of `change`.
    pub(crate) fn update(&mut self, change: &mut PeerChange) {
        self.take_from(change);
        if let Some(name) = change.name.take() {
            self.name = name;
        }
        if let Some(psk) = change.psk.take() {
            self.psk = psk;
        }
        self.endpoint = change.endpoint.take().or(self.endpoint.take());
    }

    pub(crate) fn differing(&self, other: &Self, prefixes_differ: bool) -> Vec<Key> {
        let by_hand = [
            (self.protocol != other.protocol || self.fingerprint != other.fingerprint)
                .then_some(Key::PublicKey),
            (self.psk != other.psk).then_some(Key::PresharedKey),
            prefixes_differ.then_some(Key::AllowedIPs),
            (self.endpoint != other.endpoint).then_some(Key::Endpoint),
            (self.name != other.name).then_some(Key::Name),
        ];
        by_hand.into_iter().flatten().chain(self.differing_entries(other)).collect()
    }

    /// Whether its address in use may have come from a name, a fallback or a relay.
    pub fn finds_its_address(&self) -> bool {
        let has_name = matches!(self.endpoint, Some(EndpointSpec::Host { .. }));
        has_name || !self.fallback.is_empty() || self.via.is_some()
    }

    /// What to call it in a message.
    pub fn label(&self) -> String {
        words::label(&self.name, self.fingerprint)
    }

    /// The status of a peer with these settings, to which nothing has happened.
    pub fn to_status(&self) -> PeerStatus {
        let mut status = PeerStatus::new(self.fingerprint, self.protocol);
        self.copy_to(&mut status);
        status.public_key = self.public_key();
        status.name = self.name.clone();
        status.psk_source = self.psk.clone();
        status.configured_endpoint = self.endpoint.clone();
        status
    }
}
