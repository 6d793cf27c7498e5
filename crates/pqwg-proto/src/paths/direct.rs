//! Rule P6: finding a direct path to a peer that is reached by relay.
//!
//! ```text
//! ask the hub for our address ─▶ send Addresses ─▶ the peer's Addresses come ─▶ probe each
//! ```
//!
//! Both ends probe at once, and so each opens its own NAT for the other.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{Context, PathProbe, Step, Way};
use crate::time::Moment;

/// In one Addresses note.
pub(crate) const MAX_ADDRESSES: usize = 8;

/// The plaintext of a Probe to an address that the peer named. No other plaintext has this length,
/// so such a datagram is known if the host routes it back into the tunnel.
pub(crate) const SMALL_PROBE_LEN: usize = 13;

/// How long after an Addresses note its sender's addresses are probed.
const WINDOW: Duration = Duration::from_secs(2);
const PROBES_PER_TARGET: u8 = 5;
pub(super) const PROBE_INTERVAL: Duration = Duration::from_millis(400);

/// At most so many addresses are probed in any such time.
const MAX_TARGETS: usize = 16;
const TARGET_MEMORY: Duration = Duration::from_secs(5);

/// How long the hub's Echo is awaited, and how often it is looked for.
const HUB_PATIENCE: Duration = Duration::from_secs(1);
const HUB_POLL: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct Direct {
    announcement: Option<Announcement>,
    window_ends_at: Moment,
    targets: Vec<Target>,
    pub(super) has_announced: bool,
}

/// An Addresses note that we are about to send.
struct Announcement {
    wants_answer: bool,
    asked_hub_at: Option<Moment>,
    due_at: Moment,
}

struct Target {
    address: SocketAddr,
    probes_left: u8,
    due_at: Moment,
    forget_at: Moment,
}

impl Direct {
    pub(super) fn announce(&mut self, now: Moment, wants_answer: bool) {
        let fresh = Announcement { wants_answer, asked_hub_at: None, due_at: now };
        self.announcement.get_or_insert(fresh).wants_answer |= wants_answer;
    }

    pub(super) fn take_addresses(
        &mut self,
        now: Moment,
        wants_answer: bool,
        addresses: impl Iterator<Item = SocketAddr>,
    ) {
        self.window_ends_at = now + WINDOW;
        addresses.for_each(|address| self.consider(now, address));
        if wants_answer {
            self.announce(now, false);
        }
    }

    /// Plans probes of an address, within the limits.
    pub(super) fn consider(&mut self, now: Moment, address: SocketAddr) {
        self.targets.retain(|target| now < target.forget_at);
        if now < self.window_ends_at
            && may_be_probed(address)
            && self.targets.len() < MAX_TARGETS
            && self.targets.iter().all(|target| target.address != address)
        {
            let (probes_left, forget_at) = (PROBES_PER_TARGET, now + TARGET_MEMORY);
            self.targets.push(Target { address, probes_left, due_at: now, forget_at });
        }
    }

    /// Sends nothing more. The addresses that were tried still count against the limit.
    pub(super) fn stop(&mut self) {
        (self.announcement, self.window_ends_at) = (None, Moment::ZERO);
        self.targets.iter_mut().for_each(|target| target.probes_left = 0);
    }

    pub(super) fn poll(&mut self, now: Moment, context: Context, steps: &mut Vec<Step>) {
        for target in self.targets.iter_mut().filter(|it| it.probes_left > 0 && it.due_at <= now) {
            if now >= self.window_ends_at {
                target.probes_left = 0;
                continue;
            }
            target.probes_left -= 1;
            (target.due_at, target.forget_at) = (now + PROBE_INTERVAL, now + TARGET_MEMORY);
            steps.push(Step::Probe(PathProbe { path: Way::udp(target.address), is_small: true }));
        }
        let Some(announcement) = self.announcement.as_mut().filter(|it| it.due_at <= now) else {
            return;
        };
        announcement.due_at = now + HUB_POLL;
        match announcement.asked_hub_at {
            None => {
                announcement.asked_hub_at = Some(now);
                steps.push(Step::AskHub);
            }
            Some(asked) if context.hub_echoed_at >= Some(asked) || now >= asked + HUB_PATIENCE => {
                steps.push(Step::Announce { wants_answer: announcement.wants_answer });
                (self.announcement, self.has_announced) = (None, true);
            }
            Some(_) => {}
        }
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        let probes = self.targets.iter().filter(|it| it.probes_left > 0).map(|it| it.due_at);
        probes.chain(self.announcement.as_ref().map(|it| it.due_at)).min()
    }
}

/// Whether an address could be another host's.
pub(crate) fn may_be_probed(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    let is_special = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(address.port() == 0
        || is_special
        || ip.is_unspecified()
        || ip.is_loopback()
        || ip.is_multicast())
}
