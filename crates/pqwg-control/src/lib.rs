//! Finding a daemon's control socket, and talking to it. The messages are `pqwg_config::uapi`'s.
#![forbid(unsafe_code)]

mod client;
mod connection;
mod folder;
#[cfg(test)]
mod tests;

pub use client::{Client, ClientError};
pub use folder::BadInterfaceName;
#[doc(hidden)]
pub use folder::{
    check_run_dir, interfaces, is_personal, personal_run_dir, run_dir, socket_path,
    validate_interface_name,
};
