//! What a peer may reach, how fast, and until when.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::access::{Denial, Filter};
use crate::queues::Share;
use crate::time::Moment;
use crate::{MayReach, Now};

pub(crate) struct Limits {
    /// In whole seconds of Unix time.
    expires: AtomicU64,
    added_at: Moment,
    /// One for each direction.
    pub(crate) shares: [Share; 2],
    /// It comes with the first rule or packet, so that a peer which never connects costs little.
    filter: Mutex<Option<Box<Filter>>>,
}

impl Limits {
    pub(crate) fn new(now: Moment) -> Self {
        Self {
            expires: u64::MAX.into(),
            added_at: now,
            shares: Default::default(),
            filter: None.into(),
        }
    }

    pub(crate) fn set_expiry(&self, expires: Option<Duration>) {
        self.expires.store(expires.map_or(u64::MAX, |time| time.as_secs()), Relaxed);
    }

    /// Asked of the wall clock for each batch, so that neither a suspend nor a step is missed.
    pub(crate) fn has_expired(&self, now: Now) -> bool {
        now.unix.as_secs() >= self.expires.load(Relaxed)
    }

    pub(crate) fn set_rules(&self, rules: Option<&MayReach>) {
        if rules.is_some() || self.filter.lock().is_some() {
            self.with_filter(|filter| filter.set_rules(rules));
        }
    }

    pub(crate) fn with_filter<T>(&self, work: impl FnOnce(&mut Filter) -> T) -> T {
        work(self.filter.lock().get_or_insert_with(|| Box::new(Filter::new(self.added_at))))
    }

    pub(crate) fn take_filter_of(&self, former: &Self) {
        let filter = former.filter.lock().take();
        *self.filter.lock() = filter;
    }

    /// How many packets the rules have kept out, and the latest.
    pub(crate) fn denials(&self) -> (u64, Option<Denial>) {
        self.filter.lock().as_ref().map_or((0, None), |it| (it.denials, it.last_denial))
    }
}
