//! The value of `Invitation`: an invitation as its server keeps it.

use std::str::FromStr;

use pqwg_proto::Suite;
use pqwg_proto::joining::InvitationSecret;
use zeroize::Zeroizing;

use crate::Expires;
use crate::config::{Cause, value};

/// `SECRET, SUITE, until TIME, uses N`. It is one line, so that no edit can leave a part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invited {
    /// What its holder knows.
    pub secret: InvitationSecret,
    /// The suite of the key that it admits.
    pub suite: Suite,
    /// When it ends.
    pub until: Expires,
    /// How many more keys it admits. With none left, those that it has admitted may still repeat.
    pub uses: u32,
}

impl Invited {
    /// The value with its secret.
    pub fn reveal(&self) -> Zeroizing<String> {
        let Self { secret, suite, until, uses } = self;
        Zeroizing::new(
            [&**secret.reveal(), &format!(", {suite}, until {until}, uses {uses}")].concat(),
        )
    }
}

impl FromStr for Invited {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        let read = || {
            let parts: Vec<_> =
                text.splitn(5, ',').map(|it| it.trim_matches(value::is_space)).collect();
            let [secret, suite, until, uses] = parts[..] else { return None };
            Some(Self {
                secret: value::key(secret).ok()?,
                suite: suite.parse().ok()?,
                until: until.strip_prefix("until")?.trim().parse().ok()?,
                uses: uses.strip_prefix("uses")?.trim().parse().ok()?,
            })
        };
        read().ok_or(Cause::Expected(
            "the line that `pqwg invite` wrote; remove it, and invite again",
        ))
    }
}
