//! The `NAME|FILE` argument.

use std::env;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use pqwg_daemon::config::Config;
use pqwg_daemon::uapi::validate_interface_name;

use crate::output;

/// An interface and its config file, which need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) name: String,
    /// Absolute.
    pub(crate) path: PathBuf,
}

impl Target {
    /// Loads the config and shows its warnings.
    pub(crate) fn load(&self) -> Result<Config> {
        let config = Config::load(&self.path)?;
        config.warnings.iter().for_each(output::warn);
        Ok(config)
    }
}

/// Anything with a slash or ending in `.conf` is a file; the rest is a name in the config folder.
impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(argument: &str) -> Result<Self> {
        let file = argument.rsplit('/').next().unwrap_or(argument);
        let (name, path) = if argument.contains('/') || argument.ends_with(".conf") {
            let name = file.strip_suffix(".conf");
            (name.context("a config file is named INTERFACE.conf")?, PathBuf::from(argument))
        } else {
            (argument, config_dir().join(format!("{argument}.conf")))
        };
        validate_interface_name(name)?;
        Ok(Self { name: name.into(), path: std::path::absolute(path)? })
    }
}

fn config_dir() -> PathBuf {
    let moved = env::var_os("PQWG_CONFIG_DIR").filter(|dir| !dir.is_empty());
    moved.map_or_else(|| Path::new("/etc/pqwg").into(), PathBuf::from)
}
