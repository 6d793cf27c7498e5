//! Files that the releases wrote open, and mean what they meant.
//!
//! A release made all that is in its folder under `written/`, which is never edited. So no expected
//! value comes from today's code. tests/netns/release/stored.rs has what needs a host.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod commands;
mod files;
mod meaning;

use std::fs;
use std::path::{Path, PathBuf};

use pqwg_daemon::config::{Config, Forward};

/// The folder of one release.
#[derive(Clone, Copy)]
struct Written(&'static str);

const FIRST: Written = Written("0.1.0");
const SECOND: Written = Written("0.2.0");

impl Written {
    fn path(self, name: &str) -> PathBuf {
        let written = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/release/written");
        written.join(self.0).join(name)
    }

    fn text(self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap().trim_end().to_owned()
    }

    fn files(self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.path("")).unwrap().map(|entry| entry.unwrap().path())
    }

    /// Asserts that `config` means what NAME.conf meant to this release.
    #[track_caller]
    fn assert_means(self, name: &str, config: &Config) {
        let stored = self.text(&format!("{name}.meaning"));
        // These came from `init --nat`, whose hooks are now read as a setting.
        let is_nat = ["server", "hub"].contains(&name);
        let migrate = |line| match str::split_once(line, " = ") {
            Some((hooks @ ("post_up" | "post_down"), _)) if is_nat => format!("{hooks} = []"),
            _ => line.to_owned(),
        };
        let expected: Vec<_> = stored.lines().map(migrate).collect();
        let found = meaning::meaning(config, self.0);
        assert_eq!(found.lines().collect::<Vec<_>>(), expected, "{name} of {}", self.0);
        assert_eq!(config.interface.forward, is_nat.then_some(Forward::Nat), "{name}");
    }
}

fn load(path: &Path) -> Config {
    let options = pqwg_daemon::config::Options::default();
    // phone.conf is for stock WireGuard.
    let options = options.allow_classic(path.ends_with("phone.conf"));
    Config::load_with(path, options).unwrap_or_else(|error| panic!("{error}"))
}
