//! The heads of HTTP/1 messages, as a proxy must rewrite them (RFC 9110 and 9112). No I/O.

use httparse::{EMPTY_HEADER, Header, ParserConfig, Status};

use crate::{Password, Target};

const MAX_FIELDS: usize = 128;

/// Fields that concern only one connection, beside those that `Connection` names.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

/// A body passes unchanged, so the fields that tell its length must pass too.
const FRAMING: [&str; 2] = ["content-length", "transfer-encoding"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Request {
    Connect(Target),
    /// With the head to send to the target.
    Plain {
        target: Target,
        head: Vec<u8>,
        body: Body,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Body {
    Bytes(u64),
    Chunked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Malformed(&'static str),
    NoPassword,
    WrongPassword,
}

pub(super) fn read_request(head: &[u8], password: Option<&Password>) -> Result<Request, Fault> {
    let mut fields = [EMPTY_HEADER; MAX_FIELDS];
    let mut request = httparse::Request::new(&mut fields);
    let (Ok(Status::Complete(_)), Some(method), Some(path), Some(version)) =
        (request.parse(head), request.method, request.path, request.version)
    else {
        return Err(Fault::Malformed("this is not an HTTP/1 request with at most 128 fields"));
    };
    let fields = &*request.headers;
    if let Some(password) = password {
        let given = values(fields, "proxy-authorization").next().ok_or(Fault::NoPassword)?;
        password.matches_basic(given).then_some(()).ok_or(Fault::WrongPassword)?;
    }
    if method == "CONNECT" {
        return path
            .parse()
            .map(Request::Connect)
            .map_err(|_| Fault::Malformed("CONNECT takes HOST:PORT"));
    }
    // The path is not parsed: clients send characters that no URL may hold, and servers take them.
    let (_, url) = (path
        .split_once("://")
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("http")))
    .ok_or(Fault::Malformed("this is a proxy: ask for a whole http:// URL, or use CONNECT"))?;
    let url = url.split_once('#').map_or(url, |(before, _)| before);
    let (authority, path) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
    // wget leaves a URL's user and password in, and sends them properly once the server asks.
    let authority = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
    let target =
        authority.parse().or_else(|_| format!("{}:80", authority.trim_end_matches(':')).parse());
    let target = target.map_err(|_| Fault::Malformed("the URL has no usable host and port"))?;
    let root = if path.starts_with('/') { "" } else { "/" };
    let start = format!("{method} {root}{path} HTTP/1.{version}\r\nHost: {authority}\r\n");
    Ok(Request::Plain { target, head: rewrite(start, fields, "host", true), body: body(fields)? })
}

/// The head to pass on, and whether it is the final one.
pub(super) fn read_response(head: &[u8]) -> Option<(Vec<u8>, bool)> {
    let mut fields = [EMPTY_HEADER; MAX_FIELDS];
    let mut response = httparse::Response::new(&mut fields);
    // RFC 9112 has a proxy mend these, where a request with them is refused.
    let parsed = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .parse_response(&mut response, head);
    parsed.ok().filter(Status::is_complete)?;
    let (version, code, reason) = (response.version?, response.code?, response.reason?);
    let (start, is_final) = (format!("HTTP/1.{version} {code} {reason}\r\n"), code >= 200);
    Some((rewrite(start, response.headers, "", is_final), is_final))
}

/// The size in a chunk's first line.
pub(super) fn chunk_len(line: &[u8]) -> Option<u64> {
    match httparse::parse_chunk_size(line) {
        Ok(Status::Complete((used, len))) if used == line.len() && line[0].is_ascii_hexdigit() => {
            Some(len)
        }
        _ => None,
    }
}

/// A length that two servers might read differently is refused.
fn body(fields: &[Header]) -> Result<Body, Fault> {
    let [lengths, codings] = FRAMING.map(|name| values(fields, name).collect::<Vec<_>>());
    let body = match (&lengths[..], &codings[..]) {
        ([], []) => Some(Body::Bytes(0)),
        ([len], []) if len.iter().all(u8::is_ascii_digit) => {
            String::from_utf8_lossy(len).parse().ok().map(Body::Bytes)
        }
        ([], [coding]) => coding.eq_ignore_ascii_case(b"chunked").then_some(Body::Chunked),
        _ => None,
    };
    body.ok_or(Fault::Malformed(
        "a body takes one Content-Length, or else Transfer-Encoding: chunked",
    ))
}

/// Each connection carries one request, so that the next can never reach this one's server.
fn rewrite(start: String, fields: &[Header], replaced: &str, is_final: bool) -> Vec<u8> {
    let named: Vec<_> =
        values(fields, "connection").flat_map(|list| list.split(|&byte| byte == b',')).collect();
    let mut head = start.into_bytes();
    for Header { name, value } in fields {
        let is = |other: &&str| name.eq_ignore_ascii_case(other);
        let is_named =
            named.iter().any(|named| named.trim_ascii().eq_ignore_ascii_case(name.as_bytes()));
        if FRAMING.iter().any(is) || !(is_named || is(&replaced) || HOP_BY_HOP.iter().any(is)) {
            let unfolded =
                value.iter().map(|byte| if b"\r\n".contains(byte) { &b' ' } else { byte });
            head.extend(name.as_bytes().iter().chain(b": ").chain(unfolded).chain(b"\r\n"));
        }
    }
    head.extend(if is_final { "Connection: close\r\n\r\n" } else { "\r\n" }.as_bytes());
    head
}

fn values<'a>(fields: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    fields
        .iter()
        .filter(move |field| field.name.eq_ignore_ascii_case(name))
        .map(|field| field.value)
}

/// What is passed on is one whole head, with the same framing and without the proxy's password.
#[cfg(feature = "fuzz")]
pub fn check_any_bytes(bytes: &[u8]) {
    let _ = chunk_len(bytes);
    let _ = read_request(bytes, Password::parse(b"a:b").ok().as_ref());
    if let Some((head, true)) = read_response(bytes) {
        assert!(head.ends_with(b"\r\nConnection: close\r\n\r\n"));
    }
    if let Ok(Request::Plain { head, body: framing, .. }) = read_request(bytes, None) {
        let mut fields = [EMPTY_HEADER; MAX_FIELDS + 2];
        let mut request = httparse::Request::new(&mut fields);
        assert_eq!(request.parse(&head), Ok(Status::Complete(head.len())));
        assert_eq!(body(request.headers), Ok(framing));
        assert_eq!(values(request.headers, "host").count(), 1);
        assert_eq!(values(request.headers, "proxy-authorization").count(), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(head: &str) -> Result<Request, Fault> {
        read_request(format!("{head}\r\n\r\n").as_bytes(), None)
    }

    #[test]
    fn a_plain_request_loses_what_was_meant_for_the_proxy() {
        let request = read(
            "POST http://[fd00::1]?a=b HTTP/1.1\r\nHost: elsewhere\r\nProxy-Authorization: Basic YTpi\r\n\
             Connection: X-Hop, Content-Length\r\nx-hop: 1\r\nContent-Length: 3\r\nAccept: */*",
        );
        let head = "POST /?a=b HTTP/1.1\r\nHost: [fd00::1]\r\nContent-Length: 3\r\nAccept: */*\r\n\
                    Connection: close\r\n\r\n";
        let target = "[fd00::1]:80".parse().unwrap();
        assert_eq!(request, Ok(Request::Plain { target, head: head.into(), body: Body::Bytes(3) }));
    }

    #[test]
    fn a_path_is_passed_on_as_it_was_typed() {
        let Ok(Request::Plain { head, .. }) = read("GET HTTP://a:1/<`>?q=up{job=\"x\"}#f HTTP/1.0")
        else {
            panic!("it is refused")
        };
        assert!(head.starts_with(b"GET /<`>?q=up{job=\"x\"} HTTP/1.0\r\nHost: a:1\r\n"));
    }

    #[test]
    fn a_user_and_password_in_the_url_are_left_out() {
        for user in ["me@", "me:secret@", "me@home:p%40ss@", "b:81@", "@"] {
            for host in ["a", "a:8080", "[fd00::1]"] {
                let [with, without] =
                    [user, ""].map(|user| read(&format!("GET http://{user}{host}/@x HTTP/1.1")));
                assert!(with.is_ok() && with == without, "{user}{host}");
            }
        }
    }

    #[test]
    fn a_careless_response_is_mended() {
        let response = read_response(b"HTTP/1.1  200 OK\r\nA : b\r\nC: d\r\n e\r\n\r\n").unwrap();
        assert_eq!(response.0, b"HTTP/1.1 200 OK\r\nA: b\r\nC: d   e\r\nConnection: close\r\n\r\n");
    }

    #[test]
    fn a_request_that_is_unclear_is_refused() {
        let with = |fields| format!("POST http://a/ HTTP/1.1\r\n{fields}");
        assert!(read(&with("Transfer-Encoding: chunked")).is_ok());
        for head in [
            "GET / HTTP/1.1".into(),
            "GET https://a/ HTTP/1.1".into(),
            "GET http://a:99999/ HTTP/1.1".into(),
            "GET http://user@/ HTTP/1.1".into(),
            "CONNECT a HTTP/1.1".into(),
            with("Content-Length: 1\r\nContent-Length: 2"),
            with("Content-Length: +1"),
            with("Content-Length: 1\r\nTransfer-Encoding: chunked"),
            with("Transfer-Encoding: gzip"),
        ] {
            assert!(matches!(read(&head), Err(Fault::Malformed(_))), "{head}");
        }
    }

    #[test]
    fn only_a_final_response_is_told_to_close() {
        let interim = b"HTTP/1.1 100 Continue\r\n\r\n";
        assert_eq!(read_response(interim), Some((interim.into(), false)));
        let passed = b"HTTP/1.1 200 OK\r\nA: b\r\nConnection: close\r\n\r\n";
        let response = read_response(b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nA: b\r\n\r\n");
        assert_eq!(response, Some((passed.into(), true)));
        assert_eq!(read_response(b"SSH-2.0\r\n\r\n"), None);
    }
}
