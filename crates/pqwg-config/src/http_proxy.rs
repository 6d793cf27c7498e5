//! `HttpProxy`, and the variables that stand in for it.

use std::net::IpAddr;
use std::str::FromStr;
use std::{env, fmt};

use base64ct::{Base64, Encoding};
use zeroize::Zeroizing;

use crate::config::{Cause, value};
use crate::{EndpointSpec, WebSocketUrl};

/// Of the user name and password together, as typed and as written.
const MAX_LOGIN: usize = 1536;
const EXPECTED: Cause =
    Cause::Expected("auto, off or http://[user:password@]host:port, with %20 for a space");

/// How WebSockets reach their server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProxyChoice {
    /// As the [`ProxyEnvironment`] says.
    #[default]
    Auto,
    /// Directly.
    Off,
    /// Always through this proxy.
    Through(HttpProxy),
}

/// A proxy that takes CONNECT. Neither `Display` nor `Debug` shows its user name or password.
#[derive(Clone, PartialEq, Eq)]
pub struct HttpProxy {
    /// An IPv6 address is in brackets.
    host: String,
    port: u16,
    /// `user:password`, decoded.
    login: Option<Zeroizing<Vec<u8>>>,
}

/// What `HTTPS_PROXY` and `NO_PROXY` say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProxyEnvironment {
    proxy: Option<HttpProxy>,
    exceptions: String,
    is_unusable: bool,
}

impl HttpProxy {
    /// A name or an address, without brackets.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// The TCP port: 80 unless the URL has one.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL with its password, as a config holds it.
    pub fn reveal(&self) -> Zeroizing<String> {
        let mut text = Zeroizing::new(String::with_capacity(2 * MAX_LOGIN));
        text.push_str("http://");
        if let Some(login) = &self.login {
            for &byte in login.iter() {
                if is_written_plainly(byte) {
                    text.push(byte.into());
                } else {
                    text.push('%');
                    text.extend(
                        [byte >> 4, byte & 15]
                            .map(|it| char::from(b"0123456789ABCDEF"[usize::from(it)])),
                    );
                }
            }
            text.push('@');
        }
        text.push_str(&format!("{}:{}", self.host, self.port));
        text
    }

    /// The request for a connection to a URL's host, whose name the proxy looks up.
    #[doc(hidden)]
    pub fn connect_request(&self, url: &WebSocketUrl) -> Zeroizing<String> {
        let (mut text, target) = (Zeroizing::new(String::with_capacity(4096)), url.authority());
        text.push_str(&format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: pqwg\r\n"
        ));
        if let Some(login) = &self.login {
            text.push_str("Proxy-Authorization: Basic ");
            text.push_str(&Zeroizing::new(Base64::encode_string(login)));
            text.push_str("\r\n");
        }
        text.push_str("\r\n");
        text
    }

    /// As other programs do, it takes `host:port` for `http://host:port`.
    fn read(text: &str) -> Option<Self> {
        let is_plain = !text.contains(|c: char| c.is_whitespace() || c.is_control());
        let rest = match text.split_once("://") {
            Some((scheme, rest)) => scheme.eq_ignore_ascii_case("http").then_some(rest)?,
            None => text.contains(':').then_some(text)?,
        };
        let (login, place) = match rest.rsplit_once('@') {
            Some((login, place)) => (Some(read_login(login)?), place),
            None => (None, rest),
        };
        let place = place.strip_suffix('/').unwrap_or(place);
        // A zone would have to be looked up, which the worker may not do.
        let place = Some(place).filter(|place| is_plain && !place.contains('%'))?;
        let has_port = !place.ends_with(']') && place.contains(':');
        let place = if has_port { place.into() } else { format!("{place}:80") };
        Some(match value::endpoint(&place).ok()? {
            EndpointSpec::Host { name, port } => Self { host: name, port, login },
            EndpointSpec::Address(address) => {
                let (ip, port) = (address.ip(), address.port());
                let host = if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
                Self { host, port, login }
            }
        })
    }
}

fn is_written_plainly(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~:".contains(&byte)
}

/// A `%` that two hex digits do not follow stands for itself.
fn read_login(text: &str) -> Option<Zeroizing<Vec<u8>>> {
    let mut rest = Some(text.as_bytes()).filter(|text| (1..=MAX_LOGIN).contains(&text.len()))?;
    let mut login = Zeroizing::new(Vec::with_capacity(rest.len() + 1));
    while let Some((&first, tail)) = rest.split_first() {
        let mut decoded = [0];
        let digits = tail.get(..2).filter(|_| first == b'%');
        let is_escape = digits.is_some_and(|it| base16ct::mixed::decode(it, &mut decoded).is_ok());
        login.push(if is_escape { decoded[0] } else { first });
        rest = if is_escape { &tail[2..] } else { tail };
    }
    if !login.contains(&b':') {
        login.push(b':');
    }
    let written_len = login.iter().map(|&byte| if is_written_plainly(byte) { 1 } else { 3 });
    (written_len.sum::<usize>() <= MAX_LOGIN).then_some(login)
}

impl ProxyChoice {
    /// The value with its password, as a config holds it.
    pub fn reveal(&self) -> Zeroizing<String> {
        match self {
            Self::Through(proxy) => proxy.reveal(),
            _ => self.to_string().into(),
        }
    }
}

impl ProxyEnvironment {
    /// Reads this process's variables. As in curl, a name in lower case comes first.
    pub fn read() -> Self {
        let variable = |name: &str| {
            let mut found = [name, &name.to_uppercase()].map(env::var).into_iter().flatten();
            Zeroizing::new(found.find(|value| !value.trim().is_empty()).unwrap_or_default())
        };
        Self::new(&variable("https_proxy"), &variable("no_proxy"))
    }

    /// What these values of `HTTPS_PROXY` and `NO_PROXY` would say.
    pub fn new(https_proxy: &str, no_proxy: &str) -> Self {
        let proxy = HttpProxy::read(https_proxy.trim());
        let is_unusable = proxy.is_none() && !https_proxy.trim().is_empty();
        Self { proxy, exceptions: no_proxy.to_ascii_lowercase(), is_unusable }
    }

    /// The arguments of [`Self::new`], less the user name and password, if there is a proxy.
    #[doc(hidden)]
    pub fn without_login(&self) -> Option<(String, String)> {
        self.proxy.as_ref().map(|proxy| (proxy.to_string(), self.exceptions.clone()))
    }

    /// The proxy in `HTTPS_PROXY`.
    pub fn proxy(&self) -> Option<&HttpProxy> {
        self.proxy.as_ref()
    }

    /// Whether `HTTPS_PROXY` holds something else, such as a SOCKS proxy, and so is passed over.
    pub fn is_unusable(&self) -> bool {
        self.is_unusable
    }

    /// The proxy that leads to `url`, unless the way is direct.
    pub fn proxy_for<'a>(
        &'a self,
        choice: &'a ProxyChoice,
        url: &WebSocketUrl,
    ) -> Option<&'a HttpProxy> {
        match choice {
            ProxyChoice::Auto => self.proxy.as_ref().filter(|_| !self.exempts(url)),
            ProxyChoice::Off => None,
            ProxyChoice::Through(proxy) => Some(proxy),
        }
    }

    fn exempts(&self, url: &WebSocketUrl) -> bool {
        let host = url.host().trim_end_matches('.').to_ascii_lowercase();
        let (address, port) = (host.parse::<IpAddr>().ok(), format!(":{}", url.port()));
        let covers = |entry: &str| match address {
            Some(address) => {
                value::prefix(entry.trim_matches(['[', ']'])).is_ok_and(|it| it.contains(&address))
            }
            None => {
                let domain = entry.trim_start_matches('*').trim_matches('.');
                host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            }
        };
        // To a proxy, loopback would mean its own machine.
        let entries = self.exceptions.split([',', ' ']).chain(["localhost", "127.0.0.0/8", "::1"]);
        (entries.map(str::trim))
            .any(|it| it == "*" || covers(it) || it.strip_suffix(&port).is_some_and(covers))
    }
}

impl FromStr for ProxyChoice {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        if text.eq_ignore_ascii_case("auto") {
            Ok(Self::Auto)
        } else if value::is_off(text) {
            Ok(Self::Off)
        } else {
            HttpProxy::read(text).map(Self::Through).ok_or(EXPECTED)
        }
    }
}

impl fmt::Display for ProxyChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Off => f.write_str("off"),
            Self::Through(proxy) => proxy.fmt(f),
        }
    }
}

impl fmt::Display for HttpProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}:{}", self.host, self.port)
    }
}

impl fmt::Debug for HttpProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HttpProxy({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn request(proxy: &str, url: &str) -> String {
        HttpProxy::read(proxy).unwrap().connect_request(&url.parse().unwrap()).to_string()
    }

    #[test]
    fn a_request_names_the_host_and_carries_the_decoded_password() {
        // The login is the example in RFC 7617.
        assert_eq!(
            request("http://Aladdin:open%20sesame@p:3128", "wss://vpn.example/secret"),
            "CONNECT vpn.example:443 HTTP/1.1\r\nHost: vpn.example:443\r\nUser-Agent: pqwg\r\n\
             Proxy-Authorization: Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==\r\n\r\n"
        );
        let plain = request("p:1", "ws://[2001:db8::1]/");
        assert!(plain.starts_with("CONNECT [2001:db8::1]:80 ") && !plain.contains("Auth"));
    }

    #[test]
    fn a_url_is_written_in_one_spelling_that_reads_back_the_same() {
        for (text, written) in [
            ("HTTP://proxy.example/", "http://proxy.example:80"),
            ("proxy:3128", "http://proxy:3128"),
            ("http://[2001:db8::1]", "http://[2001:db8::1]:80"),
            ("http://token@192.0.2.1:8080", "http://token:@192.0.2.1:8080"),
            ("http://CORP\\me:p@ss/#%2@p:1", "http://CORP%5Cme:p%40ss%2F%23%252@p:1"),
            ("http://me:%0d%0A:ü@p:1", "http://me:%0D%0A:%C3%BC@p:1"),
        ] {
            let proxy = HttpProxy::read(text).unwrap();
            assert_eq!(*proxy.reveal(), written);
            assert_eq!(HttpProxy::read(written), Some(proxy));
        }
    }

    #[test]
    fn what_is_no_http_proxy_is_refused() {
        let long = format!("http://me:{}@p:1", "!".repeat(MAX_LOGIN / 2));
        let bad = "proxy https://p:1 socks5://p:1 http:// http://p:0 http://p: http://p:1/path \
                   http://@p:1 http://me:secret http://[fe80::1%lo]:1 http://p:1\r\nA:b";
        for text in bad.split(' ').chain(["http://me:a b@p:1", "", &long]) {
            assert!(text.parse::<ProxyChoice>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_config_line_holds_the_password() {
        let parse = |value| Config::parse(format!("[Interface]\nHttpProxy = {value}\n"), "");
        let status = parse("http://me:hunter2@p:1 # ask it@corp").unwrap().to_status();
        let shown = format!("{status:?} {:?} {:?}", status.rows(), status.members());
        assert!(shown.contains("http://p:1") && !shown.contains("hunter2"), "{shown}");
        let saved = crate::text::render(&status).unwrap();
        assert!(str::from_utf8(&saved).unwrap().contains("HttpProxy = http://me:hunter2@p:1\n"));
        // Cut at the `#`, this would be the host `me`, and the password's start would be shown as its port.
        assert!(parse("http://me:123#4@p:1").unwrap_err().to_string().contains("%23"));
    }

    #[test]
    fn no_proxy_exempts_domains_networks_and_ports_but_not_from_the_setting() {
        let is_direct = |no_proxy, host| {
            let url = format!("wss://{host}/").parse().unwrap();
            let environment = ProxyEnvironment::new("http://p:1", no_proxy);
            assert!(environment.proxy_for(&"q:2".parse().unwrap(), &url).is_some());
            assert!(environment.proxy_for(&ProxyChoice::Off, &url).is_none());
            environment.proxy_for(&ProxyChoice::Auto, &url).is_none()
        };
        for (no_proxy, direct, proxied) in [
            ("", "localhost 127.0.0.2 [::1]", "vpn.example vpn.example. 192.0.2.1"),
            ("a, .Corp.example", "corp.example VPN.corp.example. a", "mycorp.example example"),
            ("*.corp.example,", "vpn.corp.example", "corp.example.com"),
            ("10.0.0.0/8,2001:db8::1,0.1", "10.1.2.3 [2001:db8::1]", "11.0.0.1 [2001:db8::2]"),
            ("a:443 b:80 [2001:db8::1]:443", "a b:80 [2001:db8::1]", "a:80 b"),
            ("*", "a 192.0.2.1", ""),
        ] {
            assert!(direct.split_whitespace().all(|host| is_direct(no_proxy, host)), "{no_proxy}");
            assert!(!proxied.split_whitespace().any(|it| is_direct(no_proxy, it)), "{no_proxy}");
        }
    }
}
