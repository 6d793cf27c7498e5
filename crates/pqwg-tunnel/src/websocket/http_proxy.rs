//! An HTTP proxy's answer to CONNECT. No I/O.

/// With any interim answers before it.
pub(super) const MAX_ANSWER: usize = 16 << 10;
const MAX_REASON: usize = 48;

/// Judges the first bytes from a proxy, or gives `None` if more must come. A refusal is plain text.
pub(super) fn judge(bytes: &[u8]) -> Option<Result<(), String>> {
    let mut rest = &bytes[..bytes.len().min(MAX_ANSWER)];
    loop {
        let mut fields = [httparse::EMPTY_HEADER; 100];
        let mut answer = httparse::Response::new(&mut fields);
        let len = match answer.parse(rest) {
            Ok(httparse::Status::Complete(len)) => len,
            Ok(httparse::Status::Partial) if bytes.len() < MAX_ANSWER => return None,
            Ok(httparse::Status::Partial) => {
                return Some(Err("answered at too great length".into()));
            }
            Err(_) => return Some(Err("did not answer in valid HTTP; check its port".into())),
        };
        match answer.code.unwrap_or_default() {
            100..200 => rest = &rest[len..],
            200..300 => return Some(Ok(())),
            code => return Some(Err(refusal(code, &answer))),
        }
    }
}

fn refusal(code: u16, answer: &httparse::Response) -> String {
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || " -.,'".contains(*c);
    let reason = answer.reason.unwrap_or_default().chars().filter(is_plain).take(MAX_REASON);
    let status = format!("{code} {}", String::from_iter(reason));
    let offers =
        answer.headers.iter().filter(|it| it.name.eq_ignore_ascii_case("Proxy-Authenticate"));
    let offers = Vec::from_iter(offers.map(|it| String::from_utf8_lossy(it.value).to_lowercase()));
    let advice = match code {
        407 if !offers.is_empty() && !offers.iter().any(|offer| offer.contains("basic")) => {
            "; it does not offer Basic authentication, which is all that pqwg has"
        }
        401 | 407 => "; check the user and password",
        403 => "; it may allow only port 443, or not this host",
        500..600 => "; check the URL's host and port",
        _ => "",
    };
    format!("answered {}{advice}", status.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::websocket::fuzz::check_any_connection;

    fn refused(answer: &str) -> String {
        check_any_connection(answer.as_bytes());
        judge(answer.as_bytes()).unwrap().unwrap_err()
    }

    #[test]
    fn any_success_opens_the_way_once_its_head_is_whole() {
        for answer in [
            "HTTP/1.0 200 Connection established\r\nProxy-agent: a\r\n\r\n",
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204\nContent-Length: 9\n\n",
        ] {
            assert_eq!(judge(answer.as_bytes()), Some(Ok(())));
            assert!((0..answer.len()).all(|len| judge(&answer.as_bytes()[..len]).is_none()));
        }
    }

    #[test]
    fn a_refusal_names_the_answer_and_the_next_step() {
        let wants = |scheme| format!("HTTP/1.1 407 Who\r\nproxy-authenticate: {scheme}\r\n\r\n");
        assert_eq!(
            refused(&wants("Basic realm=a")),
            "answered 407 Who; check the user and password"
        );
        assert!(refused(&wants("NTLM")).contains("does not offer Basic"));
        assert_eq!(refused("HTTP/1.1 302\r\n\r\n"), "answered 302");
        assert!(refused("SSH-2.0-x\r\n").contains("check its port"));
    }

    #[test]
    fn a_hostile_answer_is_cut_short_and_forges_nothing() {
        assert_eq!(refused("HTTP/1.1 400 a\twg0: peer b:\r\n\r\n"), "answered 400 awg0 peer b");
        for reason in ["\x1b[2J", "a\rb", "\u{9b}2J\u{202e}", &"a".repeat(9000)] {
            let text = refused(&format!("HTTP/1.1 400 {reason}\r\n\r\n"));
            assert!(text.len() < 80 && text.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        }
        let endless = [
            &format!("HTTP/1.1 200 OK\r\nA: {}", "a".repeat(MAX_ANSWER)),
            &"HTTP/1.1 100\n\n".repeat(2000),
        ];
        endless.iter().for_each(|it| assert_eq!(refused(it), "answered at too great length"));
    }
}
