//! The user name and password that clients must give.

use std::fmt;

use base64ct::{Base64, Encoding};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::Error;

/// What SOCKS5 can carry of each.
const MAX_PART: usize = 255;

/// `user:password` behind its length, and padded, so that comparing takes one time for all.
type Padded = Zeroizing<[u8; 2 + 2 * MAX_PART + 1]>;

/// A user name and its password.
pub struct Password(Box<Padded>);

impl Password {
    /// Reads the contents of a file: one line of `user:password`.
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        let line = pqwg_config::text::without_byte_order_mark(text).trim_ascii();
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let mut next_is_good =
            || parts.next().is_some_and(|part| (1..=MAX_PART).contains(&part.len()));
        let is_good = next_is_good() && next_is_good() && !line.iter().any(u8::is_ascii_control);
        let padded = pad(&[line]).filter(|_| is_good).map(|padded| Self(Box::new(padded)));
        padded.ok_or(Error::Syntax("one line of USER:PASSWORD, each of 1 to 255 bytes"))
    }

    pub(crate) fn matches(&self, user: &[u8], password: &[u8]) -> bool {
        self.is(&[user, b":", password])
    }

    /// Checks the value of a `Proxy-Authorization` field (RFC 7617).
    pub(crate) fn matches_basic(&self, value: &[u8]) -> bool {
        let Some((scheme, encoded)) = value.split_at_checked(6) else { return false };
        let mut decoded = Zeroizing::new([0; 2 * MAX_PART + 3]);
        scheme.eq_ignore_ascii_case(b"basic ")
            && Base64::decode(encoded.trim_ascii(), &mut *decoded)
                .is_ok_and(|given| self.is(&[given]))
    }

    fn is(&self, parts: &[&[u8]]) -> bool {
        pad(parts).is_some_and(|given| given[..].ct_eq(&self.0[..]).into())
    }
}

fn pad(parts: &[&[u8]]) -> Option<Padded> {
    let (mut padded, mut end) = (Zeroizing::new([0; _]), 2);
    for part in parts {
        <[u8]>::get_mut(&mut *padded, end..end + part.len())?.copy_from_slice(part);
        end += part.len();
    }
    padded[..2].copy_from_slice(&(end as u16).to_be_bytes());
    Some(padded)
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        for text in
            ["Aladdin:open sesame", "Aladdin:open sesame\n", "\u{feff}Aladdin:open sesame\r\n\r\n"]
        {
            let password = Password::parse(text.as_bytes()).unwrap();
            assert!(password.matches(b"Aladdin", b"open sesame"));
            // The example in RFC 7617.
            assert!(password.matches_basic(b"Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="));
        }
    }

    #[test]
    fn nothing_but_the_whole_pair_passes() {
        let password = Password::parse(b"me:se:cret").unwrap();
        assert!(password.matches(b"me", b"se:cret"));
        for wrong in [&b""[..], b"se", b"se:cret\0", b"se:creT", &[b'x'; 600]] {
            assert!(!password.matches(b"me", wrong));
        }
        assert!(!password.matches(b"you", b"se:cret"));
        assert!(password.matches_basic(b"basic bWU6c2U6Y3JldA=="));
        assert!(
            !password.matches_basic(b"Digest bWU6c2U6Y3JldA==")
                && !password.matches_basic(b"Basic ")
        );
    }

    #[test]
    fn a_file_that_is_not_one_pair_is_refused() {
        for text in ["", "secret", "me:", ":secret", "a:b\nc:d", &format!("me:{}", "x".repeat(256))]
        {
            assert!(Password::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
