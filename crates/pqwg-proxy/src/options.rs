//! What a proxy offers, and to whom.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use crate::{Error, Password, Target};

/// What a proxy offers, and to whom.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The local ports.
    pub listeners: Vec<Listener>,
    /// The ports that peers may reach.
    pub exposures: Vec<Exposure>,
    /// What SOCKS and HTTP clients must give.
    pub password: Option<Password>,
    /// Allows a listener beyond loopback that asks for no password.
    pub allow_anyone: bool,
    /// For a config with `Follow`.
    pub profile: crate::Profile,
}

/// A local TCP port.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listener {
    /// Port 0 takes a free one.
    pub address: SocketAddr,
    /// What its clients get.
    pub service: Service,
}

/// What the clients of a [`Listener`] get.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Service {
    /// SOCKS5, with CONNECT and UDP ASSOCIATE.
    Socks,
    /// An HTTP proxy, with CONNECT and plain requests.
    Http,
    /// A connection to this target in the tunnel.
    Forward(Target),
}

/// A [`Listener`] that is written `[ADDRESS:]PORT=HOST:PORT`.
#[derive(Clone, Debug)]
pub struct Forward(Listener);

/// A port at our addresses in the tunnel, which leads to a service outside it: `PORT=[HOST:]PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exposure {
    /// The port in the tunnel.
    pub port: u16,
    /// The service. This host looks up its name.
    pub target: Target,
}

impl Options {
    /// Fails where a start with these options would, and keeps no port.
    pub fn try_out(&self) -> Result<(), Error> {
        self.check()?;
        let bind = |&Listener { address, .. }: &Listener| {
            std::net::TcpListener::bind(address).map_err(|cause| Error::Listen { address, cause })
        };
        self.listeners.iter().map(bind).collect::<Result<Vec<_>, _>>().map(drop)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_open =
            |address: SocketAddr| !address.ip().to_canonical().is_loopback() && !self.allow_anyone;
        for Listener { address, service } in self.listeners.iter().filter(|it| is_open(it.address))
        {
            match (service, &self.password) {
                (Service::Forward(_), _) => return Err(Error::OpenForward(*address)),
                (_, None) => return Err(Error::OpenProxy(*address)),
                (_, Some(_)) => {}
            }
        }
        let mut ports = BTreeSet::new();
        let repeat = self.exposures.iter().find(|exposure| !ports.insert(exposure.port));
        repeat.map_or(Ok(()), |exposure| Err(Error::ExposedTwice(exposure.port)))
    }
}

impl Listener {
    /// Reads `ADDRESS:PORT`, or `PORT` or `localhost:PORT` for 127.0.0.1.
    pub fn new(address: &str, service: Service) -> Result<Self, Error> {
        let port = address.strip_prefix("localhost:").unwrap_or(address).parse::<u16>();
        let address =
            port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| address.parse());
        let syntax =
            Error::Syntax("a port, or an address and port such as 127.0.0.1:1080 or [::1]:1080");
        Ok(Self { address: address.map_err(|_| syntax)?, service })
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.service {
            Service::Socks => write!(f, "SOCKS5 proxy at socks5h://{}", self.address),
            Service::Http => write!(f, "HTTP proxy at http://{}", self.address),
            Service::Forward(target) => {
                write!(f, "{} leads to {target} in the tunnel", self.address)
            }
        }
    }
}

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {} in the tunnel leads to {}", self.port, self.target)
    }
}

impl From<Forward> for Listener {
    fn from(forward: Forward) -> Self {
        forward.0
    }
}

impl FromStr for Forward {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let syntax = Error::Syntax("LISTEN=TARGET, such as 2222=10.0.0.1:22");
        let (address, target) = text.split_once('=').ok_or(syntax)?;
        Listener::new(address, Service::Forward(target.parse()?)).map(Self)
    }
}

impl FromStr for Exposure {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let syntax = || Error::Syntax("PORT=TARGET, such as 80=127.0.0.1:8080");
        let (port, target) = text.split_once('=').ok_or_else(syntax)?;
        let host = if target.parse::<u16>().is_ok() { "127.0.0.1:" } else { "" };
        let port = port.parse().ok().filter(|&port| port != 0).ok_or_else(syntax)?;
        Ok(Self { port, target: format!("{host}{target}").parse()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(address: &str, service: &Service, has_password: bool, allow_anyone: bool) -> bool {
        let listeners = vec![Listener::new(address, service.clone()).unwrap()];
        let password = has_password.then(|| Password::parse(b"a:b").unwrap());
        Options { listeners, password, allow_anyone, ..Options::default() }.check().is_ok()
    }

    #[test]
    fn only_loopback_is_served_without_a_password_or_leave() {
        let forward = Service::Forward("10.0.0.1:22".parse().unwrap());
        for service in [&Service::Socks, &Service::Http, &forward] {
            for own in ["1080", "localhost:1080", "127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"]
            {
                assert!(check(own, service, false, false), "{own}");
            }
            for open in ["0.0.0.0:1080", "[::]:1080", "192.0.2.1:1080"] {
                assert!(!check(open, service, false, false), "{open}");
                assert!(check(open, service, false, true), "{open}");
                assert_eq!(check(open, service, true, false), *service != forward, "{open}");
            }
        }
    }

    #[test]
    fn forwards_and_exposures_are_read_in_both_families() {
        let Forward(listener) = "[::1]:2222=[fd00::1]:22".parse().unwrap();
        assert_eq!(listener.address.to_string(), "[::1]:2222");
        assert!(
            matches!(listener.service, Service::Forward(to) if to.to_string() == "[fd00::1]:22")
        );
        assert_eq!("80=8080".parse::<Exposure>().unwrap().target.to_string(), "127.0.0.1:8080");
        assert_eq!("80=web:81".parse::<Exposure>().unwrap().target.to_string(), "web:81");
        for bad in ["80", "80=", "=a:1", "80=a", "80=a:0", "80=fd00::1:22", "65536=a:1", "80=a b:1"]
        {
            assert!(bad.parse::<Forward>().is_err() && bad.parse::<Exposure>().is_err(), "{bad}");
        }
    }
}
