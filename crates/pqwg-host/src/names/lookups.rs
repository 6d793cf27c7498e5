//! The daemon's lookups, and what their answers mean for the host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{io, thread};

use super::beside::{self, Failure};
use crate::footprint::{Footprint, Stage};
use crate::journal::Journal;
use crate::needs::{Circumstances, Needs};
use crate::{Error, Host, system};

const ANSWERS_QUEUED: usize = 1024;
/// A name can lead to ever new addresses. The oldest make way.
const MAX_ENDPOINTS: usize = 1024;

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
        let Ok(Some(footprint)) = Journal::of(&self.interface).read_head() else {
            return super::ask_system(name);
        };
        let last = footprint.notes.addresses_of(name);
        let addresses = if !footprint.notes.is_carrier(name) {
            super::ask_system(name)?
        } else if footprint.notes.is_starting && !last.is_empty() {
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
        if let Err(error) = update(interface, &answers) {
            log::warn!("cannot fit the host to an endpoint's new address: {error}");
        }
    }
}

/// Notes the carriers' addresses for a restart, and fits the host to the way to a new endpoint.
fn update(interface: &str, answers: &Answers) -> Result<(), Error> {
    let mut host = Host::lock_patiently(interface)?;
    let Some(current) = host.current.as_ref().filter(|_| host.is_set_up()) else { return Ok(()) };
    let refitted = refitted(current, answers.values().flatten().copied().collect());
    host.note(|notes| {
        for (name, addresses) in answers {
            let last = notes.addresses_of(name);
            // Name servers shuffle their answers.
            if notes.is_carrier(name)
                && BTreeSet::from_iter(&last) != BTreeSet::from_iter(addresses)
            {
                notes.unresolved.retain(|known| known != name);
                notes.resolved.retain(|(known, _)| known != name);
                notes.resolved.extend(addresses.iter().map(|&address| (name.clone(), address)));
            }
        }
    })?;
    refitted.map_or(Ok(()), |needs| host.converge(needs, Stage::Run))
}

/// The needs with these endpoints too, if that changes them. The MTU only ever falls.
fn refitted(current: &Footprint, addresses: Vec<IpAddr>) -> Option<Needs> {
    let old = current.needs.as_ref()?;
    let mut new = old.clone();
    let path_mtu = system::path_mtu(&old.name, &addresses, current.mark());
    let Circumstances { endpoints, path_mtu: narrowest, .. } = &mut new.circumstances;
    *narrowest = path_mtu.into_iter().chain(*narrowest).min();
    let is_new = |address: &IpAddr| {
        old.prefixes.covers(*address) && !old.circumstances.endpoints.contains(address)
    };
    endpoints.extend(addresses.into_iter().filter(is_new));
    endpoints.drain(
        ..endpoints.len().saturating_sub(MAX_ENDPOINTS.max(old.circumstances.endpoints.len())),
    );
    if new.device_mtu() < old.device_mtu() {
        log::info!("MTU lowered to {}, to fit the route to an endpoint", new.device_mtu());
    }
    (new != *old).then_some(new)
}
