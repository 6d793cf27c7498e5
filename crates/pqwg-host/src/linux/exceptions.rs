//! What `KillSwitchAllow` lets past the tunnel. No system calls.

use ipnet::IpNet;

use crate::{Error, Needs};

/// The listed prefixes, less what is meant for the tunnel: that must not leak when the daemon dies.
pub(super) fn allowed(needs: &Needs<'_>) -> Result<Vec<IpNet>, Error> {
    let interface = needs.interface;
    let listed = &interface.kill_switch_allow;
    if (interface.kill_switch != pqwg_config::config::KillSwitch::On) || listed.is_empty() {
        return Ok(Vec::new());
    }
    let joined = IpNet::aggregate(listed);
    if let Some(&everything) = joined.iter().find(|prefix| prefix.prefix_len() == 0) {
        return Err(Error::AllowsEverything(everything));
    }
    let name_servers = interface.dns.iter().map(|&server| IpNet::from(server));
    let likely = name_servers.chain(interface.addresses.iter().filter_map(likely_network));
    let ours: Vec<_> = (interface.addresses.iter().map(IpNet::trunc))
        .chain(needs.peers.iter().flat_map(|peer| &peer.allowed_ips).copied())
        .chain(likely.filter(|&prefix| !listed.iter().any(|it| it.trunc() == prefix)))
        .collect();
    let mut left = Vec::new();
    listed.iter().for_each(|prefix| subtract(prefix.trunc(), &ours, &mut left));
    Ok(IpNet::aggregate(&left))
}

/// A full tunnel's config gives the client a single address, and nowhere names the tunnel's network.
fn likely_network(address: &IpNet) -> Option<IpNet> {
    let around = IpNet::new(address.addr(), if address.addr().is_ipv4() { 24 } else { 64 }).ok()?;
    (address.prefix_len() == address.max_prefix_len()).then(|| around.trunc())
}

/// Adds to `left` what remains of `prefix` without those of `holes` that lie in it.
fn subtract(prefix: IpNet, holes: &[IpNet], left: &mut Vec<IpNet>) {
    let holes: Vec<_> = holes.iter().copied().filter(|hole| prefix.contains(hole)).collect();
    if holes.is_empty() {
        left.push(prefix);
    } else if !holes.contains(&prefix) {
        let halves = prefix.subnets(prefix.prefix_len() + 1).into_iter().flatten();
        halves.for_each(|half| subtract(half, &holes, left));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::needs::tests::config;

    fn allowed_by(interface: &str) -> Result<String, Error> {
        let config = config(interface, "AllowedIPs = 0.0.0.0/0, 10.0.0.128/26");
        let allowed = allowed(&Needs::new("wg0", &config, &[]))?;
        Ok(allowed.iter().map(IpNet::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn what_is_meant_for_the_tunnel_is_left_out_unless_it_is_named_itself() {
        for (lines, expected) in [
            ("KillSwitchAllow = 192.168.1.7/24, 192.168.1.9, fd00::/8", "192.168.1.0/24 fd00::/8"),
            ("KillSwitchAllow = 10.0.0.0/24\nAddress = 10.0.0.2/25", "10.0.0.192/26"),
            (
                "KillSwitchAllow = 10.0.0.0/24, 10.0.0.130\nAddress = 10.0.0.2/25",
                "10.0.0.130/32 10.0.0.192/26",
            ),
            ("KillSwitchAllow = 10.7.0.0/23\nAddress = 10.7.0.2/32", "10.7.1.0/24"),
            ("KillSwitchAllow = fd07::/63\nAddress = fd07::2", "fd07:0:0:1::/64"),
            ("KillSwitchAllow = 10.0.0.128/25\nTable = off", "10.0.0.192/26"),
            ("KillSwitchAllow = 10.1.0.0/30\nDNS = 10.1.0.1", "10.1.0.0/32 10.1.0.2/31"),
            ("KillSwitchAllow = 10.1.0.0/30, 10.1.0.1\nDNS = 10.1.0.1", "10.1.0.0/30"),
        ] {
            assert_eq!(allowed_by(&format!("KillSwitch = true\n{lines}")).unwrap(), expected);
            assert_eq!(allowed_by(lines).unwrap(), "");
        }
    }

    #[test]
    fn everything_cannot_be_allowed_even_in_halves() {
        let refusal = allowed_by("KillSwitch = true\nKillSwitchAllow = ::/1, 8000::/1");
        assert!(matches!(refusal, Err(Error::AllowsEverything(_))));
    }
}
