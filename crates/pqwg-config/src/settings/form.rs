//! How one value of a setting is read and written, and the forms that settings share.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use pqwg_proto::{ClassicPrivateKey, IpNet, KeyError, NetworkKey, PresharedKey, PrivateKey};
use zeroize::Zeroizing;

use crate::config::{Cause, Key, value};
use crate::uapi::field;

pub(crate) type Text = Zeroizing<String>;
type Parse<T> = fn(&str) -> Result<T, Cause>;

/// What a value is, where that changes how it must be treated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Text,
    /// Never shown, and given to `pqwg set` in a file.
    Secret,
    /// A file that holds a secret, read with the config.
    SecretFile,
    /// Made absolute before it is parsed.
    Path,
    /// For a shell, so `#` and commas are part of it. It may hold a secret.
    Command,
}

/// How a value looks in a config, in `pqwg set`, on the control socket and in `pqwg show`.
pub(crate) struct Form<T> {
    pub(super) field: &'static str,
    pub(super) socket_key: &'static str,
    pub(super) keys: &'static [Key],
    pub(super) written_under: Option<Key>,
    pub(super) kind: Kind,
    /// What `pqwg set --help` calls the value.
    pub(super) hint: &'static str,
    pub(super) parse: Parse<T>,
    pub(super) print: fn(&T) -> Text,
    /// For a socket form that differs from the config's. No value is `None`.
    pub(super) receive: Option<Parse<Option<T>>>,
    pub(super) send: Option<fn(Option<&T>) -> Text>,
    pub(super) default: Option<fn() -> T>,
    pub(super) may_be_off: bool,
    pub(super) lifted_by: Option<&'static str>,
    pub(super) may_be_empty: bool,
    pub(super) always_reported: bool,
    pub(super) in_json: bool,
    pub(super) is_json_literal: bool,
    pub(super) label: Option<&'static str>,
    pub(super) describe: Option<fn(&T) -> String>,
}

pub(super) const BOOLEAN: Form<bool> = literal("true|false", value::boolean);
pub(super) const COUNTER: Form<u64> = state().json_literal().always_reported();
pub(super) const PREFIX: Form<IpNet> = text("PREFIX", value::prefix);
pub(super) const LISTEN_ADDRESS: Form<SocketAddr> =
    Form { may_be_off: true, ..text("ADDRESS:PORT|off", value::listen_address) };
pub(super) const PATH: Form<PathBuf> = Form {
    kind: Kind::Path,
    ..Form::new("FILE", field::path, |path| path.display().to_string().into())
};
pub(super) const COMMAND: Form<String> =
    Form { kind: Kind::Command, in_json: false, ..text("COMMAND", value::command) };
/// Any text at all, as in wg-quick.
pub(super) const HOOK: Form<String> = Form { parse: |text| Ok(text.into()), ..COMMAND };
pub(super) const INVITATION: Form<crate::Invited> =
    Form { kind: Kind::Secret, ..Form::new("", str::parse, crate::Invited::reveal) };
/// Hex for people, and decimal on the socket.
pub(super) const MARK: Form<u32> = Form {
    receive: Some(|text| field::clearable(text, field::parse)),
    send: Some(|mark| display(mark.unwrap_or(&0))),
    ..Form::new("MARK|off", value::fwmark, |mark| format!("{mark:#x}").into()).json_literal()
};

/// A value that prints as it is typed.
pub(super) const fn text<T: Display>(hint: &'static str, parse: Parse<T>) -> Form<T> {
    Form::new(hint, parse, display)
}

/// A number or a boolean.
pub(super) const fn literal<T: Display>(hint: &'static str, parse: Parse<T>) -> Form<T> {
    text(hint, parse).json_literal()
}

/// Something reported, which nobody types. Add `json_literal` for a number.
pub(super) const fn state<T: Display + FromStr>() -> Form<T> {
    text("", field::parse)
}

/// A key: base64 in a config, and on the socket hex, where zeros are no key.
pub(super) const fn secret<T: SecretKey>() -> Form<T> {
    Form {
        kind: Kind::Secret,
        in_json: false,
        receive: Some(|text| field::secret(text, T::FROM_BYTES)),
        send: Some(|key| field::key_in_hex(key.map(T::AS_BYTES))),
        ..Form::new("FILE", value::key, T::REVEAL)
    }
}

pub(super) trait SecretKey: FromStr<Err = KeyError> {
    const FROM_BYTES: fn([u8; 32]) -> Self;
    const AS_BYTES: fn(&Self) -> &[u8; 32];
    const REVEAL: fn(&Self) -> Text;
}

impl SecretKey for PrivateKey {
    const FROM_BYTES: fn([u8; 32]) -> Self = Self::from_bytes;
    const AS_BYTES: fn(&Self) -> &[u8; 32] = Self::as_bytes;
    const REVEAL: fn(&Self) -> Text = Self::reveal;
}

impl SecretKey for ClassicPrivateKey {
    const FROM_BYTES: fn([u8; 32]) -> Self = Self::from_bytes;
    const AS_BYTES: fn(&Self) -> &[u8; 32] = Self::as_bytes;
    const REVEAL: fn(&Self) -> Text = Self::reveal;
}

impl SecretKey for NetworkKey {
    const FROM_BYTES: fn([u8; 32]) -> Self = Self::from_bytes;
    const AS_BYTES: fn(&Self) -> &[u8; 32] = Self::as_bytes;
    const REVEAL: fn(&Self) -> Text = Self::reveal;
}

impl SecretKey for PresharedKey {
    const FROM_BYTES: fn([u8; 32]) -> Self = Self::from_bytes;
    const AS_BYTES: fn(&Self) -> &[u8; 32] = Self::as_bytes;
    const REVEAL: fn(&Self) -> Text = Self::reveal;
}

fn display<T: Display>(value: &T) -> Text {
    value.to_string().into()
}

impl<T> Form<T> {
    /// `parse` must read what `print` writes.
    pub(super) const fn new(hint: &'static str, parse: Parse<T>, print: fn(&T) -> Text) -> Self {
        Self {
            field: "",
            socket_key: "",
            keys: &[],
            written_under: None,
            kind: Kind::Text,
            hint,
            parse,
            print,
            receive: None,
            send: None,
            default: None,
            may_be_off: false,
            lifted_by: None,
            may_be_empty: false,
            always_reported: false,
            in_json: true,
            is_json_literal: false,
            label: None,
            describe: None,
        }
    }

    /// The default of a `One`, where it is not the type's.
    pub(super) const fn or(self, default: fn() -> T) -> Self {
        Self { default: Some(default), ..self }
    }

    /// Accepts a line with no value, as wg-quick does. Not for a setting whose absence lifts a limit.
    pub(super) const fn may_be_empty(self) -> Self {
        Self { may_be_empty: true, ..self }
    }

    /// Makes it a limit, which only this word takes away. An empty value may be a script's unset variable.
    pub(super) const fn lifted_by(self, word: &'static str) -> Self {
        Self { lifted_by: Some(word), ..self }
    }

    /// The config key of a field that shares another's.
    pub(super) const fn written_under(self, key: Key) -> Self {
        Self { written_under: Some(key), ..self }
    }

    /// The key on the control socket, where it is not the field's name.
    pub(super) const fn on_socket(self, socket_key: &'static str) -> Self {
        Self { socket_key, ..self }
    }

    /// Puts even the default in the reply to a `get`.
    pub(super) const fn always_reported(self) -> Self {
        Self { always_reported: true, ..self }
    }

    /// Makes it a number or a boolean in JSON, not a string.
    pub(super) const fn json_literal(self) -> Self {
        Self { is_json_literal: true, ..self }
    }

    pub(super) const fn not_in_json(self) -> Self {
        Self { in_json: false, ..self }
    }

    /// Gives it a row in `pqwg show`, unless it has its default.
    pub(super) const fn shown(self, label: &'static str) -> Self {
        assert!(!matches!(self.kind, Kind::Secret | Kind::Command));
        Self { label: Some(label), ..self }
    }

    /// Like `shown`, in other words than the config's.
    pub(super) const fn shown_as(self, label: &'static str, describe: fn(&T) -> String) -> Self {
        Self { label: Some(label), describe: Some(describe), ..self }
    }

    /// Completes the form with the names in its entry.
    pub(super) const fn of(mut self, field: &'static str, keys: &'static [Key]) -> Self {
        assert!(keys.len() <= 1 || matches!(self.kind, Kind::Secret));
        (self.field, self.keys) = (field, keys);
        if self.socket_key.is_empty() {
            self.socket_key = field;
        }
        if let [key, ..] = keys {
            self.written_under = Some(*key);
        }
        self
    }
}
