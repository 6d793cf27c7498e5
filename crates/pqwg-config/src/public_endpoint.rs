//! The entries of `PublicEndpoint`.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::FallbackSpec;
use crate::config::{Cause, value};

/// A place where clients reach a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PublicEndpoint {
    /// A name or an address, whose port follows `ListenPort`. An IPv6 address is in brackets.
    Host(String),
    /// `host:port`, or the URL of a WebSocket.
    Whole(FallbackSpec),
}

impl PublicEndpoint {
    /// Reads `HOST[:PORT]`.
    pub fn udp(text: &str) -> Result<Self, Cause> {
        if let Ok(whole) = value::endpoint(text) {
            return Ok(Self::Whole(FallbackSpec::Udp(whole)));
        }
        let host = text.trim().parse::<Ipv6Addr>().map_or(text.into(), |it| format!("[{it}]"));
        let with_port = value::endpoint(&format!("{host}:1")).ok().map(|it| it.to_string());
        let host = with_port.and_then(|text| Some(text.strip_suffix(":1")?.to_owned()));
        host.map(Self::Host).ok_or(Cause::Expected("a host, host:port or [IPv6 address]:port"))
    }

    /// What a client's config says, or `None` if that takes a port and the server has none fixed.
    pub fn with_port(&self, listen_port: Option<u16>) -> Option<FallbackSpec> {
        match self {
            Self::Host(host) => {
                format!("{host}:{}", listen_port.filter(|&it| it != 0)?).parse().ok()
            }
            Self::Whole(place) => Some(place.clone()),
        }
    }

    /// Whether it can be a client's `Endpoint`, and not only a `Fallback`.
    pub fn is_udp(&self) -> bool {
        !matches!(self, Self::Whole(FallbackSpec::WebSocket(_)))
    }
}

impl FromStr for PublicEndpoint {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        if text.contains("://") { text.parse().map(Self::Whole) } else { Self::udp(text) }
    }
}

impl fmt::Display for PublicEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => host.fmt(f),
            Self::Whole(place) => place.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_entry_without_a_port_follows_the_server_s() {
        for (text, expected) in [
            ("vpn.example", "vpn.example:7"),
            ("192.0.2.1", "192.0.2.1:7"),
            ("2001:db8::1", "[2001:db8::1]:7"),
            ("[2001:db8::1]", "[2001:db8::1]:7"),
            ("[2001:db8::1]:443", "[2001:db8::1]:443"),
            ("wss://vpn.example/a", "wss://vpn.example/a"),
        ] {
            let entry: PublicEndpoint = text.parse().unwrap();
            assert_eq!(entry.with_port(Some(7)).unwrap().to_string(), expected);
            assert_eq!(entry.to_string().parse::<PublicEndpoint>().unwrap(), entry);
        }
        for text in ["", "a;b", "a:0", "a:70000", "10.0.1", "https://a/", "a#b"] {
            assert!(text.parse::<PublicEndpoint>().is_err(), "{text}");
        }
    }
}
