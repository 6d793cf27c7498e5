//! The value of `Domain`.

use std::fmt;
use std::str::FromStr;

use super::label;
use crate::config::{Cause, Consent};

/// It leaves room for a label and its dot, within the 253 bytes of a host name.
const MAX_LEN: usize = 253 - label::MAX_LEN - 1;
/// ICANN keeps it for private use, so no name in it can be one of the internet's.
const PRIVATE: &str = ".internal";

/// A domain of two labels or more, in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain(String);

/// What a config says of its members' names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DomainChoice {
    /// They have none.
    Off,
    /// They are in this domain.
    Named(Domain),
}

impl Domain {
    /// `IFACE.internal`.
    pub(super) fn of_interface(interface: &str) -> Self {
        let label = Some(label::simplify(interface)).filter(|label| !label.is_empty());
        Self(label.unwrap_or("pqwg".into()) + PRIVATE)
    }

    /// The entry of `FollowAllow` without which a follower does not take it.
    pub(crate) fn consent(&self) -> Option<Consent> {
        (!self.0.ends_with(PRIVATE)).then(|| Consent::Domain(self.clone()))
    }
}

impl FromStr for Domain {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        let text = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=label::MAX_LEN).contains(&label.len())
                && label.trim_matches('-') == label
                && label.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
        };
        match text.rsplit_once('.') {
            Some((_, "localhost" | "localdomain")) => {
                Err(Cause::Expected("a domain whose names do not all mean this host"))
            }
            Some((_, last))
                if text.len() <= MAX_LEN
                    && text.split('.').all(is_label)
                    && !label::is_number(last) =>
            {
                Ok(Self(text))
            }
            _ => Err(Cause::Expected(
                "a domain such as vpn.internal: letters, digits and dashes, with a dot, in at most 189 bytes",
            )),
        }
    }
}

impl FromStr for DomainChoice {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        if text.eq_ignore_ascii_case("off") { Ok(Self::Off) } else { text.parse().map(Self::Named) }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for DomainChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::Named(domain) => domain.fmt(f),
        }
    }
}
