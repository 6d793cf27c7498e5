//! `init --ensure` for a config that exists.

use anyhow::{Result, bail};
use pqwg_config::config::{self, Config, Forward, Key};
use pqwg_edit::{Document, Place};

use super::Args;
use crate::output;

/// Succeeds if the file has every line that the options ask for. `wanted` is what a new one would say.
pub(super) fn compare(args: &Args, wanted: &[u8]) -> Result<()> {
    let path = &args.target.path;
    let found = config::read_text(path)?;
    let forward = Config::parse(&found, path)?.interface.forward;
    let lines = |text| Document::new(text).map(|document| document.lines(Place::Interface));
    let (old, new) = (lines(&found)?, lines(wanted)?);

    let is_asked_for = |&key: &Key| match key {
        Key::PrivateKey => false,
        // An older file says it in hooks.
        Key::Forward => forward != Some(Forward::Nat),
        Key::ListenPort => args.port.is_some(),
        Key::Address => !args.address.is_empty(),
        _ => true,
    };
    let settings = new.settings().into_iter().filter(is_asked_for).flat_map(|key| {
        let missing = new.values(key).filter(|&value| !old.values(key).any(|it| it == value));
        missing.map(|value| format!("{key} = {value}")).collect::<Vec<_>>()
    });
    let comments = split(wanted).filter(|line| line.starts_with(b"#"));
    let comments = comments.filter(|comment| !split(&found).any(|line| line.ends_with(comment)));
    let mut missing =
        comments.map(|line| String::from_utf8_lossy(line).into_owned()).chain(settings);
    if let Some(line) = missing.next() {
        bail!(
            "{} exists but lacks `{line}`, and `init` never changes a file; edit it",
            path.display()
        );
    }
    output::line("unchanged")
}

fn split(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii)
}
