//! What is done with one field, given its form. `expand.rs` calls these for each entry of the table.

use std::path::Path;

use serde_json::Value;

use super::SetWord;
use super::form::{Form, Kind, Text};
use super::slot::Slot;
use crate::Expires;
use crate::config::{self, Cause, Key, value};
use crate::text::Lines;
use crate::uapi::field::Fields;

impl<T: Clone> Form<T> {
    pub(crate) fn initial<S: Slot<T>>(&self) -> S {
        S::initial(self)
    }

    pub(super) fn kind_of(&self, key: Key) -> Option<Kind> {
        let position = self.keys.iter().position(|&own| own == key)?;
        Some(if position == 0 { self.kind } else { Kind::SecretFile })
    }

    pub(crate) fn has_key(&self, key: Key) -> bool {
        self.keys.contains(&key)
    }

    pub(crate) fn is_written_under(&self, key: Key) -> bool {
        self.written_under == Some(key)
    }

    pub(crate) fn key_if(&self, condition: bool) -> Option<Key> {
        self.written_under.filter(|_| condition)
    }

    /// Takes the value of a config line, and gives the number of list entries in it.
    pub(crate) fn read<S: Slot<T>>(&self, slot: &mut S, text: &str) -> Result<usize, Cause> {
        let before = slot.values().len();
        let is_unset = self.may_be_empty && !S::IS_LIST && text.is_empty();
        let is_lifted = self.lifted_by.is_some_and(|word| text.eq_ignore_ascii_case(word));
        if is_unset || is_lifted || self.may_be_off && value::is_off(text) {
            *slot = self.initial();
        } else if S::IS_LIST && self.kind != Kind::Command {
            let mut entries = value::list(text, self.parse).peekable();
            if entries.peek().is_none() && !self.may_be_empty {
                return Err(Cause::Expected("at least one entry; or else remove the line"));
            }
            entries.try_for_each(|entry| slot.put_bounded(entry?))?;
        } else {
            slot.put_bounded((self.parse)(text)?)?;
        }
        Ok(if S::IS_LIST { slot.values().len().saturating_sub(before) } else { 0 })
    }

    pub(crate) fn complete<S: Slot<T>>(&self, written: &mut S, other: &S) {
        if written.values().is_empty() {
            written.clone_from(other);
        }
    }

    /// Writes config lines, unless the field has its default.
    pub(crate) fn write<S: Slot<T>>(&self, slot: &S, out: &mut Lines) {
        let Some(key) = self.written_under.filter(|_| *slot != self.initial()) else { return };
        let texts = slot.values().iter().map(self.print);
        if S::IS_LIST && self.kind != Kind::Command {
            out.put_list(key, &texts.map(|text| text.to_string()).collect::<Vec<_>>());
        } else {
            texts.for_each(|text| out.put_secret(key, text));
        }
    }

    /// The change that a config asks for. With `clear`, its silence asks for the default.
    pub(crate) fn change<S: Slot<T>>(&self, written: &impl Slot<T>, clear: bool) -> Option<S> {
        (clear || !written.values().is_empty()).then(|| {
            let mut slot: S = self.initial();
            written.values().iter().for_each(|value| slot.put(value.clone()));
            slot
        })
    }

    /// Writes a field of a request: a line for each value, or an empty one for none.
    pub(crate) fn send(&self, slot: &impl Slot<T>, out: &mut Fields) {
        if slot.values().is_empty() {
            out.put_text(self.socket_key, &self.socket_text(None));
        }
        for value in slot.values() {
            out.put_text(self.socket_key, &self.socket_text(Some(value)));
        }
    }

    /// Writes a field of a status.
    pub(crate) fn report<S: Slot<T>>(&self, slot: &S, out: &mut Fields) {
        if self.always_reported || *slot != self.initial() {
            self.send(slot, out);
        }
    }

    fn socket_text(&self, value: Option<&T>) -> Text {
        self.send.map_or_else(|| value.map(self.print).unwrap_or_default(), |send| send(value))
    }

    pub(crate) fn has_socket_key(&self, key: &str) -> bool {
        self.socket_key == key
    }

    /// Takes one line of a request or a status, and gives the number of list entries in it.
    pub(crate) fn receive<S: Slot<T>>(&self, slot: &mut S, text: &str) -> Result<usize, Cause> {
        let value = match self.receive {
            Some(receive) => receive(text)?,
            None if text.is_empty() && S::MAY_BE_UNSET => None,
            None => Some((self.parse)(text)?),
        };
        match value {
            Some(value) => slot.put_bounded(value)?,
            None => *slot = self.initial(),
        }
        Ok(S::IS_LIST.into())
    }

    /// How `pqwg set` names the field, if it is a setting of its own.
    pub(crate) fn word<S: Slot<T>>(&self) -> Option<SetWord> {
        let is_list = S::IS_LIST && self.kind != Kind::Command;
        let lifted = self.lifted_by.map(|word| format!("|{word}")).unwrap_or_default();
        (!self.keys.is_empty()).then(|| SetWord {
            word: self.field.replace('_', "-"),
            value: format!("{}{}{lifted}", self.hint, if is_list { ",..." } else { "" }),
        })
    }

    pub(crate) fn has_word(&self, word: &str) -> bool {
        !self.keys.is_empty() && self.field.replace('_', "-") == word
    }

    /// Reads a value on the command line, where nothing, or an empty key file, unsets the field.
    pub(crate) fn typed<S: Slot<T>>(&self, text: &str) -> Result<S, Cause> {
        let absolute = || value::path(text, Path::new(""));
        if let Some(word) = self.lifted_by.filter(|_| text.trim().is_empty()) {
            return Err(Cause::EmptyLimit(word));
        }
        let text: Text = match self.kind {
            Kind::Secret => {
                let path = absolute()?;
                let text = config::open_key_file(&path).and_then(config::read_key_text);
                text.map_err(|cause| cause.in_key_file(&path))?
            }
            Kind::Path if !text.is_empty() => absolute()?.display().to_string().into(),
            _ if self.has_key(Key::Expires) => Expires::typed(text).into(),
            _ => text.to_owned().into(),
        };
        let mut slot = self.initial();
        if !(text.is_empty() && S::MAY_BE_UNSET) {
            self.read(&mut slot, &text)?;
        }
        Ok(slot)
    }

    pub(crate) fn member<S: Slot<T>>(&self, slot: &S) -> Option<(&'static str, Value)> {
        let mut values = slot.values().iter().map(|it| match self.socket_text(Some(it)) {
            text if self.is_json_literal => text.parse().unwrap_or_default(),
            text => Value::from(text.as_str()),
        });
        let value =
            || if S::IS_LIST { values.collect() } else { values.next().unwrap_or_default() };
        self.in_json.then(value).map(|value| (self.field, value))
    }

    /// Its label and value in `pqwg show`.
    pub(crate) fn row<S: Slot<T>>(&self, slot: &S) -> Option<(&'static str, String)> {
        let label = self.label.filter(|_| *slot != self.initial())?;
        let words = slot.values().iter().map(|value| match self.describe {
            Some(describe) => describe(value),
            None => (self.print)(value).to_string(),
        });
        Some((label, words.collect::<Vec<_>>().join(", ")))
    }
}
