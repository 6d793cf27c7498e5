//! A client's own config.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, FromArgMatches};
use pqwg_config::config::{Cause, Key, PeerConfig, SecretBuffer, Section, value};
use pqwg_config::files::folder_of;
use pqwg_config::text::Lines;
use pqwg_config::{EndpointSpec, PskSource};
use pqwg_edit::{Document, NewFiles};
use pqwg_fleet::qr;
use pqwg_proto::{IpNet, PublicKey};
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use serde_json::Value;
use zeroize::Zeroizing;

use super::credentials::{has_outside_psk, is_large, key_file_name};
use super::roster;
use super::server::Server;
use crate::target::{Target, require_folder};
use crate::{init, output};

/// Starts the comment in a peer's section that keeps its [`ClientOptions`] for `peer reissue`.
pub(super) const REMARK: &str = "Client options:";
/// Short enough for almost any NAT.
const NAT_KEEPALIVE: u16 = 25;
const BLACK_ON_WHITE: &str = "\x1b[30;107m";
const PLAIN: &str = "\x1b[0m";

#[derive(Args)]
pub(super) struct Delivery {
    /// Write the client's config to this new file, mode 0600, instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show the client's config as a QR code, or as several if it is post-quantum
    #[arg(long, conflicts_with_all = ["public_key", "json"])]
    qr: bool,
}

// What only the client's config says.
#[derive(Args, Clone)]
pub(super) struct ClientOptions {
    /// Where the client reaches this server [default: as given to `pqwg init`]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = endpoint, help_heading = "The client")]
    endpoint: Option<String>,
    /// Send all of the client's traffic through the server
    #[arg(long, help_heading = "The client")]
    full_tunnel: bool,
    /// Networks behind the server for the client to reach, besides the tunnel's own
    #[arg(long, value_name = "PREFIX", value_delimiter = ',', value_parser = init::prefix)]
    #[arg(conflicts_with = "full_tunnel", help_heading = "The client")]
    routes: Vec<IpNet>,
    /// The client's name servers and search domains
    #[arg(long, value_delimiter = ',', value_parser = dns, help_heading = "The client")]
    dns: Vec<String>,
    /// Keep the client reachable behind NAT [default: 25 with --subnets or --mesh, else off]
    #[arg(long, value_name = "SECONDS", value_parser = value::keepalive, help_heading = "The client")]
    keepalive: Option<u16>,
}

/// All that a client's config is made from.
pub(super) struct Client<'a> {
    pub(super) server: &'a Server<'a>,
    pub(super) server_key: &'a PublicKey,
    /// The client as the server is about to know it.
    pub(super) peer: &'a PeerConfig,
    pub(super) addresses: &'a [IpNet],
    /// Whether the server reaches networks behind it.
    pub(super) is_site: bool,
    /// `None` if only the client has its private key.
    pub(super) secret: Option<&'a Zeroizing<String>>,
    pub(super) options: &'a ClientOptions,
}

impl ClientOptions {
    /// Lays these options over those that a peer's section remembers, and remembers the result.
    pub(super) fn remember(&self, document: &mut Document, index: usize) -> Result<Self> {
        let words = document.remark(index, REMARK).unwrap_or_default().split_whitespace();
        let command = Self::augment_args(clap::Command::new("").no_binary_name(true));
        let old = command.try_get_matches_from(words).and_then(|it| Self::from_arg_matches(&it));
        let old =
            old.ok().with_context(|| format!("mend or delete the peer's `# {REMARK}` comment"))?;
        let routing = if self.needs_forwarding() { self } else { &old };
        let new = Self {
            endpoint: self.endpoint.clone().or(old.endpoint.clone()),
            full_tunnel: routing.full_tunnel,
            routes: routing.routes.clone(),
            dns: if self.dns.is_empty() { &old.dns } else { &self.dns }.clone(),
            keepalive: self.keepalive.or(old.keepalive),
        };
        if new.to_string() != old.to_string() {
            document.set_remark(index, REMARK, &new.to_string());
        }
        Ok(new)
    }

    pub(super) fn needs_forwarding(&self) -> bool {
        self.full_tunnel || !self.routes.is_empty()
    }
}

/// As on the command line. No value can hold a space.
impl fmt::Display for ClientOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |option, list: String| (!list.is_empty()).then(|| format!("{option} {list}"));
        let words = [
            self.endpoint.as_ref().map(|endpoint| format!("--endpoint {endpoint}")),
            self.full_tunnel.then(|| "--full-tunnel".into()),
            list("--routes", output::join(&self.routes, ",")),
            list("--dns", self.dns.join(",")),
            self.keepalive.map(|seconds| format!("--keepalive {seconds}")),
        ];
        f.write_str(&output::join(words.into_iter().flatten(), " "))
    }
}

impl Client<'_> {
    /// Writes or prints the config. Gives back `result` unless standard output is now taken, and
    /// what is left for the user to do, as further lines.
    pub(super) fn deliver(
        &self,
        delivery: &Delivery,
        as_json: bool,
        mut result: Value,
        files: &mut NewFiles,
    ) -> Result<(Option<Value>, String)> {
        let file = delivery.output.as_deref();
        ensure!(!delivery.qr || self.secret.is_some(), "--qr is for a client with a new key");
        ensure!(
            !delivery.qr || self.server_key.to_string().len() < qr::MAX_CONFIG,
            "this suite's key does not fit in QR codes; give --output FILE instead"
        );
        file.map(require_folder).transpose()?;
        let (mut text, mut steps) = (SecretBuffer::default(), Vec::new());
        self.interface(&mut steps)?.write_section(&mut text, Section::Interface);
        self.server_peer(file, files, &mut steps)?.write_section(&mut text, Section::Peer);

        if let Some(path) = file {
            files.create(path, &text)?;
            let how =
                match self.secret.is_some() || matches!(self.peer.psk, Some(PskSource::Key(_))) {
                    true => "it holds secrets, so move it there securely",
                    false => "it holds no secret",
                };
            steps.insert(0, format!("The client's config is {}; {how}.", path.display()));
            let as_target = Path::new(".").join(path).to_string_lossy().parse::<Target>();
            steps.extend(as_target.err().map(|error| format!("Rename it before `up`: {error}.")));
            result["config_file"] = path.to_string_lossy().into();
        }
        if delivery.qr && self.server_key.protocol().is_post_quantum() {
            for part in qr::split(&text)? {
                output::print_secret(&qr_code(part.as_bytes())?)?;
            }
            steps.push("Scan every code, in any order, with an app built on pqwg-mobile. The WireGuard apps cannot read them.".into());
        } else if delivery.qr {
            output::print_secret(&qr_code(&text)?)?;
        } else if file.is_none() && as_json {
            result["config"] = str::from_utf8(&text)?.into();
            output::print_secret(format!("{result:#}\n").as_bytes())?;
        } else if file.is_none() {
            output::print_secret(&text)?;
        }
        let result = Some(result).filter(|_| file.is_some() && !delivery.qr);
        Ok((result, steps.iter().flat_map(|step| ["\n", step]).collect()))
    }

    fn interface(&self, steps: &mut Vec<String>) -> Result<Lines> {
        let (target, mut out) = (self.server.target, Lines::default());
        match self.secret {
            Some(secret) => out.put_secret(Key::PrivateKey, secret.clone()),
            None if self.server_key.protocol().is_post_quantum() => {
                let file = format!("{}.key", target.name);
                steps.push(format!("The client's private key goes beside its config, as {file}."));
                out.put(Key::PrivateKeyFile, file);
            }
            None => steps.push("The client must add its PrivateKey under [Interface].".into()),
        }
        // The server may go on calling the client where it did before.
        out.put_some(Key::ListenPort, self.peer.endpoint.as_ref().map(init::port_of));
        ensure!(
            !self.addresses.is_empty(),
            "the peer's AllowedIPs name no single address; give it an --address"
        );
        out.put_list(Key::Address, self.addresses);
        if !self.options.dns.is_empty() {
            out.put(Key::DNS, self.options.dns.join(", "));
        } else if self.options.full_tunnel {
            steps.push(
                "Without --dns, the client may still ask its local network for names.".into(),
            );
        }
        if roster::is_member(self.peer) {
            out.put(Key::PeersFile, roster::file_name(target));
            steps.push(roster::reminder(target));
        }
        Ok(out)
    }

    fn server_peer(
        &self,
        file: Option<&Path>,
        files: &mut NewFiles,
        steps: &mut Vec<String>,
    ) -> Result<Lines> {
        let Self { server, server_key: key, peer, options, .. } = *self;
        let mut out = Lines::default();
        // Stock WireGuard refuses keys that it does not know.
        let is_pqwg = key.protocol().is_post_quantum();
        out.put_some(Key::Name, is_pqwg.then_some(&server.target.name));
        match file {
            Some(config) if is_large(key) => {
                let name = key_file_name(key);
                let path = folder_of(config).join(&name);
                files.ensure(&path, format!("{key}\n").as_bytes())?;
                steps.push(format!("Keep {}, the server's public key, beside it.", path.display()));
                out.put(Key::PublicKeyFile, name);
            }
            _ => {
                ensure!(
                    !is_large(key) || !io::stdout().is_terminal(),
                    "a {} key is too large for a terminal; give --output FILE",
                    key.protocol()
                );
                out.put(Key::PublicKey, key);
            }
        }
        if let Some(PskSource::Key(psk)) = &peer.psk {
            out.put_secret(Key::PresharedKey, psk.reveal());
        } else if has_outside_psk(peer) && is_pqwg {
            let file = format!("{}.psk", server.target.name);
            steps.push(format!(
                "The server keeps its source of preshared keys; the client reads {file}."
            ));
            out.put(Key::PresharedKeyFile, file);
        } else if has_outside_psk(peer) {
            steps.push("The client must add its PresharedKey under [Peer].".into());
        }
        out.put(Key::Endpoint, self.endpoint()?);
        out.put_some(
            Key::Fallback,
            init::remembered_fallback(&server.file.text)?.filter(|_| is_pqwg),
        );
        if options.full_tunnel {
            // Both families, even if the tunnel has one: the other must not leak around it.
            out.put(Key::AllowedIPs, "0.0.0.0/0, ::/0");
        } else {
            let routes = server.file.config.interface.addresses.iter().chain(&options.routes);
            let routes: BTreeSet<_> = routes.map(IpNet::trunc).collect();
            ensure!(
                !routes.is_empty(),
                "the server has no Address; give --routes or --full-tunnel"
            );
            out.put_list(Key::AllowedIPs, &Vec::from_iter(routes));
        }
        let keepalive = options
            .keepalive
            .or((self.is_site || roster::is_member(peer)).then_some(NAT_KEEPALIVE));
        out.put_some(Key::PersistentKeepalive, keepalive.filter(|&seconds| seconds != 0));
        out.put_some(
            Key::RekeyAfter,
            peer.rekey_after.filter(|_| is_pqwg).map(|period| period.as_secs()),
        );
        Ok(out)
    }

    fn endpoint(&self) -> Result<EndpointSpec> {
        let file = &self.server.file;
        let port = file.config.interface.listen_port.filter(|&port| port != 0);
        if let Some(typed) = &self.options.endpoint {
            return init::endpoint(typed, port).context("--endpoint");
        }
        let remembered = init::remembered_endpoint(&file.text)
            .context("where does the client reach this server? Give --endpoint HOST[:PORT]")?;
        init::endpoint(remembered, port).context("the config's comment on where clients connect")
    }
}

fn endpoint(text: &str) -> Result<String, Cause> {
    init::endpoint(text, Some(1)).map(|_| text.split_whitespace().collect())
}

fn dns(text: &str) -> Result<String, Cause> {
    value::dns_entry(text.trim()).map(|_| text.trim().into())
}

/// Sets both colours, so that the code scans on a dark terminal as on a light one.
fn qr_code(config: &[u8]) -> Result<SecretBuffer> {
    let code = QrCode::with_error_correction_level(config, EcLevel::L)
        .ok()
        .context("the config does not fit in a QR code; give --output FILE instead")?;
    let image = Zeroizing::new(code.render::<Dense1x2>().build());
    let mut out = SecretBuffer::default();
    for row in image.lines() {
        writeln!(out, "{BLACK_ON_WHITE}{row}{PLAIN}");
    }
    Ok(out)
}
