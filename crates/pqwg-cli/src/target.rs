//! The `NAME|FILE` argument.

use std::env;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use pqwg_config::Status;
use pqwg_config::config::{Config, InterfaceConfig};
use pqwg_config::files::folder_of;
use pqwg_control::validate_interface_name;
use pqwg_edit::{ConfigFile, Turn};

use crate::output;

/// An interface and its config file, which need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) name: String,
    /// Absolute.
    pub(crate) path: PathBuf,
    /// Whether the user gave the path, and not only the name.
    pub(crate) is_file: bool,
}

impl Target {
    /// The config of this name in the config folder, even if the name looks like a file's.
    pub(crate) fn named(name: &str) -> Result<Self> {
        validate_interface_name(name)?;
        let path = std::path::absolute(config_dir().join(format!("{name}.conf")))?;
        Ok(Self { name: name.into(), path, is_file: false })
    }

    /// For a tunnel without a device, whose file may be called anything. It gets the name `spare`
    /// where the file's would not do for an interface.
    pub(crate) fn of_any_file(file: &Path, spare: &str) -> Result<Self> {
        Ok(match file.to_str().and_then(|text| text.parse::<Self>().ok()) {
            Some(target) if target.is_file || !file.is_file() => target,
            _ => Self { name: spare.into(), path: std::path::absolute(file)?, is_file: true },
        })
    }

    /// Loads the config and shows its warnings.
    pub(crate) fn load(&self) -> Result<Config> {
        let config = Config::load(&self.path)?;
        config.warnings.iter().for_each(output::warn);
        Ok(config)
    }
}

/// Writes the running state back into the config.
pub(crate) fn save_config(target: &Target, turn: &Turn, status: &Status) -> Result<()> {
    let mut file = ConfigFile::read(turn)?;
    pqwg_host::take_in_running(&target.name, &mut file, status)?;
    Ok(file.save()?)
}

/// A folder that the user has named must exist: a new one would more likely be a typing mistake.
pub(crate) fn require_folder(file: &Path) -> Result<()> {
    let folder = folder_of(file);
    ensure!(folder.is_dir(), "there is no folder {}; make it first", folder.display());
    Ok(())
}

/// Whether a running interface is the file's own, and not another of the same name.
pub(crate) fn has_same_key(running: &Status, file: &InterfaceConfig) -> bool {
    let post_quantum = running.private_key.as_ref().zip(file.private_key.as_ref());
    let classic = running.classic_private_key.as_ref().zip(file.classic_private_key.as_ref());
    match (post_quantum, classic) {
        (Some((running, file)), _) => running == file,
        (None, Some((running, file))) => running == file,
        // A file without a key leaves that to a hook.
        (None, None) => !has_key(file) && !running.identities.is_empty(),
    }
}

pub(crate) fn has_key(file: &InterfaceConfig) -> bool {
    file.private_key.is_some() || file.classic_private_key.is_some()
}

/// Anything with a slash or ending in `.conf`, in any case, is a file; the rest is a name in the config folder.
impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(argument: &str) -> Result<Self> {
        let file = argument.rsplit('/').next().unwrap_or(argument);
        let name = file.rsplit_once('.').filter(|(_, ending)| ending.eq_ignore_ascii_case("conf"));
        let is_file = argument.contains('/') || name.is_some();
        let (name, path) = if is_file {
            (name.context("a config file is named INTERFACE.conf")?.0, PathBuf::from(argument))
        } else {
            (argument, config_dir().join(format!("{argument}.conf")))
        };
        validate_interface_name(name)?;
        Ok(Self { name: name.into(), path: std::path::absolute(path)?, is_file })
    }
}

pub(crate) fn config_dir() -> PathBuf {
    let moved = env::var_os("PQWG_CONFIG_DIR").filter(|dir| !dir.is_empty());
    moved.map_or_else(|| Path::new("/etc/pqwg").into(), PathBuf::from)
}
