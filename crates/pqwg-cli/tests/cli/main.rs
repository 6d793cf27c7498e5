//! The `pqwg` binary as a user without root runs it.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod clients;
mod files;
mod fleet;
mod groups;
mod keys;
mod running;

use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Output};

use pqwg_config::config::Config;
use tempfile::TempDir;

/// A folder that is the working, config and socket folder of every command.
struct Sandbox(TempDir);

impl Sandbox {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// `words` is split at spaces.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pqwg"));
        command.args(words.split(' ')).current_dir(self.0.path()).env_remove("WG_HIDE_KEYS");
        command.env("PQWG_CONFIG_DIR", self.0.path()).env("PQWG_RUN_DIR", self.0.path());
        command
    }

    fn feed(&self, words: &str, input: impl AsRef<[u8]>) -> Output {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_ref()).unwrap();
        stdin.rewind().unwrap();
        self.command(words).stdin(stdin).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    fn ok(&self, words: &str) -> String {
        success(self.feed(words, ""))
    }

    /// The message of a command that must fail.
    #[track_caller]
    fn fails(&self, words: &str) -> String {
        failure(self.feed(words, ""))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    fn config(&self, name: &str) -> Config {
        Config::load(self.path(name)).unwrap()
    }
}

#[track_caller]
fn success(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn failure(output: Output) -> String {
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {message}", output.status);
    message
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
