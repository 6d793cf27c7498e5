//! The keeper: the supervisor's thread that holds the config's secrets, and reads the tunnel's letters.
//!
//! It starts with the first letter or followed peer, so a daemon with neither pays nothing.

mod admitting;
mod home;
mod inbox;

use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::thread;

use pqwg_config::config::{self, Config};
use pqwg_profile::{Following, Held, Publisher};
use pqwg_proto::{Fingerprint, Letter, Reply};

use self::admitting::Admitting;
use self::inbox::{Inbox, Mail};
use crate::sys;

/// The supervisor's handle. No call blocks.
pub(super) struct Keeper {
    inbox: Arc<Inbox>,
    place: Arc<Place>,
    start: Once,
    admitting: Admitting,
}

/// What the keeper works on.
pub(super) struct Place {
    pub(super) name: String,
    /// The daemon's `--config`. Otherwise `pqwg up` has left the path in the journal.
    pub(super) config: Option<PathBuf>,
    pub(super) options: config::Options,
    /// Passes a reply to the tunnel. It is called on the keeper's threads, and may block.
    pub(super) post: Box<dyn Fn(Reply) + Send + Sync>,
}

struct Work {
    place: Arc<Place>,
    /// The peers that the tunnel has, in order. One that the file alone has gets no profile.
    running: Vec<Fingerprint>,
    is_followed: bool,
    publisher: Option<Publisher>,
    following: Option<Following>,
}

impl Keeper {
    pub(super) fn new(place: Place) -> Self {
        let place = Arc::new(place);
        let admitting = Admitting::new(place.clone());
        Self { inbox: Arc::default(), place, start: Once::new(), admitting }
    }

    /// Takes a letter from the worker. Gives it back if too many wait.
    pub(super) fn deliver(&self, letter: Letter) -> Result<(), Letter> {
        if let Letter::Claim(claim) = letter {
            self.admitting.judge(claim);
            return Ok(());
        }
        self.wake();
        self.inbox.put(letter)
    }

    /// A `NextPublicKey` may have connected.
    pub(super) fn look_for_next_keys(&self) {
        self.admitting.look_for_next_keys();
    }

    /// A request has been applied that may go with a change to the config. It leaves these peers.
    pub(super) fn applied(&self, running: Vec<Fingerprint>, follows: bool, admits: bool) {
        self.admitting.read_config(admits);
        self.inbox.put_running(running);
        if follows {
            self.wake();
        }
    }

    fn wake(&self) {
        self.start.call_once(|| {
            let (inbox, place) = (self.inbox.clone(), self.place.clone());
            let work = move || Work::new(place).run(&inbox);
            if let Err(error) = thread::Builder::new().name("keeper".into()).spawn(work) {
                log::warn!("cannot follow or be followed: {error}");
            }
        });
    }
}

impl Place {
    fn path(&self) -> Option<PathBuf> {
        pqwg_host::config_path(&self.name).or_else(|| self.config.clone())
    }
}

impl Work {
    fn new(place: Arc<Place>) -> Self {
        Self { place, running: Vec::new(), is_followed: false, publisher: None, following: None }
    }

    fn run(mut self, inbox: &Inbox) {
        loop {
            let wait = self.following.as_mut().and_then(|it| it.poll(&mut &*self.place));
            match inbox.next(wait) {
                Some(Mail::Running(running)) => {
                    self.running = running;
                    self.read_config();
                }
                Some(Mail::Letter(letter)) => self.take(letter),
                None => {}
            }
        }
    }

    fn take(&mut self, letter: Letter) {
        match letter {
            Letter::Followed if !self.is_followed => {
                self.is_followed = true;
                self.read_config();
            }
            Letter::Question(from, question) => {
                // A signature with stale coins is as good, so a failing generator stops nothing.
                let mut coins = [0; 32];
                let _ = getrandom::fill(&mut coins);
                let answer =
                    self.publisher.as_ref().and_then(|it| it.answer(from, &question, &coins));
                (self.place.post)(Reply::Answer(from, answer.unwrap_or_default()));
            }
            letter => {
                if let Some(following) = &mut self.following {
                    following.take(letter, &mut &*self.place);
                }
            }
        }
    }

    /// A file that cannot be read leaves all as it was, but a peer that has gone is in no profile.
    fn read_config(&mut self) {
        let Some(path) = self.place.path() else { return };
        let own = Config::load_with(&path, self.place.options.without_profile());
        if self.is_followed {
            self.publish(own.as_ref().ok());
        }
        let read = own.and_then(|own| {
            let held = own.interface.follow.map(|_| Held::load(&path)).transpose()?.flatten();
            match &mut self.following {
                Some(following) if *following.own() == own => following.note_reload(held),
                following => *following = Following::new(own, held),
            }
            Ok(())
        });
        if let Err(error) = read {
            log::warn!("profiles stay as they were: {error}");
        }
        sys::release_memory();
    }

    fn publish(&mut self, config: Option<&Config>) {
        let is_running = |id| self.running.binary_search(&id).is_ok();
        if let Some(config) = config {
            let resolvers = pqwg_host::upstream_resolvers();
            self.publisher = Publisher::new(&self.place.name, config, is_running, &resolvers)
                .inspect_err(|cause| {
                    log::warn!("a peer follows this server, and gets no profile: {cause}")
                })
                .ok();
        } else if let Some(publisher) = &mut self.publisher {
            publisher.retain(is_running);
        }
        (self.place.post)(Reply::Editions(
            self.publisher.iter().flat_map(Publisher::editions).collect(),
        ));
    }
}
