//! `init`: a new server's config.

mod ensure;

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use pqwg_config::config::{Cause, Forward, Key, SecretBuffer, Section, value};
use pqwg_config::text::Lines;
use pqwg_config::{EndpointSpec, WebSocketUrl};
use pqwg_edit::NewFiles;
use pqwg_proto::IpNet;

use crate::target::{Target, require_folder};
use crate::{keys, output};

/// Starts the comment in which `init` leaves the endpoint for `peer add`.
const ENDPOINT_COMMENT: &str = "# Clients connect to:";
const FALLBACK_COMMENT: &str = "# Clients fall back to:";
const DEFAULT_PORT: u16 = 51820;
const DEFAULT_ADDRESS: &str = "10.7.0.1/24";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The interface's name, for /etc/pqwg/NAME.conf, or the config's path
    #[arg(value_name = "NAME|FILE")]
    target: Target,
    /// Where clients reach this server
    #[arg(long, value_name = "HOST[:PORT]")]
    endpoint: Option<String>,
    /// The UDP port to listen on [default: the endpoint's, or 51820]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The server's addresses in the tunnel; clients get theirs from the same subnets [default: 10.7.0.1/24]
    #[arg(long, value_name = "ADDRESS/LEN", value_delimiter = ',', value_parser = prefix)]
    address: Vec<IpNet>,
    /// Forward and masquerade clients' traffic, as full tunnels need (Linux, with nft)
    #[arg(long)]
    nat: bool,
    /// Also accept WebSockets here, for clients on networks that block UDP
    #[arg(long, value_name = "ADDRESS:PORT")]
    websocket: Option<SocketAddr>,
    /// Where clients reach those WebSockets, such as wss://HOST/PATH on your web server [default: ws:// with the endpoint's host]
    #[arg(long, value_name = "URL", requires = "websocket")]
    websocket_url: Option<WebSocketUrl>,
    /// Also serve standard WireGuard peers, which are not post-quantum
    #[arg(long)]
    allow_classic: bool,
    /// Succeed if the config exists and has what the options ask for, and print "changed" or "unchanged"
    #[arg(long)]
    ensure: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let path = &args.target.path;
    let addresses =
        if args.address.is_empty() { &vec![prefix(DEFAULT_ADDRESS)?] } else { &args.address };
    for address in addresses {
        ensure!(
            address.prefix_len() < address.max_prefix_len(),
            "--address {address} leaves no room for clients; give a subnet, as in 10.7.0.1/24"
        );
        ensure!(
            !is_edge(address, address.addr()),
            "--address {address} is the edge of a subnet; give the server's own address in it, as \
             in 10.7.0.1/24"
        );
    }
    let mut text = SecretBuffer::default();
    let mut port = args.port.unwrap_or(DEFAULT_PORT);
    if let Some(typed) = &args.endpoint {
        let endpoint = endpoint(typed, Some(port)).context("--endpoint")?;
        // Without a port of its own, it follows ListenPort when that is changed.
        let mut remembered = endpoint.to_string();
        if value::endpoint(typed).is_err() {
            remembered.truncate(remembered.len() - format!(":{port}").len());
        }
        writeln!(text, "{ENDPOINT_COMMENT} {remembered}");
        port = args.port.unwrap_or(port_of(&endpoint));
    }

    if let Some(address) = args.websocket {
        writeln!(text, "{FALLBACK_COMMENT} {}", websocket_url(args, address)?);
    }

    let mut interface = Lines::default();
    interface.put_secret(Key::PrivateKey, keys::new_private_key()?.reveal());
    if args.allow_classic {
        interface.put_secret(Key::PrivateKey, keys::new_classic_key()?.reveal());
        interface.put(Key::AllowClassic, true);
    }
    interface.put(Key::ListenPort, port);
    interface.put_some(Key::WebSocketListen, args.websocket);
    interface.put_list(Key::Address, addresses);
    if args.nat {
        ensure!(cfg!(target_os = "linux"), "--nat is for Linux; set up NAT with pf instead");
        interface.put(Key::Forward, Forward::Nat);
    }
    interface.write_section(&mut text, Section::Interface);

    if args.ensure && path.exists() {
        return ensure::compare(args, &text);
    }
    if args.target.is_file {
        require_folder(path)?;
    }
    let mut files = NewFiles::default();
    files.create(path, &text)?;
    files.keep();
    let public = args.websocket.filter(|address| !address.ip().is_loopback());
    let tcp = public.map(|address| format!(" and TCP port {}", address.port())).unwrap_or_default();
    output::note(format_args!(
        "Wrote {}. Let UDP port {port}{tcp} in, start it with `pqwg up`, and add clients with `pqwg peer add`.",
        path.display()
    ));
    if args.ensure { output::line("changed") } else { Ok(()) }
}

fn websocket_url(args: &Args, listen: SocketAddr) -> Result<WebSocketUrl> {
    ensure!(listen.port() != 0, "--websocket needs a port that clients can know, and not 0");
    if let Some(url) = &args.websocket_url {
        return Ok(url.clone());
    }
    ensure!(
        !listen.ip().is_loopback(),
        "clients cannot reach {listen}; give --websocket-url with the URL on your web server"
    );
    let typed =
        args.endpoint.as_ref().context("--websocket needs --endpoint or --websocket-url")?;
    let place = match endpoint(typed, Some(listen.port()))? {
        EndpointSpec::Address(SocketAddr::V6(_)) if listen.is_ipv4() => {
            bail!("--endpoint is IPv6, so give --websocket [::]:{}", listen.port())
        }
        EndpointSpec::Address(address) => SocketAddr::new(address.ip(), listen.port()).to_string(),
        EndpointSpec::Host { name, .. } => format!("{name}:{}", listen.port()),
    };
    Ok(format!("ws://{place}/").parse()?)
}

/// The endpoint that `init` left in a config's comments.
pub(crate) fn remembered_endpoint(text: &[u8]) -> Option<&str> {
    remembered(text, ENDPOINT_COMMENT)
}

/// The WebSocket's URL that `init` left there.
pub(crate) fn remembered_fallback(text: &[u8]) -> Result<Option<WebSocketUrl>> {
    let url = remembered(text, FALLBACK_COMMENT).map(str::parse).transpose();
    url.context("the config's comment on where clients fall back to")
}

fn remembered<'a>(text: &'a [u8], comment: &str) -> Option<&'a str> {
    let lines = text.split(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line).ok());
    lines.filter_map(|line| Some(line.split_once(comment)?.1.trim())).next()
}

/// `HOST[:PORT]`.
pub(crate) fn endpoint(text: &str, default_port: Option<u16>) -> Result<EndpointSpec, Cause> {
    match (text.parse::<Ipv6Addr>(), default_port) {
        (Ok(address), Some(port)) => value::endpoint(&format!("[{address}]:{port}")),
        (_, Some(port)) => {
            value::endpoint(text).or_else(|_| value::endpoint(&format!("{text}:{port}")))
        }
        (_, None) => value::endpoint(text),
    }
}

pub(crate) fn port_of(endpoint: &EndpointSpec) -> u16 {
    match endpoint {
        EndpointSpec::Address(address) => address.port(),
        EndpointSpec::Host { port, .. } => *port,
    }
}

/// The first or last address, which only a point-to-point subnet may use.
pub(crate) fn is_edge(subnet: &IpNet, address: IpAddr) -> bool {
    subnet.max_prefix_len() - subnet.prefix_len() > 1
        && [subnet.network(), subnet.broadcast()].contains(&address)
}

/// One entry of a comma-separated option.
pub(crate) fn prefix(text: &str) -> Result<IpNet, Cause> {
    value::prefix(text.trim())
}
