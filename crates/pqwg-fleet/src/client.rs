//! A client's own config, made from its section in the server's.

use std::net::IpAddr;
use std::path::Path;

use pqwg_config::config::{Config, Key, PeerConfig, SecretBuffer, Section};
use pqwg_config::files::folder_of;
use pqwg_config::text::Lines;
use pqwg_config::{FallbackSpec, MAX_FALLBACKS, PskSource};
use pqwg_proto::{IpNet, PublicKey};

use crate::{Edit, Error, Result, addresses, advice, comments, keys, profile, roster};

/// Short enough for almost any NAT.
pub(crate) const NAT_KEEPALIVE: u16 = 25;

/// What a client is given.
pub struct ClientConfig {
    /// The config.
    pub text: SecretBuffer,
    /// The key by which the server will know it.
    pub public_key: PublicKey,
    /// Whether it has the client's private key, of which it is then the only copy.
    pub has_private_key: bool,
    /// Whether it has that, or a preshared key.
    pub has_secret: bool,
    /// What is left for somebody to do, in sentences.
    pub steps: Vec<String>,
}

impl Edit<'_> {
    /// The config of the peer that this edit leaves. A full tunnel without name servers of its own
    /// gets the server's `resolvers`. If it will be the file `path`, a large key goes beside it.
    pub fn client_config(
        &mut self,
        resolvers: impl FnOnce() -> Vec<IpAddr>,
        path: Option<&Path>,
    ) -> Result<ClientConfig> {
        let Some(peer) = self.new.clone() else { refuse!("a removed peer has no config") };
        comments::refuse_unread(&self.server.file, self.index)?;
        let is_next = self.keys.as_ref().is_some_and(|keys| keys.is_next);
        let link = peer.successor().filter(|_| is_next).unwrap_or_else(|| peer.clone());
        let protocol = link.public_key.protocol();
        let server_key = keys::of_server(self.config(), protocol)?;
        let server_key = server_key.ok_or_else(|| Error::Refused(keys::NO_SERVER_KEY.into()))?;
        // Stock WireGuard refuses keys that it does not know.
        let (is_pqwg, name) = (protocol.is_post_quantum(), &self.server.name);
        let (mut own, mut server, mut steps) = (Lines::default(), Lines::default(), Vec::new());

        let secret = self.keys.as_ref().and_then(|keys| keys.secret.clone());
        let has_private_key = secret.is_some();
        match secret {
            Some(secret) => own.put_secret(Key::PrivateKey, secret),
            None if is_pqwg => {
                steps.push(format!(
                    "The client's private key goes beside its config, as {name}.key."
                ));
                own.put(Key::PrivateKeyFile, format!("{name}.key"));
            }
            None => steps.push("The client must add its PrivateKey under [Interface].".into()),
        }
        server.put_some(Key::Name, is_pqwg.then_some(name));
        match path.filter(|_| keys::is_large(&server_key)) {
            Some(path) => {
                let file = keys::key_file_name(&server_key);
                let path = folder_of(path).join(&file);
                self.files.ensure(&path, format!("{server_key}\n").as_bytes())?;
                steps.push(format!("Keep {}, the server's public key, beside it.", path.display()));
                server.put(Key::PublicKeyFile, file);
            }
            None => server.put(Key::PublicKey, &server_key),
        }
        match &link.psk {
            Some(PskSource::Key(psk)) => server.put_secret(Key::PresharedKey, psk.reveal()),
            _ if !keys::has_outside_psk(&link) => {}
            _ if is_pqwg => {
                steps.push(format!(
                    "The server keeps its source of preshared keys; the client reads {name}.psk."
                ));
                server.put(Key::PresharedKeyFile, format!("{name}.psk"));
            }
            _ => steps.push("The client must add its PresharedKey under [Peer].".into()),
        }

        let config = self.config();
        let addresses = addresses::certain(config, &peer)?;
        let pin = config.interface.network_key.as_ref().map(|key| key.signer()).transpose()?;
        let pin = pin.filter(|_| roster::is_member(&peer) && !config.interface.save_config);
        // The server may go on calling the client where it did before.
        own.put_some(Key::ListenPort, peer.endpoint.as_ref().map(|endpoint| endpoint.port()));
        let resolvers = resolvers();
        let dns = name_servers(&peer, &addresses, &resolvers);
        warn_of_name_servers(config, &peer, &resolvers);
        let ways = ways_to_server(config, &peer)?;
        if let Some(pin) = pin {
            // Any more lines would win over the profile for ever.
            own.put(Key::Follow, pin.pin());
            own.put_list(Key::FollowAllow, &profile::asks(config, &peer, &dns));
            server.put_list(Key::Fallback, &ways[..ways.len().min(MAX_FALLBACKS)]);
        } else {
            let frozen = Frozen { config, name, peer: &peer, old: self.old.filter(|_| is_pqwg) };
            frozen.put_own(&mut own, &addresses, &dns);
            frozen.put_server(&mut server, &addresses, if is_pqwg { &ways } else { &ways[..1] })?;
            steps.extend(roster::is_member(&peer).then(|| roster::reminder(name)));
        }
        server
            .put_some(Key::RekeyAfter, peer.rekey_after.filter(|_| is_pqwg).map(|it| it.as_secs()));

        let mut text = SecretBuffer::default();
        own.write_section(&mut text, Section::Interface);
        server.write_section(&mut text, Section::Peer);
        let has_secret = has_private_key || matches!(link.psk, Some(PskSource::Key(_)));
        Ok(ClientConfig { text, public_key: link.public_key, has_private_key, has_secret, steps })
    }
}

/// The lines of a client that does not follow, and so has a copy of the server's decisions.
struct Frozen<'a> {
    config: &'a Config,
    name: &'a str,
    peer: &'a PeerConfig,
    /// The peer as it was. An empty line sets nothing, but tells `migrate --keys` that entries have
    /// been taken away.
    old: Option<&'a PeerConfig>,
}

impl Frozen<'_> {
    fn put_own(&self, own: &mut Lines, addresses: &[IpNet], dns: &[String]) {
        own.put_list(Key::Address, addresses);
        let loses_dns = dns.is_empty() && self.old.is_some_and(|old| !old.client_dns.is_empty());
        own.put_some(Key::DNS, loses_dns.then_some(""));
        own.put_list(Key::DNS, dns);
        own.put_some(
            Key::PeersFile,
            roster::is_member(self.peer).then(|| roster::file_name(self.name)),
        );
    }

    fn put_server(
        &self,
        server: &mut Lines,
        addresses: &[IpNet],
        ways: &[FallbackSpec],
    ) -> Result<()> {
        let Self { config, peer, old, .. } = *self;
        server.put(Key::Endpoint, &ways[0]);
        server.put_list(Key::Fallback, &ways[1..]);
        let mut routes = peer.given_routes(&config.interface);
        // A member keeps its roster from taking the hub's address: the first, unless one is listed.
        let is_first = |own: &IpNet| {
            own.hosts().find(|&address| !addresses::is_edge(own, address)) == Some(own.addr())
        };
        let unusual = config.interface.addresses.iter().filter(|own| !is_first(own));
        routes
            .extend(unusual.filter(|_| roster::is_member(peer)).map(|own| IpNet::from(own.addr())));
        if routes.is_empty() {
            refuse!("the server has no Address; give --routes or --full-tunnel");
        }
        let stays = |had: &IpNet| routes.iter().any(|route| route.contains(had));
        let narrows = old.is_some_and(|old| !old.client_routes.iter().all(stays));
        server.put_some(Key::AllowedIPs, narrows.then_some(""));
        server.put_list(Key::AllowedIPs, &routes);
        server.put_some(Key::PersistentKeepalive, keepalive(peer, addresses));
        Ok(())
    }
}

/// Whether the client sends all of its traffic through the server.
fn is_full_tunnel(peer: &PeerConfig) -> bool {
    peer.client_routes.iter().any(|route| route.prefix_len() == 0)
}

/// Those whom others call must hold their NAT open.
pub(crate) fn keepalive(peer: &PeerConfig, addresses: &[IpNet]) -> Option<u16> {
    let is_site = peer.allowed_ips.iter().any(|prefix| !addresses.contains(prefix));
    peer.client_keepalive.or((is_site || roster::is_member(peer)).then_some(NAT_KEEPALIVE))
}

fn needs_resolvers(peer: &PeerConfig) -> bool {
    is_full_tunnel(peer) && advice::given_name_servers(peer).next().is_none()
}

pub(crate) fn name_servers(
    peer: &PeerConfig,
    addresses: &[IpNet],
    resolvers: &[IpAddr],
) -> Vec<String> {
    let has_family =
        |it: &&IpAddr| addresses.iter().any(|own| own.addr().is_ipv4() == it.is_ipv4());
    let usable = resolvers.iter().filter(|_| needs_resolvers(peer)).filter(has_family);
    usable.map(IpAddr::to_string).chain(peer.client_dns.iter().cloned()).collect()
}

/// Warns of a full tunnel that can use none of the server's own name servers, `resolvers`.
pub fn warn_of_name_servers(config: &Config, peer: &PeerConfig, resolvers: &[IpAddr]) {
    if !needs_resolvers(peer) {
        return;
    }
    let own = addresses::own_addresses(config, peer);
    // An ephemeral peer has yet to get its addresses.
    let own = if own.is_empty() { &config.interface.addresses } else { &own };
    let entries = name_servers(peer, own, resolvers);
    let servers = entries.iter().flat_map(|entry| entry.parse::<IpAddr>());
    if servers.clone().next().is_none() {
        log::warn!(
            "this server has no name server that {} could use, so its lookups will fail; give --dns",
            peer.label()
        );
    }
    advice::warn_of_denied_lookups(config, &config.policy(), peer, servers);
}

/// The client's `Endpoint`, and then its `Fallback`.
pub(crate) fn ways_to_server(config: &Config, peer: &PeerConfig) -> Result<Vec<FallbackSpec>> {
    let mut entries: Vec<_> = config.interface.public_endpoint.iter().collect();
    let public = entries.iter().position(|entry| entry.is_udp()).map(|at| entries.remove(at));
    let Some(first) = peer.client_endpoint.as_ref().or(public) else {
        refuse!("where does the client reach this server? Give --endpoint HOST[:PORT]")
    };
    if entries.len() > MAX_FALLBACKS {
        refuse!("PublicEndpoint has more than the {MAX_FALLBACKS} fallbacks that a client takes");
    }
    let ways = [first].into_iter().chain(entries).map(|entry| {
        let no_port = || format!("the server has no ListenPort, so give {entry} with its port");
        entry.with_port(config.interface.listen_port).ok_or_else(|| Error::Refused(no_port()))
    });
    ways.collect()
}
