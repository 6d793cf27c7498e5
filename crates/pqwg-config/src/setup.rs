//! Settings as a running tunnel keeps them: requests change them, and its status reports them.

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

peer_table!(setup_struct PeerSetup => PeerChange, PeerStatus {
    /// A peer as configured, but for its allowed IPs.
    #[derive(Clone, Debug, PartialEq)]
    pub struct PeerSetup(
        /// The peer.
        pub fingerprint: Fingerprint,
        /// The handshake that its key calls for.
        pub protocol: Protocol,
    ) {
        /// Its whole key, unless this was read from a status without it.
        pub public_key: Option<PublicKey>,
        /// Where its preshared key comes from.
        pub psk: PskSource,
        /// Where to reach it.
        pub endpoint: Option<EndpointSpec>,
    }
});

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
    /// A peer with default settings.
    pub(crate) fn new(key: PublicKey) -> Self {
        Self { public_key: Some(key.clone()), ..Self::blank(key.fingerprint(), key.protocol()) }
    }

    /// The settings in a status.
    pub fn of(status: &PeerStatus) -> Self {
        let mut setup = Self::blank(status.fingerprint, status.protocol);
        setup.copy_from(status);
        setup.public_key = status.public_key.clone();
        setup.psk = status.psk_source.clone();
        setup.endpoint = status.configured_endpoint.clone();
        setup
    }

    pub(crate) fn with_defaults(&self) -> Self {
        Self { public_key: self.public_key.clone(), ..Self::blank(self.fingerprint, self.protocol) }
    }

    /// These keys, with the other settings of `former`.
    pub(crate) fn heir_of(self, former: Option<&Self>) -> Self {
        let Some(former) = former else { return self };
        let Self { fingerprint, public_key, public_key_file, previous_key, .. } = self;
        Self { fingerprint, public_key, public_key_file, previous_key, ..former.clone() }
    }

    /// Moves the settings out of `change`.
    pub(crate) fn update(&mut self, change: &mut PeerChange) {
        self.take_from(change);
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
        status.public_key = self.public_key.clone();
        status.psk_source = self.psk.clone();
        status.configured_endpoint = self.endpoint.clone();
        status
    }
}
