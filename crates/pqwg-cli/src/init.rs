//! `init`: a new server's config.

mod ensure;

use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use pqwg_config::config::{Cause, Forward, Key, SecretBuffer, Section, value};
use pqwg_config::text::Lines;
use pqwg_config::{EndpointSpec, FallbackSpec, PublicEndpoint, WebSocketUrl};
use pqwg_edit::NewFiles;
use pqwg_fleet::{is_edge, keys};
use pqwg_proto::IpNet;

use crate::output;
use crate::target::{Target, require_folder};

const DEFAULT_PORT: u16 = 51820;
const DEFAULT_ADDRESS: &str = "10.7.0.1/24";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The interface's name, for /etc/pqwg/NAME.conf, or the config's path
    #[arg(value_name = "NAME|FILE")]
    target: Target,
    /// Where clients reach this server
    #[arg(long, value_name = "HOST[:PORT]", value_parser = PublicEndpoint::udp)]
    endpoint: Option<PublicEndpoint>,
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
    let own_port = match args.endpoint.as_ref().and_then(|endpoint| endpoint.with_port(None)) {
        Some(FallbackSpec::Udp(endpoint)) => Some(endpoint.port()),
        _ => None,
    };
    let port = args.port.or(own_port).unwrap_or(DEFAULT_PORT);
    let fallback = args.websocket.map(|address| websocket_url(args, address)).transpose()?;
    let fallback = fallback.map(|url| PublicEndpoint::Whole(FallbackSpec::WebSocket(url)));

    let mut interface = Lines::default();
    interface.put_secret(Key::PrivateKey, keys::new_private_key()?.reveal());
    if args.allow_classic {
        interface.put_secret(Key::PrivateKey, keys::new_classic_key()?.reveal());
        interface.put(Key::AllowClassic, true);
    }
    interface.put_secret(Key::NetworkKey, keys::new_network_key()?.reveal());
    interface.put(Key::ListenPort, port);
    interface.put_list(Key::PublicEndpoint, &Vec::from_iter(args.endpoint.iter().chain(&fallback)));
    interface.put_some(Key::WebSocketListen, args.websocket);
    interface.put_list(Key::Address, addresses);
    if args.nat {
        ensure!(cfg!(target_os = "linux"), "--nat is for Linux; set up NAT with pf instead");
        interface.put(Key::Forward, Forward::Nat);
    }
    let mut text = SecretBuffer::default();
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
        "Wrote {}. Let UDP port {port}{tcp} in, start it with `pqwg up`, and add clients with `pqwg invite`.",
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
    let endpoint = args.endpoint.as_ref().and_then(|it| it.with_port(Some(listen.port())));
    let Some(FallbackSpec::Udp(endpoint)) = endpoint else {
        bail!("--websocket needs --endpoint or --websocket-url")
    };
    let place = match endpoint {
        EndpointSpec::Address(SocketAddr::V6(_)) if listen.is_ipv4() => {
            bail!("--endpoint is IPv6, so give --websocket [::]:{}", listen.port())
        }
        EndpointSpec::Address(address) => SocketAddr::new(address.ip(), listen.port()).to_string(),
        EndpointSpec::Host { name, .. } => format!("{name}:{}", listen.port()),
    };
    Ok(format!("ws://{place}/").parse()?)
}

/// One entry of a comma-separated option.
fn prefix(text: &str) -> Result<IpNet, Cause> {
    value::prefix(text.trim())
}
