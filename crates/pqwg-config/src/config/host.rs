//! The values of the settings that concern the host and not the tunnel.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Cause, value};

/// What may leave beside the tunnel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum KillSwitch {
    /// `auto`: what the config routes into the tunnel leaves by no other way, but for local networks.
    #[default]
    Auto,
    /// `true`: only what the link needs, and `KillSwitchAllow`.
    On,
    /// `false`: whatever the routing table says.
    Off,
}

/// What the host does with packets that peers send beyond it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Forward {
    /// Whatever it did before.
    #[default]
    Off,
    /// Forwards and masquerades them, and lets only answers back in.
    Nat,
    /// The same, but masquerades only towards public addresses.
    NatInternet,
    /// Forwards them as they are, and lets the host's private networks call peers.
    Route,
}

impl fmt::Display for KillSwitch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::On => "true",
            Self::Off => "false",
        })
    }
}

impl FromStr for KillSwitch {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        match value::boolean(text) {
            Ok(true) => Ok(Self::On),
            Ok(false) => Ok(Self::Off),
            Err(_) if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            Err(_) => Err(Cause::Expected("auto, true or false")),
        }
    }
}

impl fmt::Display for Forward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Off => "off",
            Self::Nat => "nat",
            Self::NatInternet => "nat-internet",
            Self::Route => "route",
        })
    }
}

impl FromStr for Forward {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        let mut modes = [Self::Off, Self::Nat, Self::NatInternet, Self::Route].into_iter();
        (modes.find(|mode| text.eq_ignore_ascii_case(&mode.to_string())))
            .or_else(|| matches!(value::boolean(text), Ok(false)).then_some(Self::Off))
            .ok_or(Cause::Expected("off, nat, nat-internet or route"))
    }
}
