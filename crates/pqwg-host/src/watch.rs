//! The daemon's thread that keeps the host as planned. It sleeps until the kernel tells of a change.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::footprint::{Footprint, Stage};
use crate::journal::Journal;
use crate::{Error, Host, system, unix_time};

/// One round answers a burst of changes.
const SETTLE: Duration = Duration::from_millis(20);
/// However busy the host, a repair waits no longer than this.
const LONGEST_REST: Duration = Duration::from_millis(500);
/// So many repairs in a row, each soon after the last, mean that a program is undoing them.
const FIGHT: u32 = 12;
const SOON: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(5);

/// Starts the thread, which lasts as long as the process.
pub fn watch(name: &str) -> io::Result<()> {
    let (events, name) = (system::Events::open(name)?, name.to_owned());
    thread::Builder::new().name("host".into()).spawn(move || {
        let Err(error) = Watcher::default().run(&name, events);
        log::error!("no longer watching the host: {error}");
    })?;
    Ok(())
}

#[derive(Default)]
struct Watcher {
    /// What the present run of repairs has put back. Each kind is logged once in it.
    repaired: BTreeSet<&'static str>,
    repairs: u32,
    last_repair: Option<Instant>,
}

impl Watcher {
    fn run(
        mut self,
        name: &str,
        mut events: system::Events,
    ) -> io::Result<std::convert::Infallible> {
        let (mut limit, mut rest) = (None, SETTLE);
        loop {
            events.wait(limit)?;
            thread::sleep(rest);
            events.drain();
            let start = Instant::now();
            limit = self.round(name).unwrap_or_else(|error| {
                log::warn!("cannot check the host: {error}");
                Some(RETRY)
            });
            rest = match self.repairs {
                FIGHT.. => LONGEST_REST,
                _ => (2 * start.elapsed()).clamp(SETTLE, LONGEST_REST),
            };
        }
    }

    /// Repairs what needs it, and says when to look again if nothing else happens.
    fn round(&mut self, name: &str) -> Result<Option<Duration>, Error> {
        let Some(seen) = Journal::of(name).read()? else { return Ok(None) };
        if seen.notes.is_starting {
            return Ok(Some(LONGEST_REST));
        }
        // Most events change nothing of ours, and commands should not wait while we find that out.
        if !seen.is_running() || is_in_order(&seen) {
            return Ok(None);
        }
        let mut host = Host::lock_patiently(name)?;
        let Some(mut needs) = host.needs().filter(|_| host.is_set_up()).cloned() else {
            return Ok(None);
        };
        let pause = &mut needs.circumstances.paused_until;
        pause.take_if(|end| *end <= unix_time());
        let pause = pause.map(|end| Duration::from_secs(end.saturating_sub(unix_time())));

        let before = host.warnings();
        let outcome = host.converge_with(needs, Stage::Run, |_| Ok(()));
        host.warn_of_all_but(&before);
        let (trouble, again) = match outcome {
            Ok(restored) => (self.count(restored, Instant::now()), SOON),
            Err(error) => (Some(format!("cannot keep the host as planned: {error}")), RETRY),
        };
        let again = trouble.is_some().then_some(again);
        host.note(|notes| {
            if let Some(trouble) = trouble.as_ref().filter(|_| trouble != notes.trouble) {
                log::warn!("{trouble}");
            }
            notes.trouble = trouble;
        })?;
        Ok(again.into_iter().chain(pause).min())
    }

    /// Notes a round's repairs, and names a fight.
    fn count(&mut self, restored: BTreeSet<&'static str>, now: Instant) -> Option<String> {
        if self.last_repair.is_some_and(|last| now - last >= SOON) {
            *self = Self::default();
        }
        let news = Vec::from_iter(restored.difference(&self.repaired).copied());
        if !news.is_empty() {
            log::warn!("restored {}, which something else had changed", news.join(", "));
        }
        if !restored.is_empty() {
            (self.repairs, self.last_repair) = (self.repairs + 1, Some(now));
            self.repaired.extend(restored);
        }
        let kinds = Vec::from_iter(self.repaired.iter().copied()).join(", ");
        (self.repairs >= FIGHT).then(|| {
            format!("another program keeps changing our {kinds}; they are restored twice a second")
        })
    }
}

fn is_in_order(Footprint { needs, plan, notes }: &Footprint) -> bool {
    needs.as_ref().is_none_or(|needs| {
        notes.trouble.is_none()
            && needs.circumstances.paused_until.is_none()
            && plan.next(needs, Stage::Run).is_ok_and(|next| next == *plan)
            && plan.lost(plan, &needs.name).is_ok_and(|lost| lost.is_empty())
    })
}

impl Host {
    /// For the daemon, which has nobody to give up to.
    pub(crate) fn lock_patiently(name: &str) -> Result<Self, Error> {
        loop {
            match Self::try_lock(name)? {
                Some(host) => return Ok(host),
                None => thread::sleep(SETTLE),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_in_quick_succession_are_a_fight_until_they_stop() {
        let (mut watcher, start) = (Watcher::default(), Instant::now());
        let mut at = |tenths: u32, kinds: &[&'static str]| {
            watcher.count(kinds.iter().copied().collect(), start + tenths * SOON / 20)
        };
        assert!((0..50).all(|round| at(round * 20, &["routes"]).is_none()));
        let fight = (2000..2012).map(|tenths| at(tenths, &["routes"])).last().flatten();
        assert!(fight.unwrap().contains("keeps changing our routes"));
        assert!(at(2020, &[]).is_some());
        assert_eq!(at(2040, &[]), None);
    }
}
