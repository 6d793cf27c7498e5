//! Feeds bytes to either side of a connection, for the fuzzer and the tests.

use std::io::{self, Read, Write};
use std::time::Duration;

use tungstenite::protocol::Role;
use tungstenite::{Bytes, WebSocket};

use super::framer::{self, Framer, MAX_MESSAGE};
use super::http_proxy;
use super::upgrade::{self, Verdict};

/// Gives its bytes a few at a time, with a refusal between the pieces, and takes all that is written.
struct Trickle<'a> {
    bytes: &'a [u8],
    piece_len: usize,
    is_pausing: bool,
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.is_pausing = !self.is_pausing;
        if self.is_pausing {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let len = buffer.len().min(self.piece_len);
        self.bytes.read(&mut buffer[..len])
    }
}

impl Write for Trickle<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The datagrams in `bytes`, up to the first fault. Each is echoed, so that pongs have pings to answer.
fn datagrams(bytes: &[u8], role: Role, piece_len: usize) -> Vec<Bytes> {
    let stream = Trickle { bytes, piece_len, is_pausing: false };
    let mut framer = Framer::new(WebSocket::from_raw_socket(stream, role, Some(framer::config())));
    let (mut datagrams, mut now) = (Vec::new(), Duration::ZERO);
    while let Ok(datagram) = framer.receive(now) {
        now += Duration::from_micros(1);
        if let Some(datagram) = datagram {
            let _ = (framer.send(now, datagram.clone()), framer.flush(now));
            datagrams.push(datagram);
        }
    }
    datagrams
}

/// Panics unless what is made of a connection's bytes is bounded, and the same however they are cut up.
pub fn check_any_connection(bytes: &[u8]) {
    check_proxy_answer(bytes);
    let frames = match upgrade::judge(bytes) {
        Verdict::Upgrade(upgrade) => {
            assert!(upgrade.response.starts_with(b"HTTP/1.1 101 "));
            assert_eq!(upgrade::judge(&bytes[..upgrade.head_len - 1]), Verdict::Incomplete);
            &bytes[upgrade.head_len..]
        }
        Verdict::Incomplete | Verdict::NotOurs => bytes,
    };
    for role in [Role::Server, Role::Client] {
        let whole = datagrams(frames, role, usize::MAX);
        assert!(whole.iter().all(|datagram| datagram.len() <= MAX_MESSAGE));
        assert_eq!(datagrams(frames, role, 3), whole);
    }
}

fn check_proxy_answer(bytes: &[u8]) {
    let verdict = http_proxy::judge(bytes);
    assert!(verdict.is_some() || bytes.len() < http_proxy::MAX_ANSWER);
    let early = http_proxy::judge(&bytes[..bytes.len() / 2]);
    assert!(early.is_none() || early == verdict);
    if let Some(Err(text)) = verdict {
        assert!(text.len() <= 140 && text.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The key and its answer are the example in RFC 6455.
    const HEAD: &str = "GET /x HTTP/1.1\r\nHost: a\r\nUpgrade: WebSocket\r\nConnection: keep-alive, upgrade\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";

    #[test]
    fn an_upgrade_is_answered_and_only_the_last_forwarded_address_counts() {
        let head =
            format!("{HEAD}X-Forwarded-For: 10.0.0.1\r\nx-forwarded-for: ::2, 192.0.2.7\r\n\r\n");
        let Verdict::Upgrade(upgrade) = upgrade::judge(head.as_bytes()) else { unreachable!() };
        assert!(
            String::from_utf8_lossy(&upgrade.response).contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo=")
        );
        assert_eq!(upgrade.forwarded_for, Some([192, 0, 2, 7].into()));
        check_any_connection(&[head.as_bytes(), b"\x82\x81\0\0\0\0a"].concat());
    }

    #[test]
    fn other_requests_are_not_ours() {
        for head in [
            "GET / HTTP/1.1\r\n\r\n".into(),
            "\x16\x03\x01".into(),
            HEAD.replace("GET", "POST") + "\r\n",
            HEAD.replace(": 13", ": 8") + "\r\n",
            format!("{HEAD}Cookie: {}\r\n\r\n", "a".repeat(8192)),
        ] {
            assert_eq!(upgrade::judge(head.as_bytes()), Verdict::NotOurs, "{head:.60}");
        }
    }

    #[test]
    fn fragments_join_around_a_ping_and_text_ends_the_connection() {
        let frames = b"\x02\x01a\x89\x00\x80\x01b\x81\x01c\x82\x01d";
        assert_eq!(datagrams(frames, Role::Client, 1), [&b"ab"[..]]);
    }

    #[test]
    fn a_message_may_have_65535_bytes_and_no_more() {
        let largest = [&b"\x82\x7e\xff\xff"[..], &[0; 65_535]].concat();
        assert_eq!(datagrams(&largest, Role::Client, 999).len(), 1);
        let in_two = [b"\x02", &largest[1..], b"\x80\x01a"].concat();
        assert_eq!(datagrams(&in_two, Role::Client, 999).len(), 0);
    }
}
