//! `generate`: man pages and shell completions, for packagers.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

/// Fills `man`, `bash`, `zsh` and `fish` under `folder`.
pub(crate) fn run(folder: &Path) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let subfolder =
            |name: &str| fs::create_dir_all(folder.join(name)).map(|()| folder.join(name));
        for mut program in [crate::Cli::command(), pqwg_daemon::program::Args::command()] {
            clap_mangen::generate_to(program.clone(), subfolder("man")?)?;
            let name = program.get_name().to_owned();
            for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
                clap_complete::generate_to(
                    shell,
                    &mut program,
                    &name,
                    subfolder(&shell.to_string())?,
                )?;
            }
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))
}
