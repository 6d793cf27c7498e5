//! The daemon's lookups, and what their answers mean for the host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{io, thread};

use super::beside::{self, Failure};
use crate::footprint::{Footprint, Item, Step};
use crate::journal::Journal;
use crate::{Error, Host, needs, system};

const ANSWERS_QUEUED: usize = 1024;

type Answers = BTreeMap<String, Vec<IpAddr>>;

/// Looks up endpoints for one interface's daemon, also while its own tunnel is in the way.
pub struct Lookups {
    interface: String,
    /// To a thread that may have to wait for the interface's lock.
    answers: OnceLock<SyncSender<(String, Vec<IpAddr>)>>,
}

impl Lookups {
    /// Does nothing until the first lookup.
    pub fn new(interface: &str) -> Self {
        Self { interface: interface.to_owned(), answers: OnceLock::new() }
    }

    /// Every address of `name`, of both families. It blocks.
    pub fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let Ok(Some(footprint)) = Journal::of(&self.interface).read_without_routes() else {
            return super::ask_system(name);
        };
        let last = footprint.addresses_of(name);
        let addresses = if !footprint.is_carrier(name) {
            super::ask_system(name)?
        } else if footprint.is_starting && !last.is_empty() {
            // `up` has only just asked.
            return Ok(last);
        } else {
            match beside::look_up(name, &footprint) {
                Ok(addresses) => addresses,
                Err(Failure::NoSuchName(cause)) => return Err(cause),
                Err(Failure::NoAnswer(cause)) if last.is_empty() => return Err(cause),
                // What keeps the name servers away keeps the peer away, and is not the name's fault.
                Err(Failure::NoAnswer(_)) => return Ok(beside::routable_first(last, &footprint)),
            }
        };
        let answers = self.answers.get_or_init(|| {
            let (sender, answers) = mpsc::sync_channel(ANSWERS_QUEUED);
            let interface = self.interface.clone();
            let _ = thread::Builder::new().spawn(move || follow(&interface, &answers));
            sender
        });
        let _ = answers.try_send((name.to_owned(), addresses.clone()));
        Ok(addresses)
    }
}

fn follow(interface: &str, queue: &Receiver<(String, Vec<IpAddr>)>) {
    while let Ok(first) = queue.recv() {
        let answers = [first].into_iter().chain(queue.try_iter()).collect();
        let mut attempts = std::iter::repeat_with(|| update(interface, &answers));
        if let Some(Err(error)) = attempts.find(|result| !matches!(result, Err(Error::Busy(_)))) {
            log::warn!("cannot fit the host to an endpoint's new address: {error}");
        }
    }
}

/// Notes the carriers' addresses for a restart, and lowers an automatic MTU that no longer fits.
fn update(interface: &str, answers: &Answers) -> Result<(), Error> {
    let Some(glimpse) = Journal::of(interface).read_without_routes()? else { return Ok(()) };
    if !glimpse.is_starting && updated(interface, &glimpse, answers) == glimpse {
        return Ok(());
    }
    let mut host = Host::lock(interface)?;
    let Some(current) = &host.current else { return Ok(()) };
    let next = updated(interface, current, answers);
    if let Some(mtu) = next.mtu().filter(|&mtu| Some(mtu) != current.mtu()) {
        system::apply(interface, &Step::Add(vec![&Item::DeviceUp { mtu }]))?;
        log::info!("MTU lowered to {mtu}, to fit the route to an endpoint");
    }
    host.record(next)
}

fn updated(interface: &str, current: &Footprint, answers: &Answers) -> Footprint {
    let mut next = current.clone();
    for (name, addresses) in answers {
        let last = current.addresses_of(name);
        // Name servers shuffle their answers.
        if current.is_carrier(name) && BTreeSet::from_iter(&last) != BTreeSet::from_iter(addresses)
        {
            next.unresolved.retain(|known| known != name);
            next.resolved.retain(|(known, _)| known != name);
            next.resolved.extend(addresses.iter().map(|&address| (name.clone(), address)));
        }
    }
    let addresses: Vec<_> = answers.values().flatten().copied().collect();
    if let Some(mtu) = current.mtu().filter(|_| current.automatic_mtu)
        && let Some(path_mtu) = system::path_mtu(interface, &addresses, current)
    {
        let fitting = needs::fitting_mtu(path_mtu, current.uses_ipv6());
        next.items.remove(&Item::DeviceUp { mtu });
        next.items.insert(Item::DeviceUp { mtu: mtu.min(fitting) });
    }
    next
}
