//! The thread that keeps a tunnel in line with the server that it follows.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use pqwg_config::config::Config;
use pqwg_config::{Request, Status};
use pqwg_profile::{Following, Held, Home, HomeError};
use pqwg_proto::{Letter, Reply};

use crate::platform::call_app;
use crate::tunnel::Running;
use crate::{PqwgError, ProfileSink, TunnelConfig};

/// Only a server that floods us fills it.
const MAX_LETTERS: usize = 64;

/// A tunnel's hold on that thread, which ends when this and the letterbox are dropped.
pub(crate) struct Keeper {
    /// `None` only wakes the thread.
    letters: SyncSender<Option<Letter>>,
    has_new_config: bool,
}

struct Phone {
    running: Weak<Mutex<Option<Running>>>,
    sink: Option<Arc<dyn ProfileSink>>,
}

impl Keeper {
    pub(crate) fn new() -> (Self, Receiver<Option<Letter>>) {
        let (letters, inbox) = mpsc::sync_channel(MAX_LETTERS);
        (Self { letters, has_new_config: true }, inbox)
    }

    pub(crate) fn letterbox(&self) -> impl Fn(Letter) + Send + Sync + 'static {
        let letters = self.letters.clone();
        move |letter| drop(letters.try_send(Some(letter)))
    }

    pub(crate) fn start_anew(&mut self) {
        self.has_new_config = true;
        let _ = self.letters.try_send(None);
    }
}

/// The app's store lags behind the tunnel, and must not bring a removed member back.
pub(crate) fn with_latest_profile(
    new: Arc<TunnelConfig>,
    former: &TunnelConfig,
) -> Arc<TunnelConfig> {
    let is_latest = |held: &&Held| {
        Some(*held.pin) == new.own.interface.follow
            && new.profile.as_ref().is_none_or(|given| given.serial <= held.serial)
    };
    match former.profile.as_ref().filter(is_latest) {
        Some(held) => TunnelConfig::of(new.own.clone(), Some(held.clone())).into(),
        None => new,
    }
}

pub(crate) fn spawn(
    running: Weak<Mutex<Option<Running>>>,
    letters: Receiver<Option<Letter>>,
    sink: Option<Arc<dyn ProfileSink>>,
) -> Result<(), PqwgError> {
    let thread = std::thread::Builder::new().name("pqwg-follow".into());
    let started = thread.spawn(move || Phone { running, sink }.follow(&letters));
    started.map(drop).map_err(PqwgError::unavailable)
}

impl Phone {
    fn follow(mut self, letters: &Receiver<Option<Letter>>) {
        let (mut following, mut letter) = (None, None);
        while let Ok(new) = self.with(|running| Ok(take_new_config(running))) {
            if let Some(config) = new {
                following = Following::new(config.own.clone(), config.profile.clone());
            }
            let wait = following.as_mut().and_then(|following: &mut Following| {
                if let Some(letter) = letter.take() {
                    following.take(letter, &mut self);
                }
                following.poll(&mut self)
            });
            letter = match letters.recv_timeout(wait.unwrap_or(Duration::MAX)) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok().flatten(),
            };
        }
    }

    fn with<T>(
        &self,
        action: impl FnOnce(&mut Running) -> Result<T, PqwgError>,
    ) -> Result<T, PqwgError> {
        let running = self.running.upgrade().ok_or(PqwgError::Stopped)?;
        action(running.lock().as_mut().ok_or(PqwgError::Stopped)?)
    }

    fn keep(&self, held: &Held) -> Result<(), HomeError> {
        let Some(sink) = &self.sink else { return Ok(()) };
        Ok(call_app(|| sink.keep(held.to_bytes()))?)
    }
}

impl Home for Phone {
    fn post(&mut self, reply: Reply) {
        let _ = self.with(|running| {
            running.tunnel.post(reply);
            Ok(())
        });
    }

    fn request(&mut self, request: Request) -> Result<(), HomeError> {
        Ok(self.with(|running| Ok(running.tunnel.apply(request)?))?)
    }

    fn status(&mut self) -> Result<Status, HomeError> {
        Ok(self.with(|running| Ok(running.tunnel.status()?))?)
    }

    fn store(&mut self, held: &Held) -> Result<(), HomeError> {
        self.with(|running| {
            running.wanted.config = holding(running, held);
            Ok(())
        })?;
        self.keep(held)
    }

    /// The app may have changed the own config since `_` was made.
    fn apply(&mut self, _: &Config, held: &Held) -> Result<(), HomeError> {
        self.with(|running| {
            let config = holding(running, held);
            running.update(|wanted| wanted.config = config)
        })?;
        self.keep(held)
    }
}

fn take_new_config(running: &mut Running) -> Option<Arc<TunnelConfig>> {
    std::mem::take(&mut running.keeper.has_new_config).then(|| running.wanted.config.clone())
}

fn holding(running: &Running, held: &Held) -> Arc<TunnelConfig> {
    TunnelConfig::of(running.wanted.config.own.clone(), Some(held.clone())).into()
}
