//! The entries of `Fallback`.

use std::fmt;
use std::str::FromStr;

use http::Uri;

use crate::EndpointSpec;
use crate::config::{Cause, value};

/// The most entries in one peer's `Fallback`.
pub const MAX_FALLBACKS: usize = 8;

const MAX_URL: usize = 1024;

/// A further way to a peer, as configured.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FallbackSpec {
    /// `host:port`
    Udp(EndpointSpec),
    /// `ws://` or `wss://`
    WebSocket(WebSocketUrl),
}

/// A `ws://` or `wss://` URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WebSocketUrl {
    is_secure: bool,
    /// An IPv6 address is in brackets.
    host: String,
    port: u16,
    path: String,
}

impl WebSocketUrl {
    /// Whether it is `wss://`.
    pub fn is_secure(&self) -> bool {
        self.is_secure
    }

    /// A name or an address, without brackets.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// The TCP port: 80 or 443 unless the URL has one.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The path, with its query.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// `host:port`
    pub(crate) fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    fn read(text: &str) -> Option<Self> {
        // A comma would end the entry, and `#` the line.
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b",#".contains(&byte);
        let uri: Uri = text.parse().ok().filter(|_| text.bytes().all(is_plain))?;
        let is_secure = match uri.scheme_str()?.to_ascii_lowercase().as_str() {
            "ws" => false,
            "wss" => true,
            _ => return None,
        };
        let host = uri.host().filter(|host| !host.contains('%'))?;
        let port = match uri.authority()?.as_str().strip_prefix(host)? {
            "" => default_port(is_secure),
            rest => rest.strip_prefix(':')?.parse().ok()?,
        };
        value::endpoint(&format!("{host}:{port}")).ok()?;
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Some(Self { is_secure, host: host.into(), port, path: format!("{}{query}", uri.path()) })
    }
}

fn default_port(is_secure: bool) -> u16 {
    if is_secure { 443 } else { 80 }
}

impl FromStr for WebSocketUrl {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        let url = Some(text).filter(|text| text.len() <= MAX_URL).and_then(Self::read);
        url.filter(|url| url.to_string().len() <= MAX_URL).ok_or(Cause::Expected(
            "ws://host:port/path or wss://host/path, of at most 1024 ASCII characters, with no user name",
        ))
    }
}

impl FromStr for FallbackSpec {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        if text.contains("://") {
            text.parse().map(Self::WebSocket)
        } else {
            let expected = Cause::Expected("host:port, ws://host:port/path or wss://host/path");
            value::endpoint(text).map(Self::Udp).map_err(|_| expected)
        }
    }
}

impl fmt::Display for WebSocketUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_secure { "wss" } else { "ws" }, self.host)?;
        if self.port != default_port(self.is_secure) {
            write!(f, ":{}", self.port)?;
        }
        f.write_str(&self.path)
    }
}

impl fmt::Display for FallbackSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Udp(endpoint) => endpoint.fmt(f),
            Self::WebSocket(url) => url.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_parts_and_prints_in_one_spelling() {
        for (text, printed, parts) in [
            ("wss://vpn.example/a/b?c=d", None, (true, "vpn.example", 443, "/a/b?c=d")),
            ("ws://192.0.2.1:8080/", None, (false, "192.0.2.1", 8080, "/")),
            ("wss://[2001:db8::1]:80/x", None, (true, "2001:db8::1", 80, "/x")),
            ("WS://vpn.example:80", Some("ws://vpn.example/"), (false, "vpn.example", 80, "/")),
            ("ws://vpn.example?a", Some("ws://vpn.example/?a"), (false, "vpn.example", 80, "/?a")),
        ] {
            let url: WebSocketUrl = text.parse().unwrap();
            assert_eq!((url.is_secure(), url.host(), url.port(), url.path()), parts);
            assert_eq!(url.to_string(), printed.unwrap_or(text));
        }
    }

    #[test]
    fn other_entries_are_endpoints_or_are_refused() {
        let endpoint = EndpointSpec::Host { name: "vpn.example".into(), port: 53 };
        assert_eq!("vpn.example:53".parse::<FallbackSpec>().unwrap(), FallbackSpec::Udp(endpoint));
        let long = format!("ws://a/{}", "b".repeat(MAX_URL));
        let bad = "vpn.example https://a/ ws:// ws://a:0/ ws://a:65536/ ws://a:/ ws://u:p@a/ ws://a@a/ \
                   ws://a/é ws://a/b#c ws://a/b,c ws://10.0.1/ ws://[fe80::1%1]/";
        for text in bad.split(' ').chain(["ws://a/b c", &long]) {
            assert!(text.parse::<FallbackSpec>().is_err(), "{text}");
        }
    }
}
