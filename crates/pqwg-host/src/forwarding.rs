//! Hints for a server whose peers want to go further than it, and which does not forward.

use pqwg_config::Status;
use pqwg_config::config::{Forward, InterfaceConfig};

use crate::{device, system};

/// A hint for each family of the interface's addresses that the host will not forward.
pub fn forwarding_lacks(name: &str, interface: &InterfaceConfig) -> Vec<String> {
    let mut hooks = interface.pre_up.iter().chain(&interface.post_up);
    if interface.forward.is_some_and(|forward| forward != Forward::Off)
        || (device(name).is_none() && hooks.any(|hook| hook.contains("forward")))
    {
        return Vec::new();
    }
    hints(name, |ipv6| interface.addresses.iter().any(|own| own.addr().is_ipv6() == ipv6))
}

/// A hint for each family in which the host has been dropping packets for want of forwarding.
pub fn forwarding_faults(name: &str, status: &Status) -> Vec<String> {
    // IPv4's count is for the whole host, so it says something only of an interface that serves.
    let serves = status
        .peers
        .iter()
        .any(|peer| peer.configured_endpoint.is_none() && peer.latest_handshake.is_some());
    hints(name, |ipv6| (ipv6 || serves) && system::has_refused_to_forward(name, ipv6))
}

fn hints(name: &str, is_wanted: impl Fn(bool) -> bool) -> Vec<String> {
    let hint = |(ipv6, family)| {
        (is_wanted(ipv6) && !system::is_forwarding(name, ipv6)).then(|| {
            format!(
                "this host does not forward {family}, so the peers of {name} reach nothing beyond \
                 it; if they should, {}",
                system::HOW_TO_FORWARD
            )
        })
    };
    [(false, "IPv4"), (true, "IPv6")].into_iter().filter_map(hint).collect()
}
