//! The messages of SOCKS5 (RFC 1928) and of its passwords (RFC 1929). No I/O.

use std::net::{IpAddr, SocketAddr};

use crate::Target;
use crate::dial::Refusal;

pub(super) const VERSION: u8 = 5;

const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

#[derive(Clone, Copy)]
pub(super) enum Reply {
    Succeeded = 0,
    Failure = 1,
    NotAllowed = 2,
    NetworkUnreachable = 3,
    HostUnreachable = 4,
    ConnectionRefused = 5,
    TimedOut = 6,
    UnknownCommand = 7,
    UnknownAddressType = 8,
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        match refusal {
            NotAllowed(_) | NotAHost(_) | Forbidden(_) => Self::NotAllowed,
            NoSource(_) => Self::NetworkUnreachable,
            NoNameServer | NoSuchName | LookupFailed(..) | NoAnswer | Unreachable(_) => {
                Self::HostUnreachable
            }
            Refused(_) => Self::ConnectionRefused,
            TimedOut(_) => Self::TimedOut,
            Busy => Self::Failure,
        }
    }
}

/// The length of the address, with its type and port, that starts with these bytes.
pub(super) fn address_len([kind, first]: [u8; 2]) -> Option<usize> {
    match kind {
        IPV4 => Some(1 + 4 + 2),
        IPV6 => Some(1 + 16 + 2),
        NAME => Some(2 + usize::from(first) + 2),
        _ => None,
    }
}

/// Reads an address that has the length that [`address_len`] gave.
pub(super) fn target(address: &[u8]) -> Option<Target> {
    let (host, port) = address.split_last_chunk()?;
    let port = u16::from_be_bytes(*port);
    match host {
        [IPV4, bytes @ ..] => Target::at(<[u8; 4]>::try_from(bytes).ok()?.into(), port),
        [IPV6, bytes @ ..] => Target::at(<[u8; 16]>::try_from(bytes).ok()?.into(), port),
        [NAME, _, name @ ..] => Target::new(str::from_utf8(name).ok()?, port),
        _ => None,
    }
}

/// Splits a client's datagram. Fragments are refused, as the standard allows.
pub(super) fn read_datagram(datagram: &[u8]) -> Option<(Target, &[u8])> {
    let rest = datagram.strip_prefix(&[0, 0, 0])?;
    let (address, payload) = rest.split_at_checked(address_len(*rest.first_chunk()?)?)?;
    Some((target(address)?, payload))
}

pub(super) fn datagram(from: SocketAddr, payload: &[u8]) -> Vec<u8> {
    with_address([0, 0, 0], from, payload)
}

pub(super) fn reply(reply: Reply, bound: SocketAddr) -> Vec<u8> {
    with_address([VERSION, reply as u8, 0], bound, &[])
}

fn with_address(head: [u8; 3], address: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    match address.ip().to_canonical() {
        IpAddr::V4(host) => [&head[..], &[IPV4], &host.octets(), &port, payload].concat(),
        IpAddr::V6(host) => [&head[..], &[IPV6], &host.octets(), &port, payload].concat(),
    }
}

/// Whatever is read as a target is safe to print, and means the same when it is read again.
#[cfg(feature = "fuzz")]
pub fn check_any_bytes(bytes: &[u8]) {
    let Some((target, payload)) = read_datagram(bytes) else { return };
    let text = target.to_string();
    assert!(text.bytes().all(|byte| byte.is_ascii_graphic()) && bytes.ends_with(payload));
    assert_eq!(text.parse::<Target>().ok().as_ref(), Some(&target));
    if let Ok(address) = text.parse() {
        assert_eq!(read_datagram(&datagram(address, payload)), Some((target, payload)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(datagram: &[u8]) -> Option<(String, &[u8])> {
        read_datagram(datagram).map(|(target, payload)| (target.to_string(), payload))
    }

    #[test]
    fn each_kind_of_address_is_read() {
        assert_eq!(
            read(b"\0\0\0\x01\x0a\0\0\x01\0\x35hi"),
            Some(("10.0.0.1:53".into(), &b"hi"[..]))
        );
        assert_eq!(read(b"\0\0\0\x03\x03a.b\x01\0"), Some(("a.b:256".into(), &b""[..])));
        let v6 = b"\0\0\0\x04\xfd\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\x35hi";
        assert_eq!(read(v6), Some(("[fd00::1]:53".into(), &b"hi"[..])));
        assert_eq!(datagram("[fd00::1]:53".parse().unwrap(), b"hi"), v6);
        assert!((0..22).all(|len| read(&v6[..len]).is_none()));
    }

    #[test]
    fn fragments_and_names_that_could_forge_a_log_line_are_refused() {
        assert_eq!(read(b"\0\0\x01\x01\x0a\0\0\x01\0\x35hi"), None);
        assert_eq!(read(b"\0\0\0\x03\x03a\nb\x01\0"), None);
        assert_eq!(read(b"\0\0\0\x03\0\x01\0"), None);
    }
}
