//! A checked config, and what the system's VPN builder needs from it.

use std::collections::BTreeSet;

use pqwg_config::config::{AnyPrivateKey, Config, Forward, Key, KillSwitch, Options, Table};
use pqwg_config::{EndpointSpec, Mode, PskSource, Request};
use pqwg_proto::{IpNet, RekeyAfter};
use zeroize::Zeroizing;

use crate::error::guard;
use crate::{PqwgError, keys};

const MAX_TEXT: usize = 1 << 20;
/// Each lookup may hold a thread for as long as the app's resolver takes.
const MAX_NAMES: usize = 64;
/// A phone cannot know the MTU of its next network, and this one fits nearly all.
const DEFAULT_MTU: u16 = 1280;
const LOW_POWER_REKEY_SECONDS: u16 = 300;

const NO_COMMANDS: &str = "an app runs no commands; remove the line";
pub(crate) const NO_FILES: &str = "an app uses no files; give a key itself, or remove the line";
const ONLY_FOR_DAEMON: &str = "this is only for the daemon; remove the line";

/// A config that has been checked.
#[derive(uniffi::Object)]
pub struct TunnelConfig(Config);

/// What to give `VpnService.Builder` or `NEPacketTunnelNetworkSettings`.
#[derive(Clone, Debug, PartialEq, Eq, uniffi::Record)]
pub struct NetworkSettings {
    /// The interface's addresses.
    pub addresses: Vec<Prefix>,
    /// What to route into the tunnel.
    pub routes: Vec<Prefix>,
    /// The addresses of name servers.
    pub dns_servers: Vec<String>,
    /// Domains to search.
    pub search_domains: Vec<String>,
    /// The config's MTU, or 1,280.
    pub mtu: u16,
}

/// An address and a prefix length.
#[derive(Clone, Debug, PartialEq, Eq, uniffi::Record)]
pub struct Prefix {
    /// The address.
    pub address: String,
    /// The length in bits.
    pub length: u8,
    /// The length as a mask, which iOS wants for IPv4.
    pub mask: String,
    /// Whether it is IPv6.
    pub is_ipv6: bool,
}

#[uniffi::export]
impl TunnelConfig {
    /// Checks a config's text. A `private_key` that is kept apart takes the place of the text's own.
    #[uniffi::constructor(default(private_key = None))]
    pub fn new(text: String, private_key: Option<String>) -> Result<Self, PqwgError> {
        guard(|| {
            let mut text = Zeroizing::new(text);
            if text.len() > MAX_TEXT {
                return Err(PqwgError::in_config("the config is larger than the limit of 1 MiB"));
            }
            let parse =
                |text: &str| Config::parse_with(text, "", Options::default().refuse_key_files());
            let mut config = parse(&text)?;
            refuse_what_an_app_must_not_do(&config)?;
            refuse_too_many_names(&config)?;
            if let Some(key) = private_key {
                let key = match keys::parse_private(key)? {
                    AnyPrivateKey::PostQuantum(key) => key.reveal(),
                    AnyPrivateKey::Classic(key) => key.reveal(),
                };
                // Through the parser, so that the key meets the same rules as one in the text.
                text = [text.as_str(), "\n[Interface]\nPrivateKey = ", &key].concat().into();
                config = parse(&text)
                    .map_err(|it| PqwgError::InvalidKey { reason: it.cause.to_string() })?;
            }
            Ok(Self(config))
        })
    }

    /// The addresses, routes, DNS and MTU.
    pub fn network_settings(&self) -> Result<NetworkSettings, PqwgError> {
        guard(|| {
            let interface = &self.0.interface;
            let routed = self.0.routed().filter(|_| interface.table != Table::Off);
            let routes: BTreeSet<_> = routed.collect();
            Ok(NetworkSettings {
                addresses: interface.addresses.iter().map(Prefix::from).collect(),
                routes: routes.iter().map(Prefix::from).collect(),
                dns_servers: interface.dns.iter().map(ToString::to_string).collect(),
                search_domains: interface
                    .dns_search
                    .iter()
                    .filter(|it| !it.starts_with('~'))
                    .cloned()
                    .collect(),
                mtu: self.mtu(),
            })
        })
    }

    /// What was accepted but is probably not meant, to be shown to the user.
    pub fn warnings(&self) -> Result<Vec<String>, PqwgError> {
        guard(|| {
            let Config { interface, warnings, .. } = &self.0;
            let ignored = [
                (
                    interface.kill_switch == KillSwitch::On,
                    "KillSwitch does nothing here; use the system's VPN settings",
                ),
                (
                    interface.forward.unwrap_or_default() != Forward::Off,
                    "Forward does nothing here",
                ),
                (interface.save_config, "SaveConfig does nothing here"),
                (interface.user.is_some(), "User does nothing here"),
            ];
            let ignored = ignored.into_iter().filter(|it| it.0).map(|it| it.1.to_owned());
            let parsed = warnings.iter().map(|it| format!("line {}: {}", it.line, it.message));
            Ok(parsed.chain(ignored).collect())
        })
    }
}

impl TunnelConfig {
    pub(crate) fn mtu(&self) -> u16 {
        self.0.interface.mtu.unwrap_or(DEFAULT_MTU)
    }

    pub(crate) fn to_request(
        &self,
        low_power: bool,
        is_asleep: bool,
    ) -> Result<Request, PqwgError> {
        let interface = &self.0.interface;
        if interface.private_key.is_none() && interface.classic_private_key.is_none() {
            return Err(PqwgError::in_config("there is no PrivateKey, in the config or beside it"));
        }
        let mut request = self.0.to_request(Mode::Sync);
        for (change, peer) in request.peers.iter_mut().zip(&self.0.peers) {
            // A classical peer cannot agree on a period, and would expire sessions that we still use.
            if low_power && peer.public_key.protocol().is_post_quantum() {
                change.rekey_after =
                    peer.rekey_after.or(RekeyAfter::from_secs(LOW_POWER_REKEY_SECONDS));
            }
            if is_asleep {
                change.persistent_keepalive = Some(0);
            }
        }
        Ok(request)
    }
}

impl From<&IpNet> for Prefix {
    fn from(prefix: &IpNet) -> Self {
        Self {
            address: prefix.addr().to_string(),
            length: prefix.prefix_len(),
            mask: prefix.netmask().to_string(),
            is_ipv6: prefix.addr().is_ipv6(),
        }
    }
}

/// A config may come from anyone's QR code, so it gets no hold on the app's files or TCP ports.
fn refuse_what_an_app_must_not_do(config: &Config) -> Result<(), PqwgError> {
    let own = &config.interface;
    let interface = [
        (!own.pre_up.is_empty(), Key::PreUp, NO_COMMANDS),
        (!own.post_up.is_empty(), Key::PostUp, NO_COMMANDS),
        (!own.pre_down.is_empty(), Key::PreDown, NO_COMMANDS),
        (!own.post_down.is_empty(), Key::PostDown, NO_COMMANDS),
        (own.metrics_listen.is_some(), Key::MetricsListen, ONLY_FOR_DAEMON),
        (own.websocket_listen.is_some(), Key::WebSocketListen, ONLY_FOR_DAEMON),
        (own.fwmark.is_some_and(|mark| mark != 0), Key::FwMark, ONLY_FOR_DAEMON),
    ];
    let peers = config.peers.iter().flat_map(|peer| {
        [
            (
                matches!(peer.psk, Some(PskSource::Command(_))),
                Key::PresharedKeyCommand,
                NO_COMMANDS,
            ),
            (matches!(peer.psk, Some(PskSource::File(_))), Key::PresharedKeyFile, NO_FILES),
            (peer.export_key_command.is_some(), Key::ExportKeyCommand, NO_COMMANDS),
            (peer.export_key_file.is_some(), Key::ExportKeyFile, NO_FILES),
        ]
    });
    let first = interface.into_iter().chain(peers).find(|&(is_set, ..)| is_set);
    first.map_or(Ok(()), |(_, key, reason)| Err(PqwgError::refused(key, reason)))
}

fn refuse_too_many_names(config: &Config) -> Result<(), PqwgError> {
    let names = config.peers.iter().map(|peer| {
        peer.fallback.len() + usize::from(matches!(peer.endpoint, Some(EndpointSpec::Host { .. })))
    });
    match names.sum() {
        ..=MAX_NAMES => Ok(()),
        _ => Err(PqwgError::in_config(format!(
            "an app takes at most {MAX_NAMES} host names and fallbacks"
        ))),
    }
}
