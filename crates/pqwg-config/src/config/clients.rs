//! What a server's config says of its clients in short, spelled out for the daemon.

use std::borrow::Cow;

use pqwg_proto::{IpNet, Reach, ReachError};

use super::{Config, InterfaceConfig, PeerConfig, value};
use crate::PskSource;

impl Config {
    /// The peers that the daemon is given: `peers`, and after them their successors.
    pub(crate) fn running_peers(&self) -> impl Iterator<Item = Cow<'_, PeerConfig>> {
        let successors = self.peers.iter().filter_map(PeerConfig::successor).map(Cow::Owned);
        self.peers.iter().map(Cow::Borrowed).chain(successors)
    }
}

impl PeerConfig {
    /// Its own addresses. Where `ClientAddress` does not say, or an edit of `AllowedIPs` has left
    /// that behind, they are its single allowed IPs within the server's subnets, or else all the single ones.
    pub fn own_addresses(&self, server: &InterfaceConfig) -> Vec<IpNet> {
        self.recorded_addresses().unwrap_or_else(|| {
            let hosts = self.allowed_ips.iter().filter(|it| it.prefix_len() == it.max_prefix_len());
            let is_inside = |host: &IpNet| server.addresses.iter().any(|it| it.contains(host));
            let (inside, outside): (Vec<_>, _) = hosts.copied().partition(is_inside);
            if inside.is_empty() { outside } else { inside }
        })
    }

    /// `ClientAddress`, if it holds.
    pub fn recorded_addresses(&self) -> Option<Vec<IpNet>> {
        let is_allowed = |address| self.allowed_ips.iter().any(|prefix| prefix.contains(address));
        let holds =
            !self.client_addresses.is_empty() && self.client_addresses.iter().all(is_allowed);
        holds.then(|| self.client_addresses.iter().copied().map(IpNet::from).collect())
    }

    /// What its own config sends to this server: the tunnel's networks, and `ClientRoutes`.
    pub fn given_routes(&self, server: &InterfaceConfig) -> Vec<IpNet> {
        let all = server.addresses.iter().chain(&self.client_routes).map(IpNet::trunc);
        let defaults: Vec<_> = all.clone().filter(|route| route.prefix_len() == 0).collect();
        let is_needed = |route: &IpNet| {
            route.prefix_len() == 0 || !defaults.iter().any(|it| it.contains(route))
        };
        let mut routes: Vec<_> = all.filter(is_needed).collect();
        routes.sort_unstable();
        routes.dedup();
        routes
    }

    /// The peer that stands for `NextPublicKey`. It can make a handshake, and nothing else.
    pub fn successor(&self) -> Option<Self> {
        let outside = self.psk.clone().filter(|psk| !matches!(psk, PskSource::Key(_)));
        Some(Self {
            line: self.line,
            psk: self.next_psk.clone().map(value::psk).or(outside),
            expires: self.expires,
            is_next_key: Some(true),
            ..Self::blank(self.next_public_key.clone().filter(|_| !self.is_shared)?)
        })
    }

    /// Notes the words in a line of `MayReach` that are no rule, and gives the rest if there is any.
    pub(super) fn take_reach_words(&mut self, line: &str) -> Option<String> {
        let (mut rules, mut has_word) = (Vec::new(), false);
        for entry in value::list(line, |entry| Ok(entry.to_ascii_lowercase())).flatten() {
            has_word |= entry == "routes" || entry == "any";
            match &*entry {
                "routes" => self.may_reach_routes = true,
                "any" => self.may_reach_any = true,
                _ => rules.push(entry),
            }
        }
        (!has_word || !rules.is_empty()).then(|| rules.join(", "))
    }

    /// Adds the rules that `routes` stands for.
    pub(super) fn spell_out_reach(&mut self, server: &InterfaceConfig) -> Result<(), ReachError> {
        if self.may_reach_any && (self.may_reach_routes || !self.may_reach.is_empty()) {
            return Err(ReachError::AnyAmongRules);
        }
        if self.may_reach_routes {
            self.may_reach.extend(self.given_routes(server).into_iter().map(Reach::from));
            // An empty list would be no limit at all.
            if self.may_reach.is_empty() {
                self.may_reach.push(Reach::NONE);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use pqwg_proto::PublicKey;

    use super::*;
    use crate::words::join;

    fn rules(interface: &str, peer: &str) -> String {
        let key = PublicKey::classic([1; 32]);
        let text =
            format!("[Peer]\nPublicKey={key}\n{peer}\n[Interface]\nAllowClassic=true\n{interface}");
        let config = Config::parse(text, "");
        config.map_or_else(|it| it.to_string(), |it| join(&it.peers[0].may_reach, " "))
    }

    #[test]
    fn routes_are_the_tunnel_s_networks_and_the_client_s_routes() {
        let address = "Address = 10.7.0.1/24, fd07::1/64";
        for (interface, peer, expected) in [
            (address, "MayReach = routes", "10.7.0.0/24 fd07::/64"),
            (
                address,
                "MayReach = Routes\nClientRoutes = 10.1.0.9/16",
                "10.1.0.0/16 10.7.0.0/24 fd07::/64",
            ),
            (address, "MayReach = routes\nClientRoutes = ::/0", "10.7.0.0/24 ::/0"),
            (
                "Address = 10.7.0.1",
                "MayReach = routes, 10.9.0.1/icmp",
                "10.9.0.1/32/icmp 10.7.0.1/32",
            ),
            ("", "MayReach = routes", "none"),
            (address, "MayReach = any\nClientRoutes = 10.1.0.0/16", ""),
        ] {
            assert_eq!(rules(interface, peer), expected, "{peer}");
        }
        assert!(rules(address, "MayReach = any\nMayReach = routes").contains("`any` alone"));
        assert!(rules(address, "MayReach = none, routes").contains("`none` cannot"));
        assert!(rules(address, "MayReach = ,").contains("at least one entry"));
    }
}
