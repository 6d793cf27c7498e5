//! The hosts at which a peer is sought.

use std::net::IpAddr;

use pqwg_config::{EndpointSpec, FallbackSpec, ProxyChoice, ProxyEnvironment};

/// The host in an `Endpoint`, or in an entry of `Fallback`, or the proxy that leads to that.
#[derive(Clone, Copy)]
pub(crate) enum Way<'a> {
    Address(IpAddr),
    Name(&'a str),
}

pub(crate) type Proxies<'a> = (&'a ProxyChoice, &'a ProxyEnvironment);

pub(crate) fn ways<'a>(
    endpoint: &'a Option<EndpointSpec>,
    fallback: &'a [FallbackSpec],
    (choice, environment): Proxies<'a>,
) -> impl Iterator<Item = Way<'a>> {
    let of_endpoint = |endpoint: &'a EndpointSpec| match endpoint {
        EndpointSpec::Address(address) => Way::Address(address.ip()),
        EndpointSpec::Host { name, .. } => Way::Name(name),
    };
    let further = fallback.iter().filter_map(move |fallback| match fallback {
        FallbackSpec::Udp(endpoint) => Some(of_endpoint(endpoint)),
        FallbackSpec::WebSocket(url) => {
            let host = environment.proxy_for(choice, url).map_or(url.host(), |proxy| proxy.host());
            Some(host.parse().map_or(Way::Name(host), Way::Address))
        }
        _ => None,
    });
    endpoint.iter().map(of_endpoint).chain(further)
}

impl<'a> Way<'a> {
    pub(crate) fn address(self) -> Option<IpAddr> {
        if let Self::Address(address) = self { Some(address) } else { None }
    }

    pub(crate) fn name(self) -> Option<&'a str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }
}
