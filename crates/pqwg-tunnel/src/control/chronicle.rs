//! Says when the history is worth saving. No timer runs for it while nothing happens.

use std::time::Duration;

use pqwg_config::{History, MAX_PEERS};
use pqwg_proto::{Device, Fingerprint, Output, PeerHistory};
use tokio::time::{Instant, sleep_until};

use crate::sys;

/// The least time between two saves, for each peer, since a save takes a pass over them all.
const PAUSE: Duration = Duration::from_micros(100);
/// A handshake that changes nothing but times is saved only if the last save is this old.
const STALE: Duration = Duration::from_secs(600);
/// A follower can change its edition with each note, so that is saved no sooner after the last save.
const EDITIONS_PAUSE: Duration = Duration::from_secs(10);
/// While the clock is behind them, each hello is dated a tick after the last. This covers those of `STALE`.
const TICKS_SECS: u64 = 5;
/// How long a peer that is not configured is remembered.
const ABSENCE_SECS: u64 = 90 * 86_400;

type Save = Box<dyn Fn(&History) + Send>;

#[derive(Default)]
pub(crate) struct Chronicle {
    save: Option<Save>,
    saved: History,
    saved_at: Option<Instant>,
    due: Option<Instant>,
}

impl Chronicle {
    pub(crate) fn new(saved: History, save: Save) -> Self {
        Self { save: Some(save), saved, ..Self::default() }
    }

    pub(super) fn recall(&self, device: &mut Device) {
        self.saved.recalled().for_each(|(peer, history)| device.recall(peer, history));
        // A crash may have kept later hellos out of the file.
        let margins = [
            (self.saved.latest, (STALE + PAUSE * MAX_PEERS as u32).as_secs()),
            (self.saved.hello, TICKS_SECS),
        ];
        let now = sys::now().unix.as_secs();
        for (time, margin) in margins.into_iter().filter(|&(time, _)| time > now) {
            device.date_hellos_after(time + margin);
        }
    }

    pub(super) fn note(&mut self, output: &Output, device: &Device) {
        if self.save.is_none() {
            return;
        }
        let is_news = match *output {
            Output::Established(peer) => {
                let key = |history: &PeerHistory| history.seen.map(|(_, own)| own);
                self.saved_at.is_none()
                    || sys::now().unix.as_secs().abs_diff(self.saved.latest) >= STALE.as_secs()
                    || self.saved.peers.get(&peer).and_then(key)
                        != device.peer(sys::now(), peer).and_then(|info| key(&info.history))
            }
            Output::Expired(_)
            | Output::Unvouched(_)
            | Output::Readmitted(_)
            | Output::Holds(_) => true,
            _ => false,
        };
        if is_news {
            let least =
                if matches!(output, Output::Holds(_)) { EDITIONS_PAUSE } else { Duration::ZERO };
            let pause = least.max(PAUSE * self.saved.peers.len() as u32);
            let due = self.saved_at.map_or_else(Instant::now, |at| at + pause);
            self.due = Some(self.due.map_or(due, |other| other.min(due)));
        }
    }

    pub(super) async fn is_due(&self) {
        match self.due {
            Some(due) => sleep_until(due).await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn save(&mut self, device: &Device, is_configured: impl Fn(&Fingerprint) -> bool) {
        self.due = None;
        // A start that failed before its config was applied has nothing to add.
        let Some(save) = self.save.as_ref().filter(|_| device.peers().next().is_some()) else {
            return;
        };
        let latest = sys::now().unix.as_secs();
        let is_kept = |(peer, history): &(Fingerprint, PeerHistory)| {
            let time = history.seen.map(|(time, _)| time).or(history.expired);
            is_configured(peer) || time >= Some(latest.saturating_sub(ABSENCE_SECS))
        };
        let peers = device.histories().filter(is_kept).take(MAX_PEERS).collect();
        self.saved = History { latest, hello: device.latest_hello().max(self.saved.hello), peers };
        self.saved_at = Some(Instant::now());
        save(&self.saved);
    }
}
