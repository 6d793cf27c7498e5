//! What the daemon knows of a peer beyond the protocol core.

use std::sync::Arc;
use std::time::Duration;

use pqwg_config::{Expires, PeerSetup, PskSource, Rate};
use pqwg_proto::{Device, MayReach, Now, PeerSettings, Psk};

use super::export::Exporter;
use super::paths::PeerPaths;
use super::psk::PskFeed;

pub(super) struct Peer {
    pub(super) configured: Arc<PeerSetup>,
    /// Its own rules and its groups'.
    pub(super) may_reach: Option<MayReach>,
    pub(super) paths: PeerPaths,
    pub(super) psk_feed: Option<Box<PskFeed>>,
    pub(super) exporter: Option<Box<Exporter>>,
}

impl Peer {
    /// Gives the core its settings. A tunnel's state comes of requests alone, so it has every key.
    pub(super) fn update(&self, device: &mut Device, now: Now) {
        if let Some(key) = &self.configured.public_key() {
            device.set_peer(now, key, &self.settings());
        }
    }

    pub(super) fn settings(&self) -> PeerSettings {
        let mut settings = PeerSettings::default();
        settings.psk = match &self.configured.psk {
            PskSource::None => Psk::None,
            PskSource::Key(key) => Psk::Key(key.clone()),
            _ => self
                .psk_feed
                .as_ref()
                .and_then(|feed| feed.key.clone())
                .map_or(Psk::Awaited, Psk::Key),
        };
        settings.persistent_keepalive = self.configured.persistent_keepalive;
        settings.check_timestamp = self.configured.check_timestamp;
        settings.rekey_after = self.configured.rekey_after;
        settings.relay = self.configured.relay;
        settings.may_reach.clone_from(&self.may_reach);
        settings.expires = self.configured.expires.map(Expires::unix);
        settings.rate_limit = self.configured.rate_limit.map(Rate::bits_per_second);
        settings.previous_key.clone_from(&self.configured.previous_key);
        settings.exports = self.exporter.is_some();
        settings.is_followed = self.configured.is_followed;
        settings.edition = self.configured.edition;
        settings.vouches_until = self.configured.vouches_until.map(Duration::from_secs);
        settings.is_vouched = self.configured.is_vouched;
        settings
    }

    /// What logs call it.
    pub(super) fn label(&self) -> String {
        self.configured.label()
    }
}
